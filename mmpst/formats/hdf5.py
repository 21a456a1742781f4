"""HDF5: frames in a dataset, with times and exposures beside them if their units are stated."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmpst.errors import InputError, require_extra
from mmpst.formats.arrays import (
    decode_cf_values,
    find_time_axis,
    get_cf_fill_values,
    is_cf_scaled,
    iterate_slices,
    read_array,
)
from mmpst.formats.hdf5_storage import check_fully_written, open_hdf5
from mmpst.formats.movie import Movie, MovieSelector, check_movie_size
from mmpst.formats.orientation import Orientation
from mmpst.formats.quantities import get_aliases, normalise_name, resembles_quantity, warn_unused

with require_extra('formats', 'HDF5 or netCDF'):
    import h5py

_UNIT_ATTRIBUTES = ('units', 'unit', 'Units', 'Unit', 'UNITS')
_TRANSPOSED_AXES = (['x', 'y'], ['width', 'height'])


class _Quantity(NamedTuple):
    values: np.ndarray
    has_epoch: bool = False
    """Its unit is as in 'seconds since 2024-05-01'."""


def get_group(parent: Any, name: str) -> Any:
    """None if `name` is absent or is a dataset."""
    item = parent.get(name)
    return item if isinstance(item, h5py.Group) else None


def holds_movie(path: Path) -> bool:
    with open_hdf5(path) as file:
        return bool(_find_movie_datasets(file))


def open_movie(path: Path, selector: MovieSelector) -> Movie:
    with open_hdf5(path) as file:
        candidates = _find_movie_datasets(file)
        names = [name for name in candidates if name == (selector.channel or name).strip('/')]
        if len(names) != 1:
            raise InputError(
                f'{path}: its datasets of 3 or more axes are {candidates}; '
                'name the one with the frames as `channel`.'
            )
        dataset = file[names[0]]
        axis_names = _get_axis_names(dataset)
        time_axis = find_time_axis(axis_names) or 0
        del axis_names[time_axis]
        frame_shape = dataset.shape[:time_axis] + dataset.shape[time_axis + 1 :]
        check_movie_size(path, dataset.shape[time_axis], frame_shape)
        check_fully_written(dataset)
        time = exposure = None
        if selector.frame_count is None:  # Otherwise a table gives both.
            time = _read_quantity(path, dataset, 'time_s', may_be_attribute=False)
            exposure = _read_quantity(path, dataset, 'exposure_ms', may_be_attribute=True)
        pixel_format = _get_text_attribute(path, dataset, 'pixel_format')
        is_scaled = is_cf_scaled(dataset.attrs)
        applies_scale = is_scaled and not selector.as_stored
        return Movie(
            path,
            dataset.shape[time_axis],
            frame_shape,
            np.dtype(np.int64) if applies_scale else dataset.dtype.newbyteorder('='),
            lambda: _iterate_frames(path, names[0], time_axis, applies_scale),
            pixel_format or _get_text_attribute(path, file, 'pixel_format') or None,
            None if time is None else np.atleast_1d(time.values),
            np.nan if exposure is None else exposure.values,
            has_absolute_times=time is not None and time.has_epoch,
            orientation=Orientation(transpose=axis_names[:2] in _TRANSPOSED_AXES),
            has_corrections=is_scaled,
        )


def _get_axis_names(dataset: Any) -> list[str]:
    """Each axis's label, or else the name of its dimension scale, as netCDF-4 stores it."""
    names = (axis.label or (axis[0].name if len(axis) else '') for axis in dataset.dims)
    return [name.rpartition('/')[2].casefold() for name in names]


def _find_movie_datasets(file: Any) -> list[str]:
    names = []

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and item.ndim >= 3:
            names.append(name)

    file.visititems(visit)
    return names


def _decode_text(path: Path, value: object) -> str:
    """h5py returns text that is not UTF-8 as bytes, or with surrogate escapes."""
    data = value if isinstance(value, bytes) else str(value).encode(errors='surrogateescape')
    try:
        return data.decode()
    except UnicodeDecodeError:
        raise InputError(
            f'{path}: the text {bytes(data[:40])!r} is not UTF-8; save it as UTF-8 or ASCII.'
        ) from None


def _get_text_attribute(path: Path, item: Any, name: str) -> str:
    value = item.attrs.get(name, '')
    return _decode_text(path, value.item() if np.shape(value) == (1,) else value)


def _read_quantity(
    path: Path, frames: Any, quantity: str, may_be_attribute: bool
) -> _Quantity | None:
    """From a dataset beside `frames`, such as `time_ms`, or `time` with a `units` attribute."""
    factors = get_aliases(quantity)
    items = [(name, item) for name, item in frames.parent.items() if isinstance(item, h5py.Dataset)]
    if may_be_attribute:
        items += [*frames.attrs.items(), *frames.parent.attrs.items()]
    unused_titles = []
    for stored_name, item in items:
        # An unrelated item may have any name, so an undecodable byte only makes it unknown.
        name = os.fsdecode(stored_name)
        is_dataset = isinstance(item, h5py.Dataset)
        factor, unit, epoch = factors.get(normalise_name(name)), '', ''
        if is_dataset and (factor or resembles_quantity(name, quantity)):
            unit, epoch = _read_unit(path, item)
        if factor is None:
            factor = factors.get(normalise_name(name + unit))
        elif factors.get(normalise_name(quantity.partition('_')[0] + unit), factor) != factor:
            raise InputError(f'{path}: {name} has the unit {unit!r}; correct its name or its unit.')
        if factor and is_dataset:
            check_fully_written(item)
            values = decode_cf_values(read_array(item), item.attrs)
            return _Quantity(values.squeeze() * factor, bool(epoch))
        if factor:
            return _Quantity(np.asarray(item, np.float64).squeeze() * factor)
        title = f'{name} {unit}'.strip()
        if resembles_quantity(title, quantity) and not (is_dataset and item == frames):
            unused_titles.append(title)
    for title in unused_titles:
        warn_unused(path, title, quantity)
    return None


def _read_unit(path: Path, dataset: Any) -> tuple[str, str]:
    """The unit, and any date after its 'since'. A time since the trigger is on the shot's clock."""
    texts = (_get_text_attribute(path, dataset, name) for name in _UNIT_ATTRIBUTES)
    unit, _, origin = next(filter(None, texts), '').partition(' since ')
    return unit, origin if re.search(r'\d', origin) else ''


def _iterate_frames(
    path: Path, dataset_name: str, time_axis: int, applies_scale: bool
) -> Iterator[np.ndarray]:
    with open_hdf5(path) as file:
        dataset = file[dataset_name]
        # A black frame is data, whatever the fill value.
        fill_values = {*get_cf_fill_values(dataset.attrs), dataset.fillvalue} - {0}
        scaling = {
            k: dataset.attrs[k] for k in ('scale_factor', 'add_offset') if k in dataset.attrs
        }
        for index, frame in enumerate(iterate_slices(dataset, time_axis)):
            if frame.flat[0] in fill_values and frame.min() == frame.max():
                raise ValueError(f'frame {index} holds only the fill value {frame.flat[0]}')
            if not applies_scale:
                yield frame
                continue
            values = decode_cf_values(frame, scaling)
            if not np.array_equal(values, np.rint(values)):
                raise InputError(
                    f'{path}: scale_factor and add_offset give frame {index} fractional values; '
                    'pass `as_stored` to read its stored counts.'
                )
            yield values.astype(np.int64)
