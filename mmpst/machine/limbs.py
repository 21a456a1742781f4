"""Limbs: the curves along which lines of sight graze the surface that an outline sweeps out."""

from collections.abc import Iterable

import numpy as np
import shapely
from numpy.typing import ArrayLike
from scipy import ndimage

from mmpst.machine.lens import ImageSize
from mmpst.machine.rays import compute_visibility
from mmpst.machine.view import Pose, View, is_inside_image

_DENSE_POINT_COUNT = 1024


def revolve_points(points: ArrayLike, toroidal_rad: ArrayLike) -> np.ndarray:
    """World points (..., 3) of poloidal `points` (..., 2) at angles that broadcast with them."""
    poloidal = np.asarray(points, np.float64)
    r, z, angle = np.broadcast_arrays(poloidal[..., 0], poloidal[..., 1], np.asarray(toroidal_rad))
    return np.stack([r * np.cos(angle), r * np.sin(angle), z], axis=-1)


def compute_limb_cosines(points: np.ndarray, pose: Pose) -> np.ndarray:
    """For each point of a closed outline (n, 2), cos(phi) of its limbs, with phi from the camera.

    A point with normal (nr, nz) is grazed at cos(phi) = (R + (Z - Zc) nz / nr) / Rc, on both
    sides of the camera. Outside -1 to 1, it is on no limb.
    """
    step_r, step_z = (np.roll(points, -1, axis=0) - np.roll(points, 1, axis=0)).T
    with np.errstate(divide='ignore', invalid='ignore'):
        return (points[:, 0] - (points[:, 1] - pose.z) * step_r / step_z) / pose.r


def compute_limb_points(outline: ArrayLike, pose: Pose) -> np.ndarray:
    """World points (2, n, 3) of the limbs of a closed outline (n, 2); NaN for a point on none."""
    points = np.asarray(outline, np.float64)
    with np.errstate(invalid='ignore'):
        angle = np.arccos(compute_limb_cosines(points, pose))
    return revolve_points(points, np.radians(pose.toroidal_deg) + np.stack([angle, -angle]))


def project_visible_points(
    points: np.ndarray, view: View, occluder: ArrayLike, image_size: ImageSize
) -> np.ndarray:
    """Pixels (..., 2) of world `points` (..., 3); NaN if hidden or outside the image."""
    pixels = view.project_points(points, image_size)
    is_visible = compute_visibility(view.pose.position, points, occluder)
    pixels[~(is_visible & is_inside_image(pixels, image_size))] = np.nan
    return pixels


def project_limbs(
    outline: ArrayLike, view: View, occluder: ArrayLike, image_size: ImageSize
) -> np.ndarray:
    """Pixels (2, n, 2) of an outline's limbs; NaN where a point is on no visible limb."""
    points = compute_limb_points(outline, view.pose)
    return project_visible_points(points, view, occluder, image_size)


def measure_limb_errors(
    outlines: Iterable[np.ndarray],
    view: View,
    reference: View,
    occluder: ArrayLike,
    image_size: ImageSize,
) -> np.ndarray:
    """For each outline, the mean distance in image widths between the limbs of two views.

    The distance runs from each visible limb of one view to the other view's limbs, averaged over
    both directions. It is NaN if neither view sees a limb.
    """
    errors = []
    for outline in outlines:
        dense = subdivide_outline(outline)
        means = []
        for source, target in ((view, reference), (reference, view)):
            visible = project_limbs(dense, source, occluder, image_size)
            curve = target.project_points(compute_limb_points(dense, target.pose), image_size)
            means.append(_measure_curve_distance(visible, curve, image_size[0]))
        errors.append(np.nan if np.isnan(means).all() else np.nanmean(means) / image_size[0])
    return np.array(errors)


def subdivide_outline(outline: np.ndarray) -> np.ndarray:
    """A smooth, dense outline, so that its normals and limbs vary continuously."""
    count = len(outline)
    positions = np.linspace(0, count, _DENSE_POINT_COUNT, endpoint=False)
    dense = np.array(
        [np.interp(positions, np.arange(count), axis, period=count) for axis in outline.T]
    )
    return ndimage.gaussian_filter1d(dense, max(_DENSE_POINT_COUNT / count, 2), mode='wrap').T


def _list_segments(curve: np.ndarray) -> np.ndarray:
    """(m, 2, 2) end points of the segments of (2, n, 2) closed polylines that have NaN gaps."""
    segments = np.stack([curve, np.roll(curve, -1, axis=1)], axis=2)
    return segments[np.isfinite(segments).all(axis=(2, 3))]


def _measure_curve_distance(source: np.ndarray, target: np.ndarray, max_distance: float) -> float:
    """The distance of polylines `source` from `target`, averaged along their length."""
    source_segments, target_segments = _list_segments(source), _list_segments(target)
    lengths = np.linalg.norm(source_segments[:, 1] - source_segments[:, 0], axis=1)
    if not lengths.any():
        return np.nan
    if len(target_segments) == 0:
        return max_distance
    _, distances = shapely.STRtree(shapely.linestrings(target_segments)).query_nearest(
        shapely.points(source_segments.mean(axis=1)), return_distance=True, all_matches=False
    )
    return float(np.average(np.minimum(distances, max_distance), weights=lengths))
