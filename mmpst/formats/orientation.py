"""The eight transpositions and flips of a frame, and their effect on a Bayer pattern."""

from typing import NamedTuple

import numpy as np

from mmpst.camera.pixel_format import PixelFormat

_BAYER_LAYOUTS = ('BayerGB', 'BayerGR', 'BayerRG', 'BayerBG')


class Orientation(NamedTuple):
    """A transposition, followed by flips."""

    transpose: bool = False
    flip_vertical: bool = False
    flip_horizontal: bool = False

    def transform_frame(self, frame: np.ndarray) -> np.ndarray:
        frame = frame.swapaxes(0, 1) if self.transpose else frame
        return frame[:: -1 if self.flip_vertical else 1, :: -1 if self.flip_horizontal else 1]

    def transform_pixel_format(self, stored: PixelFormat, width: int, height: int) -> PixelFormat:
        """For frames that are stored with `width` and `height`, whose parity decides a flip."""
        if not stored.cell:
            return stored
        mosaic = np.tile(np.reshape(stored.cell, (2, 2)), (2, 2))[: 2 + height % 2, : 2 + width % 2]
        cell = tuple(self.transform_frame(mosaic)[:2, :2].ravel())
        candidates = (PixelFormat(layout, stored.bits) for layout in _BAYER_LAYOUTS)
        return next(candidate for candidate in candidates if candidate.cell == cell)


IDENTITY = Orientation()


def parse_exif_orientation(value: int) -> Orientation:
    """The Orientation tag of TIFF and Exif. Some writers store 0 for none."""
    if value not in range(9):
        raise ValueError(f'its Orientation tag is {value!r:.40}, not 1 to 8')
    return Orientation(value >= 5, value in (3, 4, 7, 8), value in (2, 3, 6, 7))
