"""Checks of a shot's frame times and label times."""

from collections.abc import Mapping

import numpy as np

from mmpst.errors import InputError
from mmpst.files import PathLike

TIME_DECIMALS = 9
# A time base in milliseconds spans about 1000 times as much as one in seconds.
_MIN_SPAN_RATIO, _MAX_SPAN_RATIO = 150, 7000
_LONG_SPAN_S, _COARSE_STEP_S = 100, 0.1


def check_frame_times(
    source: PathLike, time_s: np.ndarray, exposure_ms: np.ndarray, frame_count: int
) -> None:
    if len(time_s) != frame_count:
        raise InputError(
            f'{source}: has {len(time_s)} rows for {frame_count} frames; give one for each frame.'
        )
    is_increasing = np.isfinite(time_s) & (np.diff(time_s, prepend=-np.inf) > 0)
    if not is_increasing.all():
        raise InputError(
            f'{source}: time_s is missing or does not increase at frame {is_increasing.argmin()}; '
            'give each frame its own time, in order and at least 1 ns apart.'
        )
    is_invalid = (exposure_ms <= 0) | np.isinf(exposure_ms)
    if is_invalid.any():
        raise InputError(
            f'{source}: exposure_ms is {exposure_ms[is_invalid][0]:g} at frame '
            f'{is_invalid.argmax()}; give a positive time, or leave the cell empty.'
        )


def find_millisecond_time_base(time_bases: Mapping[str, np.ndarray]) -> str | None:
    """The name of a time base of one shot whose values look like milliseconds, if any."""
    spans = {name: np.ptp(time_s) for name, time_s in time_bases.items()}
    coarse_names = [
        name
        for name, time_s in time_bases.items()
        if spans[name] > _LONG_SPAN_S and np.median(np.diff(time_s)) > _COARSE_STEP_S
    ]
    shortest = min(spans.values())
    # Even a long pulse is not both recorded and fitted in such coarse steps.
    if len(coarse_names) == len(time_bases) and shortest > 3 * _LONG_SPAN_S:
        return coarse_names[0]
    for name in coarse_names:
        if _MIN_SPAN_RATIO * shortest < spans[name] < _MAX_SPAN_RATIO * shortest:
            return name
    return None
