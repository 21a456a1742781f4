"""Multi-page TIFF, through tifffile's series, axes and photometric interpretation."""

import logging
import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmpst.errors import InputError, require_extra
from mmpst.formats.movie import (
    Movie,
    MovieSelector,
    check_movie_size,
    infer_pixel_format,
    select_channel_index,
)
from mmpst.formats.orientation import Orientation, parse_exif_orientation
from mmpst.formats.raw import check_file_length, iterate_mapped_frames

with require_extra('formats', 'TIFF'):
    import tifffile
    from tifffile import COMPRESSION, PHOTOMETRIC

# This module raises an error for the damage that tifffile only logs.
logging.getLogger('tifffile').setLevel(logging.CRITICAL)
# tifffile labels the first axis of a plain ImageJ stack as channels.
_MAX_CHANNELS = 4
# The flags of the TIFF variants whose metadata arranges the pages along axes.
_SERIES_FLAGS = {
    *('shaped', 'imagej', 'ome', 'stk', 'lsm', 'mmstack', 'ndtiff'),
    *('scanimage', 'fluoview', 'nih', 'sis'),
}
_COLOUR_MODELS = (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR)
_MAPPED_MODELS = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)
_SINGLE_SAMPLE_MODELS = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.CFA, *_MAPPED_MODELS)
_OME_SIZE_PATTERN = re.compile(r'\b(?:Size[TCZ]|PlaneCount)=.(\d{1,30})')
type _Indices = Sequence[int] | np.ndarray


def open_movie(path: Path, selector: MovieSelector) -> Movie:
    with _open_file(path) as file:
        page_count = len(file.pages)
        _check_complete(path, file)
        indices = _select_frame_indices(path, file, selector)
        # Above 4 GB, ImageJ lists only the first page of a stack. So do tifffile and MetaMorph.
        is_unlisted = page_count == 1 and indices[-1] > 0
        page = file.pages.get(0 if is_unlisted else int(indices[0]))
        _check_page_header(path, page)
        is_mapped = page.photometric in _MAPPED_MODELS
        is_palette = page.photometric == PHOTOMETRIC.PALETTE and not selector.as_stored
        is_colour = page.photometric in _COLOUR_MODELS
        if is_palette:
            palettes = (_get_palette(file.pages.get(i)) for i in range(page_count))
            is_colour = any(np.ptp(palette, axis=1).any() for palette in palettes)
        shape = (page.imagelength, page.imagewidth, *([3] if is_colour else []))
        check_movie_size(path, len(indices), shape)
        if is_unlisted:
            if not page.is_final:
                raise ValueError(f'it is truncated: it has 1 page of {indices[-1] + 1}')
            check_file_length(path, page.dataoffsets[0] + (int(indices[-1]) + 1) * page.nbytes)
        dtype = _get_palette(page).dtype if is_palette else np.dtype(page.dtype)
        bits = 8 * dtype.itemsize if is_palette else page.bitspersample
        orientation = _get_orientation(page)

    def iterate_frames() -> Iterator[np.ndarray]:
        read = _iterate_unlisted_frames if is_unlisted else _iterate_pages
        for index, (stored_page, frame) in enumerate(read(path, indices)):
            if (stored_page.photometric, _get_orientation(stored_page)) != (
                page.photometric,
                orientation,
            ):
                raise ValueError(f'frame {index} differs in colour model or orientation')
            yield _decode_frame(stored_page, frame, is_colour, selector.as_stored)

    # Cameras of 10 to 16 bits are all stored with 16 bits per sample.
    has_pixel_format = bits < 16 and page.photometric != PHOTOMETRIC.CFA
    return Movie(
        path,
        len(indices),
        shape,
        dtype,
        iterate_frames,
        infer_pixel_format(shape, bits) if has_pixel_format else None,
        orientation=orientation,
        has_corrections=is_mapped,
    )


