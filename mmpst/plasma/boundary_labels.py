"""The labels of the boundary targets, from the outlines of a shot's equilibria."""

from collections.abc import Sequence

import numpy as np

from mmpst.plasma.boundary import Boundary
from mmpst.plasma.boundary_targets import TOPOLOGIES, TOPOLOGY, X_POINT_NAMES, BoundarySpec
from mmpst.plasma.gaps import measure_all_gaps
from mmpst.plasma.labels import Labels
from mmpst.plasma.outline import resample_outline
from mmpst.plasma.targets import TargetList


def encode_boundaries(boundaries: Sequence[Boundary], spec: BoundarySpec) -> np.ndarray:
    """For each boundary, the values of `spec.targets`, with NaN for what is absent."""
    outlines = [boundary.outline for boundary in boundaries]
    gaps = [np.array([gap.measure_distance(outline) for outline in outlines]) for gap in spec.gaps]
    if spec.wall is not None:
        gaps = [*measure_all_gaps(np.array(spec.wall), outlines).values(), *gaps]
    return np.column_stack([list(map(_encode_outline, boundaries)), *gaps])


def _encode_outline(boundary: Boundary) -> np.ndarray:
    """The points, the topology and the X-points."""
    topology = np.full(len(TOPOLOGIES), np.nan)
    if boundary.topology is not None:
        topology = np.eye(len(TOPOLOGIES))[TOPOLOGIES.index(boundary.topology)]
    x_points = [
        (np.nan, np.nan) if point is None else point
        for point in (boundary.x_lower, boundary.x_upper)
    ]
    return np.concatenate([resample_outline(boundary.outline).ravel(), topology, *x_points])


def interpolate_boundary_labels(
    labels: Labels, spec: BoundarySpec, time_s: np.ndarray
) -> np.ndarray:
    """The values of `spec.targets` at each time. Only the rows beside a time are encoded, once.

    Across a change of topology, the topology and the X-points are NaN.
    """
    targets = TargetList(spec.targets)
    rows = np.full((len(labels.time_s), targets.size), np.nan)
    if labels.boundaries is not None:
        before, after, weight = labels.find_neighbour_rows(time_s)
        used_rows = set(np.stack([before, after])[:, np.isfinite(weight)].ravel().tolist())
        by_row = {
            row: boundary
            for row, boundary in enumerate(labels.boundaries)
            if boundary is not None and row in used_rows
        }
        if by_row:
            rows[list(by_row)] = encode_boundaries(list(by_row.values()), spec)
    values = labels.interpolate(time_s, rows)
    is_unknown = np.count_nonzero(values[:, targets.slices[TOPOLOGY]], axis=1) != 1
    for name in (TOPOLOGY, *X_POINT_NAMES):
        values[is_unknown, targets.slices[name]] = np.nan
    return values
