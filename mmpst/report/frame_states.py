"""What each state of a frame means."""

from mmpst.realtime.checks import GOOD, Quality
from mmpst.realtime.quality_causes import QUALITY_CAUSES
from mmpst.report.shot_result import DARK, SILENT_ERROR


def describe_state(state: str) -> dict[str, str]:
    """Its `quality`, `title`, `explanation`, and `category`: good, dark, flagged or silent."""
    quality, title, category = state, state, 'good' if state == GOOD else 'flagged'
    if state == DARK:
        quality, title, category = Quality.NO_PLASMA.value, 'dark', 'dark'
        explanation = 'quality no_plasma in a frame without a label, which is not a fault'
    elif state == SILENT_ERROR:
        quality, title, category = GOOD.value, 'silent error', 'silent'
        explanation = 'quality good, yet off by more than the tolerance and three sigmas'
    else:
        explanation = QUALITY_CAUSES[Quality(state)]
    return dict(quality=quality, title=title, explanation=explanation, category=category)
