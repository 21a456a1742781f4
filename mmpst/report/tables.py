"""The tables of the page. Definitions of their terms are in page.html."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mmpst.plasma.targets import TargetList
from mmpst.report import metrics
from mmpst.report.boundary_errors import POOLED_NAMES
from mmpst.report.comparison import PairedDifference
from mmpst.report.frame_errors import ErrorColumn, list_error_columns, list_frame_errors
from mmpst.report.frame_states import describe_state
from mmpst.report.robustness import Degradation
from mmpst.report.scoring import Score, concatenate_scores
from mmpst.report.shot_result import ShotResult, describe_source, find_largest_errors

_NOMINAL_COVERAGES = (0.5, 0.68, 0.9, 0.95, 0.99)


class Link(NamedTuple):
    text: str
    fragment: str


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str | int | Link]]
    text_columns: Sequence[int] = (0,)
    """Those that hold no numbers."""


def _format_number(value: float, number_format: str) -> str:
    return '' if np.isnan(value) else format(value, number_format)


def _compute_biases(score: Score) -> np.ndarray:
    """For each error column, the mean of prediction minus label; NaN for a distance."""
    biases = np.full(list_frame_errors(score).shape[1], np.nan)
    residuals = metrics.compute_masked_mean(score.residuals, np.isfinite(score.residuals))
    is_pooled = score.scored_targets != score.targets
    for name, columns in score.scored_targets.slices.items():
        if not (is_pooled and name in POOLED_NAMES):
            biases[columns] = residuals[score.targets.slices[name]]
    return biases


def build_error_table(results: Sequence[ShotResult], only_good: bool) -> Table:
    """One row for each quantity that has labels. Each maximum links to its frame."""
    score = concatenate_scores([result.score for result in results])
    score = score.select_frames(score.is_good | (not only_good))
    columns, errors = list_error_columns(score.targets), list_frame_errors(score)
    biases, maes = _compute_biases(score), metrics.compute_mae(errors)
    rows = []
    for index, (result, row) in sorted(find_largest_errors(results, only_good).items()):
        column, values = columns[index], errors[~np.isnan(errors[:, index]), index]
        cells: list[str | int | Link] = [
            column.title,
            len(values),
            column.format_value(maes[index]),
        ]
        if column.is_rate:
            cells += [''] * 3
        else:
            with np.errstate(invalid='ignore'):  # An infinite error has no percentile.
                percentile = np.percentile(values, 95)
            maximum = Link(column.format_value(values.max()), result.build_link(row))
            cells += [
                column.format_value(biases[index], '+'),
                column.format_value(percentile),
                maximum,
            ]
        rows.append(cells)
    return Table(('quantity', 'frames', 'MAE', 'bias', 'p95', 'maximum'), rows)


def _format_mean_errors(errors: np.ndarray, targets: TargetList) -> list[str]:
    maes = metrics.compute_mae(errors)
    return list(map(ErrorColumn.format_value, list_error_columns(targets), maes, strict=True))


def build_subset_table(scores: dict[str, Score], targets: TargetList) -> Table:
    """The MAE with one column for each score that has frames."""
    scores = {name: score for name, score in scores.items() if score.frame_count}
    titles = [column.title for column in list_error_columns(targets)]
    columns = [_format_mean_errors(list_frame_errors(score), targets) for score in scores.values()]
    rows = zip(titles, *columns, strict=True)
    counts: list[str | int] = ['frames', *(score.frame_count for score in scores.values())]
    return Table(('quantity', *scores), [counts, *(row for row in rows if any(row[1:]))])


def build_shot_table(results: Sequence[ShotResult], targets: TargetList) -> Table:
    def build_row(result: ShotResult) -> list[str | int | Link]:
        links: list[str | Link] = [
            '' if row is None else Link(f'{result.error_ratios[row]:.2f}', result.build_link(row))
            for row in map(result.find_worst_row, (True, False))
        ]
        masks = result.is_silent_error, result.is_flagged, result.is_dark
        counts = [*(int(mask.sum()) for mask in masks), len(result.predictions)]
        name = Link(result.name, result.build_link())
        source = describe_source([result])
        return [
            name,
            result.role,
            source,
            *links,
            *counts,
            *_format_mean_errors(result.errors, targets),
        ]

    header = (
        *('shot', 'role', 'source', 'worst good frame', 'worst frame'),
        *('silent errors', 'flagged', 'dark', 'frames'),
        *(column.title for column in list_error_columns(targets)),
    )
    return Table(header, list(map(build_row, results)), (0, 1, 2))


def build_state_table(groups: Mapping[str, Sequence[ShotResult]]) -> Table:
    """The count of frames in each state, with one column for each group that has shots."""
    counts = {
        name: Counter(state for result in results for state in result.states)
        for name, results in groups.items()
        if results
    }
    rows: list[list[str | int]] = []
    for state, _ in sum(counts.values(), Counter()).most_common():
        description = describe_state(state)
        cells = (counter[state] for counter in counts.values())
        rows.append([description['title'], *cells, description['explanation']])
    return Table(('state', *counts, 'meaning'), rows, (0, len(counts) + 1))


def build_interval_table(score: Score) -> Table:
    coverages = np.array([score.compute_coverage(nominal) for nominal in _NOMINAL_COVERAGES])
    statistics = zip(
        list_error_columns(score.targets), coverages.T, score.top_decile_ratio, strict=False
    )
    rows = [
        [column.title, *(f'{value:.0%}' for value in observed), _format_number(ratio, '.2f')]
        for column, observed, ratio in statistics
        if not np.isnan(observed).any()
    ]
    nominal_titles = (f'{nominal:.0%}' for nominal in _NOMINAL_COVERAGES)
    return Table(('quantity', *nominal_titles, 'top decile ratio'), rows)


def build_robustness_table(results: dict[str, Degradation]) -> Table:
    rows = [
        [name, f'{result.error_ratio:.2f}', f'{result.score.flagged_fraction:.0%}']
        for name, result in results.items()
    ]
    return Table(('perturbation', 'MAE / clean MAE', 'flagged'), rows)


def build_comparison_table(
    differences: Iterable[tuple[ErrorColumn, PairedDifference]], first: str, second: str
) -> Table:
    rows = [
        [
            column.title,
            column.format_value(pair.first_mean),
            column.format_value(pair.second_mean),
            column.format_value(pair.difference, '+'),
            column.format_value(pair.half_width),
            f'{pair.second_better_count} of {pair.shot_count}',
            pair.describe_verdict(first, second),
        ]
        for column, pair in differences
    ]
    header = 'quantity', first, second, f'{second} - {first}', '± 95%', f'shots won by {second}'
    return Table((*header, 'verdict'), rows, (0, 6))
