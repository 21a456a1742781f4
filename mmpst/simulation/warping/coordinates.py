"""Coordinates that follow an outline, in which light moves from one plasma to another.

A point's `position` is the fractional index at which the ray from the centre of the bounding box
crosses a resampled outline. Its `distance` is normal to the outline there, and positive outside.
"""

import numba
import numpy as np

from mmpst.plasma.outline import BOUNDARY_POINT_COUNT

TOP, BOTTOM = BOUNDARY_POINT_COUNT // 4, 3 * BOUNDARY_POINT_COUNT // 4
_DIRECTION_BIN_COUNT = 512
_MIN_SUPPORT_FRACTION = 0.3


@numba.njit(cache=True, nogil=True)
def describe_outline(outline: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centre, and a row for each point and for the first one again.

    A row holds the point's offset from the centre, and the centre's distance from its tangent.
    """
    count = len(outline)
    centre = np.array([(outline[:, k].min() + outline[:, k].max()) / 2 for k in range(2)])
    rows = np.empty((count + 1, 3))
    for index in range(count + 1):
        r, z = outline[index % count] - centre
        # The chord is long, since measured outlines have kinks.
        step_r, step_z = outline[(index + 2) % count] - outline[index - 2]
        support = (r * step_z - z * step_r) / max(np.hypot(step_r, step_z), 1e-9)
        rows[index] = r, z, max(support, _MIN_SUPPORT_FRACTION * np.hypot(r, z))
    return centre, rows


@numba.njit(cache=True, inline='always', error_model='numpy')
def _compute_pseudo_angle(x: float, y: float) -> float:
    """Rises from 0 to 4 with the angle of (x, y), and is far cheaper."""
    cosine = x / (abs(x) + abs(y) + 1e-12)
    return 1 - cosine if y >= 0 else 3 + cosine


@numba.njit(cache=True, nogil=True, fastmath=True, error_model='numpy')
def compute_coordinates(outline: np.ndarray, points: np.ndarray) -> np.ndarray:
    """(n, 2): the position and the distance of each of the (n, 2) `points`."""
    centre, rows = describe_outline(outline)
    count = len(outline)
    edge_indices, edge = np.empty(_DIRECTION_BIN_COUNT + 1, np.uint32), 0
    for index in range(len(edge_indices)):
        angle = 4 * (index + 0.5) / _DIRECTION_BIN_COUNT
        while (
            edge < count - 1 and _compute_pseudo_angle(rows[edge + 1, 0], rows[edge + 1, 1]) < angle
        ):
            edge += 1
        edge_indices[index] = edge
    coordinates = np.empty((len(points), 2), np.float32)
    for index in range(len(points)):
        r, z = points[index, 0] - centre[0], points[index, 1] - centre[1]
        start = edge_indices[np.uint32(_compute_pseudo_angle(r, z) * (_DIRECTION_BIN_COUNT / 4))]
        end = start + np.uint32(1)
        # The point is a weighted sum of the edge's ends, and on the edge the weights add up to 1.
        start_weight = r * rows[end, 1] - z * rows[end, 0]
        end_weight = rows[start, 0] * z - rows[start, 1] * r
        area = rows[start, 0] * rows[end, 1] - rows[start, 1] * rows[end, 0]
        total = start_weight + end_weight + 1e-12
        fraction = min(max(end_weight / total, 0.0), 0.999)
        support = rows[start, 2] + fraction * (rows[end, 2] - rows[start, 2])
        coordinates[index, 0] = start + fraction
        coordinates[index, 1] = (total / max(area, 1e-9) - 1) * support
    return coordinates


@numba.njit(cache=True, inline='always', fastmath=True, error_model='numpy')
def compute_offset(rows: np.ndarray, position: float, distance: float) -> tuple[float, float]:
    """The inverse of `compute_coordinates`, relative to the centre of `describe_outline`."""
    start = np.uint32(min(position, len(rows) - 1.001))
    end, fraction = start + np.uint32(1), position - start
    support = rows[start, 2] + fraction * (rows[end, 2] - rows[start, 2])
    scale = max(1 + distance / support, 0.0)
    return (
        scale * (rows[start, 0] + fraction * (rows[end, 0] - rows[start, 0])),
        scale * (rows[start, 1] + fraction * (rows[end, 1] - rows[start, 1])),
    )
