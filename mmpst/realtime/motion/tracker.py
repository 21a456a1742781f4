"""Follows the camera's motion from frame to frame."""

from enum import IntEnum

import numba
import numpy as np

from mmpst.realtime.motion.alignment import (
    MAX_LINEAR_STEP_PX,
    Alignment,
    WallModel,
    estimate_motion,
    measure_displacement,
)
from mmpst.realtime.motion.reference import IMAGE_AXES
from mmpst.realtime.motion.texture import allocate_planes, compute_texture

_LIFT_INDEX, _LIFT_SIGMAS = len(IMAGE_AXES), 3.5
_AVERAGED_FRAMES = 8
# After this many frames the linearisation is moved to the average, if that is further away.
_RECENTRING_INTERVAL, _MAX_OFFSET_PX = 256, 0.15
# One frame's estimate is noisier than the average, so it alone must exceed the limits by more.
_SINGLE_FRAME_MARGIN = 1.1
_MAX_SEARCH_INTERVAL, _SUDDEN_DROP_RATIO = 256, 0.5
# A search over hundreds of motions finds some correlation even in noise.
_MIN_SEARCH_GAIN, _REACQUISITION_MARGIN = 1.3, 1.5


class WallState(IntEnum):
    ALIGNED = 0
    DISPLACED = 1
    UNRECOGNISED = 2


@numba.njit(cache=True, nogil=True)
def compute_limit_ratio(motion: np.ndarray, limits: np.ndarray, lift_sigma: float) -> float:
    """Above 1 outside the ellipsoid of IMAGE_AXES, or for a significant lift beyond its limit."""
    square = 0.0
    for axis in range(_LIFT_INDEX):
        square += (motion[axis] / limits[axis]) ** 2
    if len(limits) > _LIFT_INDEX:
        lift_limit = max(limits[_LIFT_INDEX], _LIFT_SIGMAS * lift_sigma)
        square = max(square, (motion[_LIFT_INDEX] / lift_limit) ** 2)
    return np.sqrt(square)


@numba.njit(cache=True, nogil=True)
def _update_average(
    average: np.ndarray,
    total_weight: float,
    motion: np.ndarray,
    correlation: float,
    limits: np.ndarray,
    lift_noise: float,
) -> tuple[float, bool]:
    """Returns the new total weight, and whether the motion exceeds `limits`.

    The noise of `motion` is inversely proportional to `correlation`.
    """
    total_weight = (1 - 1 / _AVERAGED_FRAMES) * total_weight + correlation**2
    for axis in range(len(average)):
        average[axis] += correlation**2 / total_weight * (motion[axis] - average[axis])
    return total_weight, (
        compute_limit_ratio(average, limits, lift_noise / np.sqrt(total_weight)) > 1
        or compute_limit_ratio(motion, limits, lift_noise / correlation) > _SINGLE_FRAME_MARGIN
    )


class WallTracker:
    """While the camera is at rest, a frame costs one filter and a few dot products.

    Attributes:
        motion: The latest estimate, from one frame.
        correlation: Of the latest frame with the reference.
    """

    def __init__(self, model: WallModel) -> None:
        self._model, reference = model, model.reference
        self._contrast, self._limits = float(reference.contrast), reference.limits
        self._lift_noise = float(reference.lift_noise)
        self._min_correlation, self._search_correlation = reference.correlation_thresholds.tolist()
        self._planes = allocate_planes(len(reference.template))
        self._texture = np.zeros(reference.template.size, np.float32)
        self.reset()
        # Compiles and loads every kernel, so that no frame waits for that.
        self.update_state(np.zeros((3, *reference.template.shape), np.float32))
        self._update_verdict(1.0)
        self._recentre_linearisation()
        self.reset()

    def reset(self) -> None:
        self._linearisation = self._model.identity
        self.motion, self._average = np.zeros((2, len(self._linearisation.origin)))
        self.correlation = self._recent_correlation = self._total_weight = 0.0
        self._frame_count = self._frames_until_search = self._search_interval = 0
        self._is_displaced = self._is_lost = False

    def update_state(self, image: np.ndarray) -> WallState:
        """`image` is the newest reduced frame."""
        model, texture = self._model, self._texture
        compute_texture(image, self._contrast, self._planes, texture)
        self.correlation, step_px = estimate_motion(
            texture, *self._linearisation, model.metric, self.motion
        )
        if step_px > MAX_LINEAR_STEP_PX and self.correlation >= self._min_correlation:
            self._accept_alignment(model.refine_motion(texture, self.motion), self.correlation)
        has_dropped = self.correlation < _SUDDEN_DROP_RATIO * self._recent_correlation
        if has_dropped and not self._is_lost:
            self._frames_until_search = self._search_interval = 0
        self._frames_until_search -= 1
        if self._frames_until_search < 0 and self.correlation < self._search_correlation:
            self._search_motion()
        self._recent_correlation += (self.correlation - self._recent_correlation) / _AVERAGED_FRAMES
        margin = _REACQUISITION_MARGIN if self._is_lost else 1
        self._is_lost = not self.correlation >= margin * self._min_correlation
        if not self._is_lost:
            self._frame_count += 1
            self._update_verdict(self.correlation)
            if self._frame_count % _RECENTRING_INTERVAL == _AVERAGED_FRAMES:
                self._recentre_linearisation()
        if self._is_displaced:
            return WallState.DISPLACED
        return WallState.UNRECOGNISED if self._is_lost else WallState.ALIGNED

    def _update_verdict(self, correlation: float) -> None:
        self._total_weight, self._is_displaced = _update_average(
            self._average,
            self._total_weight,
            self.motion,
            correlation,
            self._limits,
            self._lift_noise,
        )

    def _recentre_linearisation(self) -> None:
        offset = self._average - self._linearisation.origin
        if measure_displacement(offset, self._model.metric) > _MAX_OFFSET_PX:
            self._linearisation = self._model.linearise_at(self._average.copy())

    def _search_motion(self) -> None:
        """Backs off exponentially, since dim frames have a low correlation at any motion."""
        self._frames_until_search = self._search_interval
        self._search_interval = min(2 * self._search_interval + 1, _MAX_SEARCH_INTERVAL)
        required = max(
            _MIN_SEARCH_GAIN * self.correlation, _REACQUISITION_MARGIN * self._min_correlation
        )
        self._accept_alignment(self._model.search_motion(self._texture), required)

    def _accept_alignment(self, alignment: Alignment, min_correlation: float) -> None:
        if alignment.correlation > min_correlation:
            self._linearisation, self.motion, self.correlation = alignment
            self._frame_count, self._total_weight = 0, 0.0  # The average is of an earlier pose.
