"""Labelled pictures, as Darknet projects and labelling tools keep them."""
