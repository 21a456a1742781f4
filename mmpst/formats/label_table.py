"""Equilibria in a table: a row of shape parameters for each time, or a row for each point.

A file may hold a whole campaign, with a `shot` column or with a sheet or group for each shot.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmpst.errors import InputError
from mmpst.formats.columns import Header, Table
from mmpst.formats.equilibrium import Equilibrium, build_equilibrium, build_wall, collect_labels
from mmpst.formats.label_options import DEFAULT_LABEL_OPTIONS, LabelOptions
from mmpst.formats.tables import open_tables
from mmpst.plasma.labels import Labels
from mmpst.plasma.targets import SHAPE_TARGETS

_LABEL_COLUMNS = ('time_s', *SHAPE_TARGETS.columns)
_POINT_COLUMNS = ('R_m', 'Z_m')
_OUTLINE_COLUMNS = ('time_s', *_POINT_COLUMNS)
_OPTIONAL_COLUMNS = ('Ip_A', 'shot')
_MIN_OUTLINE_POINTS = 4
# With this many of the seven, a table is meant to hold labels, and what it lacks is reported.
_MIN_LABEL_COLUMNS = 3
_MAX_LISTED_TABLES = 10


def holds_equilibria(path: Path, options: LabelOptions) -> bool:
    tables = open_tables(path, _LABEL_COLUMNS, _OPTIONAL_COLUMNS, options)
    has_scalars = tables[0].header.count_names(_LABEL_COLUMNS) >= _MIN_LABEL_COLUMNS
    return has_scalars or tables[0].has_outlines


def holds_outlines(path: Path) -> bool:
    """A file without times is not counted, since it may be a wall."""
    try:
        table = open_tables(path, _LABEL_COLUMNS, _OPTIONAL_COLUMNS, DEFAULT_LABEL_OPTIONS)[0]
        if not _has_point_columns_only(table.header):
            return table.has_outlines
        table.header.check_columns(_OUTLINE_COLUMNS)
    except InputError:
        return False
    return True


def read_equilibria(path: Path, smooth_tips: bool, options: LabelOptions) -> Labels:
    labels_by_shot = _read_by_shot(_open_tables_by_shot(path, options), smooth_tips, options)
    if len(labels_by_shot) > 1:
        raise InputError(
            f'{path}: holds {len(labels_by_shot)} shots; give it to `mmpst import` as `labels`.'
        )
    return labels_by_shot.popitem()[1]


def read_campaign(path: Path, smooth_tips: bool, options: LabelOptions) -> dict[str, Labels]:
    """By shot, with '' for rows that name none. Empty, and not parsed, if the file names none."""
    tables = _open_tables_by_shot(path, options)
    if '' in tables and not tables[''].header.has_name('shot'):
        return {}
    labels_by_shot = _read_by_shot(tables, smooth_tips, options)
    return labels_by_shot if any(labels_by_shot) else {}


def iterate_equilibria(path: Path) -> Iterator[Equilibrium]:
    """A file without times holds one outline for each shot."""
    for table in _open_tables_by_shot(path, DEFAULT_LABEL_OPTIONS).values():
        if _has_point_columns_only(table.header):
            table.header.check_columns(_POINT_COLUMNS)
            for equilibria in _read_point_rows(table, smooth_tips=True).values():
                yield from equilibria
        elif (outlines := table.read_outlines()) is not None:
            for outline in outlines:
                yield build_equilibrium(table.header.source, np.nan, outline=outline)


def read_wall(path: Path) -> np.ndarray | None:
    table, *others = open_tables(path, _POINT_COLUMNS, ['time_s'], DEFAULT_LABEL_OPTIONS)
    table.header.check_columns(_POINT_COLUMNS)
    if others:
        raise InputError(f'{path}: has {len(others) + 1} tables of R and Z; save the wall alone.')
    columns, _ = table.read_columns([*_POINT_COLUMNS, 'time_s'])
    if np.isfinite(columns['time_s']).any():
        raise InputError(f'{path}: has times, so it is not a wall; give only R_m and Z_m.')
    points = np.column_stack([columns[name] for name in _POINT_COLUMNS])
    if (is_incomplete := ~np.isfinite(points).all(axis=1)).any():
        raise InputError(f'{path}: point {is_incomplete.argmax() + 1} lacks R or Z; give both.')
    return build_wall(points, path)


def _open_tables_by_shot(path: Path, options: LabelOptions) -> dict[str, Table]:
    """One table under '', or several by the shot numbers in their names."""
    tables = open_tables(path, _LABEL_COLUMNS, _OPTIONAL_COLUMNS, options)
    names = ', '.join(repr(table.name) for table in tables[:_MAX_LISTED_TABLES])
    if options.table and tables[0].name not in ('', options.table.strip('/')):
        raise InputError(f'{path}: has no table {options.table!r}, but {names}; correct `table`.')
    header = tables[0].header
    is_unrecognised = header.count_names(_LABEL_COLUMNS) < _MIN_LABEL_COLUMNS
    if is_unrecognised and path.suffix in ('.nc', '.h5') and not tables[0].has_outlines:
        header.source = f'{header.source}, which is no IMAS file'
    if len(tables) == 1:
        return {'': tables[0]}
    by_shot = {'/'.join(re.findall(r'\d{3,}', table.name)): table for table in tables}
    if len(by_shot) == len(tables) and all(map(str.isdecimal, by_shot)):
        return by_shot
    if is_unrecognised:
        header.check_columns(_LABEL_COLUMNS)
    raise InputError(f'{path}: has {len(tables)} tables of labels ({names}); name one as `table`.')


def _read_by_shot(
    tables: dict[str, Table], smooth_tips: bool, options: LabelOptions
) -> dict[str, Labels]:
    by_shot: dict[str, Labels] = {}
    for table_shot, table in tables.items():
        for shot, labels in _read_table(table, smooth_tips, options).items():
            if by_shot.setdefault(shot or table_shot, labels) is not labels:
                raise InputError(
                    f'{table.header.source}: repeats shot {shot or table_shot} of another table; '
                    'name one as `table`.'
                )
    return by_shot


def _read_table(table: Table, smooth_tips: bool, options: LabelOptions) -> dict[str, Labels]:
    """By the text of the `shot` column, or under '' if there is none."""
    header = table.header
    time_columns = ['time_s'] if options.time is None else []
    outline_columns = [*time_columns, *_POINT_COLUMNS]
    if _has_point_columns_only(header) and all(map(header.has_name, outline_columns)):
        header.check_columns(outline_columns)
        if by_shot := _read_point_rows(table, smooth_tips):
            return {
                shot: collect_labels(equilibria, allow_empty=len(by_shot) > 1)
                for shot, equilibria in by_shot.items()
            }
    outlines = table.read_outlines() if header.has_name('time_s') else None
    header.check_columns([*time_columns, *(SHAPE_TARGETS.columns if outlines is None else ())])
    columns, extra = table.read_columns([*_LABEL_COLUMNS, 'Ip_A'], ['shot'], include_extra=True)
    time_s, ip_a = columns['time_s'], columns['Ip_A']
    if not len(time_s):
        raise InputError(f'{header.source}: has no rows; add labels or remove the file.')
    shape = np.column_stack([columns[name] for name in SHAPE_TARGETS.columns])
    labels = Labels(time_s, shape, ip_a, extra)
    if outlines is not None:
        equilibria = (
            build_equilibrium(
                header.source, time, smooth_tips=smooth_tips, scalars=row, ip_a=ip, outline=outline
            )
            for time, row, ip, outline in zip(time_s, shape, ip_a, outlines, strict=True)
        )
        labels = replace(collect_labels(equilibria), extra=extra)
    shots = _fill_shots(columns['shot'], time_s)
    return {str(shot): labels.select_rows(rows) for shot, rows in _group_rows(shots)}


def _has_point_columns_only(header: Header) -> bool:
    others = [name for name in SHAPE_TARGETS.columns if name not in _POINT_COLUMNS]
    return header.has_name('R_m') and not header.count_names(others)


def _fill_shots(shots: np.ndarray, time_s: np.ndarray) -> np.ndarray:
    """Merged cells name a shot only on its first row. Any other empty cell stays empty."""
    is_named = shots != ''
    is_merged = len(set(shots[is_named].tolist())) == is_named.sum()
    is_continued = np.diff(time_s)[~is_named[1:]] > 0
    return _fill_forward(shots, is_named) if is_merged and is_continued.all() else shots


def _read_point_rows(table: Table, smooth_tips: bool) -> dict[str, list[Equilibrium]]:
    """By shot. Empty if no time has enough rows for an outline, as in a trace of R and Z."""
    columns, _ = table.read_columns([*_OUTLINE_COLUMNS, 'Ip_A'], ['shot'])
    points = np.column_stack([columns[name] for name in _POINT_COLUMNS])
    # The shot and the time may be written only beside the first point of an outline.
    shots = _fill_forward(columns['shot'], columns['shot'] != '')
    groups = []
    for shot, shot_rows in _group_rows(shots):
        source = f'{table.header.source}, shot {shot}' if shot else table.header.source
        for time_s, indices in _group_rows(_fill_times(columns['time_s'][shot_rows], source)):
            groups.append((str(shot), source, float(time_s), shot_rows[indices]))
    if not any(len(rows) >= _MIN_OUTLINE_POINTS for *_, rows in groups):
        return {}
    by_shot: dict[str, list[Equilibrium]] = {}
    for shot_name, source, time, rows in groups:
        ip_a = columns['Ip_A'][rows[0]]
        by_shot.setdefault(shot_name, []).append(
            build_equilibrium(
                source, time, smooth_tips=smooth_tips, ip_a=ip_a, outline=points[rows]
            )
        )
    return by_shot


def _fill_times(time_s: np.ndarray, source: object) -> np.ndarray:
    has_time = np.isfinite(time_s)
    is_first_row_only = has_time[0] and not (has_time[1:] & has_time[:-1]).any()
    if has_time.any() and not (has_time.all() or is_first_row_only):
        raise InputError(
            f'{source}: point {has_time.argmin() + 1} has no time_s; '
            'give it for every point, or only for the first of each outline.'
        )
    return _fill_forward(time_s, has_time)


def _fill_forward(values: np.ndarray, is_present: np.ndarray) -> np.ndarray:
    return values[np.maximum.accumulate(np.where(is_present, np.arange(len(values)), 0))]


def _group_rows(keys: np.ndarray) -> list[tuple[np.generic, np.ndarray]]:
    """Each distinct key, with the indices of its rows in file order."""
    order = np.argsort(keys, kind='stable')
    distinct_keys, starts = np.unique(keys[order], return_index=True)
    return list(zip(distinct_keys, np.split(order, starts)[1:], strict=True))
