"""OpenCV's pinhole and fisheye lens models, independent of the image's resolution.

Camera coordinates are OpenCV's: x to the right, y down and z along the optical axis. Pixel
coordinates are (column, row), with integers at pixel centres.
"""

import math
from collections.abc import Sequence
from typing import Literal

import msgspec
import numba
import numpy as np
from numpy.typing import ArrayLike

from mmpst.errors import InputError

type ImageSize = tuple[int, int]
"""Width and height in pixels."""

LensModel = Literal['pinhole', 'fisheye']
_COEFFICIENT_COUNTS = {'pinhole': 5, 'fisheye': 4}
_MAX_PINHOLE_RADIUS = 20.0
_RADIUS_SAMPLE_COUNT = 512
_MAX_NEWTON_STEPS = 30
_NEWTON_TOLERANCE = 1e-11


class Lens(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Intrinsic parameters. All lengths are in image widths, so any resolution can use them."""

    model: LensModel
    focal_length: float
    principal_point: tuple[float, float] = (0.0, 0.0)
    """The offset of the optical axis from the image's centre, to the right and down."""
    distortion: tuple[float, ...] = ()
    """OpenCV's k1, k2, p1, p2, k3 for a pinhole and k1 to k4 for a fisheye; omitted ones are 0."""
    mirrored: bool = False
    """Whether the image is flipped left to right about the principal point."""
    focal_ratio: float = 1.0
    """The vertical focal length over the horizontal one; 1 for square pixels."""

    def __post_init__(self) -> None:
        values = (self.focal_length, self.focal_ratio, *self.principal_point, *self.distortion)
        if not all(map(math.isfinite, values)) or min(self.focal_length, self.focal_ratio) <= 0:
            raise InputError('focal_length and focal_ratio must be positive, and all values finite')
        if len(self.distortion) > _COEFFICIENT_COUNTS[self.model]:
            raise InputError(
                f'distortion has {len(self.distortion)} coefficients, '
                f'but a {self.model} lens has {_COEFFICIENT_COUNTS[self.model]}'
            )

    @classmethod
    def from_field_of_view(cls, model: LensModel, field_deg: float) -> Lens:
        """An undistorted, centred lens that sees `field_deg` across the image's width."""
        half_angle = math.radians(field_deg) / 2
        return cls(model, 0.5 / (math.tan(half_angle) if model == 'pinhole' else half_angle))

    def crop_image(self, window: Sequence[float], image_size: ImageSize) -> Lens:
        """The lens of a `window` (x, y, width, height) in pixels, which may exceed the image."""
        x, y, width, height = window
        offset_x, offset_y = self.principal_point
        principal_point = (
            ((offset_x + 0.5) * image_size[0] - x - width / 2) / width,
            (offset_y * image_size[0] + image_size[1] / 2 - y - height / 2) / width,
        )
        focal_length = self.focal_length * image_size[0] / width
        return msgspec.structs.replace(
            self, focal_length=focal_length, principal_point=principal_point
        )

    def compute_camera_matrix(self, image_size: ImageSize) -> np.ndarray:
        """OpenCV's 3x3 camera matrix. Its fx is negative for a mirrored image."""
        scale, centre = self._compute_pixel_transform(image_size)
        return np.array([[scale[0], 0, centre[0]], [0, scale[1], centre[1]], [0, 0, 1]])

    def project_directions(self, directions: ArrayLike, image_size: ImageSize) -> np.ndarray:
        """Pixels (..., 2) of vectors (..., 3) in camera coordinates; NaN outside the field."""
        vectors = np.asarray(directions, np.float64)
        flat = np.ascontiguousarray(vectors.reshape(-1, 3))
        distorted = _project(flat, self._pad_distortion(), self.model == 'fisheye')
        scale, centre = self._compute_pixel_transform(image_size)
        return (distorted * scale + centre).reshape(*vectors.shape[:-1], 2)

    def unproject_pixels(self, pixels: ArrayLike, image_size: ImageSize) -> np.ndarray:
        """Unit vectors (..., 3) in camera coordinates of pixels (..., 2); NaN outside the field."""
        scale, centre = self._compute_pixel_transform(image_size)
        distorted = (np.asarray(pixels, np.float64) - centre) / scale
        flat = np.ascontiguousarray(distorted.reshape(-1, 2))
        directions = _unproject(flat, self._pad_distortion(), self.model == 'fisheye')
        return directions.reshape(*distorted.shape[:-1], 3)

    def _compute_pixel_transform(self, image_size: ImageSize) -> tuple[np.ndarray, np.ndarray]:
        width, height = image_size
        focal_px = self.focal_length * width
        scale = np.array([-focal_px if self.mirrored else focal_px, focal_px * self.focal_ratio])
        offset_x, offset_y = self.principal_point
        centre = np.array([(width - 1) / 2 + offset_x * width, (height - 1) / 2 + offset_y * width])
        return scale, centre

    def _pad_distortion(self) -> np.ndarray:
        """Four radial coefficients, then p1 and p2."""
        padded = [*self.distortion, 0.0, 0.0, 0.0, 0.0, 0.0]
        if self.model == 'fisheye':
            return np.array([*padded[:4], 0.0, 0.0])
        k1, k2, p1, p2, k3 = padded[:5]
        return np.array([k1, k2, k3, 0.0, p1, p2])


@numba.njit(cache=True, inline='always')
def _distort(x: float, y: float, k: np.ndarray) -> tuple[float, float, float, float, float]:
    """The distorted point, and the entries xx, xy and yy of the symmetric Jacobian."""
    square = x * x + y * y
    radial = 1 + square * (k[0] + square * (k[1] + square * (k[2] + square * k[3])))
    slope = 2 * k[0] + square * (4 * k[1] + square * (6 * k[2] + square * 8 * k[3]))
    p1, p2 = k[4], k[5]
    return (
        x * radial + 2 * p1 * x * y + p2 * (square + 2 * x * x),
        y * radial + 2 * p2 * x * y + p1 * (square + 2 * y * y),
        radial + slope * x * x + 2 * p1 * y + 6 * p2 * x,
        slope * x * y + 2 * p1 * x + 2 * p2 * y,
        radial + slope * y * y + 6 * p1 * y + 2 * p2 * x,
    )


@numba.njit(cache=True, nogil=True)
def _find_max_radius(k: np.ndarray, is_fisheye: bool) -> float:
    """The undistorted radius past which the distortion polynomial folds back into the image."""
    limit = math.pi if is_fisheye else _MAX_PINHOLE_RADIUS
    previous = 0.0
    for index in range(1, _RADIUS_SAMPLE_COUNT + 1):
        radius = limit * (index / _RADIUS_SAMPLE_COUNT) ** 2
        square = radius * radius
        slope = 1 + square * (
            3 * k[0] + square * (5 * k[1] + square * (7 * k[2] + square * 9 * k[3]))
        )
        if slope <= 0:
            return previous
        previous = radius
    return limit


@numba.njit(cache=True, nogil=True, error_model='numpy')
def _project(vectors: np.ndarray, k: np.ndarray, is_fisheye: bool) -> np.ndarray:
    max_radius = _find_max_radius(k, is_fisheye)
    result = np.full((len(vectors), 2), np.nan)
    for index in range(len(vectors)):
        x, y, z = vectors[index, 0], vectors[index, 1], vectors[index, 2]
        lateral = max(math.sqrt(x * x + y * y), 1e-300)
        if is_fisheye:
            radius = math.atan2(lateral, z)
        elif z > 0:
            radius = lateral / z
        else:
            continue
        if radius <= max_radius:
            distorted = _distort(x / lateral * radius, y / lateral * radius, k)
            result[index, 0], result[index, 1] = distorted[0], distorted[1]
    return result


@numba.njit(cache=True, nogil=True, error_model='numpy')
def _unproject(points: np.ndarray, k: np.ndarray, is_fisheye: bool) -> np.ndarray:
    max_radius = _find_max_radius(k, is_fisheye)
    result = np.full((len(points), 3), np.nan)
    for index in range(len(points)):
        x, y = _undistort(points[index, 0], points[index, 1], k, max_radius)
        radius = math.sqrt(x * x + y * y)
        if is_fisheye:
            scale, forward = math.sin(radius) / max(radius, 1e-300), math.cos(radius)
        else:
            scale = forward = 1 / math.sqrt(1 + radius * radius)
        result[index, 0], result[index, 1], result[index, 2] = x * scale, y * scale, forward
    return result


@numba.njit(cache=True, inline='always', error_model='numpy')
def _undistort(
    target_x: float, target_y: float, k: np.ndarray, max_radius: float
) -> tuple[float, float]:
    """Inverts `_distort` within `max_radius` by Newton's method; NaN if there is no solution."""
    x, y = target_x, target_y
    for _ in range(_MAX_NEWTON_STEPS):
        square = x * x + y * y
        if square > max_radius * max_radius:
            shrink = 0.9 * max_radius / math.sqrt(square)
            x, y = x * shrink, y * shrink
        distorted_x, distorted_y, xx, xy, yy = _distort(x, y, k)
        error_x, error_y = distorted_x - target_x, distorted_y - target_y
        if abs(error_x) + abs(error_y) < _NEWTON_TOLERANCE:
            return x, y
        determinant = xx * yy - xy * xy
        x -= (yy * error_x - xy * error_y) / determinant
        y -= (xx * error_y - xy * error_x) / determinant
    return np.nan, np.nan
