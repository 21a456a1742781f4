"""The limiter: a polygon of (n, 2) points (r, z) in metres that bounds the plasma."""

import numpy as np
import shapely
from numpy.typing import ArrayLike

from mmpst.errors import InputError
from mmpst.plasma.outline import MAX_OUTLINE_POINTS, encloses_area, normalise_polygon
from mmpst.plasma.targets import SHAPE_TARGETS

# A limited outline touches the wall, and both are polygons with their own errors.
_TOLERANCE_FRACTION_OF_WIDTH = 0.03
_MAX_WALL_R = 2 * SHAPE_TARGETS.valid_max[0]
_MIN_MAIN_AREA_FRACTION = 0.9


def clean_wall(points: ArrayLike, source: object) -> np.ndarray:
    """The wall as a simple anticlockwise polygon. `points` may be open, or padded with 0 or NaN."""
    points = np.asarray(points, np.float64).reshape(-1, 2)
    points = points[~(np.isnan(points) | (points == 0)).all(axis=1)]
    if not np.isfinite(points).all():
        raise InputError(f'{source}: a point of its wall lacks R or Z; complete it or remove it.')
    if not encloses_area(points) or len(points) > MAX_OUTLINE_POINTS:
        raise InputError(
            f'{source}: its wall has {len(points)} points; '
            f'give a polygon of 4 to {MAX_OUTLINE_POINTS} points (R, Z).'
        )
    if points[:, 0].min() < 0 or points[:, 0].max() > _MAX_WALL_R:
        raise InputError(
            f'{source}: its wall spans R from {points[:, 0].min():g} to {points[:, 0].max():g} m; '
            'give R and Z in metres.'
        )
    polygon = shapely.Polygon(points)
    if polygon.is_valid:
        return normalise_polygon(points)
    # Tile outlines retrace themselves or form small loops, which are no part of the chamber.
    parts = shapely.get_parts(shapely.make_valid(polygon, method='structure', keep_collapsed=False))
    areas = shapely.area(parts)
    if not areas.max(initial=0) > _MIN_MAIN_AREA_FRACTION * areas.sum():
        raise InputError(f'{source}: its wall crosses itself; give its points in order.')
    return normalise_polygon(np.array(parts[areas.argmax()].exterior.coords))


def check_wall_contains(
    wall: np.ndarray, outline: np.ndarray, wall_source: object, outline_source: object
) -> None:
    """Raises InputError, naming both sources, if `outline` extends beyond `wall`."""
    polygon = shapely.Polygon(wall)
    outside = outline[~shapely.contains_xy(polygon, outline)]
    distances = shapely.distance(polygon, shapely.points(outside))
    if distances.max(initial=0) > _TOLERANCE_FRACTION_OF_WIDTH * np.ptp(outline[:, 0]):
        r, z = outside[distances.argmax()]
        raise InputError(
            f'{wall_source}: this wall does not hold the plasma of {outline_source}, which is '
            f'{100 * distances.max():.1f} cm outside it at R {r:.3f} m, Z {z:.3f} m; '
            "give this machine's wall, in metres."
        )
