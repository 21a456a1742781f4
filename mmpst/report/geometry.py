"""What the figures, the video and the viewer draw for one frame's values or labels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mmpst.plasma.boundary_targets import (
    TOPOLOGIES,
    UNKNOWN_TOPOLOGY,
    X_POINT_TOPOLOGIES,
    BoundarySpec,
    get_outline,
    get_topology_index,
    has_boundary,
)
from mmpst.plasma.card import DataCard
from mmpst.plasma.gaps import find_wall_sections
from mmpst.plasma.outline import BOUNDARY_POINT_COUNT, build_outline, compute_plot_limits
from mmpst.plasma.targets import SHAPE_SLICE, TargetList

_WALL_MARGIN_FRACTION = 0.02


class FrameGeometry(NamedTuple):
    """Points are (n, 2) arrays of (r, z) in metres. What is absent is empty."""

    outline: np.ndarray
    x_points: np.ndarray
    topology: str


def extract_geometry(targets: TargetList, values: np.ndarray) -> FrameGeometry:
    """Where `values` has no boundary, the outline is built from the six shape parameters."""
    outline, x_points, topology = np.empty((0, 2)), np.empty((0, 2)), ''
    if has_boundary(targets):
        if np.isfinite(points := get_outline(targets, values)).all():
            outline = points
        if (index := int(get_topology_index(targets, values))) != UNKNOWN_TOPOLOGY:
            topology = TOPOLOGIES[index].value
        active_names = [name for name, active in X_POINT_TOPOLOGIES.items() if topology in active]
        x_points = np.reshape([values[targets.slices[name]] for name in active_names], (-1, 2))
        x_points = x_points[np.isfinite(x_points).all(axis=1)]
    if not len(outline) and np.isfinite(values[SHAPE_SLICE]).all():
        outline = build_outline(values[SHAPE_SLICE], quarter_points=BOUNDARY_POINT_COUNT // 4)
    return FrameGeometry(outline, x_points, topology)


def close_curve(points: np.ndarray) -> np.ndarray:
    return np.vstack([points, points[:1]])


def compute_gap_segments(spec: BoundarySpec, outline: np.ndarray) -> np.ndarray:
    """(gaps, 2, 2): for each of `spec.gap_names`, its point on the wall and on `outline`.

    The latter is NaN where the ray of a user's gap misses `outline`.
    """
    import shapely  # The video does not need it.

    segments = []
    if spec.wall is not None:
        boundary = shapely.linearrings(outline)
        for edges in find_wall_sections(np.array(spec.wall)).values():
            line = shapely.shortest_line(shapely.multilinestrings(edges), boundary)
            segments.append(shapely.get_coordinates(line))
    for gap in spec.gaps:
        direction = np.divide(gap.direction, np.hypot(*gap.direction))
        segments.append([gap.point, gap.point + gap.measure_distance(outline) * direction])
    return np.reshape(segments, (-1, 2, 2))


def compute_view_limits(card: DataCard, wall: ArrayLike | None = None) -> np.ndarray:
    """The corners (r, z) of a box around `wall`, or the card's wall, or its training shapes."""
    if wall is None and card.wall is None:
        return compute_plot_limits(card.label_min[SHAPE_SLICE], card.label_max[SHAPE_SLICE])
    wall = np.array(card.wall if wall is None else wall)
    margin = _WALL_MARGIN_FRACTION * np.ptp(wall, axis=0).max()
    return np.array([wall.min(axis=0) - margin, wall.max(axis=0) + margin])
