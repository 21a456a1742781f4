"""The paired comparison of two models. Shots are the samples, since their frames are correlated."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from mmpst.plasma.boundary_targets import has_boundary
from mmpst.report.frame_errors import (
    ErrorColumn,
    compute_error_ratios,
    find_silent_errors,
    list_error_columns,
    list_frame_errors,
)
from mmpst.report.metrics import compute_shot_errors
from mmpst.report.scoring import Score

_CONFIDENCE = 0.95
_OVERALL_COLUMN = ErrorColumn('error ratio', 1, '.3f')
_RATE_COLUMNS = (
    ErrorColumn('flagged (%)', 100, '.1f'),
    ErrorColumn('silent errors (%)', 100, '.1f'),
)


class PairedDifference(NamedTuple):
    """Two models' means of one quantity, of which less is better."""

    first_mean: float
    second_mean: float
    half_width: float
    """Of the 95% interval of `difference`; NaN for one shot."""
    shot_count: int
    second_better_count: int
    """The number of shots in which the second model's mean is lower."""

    @property
    def difference(self) -> float:
        return self.second_mean - self.first_mean

    def describe_verdict(self, first_name: str, second_name: str) -> str:
        if self.shot_count < 2:
            return 'one shot cannot decide'
        if abs(self.difference) <= self.half_width:
            return 'no clear difference'
        return f'{second_name if self.difference < 0 else first_name} is better'


def compute_paired_difference(
    first: np.ndarray, second: np.ndarray, frame_counts: np.ndarray
) -> PairedDifference:
    """From each shot's two means: Student's t interval, with a cluster-robust standard error."""
    shot_count, weights = len(frame_counts), frame_counts / frame_counts.sum()
    differences, half_width = second - first, np.nan
    if shot_count > 1:
        residuals = weights * (differences - weights @ differences)
        # The CR2 estimate is too low where one shot has most frames, so the estimate that assumes
        # one variance for all shots bounds it. They agree for shots of equal length.
        variance = max(
            np.sum(residuals**2 / (1 - weights)), differences.var(ddof=1) * np.sum(weights**2)
        )
        # Shots of unequal length count as fewer samples.
        degrees_of_freedom = max(1 / np.sum(weights**2) - 1, 1)
        half_width = stdtrit(degrees_of_freedom, (1 + _CONFIDENCE) / 2) * np.sqrt(variance)
    means = float(weights @ first), float(weights @ second)
    return PairedDifference(*means, float(half_width), shot_count, int((differences < 0).sum()))


def compare_scores(first: Score, second: Score) -> list[tuple[ErrorColumn, PairedDifference]]:
    """Each quantity that both scores have, from the error ratio on. Their layouts must match."""
    include_boundary = has_boundary(first.targets) and all(
        not np.isnan(score.max_boundary_distances).all() for score in (first, second)
    )
    shot_indices = np.intersect1d(first.shot_index, second.shot_index)
    statistics = []
    for score in (first, second):
        score = score.select_frames(np.isin(score.shot_index, shot_indices))
        ratios = compute_error_ratios(score, include_boundary)
        errors = [ratios, list_frame_errors(score), ~score.is_good, find_silent_errors(score)]
        statistics.append(compute_shot_errors(np.column_stack(errors), score.shot_index))
    (first_means, first_counts), (second_means, second_counts) = statistics
    frame_counts = np.minimum(first_counts, second_counts)
    rows = []
    for index, column in enumerate(
        [_OVERALL_COLUMN, *list_error_columns(first.targets), *_RATE_COLUMNS]
    ):
        is_paired = np.isfinite(first_means[:, index] + second_means[:, index])
        if is_paired.any():
            arrays = (
                array[is_paired, index] for array in (first_means, second_means, frame_counts)
            )
            rows.append((column, compute_paired_difference(*arrays)))
    return rows
