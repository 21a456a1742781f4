"""Draws a machine's wall and the limbs of labelled outlines over camera frames."""

from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from mmpst.camera.preview import to_display_image
from mmpst.machine.description import Machine
from mmpst.machine.lens import ImageSize
from mmpst.machine.limbs import (
    compute_limb_points,
    project_visible_points,
    revolve_points,
    subdivide_outline,
)

_COLUMN_COUNT, _MAX_PANEL_COUNT = 3, 6
_PANEL_WIDTH_INCHES = 5.6
_MAX_RING_COUNT = 16
# A curve is broken where consecutive points are this many image widths apart.
_MAX_SEGMENT_LENGTH = 0.08
_WALL_COLOUR, _LIMB_COLOUR = '#35c4ff', '#ff5030'


def draw_overlay(
    machine: Machine,
    images: Sequence[np.ndarray],
    outlines: Sequence[np.ndarray | None],
    captions: Sequence[str],
    image_size: ImageSize,
    title: str,
) -> Figure:
    """`images` are grey, of any resolution, and show the `image_size` of `machine.camera`."""
    count = min(len(images), _MAX_PANEL_COUNT)
    column_count = min(count, _COLUMN_COUNT)
    row_count = -(-count // column_count)
    width, height = image_size
    panel_height = _PANEL_WIDTH_INCHES * min(height / width, 2) + 0.3
    figure = Figure((_PANEL_WIDTH_INCHES * column_count, panel_height * row_count + 0.6))
    figure.set_layout_engine('constrained')
    figure.suptitle(
        f'{title}\nRed: limbs of the labelled outline. Blue: the wall.', parse_math=False
    )
    wall_curves = _project_wall(machine, image_size)
    for index in range(count):
        axes = figure.add_subplot(row_count, column_count, index + 1)
        extent = (-0.5, width - 0.5, height - 0.5, -0.5)
        axes.imshow(to_display_image(images[index][None])[..., 0], cmap='gray', extent=extent)
        _plot_curves(axes, wall_curves, width, color=_WALL_COLOUR, linewidth=0.6, alpha=0.6)
        if (outline := outlines[index]) is not None:
            points = compute_limb_points(subdivide_outline(outline), machine.camera.pose)
            limbs = project_visible_points(points, machine.camera, machine.occluder, image_size)
            _plot_curves(axes, limbs, width, color=_LIMB_COLOUR, linewidth=1, linestyle='--')
        axes.set_title(captions[index], fontsize=10, parse_math=False)
        axes.set(xlim=extent[:2], ylim=extent[2:], xticks=[], yticks=[])
    return figure


def _project_wall(machine: Machine, image_size: ImageSize) -> list[np.ndarray]:
    """Toroidal rings through the limiter's corners, and the silhouette of the central column."""
    limiter = np.array(machine.limiter, np.float32)
    tolerance = float(0.005 * np.ptp(limiter[:, 0]))
    corners = cv2.approxPolyDP(limiter, tolerance, closed=True)[:, 0]
    while len(corners) > _MAX_RING_COUNT:
        tolerance *= 1.5
        corners = cv2.approxPolyDP(limiter, tolerance, closed=True)[:, 0]
    rings = revolve_points(corners[:, None], np.linspace(0, 2 * np.pi, 360))
    occluder = np.array(machine.occluder)
    fractions = np.linspace(0.02, 0.98, 40)[:, None]
    edges = occluder[:, None] + fractions * (np.roll(occluder, -1, axis=0) - occluder)[:, None]
    silhouettes = [
        side[1:-1] for edge in edges for side in compute_limb_points(edge, machine.camera.pose)
    ]
    return [
        project_visible_points(curve, machine.camera, occluder, image_size)
        for curve in (*rings, *silhouettes)
    ]


def _plot_curves(
    axes: Axes, curves: Sequence[np.ndarray] | np.ndarray, width: int, **style: object
) -> None:
    pixels = np.vstack([np.vstack([curve, [np.nan, np.nan]]) for curve in curves])
    jumps = np.hypot(*np.diff(pixels, axis=0).T) > _MAX_SEGMENT_LENGTH * width
    pixels = np.insert(pixels, np.flatnonzero(jumps) + 1, np.nan, axis=0)
    axes.plot(*pixels.T, **style)  # type: ignore[arg-type]
