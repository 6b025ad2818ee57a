"""Pixels and boxes: reading, resizing, overlap and drawing."""
