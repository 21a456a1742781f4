"""Each frame's errors by named quantity, their size against a tolerance, and silent errors."""

from typing import NamedTuple

import numpy as np

from mmpst.plasma.boundary_targets import BOUNDARY, TOPOLOGY, has_boundary
from mmpst.plasma.silent_errors import compute_error_bounds
from mmpst.plasma.targets import SHAPE_SLICE, SHAPE_TARGETS, TargetList
from mmpst.report.boundary_errors import get_scored_targets
from mmpst.report.scoring import Score

SHAPE_TOLERANCES = compute_error_bounds(np.zeros(SHAPE_TARGETS.size))
"""Of R, Z and a in metres, of the elongation, and of both triangularities."""
BOUNDARY_TOLERANCE_M = 0.03
_SYMBOLS = dict(kappa='κ', delta_u='δu', delta_l='δl')


class ErrorColumn(NamedTuple):
    """The presentation of one column of `list_frame_errors`."""

    title: str
    scale: float
    """The factor from SI units to those in `title`."""
    number_format: str
    is_rate: bool = False
    """Whether each frame's error is 0 or 1, so that only the mean has a meaning."""

    def format_value(self, value: float, sign: str = '') -> str:
        """Empty for NaN. `sign` is '+' to mark a positive value."""
        return '' if np.isnan(value) else format(value * self.scale, sign + self.number_format)


def format_title(name: str, unit: str) -> str:
    name = _SYMBOLS.get(name, name)
    return f'{name} ({unit})' if unit else name


def list_error_columns(targets: TargetList) -> list[ErrorColumn]:
    columns = []
    for target in get_scored_targets(targets):
        scale, number_format = (100, '.2f') if target.unit == 'm' else (1, '.3f')
        if target.unit != 'm' and target.name not in _SYMBOLS:
            number_format = '.3g'  # An extra target can have any magnitude.
        if target.kind == 'class':
            columns.append(ErrorColumn(f'wrong {TOPOLOGY} (%)', 100, '.1f', is_rate=True))
        else:
            titles = (format_title(n, target.display_unit) for n in target.get_column_names(''))
            columns += [ErrorColumn(title, scale, number_format) for title in titles]
    if has_boundary(targets):
        columns.append(ErrorColumn(f'{BOUNDARY}, largest distance (cm)', 100, '.2f'))
    return columns


def list_frame_errors(score: Score) -> np.ndarray:
    """`score.errors`, and for a boundary model each frame's largest distance as a last column."""
    if not has_boundary(score.targets):
        return score.errors
    return np.column_stack([score.errors, score.max_boundary_distances])


def compute_error_ratios(score: Score, include_boundary: bool = True) -> np.ndarray:
    """For each frame, the largest error over its tolerance, of the six and of the boundary."""
    ratios = score.errors[:, SHAPE_SLICE] / SHAPE_TOLERANCES
    if include_boundary and has_boundary(score.targets):
        boundary_errors = score.errors[:, score.scored_targets.slices[BOUNDARY]]
        ratios = np.hstack([ratios, boundary_errors / BOUNDARY_TOLERANCE_M])
    return np.fmax.reduce(ratios, axis=1)


def find_silent_errors(score: Score) -> np.ndarray:
    """A mask of good frames in which one of the six is past its tolerance and three sigmas."""
    limits = compute_error_bounds(np.nan_to_num(score.sigmas[:, SHAPE_SLICE]))
    return score.is_good & (score.errors[:, SHAPE_SLICE] > limits).any(axis=1)
