"""Phantom Cine. pycine rescales or zeroes some of these files, and pims refuses others."""

import math
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from mmpst.camera.packing import Packing, unpack_pixels
from mmpst.formats.movie import Movie, MovieSelector, check_movie_size
from mmpst.formats.orientation import Orientation
from mmpst.formats.raw import check_file_length


class _Header(NamedTuple):
    signature: bytes
    compression: int
    version: int
    first_frame_number: int
    frame_count: int
    bitmap_offset: int
    setup_offset: int
    index_offset: int
    trigger_ticks: int


_HEADER_STRUCT = struct.Struct('<2s2xHH8xiI3IQ')
# Width, height, bits per pixel, and packing.
_BITMAP_STRUCT = struct.Struct('<4xii2xHI')
_SETUP_LENGTH_OFFSET = 142
# The offsets of 32-bit fields. The setup of an old camera ends before the later ones.
_SETUP_OFFSETS = dict(
    flip_horizontal=756,
    flip_vertical=760,
    frame_rate=768,
    shutter_us=772,
    mosaic=808,
    rotation_deg=884,
    bits=896,
    shutter_ns=1568,
)
_TIMESTAMP_BLOCK, _EXPOSURE_BLOCK = 1002, 1003
_BLOCK_DTYPES: dict[int, np.dtype] = {
    _TIMESTAMP_BLOCK: np.dtype('<u8'),
    _EXPOSURE_BLOCK: np.dtype('<u4'),
}
_BLOCK_HEADER_BYTES = 8
_TICKS_PER_S = 2**32
_JPEG_COMPRESSION, _RAW_COLOUR_COMPRESSION = 1, 2
_BITS_BY_PACKING = {256: 10, 1024: 12}
_LAYOUTS_BY_MOSAIC = {0: 'Mono', 3: 'BayerGB', 4: 'BayerRG'}
_MAX_TRIGGER_DELAY_S = 86400
_MIN_ANNOTATION_BYTES = 8
_CODE_BITS, _LINEAR_BITS = 10, 12


