"""Conversion of stored frames to the pixel format that the user or the file names."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mmpst.camera.packing import split_packing, unpack_pixels
from mmpst.camera.pixel_format import PixelFormat
from mmpst.camera.reduce import describe_frame
from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.formats.movie import Movie
from mmpst.formats.orientation import IDENTITY, Orientation

# A lossy codec makes the channels of a grey pixel differ by up to this many levels.
_MAX_GREY_SPREAD = 8
_GREY_SAMPLE_STEP = 7


def convert_to_camera(
    movie: Movie, pixel_format: str, offset: tuple[int, int] = (0, 0), binning: int = 1
) -> tuple[Movie, Camera]:
    """`movie` with the frames that a camera of `pixel_format` delivers, and that camera."""
    height, width = movie.frame_shape[:2]
    is_colour = len(movie.frame_shape) == 3
    try:
        format_name, packing = split_packing(pixel_format)
        target = PixelFormat.parse(format_name)
        if packing and movie.dtype == np.uint8 and not is_colour:
            width = packing.count_pixels(width)
            movie = _map_frames(
                movie,
                lambda frame: unpack_pixels(frame, packing).reshape(height, width),
                (height, width),
                target.dtype,
            )
        camera = Camera(width, height, format_name, offset, binning)
    except InputError as error:
        raise InputError(f'{movie.path}: {error}') from None
    if is_colour and target.layout != 'RGB' and movie.dtype == target.dtype == np.uint8:
        convert = partial(_convert_to_grey, movie.path)
        movie = _map_frames(movie, convert, camera.frame_shape, target.dtype)
    if movie.dtype.kind == 'i' or movie.dtype.itemsize > 2:
        convert = partial(_cast_frame, movie.path, target)
        movie = _map_frames(movie, convert, movie.frame_shape, target.dtype)
    if (camera.frame_shape, target.dtype) != (movie.frame_shape, movie.dtype):
        raise InputError(
            f'{movie.path}: its frames are {describe_frame(movie.frame_shape, movie.dtype)}, but '
            f'{camera.pixel_format} needs {describe_frame(camera.frame_shape, target.dtype)}; '
            'give the right pixel format.'
        )
    return movie, camera


def orient_movie(movie: Movie, camera: Camera, orientation: Orientation) -> tuple[Movie, Camera]:
    """The transformed frames of `camera`, and the camera with their size and Bayer pattern."""
    if orientation == IDENTITY:
        return movie, camera
    width, height = camera.width, camera.height
    pixel_format = orientation.transform_pixel_format(camera.format, width, height)
    if orientation.transpose:
        width, height = height, width
    camera = Camera(width, height, str(pixel_format), camera.offset, camera.binning)
    return _map_frames(movie, orientation.transform_frame, camera.frame_shape, movie.dtype), camera


def _map_frames(
    movie: Movie,
    convert: Callable[[np.ndarray], np.ndarray],
    frame_shape: tuple[int, ...],
    dtype: np.dtype,
) -> Movie:
    return replace(
        movie, frames=lambda: map(convert, movie.frames()), frame_shape=frame_shape, dtype=dtype
    )


def _convert_to_grey(path: Path, frame: np.ndarray) -> np.ndarray:
    if np.ptp(frame[::_GREY_SAMPLE_STEP, ::_GREY_SAMPLE_STEP], axis=2).max() > _MAX_GREY_SPREAD:
        raise InputError(f'{path}: its frames are in colour; give the pixel format RGB8.')
    return np.ascontiguousarray(frame[..., 1])


def _cast_frame(path: Path, pixel_format: PixelFormat, frame: np.ndarray) -> np.ndarray:
    if not 0 <= frame.min() <= frame.max() <= pixel_format.full_scale:
        raise InputError(
            f'{path}: has values from {frame.min()} to {frame.max()}, but {pixel_format} has 0 to '
            f'{pixel_format.full_scale}; give the right bit depth.'
        )
    return frame.astype(pixel_format.dtype)
