"""Outlines as the calibrated camera sees them: their limbs, as polylines on the image."""

import functools
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numba
import numpy as np
import shapely

from mmpst.machine.description import Machine
from mmpst.machine.lens import ImageSize
from mmpst.machine.limbs import compute_limb_cosines, revolve_points, subdivide_outline
from mmpst.machine.rays import compute_visibility
from mmpst.machine.view import Pose, is_inside_image

_DENSE_POINT_STEP = 8
_OCCLUDER_MARGIN_FRACTION = 0.02
_MAX_ANGLE_STEP_RAD = 0.08


@functools.cache
def _build_subdivision_matrix(point_count: int) -> np.ndarray:
    """`subdivide_outline` is linear, and one matrix product is several times faster."""
    return np.ascontiguousarray(subdivide_outline(np.eye(point_count))[::_DENSE_POINT_STEP])


def _widen_occluder(occluder: np.ndarray) -> np.ndarray:
    """With a margin, so that the wall does not hide a limited plasma that is predicted just in it.

    The margin also allows fewer vertices, in which the cost of ray tracing is linear.
    """
    margin = _OCCLUDER_MARGIN_FRACTION * np.ptp(occluder[:, 0])
    polygon = shapely.Polygon(occluder).buffer(margin, join_style='mitre').simplify(margin / 2)
    points = shapely.get_coordinates(polygon.exterior)[:-1]
    return np.column_stack([points[:, 0].clip(0), points[:, 1]])


class LimbProjector:
    def __init__(self, machine: Machine, image_size: ImageSize) -> None:
        self.machine, self._image_size = machine, image_size
        self._occluder = _widen_occluder(np.array(machine.occluder))

    def project_outlines(self, outlines: Sequence[np.ndarray]) -> list[np.ndarray]:
        """For each outline, its visible limbs as (n, 2) points of polylines that NaN separates.

        Coordinates are fractions of the image's width and height, from its top left corner.
        """
        view = self.machine.camera
        limbs = [_sample_limb(outline, view.pose) for outline in outlines]
        samples = np.concatenate(limbs)
        angles = np.radians(view.pose.toroidal_deg) + np.outer([1, -1], samples[:, 2])
        world = revolve_points(samples[:, :2], angles)
        # The two sides are mirror images, so the occluder hides the same points of both.
        is_visible = ~np.isnan(samples[:, 2])
        is_visible[is_visible] = compute_visibility(
            view.pose.position, world[0, is_visible], self._occluder
        )
        pixels = view.project_points(world, self._image_size)
        pixels[~(is_visible & is_inside_image(pixels, self._image_size))] = np.nan
        fractions = (pixels + 0.5) / self._image_size
        bounds = pairwise(accumulate(map(len, limbs), initial=0))
        return [fractions[:, start:stop].reshape(-1, 2) for start, stop in bounds]


def _sample_limb(outline: np.ndarray, pose: Pose) -> np.ndarray:
    """Rows (r, z, phi) along the limb on one side of the camera. NaN ends each piece."""
    if not len(outline):
        return np.empty((0, 3))
    points = _build_subdivision_matrix(len(outline)) @ outline
    return _subdivide_angles(points, compute_limb_cosines(points, pose))


@numba.njit(cache=True, nogil=True)
def _subdivide_angles(points: np.ndarray, cosines: np.ndarray) -> np.ndarray:
    """Near the top and the bottom of an outline, phi sweeps to 0 or pi within a few points.

    Samples are added there, so that the limb stays smooth and meets that of the other side.
    """
    nodes = np.column_stack((points, np.arccos(np.clip(cosines, -1, 1))))
    samples = np.empty((len(nodes) * (int(np.pi / _MAX_ANGLE_STEP_RAD) + 3), 3))
    count, is_open = 0, False
    for end in range(len(nodes) + 1):
        # Each pass takes the segment from the node before `end`; the last only closes the piece.
        is_kept = (
            end < len(nodes)
            and min(abs(cosines[end - 1]), abs(cosines[end])) <= 1
            and not np.isnan(cosines[end - 1] + cosines[end])
        )
        if is_kept:
            step_count = 1 + int(abs(nodes[end, 2] - nodes[end - 1, 2]) / _MAX_ANGLE_STEP_RAD)
            for step in range(int(is_open), step_count + 1):
                for axis in range(3):
                    start = nodes[end - 1, axis]
                    samples[count, axis] = start + (nodes[end, axis] - start) * step / step_count
                count += 1
        elif is_open:
            samples[count] = np.nan
            count += 1
        is_open = is_kept
    return samples[:count].copy()
