"""The viewer's traces: which quantities they show, and one shot's numbers."""

import math
from collections.abc import Iterable

import msgspec
import numpy as np

from mmpst.plasma.boundary_targets import BOUNDARY, TOPOLOGIES, X_POINT_NAMES, has_boundary
from mmpst.plasma.card import DataCard
from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.report.boundary_errors import get_scored_targets
from mmpst.report.encoding import compress_json, encode_deltas, quantise_values
from mmpst.report.figures.layout import get_topology_column, select_trace_columns, to_trace_values
from mmpst.report.frame_errors import format_title
from mmpst.report.frame_selection import select_trace_rows
from mmpst.report.metrics import get_z_score
from mmpst.report.shot_result import ShotResult

_SIGNIFICANT_DIGITS = 4
_MIN_TIME_DECIMALS, _MAX_TIME_DECIMALS = 4, 9


class Trace(msgspec.Struct, rename='camel'):
    name: str
    """Its column in a downloaded CSV."""
    title: str
    decimals: int
    is_error: bool = False
    """An error has no interval and no label."""
    categories: tuple[str, ...] = ()
    training_range: tuple[float, float] | None = None


class TraceEncoder:
    """`traces` are those of the errors, and then those of the card's targets, in display units."""

    def __init__(self, card: DataCard) -> None:
        self._targets = targets = card.target_list
        self._columns = list(select_trace_columns(targets))
        self.traces = [Trace('error_ratio', 'error ratio', 2, is_error=True)]
        self._error_columns = []
        if has_boundary(targets):
            self._error_columns = [get_scored_targets(targets).slices[BOUNDARY].start, -1]
            self.traces += [
                Trace('boundary_error_cm', 'boundary error (cm)', 2, is_error=True),
                Trace('boundary_max_cm', 'largest distance (cm)', 2, is_error=True),
            ]
        self._error_count = len(self.traces)
        self.traces += [_describe_column(card, column) for column in self._columns]
        self.numbers_per_row = self._error_count + 3 * len(self._columns)

    def encode_shot(
        self, result: ShotResult, state_names: list[str], required_rows: Iterable[int], count: int
    ) -> str:
        """The time and state of every row, and the traces in about `count` rows."""
        predictions, targets, columns = result.predictions, self._targets, self._columns
        decimals = np.array([trace.decimals for trace in self.traces])
        errors = np.column_stack([result.error_ratios, 100 * result.errors[:, self._error_columns]])
        errors = quantise_values(errors, decimals[: self._error_count])
        values, labels, half_widths = (
            quantise_values(
                array[:, columns] * targets.display_scale[columns], decimals[self._error_count :]
            )
            for array in (
                to_trace_values(targets, predictions.values),
                to_trace_values(targets, predictions.labels),
                get_z_score() * predictions.sigmas,
            )
        )
        half_widths[:, np.array(columns) == get_topology_column(targets)] = np.nan
        series = np.hstack([errors, values, values - labels])
        rows = select_trace_rows(result, series, required_rows, count)
        time_decimals = _choose_time_decimals(predictions.time_s)

        def encode_columns(array: np.ndarray) -> list[list[int | None]]:
            return list(map(encode_deltas, array[rows].T))

        no_columns: list = [[]] * self._error_count
        return compress_json(
            dict(
                timeDecimals=time_decimals,
                times=encode_deltas(quantise_values(predictions.time_s, time_decimals)),
                states=list(map(state_names.index, result.states)),
                rows=encode_deltas(rows),
                values=encode_columns(np.hstack([errors, values])),
                labels=no_columns + encode_columns(labels),
                halfWidths=no_columns + encode_columns(half_widths),
            )
        )


def _describe_column(card: DataCard, column: int) -> Trace:
    targets = card.target_list
    target = next(target for target in targets if column < targets.slices[target.name].stop)
    if target.kind == 'class':
        return Trace(target.name, target.name, 0, categories=TOPOLOGIES)
    index, unit = column - targets.slices[target.name].start, target.display_unit
    name = target.get_column_names('')[index]
    if has_boundary(targets) and target.name in X_POINT_NAMES:
        name = f'{target.name}_{"rz"[index]}'
    scale = float(targets.display_scale[column])
    low, high = scale * card.label_min[column], scale * card.label_max[column]
    decimals = 2 if unit == 'cm' else 3
    if target.name not in SHAPE_TARGETS.names and unit != 'cm' and (low or high):
        decimals = _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(max(-low, high)))
    title = format_title(name, unit)
    return Trace(f'{name}_{unit}' if unit else name, title, decimals, training_range=(low, high))


def _choose_time_decimals(time_s: np.ndarray) -> int:
    """Enough to resolve a tenth of the shortest frame period."""
    period_s = max(np.diff(time_s).min(initial=1), 10.0**-_MAX_TIME_DECIMALS)
    decimals = 1 + math.ceil(-math.log10(period_s) - 1e-6)
    return min(max(decimals, _MIN_TIME_DECIMALS), _MAX_TIME_DECIMALS)
