"""The scorer. The metric, `mmpst test`, export, the report and the benchmarks all use it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from mmpst.plasma.boundary_targets import (
    BOUNDARY,
    TOPOLOGY,
    X_POINT_NAMES,
    get_presence_mask,
    has_boundary,
)
from mmpst.plasma.labels import PHASES
from mmpst.plasma.targets import SHAPE_TARGETS, TargetList
from mmpst.report import metrics
from mmpst.report.boundary_errors import (
    average_pooled_values,
    compute_curve_distances,
    compute_topology_errors,
    get_scored_targets,
)

BOUNDARY_MAX_KEY, TOPOLOGY_ACCURACY_KEY = 'boundary_max_cm', 'topology_accuracy'
_BOUNDARY_KEYS = (
    'boundary_cm',
    BOUNDARY_MAX_KEY,
    TOPOLOGY_ACCURACY_KEY,
    *(f'{name}_cm' for name in X_POINT_NAMES),
)


def score_predictions(
    values: ArrayLike,
    labels: ArrayLike,
    targets: TargetList,
    *,
    sigmas: ArrayLike | None = None,
    quality: ArrayLike | None = None,
    shot_index: ArrayLike | None = None,
    phase: ArrayLike | None = None,
) -> Score:
    """Scores predictions against labels. Frames without any label are excluded.

    Args:
        values: (frames, targets.size), in SI units, as are `labels` and `sigmas`.
        labels: NaN where a value is absent from a frame.
        quality: The quality of each frame, such as 'good'. By default, all are good.
        shot_index: The shot of each frame. By default, all are of one shot.
        phase: The index into `PHASES` of each frame. By default, no phase is scored.
    """
    values, labels = np.asarray(values, np.float64), np.asarray(labels, np.float64)
    sigmas = np.full(labels.shape, np.nan) if sigmas is None else np.asarray(sigmas, np.float64)
    frame_count = len(labels)
    expected_shape = (frame_count, targets.size)
    if {values.shape, labels.shape, sigmas.shape} != {expected_shape}:
        raise ValueError(f'values, labels and sigmas must all have shape {expected_shape}')
    score = Score(
        targets,
        values,
        labels,
        sigmas,
        np.ones(frame_count, bool) if quality is None else np.asarray(quality) == 'good',
        np.zeros(frame_count, int) if shot_index is None else np.asarray(shot_index),
        np.full(frame_count, -1) if phase is None else np.asarray(phase),
        compute_curve_distances(targets, values, labels),
    )
    return score.select_frames(~np.isnan(labels).all(axis=1))


@dataclass(frozen=True, eq=False)
class Score:
    """The statistics of labelled frames, each computed on first use.

    Statistics are in SI units, with one entry per value of `scored_targets`: NaN if no frame has
    its label. In a boundary model, these targets have one entry each:

    - `boundary`: the mean distance from each curve's points to the other curve, in both directions.
    - `topology`: the fraction of frames in which the most probable topology is wrong.
    - `x_lower`, `x_upper`: the distance, in frames where label and prediction both have it.
    """

    targets: TargetList
    values: np.ndarray
    labels: np.ndarray
    sigmas: np.ndarray
    is_good: np.ndarray
    shot_index: np.ndarray
    phase: np.ndarray
    curve_distances: np.ndarray
    """See `compute_curve_distances`. Stored, so that a subset of frames does not recompute it."""

    @property
    def scored_targets(self) -> TargetList:
        return get_scored_targets(self.targets)

    def select_frames(self, mask: np.ndarray) -> Score:
        return replace(self, **{name: getattr(self, name)[mask] for name in _ARRAY_FIELDS})

    def select_targets(self, targets: TargetList) -> Score:
        """This score in the layout of `targets`. A target that it lacks has no labels."""
        index_by_column = {name: index for index, name in enumerate(self.targets.columns)}
        indices = np.array([index_by_column.get(name, -1) for name in targets.columns])
        arrays = {
            name: np.where(indices >= 0, getattr(self, name)[:, indices], np.nan)
            for name in ('values', 'labels', 'sigmas')
        }
        distances = compute_curve_distances(targets, arrays['values'], arrays['labels'])
        return replace(self, targets=targets, curve_distances=distances, **arrays)

    @property
    def frame_count(self) -> int:
        return len(self.labels)

    @cached_property
    def residuals(self) -> np.ndarray:
        """The error that each sigma describes, as (frames, targets.size).

        Both values of a boundary point hold its distance to the labelled curve. NaN where the
        label or the predicted X-point is absent, and for the topology; infinite where a label has
        a NaN prediction.
        """
        residuals = np.where(np.isnan(self.values), np.inf, self.values) - self.labels
        if has_boundary(self.targets):
            residuals[:, self.targets.slices[BOUNDARY]] = self.curve_distances[:, 0].repeat(2, 1)
            residuals[:, self.targets.slices[TOPOLOGY]] = np.nan
            residuals[~get_presence_mask(self.targets, self.values)] = np.nan
        return residuals

    @cached_property
    def errors(self) -> np.ndarray:
        """The absolute errors, as (frames, scored_targets.size); NaN where there is none."""
        errors = self._pool_magnitudes(np.abs(self.residuals))
        if has_boundary(self.targets):
            slices = self.scored_targets.slices
            errors[:, slices[BOUNDARY].start] = self.curve_distances.mean(axis=(1, 2))
            errors[:, slices[TOPOLOGY].start] = compute_topology_errors(
                self.targets, self.values, self.labels
            )
        return errors

    def _pool_magnitudes(self, magnitudes: np.ndarray) -> np.ndarray:
        """From the layout of `targets` to that of `scored_targets`. An X-point takes the norm."""
        columns = []
        for target, scored in zip(self.targets, self.scored_targets, strict=True):
            block = magnitudes[:, self.targets.slices[target.name]]
            if target.size == scored.size:
                columns.append(block)
            elif target.name in X_POINT_NAMES:
                columns.append(np.linalg.norm(block, axis=1))
            else:
                columns.append(block.mean(axis=1))
        return np.column_stack(columns)

    @property
    def error_counts(self) -> np.ndarray:
        """The number of frames that contribute to each entry of `mae`."""
        return (~np.isnan(self.errors)).sum(axis=0)

    @cached_property
    def mae(self) -> np.ndarray:
        return metrics.compute_mae(self.errors)

    @property
    def max_boundary_distances(self) -> np.ndarray:
        """Each frame's largest distance between the two curves. Needs a boundary model."""
        return self.curve_distances.max(axis=(1, 2))

    @property
    def relative_error(self) -> float:
        """The mean over the targets of the MAE divided by that of these labels' mean."""
        label_mean = metrics.compute_masked_mean(self.labels, ~np.isnan(self.labels))
        return self.compute_error_ratio(self.score_constant(label_mean))

    def compute_error_ratio(self, reference: Score, include_topology: bool = True) -> float:
        """The mean over the targets of this MAE divided by that of `reference`."""
        # A model that never predicts an X-point has no error in it; the topology accounts for it.
        reference_mae = np.where(self.error_counts > 0, reference.mae, np.nan)
        if has_boundary(self.targets) and not include_topology:
            reference_mae[self.scored_targets.slices[TOPOLOGY]] = np.nan
        return metrics.compute_relative_error(self.mae, reference_mae, self.scored_targets)

    def score_constant(self, constant: ArrayLike) -> Score:
        """The score of always predicting `constant`, such as the card's `label_mean`."""
        values = np.broadcast_to(constant, self.labels.shape)
        distances = compute_curve_distances(self.targets, values, self.labels)
        return replace(self, values=values, curve_distances=distances)

    @property
    def flagged_fraction(self) -> float:
        return float(1 - self.is_good.mean())

    @property
    def coverage(self) -> np.ndarray:
        """The fraction of labels inside the 90% interval."""
        return self.compute_coverage(metrics.COVERAGE)

    def compute_coverage(self, nominal_coverage: float) -> np.ndarray:
        """The mean over the boundary's points, and over an X-point's r and z. NaN for topology."""
        coverage = metrics.compute_coverage(self.residuals, self.sigmas, nominal_coverage)
        return average_pooled_values(self.targets, coverage)

    @property
    def top_decile_ratio(self) -> np.ndarray:
        ratios = metrics.compute_top_decile_ratio(self.errors, self._pool_magnitudes(self.sigmas))
        if has_boundary(self.targets):
            ratios[self.scored_targets.slices[TOPOLOGY]] = np.nan
        return ratios

    @cached_property
    def by_phase(self) -> dict[str, Score]:
        """The score of each phase that has frames, by name."""
        masks = {name: self.phase == index for index, name in enumerate(PHASES)}
        return {name: self.select_frames(mask) for name, mask in masks.items() if mask.any()}

    @cached_property
    def shot_errors(self) -> tuple[np.ndarray, np.ndarray]:
        """The MAE and the label count of each shot that has frames, both (shots, values)."""
        return metrics.compute_shot_errors(self.errors, self.shot_index)

    @property
    def confidence_interval(self) -> np.ndarray:
        """The 95% interval of the MAE from resampling shots, as (2, values).

        NaN for a value that fewer than two shots have.
        """
        shot_mae, label_counts = self.shot_errors
        interval = metrics.compute_confidence_interval(
            metrics.bootstrap_mae(shot_mae, label_counts)
        )
        return np.where(np.count_nonzero(label_counts, axis=0) > 1, interval, np.nan)

    def to_metrics(self) -> dict[str, float]:
        """Keys such as `R_cm`, `relative` and `ramp_up/R_cm`; none for a value with no label."""
        results = self._get_labelled_mae() | {'relative': self.relative_error}
        for phase, score in self.by_phase.items():
            results |= {f'{phase}/{name}': mae for name, mae in score._get_labelled_mae().items()}
        return results

    def summarize_errors(self) -> dict[str, float]:
        """`mae` in display units, by names such as `R_cm`.

        A boundary model also has `boundary_max_cm`, the mean of `max_boundary_distances`, and its
        topology is given as `topology_accuracy`.
        """
        return {key: value for key, value, _ in self._list_summary_entries()}

    def _get_labelled_mae(self) -> dict[str, float]:
        return {key: value for key, value, count in self._list_summary_entries() if count}

    def _list_summary_entries(self) -> list[tuple[str, float, int]]:
        """The key, the value and the frame count of each entry."""
        items = metrics.to_display_units(self.mae, self.scored_targets).items()
        entries = [(*item, count) for item, count in zip(items, self.error_counts, strict=True)]
        if has_boundary(self.targets):
            slices = self.scored_targets.slices
            _, error_rate, count = entries[slices[TOPOLOGY].start]
            entries[slices[TOPOLOGY].start] = TOPOLOGY_ACCURACY_KEY, 1 - error_rate, count
            maximum_cm = 100 * metrics.compute_mae(self.max_boundary_distances[:, None]).item()
            count = entries[slices[BOUNDARY].start][2]
            entries.insert(slices[BOUNDARY].stop, (BOUNDARY_MAX_KEY, maximum_cm, count))
        return entries


