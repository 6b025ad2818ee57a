"""The files that are saved for detections."""
