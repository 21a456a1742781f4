"""Camera motion, measured by comparing the walls in a frame with those of the training frames."""
