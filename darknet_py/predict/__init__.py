"""The steps between a picture and a `Detector`'s or `Classifier`'s result."""
