"""Outlines: closed curves of (n, 2) points (r, z) in metres, and their six shape parameters."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mmpst.errors import InputError

BOUNDARY_POINT_COUNT = 64
MAX_OUTLINE_POINTS = 100_000
_SAME_VERTEX_DISTANCE_M = 1e-6
# Above this turning angle, the highest vertex is a corner and no parabola is fitted.
_MAX_SMOOTH_TURN_RAD = 0.6
# A hole is an edge of this many median edges, which cuts off this fraction of the width.
_HOLE_EDGE_RATIO, _MAX_HOLE_DEPTH_FRACTION = 4.0, 0.02
# Smaller loops, as a fraction of the area, come from rounding or from overshoot at an X-point.
_MAX_LOOP_AREA_FRACTION = 0.002


def measure_shape(outline: ArrayLike, smooth_tips: bool = False) -> np.ndarray:
    """The six shape parameters.

    R and Z are the centre of the bounding box, a is half its width, kappa its height over its
    width, and each delta is (R - r at the top or bottom point) / a. That point is the highest or
    lowest vertex, or with `smooth_tips`, the extremum of a parabola through its neighbours.
    """
    r, z = np.asarray(outline, np.float64).T
    centre_r, centre_z, a = (r.max() + r.min()) / 2, (z.max() + z.min()) / 2, np.ptp(r) / 2
    if smooth_tips:
        tip_r = np.array([_find_top_radius(r, z), _find_top_radius(r, -z)])
    else:
        tip_r = r[[z.argmax(), z.argmin()]]
    return np.array([centre_r, centre_z, a, np.ptp(z) / (2 * a), *(centre_r - tip_r) / a])


def _find_top_radius(r: np.ndarray, z: np.ndarray) -> float:
    """r at the top of a parabola through the three highest vertices, unless they form a corner."""
    is_distinct = np.hypot(r - np.roll(r, 1), z - np.roll(z, 1)) > 1e-4 * np.ptp(r)
    r, z = r[is_distinct], z[is_distinct]
    top = int(z.argmax())
    neighbours = [top - 1, (top + 1) % len(r)]
    dr, dz = r[neighbours] - r[top], z[top] - z[neighbours]
    if dr[0] * dr[1] >= 0 or not 0 < np.arctan2(dz, np.abs(dr)).sum() < _MAX_SMOOTH_TURN_RAD:
        return float(r[top])
    # A chord has the parabola's slope at its midpoint.
    slopes = dz / dr
    return float(r[top] + (dr[0] * slopes[1] - dr[1] * slopes[0]) / (slopes[1] - slopes[0]) / 2)


def encloses_area(outline: np.ndarray) -> bool:
    return len(outline) >= 4 and bool(np.ptp(outline, axis=0).min() > 0)


def compute_edge_lengths(polygon: np.ndarray) -> np.ndarray:
    """Edge i joins vertex i to vertex i + 1, and the last one closes the polygon."""
    return np.hypot(*(np.roll(polygon, -1, axis=0) - polygon).T)


def compute_cross_product(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def compute_turn(incoming: np.ndarray, outgoing: np.ndarray) -> float:
    """The anticlockwise angle from one direction to the other, in radians."""
    return float(np.arctan2(compute_cross_product(incoming, outgoing), incoming @ outgoing))


def normalise_polygon(points: np.ndarray) -> np.ndarray:
    """Anticlockwise, with no repeated vertex; the first vertex is not repeated at the end."""
    polygon = points[compute_edge_lengths(points) > _SAME_VERTEX_DISTANCE_M]
    signed_area = compute_cross_product(polygon, np.roll(polygon, -1, axis=0)).sum()
    return polygon if signed_area >= 0 else polygon[::-1]


def validate_outline(points: ArrayLike, source: object) -> np.ndarray | None:
    """The normalised outline without its padding, or None if `points` holds no outline.

    Padding is NaN or r <= 0 after the last point. Raises InputError, naming `source`, if points
    are missing or the outline crosses itself.
    """
    import shapely

    points = np.asarray(points, np.float64).reshape(-1, 2)
    is_present = np.isfinite(points).all(axis=1) & (points[:, 0] > 0)
    if not encloses_area(points[is_present]):
        return None
    hint = 'correct it, or leave this equilibrium out'
    point_count = np.flatnonzero(is_present)[-1] + 1
    if point_count > MAX_OUTLINE_POINTS:
        raise InputError(f'{source}: its outline has over {MAX_OUTLINE_POINTS} points; {hint}.')
    if missing_count := int(point_count - is_present.sum()):
        raise InputError(
            f'{source}: its outline has {missing_count} missing points (NaN, or R <= 0); {hint}.'
        )
    outline = normalise_polygon(points[:point_count])
    if not encloses_area(outline):
        return None
    polygon = shapely.Polygon(outline)
    if not polygon.is_valid:
        areas = shapely.area(shapely.get_parts(shapely.make_valid(polygon)))
        # The signed area also shows a loop inside the outline, or an outline that winds twice.
        error = max(areas.sum() - areas.max(), abs(polygon.area - areas.max()))
        if not error <= _MAX_LOOP_AREA_FRACTION * areas.sum() or areas.sum() == 0:
            raise InputError(
                f'{source}: its outline crosses itself; give its points in order along the '
                'boundary, or leave this equilibrium out.'
            )
    if (start := _find_hole(outline)) is not None:
        raise InputError(
            f'{source}: its outline has missing points after R {start[0]:.3f} m, '
            f'Z {start[1]:.3f} m; {hint}.'
        )
    return outline


def _find_hole(outline: np.ndarray) -> np.ndarray | None:
    """The start of a long edge that cuts off a curve. EFIT leaves long edges on straight sides."""
    lengths = compute_edge_lengths(outline)
    arc = np.concatenate([[0], lengths[:-1].cumsum()])
    for edge in np.flatnonzero(lengths > _HOLE_EDGE_RATIO * np.median(lengths)):
        positions = arc[edge] + lengths[edge] * np.array([-0.5, 0, 1, 1.5])
        before, start, end, after = np.column_stack(
            [np.interp(positions, arc, axis, period=lengths.sum()) for axis in outline.T]
        )
        # The sagitta of the circular arc through these four points.
        sagitta = lengths[edge] * abs(compute_turn(start - before, after - end)) / 12
        if sagitta > _MAX_HOLE_DEPTH_FRACTION * np.ptp(outline[:, 0]):
            return start
    return None


def intersect_rays(polygon: np.ndarray, origin: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """(rays, edges): each crossing in multiples of the ray's direction; NaN where there is none."""
    starts, edges = polygon - origin, np.roll(polygon, -1, axis=0) - polygon
    with np.errstate(divide='ignore', invalid='ignore'):
        determinant = compute_cross_product(directions[:, None], edges)
        distance = compute_cross_product(starts, edges) / determinant
        edge_fraction = compute_cross_product(starts, directions[:, None]) / determinant
    return np.where((np.abs(edge_fraction - 0.5) <= 0.5 + 1e-9) & (distance >= 0), distance, np.nan)


