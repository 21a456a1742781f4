"""The camera's pose, and the projection between the machine and the image.

World coordinates are (x, y, z) in metres, with z along the torus's axis.
"""

import functools
import math
import warnings

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from mmpst.errors import InputError
from mmpst.machine.lens import ImageSize, Lens

# Columns: the right, down and forward axes of a level camera on +x that faces the torus's axis.
_LEVEL_AXES = np.array([[0.0, 0.0, -1.0], [1.0, 0.0, 0.0], [0.0, -1.0, 0.0]])


class Pose(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The pupil's position and the camera's orientation.

    With all angles 0 the camera is level and faces the torus's axis. Yaw, pitch and roll apply
    in that order.
    """

    r: float
    z: float = 0.0
    yaw_deg: float = 0.0
    """Positive turns the camera to its right."""
    pitch_deg: float = 0.0
    """Positive turns the camera up."""
    roll_deg: float = 0.0
    """Positive turns the camera clockwise, as seen from behind it."""
    toroidal_deg: float = 0.0
    """The pupil's angle from +x. It does not change the image of an axisymmetric scene."""

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, msgspec.structs.astuple(self))) or self.r <= 0:
            raise InputError("the pose's r must be positive, and all its values finite")

    @classmethod
    def from_rotation(cls, position: ArrayLike, rotation: ArrayLike) -> Pose:
        """The pose at world `position` whose `compute_rotation` gives `rotation`."""
        x, y, z = np.asarray(position, np.float64).tolist()
        toroidal_deg = math.degrees(math.atan2(y, x))
        level_axes = cls(1.0, toroidal_deg=toroidal_deg).compute_rotation()
        relative = Rotation.from_matrix(level_axes.T @ np.asarray(rotation))
        # For a vertical view SciPy warns of gimbal lock, but its angles remain correct.
        with warnings.catch_warnings(action='ignore', category=UserWarning):
            yaw_deg, pitch_deg, roll_deg = relative.as_euler('YXZ', degrees=True).tolist()
        return cls(math.hypot(x, y), z, yaw_deg, pitch_deg, roll_deg, toroidal_deg)

    @property
    def position(self) -> np.ndarray:
        angle = math.radians(self.toroidal_deg)
        return np.array([self.r * math.cos(angle), self.r * math.sin(angle), self.z])

    def compute_rotation(self) -> np.ndarray:
        """The 3x3 matrix from camera to world coordinates."""
        return _compute_rotation(self).copy()


@functools.lru_cache(maxsize=16)
def _compute_rotation(pose: Pose) -> np.ndarray:
    return (
        _rotate_about_axis(2, pose.toroidal_deg)
        @ _LEVEL_AXES
        @ _rotate_about_axis(1, pose.yaw_deg)
        @ _rotate_about_axis(0, pose.pitch_deg)
        @ _rotate_about_axis(2, pose.roll_deg)
    )


def _rotate_about_axis(axis: int, angle_deg: float) -> np.ndarray:
    """SciPy's Rotation is too slow here: a calibration builds tens of thousands of poses."""
    cos, sin = math.cos(math.radians(angle_deg)), math.sin(math.radians(angle_deg))
    first, second = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.eye(3)
    matrix[first, first] = matrix[second, second] = cos
    matrix[second, first], matrix[first, second] = sin, -sin
    return matrix


class View(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A camera's geometry: its pose and its lens."""

    pose: Pose
    lens: Lens

    def project_points(self, points: ArrayLike, image_size: ImageSize) -> np.ndarray:
        """Pixels (..., 2) of world points (..., 3); NaN outside the lens's field."""
        local = (np.asarray(points) - self.pose.position) @ self.pose.compute_rotation()
        return self.lens.project_directions(local, image_size)

    def unproject_pixels(self, pixels: ArrayLike, image_size: ImageSize) -> np.ndarray:
        """World unit vectors (..., 3) of pixels (..., 2); NaN outside the lens's field."""
        return self.lens.unproject_pixels(pixels, image_size) @ self.pose.compute_rotation().T

    def compute_ray_directions(self, image_size: ImageSize) -> np.ndarray:
        """World unit vectors (height * width, 3) of all pixel centres, row by row."""
        return self.unproject_pixels(list_pixel_centres(image_size), image_size)


def list_pixel_centres(image_size: ImageSize) -> np.ndarray:
    """(height * width, 2) pixel coordinates, row by row."""
    width, height = image_size
    rows, columns = np.divmod(np.arange(width * height), width)
    return np.column_stack([columns, rows]).astype(np.float64)


def is_inside_image(pixels: np.ndarray, image_size: ImageSize) -> np.ndarray:
    """A mask (...) of pixels (..., 2); False for NaN."""
    return np.all((pixels >= -0.5) & (pixels <= np.subtract(image_size, 0.5)), axis=-1)
