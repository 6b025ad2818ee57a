"""What any program needs, with nothing of Darknet in it: errors, files, threads."""
