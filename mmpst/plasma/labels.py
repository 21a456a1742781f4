"""A shot's labels over time, their validation, and their interpolation to the frames' times."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.plasma.boundary import Boundary, interpolate_boundary
from mmpst.plasma.targets import SHAPE_TARGETS

PHASES = ('ramp_up', 'flat_top', 'ramp_down')
RAMP_UP, FLAT_TOP, RAMP_DOWN = range(3)
MAX_GAP_STEPS = 3
SAME_TIME_S = 1e-7
FILL_VALUES = (-999, -9999)
_MAX_CURRENT_A = 1e8
_MIN_CURRENT_FRACTION = 0.05
_PLATEAU_TOLERANCE = 0.1
_PLATEAU_LEVEL_COUNT = 41
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labels:
    """A table with one row for each label time. NaN means that one value is absent from a row.

    Attributes:
        time_s: Strictly increasing.
        shape: (n, 6), in the order of SHAPE_TARGETS.
        ip_a: The plasma current in amperes.
        extra: The user's own numeric columns, by header.
        boundaries: A Boundary or None for each row; None if the source has no outlines.
        wall: The limiter, as (n, 2) points (r, z); None if the source has none.
    """

    time_s: np.ndarray
    shape: np.ndarray
    ip_a: np.ndarray
    extra: dict[str, np.ndarray] = field(default_factory=dict)
    boundaries: Sequence[Boundary | None] | None = None
    wall: np.ndarray | None = None

    @property
    def has_shape(self) -> np.ndarray:
        """For each row, whether it has any shape parameter."""
        return np.isfinite(self.shape).any(axis=1)

    @property
    def count(self) -> int:
        """The number of rows that have any shape parameter."""
        return int(self.has_shape.sum())

    def select_rows(self, indices: np.ndarray) -> Labels:
        boundaries = self.boundaries
        return Labels(
            self.time_s[indices],
            self.shape[indices],
            self.ip_a[indices],
            {header: values[indices] for header, values in self.extra.items()},
            None if boundaries is None else tuple(boundaries[index] for index in indices),
            self.wall,
        )

    def without_held_values(self) -> Labels:
        """Drops each row whose shape equals the previous row's.

        Some archives repeat the last fit over a gap, and two real fits never agree in every digit.
        Do not use it on rounded values, where a steady plasma gives equal rows too.
        """
        previous, current = self.shape[:-1], self.shape[1:]
        is_equal = (current == previous) | (np.isnan(current) & np.isnan(previous))
        is_held = np.append(False, is_equal.all(axis=1)) & self.has_shape
        return self.select_rows(np.flatnonzero(~is_held))

    def find_neighbour_rows(self, time_s: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each time, the rows before and after it, and the weight of the latter.

        At a label's own time, both are its row. The weight is NaN past the ends and in a gap.
        """
        last_row = len(self.time_s) - 1
        before = np.searchsorted(self.time_s, time_s + SAME_TIME_S) - 1
        is_exact = (before >= 0) & (time_s - self.time_s[before] <= SAME_TIME_S)
        is_between = ~is_exact & (before >= 0) & (before < last_row)
        weight = np.where(is_exact, 0.0, np.nan)
        if is_between.any():
            steps, rows = np.diff(self.time_s), before[is_between]
            is_gap = steps[rows] > MAX_GAP_STEPS * np.median(steps) + SAME_TIME_S
            fraction = (time_s[is_between] - self.time_s[rows]) / steps[rows]
            weight[is_between] = np.where(is_gap, np.nan, fraction)
        return before, before + is_between, weight

    def interpolate(self, time_s: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
        """Linear in each column of `values`, by default `shape`.

        A value is NaN past the ends, in a gap, and beside a NaN of its own column.
        """
        values = self.shape if values is None else values
        before, after, weight = self.find_neighbour_rows(time_s)
        weight = weight[:, None]
        return (1 - weight) * values[before] + weight * values[after]

    def interpolate_boundaries(self, time_s: np.ndarray) -> list[Boundary | None]:
        """None past the ends, in a gap, and beside a row without a boundary."""
        if self.boundaries is None:
            return [None] * len(time_s)
        boundaries = tuple(self.boundaries)
        result: list[Boundary | None] = []
        for before, after, weight in zip(*self.find_neighbour_rows(time_s), strict=True):
            first, second = boundaries[before], boundaries[after]
            if np.isnan(weight) or first is None or second is None:
                result.append(None)
            else:
                result.append(interpolate_boundary(first, second, weight))
        return result

    def check_overlap(self, frame_time_s: np.ndarray, source: PathLike) -> None:
        """Raises InputError if the labels of `source` are all before or all after the frames."""
        start, end = self.time_s[[0, -1]]
        frames_start, frames_end = frame_time_s[[0, -1]]
        if end < frames_start - SAME_TIME_S or start > frames_end + SAME_TIME_S:
            raise InputError(
                f'{source}: its times ({start:g} to {end:g} s) do not overlap those of the '
                f'frames ({frames_start:g} to {frames_end:g} s); give both in seconds on one clock.'
            )

    def measure_plateau_s(self, min_current_a: float) -> float:
        """The longest time that |Ip| is at least `min_current_a` and within 10% of one level."""
        has_current = np.isfinite(self.ip_a)
        if not has_current.any():
            return 0.0
        time_s, current = self.time_s[has_current], np.abs(self.ip_a[has_current])
        longest_s = 0.0
        for level in np.quantile(current, np.linspace(0, 1, _PLATEAU_LEVEL_COUNT)):
            is_steady = np.abs(current - level) <= _PLATEAU_TOLERANCE * level
            is_steady &= current >= min_current_a
            edges = np.flatnonzero(np.diff(is_steady, prepend=False, append=False))
            starts, stops = edges[::2], edges[1::2]
            longest_s = (time_s[stops - 1] - time_s[starts]).max(initial=longest_s)
        return float(longest_s)

    def get_discharge_span(self) -> tuple[float, float]:
        """When the plasma starts and ends: from the current, or else from the labelled rows."""
        current = np.nan_to_num(np.abs(self.ip_a))
        has_plasma = self.has_shape
        if current.any():
            has_plasma = current >= _MIN_CURRENT_FRACTION * current.max()
        time_s = self.time_s[has_plasma] if has_plasma.any() else self.time_s
        return float(time_s[0]), float(time_s[-1])

    def get_phases(self, time_s: np.ndarray, ramp_s: float = 0.15) -> np.ndarray:
        """Indices into PHASES, by equation 6. A ramp is at most a quarter of the discharge."""
        start, end = self.get_discharge_span()
        ramp_s = min(ramp_s, (end - start) / 4)
        return np.select(
            [time_s < start + ramp_s, time_s > end - ramp_s], [RAMP_UP, RAMP_DOWN], FLAT_TOP
        )


def build_labels(
    source: PathLike,
    time_s: ArrayLike,
    shape: ArrayLike,
    ip_a: ArrayLike = np.nan,
    extra: Mapping[str, ArrayLike] | None = None,
    boundaries: Sequence[Boundary | None] | None = None,
    wall: np.ndarray | None = None,
) -> Labels:
    """Validated labels: sorted by time, with no repeated time and no fill value.

    A NaN is one absent value. An impossible shape parameter, such as 0 for R or -999, marks a
    failed fit, and voids the shape, extra values and boundary of its row.

    Args:
        source: What error messages name.
        time_s: (n,), in any order. The other arguments are the fields of `Labels`.
    """
    time_s, shape = np.asarray(time_s, float), np.asarray(shape, float)
    current = np.asarray(ip_a, float)
    columns = {header: np.asarray(values, float) for header, values in (extra or {}).items()}
    row_count = time_s.size
    expected_shapes = {
        'time_s': (time_s.shape, (row_count,)),
        'shape': (shape.shape, (row_count, SHAPE_TARGETS.size)),
        'ip_a': (current.shape or (row_count,), (row_count,)),
        'boundaries': ((row_count if boundaries is None else len(boundaries),), (row_count,)),
        **{f'extra[{name!r}]': (values.shape, (row_count,)) for name, values in columns.items()},
    }
    for name, (actual, expected) in expected_shapes.items():
        if actual != expected:
            raise InputError(f'{source}: {name} has shape {actual}; give {expected}, a row a time.')
    labels = Labels(
        time_s,
        shape,
        np.broadcast_to(current, row_count),
        columns,
        None if boundaries is None else tuple(boundaries),
        wall,
    )
    return _remove_fill_values(source, labels.select_rows(_sort_distinct_rows(source, labels)))


def _sort_distinct_rows(source: PathLike, labels: Labels) -> np.ndarray:
    """The indices of the rows in order of time, less empty and duplicated rows."""
    time_s = labels.time_s
    table = np.column_stack([time_s, labels.shape, labels.ip_a])
    rows = np.flatnonzero(np.isfinite(table).any(axis=1))
    table = np.column_stack([table, *labels.extra.values()])
    if not rows.size:
        raise InputError(f'{source}: has no rows; add labels or remove the file.')
    if not np.isfinite(time_s[rows]).all():
        raise InputError(f'{source}: a row has no time_s; fill it in or remove the row.')
    rows = rows[np.argsort(time_s[rows], kind='stable')]
    duplicates = np.flatnonzero(np.diff(time_s[rows]) <= SAME_TIME_S)
    for first, second in zip(rows[duplicates], rows[duplicates + 1], strict=True):
        if not np.array_equal(table[first], table[second], equal_nan=True):
            raise InputError(f'{source}: two rows at {time_s[first]:g} s disagree; keep one.')
    return np.delete(rows, duplicates)


def _remove_fill_values(source: PathLike, labels: Labels) -> Labels:
    """Archives mark a failed fit by zeros or by numbers such as -999."""
    shape = labels.shape
    is_in_range = (shape > SHAPE_TARGETS.valid_min) & (shape < SHAPE_TARGETS.valid_max)
    is_impossible = ~is_in_range & ~np.isnan(shape)
    is_failed = is_impossible.any(axis=1)
    valid_rows = shape[labels.has_shape & ~is_failed]
    if is_failed.any() and not len(valid_rows):
        column = int(is_impossible.sum(axis=0).argmax())
        raise InputError(
            f'{source}: no row is a possible shape ({SHAPE_TARGETS.columns[column]} is about '
            f'{np.nanmedian(shape[:, column]):g}); give lengths in metres.'
        )
    # Z is small, so that in centimetres it can pass for metres.
    r, z = (valid_rows[:, SHAPE_TARGETS.names.index(name)] for name in 'RZ')
    ratios = np.abs(z) / r
    if np.isfinite(ratios).any() and np.nanquantile(ratios, 0.9) > 1:
        raise InputError(f'{source}: Z_m is often larger than R_m; give lengths in metres.')
    if is_failed.any():
        logger.info('%s: %d rows hold no possible shape and are not used.', source, is_failed.sum())
    boundaries = labels.boundaries
    if boundaries is not None:
        boundaries = tuple(
            None if failed else boundary
            for boundary, failed in zip(boundaries, is_failed, strict=True)
        )
    has_current = (np.abs(labels.ip_a) < _MAX_CURRENT_A) & ~np.isin(labels.ip_a, FILL_VALUES)
    return replace(
        labels,
        shape=np.where(is_failed[:, None], np.nan, shape),
        ip_a=np.where(has_current, labels.ip_a, np.nan),
        extra={
            header: np.where(is_failed, np.nan, values) for header, values in labels.extra.items()
        },
        boundaries=boundaries,
    )