def open_movie(path: Path, selector: MovieSelector) -> Movie:
    with path.open('rb') as file:
        header = _Header(*_HEADER_STRUCT.unpack(_read_bytes(file, 0, _HEADER_STRUCT.size)))
        if header.signature != b'CI' or header.compression == _JPEG_COMPRESSION:
            raise ValueError('it is not an uncompressed Cine file')
        bitmap = _read_bytes(file, header.bitmap_offset, _BITMAP_STRUCT.size)
        width, height, stored_bits, packing_code = _BITMAP_STRUCT.unpack(bitmap)
        if packing_code and packing_code not in _BITS_BY_PACKING:
            raise ValueError(f'its biCompression is {packing_code}, not 0, 256 or 1024')
        if not packing_code and stored_bits not in (8, 16, 24, 48):
            raise ValueError(f'its biBitCount is {stored_bits}, not 8, 16, 24 or 48')
        shape = (height, width, 3) if stored_bits in (24, 48) else (height, width)
        count = header.frame_count
        check_movie_size(path, count, shape)
        setup_length = _read_integer(file, header.setup_offset + _SETUP_LENGTH_OFFSET, 2)
        setup_bytes = _read_bytes(file, header.setup_offset, setup_length)
        setup = {
            name: int.from_bytes(
                setup_bytes[offset : offset + 4], 'little', signed=name == 'rotation_deg'
            )
            for name, offset in _SETUP_OFFSETS.items()
        }
        index_dtype = np.dtype('<u8' if header.version else '<u4')
        index_bytes = _read_bytes(file, header.index_offset, count * index_dtype.itemsize)
        frame_offsets = np.frombuffer(index_bytes, index_dtype)
        blocks = dict(_iterate_tagged_blocks(file, header.setup_offset + setup_length, header))

    packing = Packing(_BITS_BY_PACKING[packing_code], 'high first') if packing_code else None
    dtype: np.dtype
    if packing:
        dtype, bits, stored_bits = np.dtype(np.uint16), packing.bits, packing.bits
    elif stored_bits in (8, 24):
        dtype, bits = np.dtype(np.uint8), 8
    else:
        dtype, bits = np.dtype(np.uint16), setup['bits']
    check_file_length(path, int(frame_offsets.max()) + height * width * stored_bits // 8)
    is_coded = packing is not None and packing.bits == _CODE_BITS
    table = None
    if is_coded and not selector.as_stored:
        table, bits = _build_linearisation_table(), _LINEAR_BITS
    mosaic = setup['mosaic'] & 0xFF if header.compression == _RAW_COLOUR_COMPRESSION else 0
    layout = 'RGB' if len(shape) == 3 else _LAYOUTS_BY_MOSAIC.get(mosaic)
    exposure_ms: np.ndarray | float = (
        setup['shutter_ns'] / 1e6 or setup['shutter_us'] / 1e3 or np.nan
    )
    if _EXPOSURE_BLOCK in blocks and blocks[_EXPOSURE_BLOCK].all():
        exposure_ms = blocks[_EXPOSURE_BLOCK] * (1000 / _TICKS_PER_S)

    def iterate_frames() -> Iterator[np.ndarray]:
        frames = _iterate_frames(path, frame_offsets, shape, dtype, packing)
        return frames if table is None else map(table.take, frames)

    return Movie(
        path,
        count,
        shape,
        dtype,
        iterate_frames,
        f'{layout}{bits}' if layout and bits else None,
        _compute_times(header, blocks.get(_TIMESTAMP_BLOCK), setup['frame_rate']),
        exposure_ms,
        orientation=_get_orientation(setup),
        has_corrections=is_coded,
        code_bits=_CODE_BITS if is_coded else None,
    )


def _build_linearisation_table() -> np.ndarray:
    """From packed 10-bit codes to 12 bits that are linear in light, with black at 64.

    The codes follow the transfer curve of Rec. 709. The coefficients are a fit to Phantom's table.
    """
    codes = np.arange(2**_CODE_BITS)
    toe, curve = 4.336 + 0.93898 * codes, 64.43 + 3635.98 * ((codes + 29.95) / 1000) ** 2.22
    table = np.select([codes < 140, codes < 1015], [toe, curve], 2**_LINEAR_BITS - 1)
    return np.rint(table).astype(np.uint16)


def _get_orientation(setup: dict[str, int]) -> Orientation | None:
    """None for one flip with a quarter turn, whose order the file does not state."""
    vertical, horizontal = bool(setup['flip_vertical']), bool(setup['flip_horizontal'])
    match setup['rotation_deg'] % 360:  # Anticlockwise.
        case 0:
            return Orientation(False, vertical, horizontal)
        case 180:
            return Orientation(False, not vertical, not horizontal)
        case 90 if vertical == horizontal:
            return Orientation(True, not vertical, horizontal)
        case 270 if vertical == horizontal:
            return Orientation(True, vertical, not horizontal)
    return None


def _read_bytes(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    if len(data := file.read(size)) < size:
        raise ValueError(f'it is truncated before byte {offset + size}')
    return data


def _read_integer(file: BinaryIO, offset: int, size: int) -> int:
    return int.from_bytes(_read_bytes(file, offset, size), 'little')


def _iterate_tagged_blocks(
    file: BinaryIO, offset: int, header: _Header
) -> Iterator[tuple[int, np.ndarray]]:
    """The type and the values of each block that has one value for each frame."""
    while offset + _BLOCK_HEADER_BYTES <= header.index_offset:
        block_size, block_type = struct.unpack('<IH', _read_bytes(file, offset, 6))
        data_size, dtype = block_size - _BLOCK_HEADER_BYTES, _BLOCK_DTYPES.get(block_type)
        if data_size < 0:
            return
        if dtype is not None and data_size == header.frame_count * dtype.itemsize:
            data = _read_bytes(file, offset + _BLOCK_HEADER_BYTES, data_size)
            yield block_type, np.frombuffer(data, dtype)
        offset += block_size


def _compute_times(
    header: _Header, timestamps: np.ndarray | None, frame_rate: int
) -> np.ndarray | None:
    """Relative to the trigger. Timestamps take precedence, since saving may skip frames."""
    first_number, count = header.first_frame_number, header.frame_count
    if timestamps is None:
        return (first_number + np.arange(count)) / frame_rate if frame_rate else None
    elapsed_s = (timestamps - timestamps[0]).view(np.int64) / _TICKS_PER_S
    start_s = (int(timestamps[0]) - header.trigger_ticks) / _TICKS_PER_S
    if abs(start_s) <= _MAX_TRIGGER_DELAY_S:
        return start_s + elapsed_s
    # The timestamps and the trigger are on different clocks.
    if count > 1:
        return first_number * np.median(np.diff(elapsed_s)) + elapsed_s
    return _compute_times(header, None, frame_rate)


def _iterate_frames(
    path: Path,
    frame_offsets: np.ndarray,
    shape: tuple[int, ...],
    dtype: np.dtype,
    packing: Packing | None,
) -> Iterator[np.ndarray]:
    height, row_samples = shape[0], math.prod(shape[1:])
    # As in a bitmap, unpacked rows run bottom-up and are padded to four bytes; colours are BGR.
    row_bytes = math.ceil(row_samples * dtype.itemsize / 4) * 4
    frame_bytes = height * row_samples * packing.bits // 8 if packing else height * row_bytes
    with path.open('rb') as file:
        previous_end = 0
        for index, offset in enumerate(frame_offsets.tolist()):
            # An annotation precedes the pixels. It starts with its size, and ends with theirs.
            data_offset = offset + _read_integer(file, offset, 4)
            is_valid = offset >= previous_end and data_offset - offset >= _MIN_ANNOTATION_BYTES
            file.seek(data_offset - 4)
            # A frame may be padded, but by less than its size.
            if not (is_valid and int.from_bytes(file.read(4), 'little') // frame_bytes == 1):
                raise ValueError(f'frame {index}, at byte {offset}, is damaged')
            previous_end = data_offset + frame_bytes
            data = np.frombuffer(_read_bytes(file, data_offset, frame_bytes), np.uint8)
            if packing:
                yield unpack_pixels(data, packing).reshape(shape)
            else:
                frame = data.view(dtype).reshape(height, -1)[::-1, :row_samples].reshape(shape)
                yield frame[..., ::-1] if len(shape) == 3 else frame
