"""Predicted and labelled boundaries: the paper's Figure 7."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from mmpst.camera.preview import to_display_image
from mmpst.plasma.targets import SHAPE_TARGETS, TargetList
from mmpst.report import colours
from mmpst.report.geometry import close_curve, extract_geometry


def plot_boundaries(
    images: np.ndarray,
    predicted: np.ndarray,
    labels: np.ndarray,
    captions: Sequence[str],
    title: str,
    *,
    targets: TargetList = SHAPE_TARGETS,
    wall: ArrayLike | None = None,
) -> Figure:
    """Each of the (n, 3, H, W) `images` above its two boundaries, with X-points and topology."""
    figure = Figure((2.1 * len(images), 6.0), layout='constrained')
    figure.suptitle(title, parse_math=False)
    top, bottom = figure.subplots(
        2, len(images), squeeze=False, height_ratios=[1, 2], sharex='row', sharey='row'
    )
    for index, image in enumerate(images):
        top[index].imshow(to_display_image(image))
        top[index].set_title(captions[index], fontsize=9, parse_math=False)
        top[index].set_axis_off()
        axes, topology_lines = bottom[index], []
        draw_wall(axes, wall)
        for values, colour, line_style, marker, name in (
            (labels, 'k', '-', '+', 'label'),
            (predicted, colours.PREDICTION, '--', 'x', 'predicted'),
        ):
            outline, x_points, topology = extract_geometry(targets, values[index])
            draw_closed_curve(axes, outline, color=colour, linestyle=line_style, label=name)
            if len(x_points):
                axes.plot(*x_points.T, marker, color=colour, markersize=9)
            if topology:
                topology_lines.append(f'{name}: {topology}')
        axes.set_title('\n'.join(topology_lines), fontsize=9)
        axes.set(aspect='equal', xlabel='R (m)')
    bottom[0].set_ylabel('Z (m)')
    figure.legend(*bottom[0].get_legend_handles_labels(), loc='outside lower center', ncols=3)
    return figure


def draw_closed_curve(axes: Axes, points: np.ndarray, **line_options: Any) -> None:
    axes.plot(*close_curve(points).T, **line_options)


def draw_wall(axes: Axes, wall: ArrayLike | None) -> None:
    if wall is not None:
        draw_closed_curve(axes, np.asarray(wall), color='0.6', linewidth=1, label='wall')
