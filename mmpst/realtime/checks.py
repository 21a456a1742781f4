"""The quality checks: whether a prediction may be used, and if not, why."""

import math
from collections.abc import Iterable
from enum import StrEnum

import msgspec
import numba
import numpy as np

from mmpst.camera.stacking import compare_frame_period
from mmpst.plasma.boundary_targets import TOPOLOGIES, get_presence_mask
from mmpst.plasma.card import DataCard
from mmpst.plasma.targets import SHAPE_SLICE, SHAPE_TARGETS
from mmpst.realtime.boundary_layout import BoundaryLayout
from mmpst.realtime.graph import IN_DISTRIBUTION_THRESHOLD, OutputLayout
from mmpst.realtime.image_history import (
    BLOCK_COUNT,
    BLOCKS_PER_AXIS,
    HISTORY_LENGTH,
    compute_block_hash,
    contains_image,
    create_image_history,
)
from mmpst.realtime.motion.alignment import WallModel
from mmpst.realtime.motion.tracker import WallState, WallTracker

_SATURATION_LEVEL = np.float32(0.97)
_OVERFLOW_LEVEL = np.float32(1.0001)  # Full scale, plus the rounding of `reduce`.
_RANGE_MARGIN = 0.1
# One of 128 coordinates leaves its training range far more often than one of six parameters, and
# a limited plasma's gap has almost no range. So these fractions of the range and of a are added.
_BOUNDARY_RANGE_MARGIN = 0.25
_BOUNDARY_MINOR_RADIUS_MARGIN = 0.1
_EXPOSURE_MARGIN = 1.5
_SIGMA_MARGIN = 1.15
_SIGMA_QUANTILE = 0.99
_EPSILON = 1e-9


class Quality(StrEnum):
    GOOD = 'good'
    NO_PLASMA = 'no_plasma'
    SATURATED = 'saturated'
    FROZEN = 'frozen'
    UNFAMILIAR = 'unfamiliar'
    OUT_OF_RANGE = 'out_of_range'
    TOO_UNCERTAIN = 'too_uncertain'
    CAMERA_MOVED = 'camera_moved'
    # Only from the service and its readers:
    LATE = 'late'
    IDLE = 'idle'
    NO_CAMERA = 'no_camera'
    STOPPED = 'stopped'
    STALE = 'stale'
    REPLAY = 'replay'


GOOD = Quality.GOOD  # Looking up a member on its enum is slow.
_OUTPUT_QUALITIES = (GOOD, Quality.UNFAMILIAR, Quality.OUT_OF_RANGE, Quality.TOO_UNCERTAIN)
_GOOD_INDEX, _UNFAMILIAR_INDEX, _OUT_OF_RANGE_INDEX, _TOO_UNCERTAIN_INDEX = range(4)


class QualityThresholds(msgspec.Struct, frozen=True):
    min_contrast: float
    """Between the brightest and the darkest of 8x8 blocks, as a fraction of full scale."""
    max_saturated_fraction: float
    """The fraction of the reduced frame's values that may be at full scale."""
    sigma_limits: tuple[float, ...]
    """A prediction is too uncertain if sigma / limit averages over 1 in any group of sigmas."""

    @classmethod
    def from_outputs(
        cls, images: Iterable[np.ndarray], outputs: np.ndarray, card: DataCard
    ) -> QualityThresholds:
        """Thresholds with a margin around the statistics of valid frames.

        Args:
            images: Reduced frames of a plasma, as float32 of shape (3, size, size).
            outputs: The network's output for such frames, one row each.
        """
        layout, boundary = OutputLayout(card.target_list), BoundaryLayout.from_card(card)
        sigmas = outputs[:, layout.sigmas].astype(float)
        sigma_limits = _fit_sigma_limits(sigmas, boundary)
        if boundary:
            is_present = get_presence_mask(layout.targets, outputs[:, layout.values])
            _fit_boundary_sigma_limits(
                sigma_limits, np.ma.array(sigmas, mask=~is_present), boundary
            )
        hashes = np.empty(BLOCK_COUNT, np.uint16)
        statistics = np.array([_measure_image(image, hashes) for image in images])
        contrasts, saturated_fractions = statistics.T[:2]
        highest_fraction = np.quantile(saturated_fractions, 0.995)
        max_fraction = max(0.25, min(2 * highest_fraction, (1 + highest_fraction) / 2))
        min_contrast = 0.7 * np.quantile(contrasts, 0.005)
        return cls(float(min_contrast), float(max_fraction), tuple(sigma_limits.tolist()))


