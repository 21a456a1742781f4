"""Raw frames as 8-bit images for display."""

import numpy as np

from mmpst.camera.reduce import Reducer
from mmpst.camera.spec import Camera, Reduction

# Both are fractions of full scale. They keep a saturated frame bright, and a dark frame dark.
_MAX_BLACK_LEVEL, _MIN_WHITE_LEVEL = 0.1, 0.1


class FrameToneMapper:
    """Turns raw frames into (size, size, 3) uint8 RGB; the caller restores the aspect ratio.

    Each frame is scaled to its own maximum. Each thread needs its own instance.
    """

    def __init__(self, camera: Camera, size: int) -> None:
        self._reduce = Reducer(Reduction.from_camera(camera, size=size))

    def __call__(self, frame: np.ndarray) -> np.ndarray:
        signal = self._reduce(frame)
        signal -= min(signal.min(), _MAX_BLACK_LEVEL)
        signal *= 255**2 / max(signal.max(), _MIN_WHITE_LEVEL)
        # The square root shows faint edges.
        return np.sqrt(signal, out=signal).astype(np.uint8).transpose(1, 2, 0)
