"""The vectors of equal length in a group of a MATLAB, HDF5 or netCDF file, as a table."""

import logging
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from posixpath import basename, dirname, join
from typing import override

import numpy as np

from mmpst.errors import InputError
from mmpst.formats.arrays import MAX_ARRAY_SIZE
from mmpst.formats.columns import Header, Table, check_table_size
from mmpst.formats.label_options import LabelOptions
from mmpst.formats.variables import Variable, read_variables

# A signal is a group with its values, and perhaps its own unit and times, as MDSplus exports it.
_SIGNAL_VALUE_NAMES, _SIGNAL_TIME_NAMES = ('data', 'value', 'values'), ('time', 't', 'times')
_OUTLINE_QUANTITIES = ('outline_r_m', 'outline_z_m')
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Array:
    """`path` is that of the group for a signal, whose own times are `time`."""

    path: str
    variable: Variable
    unit: str
    time: _Array | None = None

    def get_title(self, group: str) -> str:
        name = self.path.removeprefix(f'{group}/') if group else self.path
        name += ' (magnetic axis)' if self.variable.is_magnetic_axis else ''
        return name if self.unit in ('', '1', '-') else f'{name} [{self.unit}]'

    def read(self) -> np.ndarray:
        assert self.variable.read
        return self.variable.read()


def open_groups(
    path: Path, required: Sequence[str], optional: Sequence[str], options: LabelOptions
) -> list[Table]:
    """A table for each group that has the most `required` columns, or for `options.table`."""
    arrays_by_group = defaultdict(list)
    for array in _collect_arrays(read_variables(path)):
        arrays_by_group[dirname(array.path)].append(array)
    tables: list[Table] = []
    counts = {
        group: _build_header(path, group, arrays, options).count_names(required)
        for group, arrays in arrays_by_group.items()
    }
    best_count = max(counts.values(), default=0)
    requested = (options.table or '').strip('/')
    groups = [group for group in counts if counts[group] == best_count or group == requested]
    descendants: dict[str, list[_Array]] = defaultdict(list)
    for child, arrays in arrays_by_group.items():
        for group in set(_list_ancestors(child)).intersection(groups if best_count else ['']):
            descendants[group] += arrays
    for group in groups if best_count else ['']:
        inherited = [arrays_by_group.get(parent, []) for parent in _list_ancestors(group)]
        arrays = arrays_by_group.get(group, []) + descendants[group]
        tables.append(ArrayTable(path, group, arrays, inherited, [*required, *optional], options))
    return tables


def _list_ancestors(group: str) -> list[str]:
    """Nearest first."""
    parts = group.split('/') if group else []
    return ['/'.join(parts[:depth]) for depth in reversed(range(len(parts)))]


def _build_header(path: Path, group: str, arrays: list[_Array], options: LabelOptions) -> Header:
    source = f'{path}, group {group!r}' if group else path
    return Header(source, [array.get_title(group) for array in arrays], options)


def _collect_arrays(variables: dict[str, Variable]) -> list[_Array]:
    def find_unit(path: str, *other_paths: str) -> str:
        """From its attribute, or from a text beside it: rsurf_units or units/rsurf."""
        sibling_path = join(dirname(path), 'units', basename(path))
        paths = f'{path}_units', f'{path}_unit', sibling_path, *other_paths
        texts = (variables[key].text for key in paths if key in variables)
        return variables[path].unit or next(texts, '').strip()

    arrays = {
        path: _Array(path, variable, find_unit(path))
        for path, variable in variables.items()
        if variable.read
    }
    array_counts = Counter(map(dirname, arrays))
    for path in [path for path in arrays if basename(path) in _SIGNAL_VALUE_NAMES]:
        if group := dirname(path):
            time_paths = (f'{group}/{name}' for name in _SIGNAL_TIME_NAMES)
            time = next((arrays[key] for key in time_paths if key in arrays), None)
            if time and array_counts[group] == 2:  # No other array needs it.
                del arrays[time.path]
            unit = find_unit(path, f'{group}/units', f'{group}/unit')
            arrays[path] = _Array(group, variables[path], unit, time)
    return list(arrays.values())