_ARRAY_FIELDS = tuple(field.name for field in fields(Score) if field.name != 'targets')


def concatenate_scores(parts: Sequence[Score]) -> Score:
    arrays = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAY_FIELDS
    }
    return Score(parts[0].targets, **arrays)


def group_summary_keys(score: Score) -> list[list[str]]:
    """The keys of `summarize_errors` by table: the six, the boundary, and the remaining targets.

    A model with no boundary has one table.
    """
    keys = list(score.summarize_errors())
    if not has_boundary(score.targets):
        return [keys]
    groups = [list(SHAPE_TARGETS.display_names), list(_BOUNDARY_KEYS)]
    remaining_keys = [key for key in keys if key not in groups[0] + groups[1]]
    return [*groups, remaining_keys] if remaining_keys else groups


def format_mae_table(scores: Mapping[str, Score]) -> str:
    """Text tables of the MAE in display units, with one row per score."""
    from tabulate import tabulate  # Scoring itself needs only the runtime's libraries.

    errors = {name: score._get_labelled_mae() for name, score in scores.items()}
    tables = []
    for keys in group_summary_keys(next(iter(scores.values()))):
        rows = [[name, *map(row.get, keys)] for name, row in errors.items()]
        tables.append(tabulate(rows, ('MAE', *keys), floatfmt='.3f', missingval='-'))
    return '\n\n'.join(tables)
