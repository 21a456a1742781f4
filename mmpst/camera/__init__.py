"""Pixel formats, movies, and the one preprocessing step."""
