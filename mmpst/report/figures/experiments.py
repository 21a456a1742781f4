"""Comparisons of models: the paper's Figures 9 and 10."""

import math

import numpy as np
from matplotlib.figure import Figure

from mmpst.plasma.targets import TargetList
from mmpst.report.figures.layout import (
    create_panel_grid,
    format_axis_label,
    get_topology_column,
    select_plotted_columns,
)

# In characters.
_LEGEND_WIDTH, _MAX_NAME_LENGTH = 130, 59


def _shorten_name(name: str, max_length: int = _MAX_NAME_LENGTH) -> str:
    """A long path keeps its end, where bundles differ."""
    return name if len(name) <= max_length else f'...{name[3 - max_length :]}'


def plot_ablation(
    errors: dict[str, np.ndarray],
    intervals: dict[str, np.ndarray],
    title: str,
    *,
    targets: TargetList,
) -> Figure:
    """Bars of each model's MAE in SI units, with its (2, targets.size) confidence interval."""
    columns = select_plotted_columns(targets)
    display_units = [target.display_unit for target in targets for _ in range(target.size)]
    figure, panels = create_panel_grid(title, len(columns), (2, 2.8), max_columns=6)
    for axes, (column, (symbol, _)) in zip(panels, columns.items(), strict=True):
        scale = targets.display_scale[column]
        for position, (name, mae) in enumerate(errors.items()):
            whiskers = np.abs(intervals[name][:, [column]] - mae[column]) * scale
            axes.bar(position, mae[column] * scale, yerr=whiskers, capsize=3)
        unit = 'error rate' if column == get_topology_column(targets) else display_units[column]
        axes.set(xticks=[], title=format_axis_label(symbol, unit))
    bars = list(panels[0].patches)
    names = list(map(_shorten_name, errors))
    column_count = min(len(names), 4, _LEGEND_WIDTH // (max(map(len, names)) + 6))
    legend = figure.legend(bars, names, loc='outside lower center', ncols=column_count)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def plot_brightness(
    time_s: np.ndarray,
    label_r: np.ndarray,
    traces: dict[str, tuple[np.ndarray, np.ndarray]],
    title: str,
) -> Figure:
    """For each model, R in one shot from the original frames and from brightened frames."""
    row_count, column_count = math.ceil(len(traces) / 3), min(len(traces), 3)
    figure = Figure((4 + 2.7 * column_count, 0.6 + 2.4 * row_count), layout='constrained')
    figure.suptitle(title, parse_math=False)
    grid = figure.subplots(row_count, column_count, sharex=True, sharey=True, squeeze=False)
    for axes, (name, (original, brightened)) in zip(grid.flat, traces.items(), strict=False):
        axes.plot(time_s, label_r, 'r-', label='label')
        axes.plot(time_s, original, 'k.-', linewidth=0.8, label='original frames')
        axes.plot(time_s, brightened, 'c.-', linewidth=0.8, label='2 x frame + 10')
        axes.set_title(_shorten_name(name, _MAX_NAME_LENGTH // 2), parse_math=False)
        axes.set(xlabel='time (s)', ylabel='R (m)')
        axes.label_outer()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc='outside lower center', ncols=3)
    return figure
