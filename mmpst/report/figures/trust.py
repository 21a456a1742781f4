"""The coverage of the prediction intervals, and the network's sensitivity maps."""

import math

import numpy as np
from matplotlib import rcParams
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from mmpst.camera.preview import to_display_image
from mmpst.plasma.targets import TargetList
from mmpst.report.figures.layout import create_panel_grid, select_plotted_columns
from mmpst.report.scoring import Score


def plot_coverage(score: Score, title: str) -> Figure:
    """Observed against nominal coverage, for each target that has labels."""
    figure = Figure((5.5, 4.2), layout='constrained')
    axes = figure.subplots()
    nominal = np.linspace(0, 0.99, 34)
    observed = np.array([score.compute_coverage(coverage) for coverage in nominal])
    axes.plot([0, 100], [0, 100], 'k:', label='ideal')
    # The default cycle repeats after ten colours.
    axes.set_prop_cycle(cycler(linestyle=['-', '--']) * rcParams['axes.prop_cycle'])
    for column, (symbol, _) in select_plotted_columns(score.scored_targets).items():
        if not np.isnan(observed[:, column]).all():
            axes.plot(100 * nominal, 100 * observed[:, column], label=symbol)
    axes.set(xlabel='nominal coverage (%)', ylabel='observed coverage (%)', title=title)
    axes.legend(ncols=math.ceil(len(axes.lines) / 10))
    return figure


def plot_attention(
    image: np.ndarray,
    sensitivity_maps: np.ndarray,
    aspect_ratio: float,
    title: str,
    *,
    targets: TargetList,
) -> Figure:
    """A reduced frame under each target's map. `aspect_ratio` is the crop's width over height."""
    columns = select_plotted_columns(targets)
    panel_size = (3.7, min(3.5 / aspect_ratio, 4.5) + 0.2)
    figure, panels = create_panel_grid(title, len(columns), panel_size)
    extent = (0, aspect_ratio, 1, 0)
    background = to_display_image(image).mean(axis=2)
    for axes, (column, (symbol, _)) in zip(panels, columns.items(), strict=True):
        normalised = sensitivity_maps[column] / max(sensitivity_maps[column].max(), 1e-12)
        axes.imshow(background, cmap='gray', extent=extent)
        axes.imshow(
            normalised,
            cmap='autumn',
            alpha=0.8 * normalised,
            extent=extent,
            interpolation='bilinear',
        )
        axes.set_title(symbol)
        axes.set_axis_off()
    return figure
