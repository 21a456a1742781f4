"""Grids with one panel per value of a target list."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mmpst.plasma.boundary_targets import (
    TOPOLOGY,
    UNKNOWN_TOPOLOGY,
    X_POINT_NAMES,
    get_topology_index,
    has_boundary,
)
from mmpst.plasma.targets import TargetList

_MAX_PANELS_PER_TARGET = 6


def select_plotted_columns(targets: TargetList) -> dict[int, tuple[str, str]]:
    """The symbol and SI unit of each plotted value, by its column.

    A large target, such as a profile, is represented by a few evenly spaced values.
    """
    columns = {}
    for target in targets:
        symbol, start = target.symbol or target.name, targets.slices[target.name].start
        for index in range(0, target.size, math.ceil(target.size / _MAX_PANELS_PER_TARGET)):
            label = symbol if target.size == 1 else f'{symbol}[{index}]'
            columns[start + index] = label, target.unit
    return columns


def select_trace_columns(targets: TargetList) -> dict[int, tuple[str, str]]:
    """As `select_plotted_columns`. The boundary has no trace, and the topology has one."""
    columns = select_plotted_columns(targets)
    for target in targets:
        start, stop = targets.slices[target.name].start, targets.slices[target.name].stop
        if target.kind != 'value':
            columns = {key: value for key, value in columns.items() if not start <= key < stop}
        if target.kind == 'class':
            columns[start] = target.name, ''
        elif target.name in X_POINT_NAMES and has_boundary(targets):
            for column, axis in enumerate('RZ', start):
                columns[column] = f'{target.name} {axis}', target.unit
    return dict(sorted(columns.items()))


def get_topology_column(targets: TargetList) -> int | None:
    is_present = any(target.kind == 'class' for target in targets)
    return targets.slices[TOPOLOGY].start if is_present else None


def to_trace_values(targets: TargetList, values: np.ndarray) -> np.ndarray:
    """A copy of (frames, targets.size) `values` with the topology's index in its first column."""
    values = np.array(values, float)
    if (column := get_topology_column(targets)) is not None:
        indices = get_topology_index(targets, values)
        values[:, column] = np.where(indices == UNKNOWN_TOPOLOGY, np.nan, indices)
    return values


def format_axis_label(symbol: str, unit: str) -> str:
    return f'{symbol} ({unit})' if unit else symbol


def create_panel_grid(
    title: str,
    panel_count: int,
    panel_size: tuple[float, float],
    max_columns: int = 3,
    has_side_panel: bool = False,
) -> tuple[Figure, list[Axes]]:
    """A figure with `panel_count` panels, each `panel_size` inches wide and high.

    `has_side_panel` appends one more panel, which fills a column on the right.
    """
    column_count = min(panel_count, max_columns)
    row_count = math.ceil(panel_count / column_count) if panel_count else 2
    total_column_count = column_count + int(has_side_panel)
    size = (panel_size[0] * total_column_count, panel_size[1] * row_count + 0.6)
    figure = Figure(size, layout='constrained')
    figure.suptitle(title, parse_math=False)
    grid = figure.add_gridspec(row_count, total_column_count)
    panels = [figure.add_subplot(grid[divmod(index, column_count)]) for index in range(panel_count)]
    if has_side_panel:
        panels.append(figure.add_subplot(grid[:, -1]))
    return figure, panels
