"""GIF, through Pillow."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageSequence

from mmpst.formats.frame_numbers import infer_frame_numbers
from mmpst.formats.movie import Movie, MovieSelector, check_movie_size, infer_pixel_format
from mmpst.formats.raw import check_file_length

_TRAILER = b';'
_RESOLUTION_S = 0.01


def open_movie(path: Path, selector: MovieSelector) -> Movie:
    check_file_length(path, len(_TRAILER))
    with path.open('rb') as file:
        file.seek(-len(_TRAILER), os.SEEK_END)
        if file.read() != _TRAILER:
            raise ValueError('it is truncated')
    is_grey, durations_ms = True, []
    for image in _iterate_images(path):
        frame = np.asarray(image.convert('RGB'))
        is_grey = is_grey and bool((frame == frame[..., :1]).all())
        durations_ms.append(image.info.get('duration', 0))
    shape, mode = (frame.shape[:2], 'L') if is_grey else (frame.shape, 'RGB')
    # An encoder merges equal frames into one of their total duration.
    playback_s = np.cumsum([0, *durations_ms[:-1]]) / 1000
    return Movie(
        path,
        len(durations_ms),
        shape,
        frame.dtype,
        lambda: (np.asarray(image.convert(mode)) for image in _iterate_images(path)),
        infer_pixel_format(shape, 8),
        playback_s=playback_s,
        frame_numbers=infer_frame_numbers(playback_s, _RESOLUTION_S),
    )


def _iterate_images(path: Path) -> Iterator[Image.Image]:
    with Image.open(path, formats=['GIF']) as gif:
        check_movie_size(path, 1, gif.size)
        for image in ImageSequence.Iterator(gif):
            check_movie_size(path, image.tell() + 1, image.size)  # A frame can enlarge the canvas.
            yield image
