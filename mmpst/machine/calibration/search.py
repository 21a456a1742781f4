"""The global search: compares a uniform shell with the frames over all poses and lenses.

The light that reaches a point depends only on its (R, Z), so panoramas are rendered once for a
grid of positions. Orientation and lens then only resample a panorama, in microseconds.
"""

import math

import cv2
import numba
import numpy as np

from mmpst.machine.calibration.light import compute_outline_coordinates
from mmpst.machine.calibration.parameters import PINHOLE_AS_FISHEYE_K1, Parameter, ParameterSpace
from mmpst.machine.calibration.scene import Scene
from mmpst.machine.rays import compute_path_lengths, trace_rays

FRAME_COUNT = 8
# Camera positions: outside the plasma in minor radii, and above its centre in half heights.
_RADIAL_POSITIONS = np.array([0.08, 0.3, 0.65, 1.2, 2.0, 3.5])
_VERTICAL_POSITIONS = np.array([-0.75, -0.45, -0.2, 0, 0.2, 0.45, 0.75])
# A panorama is a stereographic projection about the direction to the axis. It is symmetric left
# to right, so half is stored. It extends to 2 * atan(1.15) = 98 degrees.
_PANORAMA_COLUMN_COUNT, _PANORAMA_EXTENT = 72, 1.15
_SHELL_WIDTH = 0.06
_FOCAL_LENGTH_RANGE = (0.27, 2.0)
_RANDOM_SAMPLE_COUNT = 100_000
# Each round has a number of candidates, of mutations, of image pixels, and an initial step size.
_ROUNDS = ((1200, 50, 350, 1.0), (200, 150, 350, 0.6), (48, 200, 1200, 0.35))
# Logarithms are taken above this floor: in mean brightnesses for a frame, and in minor radii of
# path through the shell for a panorama.
_LOG_FLOOR = 0.25
# Differences of the logarithm above this count equally, in an image of the first round's size.
_GRADIENT_SCALE = 0.15


