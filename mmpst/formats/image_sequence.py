"""A directory with one image file for each frame."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from mmpst.errors import InputError, require_extra, wrap_read_errors
from mmpst.formats import reading
from mmpst.formats.image_names import sort_image_paths
from mmpst.formats.movie import Movie, MovieSelector, check_movie_size, infer_pixel_format
from mmpst.formats.orientation import parse_exif_orientation
from mmpst.formats.table import TIFF, get_format, list_images

with require_extra('formats', 'a directory of images'):
    import imagecodecs


def open_movie(directory: Path, selector: MovieSelector) -> Movie:
    if not (paths := list_images(directory)):
        raise InputError(f'{directory}: holds neither shot.json nor images; check the path.')
    paths = sort_image_paths(paths)
    first = _open_image(paths[0], selector)

    def iterate_frames() -> Iterator[np.ndarray]:
        for path in paths:
            image = _open_image(path, selector)
            if _get_layout(image) != _get_layout(first):
                raise InputError(
                    f'{path}: differs from {paths[0].name} in size, pixel format or orientation; '
                    'save all images alike.'
                )
            yield from image.frames()

    return replace(first, path=directory, count=len(paths), frames=iterate_frames)


def _get_layout(image: Movie) -> tuple:
    return image.frame_shape, image.dtype, image.pixel_format, image.orientation


def _open_image(path: Path, selector: MovieSelector) -> Movie:
    if get_format(path) is TIFF:
        movie = reading.open_movie(path, selector)
        if movie.count > 1:
            raise InputError(f'{path}: has {movie.count} pages; give it instead of its directory.')
        return movie
    with wrap_read_errors(path), Image.open(path, formats=['PNG', 'JPEG', 'BMP']) as image:
        check_movie_size(path, 1, image.size)
        if image.format == 'PNG':  # Pillow would reduce 16-bit colour to 8 bits.
            if getattr(image, 'is_animated', False):
                raise InputError(f'{path}: is an animated PNG; save one image for each frame.')
            frame = imagecodecs.png_decode(path.read_bytes())
        else:
            frame = np.asarray(image if image.mode == 'L' else image.convert('RGB'))
        # The PNG plugin's own getexif would decode the image a second time.
        exif = Image.Image.getexif(image)
        orientation = parse_exif_orientation(exif.get(ExifTags.Base.Orientation, 1))
    if frame.ndim == 3:
        frame = (
            frame[..., :3] if frame.shape[2] > 2 else frame[..., 0]
        )  # Without any alpha channel.
    return Movie(
        path,
        1,
        frame.shape,
        frame.dtype,
        lambda: iter([frame]),
        infer_pixel_format(frame.shape, 8) if frame.dtype == np.uint8 else None,
        orientation=orientation,
    )
