"""What scripts written for AlexeyAB's Darknet read: its output lines and files, made from our results."""
