"""Synthetic shots: discharges, their light, and the camera."""