def resample_outline(outline: np.ndarray, count: int = BOUNDARY_POINT_COUNT) -> np.ndarray:
    """`count` points, a multiple of 4, anticlockwise from the outboard side.

    They are at equal angles around the centre of the bounding box, with the box scaled to a
    square, within each of four sectors. The sectors meet at the height of the centre, and at the
    top and bottom points, so that an X-point's corner is always one of the points.
    """
    r, z, a, kappa, delta_u, delta_l = measure_shape(outline, smooth_tips=True)
    sector_limits = [0, np.arctan2(1, -delta_u), np.pi, 2 * np.pi - np.arctan2(1, -delta_l)]
    angles = np.interp(np.arange(count), np.linspace(0, count, 5), [*sector_limits, 2 * np.pi])
    directions = np.column_stack([a * np.cos(angles), kappa * a * np.sin(angles)])
    centre = np.array([r, z])
    distances = np.fmax.reduce(intersect_rays(outline, centre, directions), axis=1)
    return centre + directions * distances[:, None]


def build_outline(
    shape: ArrayLike,
    pointedness: ArrayLike = 1.0,
    quarter_points: int = 48,
    waist: ArrayLike = (0.0, 0.0),
) -> np.ndarray:
    """Four arcs through the extreme points of `shape`, anticlockwise from the outboard one.

    Args:
        pointedness: For all arcs or for each: 1 gives the paper's quarter-ellipses (Figure 7), and
            2 gives parabolas, which meet in a corner as at an X-point.
        waist: The heights of the outboard and the inboard point above Z, in half heights.
    """
    r, z, a, kappa, delta_u, delta_l = np.asarray(shape, np.float64)
    angle = np.arange(4 * quarter_points) * (np.pi / 2 / quarter_points)
    cos, sin = np.cos(angle), np.sin(angle)
    cos[np.abs(cos) < 1e-12] = 0  # A fractional exponent would magnify the rounding at the tips.
    exponent = np.repeat(np.broadcast_to(np.asarray(pointedness), 4), quarter_points)
    tip_r = r - a * np.where(sin >= 0, delta_u, delta_l)
    extreme_r = r + a * np.sign(cos)
    height = sin + np.where(cos >= 0, *np.asarray(waist)) * (1 - np.abs(sin))
    outline_r = tip_r + (extreme_r - tip_r) * np.abs(cos) ** exponent
    return np.column_stack([outline_r, z + kappa * a * height])


def compute_plot_limits(shape_min: Sequence[float], shape_max: Sequence[float]) -> np.ndarray:
    """The lower and upper corner (r, z) of a box around every shape between these two."""
    a, kappa = shape_max[2:4]
    margin = 1.1 * a * np.array([1, kappa])
    return np.array([shape_min[:2] - margin, shape_max[:2] + margin])
