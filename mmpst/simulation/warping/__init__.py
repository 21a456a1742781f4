"""Training frames of any shape that a calibrated machine can hold."""