class _Scorer:
    """Correlates the image gradients of many trial cameras with the frames'."""

    def __init__(self, scene: Scene, space: ParameterSpace) -> None:
        self._scene, self._space = scene, space
        (_, bottom), (outer, top) = scene.plasma_box
        radii = outer + scene.minor_radius * _RADIAL_POSITIONS
        heights = (top + bottom) / 2 + (top - bottom) / 2 * _VERTICAL_POSITIONS
        self.radii = np.unique(radii.clip(space.lower[Parameter.R], space.upper[Parameter.R]))
        self.heights = np.unique(heights.clip(space.lower[Parameter.Z], space.upper[Parameter.Z]))
        self._frame_indices = np.arange(FRAME_COUNT) % len(scene.frames)
        self._panoramas = self._render_panoramas()

    def _render_panoramas(self) -> np.ndarray:
        """(positions, rows, columns, FRAME_COUNT) logarithms of the radiance."""
        scene, a = self._scene, self._scene.minor_radius
        grid = scene.build_grid(12)
        cells = np.stack(np.meshgrid(grid.r, grid.z), axis=-1).reshape(-1, 2)
        outlines = scene.outlines[self._frame_indices]
        distances = (
            np.column_stack([compute_outline_coordinates(cells, o)[0] for o in outlines]) / a
        )
        fields = np.exp(-0.5 * ((distances + 0.02) / _SHELL_WIDTH) ** 2) + 0.04 * (distances < 0)
        count = _PANORAMA_COLUMN_COUNT
        v, u = (np.mgrid[-count:count, :count] + 0.5) * (_PANORAMA_EXTENT / count)
        square = u * u + v * v
        directions = (np.stack([square - 1, 2 * u, 2 * v]) / (1 + square)).reshape(3, -1).T
        occluder = scene.get_occluder(self._space.prior_mean[Parameter.COLUMN_RADIUS])
        panoramas = []
        for r in self.radii:
            for z in self.heights:
                matrix = compute_path_lengths(trace_rays((r, 0, z), directions, occluder), grid)
                radiance = (matrix @ fields.astype(np.float32)).reshape(*u.shape, -1)
                radiance = cv2.GaussianBlur(radiance / np.float32(a), (0, 0), 0.8)
                panoramas.append(np.log(radiance + np.float32(_LOG_FLOOR)))
        return np.array(panoramas)

    def set_resolution(self, pixel_count: int) -> None:
        width, height = size = self._scene.scale_image_size(pixel_count)
        frames = [self._scene.frames[int(index)].image for index in self._frame_indices]
        images = np.stack([cv2.resize(f, size, interpolation=cv2.INTER_AREA) for f in frames], -1)
        images = images - images.min(axis=(0, 1))
        logarithms = np.log(images + _LOG_FLOOR * images.mean(axis=(0, 1)) + 1e-6).astype(
            np.float32
        )
        frame_width, frame_height = self._scene.image_size
        rows, columns = np.mgrid[:height, :width] + 0.5
        offsets = [columns / width - 0.5, (rows / height - 0.5) * frame_height / frame_width]
        self._offsets = np.reshape(offsets, (2, -1)).astype(np.float32)
        self._softening = np.float32(_GRADIENT_SCALE**2 * _ROUNDS[0][2] / pixel_count)
        mask = np.zeros(logarithms.shape, np.float32)
        mask[:-1, :-1] = 1
        self._mask = mask.ravel()[: -(width + 1) * FRAME_COUNT].copy()
        gradients = np.empty((2, len(self._mask)), np.float32)
        _compute_gradients(logarithms.ravel(), width, self._mask, self._softening, gradients)
        by_frame = gradients.reshape(2, -1, FRAME_COUNT)
        # Static structure, such as the wall's, counts for less than structure that moves.
        by_frame -= 0.5 * by_frame.mean(axis=2, keepdims=True)
        self._gradients = gradients / max(float(np.linalg.norm(gradients)), 1e-12)
        self._width = width

    def compute_scores(self, cameras: np.ndarray) -> np.ndarray:
        """Correlations from -1 to 1 of (n, parameters) cameras that lie on the position grid."""
        radius_index = np.searchsorted(self.radii, cameras[:, Parameter.R])
        height_index = np.searchsorted(self.heights, cameras[:, Parameter.Z])
        positions = radius_index * len(self.heights) + height_index
        # Scoring by position keeps one panorama in the cache.
        order = np.argsort(positions, kind='stable')
        scores = np.empty(len(cameras))
        as_fisheye = PINHOLE_AS_FISHEYE_K1 if self._space.lens_model == 'fisheye' else 0.0
        lenses = np.column_stack(
            [
                cameras[:, Parameter.FOCAL_LENGTH : Parameter.K1],
                as_fisheye - cameras[:, Parameter.K1],
            ]
        )
        scores[order] = _score_cameras(
            self._panoramas,
            positions[order],
            _compute_rotations(cameras, self._space.mirrored)[order].astype(np.float32),
            lenses[order].astype(np.float32),
            self._offsets,
            self._width,
            self._mask,
            self._softening,
            self._gradients,
        )
        return scores


def _compute_rotations(cameras: np.ndarray, mirrored: bool) -> np.ndarray:
    """(n, 3, 3): the image's right, down and forward axes in world coordinates, as rows."""
    angles = np.radians(cameras[:, Parameter.YAW_DEG : Parameter.FOCAL_LENGTH]).T
    (cos_yaw, cos_pitch, cos_roll), (sin_yaw, sin_pitch, sin_roll) = np.cos(angles), np.sin(angles)
    forward = np.array([-cos_yaw * cos_pitch, sin_yaw * cos_pitch, sin_pitch])
    level_right = np.array([sin_yaw, cos_yaw, np.zeros_like(cos_yaw)])
    level_down = np.array([-cos_yaw * sin_pitch, sin_yaw * sin_pitch, -cos_pitch])
    right = cos_roll * level_right + sin_roll * level_down
    down = cos_roll * level_down - sin_roll * level_right
    return np.array([-right if mirrored else right, down, forward]).transpose(2, 0, 1)


@numba.njit(cache=True, nogil=True, fastmath=True, error_model='numpy')
def _compute_gradients(
    images: np.ndarray, width: int, mask: np.ndarray, softening: np.float32, gradients: np.ndarray
) -> None:
    """Diagonal differences of flat (pixels, FRAME_COUNT) images, with strong ones set to norm 1."""
    right, below = images[FRAME_COUNT:], images[width * FRAME_COUNT :]
    diagonal = below[FRAME_COUNT:]
    first_gradients, second_gradients = gradients[0], gradients[1]
    for index in range(len(mask)):
        first, second = diagonal[index] - images[index], below[index] - right[index]
        scale = mask[index] / np.sqrt(first * first + second * second + softening)
        first_gradients[index], second_gradients[index] = first * scale, second * scale


