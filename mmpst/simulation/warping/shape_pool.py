"""Boundaries in the layout of a model's labels, and back."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mmpst.machine.calibration.arcs import build_arcs
from mmpst.plasma.boundary import Boundary
from mmpst.plasma.boundary_labels import encode_boundaries
from mmpst.plasma.boundary_targets import (
    BOUNDARY,
    TOPOLOGIES,
    UNKNOWN_TOPOLOGY,
    X_POINT_NAMES,
    BoundarySpec,
    get_outline,
    get_topology_index,
    has_boundary,
    has_x_point,
)
from mmpst.plasma.outline import measure_shape, resample_outline
from mmpst.plasma.targets import SHAPE_SLICE, TargetList
from mmpst.simulation.chamber import Chamber
from mmpst.simulation.warping.shapes import draw_boundaries, get_x_point_flags


class ShapePool(NamedTuple):
    """What `FrameGenerator.render_frames` takes, and the labels of its frames."""

    outlines: np.ndarray
    x_point_flags: np.ndarray
    labels: np.ndarray
    """NaN for the user's extra targets."""

    @classmethod
    def from_boundaries(
        cls, boundaries: Sequence[Boundary], targets: TargetList, spec: BoundarySpec | None
    ) -> ShapePool:
        labels = np.full((len(boundaries), targets.size), np.nan)
        labels[:, SHAPE_SLICE] = [measure_shape(b.outline, smooth_tips=True) for b in boundaries]
        if spec:
            values = encode_boundaries(boundaries, spec)
            labels[:, SHAPE_SLICE.stop :][:, : values.shape[1]] = values
            outlines = get_outline(targets, labels).copy()
        else:
            outlines = np.array([resample_outline(b.outline) for b in boundaries])
        return cls(outlines, np.array(list(map(get_x_point_flags, boundaries))), labels)

    @classmethod
    def draw(
        cls,
        chamber: Chamber,
        known_groups: Sequence[Sequence[Boundary]],
        count: int,
        targets: TargetList,
        spec: BoundarySpec | None,
        seed: int = 0,
    ) -> ShapePool:
        boundaries = draw_boundaries(chamber, known_groups, count, seed)
        return cls.from_boundaries(boundaries, targets, spec)

    def select_rows(self, rows: np.ndarray) -> ShapePool:
        return ShapePool(self.outlines[rows], self.x_point_flags[rows], self.labels[rows])


def decode_boundaries(
    targets: TargetList, values: np.ndarray, max_count: int
) -> dict[int, Boundary]:
    """For evenly spaced rows of labels or predictions: of those with outlines, if any has one."""
    is_usable = np.zeros(len(values), bool)
    if has_boundary(targets):
        is_usable = np.isfinite(values[:, targets.slices[BOUNDARY]]).all(axis=1)
        is_usable &= get_topology_index(targets, values) != UNKNOWN_TOPOLOGY
    has_outlines = is_usable.any()
    if not has_outlines:
        is_usable = np.isfinite(values[:, SHAPE_SLICE]).all(axis=1)
    rows = np.flatnonzero(is_usable)
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), max_count)).round().astype(int)]
    return {
        row: _decode_outline(targets, values[row])
        if has_outlines
        else Boundary(build_arcs(values[row, SHAPE_SLICE]), None)
        for row in rows.tolist()
    }


def _decode_outline(targets: TargetList, values: np.ndarray) -> Boundary:
    x_lower, x_upper = (
        values[targets.slices[name]] if has_x_point(targets, values, name) else None
        for name in X_POINT_NAMES
    )
    topology = TOPOLOGIES[get_topology_index(targets, values)]
    return Boundary(get_outline(targets, values), topology, x_lower, x_upper)
