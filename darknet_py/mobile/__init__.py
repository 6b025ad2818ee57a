"""Graphs as TFLite and ncnn files, which take one picture of a fixed size and know few ops."""