def _list_value_groups(value_count: int, boundary: BoundaryLayout | None) -> list[slice]:
    """The shape parameters are averaged alone, so that extra targets cannot dilute them."""
    extra_start = boundary.all_targets.stop if boundary else SHAPE_SLICE.stop
    if extra_start == value_count:
        return [SHAPE_SLICE]
    return [SHAPE_SLICE, slice(extra_start, value_count)]


def _list_boundary_groups(boundary: BoundaryLayout) -> list[slice]:
    """The points are first. They are averaged alone, so that they cannot dilute the others."""
    return [boundary.points, boundary.x_points, *([boundary.gaps] if boundary.gap_names else [])]


def _fit_sigma_limits(sigmas: np.ndarray, boundary: BoundaryLayout | None) -> np.ndarray:
    """The limits of the shape parameters and the extra targets; medians for the others."""
    limits = np.median(sigmas, axis=0) + _EPSILON
    for group in _list_value_groups(sigmas.shape[1], boundary):
        mean_ratios = (sigmas[:, group] / limits[group]).mean(axis=1)
        limits[group] *= _SIGMA_MARGIN * (np.quantile(mean_ratios, _SIGMA_QUANTILE) + _EPSILON)
    return limits


def _fit_boundary_sigma_limits(
    limits: np.ndarray, sigmas: np.ma.MaskedArray, boundary: BoundaryLayout
) -> None:
    """Updates `limits` so that the boundary's groups together flag as few frames as one group.

    `sigmas` is masked where an X-point is inactive.
    """
    # An X-point that no frame has gets the largest median of the points.
    medians = np.ma.median(sigmas, axis=0).filled(limits[boundary.points].max()) + _EPSILON
    groups = _list_boundary_groups(boundary)
    ratios = np.array([(sigmas[:, g] / medians[g]).mean(axis=1).filled(0) for g in groups])
    scales = np.quantile(ratios, _SIGMA_QUANTILE, axis=1)
    # With few diverted frames the X-points' quantile is too low, and the points' is a floor.
    scales = np.maximum(scales, scales[0]) + _EPSILON
    joint_scale = np.quantile((ratios / scales[:, None]).max(axis=0), _SIGMA_QUANTILE) + _EPSILON
    for group, scale in zip(groups, scales, strict=True):
        limits[group] = _SIGMA_MARGIN * joint_scale * scale * medians[group]


def _build_value_bounds(card: DataCard, boundary: BoundaryLayout | None) -> np.ndarray:
    """The inclusive lower and upper bounds, of shape (topologies, 2, values)."""
    targets = card.target_list
    label_range = np.subtract(card.label_max, card.label_min)
    margin = _RANGE_MARGIN * label_range + 1e-4
    if card.coverage == 'interior':
        # A network reads a plasma beyond its training range as one at the edge of that range.
        margin[SHAPE_SLICE] -= 2 * _RANGE_MARGIN * label_range[SHAPE_SLICE]
    if boundary:
        minor_radius = card.label_mean[SHAPE_TARGETS.slices['a'].start]
        margin[boundary.all_targets] = (
            _BOUNDARY_RANGE_MARGIN * label_range[boundary.all_targets]
            + _BOUNDARY_MINOR_RADIUS_MARGIN * minor_radius
        )
        margin[boundary.topology] = math.inf
    lower = np.maximum(card.label_min - margin, targets.valid_min)
    upper = np.minimum(card.label_max + margin, targets.valid_max)
    if boundary is None:
        return np.array([[lower, upper]])
    bounds = np.where(boundary.presence_masks[:, None], [lower, upper], [[-math.inf], [math.inf]])
    for index in range(len(TOPOLOGIES)):
        if not card.label_max[boundary.topology][index]:  # No training frame had this topology.
            bounds[index, 0] = math.inf
    return bounds


