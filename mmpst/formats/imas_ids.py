"""Access to one IDS in each container of IMAS data: netCDF, the HDF5 back end, and OMAS's files.

A node path has dots and no indices, as in 'time_slice.boundary.outline.r'.

imas-python is not used. It needs 2 s to load its data dictionaries in each process, and reads no
JSON. Node paths are the same in data dictionaries 3 and 4, so nothing needs converting.
"""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, override

import msgspec
import numpy as np

from mmpst.errors import InputError
from mmpst.files import read_json_bytes
from mmpst.formats.arrays import MAX_ARRAY_SIZE, iterate_slices, read_array

# IMAS marks an empty number by -9e40 or -999999999, and netCDF by 9.97e36 or -2147483647.
_MIN_EMPTY_MAGNITUDE = 999_999_999
_MAX_STRUCTURE_COUNT = 100_000
_IDS_ROOT_NAMES = {'ids_properties', 'time_slice', 'description_2d', 'channel'}
_IMAGE_PATH = 'channel.detector.frame.image_raw'
_ARRAYS_OF_STRUCTURES = {'time_slice', 'x_point', 'node', 'profiles_2d', 'description_2d', 'unit'}


class Ids(ABC):
    @abstractmethod
    def _read_stored_numbers(self, node_path: str) -> np.ndarray | None: ...

    def _iterate_stored_numbers(self, node_path: str) -> Iterator[np.ndarray]:
        values = self._read_stored_numbers(node_path)
        return iter(() if values is None else np.atleast_1d(values))

    @abstractmethod
    def read_strings(self, node_path: str) -> list[str]: ...

    @abstractmethod
    def iterate_frames(self, channel_index: int) -> Iterator[np.ndarray]:
        """The images of camera_visible's first detector, as stored."""

    def read_numbers(self, node_path: str, axis_count: int) -> np.ndarray | None:
        """With an axis for each index on the path, and NaN where empty. None if absent."""
        values = self._read_stored_numbers(node_path)
        return None if values is None else _mask_empty(values, node_path, axis_count)

    def iterate_numbers(self, node_path: str, axis_count: int) -> Iterator[np.ndarray]:
        """As `read_numbers`, one element of the first axis at a time."""
        for values in self._iterate_stored_numbers(node_path):
            yield _mask_empty(values, node_path, axis_count - 1)

    def read_times(self, node_path: str, *indices: int) -> np.ndarray:
        """The homogeneous time base of the IDS, or else the times at `node_path`[indices]."""
        common_times = self.read_numbers('time', 1)
        node_times = self.read_numbers(node_path, len(indices) + 1)
        is_homogeneous = self.read_numbers('ids_properties.homogeneous_time', 0) == 1
        if node_times is not None and (common_times is None or not is_homogeneous):
            return node_times[indices]
        if common_times is None:
            raise ValueError(f'it has neither time nor {node_path}')
        return common_times


def _mask_empty(values: np.ndarray, node_path: str, axis_count: int) -> np.ndarray:
    if values.ndim != axis_count:
        raise ValueError(f'{node_path} has {values.ndim} axes, but {axis_count} are expected')
    return np.where(np.abs(values) < _MIN_EMPTY_MAGNITUDE, values, np.nan)


