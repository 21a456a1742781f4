"""The errors of the boundary, the topology and the X-points, each scored as one target."""

import functools

import msgspec
import numba
import numpy as np

from mmpst.plasma.boundary_targets import (
    BOUNDARY,
    TOPOLOGY,
    UNKNOWN_TOPOLOGY,
    X_POINT_NAMES,
    get_outline,
    get_topology_index,
    has_boundary,
)
from mmpst.plasma.targets import TargetList

POOLED_NAMES = (BOUNDARY, TOPOLOGY, *X_POINT_NAMES)
"""The targets of a boundary model that have one error for all of their values."""


@functools.cache
def get_scored_targets(targets: TargetList) -> TargetList:
    """The layout of errors: `targets`, with size 1 for each of POOLED_NAMES in a boundary model."""
    if not has_boundary(targets):
        return targets
    return TargetList(
        msgspec.structs.replace(target, size=1) if target.name in POOLED_NAMES else target
        for target in targets
    )


def average_pooled_values(targets: TargetList, array: np.ndarray) -> np.ndarray:
    """From the layout of `targets` along axis 0 to that of `get_scored_targets`."""
    blocks = [
        array[targets.slices[target.name]].reshape(target.size, -1, *array.shape[1:]).mean(axis=1)
        for target in get_scored_targets(targets)
    ]
    return np.concatenate(blocks)


def compute_distances_to_curves(points: np.ndarray, curves: np.ndarray) -> np.ndarray:
    """(frames, n): the distance from (frames, n, 2) points to (frames, m, 2) closed polygons."""
    return _measure_distances(*(np.ascontiguousarray(a, np.float64) for a in (points, curves)))


@numba.njit(cache=True, nogil=True, error_model='numpy')
def _measure_distances(points: np.ndarray, curves: np.ndarray) -> np.ndarray:
    squared_distances = np.full(points.shape[:2], np.inf)
    for frame in range(len(points)):
        for edge in range(curves.shape[1]):
            r, z = curves[frame, edge - 1, 0], curves[frame, edge - 1, 1]
            edge_r, edge_z = curves[frame, edge, 0] - r, curves[frame, edge, 1] - z
            inverse_square = 1 / max(edge_r * edge_r + edge_z * edge_z, 1e-300)
            for point in range(points.shape[1]):
                dr, dz = points[frame, point, 0] - r, points[frame, point, 1] - z
                fraction = min(max((dr * edge_r + dz * edge_z) * inverse_square, 0.0), 1.0)
                square = (dr - fraction * edge_r) ** 2 + (dz - fraction * edge_z) ** 2
                # Unlike min, np.minimum propagates NaN.
                squared_distances[frame, point] = np.minimum(
                    squared_distances[frame, point], square
                )
    return np.sqrt(squared_distances)


def compute_curve_distances(
    targets: TargetList, values: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """(frames, 2, points): from each predicted point to the labelled curve, and the reverse.

    NaN where the label is absent, and infinite where a label has no finite prediction. A model
    with no boundary has no points.
    """
    if not has_boundary(targets):
        return np.empty((len(labels), 2, 0))
    predicted, labelled = get_outline(targets, values), get_outline(targets, labels)
    has_label = np.isfinite(labelled).all(axis=(1, 2))
    is_valid = has_label & np.isfinite(predicted).all(axis=(1, 2))
    distances = np.full((len(labels), 2, labelled.shape[1]), np.nan)
    distances[has_label] = np.inf
    distances[is_valid, 0] = compute_distances_to_curves(predicted[is_valid], labelled[is_valid])
    distances[is_valid, 1] = compute_distances_to_curves(labelled[is_valid], predicted[is_valid])
    return distances


def compute_topology_errors(
    targets: TargetList, values: np.ndarray, labels: np.ndarray
) -> np.ndarray:
    """For each frame: 1 if the most probable topology is wrong, else 0; NaN without a label."""
    expected = get_topology_index(targets, labels)
    is_wrong = get_topology_index(targets, values) != expected
    return np.where(expected == UNKNOWN_TOPOLOGY, np.nan, is_wrong)
