"""The named arrays of a MATLAB, HDF5 or netCDF file, with their units."""

import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mmpst.errors import InputError
from mmpst.files import read_bytes
from mmpst.formats.arrays import decode_cf_values, read_array
from mmpst.formats.quantities import is_magnetic_axis

MAX_VARIABLES, MAX_DEPTH = 50_000, 16
MAX_MATLAB_BYTES = 2**29
_MATLAB_HEADER_BYTES, _MATLAB_COMPRESSED_TYPE = 128, 15
_UNIT_NAMES = ('units', 'unit', 'Units', 'Unit', 'UNITS')
# netCDF's default fill value is 9.97e36.
_MAX_MAGNITUDE = 9e36


@dataclass(frozen=True)
class Variable:
    """An array of numbers, or a text.

    Attributes:
        shape: Without axes of length 1, which MATLAB adds to every vector.
        read: Returns float64 of `shape`, scaled, and with NaN for fill values.
        is_magnetic_axis: Whether its description says so.
    """

    shape: tuple[int, ...] = ()
    read: Callable[[], np.ndarray] | None = None
    unit: str = ''
    text: str = ''
    is_magnetic_axis: bool = False


type _Items = Iterator[tuple[str, Variable]]


def read_variables(path: Path) -> dict[str, Variable]:
    """By their path in the file, as in 'efit01/rsurf'."""
    with path.open('rb') as file:
        signature = file.read(_MATLAB_HEADER_BYTES)
    if signature.startswith(b'CDF'):
        items = _iterate_classic_netcdf(path)
    elif path.suffix.lower() == '.mat' and not signature.startswith((b'MATLAB 7.3', b'\x89HDF')):
        items = _iterate_matlab(path)
    else:
        from mmpst.formats.hdf5_storage import open_hdf5

        items = _iterate_hdf5(open_hdf5(path), '')
    variables = dict(islice(items, MAX_VARIABLES + 1))
    if len(variables) > MAX_VARIABLES:
        raise InputError(f'{path}: has over {MAX_VARIABLES:,} variables; save the labels alone.')
    return variables


def _build_variable(
    shape: tuple[int, ...], read: Callable[[], np.ndarray], attributes: Mapping[str, Any]
) -> Variable:
    """`attributes` follow the CF conventions."""

    def read_decoded() -> np.ndarray:
        stored = read().astype(np.float64).squeeze()
        is_default_fill = np.abs(stored) > _MAX_MAGNITUDE
        return np.where(is_default_fill, np.nan, decode_cf_values(stored, attributes))

    unit = next((_to_text(attributes[name]) for name in _UNIT_NAMES if name in attributes), '')
    descriptions = (_to_text(attributes.get(name, '')) for name in ('long_name', 'description'))
    return Variable(
        tuple(length for length in shape if length != 1),
        read_decoded,
        unit,
        is_magnetic_axis=any(map(is_magnetic_axis, descriptions)),
    )


def _to_text(value: Any) -> str:
    """A byte that is not UTF-8 stays as a surrogate, so that 'µs' cannot turn into 's'."""
    value = np.ravel(value)[0] if np.size(value) == 1 else ''
    text = value.decode(errors='surrogateescape') if isinstance(value, bytes) else value
    return text.strip() if isinstance(text, str) else ''


def _check_depth(prefix: str) -> None:
    if prefix.count('/') > MAX_DEPTH:
        raise ValueError(f'it is nested over {MAX_DEPTH} levels deep')


def _iterate_hdf5(group: Any, prefix: str) -> _Items:
    """Also netCDF-4 and MATLAB 7.3. Links to other files are not followed."""
    import h5py

    _check_depth(prefix)
    if 'shot' in group.attrs and 'shot' not in group:
        shot = np.asarray(group.attrs['shot'])
        if shot.dtype.kind in 'iuf':
            yield f'{prefix}shot', _build_variable(shot.shape, shot.copy, {})
    for name in group:
        is_link = not isinstance(group.get(name, getlink=True), h5py.HardLink)
        if is_link or not isinstance(name, str) or name.startswith('#'):
            continue
        item, path = group[name], prefix + name.removeprefix('_nc4_non_coord_')
        if isinstance(item, h5py.Group):
            yield path, Variable()  # Counts towards MAX_VARIABLES.
            yield from _iterate_hdf5(item, f'{path}/')
        elif isinstance(item, h5py.Dataset) and item.shape is not None:
            yield from _iterate_dataset(item, path)


