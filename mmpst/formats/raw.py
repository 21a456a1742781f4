"""Uncompressed frames that are contiguous in a file."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_WINDOW_BYTES = 32 * 2**20


def check_file_length(path: Path, min_size: int) -> None:
    if (actual_size := path.stat().st_size) < min_size:
        raise ValueError(f'it is truncated: it has {actual_size} bytes of at least {min_size}')


def iterate_mapped_frames(
    path: Path, offset: int, count: int, frame_shape: tuple[int, ...], dtype: np.dtype
) -> Iterator[np.ndarray]:
    frame_bytes = math.prod(frame_shape) * dtype.itemsize
    window_frames = max(1, _WINDOW_BYTES // frame_bytes)
    # Each window has its own map, since the pages of one long map would stay resident.
    for start in range(0, count, window_frames):
        shape = (min(window_frames, count - start), *frame_shape)
        yield from np.asarray(np.memmap(path, dtype, 'r', offset + start * frame_bytes, shape))
