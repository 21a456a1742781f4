"""One shot's predictions, with the errors and the state of each frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from urllib.parse import urlencode

import numpy as np

from mmpst.realtime.checks import Quality
from mmpst.report.frame_errors import compute_error_ratios, find_silent_errors, list_frame_errors
from mmpst.report.predictions import Predictions
from mmpst.report.scoring import Score
from mmpst.shots.folder import Shot

DARK, SILENT_ERROR = 'dark', 'silent_error'
"""The states of a frame that are not a value of Quality."""


class Role(StrEnum):
    """Why a shot is or is not in the overall errors, in the order of the page."""

    SCORED = 'scored'
    SERVED = 'served'
    OUTSIDE_TEST_SPLIT = 'not in the test split'
    SEEN = 'trained on'
    UNLABELLED = 'no labels'


EVALUATED_ROLES = (Role.SCORED, Role.SERVED)
"""Each has its own error tables."""


@dataclass(frozen=True, eq=False)
class ShotResult:
    """Arrays have one row for each row of `predictions`: a frame, or else a served record."""

    shot: Shot
    role: Role
    predictions: Predictions

    @property
    def name(self) -> str:
        """Unique in a report. A file name's undecodable bytes are replaced, for use in a URL."""
        name = self.shot.name.encode(errors='replace').decode()
        return f'{name}/served' if self.role is Role.SERVED else name

    def build_link(self, row: int | None = None) -> str:
        """The URL fragment that selects this shot in the viewer, by default at its worst frame."""
        time = {} if row is None else {'t': round(float(self.predictions.time_s[row]), 9)}
        return '#' + urlencode({'shot': self.name, **time})

    @cached_property
    def score(self) -> Score:
        return self.predictions.compute_score()

    @cached_property
    def _row_errors(self) -> tuple[np.ndarray, ...]:
        """The errors, their ratios and the mask of silent errors, with the unlabelled rows too."""
        # A score takes more memory than its predictions, so it is kept only where tables need it.
        is_kept = self.role in EVALUATED_ROLES
        score = self.score if is_kept else self.predictions.compute_score()
        arrays = []
        for array, fill_value in (
            (list_frame_errors(score), np.nan),
            (compute_error_ratios(score), np.nan),
            (find_silent_errors(score), False),
        ):
            arrays.append(np.full((len(self.predictions), *array.shape[1:]), fill_value))
            arrays[-1][self.predictions.is_labelled] = array
        return tuple(arrays)

    @property
    def errors(self) -> np.ndarray:
        """In the columns of `list_error_columns`."""
        return self._row_errors[0]

    @property
    def error_ratios(self) -> np.ndarray:
        return self._row_errors[1]

    @property
    def is_silent_error(self) -> np.ndarray:
        return self._row_errors[2]

    @cached_property
    def states(self) -> np.ndarray:
        """Each row's quality; but DARK for an unlabelled one without plasma, and SILENT_ERROR."""
        states = self.predictions.quality.astype(object)
        states[(states == Quality.NO_PLASMA.value) & ~self.predictions.is_labelled] = DARK
        states[self.is_silent_error] = SILENT_ERROR
        return states

    @cached_property
    def is_dark(self) -> np.ndarray:
        return self.states == DARK

    @cached_property
    def is_flagged(self) -> np.ndarray:
        return ~(self.predictions.is_good | self.is_dark)

    def find_worst_row(self, only_good: bool) -> int | None:
        """The row with the largest error ratio; None if there is no such labelled row."""
        is_candidate = ~np.isnan(self.error_ratios) & (self.predictions.is_good | (not only_good))
        rows = np.flatnonzero(is_candidate)
        return int(rows[self.error_ratios[rows].argmax()]) if len(rows) else None

    @cached_property
    def default_row(self) -> int:
        """The worst good frame, or else the worst frame, or else the middle of the plasma."""
        for only_good in (True, False):
            if (row := self.find_worst_row(only_good)) is not None:
                return row
        rows = np.flatnonzero(~self.is_dark | self.is_dark.all())
        return int(rows[len(rows) // 2])

    @cached_property
    def frame_indices(self) -> np.ndarray:
        """The movie's frame within half a frame period of each row; -1 if there is none."""
        frame_time_s, time_s = self.shot.time_s, self.predictions.time_s
        indices = np.searchsorted((frame_time_s[:-1] + frame_time_s[1:]) / 2, time_s)
        period_s = np.median(np.diff(frame_time_s)) if len(frame_time_s) > 1 else 0
        return np.where(np.abs(frame_time_s[indices] - time_s) <= period_s / 2, indices, -1)


def find_largest_errors(
    results: Sequence[ShotResult], only_good: bool
) -> dict[int, tuple[ShotResult, int]]:
    """For each error column that has a value, the shot and the row of its maximum."""
    largest: dict[int, tuple[ShotResult, int]] = {}
    for result in results:
        is_candidate = result.predictions.is_good[:, None] | (not only_good)
        errors = np.where(is_candidate & ~np.isnan(result.errors), result.errors, -1)
        for column, row in enumerate(errors.argmax(axis=0).tolist()):
            best_result, best_row = largest.get(column, (None, 0))
            if errors[row, column] > (best_result.errors[best_row, column] if best_result else -1):
                largest[column] = result, row
    return largest


def describe_source(results: Sequence[ShotResult]) -> str:
    """'real', 'synthetic', or 'real and synthetic'."""
    return ' and '.join(sorted({'synthetic' if r.shot.synthetic else 'real' for r in results}))