def _open_file(path: Path) -> Any:
    """Each file of a multi-file OME-TIFF describes them all, but only its own pages are read."""
    return tifffile.TiffFile(path, _multifile=False)


def _select_frame_indices(path: Path, file: Any, selector: MovieSelector) -> _Indices:
    """The index of each frame's page, whether or not the file lists that page."""
    page_count = len(file.pages)
    is_single_ome_page = page_count == 1 and file.is_ome
    if selector.frame_count == page_count or is_single_ome_page:
        return range(page_count)
    if not file.flags & _SERIES_FLAGS:
        return _list_full_size_pages(file)
    stack_size = (file.imagej_metadata or {}).get('images', page_count)
    if page_count > 1 and stack_size > page_count:
        raise ValueError(f'it is truncated: it has {page_count} pages of {stack_size}')
    # tifffile allocates a list of every plane that OME's XML claims. A page has up to 4 channels.
    ome_sizes = map(int, _OME_SIZE_PATTERN.findall(file.ome_metadata or ''))
    if max(ome_sizes, default=0) > _MAX_CHANNELS * page_count:
        raise ValueError(f'it has {page_count} pages, fewer than its OME metadata states')
    all_series = [series for series in file.series if not series.keyframe.is_reduced]
    is_metadata_ignored = file.series[0].kind in ('generic', 'uniform')
    if is_metadata_ignored and (file.is_imagej or file.is_ome):
        raise ValueError('it is truncated, or its metadata does not describe its pages')
    if all(series.size == series.keyframe.size and not series.name for series in all_series):
        # Pages that were appended one by one, or a stack whose axes are not stated.
        return range(stack_size) if page_count == 1 else _list_full_size_pages(file)
    movies = [movie for series in all_series for movie in _split_series(series, page_count == 1)]
    layouts = ', '.join(f'{series.axes} {series.shape}' for series in all_series[:3])
    description = f'channels or series ({layouts})'
    return movies[select_channel_index(path, selector.channel, len(movies), description)]


def _list_full_size_pages(file: Any) -> list[int]:
    """Without thumbnails."""
    indices = [i for i in range(len(file.pages)) if not file.pages.get(i).is_reduced]
    return indices or list(range(len(file.pages)))


def _split_series(series: Any, is_single_page: bool) -> np.ndarray:
    """Page indices of shape (channels, frames). Every axis but that of time counts as channels."""
    plane_count = series.size // series.keyframe.size
    check_movie_size(series.parent.filehandle.path, plane_count, (1, 1))
    if is_single_page:
        indices = np.arange(plane_count)
    elif series.is_truncated or any(page is None for page in series):
        raise ValueError(f'it lacks some pages of its series {series.axes} {series.shape}')
    else:
        indices = np.array([page.index for page in series])
    axes = ''
    sizes: list[int] = []
    for axis, size in zip(series.axes, series.shape, strict=True):
        if size > 1 and math.prod(sizes) < plane_count:
            axes, sizes = axes + axis, [*sizes, size]
    candidates = [
        index
        for index, (axis, size) in enumerate(zip(axes, sizes, strict=True))
        if axis not in 'CS' or size > _MAX_CHANNELS
    ]
    if not candidates:
        return indices.reshape(-1, 1)
    time_axis = axes.index('T') if 'T' in axes else max(candidates, key=sizes.__getitem__)
    return np.moveaxis(indices.reshape(sizes), time_axis, -1).reshape(-1, sizes[time_axis])


def _check_page_tags(page: Any) -> None:
    """tifffile passes on the value of a damaged tag, of whatever type."""
    sizes = (page.imagelength, page.imagewidth, page.samplesperpixel, page.bitspersample)
    locations = (*page.dataoffsets, *page.databytecounts)
    is_valid = all(isinstance(value, int) for value in (*sizes, *locations))
    if not (is_valid and locations and page.dtype is not None and len(page.shape) >= 2):
        raise ValueError(f'the tags of page {page.index} are damaged')
    # tifffile would fill a missing strip or tile with zeros.
    if min(locations) <= 0 or len(page.dataoffsets) < math.prod(page.chunked):
        raise ValueError(f'part of page {page.index} was never written')