class ImasFile:
    """An IDS is parsed only when it is opened."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._json_parts: dict[str, msgspec.Raw] | None = None
        self._file: Any = None
        if path.suffix.lower() == '.json':
            self._json_parts = _split_json(path)
            return
        with path.open('rb') as file:
            is_classic_netcdf = file.read(3) == b'CDF'  # It has no groups, and so no IDS.
        if not is_classic_netcdf:
            from mmpst.formats.hdf5_storage import open_hdf5

            self._file = open_hdf5(path)

    @property
    def is_back_end_companion(self) -> bool:
        """Whether it is one of the HDF5 back end's files, other than equilibrium.h5."""
        is_companion_name = re.fullmatch(r'(master|wall|equilibrium_\d+)\.h5', self._path.name)
        return bool(is_companion_name) and self._path.with_stem('equilibrium').is_file()

    def has_ids(self, name: str) -> bool:
        if self._json_parts is None:
            return self.open_ids(name) is not None
        return re.match(rb'\{\s*"', memoryview(self._json_parts.get(name, b''))) is not None

    def open_ids(self, name: str) -> Ids | None:
        """None if the file does not have the IDS `name`."""
        if self._json_parts is not None:
            has_ids = self.has_ids(name)
            return _TreeIds(msgspec.json.decode(self._json_parts[name])) if has_ids else None
        group = None if self._file is None else self._find_group(name)
        if group is None:
            return None
        keys = list(group)
        if any('&' in key for key in keys):
            return _BackendIds(group)
        if keys and all(map(str.isdecimal, keys)):
            return self._open_occurrence(name, group)
        return _TreeIds(group) if _IDS_ROOT_NAMES.intersection(keys) else None

    def _find_group(self, name: str) -> Any:
        """The back end writes a file for each IDS, and names an occurrence as in equilibrium_1."""
        from mmpst.formats.hdf5 import get_group
        from mmpst.formats.hdf5_storage import open_hdf5

        stem = self._path.stem
        if stem.startswith(f'{name}_') and (group := get_group(self._file, stem)):
            return group
        sibling_path = self._path.with_stem(name)
        is_back_end = self._path.name == 'equilibrium.h5' or self.is_back_end_companion
        if is_back_end and sibling_path.is_file():
            return get_group(open_hdf5(sibling_path), name)
        return get_group(self._file, name)

    def _open_occurrence(self, name: str, occurrences: Any) -> Ids | None:
        from mmpst.formats.hdf5 import get_group

        group = get_group(occurrences, '0' if '0' in occurrences else next(iter(occurrences)))
        # A lab's own file may have a group for each shot.
        if not group or not any(key.split('.')[0] in _IDS_ROOT_NAMES for key in group):
            return None
        if '0' not in occurrences and len(occurrences) > 1:
            raise InputError(
                f'{self._path}: has several {name} but no occurrence 0; save one of them as 0.'
            )
        return _NetcdfIds(group)


def _split_json(path: Path) -> dict[str, msgspec.Raw]:
    """The text of each IDS. Python's json writes NaN and Infinity, which JSON does not have."""
    data = read_json_bytes(path)
    for constant in (b'NaN', b'-Infinity', b'Infinity'):
        data = data.replace(constant, b'null')
    try:
        return msgspec.json.decode(data, type=dict[str, msgspec.Raw])
    except msgspec.DecodeError as error:
        raise InputError(f'{path}: {error}; save it again with omas.') from None


class _NetcdfIds(Ids):
    """IMAS's netCDF convention stores each node path as one padded variable."""

    def __init__(self, group: Any) -> None:
        self._group = group

    def _get_dataset(self, node_path: str) -> Any:
        # netCDF-4 renames a variable that is named like a dimension but is not its coordinate.
        names = (f'_nc4_non_coord_{node_path}', node_path)
        return next((self._group[name] for name in names if name in self._group), None)

    @override
    def _read_stored_numbers(self, node_path: str) -> np.ndarray | None:
        dataset = self._get_dataset(node_path)
        return None if dataset is None else read_array(dataset)

    @override
    def _iterate_stored_numbers(self, node_path: str) -> Iterator[np.ndarray]:
        dataset = self._get_dataset(node_path)
        return iter(()) if dataset is None else iterate_slices(dataset)

    @override
    def read_strings(self, node_path: str) -> list[str]:
        dataset = self._get_dataset(node_path)
        return [] if dataset is None else list(dataset.asstr()[:])

    @override
    def iterate_frames(self, channel_index: int) -> Iterator[np.ndarray]:
        dataset, indices = self._get_dataset(_IMAGE_PATH), (channel_index, 0)
        if dataset is None or dataset.ndim != 5 or channel_index >= len(dataset):
            return
        frames = iterate_slices(dataset, indices=indices)
        shapes = self.read_numbers(f'{_IMAGE_PATH}:shape', 4)
        if shapes is None:
            yield from frames
            return
        for frame, (width, height) in zip(frames, shapes[indices], strict=True):
            if 0 < width <= len(frame):
                yield frame[: int(width), : int(height)]


