"""Labelled pictures, from a .data file, a list file, a folder or COCO's JSON."""
