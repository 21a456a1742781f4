"""Whether an HDF5 dataset has all its data. HDF5 reads what is missing as the fill value."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

from mmpst.errors import InputError, require_extra
from mmpst.formats.arrays import check_chunk_size

with require_extra('formats', 'HDF5 or netCDF'):
    import h5py

_MAX_VIRTUAL_DEPTH = 4


def open_hdf5(path: Path) -> Any:
    return h5py.File(path, 'r', locking=False)


def check_fully_written(dataset: Any) -> None:
    """Raises ValueError for unwritten data, and InputError for a missing source file."""
    _check_storage(dataset, _MAX_VIRTUAL_DEPTH, set())


def _check_storage(dataset: Any, depth: int, checked: set[tuple[str, str]]) -> None:
    key = dataset.file.filename, dataset.name
    if key in checked:
        return
    if dataset.is_virtual:
        is_complete = _count_mapped_values(dataset, depth, checked) >= dataset.size
    elif dataset.external:
        # HDF5 resolves these names against the working directory.
        sizes = (
            min(size, _require_source(dataset, [Path(name)]).stat().st_size - offset)
            for name, offset, size in dataset.external
        )
        is_complete = sum(sizes) >= dataset.nbytes
    elif dataset.chunks:
        check_chunk_size(dataset)
        lengths = zip(dataset.shape, dataset.chunks, strict=True)
        chunk_count = math.prod(math.ceil(length / step) for length, step in lengths)
        is_complete = dataset.id.get_num_chunks() == chunk_count
    else:
        is_complete = dataset.id.get_storage_size() >= dataset.nbytes
    if not is_complete:
        raise ValueError(f'part of {dataset.name} in {Path(key[0]).name} was never written')
    checked.add(key)


def _count_mapped_values(dataset: Any, depth: int, checked: set[tuple[str, str]]) -> int:
    """Of a virtual dataset, after checking that each source has the values that it maps."""
    if not depth:
        raise ValueError(f'its virtual datasets are nested over {_MAX_VIRTUAL_DEPTH} deep')
    mappings_by_source = defaultdict(list)
    for space, file_name, source_name, source_space in dataset.virtual_sources():
        mappings_by_source[file_name, source_name].append(
            (source_space, space.get_select_npoints())
        )
    for (file_name, source_name), mappings in mappings_by_source.items():
        path = _find_virtual_source(dataset, file_name)
        with open_hdf5(path) as file:
            source = file.get(source_name)
            is_dataset = isinstance(source, h5py.Dataset)
            if not (is_dataset and all(_covers(source, *mapping) for mapping in mappings)):
                raise ValueError(f'{path.name} lacks all or part of its source {source_name}')
            _check_storage(source, depth - 1, checked)
    return sum(count for mappings in mappings_by_source.values() for _, count in mappings)


def _find_virtual_source(dataset: Any, file_name: str) -> Path:
    """Searches in the order that HDF5 does."""
    virtual_path = Path(dataset.file.filename)
    name = Path(virtual_path.name if file_name == '.' else file_name)
    if name.is_absolute():
        return _require_source(dataset, [name, virtual_path.parent / name.name])
    return _require_source(dataset, [virtual_path.parent / name, name])


def _covers(source: Any, selection: Any, value_count: int) -> bool:
    if selection.get_select_type() == h5py.h5s.SEL_ALL:
        return bool(source.size == value_count)
    last_index = selection.get_select_bounds()[1]
    return all(index < length for index, length in zip(last_index, source.shape, strict=True))


def _require_source(dataset: Any, candidates: list[Path]) -> Path:
    path = next(filter(Path.is_file, candidates), None)
    if path is None:
        raise InputError(
            f'{dataset.file.filename}: {dataset.name} takes data from {candidates[0]}, which is '
            'missing; copy that file too.'
        )
    return path