def _check_page_header(path: Path, page: Any) -> None:
    _check_page_tags(page)
    check_movie_size(path, 1, (page.imagelength, page.imagewidth))
    is_colour = page.photometric in _COLOUR_MODELS
    channel_count = page.imagedepth * page.samplesperpixel
    has_alpha = any(page.extrasamples[:1])
    if page.photometric == PHOTOMETRIC.YCBCR:  # Only the JPEG decoder converts it to RGB.
        is_supported = page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG)
    elif page.photometric == PHOTOMETRIC.MINISWHITE:
        is_supported = page.dtype.kind == 'u'
    else:
        is_supported = is_colour or page.photometric in _SINGLE_SAMPLE_MODELS
    if not is_supported or channel_count not in ((3, 4) if is_colour else (1, 1 + has_alpha)):
        model = getattr(page.photometric, 'name', page.photometric)
        raise InputError(
            f'{path}: page {page.index} has {channel_count} channels of {page.dtype} in the colour '
            f'model {model}; save one channel as grey, or three as RGB.'
        )


def _check_complete(path: Path, file: Any) -> None:
    """tifffile stops at a broken link between pages."""
    if not len(file.pages):
        raise ValueError('it is truncated before its first page')
    last_page = file.pages.get(len(file.pages) - 1)
    _check_page_tags(file.pages.first)
    _check_page_tags(last_page)
    segments = zip(last_page.dataoffsets, last_page.databytecounts, strict=True)
    check_file_length(path, max(offset + size for offset, size in segments))
    file.filehandle.seek(file.pages.next_page_offset)
    if file.filehandle.read(file.tiff.offsetsize) != bytes(file.tiff.offsetsize):
        raise ValueError(f'it is truncated after page {len(file.pages)}')


def _get_orientation(page: Any) -> Orientation:
    return parse_exif_orientation(page.tags.valueof('Orientation', 1))


def _get_palette(page: Any) -> np.ndarray:
    """(entries, 3). TIFF scales the entries to 16 bits, though some writers do not."""
    if page.colormap is None:
        raise ValueError(f'page {page.index} has no palette')
    palette = page.colormap.T
    if page.bitspersample > 8:
        return palette
    return (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)


def _decode_frame(page: Any, frame: np.ndarray, is_colour: bool, as_stored: bool) -> np.ndarray:
    if 'S' in page.axes:
        frame = np.moveaxis(frame, page.axes.index('S'), -1)
        frame = frame[..., :3] if page.photometric in _COLOUR_MODELS else frame[..., 0]
    if as_stored or page.photometric not in _MAPPED_MODELS:
        return frame
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        return 2**page.bitspersample - 1 - frame
    palette = _get_palette(page)
    return (palette if is_colour else palette[:, 0]).take(frame, axis=0)


def _iterate_pages(path: Path, indices: _Indices) -> Iterator[tuple[Any, np.ndarray]]:
    with _open_file(path) as file:
        for index in indices:
            page = file.pages.get(int(index))
            _check_page_header(path, page)
            yield page, page.asarray()


def _iterate_unlisted_frames(path: Path, indices: _Indices) -> Iterator[tuple[Any, np.ndarray]]:
    """The frames follow that of the only page without a gap."""
    with _open_file(path) as file:
        page, selected_indices = file.pages.first, set(indices)
        dtype = page.dtype.newbyteorder(file.byteorder)
        frames = iterate_mapped_frames(
            path, page.dataoffsets[0], indices[-1] + 1, page.shape, dtype
        )
        for index, frame in enumerate(frames):
            if index in selected_indices:
                yield page, frame