class _BackendIds(_NetcdfIds):
    """The HDF5 back end pads too, but with zeros, and reverses the axes of a 2-D value."""

    @override
    def _get_dataset(self, node_path: str) -> Any:
        keys = [f'{key}[]' if key in _ARRAYS_OF_STRUCTURES else key for key in node_path.split('.')]
        return self._group.get('&'.join(keys))

    @override
    def _read_stored_numbers(self, node_path: str) -> np.ndarray | None:
        values = super()._read_stored_numbers(node_path)
        lengths = super()._read_stored_numbers(f'{node_path}_SHAPE')
        if values is None or lengths is None:
            return values
        return np.where(np.arange(values.shape[-1]) < lengths, values, np.nan)

    @override
    def _iterate_stored_numbers(self, node_path: str) -> Iterator[np.ndarray]:
        return (values.swapaxes(-1, -2) for values in super()._iterate_stored_numbers(node_path))


class _TreeIds(Ids):
    """OMAS's layout: nested objects and lists in JSON, or nested groups in HDF5."""

    def __init__(self, tree: Any) -> None:
        self._tree = tree

    @override
    def _read_stored_numbers(self, node_path: str) -> np.ndarray | None:
        values = _pad_lists(_gather_values(self._tree, node_path.split('.')), node_path)
        return None if np.isnan(values).all() else values

    @override
    def iterate_numbers(self, node_path: str, axis_count: int) -> Iterator[np.ndarray]:
        first_key, *keys = node_path.split('.')
        elements = _load_node(self._tree.get(first_key))
        for element in elements if isinstance(elements, list) else ():
            values = _pad_lists(_gather_values(element, keys), node_path)
            is_empty = np.isnan(values).all()
            shape = (0,) * (axis_count - 1)
            yield np.empty(shape) if is_empty else _mask_empty(values, node_path, axis_count - 1)

    @override
    def read_strings(self, node_path: str) -> list[str]:
        values = _gather_values(self._tree, node_path.split('.'))
        return [str(value or '') for value in values] if isinstance(values, list) else []

    @override
    def iterate_frames(self, channel_index: int) -> Iterator[np.ndarray]:
        images = _gather_values(self._tree, _IMAGE_PATH.split('.'))
        for index in (channel_index, 0):
            images = images[index] if isinstance(images, list) and index < len(images) else None
        return map(np.array, images if isinstance(images, list) else [])


def _load_node(node: Any) -> Any:
    """An HDF5 dataset as an array, and a group of indices as a list."""
    if isinstance(node, dict):
        return node.get('__ndarray_tolist__', node)  # OMAS's optional encoding of an array.
    if isinstance(node, Mapping):
        keys = list(node)
        if not keys or not all(map(str.isdecimal, keys)):
            return node
        count = max(map(int, keys)) + 1
        if count > _MAX_STRUCTURE_COUNT:
            raise ValueError(f'it has an index over {_MAX_STRUCTURE_COUNT}')
        return [node.get(str(index)) for index in range(count)]
    return read_array(node) if hasattr(node, 'dtype') else node


def _gather_values(node: Any, keys: list[str]) -> Any:
    """The values at a node path, nested in a list for each array of structures on it."""
    node = _load_node(node)
    if not keys or node is None:
        return node
    if isinstance(node, list):
        return [_gather_values(item, keys) for item in node]
    if not isinstance(node, Mapping):
        raise ValueError(f'expected an object with {keys[0]}, but found {node!r:.40}')
    return _gather_values(node.get(keys[0]), keys[1:])


def _pad_lists(nested: Any, node_path: str) -> np.ndarray:
    """Ragged lists as one array, padded with NaN."""
    if not isinstance(nested, list) or {list, np.ndarray}.isdisjoint(map(type, nested)):
        try:
            return np.array(nested, np.float64)
        except TypeError, ValueError:
            raise ValueError(f'{node_path} holds {nested!r:.40}, not numbers') from None
    parts = {index: _pad_lists(item, node_path) for index, item in enumerate(nested)}
    # An empty element has fewer axes than the others.
    axis_count = max(part.ndim for part in parts.values())
    parts = {
        index: part
        for index, part in parts.items()
        if part.ndim == axis_count or not np.isnan(part).all()
    }
    if any(part.ndim != axis_count for part in parts.values()):
        raise ValueError(f'{node_path} mixes numbers and lists')
    shape = (len(nested), *map(int, np.max([part.shape for part in parts.values()], axis=0)))
    if math.prod(shape) > MAX_ARRAY_SIZE:
        raise ValueError(f'{node_path} has shape {shape}, over {MAX_ARRAY_SIZE} values')
    result = np.full(shape, np.nan)
    for index, part in parts.items():
        result[index, ...][tuple(map(slice, part.shape))] = part
    return result
