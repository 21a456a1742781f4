"""Reading labels from any source, and writing a labels file."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.formats import read_equilibria
from mmpst.formats.columns import Header
from mmpst.formats.csv_table import open_csv_table, write_table
from mmpst.formats.label_options import DEFAULT_LABEL_OPTIONS, LabelOptions
from mmpst.formats.quantities import resembles_quantity
from mmpst.outputs import FileType
from mmpst.plasma.labels import FILL_VALUES, SAME_TIME_S, Labels, build_labels
from mmpst.plasma.targets import SHAPE_TARGETS, TargetList
from mmpst.shots.boundaries import (
    BOUNDARIES_FILE,
    StoredBoundaries,
    get_boundaries_path,
    write_boundaries,
)
from mmpst.shots.timing import TIME_DECIMALS

_COLUMNS = ('time_s', *SHAPE_TARGETS.columns, 'Ip_A')
# The header, perhaps after a spreadsheet's BOM. Predictions have sigma columns too.
_SIGNATURE = rf'\A(\xef\xbb\xbf)?{",".join(_COLUMNS)}(?![^\n]*R_m_sigma)[,\r\n]'
LABELS_FILE = FileType('labels', ('.csv',), _SIGNATURE.encode())
logger = logging.getLogger(__name__)

checked_labels = build_labels
"""The name under which the manual shows it."""


def validate_labels(source: PathLike, labels: Labels) -> Labels:
    """Applies `build_labels` to the table that a reader returned."""
    return build_labels(source, **vars(labels))


def read_labels(
    *sources: PathLike,
    smooth_tips: bool = True,
    s3_endpoint: str | None = None,
    options: LabelOptions = DEFAULT_LABEL_OPTIONS,
) -> Labels:
    """One shot's validated labels, from EFIT files and directories or from one other source."""
    stored = read_equilibria(sources, smooth_tips, s3_endpoint, options)
    labels = validate_labels(sources[0], stored)
    path = Path(sources[0])
    if path.is_file() and (boundaries_path := get_boundaries_path(path)).is_file():
        return replace(labels, boundaries=StoredBoundaries(boundaries_path, labels))
    return labels


def check_has_shape(source: PathLike, labels: Labels) -> None:
    if not labels.count:
        raise InputError(f'{source}: holds no shape; give fits of a plasma.')


def check_labels_replaceable(path: Path) -> None:
    LABELS_FILE.check_replaceable(path)
    BOUNDARIES_FILE.check_replaceable(get_boundaries_path(path))


def read_user_columns(path: Path, labels: Labels) -> dict[str, list[str]]:
    """The cells that a user added to the LABELS_FILE at `path`, as text, for the rows of `labels`.

    Columns that `labels` replaces are left out. Raises InputError if a cell would be lost.
    """
    if not (path.is_file() and path.stat().st_size):
        return {}
    table = open_csv_table(path, _COLUMNS)
    indices: dict[str, int] = {}
    for index, title in enumerate(table.header.titles[len(_COLUMNS) :], len(_COLUMNS)):
        if title not in labels.extra and indices.setdefault(title, index) != index:
            raise InputError(f'{path}: has two columns named {title!r}; rename one.')
    if not indices:
        return {}
    columns = {title: [''] * len(labels.time_s) for title in indices}
    times = table.read_columns(['time_s'])[0]['time_s']
    for time_s, (line_number, cells) in zip(times, table.iterate_rows(), strict=True):
        row = min(np.searchsorted(labels.time_s, time_s - SAME_TIME_S), len(labels.time_s) - 1)
        has_row = abs(labels.time_s[row] - time_s) <= SAME_TIME_S
        for title, index in indices.items():
            if not (cell := cells[index]).strip():
                continue
            if not has_row or columns[title][row] not in ('', cell):
                raise InputError(
                    f'{path}, line {line_number}: its column {title!r} would be lost, since the '
                    f'new labels have no row for it at {time_s:g} s; move the file away, and add '
                    'the column to the new one.'
                )
            columns[title][row] = cell
    return columns


def write_labels(
    path: PathLike, labels: Labels, user_columns: dict[str, list[str]] | None = None
) -> None:
    """Writes the table, and the boundaries beside it. The caller has checked both paths."""
    standard_columns = [
        labels.time_s.round(TIME_DECIMALS),
        *labels.shape.round(6).T,
        labels.ip_a.round(1),
    ]
    arrays = dict(zip(_COLUMNS, standard_columns, strict=True)) | labels.extra
    columns = {title: values.tolist() for title, values in arrays.items()} | (user_columns or {})
    write_boundaries(get_boundaries_path(Path(path)), labels)
    write_table(path, list(columns), zip(*columns.values(), strict=True))


def interpolate_extra_targets(
    path: Path, labels: Labels, targets: TargetList, time_s: np.ndarray
) -> np.ndarray:
    """The values at `time_s` of `targets`, which are the user's own columns of the file `path`.

    A missing column is NaN. A target is absent from a row where any of its values is missing, is
    a fill value, or is outside its `valid_range`.
    """
    stored = [labels.ip_a, *labels.extra.values()]
    header = Header(path, ['Ip_A', *labels.extra], DEFAULT_LABEL_OPTIONS)
    values = np.full((len(labels.time_s), targets.size), np.nan)
    for index, name in enumerate(targets.columns):
        if found := header.locate(name):
            values[:, index] = stored[found.position] * found.factor
    if absent_names := [name for name in targets.columns if not header.has_name(name)]:
        _check_columns_numeric(path, absent_names)
    is_present = ~np.isnan(values) & ~np.isin(values, FILL_VALUES)
    is_valid = is_present & (values > targets.valid_min) & (values < targets.valid_max)
    for index, column in enumerate(targets.columns):
        if not (invalid_count := (is_present & ~is_valid)[:, index].sum()):
            continue
        valid_range = f'({targets.valid_min[index]:g}, {targets.valid_max[index]:g})'
        if not is_valid[:, index].any():
            raise InputError(
                f'{path}: no value of {column} is in its valid_range {valid_range}; '
                'check its unit, or widen the range.'
            )
        logger.info(
            '%s: %d values of %s are outside %s and are not used.',
            path,
            invalid_count,
            column,
            valid_range,
        )
    for target_slice in targets.slices.values():
        values[~is_valid[:, target_slice].all(axis=1), target_slice] = np.nan
    return labels.interpolate(time_s, values)


def _check_columns_numeric(path: Path, names: list[str]) -> None:
    """`Labels.extra` lacks a column that has text in it, and this reports the line."""
    table = open_csv_table(path, _COLUMNS[:-1])
    titles = table.header.titles[len(_COLUMNS) - 1 :]
    is_similar = any(resembles_quantity(title, name) for title in titles for name in names)
    if is_similar or table.header.count_names(names):
        table.read_columns(names)