class ArrayTable(Table):
    """`inherited` has the arrays of each enclosing group, which may supply the time and shot."""

    def __init__(
        self,
        path: Path,
        group: str,
        arrays: list[_Array],
        inherited: list[list[_Array]],
        quantities: Sequence[str],
        options: LabelOptions,
    ) -> None:
        def find_named(candidates: list[_Array], names: Sequence[str]) -> list[_Array]:
            header = _build_header(path, group, candidates, options)
            columns = (column for name in names for column in header.find_candidates(name))
            return [candidates[column.position] for column in columns]

        vectors = [array for array in arrays if len(array.variable.shape) < 2]
        shapes = Counter(array.variable.shape for array in find_named(vectors, quantities))
        self._shape = max(shapes, key=lambda shape: (shapes[shape], shape), default=None)
        self._arrays = [array for array in vectors if self._shape in (None, array.variable.shape)]
        signal_times = [array.time for array in find_named(self._arrays, quantities) if array.time]
        own_vectors = [array for array in vectors if dirname(array.path) == group]
        for quantity, shapes_allowed in (('time_s', [self._shape]), ('shot', [self._shape, ()])):
            for candidates in (own_vectors, *inherited, signal_times[:1]):
                if find_named(self._arrays, [quantity]):
                    break
                renamed = [
                    _Array(join(group, basename(array.path)), array.variable, array.unit)
                    for array in candidates
                    if array.variable.shape in shapes_allowed
                ]
                self._arrays += find_named(renamed, [quantity])
        self._matrices = [array for array in arrays if len(array.variable.shape) == 2]
        self._matrix_header = _build_header(path, group, self._matrices, options)
        self._other_header = _build_header(
            path,
            group,
            [array for array in vectors if array.variable.shape != self._shape],
            options,
        )
        super().__init__(_build_header(path, group, self._arrays, options), group)

    @override
    def _read_stored_columns(
        self, number_positions: list[int], text_positions: list[int], extra_positions: list[int]
    ) -> tuple[int, dict[int, np.ndarray]]:
        row_count = self._shape[0] if self._shape else 1
        positions = [*number_positions, *text_positions, *extra_positions]
        check_table_size(self.header.source, row_count, len(positions))
        columns = {i: np.broadcast_to(self._arrays[i].read(), row_count) for i in positions}
        for position in positions:
            if not self._has_table_times(self._arrays[position]):
                if position not in extra_positions:
                    raise InputError(
                        f'{self.header.source}: {self.header.titles[position]!r} has other times '
                        'than the table; interpolate all signals to one time base.'
                    )
                del columns[position]
        for position in text_positions:
            texts = ['' if np.isnan(x) else f'{x:.15g}' for x in columns[position].tolist()]
            columns[position] = np.array(texts, 'T')
        if not self.header.has_name('Ip_A') and self._other_header.has_name('Ip_A'):
            logger.warning('%s: its current is unused: it has other times.', self.header.source)
        return row_count, columns

    @property
    @override
    def has_outlines(self) -> bool:
        return all(map(self._matrix_header.has_name, _OUTLINE_QUANTITIES))

    @override
    def read_outlines(self) -> np.ndarray | None:
        header = self._matrix_header
        columns = [header.locate(quantity) for quantity in _OUTLINE_QUANTITIES]
        coordinates = []
        for quantity, column in zip(_OUTLINE_QUANTITIES, columns, strict=True):
            if column is None or column.factor is None:
                for position, _ in header.find_candidates(quantity):
                    self._warn_if_similar(header.titles[position], quantity, None)
                return None
            array = self._matrices[column.position]
            shape = array.variable.shape
            if shape[0] == shape[1] or shape[:1] != self._shape != shape[1:]:
                raise InputError(
                    f'{header.source}: {array.path} has shape {shape}, but exactly one axis must '
                    f'match the times, of shape {self._shape}; correct or remove it.'
                )
            if np.prod(shape) > MAX_ARRAY_SIZE:
                raise ValueError(f'{array.path} has over {MAX_ARRAY_SIZE} values')
            values = array.read() * column.factor
            coordinates.append(values if shape[:1] == self._shape else values.T)
        return np.stack(coordinates, axis=-1)

    def _has_table_times(self, array: _Array) -> bool:
        times = self.header.find_candidates('time_s')
        if array.time is None or not times:
            return True
        return np.array_equal(array.time.read(), self._arrays[times[0].position].read(), True)
