"""Finds a camera's pose and lens from labelled frames. docs/calibration.md gives the method."""