def _build_sigma_weights(
    sigma_limits: tuple[float, ...], boundary: BoundaryLayout | None
) -> np.ndarray:
    """(topologies, groups, values). A row times the sigmas is a group's mean of sigma / limit."""
    value_count = len(sigma_limits)
    groups = _list_value_groups(value_count, boundary)
    is_present = np.ones((1, value_count), bool)
    if boundary:
        groups += _list_boundary_groups(boundary)
        is_present = boundary.presence_masks
    is_member = np.zeros((len(is_present), len(groups), value_count), bool)
    for index, group in enumerate(groups):
        is_member[:, index, group] = is_present[:, group]
    return is_member / np.maximum(is_member.sum(axis=2, keepdims=True), 1) / sigma_limits


@numba.njit(cache=True, fastmath={'reassoc'})
def _classify_output(
    output: np.ndarray, topology_start: int, bounds: np.ndarray, weights: np.ndarray
) -> int:
    """Returns an index into _OUTPUT_QUALITIES. `output` has the columns of OutputLayout."""
    topology_count, group_count, value_count = weights.shape
    if len(output) != 2 * value_count + 1:
        raise ValueError('`output` does not have the size of the output layout.')
    total = 0.0
    for index in range(len(output)):
        total += output[index]
    if not math.isfinite(total):
        return _TOO_UNCERTAIN_INDEX
    if output[-1] < IN_DISTRIBUTION_THRESHOLD:
        return _UNFAMILIAR_INDEX
    topology = 0
    for index in range(1, topology_count):
        if output[topology_start + index] > output[topology_start + topology]:
            topology = index
    for index in range(value_count):
        if not bounds[topology, 0, index] <= output[index] <= bounds[topology, 1, index]:
            return _OUT_OF_RANGE_INDEX
    sigmas = output[value_count:]
    for group in range(group_count):
        mean_ratio = 0.0
        for index in range(value_count):
            mean_ratio += weights[topology, group, index] * sigmas[index]
        if mean_ratio > 1:
            return _TOO_UNCERTAIN_INDEX
    return _GOOD_INDEX


