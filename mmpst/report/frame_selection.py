"""Which frames a page of bounded size stores. Extremes and faults come first."""

from collections.abc import Iterable, Sequence

import numpy as np

from mmpst.report.shot_result import ShotResult

_GOLDEN_RATIO = (1 + 5**0.5) / 2
# The density of stored images in these frames, relative to that in the other frames of a shot.
_FAULT_DENSITY, _DARK_DENSITY = 4.0, 0.1
_FAULT_ROW_FRACTION = 0.5


def allocate_counts(sizes: Sequence[int], weights: Sequence[float], total: int) -> np.ndarray:
    """Counts in proportion to `weights`, each at most its size, whose sum is at most `total`."""
    size_array, weight_array = np.array(sizes), np.array(weights)
    levels = np.sort(np.r_[0, size_array / weight_array])
    sums = [np.minimum(size_array, level * weight_array).sum() for level in levels]
    level = np.interp(total, sums, levels)
    return np.minimum(size_array, level * weight_array + 1e-6).astype(int)


def _compute_spread_keys(count: int) -> np.ndarray:
    """Keys from 0 to 1, of which the smallest n are spread evenly over the indices, for any n."""
    return np.arange(count) * _GOLDEN_RATIO % 1


def _sort_evenly(rows: np.ndarray) -> np.ndarray:
    return rows[np.argsort(_compute_spread_keys(len(rows)))]


def _rank_within_runs(run_indices: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each key's position among the sorted keys of its run. `run_indices` must be ascending."""
    return np.argsort(np.lexsort((keys, run_indices))) - np.searchsorted(run_indices, run_indices)


def _sort_fault_rows(result: ShotResult) -> np.ndarray:
    """The flagged frames and silent errors, one from each run in turn, starting with its worst."""
    rows = np.flatnonzero(result.is_flagged | result.is_silent_error)
    run_indices = np.cumsum(np.r_[0, result.states[1:] != result.states[:-1]])[rows]
    is_worst = _rank_within_runs(run_indices, -result.error_ratios[rows]) == 0
    spread_keys = _compute_spread_keys(len(rows))
    turns = _rank_within_runs(run_indices, np.where(is_worst, -1, spread_keys))
    return rows[np.lexsort((spread_keys, result.is_flagged[rows], turns))]


def rank_image_rows(result: ShotResult, required_rows: Iterable[int]) -> np.ndarray:
    """For each row, a rank: images are stored in ascending order. `required_rows` have rank 0."""
    ranks = np.empty(len(result.predictions))
    for rows, density in (
        (_sort_evenly(np.flatnonzero(result.predictions.is_good & ~result.is_silent_error)), 1.0),
        (_sort_evenly(np.flatnonzero(result.is_dark)), _DARK_DENSITY),
        (_sort_fault_rows(result), _FAULT_DENSITY),
    ):
        ranks[rows] = np.arange(1, len(rows) + 1) / density
    # A served record may have no frame in the movie, and then only its boundaries are stored.
    ranks[result.frame_indices < 0] /= _DARK_DENSITY
    ranks[list(required_rows)] = 0
    return ranks


def select_trace_rows(
    result: ShotResult, series: np.ndarray, required_rows: Iterable[int], count: int
) -> np.ndarray:
    """About `count` rows in ascending order, or more if the required rows and extremes need it.

    Args:
        series: (rows, n) values and errors, in multiples of their resolution; NaN where absent.
    """
    is_selected = ~result.is_dark
    if is_selected.sum() <= count:
        return np.flatnonzero(is_selected)
    is_selected[:] = False
    is_selected[list(required_rows)] = True
    is_selected[_sort_fault_rows(result)[: int(_FAULT_ROW_FRACTION * count)]] = True
    good_rows = np.flatnonzero(result.predictions.is_good)
    for rows in (good_rows, np.flatnonzero(result.is_flagged)):
        if len(rows):
            is_selected[rows[_find_extreme_rows(series[rows])]] = True
    if len(good_rows):
        is_selected[good_rows] = _refine_selection(
            result.predictions.time_s[good_rows],
            series[good_rows],
            is_selected[good_rows],
            count - int(is_selected.sum()),
        )
    return np.flatnonzero(is_selected & ~result.is_dark)


def _find_extreme_rows(series: np.ndarray) -> np.ndarray:
    """The first and the last row, and those of each column's minimum and maximum."""
    is_absent = np.isnan(series)
    minima = np.where(is_absent, np.inf, series).argmin(axis=0)
    return np.r_[0, len(series) - 1, minima, np.where(is_absent, -np.inf, series).argmax(axis=0)]


def _refine_selection(
    time_s: np.ndarray, series: np.ndarray, is_selected: np.ndarray, extra_count: int
) -> np.ndarray:
    """Adds the rows farthest from the lines between selected ones, as Douglas-Peucker does."""
    columns = [_normalise_column(column) for column in series.T if not np.isnan(column).all()]
    # An even grid saves the first passes.
    grid_rows = _sort_evenly(np.flatnonzero(~is_selected))[: max(extra_count, 0) // 4]
    is_selected[grid_rows], extra_count = True, extra_count - len(grid_rows)
    while extra_count > 0 and not is_selected.all():
        rows, deviations = np.flatnonzero(is_selected), np.zeros(len(time_s))
        for column in columns:
            deviation = np.abs(column - np.interp(time_s, time_s[rows], column[rows]))
            np.maximum(deviations, deviation, out=deviations)
        candidates = np.flatnonzero(~is_selected)
        candidates = candidates[np.argsort(-deviations[candidates], kind='stable')]
        # Adding a row changes its neighbours' deviations, so a pass adds only the large ones, and
        # only one between two selected rows.
        candidates = candidates[deviations[candidates] >= deviations[candidates[0]] / 2]
        first_indices = np.unique(np.searchsorted(rows, candidates), return_index=True)[1]
        added = candidates[np.sort(first_indices)][:extra_count]
        is_selected[added] = True
        extra_count -= len(added)
    return is_selected


def _normalise_column(column: np.ndarray) -> np.ndarray:
    """In units of its typical step. NaN becomes a level of its own, so that a gap's ends stay."""
    values = column[~np.isnan(column)]
    column = column / (1 + np.median(np.abs(np.diff(values, prepend=values[0]))))
    return np.nan_to_num(column, nan=np.nanmin(column) - 10)
