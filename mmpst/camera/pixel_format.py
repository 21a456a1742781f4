"""Pixel formats, by GenICam's names."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mmpst.errors import InputError

RED, GREEN, BLUE = range(3)
# The colours of a mosaic's 2x2 cell, row by row.
_CELLS = {
    'BayerGB': (GREEN, BLUE, RED, GREEN),
    'BayerGR': (GREEN, RED, BLUE, GREEN),
    'BayerRG': (RED, GREEN, GREEN, BLUE),
    'BayerBG': (BLUE, GREEN, GREEN, RED),
}
_LAYOUTS = {layout.lower(): layout for layout in ('Mono', 'RGB', *_CELLS)}


class PixelFormat(NamedTuple):
    layout: str
    bits: int

    @classmethod
    @functools.lru_cache  # `Camera.format` calls it for every frame.
    def parse(cls, name: str) -> PixelFormat:
        match = re.fullmatch(r'([a-z]+)(\d{1,2})', re.sub(r'[\s_-]', '', name).lower())
        if not match or match[1] not in _LAYOUTS or not 8 <= int(match[2]) <= 16:
            raise InputError(
                f'unknown pixel format {name!r}; use one of {", ".join(_LAYOUTS.values())} '
                'followed by 8 to 16 bits, as in BayerGB10.'
            )
        return cls(_LAYOUTS[match[1]], int(match[2]))

    def __str__(self) -> str:
        return f'{self.layout}{self.bits}'

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.bits == 8 else np.uint16)

    @property
    def full_scale(self) -> int:
        return 2**self.bits - 1

    @property
    def cell(self) -> tuple[int, ...]:
        """The mosaic's four colours; empty for Mono and RGB."""
        return _CELLS.get(self.layout, ())

    def frame_shape(self, width: int, height: int) -> tuple[int, ...]:
        return (height, width, 3) if self.layout == 'RGB' else (height, width)


Perturbation = Callable[[np.ndarray, PixelFormat, np.random.Generator], np.ndarray]
"""A transformation of a raw frame."""