@numba.njit(cache=True, fastmath={'reassoc'}, nogil=True)
def _measure_image(image: np.ndarray, hashes: np.ndarray) -> tuple[float, float, bool, int]:
    """Writes the hash of each block into `hashes`.

    Returns:
        The contrast, the saturated fraction, whether a value exceeds full scale, and the number
        of blocks that are not constant.
    """
    width = image.shape[1]
    block_size = width // BLOCKS_PER_AXIS
    saturated_count = overflow_count = np.int32(0)
    for channel in range(3):
        values = image[channel].ravel()
        for index in range(len(values)):
            saturated_count = np.int32(saturated_count + (values[index] >= _SATURATION_LEVEL))
        # A camera may stamp a counter of any value into its first or last rows.
        margin = width * (block_size // 2)
        values = values[margin:-margin]
        for index in range(len(values)):
            overflow_count = np.int32(overflow_count + (values[index] > _OVERFLOW_LEVEL))
    bits = image.view(np.uint32)
    column_sums, bit_sums = np.empty(width, np.float32), np.empty(width, np.uint32)
    min_sum, max_sum, textured_count = np.float32(np.inf), np.float32(0), 0
    for i in range(BLOCKS_PER_AXIS):
        column_sums[:] = 0
        bit_sums[:] = 0
        for y in range(i * block_size, (i + 1) * block_size):
            for x in range(width):
                column_sums[x] += image[0, y, x] + image[1, y, x] + image[2, y, x]
            for x in range(width):
                bit_sums[x] += bits[0, y, x] + bits[1, y, x] + bits[2, y, x]
        for j in range(BLOCKS_PER_AXIS):
            start = np.uint32(j * block_size)
            block_sum, bit_sum, is_textured = np.float32(0), 0, False
            for x in range(start, np.uint32(start + block_size)):
                block_sum += column_sums[x]
                bit_sum += bit_sums[x]
                is_textured |= abs(column_sums[x] - column_sums[start]) > 1e-6 * column_sums[x]
            min_sum, max_sum = min(min_sum, block_sum), max(max_sum, block_sum)
            hashes[i * BLOCKS_PER_AXIS + j] = compute_block_hash(bit_sum)
            textured_count += is_textured
    contrast = (max_sum - min_sum) / (3 * block_size * block_size)
    return contrast, saturated_count / image.size, bool(overflow_count), textured_count


class QualityChecker:
    """Checks one camera's frames, which must come in order."""

    def __init__(
        self, card: DataCard, thresholds: QualityThresholds, walls: WallModel | None = None
    ) -> None:
        self._wall_tracker = walls and WallTracker(walls)
        self._thresholds = thresholds
        boundary = BoundaryLayout.from_card(card)
        self._topology_start = boundary.topology.start if boundary else 0
        self._value_bounds = _build_value_bounds(card, boundary)
        self._sigma_weights = _build_sigma_weights(thresholds.sigma_limits, boundary)
        self._exposure_range_ms = card.exposure_ms and (
            card.exposure_ms[0] / _EXPOSURE_MARGIN,
            card.exposure_ms[1] * _EXPOSURE_MARGIN,
        )
        self._frame_period_s = card.frame_period_s if card.reduction.stack > 1 else None
        self._hashes = np.zeros(BLOCK_COUNT, np.uint16)
        self._history = create_image_history()
        self.reset()

    def reset(self) -> None:
        """Discards the state of all earlier frames."""
        self.clear_image_history()
        self._overflow_frames_left = 0
        if self._wall_tracker:
            self._wall_tracker.reset()
        self.begin_shot()

    def clear_image_history(self) -> None:
        self._history[:] = 0
        self._next_slot = 0

    def begin_shot(self) -> None:
        self._last_time_s: float | None = None
        self._last_period_sign: int | None = None

    def check_image(
        self, image: np.ndarray, exposure_ms: float | None, time_s: float | None = None
    ) -> Quality:
        """`image` is the newest reduced frame. Only a stacking model needs `time_s`."""
        contrast, saturated_fraction, has_overflow, textured_count = _measure_image(
            image, self._hashes
        )
        # Unconditional, so that a warm-up on a blank frame runs this kernel too.
        is_repeated = contains_image(self._history, self._hashes, textured_count)
        has_wrong_rate = self._frame_period_s is not None and self._update_frame_rate(
            time_s, self._frame_period_s
        )
        if has_overflow:
            # A wrong bit depth shows only in bright frames, but applies to the dim ones too.
            self._overflow_frames_left = HISTORY_LENGTH
        if has_overflow or saturated_fraction > self._thresholds.max_saturated_fraction:
            return Quality.SATURATED
        if contrast <= self._thresholds.min_contrast:
            return Quality.NO_PLASMA
        if is_repeated:
            return Quality.FROZEN
        self._history[:, self._next_slot] = self._hashes
        self._next_slot = (self._next_slot + 1) % HISTORY_LENGTH
        if self._overflow_frames_left:
            self._overflow_frames_left -= 1
            return Quality.SATURATED
        if self._wall_tracker and (state := self._wall_tracker.update_state(image)):
            return Quality.CAMERA_MOVED if state is WallState.DISPLACED else Quality.UNFAMILIAR
        limits = self._exposure_range_ms
        if limits and (exposure_ms is None or not limits[0] <= exposure_ms <= limits[1]):
            return Quality.UNFAMILIAR
        return Quality.UNFAMILIAR if has_wrong_rate else GOOD

    def _update_frame_rate(self, time_s: float | None, period_s: float) -> bool:
        """Whether this step and the last are both too short, or both too long.

        One such step is a pause or jitter, unless it is the first of the shot.
        """
        last_time_s, self._last_time_s = self._last_time_s, time_s
        if time_s is None or last_time_s is None:
            return False
        sign = compare_frame_period(time_s - last_time_s, period_s)
        last_sign, self._last_period_sign = self._last_period_sign, sign
        return sign != 0 and last_sign in (sign, None)

    def check_output(self, output: np.ndarray) -> Quality:
        """`output` is one row of the network's output."""
        return _OUTPUT_QUALITIES[
            _classify_output(output, self._topology_start, self._value_bounds, self._sigma_weights)
        ]