@numba.njit(cache=True, nogil=True, fastmath=True, error_model='numpy')
def _score_cameras(
    panoramas: np.ndarray,
    positions: np.ndarray,
    rotations: np.ndarray,
    lenses: np.ndarray,
    offsets: np.ndarray,
    width: int,
    mask: np.ndarray,
    softening: np.float32,
    expected: np.ndarray,
) -> np.ndarray:
    """`lenses` holds the focal length, the principal point and a barrel coefficient b.

    A pixel at radius p looks along (x, y, 1 - b p^2 - b^2 p^4 / 5). That needs no iteration, is a
    pinhole at b = 0, and is within a degree of an equidistant fisheye at b = 1/3.
    """
    one, count = np.float32(1), np.float32(_PANORAMA_COLUMN_COUNT)
    scale = np.float32(_PANORAMA_COLUMN_COUNT / _PANORAMA_EXTENT)
    pixel_count = offsets.shape[1]
    indices = np.empty(pixel_count, np.uint32)
    images = np.empty(pixel_count * FRAME_COUNT, np.float32)
    gradients = np.empty_like(expected)
    flat_gradients, flat_expected = gradients.ravel(), expected.ravel()
    offsets_x, offsets_y = offsets[0], offsets[1]
    scores = np.empty(len(positions))
    for camera in range(len(positions)):
        (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = rotations[camera]
        focal_length, centre_x, centre_y, barrel = lenses[camera]
        for pixel in range(pixel_count):
            x = (offsets_x[pixel] - centre_x) / focal_length
            y = (offsets_y[pixel] - centre_y) / focal_length
            square = x * x + y * y
            z = one - barrel * square * (one + np.float32(0.2) * barrel * square)
            factor = scale / (
                np.sqrt(square + z * z) - (x * xx + y * yx + z * zx) + np.float32(1e-6)
            )
            column = min(abs(x * xy + y * yy + z * zy) * factor, count - one)
            row = min(
                max((x * xz + y * yz + z * zz) * factor + count, one - one), count + count - one
            )
            indices[pixel] = (
                np.int32(row) * _PANORAMA_COLUMN_COUNT + np.int32(column)
            ) * FRAME_COUNT
        panorama = panoramas[positions[camera]].ravel()
        for pixel in range(pixel_count):
            start = np.uint64(indices[pixel])
            for frame in range(FRAME_COUNT):
                images[np.uint64(pixel * FRAME_COUNT + frame)] = panorama[start + np.uint64(frame)]
        _compute_gradients(images, width, mask, softening, gradients)
        product = norm = np.float32(0)
        for index in range(len(flat_gradients)):
            product += flat_gradients[index] * flat_expected[index]
            norm += flat_gradients[index] * flat_gradients[index]
        scores[camera] = product / math.sqrt(norm + 1e-3 * len(mask))
    return scores


def search_cameras(scene: Scene, space: ParameterSpace, count: int) -> np.ndarray:
    """Up to `count` distinct parameter vectors, in descending order of their score."""
    rng = np.random.default_rng(0)
    scorer = _Scorer(scene, space)
    scorer.set_resolution(_ROUNDS[0][2])
    cameras = _sample_cameras(scorer, space, rng)
    scores = scorer.compute_scores(cameras)
    for candidate_count, mutation_count, pixel_count, step_size in _ROUNDS:
        cameras = _select_distinct(cameras, scores, candidate_count)
        scorer.set_resolution(pixel_count)
        scores = scorer.compute_scores(cameras)
        for step in step_size * np.geomspace(1, 0.25, mutation_count):
            mutants = _mutate_cameras(cameras, step, scorer, space, rng)
            mutant_scores = scorer.compute_scores(mutants)
            is_better = mutant_scores > scores
            cameras[is_better], scores[is_better] = mutants[is_better], mutant_scores[is_better]
    return _select_distinct(cameras, scores, count)


def _sample_cameras(scorer: _Scorer, space: ParameterSpace, rng: np.random.Generator) -> np.ndarray:
    count = _RANDOM_SAMPLE_COUNT
    cameras = np.tile(space.prior_mean, (count, 1))

    def sample_uniform(parameter: Parameter, low: float, high: float) -> np.ndarray:
        if math.isfinite(space.prior_sigma[parameter]) and parameter != Parameter.K1:
            low, high = space.lower[parameter], space.upper[parameter]
        return rng.uniform(low, high, count)

    cameras[:, Parameter.R] = rng.choice(scorer.radii, count)
    cameras[:, Parameter.Z] = rng.choice(scorer.heights, count)
    cameras[:, Parameter.YAW_DEG] = sample_uniform(Parameter.YAW_DEG, -65, 65)
    cameras[:, Parameter.ROLL_DEG] = sample_uniform(Parameter.ROLL_DEG, -180, 180)
    # Cameras mostly point towards the plasma's midplane.
    offsets = np.median(scorer.heights) - cameras[:, Parameter.Z]
    to_midplane = np.degrees(np.arctan2(offsets, cameras[:, Parameter.R]))
    cameras[:, Parameter.PITCH_DEG] = rng.normal(to_midplane, 15)
    min_log_focal, max_log_focal = np.log(_FOCAL_LENGTH_RANGE)
    cameras[:, Parameter.FOCAL_LENGTH] = np.exp(rng.uniform(min_log_focal, max_log_focal, count))
    min_k1, max_k1 = (-0.05, 0.33) if space.lens_model == 'fisheye' else (-0.2, 0.0)
    cameras[:, Parameter.K1] = rng.uniform(min_k1, max_k1, count)
    return space.clip_to_bounds(cameras)


def _mutate_cameras(
    cameras: np.ndarray,
    step: float,
    scorer: _Scorer,
    space: ParameterSpace,
    rng: np.random.Generator,
) -> np.ndarray:
    count = len(cameras)
    mutants = cameras.copy()
    for parameter, grid in ((Parameter.R, scorer.radii), (Parameter.Z, scorer.heights)):
        moves = rng.choice([-1, 0, 1], count, p=[0.1, 0.8, 0.1])
        indices = np.searchsorted(grid, cameras[:, parameter]) + moves
        mutants[:, parameter] = grid[indices.clip(0, len(grid) - 1)]
    _keep_aim(cameras, mutants)
    noise = step * rng.normal(size=(5, count)) * (rng.random((5, count)) < 0.6)
    angle_step = 2.5 / cameras[:, Parameter.FOCAL_LENGTH]
    mutants[:, Parameter.YAW_DEG] += angle_step * noise[0]
    mutants[:, Parameter.PITCH_DEG] += angle_step * noise[1]
    mutants[:, Parameter.ROLL_DEG] += 8 * noise[2]
    mutants[:, Parameter.FOCAL_LENGTH] *= np.exp(0.1 * noise[3])
    mutants[:, Parameter.K1] += 0.1 * noise[4]
    return space.clip_to_bounds(mutants)


def _keep_aim(cameras: np.ndarray, moved: np.ndarray) -> None:
    """Turns and zooms the `moved` cameras so that each images the same tangency point."""
    r, z, yaw, pitch = cameras[:, :4].T
    yaw, pitch = np.radians(yaw), np.radians(pitch)
    new_yaw = np.arcsin((r * np.sin(yaw) / moved[:, Parameter.R]).clip(-0.97, 0.97))
    new_yaw = np.where(moved[:, Parameter.R] == r, yaw, new_yaw)
    distance = r * np.maximum(np.cos(yaw), 0.2)
    new_distance = moved[:, Parameter.R] * np.maximum(np.cos(new_yaw), 0.2)
    rise = z + distance * np.tan(pitch) - moved[:, Parameter.Z]
    moved[:, Parameter.YAW_DEG] = np.degrees(new_yaw)
    moved[:, Parameter.PITCH_DEG] = np.degrees(np.arctan2(rise, new_distance))
    moved[:, Parameter.FOCAL_LENGTH] *= new_distance / distance


def _select_distinct(cameras: np.ndarray, scores: np.ndarray, count: int) -> np.ndarray:
    """The best cameras, without any that is close to a better one."""
    ranked = cameras[np.argsort(-scores)[: 4 * count + 200]]
    r, _, yaw, pitch, roll, focal_length = ranked[:, :6].T
    yaw, roll = np.radians(yaw), np.radians(roll)
    distance = r * np.maximum(np.cos(yaw), 0.2)
    # In these coordinates a distance of 1 is a clearly different image.
    features = np.column_stack(
        [
            np.radians(pitch) * focal_length / 0.15,
            yaw * focal_length / 0.12,
            np.log(focal_length / distance) / 0.25,
            np.cos(roll) / 0.3,
            np.sin(roll) / 0.3,
        ]
    )
    is_available = np.ones(len(ranked), bool)
    selected: list[int] = []
    for index in range(len(ranked)):
        if is_available[index] and len(selected) < count:
            selected.append(index)
            is_available &= np.square(features - features[index]).sum(axis=1) > 1
    return ranked[selected]
