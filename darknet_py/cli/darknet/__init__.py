"""Darknet's own commands, with its flags and output."""