def _iterate_dataset(dataset: Any, path: str) -> _Items:
    attributes = dataset.attrs
    if _to_text(attributes.get('NAME', '')).startswith('This is a netCDF dimension'):
        return
    if _to_text(attributes.get('MATLAB_class', '')) == 'char':
        if dataset.size < 100 and 'MATLAB_empty' not in attributes:
            yield path, Variable(text=''.join(map(chr, dataset[...].ravel())))
    elif dataset.dtype.kind in 'biuf':
        if 'MATLAB_empty' not in attributes:
            yield path, _build_variable(dataset.shape, partial(_read_dataset, dataset), attributes)
    elif dataset.dtype.names:
        for name in dataset.dtype.names:
            if dataset.dtype[name].kind in 'biuf':
                read = partial(_read_dataset, dataset, name)
                yield f'{path}/{name}', _build_variable(dataset.shape, read, {})
    elif dataset.size == 1 and dataset.dtype.kind in 'SO':
        yield path, Variable(text=_to_text(dataset[()]))


def _read_dataset(dataset: Any, field_name: str | None = None) -> np.ndarray:
    from mmpst.formats.hdf5_storage import check_fully_written

    # netCDF reads unwritten data as its fill value, whereas that of plain HDF5 is zero.
    if field_name or dataset.is_virtual or not dataset.fillvalue:
        check_fully_written(dataset)
    return dataset.fields(field_name)[...] if field_name else read_array(dataset)


def _iterate_classic_netcdf(path: Path) -> _Items:
    """SciPy's reader is thread-safe and refuses a truncated file, unlike the netCDF library."""
    from scipy.io import netcdf_file

    file = netcdf_file(BytesIO(read_bytes(path)))
    for name, variable in file.variables.items():
        if variable.data.dtype.kind in 'biuf':
            yield name, _build_variable(variable.shape, variable.data.copy, variable._attributes)


def _iterate_matlab(path: Path) -> _Items:
    from scipy.io import loadmat

    data = read_bytes(path)
    if _measure_matlab_bytes(data) > MAX_MATLAB_BYTES:
        raise InputError(
            f'{path}: unpacks to over {MAX_MATLAB_BYTES >> 20} MB; save it with -v7.3, or save '
            'the labels alone.'
        )
    variables = loadmat(BytesIO(data), simplify_cells=True, spmatrix=False)
    if '__function_workspace__' in variables and len(variables) <= 5:
        raise InputError(
            f"{path}: holds a MATLAB object, such as a table; save table2struct(T, 'ToScalar', "
            'true) instead.'
        )
    return _iterate_struct({k: v for k, v in variables.items() if not k.startswith('__')}, '')


def _measure_matlab_bytes(data: bytes) -> int:
    """The size of all variables once they are decompressed, which SciPy does not tell."""
    byte_order = {b'IM': '<', b'MI': '>'}.get(data[_MATLAB_HEADER_BYTES - 2 : _MATLAB_HEADER_BYTES])
    position, total = _MATLAB_HEADER_BYTES, 0
    while byte_order and position + 8 <= len(data):
        data_type, size = struct.unpack_from(f'{byte_order}II', data, position)
        start, position = position + 8, position + 8 + size
        if data_type == _MATLAB_COMPRESSED_TYPE:
            tag = zlib.decompressobj().decompress(memoryview(data)[start:position][:4096], 8)
            _, size = struct.unpack(f'{byte_order}II', tag)
        total += size
    return total


def _iterate_struct(fields: Mapping[str, Any], prefix: str) -> _Items:
    _check_depth(prefix)
    for name, value in fields.items():
        if isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
            value = {key: _stack_field(value, key) for key in value[0]}
        if isinstance(value, dict):
            yield from _iterate_struct(value, f'{prefix}{name}/')
        elif isinstance(value, str):
            yield prefix + name, Variable(text=value)
        elif not isinstance(value, list) and (values := np.asarray(value)).dtype.kind in 'biuf':
            yield prefix + name, _build_variable(values.shape, values.copy, {})


def _stack_field(rows: list[dict[str, Any]], key: str) -> np.ndarray | None:
    """A column from an array of structs, in which [] is an absent value."""
    cells = [row.get(key) for row in rows]
    cells = [np.nan if isinstance(cell, np.ndarray) and not cell.size else cell for cell in cells]
    return np.array(cells) if all(isinstance(cell, int | float) for cell in cells) else None
