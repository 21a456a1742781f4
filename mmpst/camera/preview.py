"""Frames as images for display."""

import numpy as np


def to_display_image(image: np.ndarray) -> np.ndarray:
    """A reduced frame as (H, W, 3) from 0 to 1. The square root shows faint edges."""
    signal = image.astype(np.float32) - image.min()
    return np.sqrt(signal / max(signal.max(), 1e-6)).transpose(1, 2, 0)
