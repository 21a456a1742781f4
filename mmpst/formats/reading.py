"""Opening a movie of any format in the table."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmpst.errors import InputError, wrap_read_errors
from mmpst.files import PathLike
from mmpst.formats.movie import Movie, MovieSelector
from mmpst.formats.table import (
    FORMATS,
    IMAGE_SEQUENCE,
    TIFF,
    Format,
    get_format,
    is_remote,
    is_store,
    list_images,
)

_MAX_PROBED_IMAGES = 5
_FIRST_CHANNEL = MovieSelector(channel='0')


def holds_movie(source: PathLike) -> bool:
    """Whether a directory scan should treat the file or store `source` as a movie."""
    file_format = _get_scanned_format(source)
    if file_format is None or not file_format.has_movie:
        return False
    return not file_format.has_optional_content or _probe(file_format, 'holds_movie', source)


def is_image_sequence(directory: Path) -> bool:
    """A single image is a preview, and each multi-page TIFF is a movie of its own."""
    images = list_images(directory)
    if len(images) < 2:
        return False
    for image in images[:_MAX_PROBED_IMAGES]:
        try:
            return get_format(image) is not TIFF or open_movie(image, _FIRST_CHANNEL).count == 1
        except InputError:
            continue
    return False


def open_movie(source: PathLike, selector: MovieSelector | None = None) -> Movie:
    """Opens a file, a store or a directory of images. Its frames are in stored orientation."""
    check_source_exists(source)
    is_directory = Path(source).is_dir() and not is_store(source)
    file_format = IMAGE_SEQUENCE if is_directory else get_format(source)
    if not (file_format and file_format.has_movie):
        suffixes = [suffix for row in FORMATS if row.has_movie for suffix in row.all_suffixes]
        raise InputError(f'{source}: unknown movie format; give one of {" ".join(suffixes)}.')
    with wrap_read_errors(source):
        reader = file_format.import_reader()
        movie = reader.open_movie(get_location(source), selector or MovieSelector())
    return replace(movie, frames=lambda: _iterate_checked_frames(movie))


def get_location(source: PathLike) -> Path | str:
    """Path would collapse the double slash of a URL."""
    return str(source) if is_remote(source) else Path(source)


def _get_scanned_format(source: PathLike) -> Format | None:
    file_format, path = get_format(source), Path(source)
    if file_format is None or path.suffix.lower() in file_format.explicit_suffixes:
        return None
    return file_format if file_format.is_store or not path.is_dir() else None


def _probe(file_format: Format, function_name: str, source: PathLike) -> bool:
    """An unreadable file counts as a match, so that its error is reported when it is read."""
    try:
        with wrap_read_errors(source):
            return getattr(file_format.import_reader(), function_name)(Path(source))
    except InputError:
        return True


def check_source_exists(source: PathLike) -> None:
    if is_remote(source):
        if not is_store(source):
            raise InputError(f'{source}: only Zarr stores are read from a URL; download the file.')
    elif not Path(source).exists():
        raise InputError(f'{source}: no such file or directory; check the path.')


def _iterate_checked_frames(movie: Movie) -> Iterator[np.ndarray]:
    frame_count = 0
    with wrap_read_errors(movie.path):
        for frame in movie.frames():
            if not frame.dtype.isnative:
                frame = frame.astype(frame.dtype.newbyteorder('='))
            if frame.shape != movie.frame_shape or frame.dtype != movie.dtype:
                raise ValueError(f'frame {frame_count} differs in shape or dtype from frame 0')
            frame_count += 1
            yield frame
        if frame_count != movie.count:
            raise ValueError(f'it has {frame_count} frames, but its header states {movie.count}')
