"""Each target against time in one shot: the paper's Figure 6."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from mmpst.plasma.boundary_targets import TOPOLOGIES, X_POINT_NAMES, get_outline, has_boundary
from mmpst.plasma.targets import TargetList
from mmpst.report import colours
from mmpst.report.figures.boundaries import draw_closed_curve, draw_wall
from mmpst.report.figures.layout import (
    create_panel_grid,
    format_axis_label,
    get_topology_column,
    select_trace_columns,
    to_trace_values,
)
from mmpst.report.metrics import COVERAGE, get_z_score

_OUTLINE_TIME_FRACTIONS = (0.1, 0.5, 0.9)


def plot_traces(
    time_s: np.ndarray,
    labels: np.ndarray | None,
    predicted: np.ndarray,
    title: str,
    sigmas: np.ndarray | None = None,
    is_good: np.ndarray | None = None,
    *,
    targets: TargetList,
    wall: ArrayLike | None = None,
) -> Figure:
    """Arrays are (frames, targets.size). Flagged frames get a tick mark instead of a value.

    A boundary is drawn at three times, in one more panel.
    """
    columns, topology_column = select_trace_columns(targets), get_topology_column(targets)
    if has_boundary(targets):
        columns = _drop_inactive_x_points(columns, targets, predicted, labels)
    figure, panels = create_panel_grid(
        title, len(columns), (3.7, 2.2), has_side_panel=has_boundary(targets)
    )
    if is_good is None:
        is_good = np.ones(len(time_s), bool)
    predicted = to_trace_values(targets, predicted)
    labels = None if labels is None else to_trace_values(targets, labels)
    if has_boundary(targets):
        outline_axes = panels.pop()
        draw_wall(outline_axes, wall)
        _draw_outlines(outline_axes, time_s, labels, predicted, np.flatnonzero(is_good), targets)
    flagged_time_s = time_s[~is_good]
    for axes, (column, (symbol, unit)) in zip(panels, columns.items(), strict=True):
        if axes is not panels[0]:
            axes.sharex(panels[0])
        values = np.where(is_good, predicted[:, column], np.nan)
        if column == topology_column:
            axes.set_yticks(range(len(TOPOLOGIES)), TOPOLOGIES)
            axes.set_ylim(-0.5, len(TOPOLOGIES) - 0.5)
        elif sigmas is not None:
            half_width = get_z_score() * sigmas[:, column]
            bounds = values - half_width, values + half_width
            axes.fill_between(time_s, *bounds, alpha=0.3, label=f'{COVERAGE:.0%} interval')
        if labels is not None:
            axes.plot(time_s, labels[:, column], 'k-', linewidth=1, label='label')
        axes.plot(time_s, values, '.-', markersize=2, linewidth=0.8, label='predicted')
        if len(flagged_time_s):
            heights = np.full(len(flagged_time_s), 0.03)
            transform = axes.get_xaxis_transform()
            axes.plot(
                flagged_time_s,
                heights,
                '|',
                color=colours.FLAGGED,
                transform=transform,
                label='flagged',
            )
        axes.set_ylabel(format_axis_label(symbol, unit))
    for axes in panels[-3:]:
        axes.set_xlabel('time (s)')
    if panels:
        figure.legend(*panels[0].get_legend_handles_labels(), loc='outside lower center', ncols=4)
    return figure


def _drop_inactive_x_points(
    columns: dict[int, tuple[str, str]],
    targets: TargetList,
    predicted: np.ndarray,
    labels: np.ndarray | None,
) -> dict[int, tuple[str, str]]:
    """Without the X-points that no frame's prediction or label has."""
    rows = predicted if labels is None else np.vstack([predicted, labels])
    is_inactive = np.zeros(targets.size, bool)
    for name in targets.slices.keys() & X_POINT_NAMES:
        is_inactive[targets.slices[name]] = np.isnan(rows[:, targets.slices[name]]).all()
    return {column: label for column, label in columns.items() if not is_inactive[column]}


def _draw_outlines(
    axes: Axes,
    time_s: np.ndarray,
    labels: np.ndarray | None,
    predicted: np.ndarray,
    good_rows: np.ndarray,
    targets: TargetList,
) -> None:
    positions = {int(fraction * len(good_rows)) for fraction in _OUTLINE_TIME_FRACTIONS}
    for row in good_rows[sorted(positions)] if len(good_rows) else ():
        if labels is not None:
            draw_closed_curve(axes, get_outline(targets, labels[row]), color='k', linewidth=1)
        outline = get_outline(targets, predicted[row])
        draw_closed_curve(axes, outline, linestyle='--', label=f'{time_s[row]:.3f} s')
    axes.set(aspect='equal', xlabel='R (m)', ylabel='Z (m)', title='boundary')
    if len(good_rows):
        axes.legend(loc='upper right', fontsize=8)
