"""Frame stacking: only consecutive frames, with no pause between them, form one input."""

from collections.abc import Iterable

import numpy as np

PAUSE_PERIODS = 1.5
_MAX_PERIOD_RATIO = 1.15


def estimate_frame_period(times: Iterable[np.ndarray]) -> float:
    """The time between consecutive frames of these shots, also where they come in bursts."""
    steps = np.concatenate([np.diff(time_s) for time_s in times])
    return float(np.quantile(steps, 0.25)) if steps.size else 0.0


def is_consecutive(step_s: float, period_s: float) -> bool:
    """Whether a frame that came `step_s` after another is its successor."""
    return 0 < step_s <= PAUSE_PERIODS * period_s


def compare_frame_period(step_s: float, period_s: float) -> int:
    """-1 if `step_s` is too short to count as `period_s`, 1 if it is too long, and else 0."""
    if step_s > _MAX_PERIOD_RATIO * period_s:
        return 1
    return 0 if _MAX_PERIOD_RATIO * step_s >= period_s else -1


def compute_stack_indices(time_s: np.ndarray, stack: int, period_s: float) -> np.ndarray:
    """For each frame of a shot, the frames of its input, oldest first.

    After a pause, the first frame is repeated in place of the missing ones.
    """
    index = np.arange(len(time_s))
    is_continuation = [
        False,
        *(is_consecutive(step, period_s) for step in np.diff(time_s).tolist()),
    ]
    run_start = np.maximum.accumulate(np.where(is_continuation, 0, index))
    return np.maximum(index[:, None] + np.arange(1 - stack, 1), run_start[:, None])
