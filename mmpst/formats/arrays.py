"""HDF5 and Zarr arrays, whose headers may claim any size."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

MAX_ARRAY_SIZE = 2**25
"""The number of values that may be loaded as one array."""
MAX_CHUNKS_PER_READ = 10_000
"""Each chunk costs time and memory while it is read, however small it is."""
_MAX_CHUNK_BYTES = 2**29
_BLOCK_BYTES, _MAX_BLOCK_BYTES = 2**24, 2**27
_TIME_DIMENSION_PATTERN = re.compile(r't|time.*|frames?(_?(number|index))?', re.IGNORECASE)


def check_chunk_size(array: Any) -> None:
    if math.prod(array.chunks or ()) * array.dtype.itemsize > _MAX_CHUNK_BYTES:
        raise ValueError(f'its chunks of {array.chunks} are over {_MAX_CHUNK_BYTES >> 20} MB')


def _check_numeric(array: Any) -> None:
    if getattr(array, 'shape', None) is None or array.dtype.kind not in 'biuf':
        raise ValueError(f'{array.name} is not an array of numbers')
    check_chunk_size(array)


def read_array(array: Any) -> np.ndarray:
    """A whole signal or set of outlines, as float64."""
    _check_numeric(array)
    if math.prod(array.shape) > MAX_ARRAY_SIZE:
        raise ValueError(f'{array.name} has shape {array.shape}, over {MAX_ARRAY_SIZE} values')
    return np.asarray(array[...], np.float64)


def is_cf_scaled(attributes: Mapping[str, Any]) -> bool:
    scale, offset = attributes.get('scale_factor', 1), attributes.get('add_offset', 0)
    return bool(np.any(scale != 1) or np.any(offset != 0))


def get_cf_fill_values(attributes: Mapping[str, Any]) -> list[float]:
    """Zarr 3 stores a float's `_FillValue` as text, and that is left out."""
    values = (np.ravel(attributes.get(name, [])) for name in ('_FillValue', 'missing_value'))
    return [item for array in values if array.dtype.kind in 'iuf' for item in array.tolist()]


def decode_cf_values(stored: np.ndarray, attributes: Mapping[str, Any]) -> np.ndarray:
    """As float64, with the fill values, `scale_factor` and `add_offset` of the CF conventions."""
    values = np.where(np.isin(stored, get_cf_fill_values(attributes)), np.nan, stored)
    # The shortest decimal is what the writer meant: float32's 0.001 is 0.00100000005.
    scale, offset = (
        float(str(np.ravel(attributes.get(name, default))[0]))
        for name, default in (('scale_factor', 1), ('add_offset', 0))
    )
    return values.astype(np.float64) * scale + offset


def find_time_axis(dimension_names: list[str]) -> int | None:
    matches = map(_TIME_DIMENSION_PATTERN.fullmatch, dimension_names)
    return next((axis for axis, match in enumerate(matches) if match), None)


def iterate_slices(
    array: Any, axis: int = 0, indices: tuple[int, ...] = ()
) -> Iterator[np.ndarray]:
    """The slices of array[indices] along `axis`, read in blocks that decode each chunk once."""
    _check_numeric(array)
    shape = array.shape[len(indices) :]
    if len(shape) <= axis:
        raise ValueError(f'{array.name} has shape {array.shape}, with too few axes')
    slice_bytes = max(1, math.prod(shape[:axis] + shape[axis + 1 :])) * array.dtype.itemsize
    if slice_bytes > _MAX_CHUNK_BYTES:
        raise ValueError(f'one slice of {array.name} is over {_MAX_CHUNK_BYTES >> 20} MB')
    step = max(1, _BLOCK_BYTES // slice_bytes)
    if array.chunks:
        max_step = max(1, _MAX_BLOCK_BYTES // slice_bytes)
        chunk_length = min(array.chunks[len(indices) + axis], max_step)
        counts = [
            math.ceil(n / c) for n, c in zip(shape, array.chunks[len(indices) :], strict=True)
        ]
        max_chunk_steps = MAX_CHUNKS_PER_READ // max(
            1, math.prod(counts[:axis] + counts[axis + 1 :])
        )
        step = max(1, min(step // chunk_length, max_chunk_steps)) * chunk_length
    leading_index = indices + (slice(None),) * axis
    for start in range(0, shape[axis], step):
        block = array[(*leading_index, slice(start, start + step))]
        yield from np.moveaxis(block, axis, 0)
