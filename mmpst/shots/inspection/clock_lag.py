"""How far the camera's clock is ahead of the labels', from when light and current begin and end.

Each start and end of a plasma bounds the lag to within a frame period. Frames fall differently in
each shot, so many shots bound it more tightly than one frame period.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mmpst.shots.folder import Shot
from mmpst.shots.inspection.frame_statistics import FrameStatistics

# Fractions of the brightness range: above a dark frame, and above the darkest of unknown frames.
_LIGHT_FRACTION, _CERTAIN_LIGHT_FRACTION = 0.01, 0.05
_MIN_RANGE_FRACTION = 0.1
# Fractions of the peak current.
_ZERO_CURRENT, _LOW_CURRENT, _HIGH_CURRENT, _MAX_RAMP_CURRENT = 0.01, 0.05, 0.2, 0.8


class Bounds(NamedTuple):
    """In seconds; infinite where there is no evidence."""

    low: float = -math.inf
    high: float = math.inf

    @property
    def min_magnitude(self) -> float:
        return max(self.low, -self.high, 0)

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.high - self.low)

    @property
    def centre(self) -> float:
        return (self.low + self.high) / 2


class ShotLag(NamedTuple):
    start: Bounds = Bounds()
    end: Bounds = Bounds()


def bound_shot_lag(shot: Shot, statistics: FrameStatistics) -> ShotLag:
    if shot.labels is None or (np.abs(shot.labels.ip_a) > 0).sum() < 3:
        return ShotLag()
    has_current = np.isfinite(shot.labels.ip_a)
    label_time_s, current = shot.labels.time_s[has_current], np.abs(shot.labels.ip_a[has_current])
    edges = []
    # With time reversed, the end of the discharge is an onset.
    for sign, is_dark in zip((1, -1), statistics.dark_ends, strict=True):
        light = _bound_light_onset(
            sign * shot.time_s[::sign], statistics.brightness[::sign], is_dark
        )
        onset = _bound_current_onset(sign * label_time_s[::sign], current[::sign] / current.max())
        edges.append(
            Bounds(*sorted(sign * np.array([light.low - onset.high, light.high - onset.low])))
        )
    return ShotLag(*edges)


def combine_shot_lags(lags: Sequence[ShotLag]) -> Bounds:
    """The lags that the shots allow.

    A glow before or after the current moves one edge, and a faint plasma moves the two in opposite
    directions. Only a lag moves both alike, so where they disagree, the result spans both.
    """
    edges = [_intersect_bounds(edge) for edge in zip(*lags, strict=True)]
    low, high = max(edge.low for edge in edges), min(edge.high for edge in edges)
    if low <= high:
        return Bounds(low, high)
    finite = [bound for edge in edges for bound in edge if math.isfinite(bound)]
    return Bounds(min(finite), max(finite))


def _intersect_bounds(bounds: Sequence[Bounds]) -> Bounds:
    low = _get_robust_maximum([item.low for item in bounds])
    high = -_get_robust_maximum([-item.high for item in bounds])
    return Bounds(min(low, high), max(low, high))


def _get_robust_maximum(values: list[float]) -> float:
    """Of the finite values, less a tenth of them, which may be of faulty shots."""
    finite = sorted(filter(math.isfinite, values), reverse=True)
    return finite[(len(finite) + 7) // 10] if finite else -math.inf


def _bound_light_onset(time_s: np.ndarray, brightness: np.ndarray, starts_dark: bool) -> Bounds:
    bright_level = np.quantile(brightness, 0.9)
    rise = bright_level - brightness.min()
    if not rise > _MIN_RANGE_FRACTION * bright_level:
        return Bounds()
    threshold = brightness.min() + _CERTAIN_LIGHT_FRACTION * rise
    starts_dark = starts_dark and brightness[0] < threshold
    if starts_dark:
        threshold = brightness[0] + _LIGHT_FRACTION * rise
    # Light must last, unlike noise or the flash of a trigger.
    is_lit = brightness > threshold
    is_lit[:-1] &= is_lit[1:]
    if not is_lit.any():
        return Bounds()
    index = int(is_lit.argmax())
    return Bounds(time_s[index - 1] if starts_dark else -math.inf, time_s[index])


def _bound_current_onset(time_s: np.ndarray, current: np.ndarray) -> Bounds:
    """Extrapolates the early rise of `current`, a fraction of its peak, to zero."""
    first, second = (
        int((current >= _LOW_CURRENT).argmax()),
        int((current >= _HIGH_CURRENT).argmax()),
    )
    if not first:  # The labels start later. A plasma may be too faint to see at a low current.
        return Bounds(high=time_s[second])
    zero_indices = np.flatnonzero(current[:first] < _ZERO_CURRENT)
    second = min(max(second, first + 1), len(current) - 1)
    if not current[first] < current[second] < _MAX_RAMP_CURRENT:
        # The rise is not resolved, as in a disruption.
        return Bounds(time_s[zero_indices[-1]] if zero_indices.size else -math.inf, time_s[first])
    slope = (current[second] - current[first]) / (time_s[second] - time_s[first])
    onset_s = time_s[first] - current[first] / slope
    if not zero_indices.size:
        return Bounds(onset_s, onset_s)
    # A later zero is the foot of a steeper rise, or else the fill value of a failed fit.
    last_zero = zero_indices[-1]
    return Bounds(onset_s, max(onset_s, time_s[last_zero] - current[last_zero] / slope))
