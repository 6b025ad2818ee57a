"""Training with a cfg's own recipe, and with the gradients that Darknet's heads write."""
