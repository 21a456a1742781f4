"""The number that the camera gave each stored frame, from timestamps that show dropped frames."""

import numpy as np

_MAX_JITTER_PERIODS, _MAX_ROUNDING_PERIODS = 0.25, 0.35
_MIN_CONSECUTIVE_FRACTION = 0.25


def infer_frame_numbers(
    time_s: np.ndarray, resolution_s: float = 0.0, nominal_period_s: float | None = None
) -> np.ndarray | None:
    """Counted from 0, in frame periods. None if the times are not multiples of one period.

    Args:
        time_s: On any clock, such as that of playback.
        resolution_s: The unit to which the container rounded the times.
        nominal_period_s: The period that the container states.
    """
    elapsed_s, steps_s = time_s - time_s[0], np.diff(time_s)
    consecutive = np.arange(len(time_s))
    if not np.isfinite(time_s).all():
        return None
    if len(time_s) < 3 or np.ptp(steps_s) < 1e-9:
        return consecutive
    # Rounding can vary the steps by one unit. With steps of one unit, so can a dropped frame.
    tolerance_s = 0.999 * resolution_s
    is_rounding_distinct = steps_s.min() > 1.5 * resolution_s
    for period_s in (nominal_period_s, steps_s.mean() if is_rounding_distinct else None):
        if period_s and np.abs(elapsed_s - consecutive * period_s).max() < tolerance_s:
            return consecutive
    if nominal_period_s:
        numbers = np.rint(elapsed_s / nominal_period_s)
        errors_s = np.abs(elapsed_s - numbers * nominal_period_s)
        if errors_s.max() < tolerance_s and _is_plausible(np.diff(numbers)):
            return numbers.astype(np.int64)
    if not is_rounding_distinct and steps_s.max() < 2.5 * resolution_s:
        return None
    # Each step is rounded on its own, so that a drifting clock does not accumulate an error.
    for period_s in (np.median(steps_s), steps_s.min()):
        if period_s > 0:
            counts = np.rint(steps_s / period_s)
            jitter = np.abs(steps_s / period_s - counts).max()
            rounding = min(1.001 * resolution_s / period_s, _MAX_ROUNDING_PERIODS)
            if jitter <= max(_MAX_JITTER_PERIODS, rounding) and _is_plausible(counts):
                return np.cumsum([0, *counts], dtype=np.int64)
    return None


def _is_plausible(period_counts: np.ndarray) -> bool:
    """Any steps are multiples of a period that is short enough, so many must be a single one."""
    is_increasing = period_counts.min() >= 1
    return bool(is_increasing and np.mean(period_counts == 1) >= _MIN_CONSECUTIVE_FRACTION)
