"""`mmpst benchmark boundary`: the accuracy of the boundary, topology, X-points and gaps."""

from pathlib import Path

import msgspec
import numpy as np
from tabulate import tabulate

from mmpst.errors import InputError
from mmpst.plasma.boundary_targets import (
    BOUNDARY,
    GAP_PREFIX,
    TOPOLOGY,
    X_POINT_NAMES,
    BoundarySpec,
    get_outline,
)
from mmpst.plasma.labels import PHASES
from mmpst.plasma.outline import measure_shape
from mmpst.plasma.targets import SHAPE_SLICE, SHAPE_TARGETS
from mmpst.realtime import ShotPredictor
from mmpst.report.metrics import compute_mae, to_display_units
from mmpst.report.predictions import Predictions, collect_predictions
from mmpst.report.scoring import BOUNDARY_MAX_KEY, Score
from mmpst.shots.data_directory import find_unseen_shots
from mmpst.shots.folder import Shot
from mmpst.simulation.campaign import EVENTS_NAME, read_events

# The requirements, for synthetic shots of a machine of HL-3's size.
MAX_BOUNDARY_ERROR_CM, MAX_X_POINT_ERROR_CM, MAX_GAP_ERROR_CM = 0.8, 2.0, 1.0
MIN_TOPOLOGY_ACCURACY = 0.98
COVERAGE_RANGE = (0.85, 0.95)
MAX_EVENT_ERROR_RATIO = 1.25
EVENT_NAMES = ('elm', 'marfe', 'detachment')
ANY_EVENT = 'any event'


class Measurement(msgspec.Struct):
    """`value` is NaN if no frame contributes. A bound of None is no requirement."""

    value: float
    frame_count: int
    minimum: float | None = None
    maximum: float | None = None

    @property
    def is_met(self) -> bool | None:
        """None if there is no requirement or no frame."""
        if not self.frame_count or (self.minimum is None and self.maximum is None):
            return None
        is_above_minimum = self.minimum is None or self.value >= self.minimum
        return is_above_minimum and (self.maximum is None or self.value <= self.maximum)

    def format_requirement(self) -> str:
        bounds = (('>=', self.minimum), ('<=', self.maximum))
        return ', '.join(f'{operator} {bound}' for operator, bound in bounds if bound is not None)


class BoundaryReport(msgspec.Struct):
    title: str
    measurements: dict[str, Measurement]
    shape_mae: dict[str, float]
    shape_disagreement: dict[str, float]
    """The mean absolute difference between the six and those of the predicted boundary."""
    flagged_fraction: float

    def __str__(self) -> str:
        verdicts = {True: 'yes', False: 'NO', None: ''}
        rows = [
            (name, item.value, item.frame_count, item.format_requirement(), verdicts[item.is_met])
            for name, item in self.measurements.items()
            if item.frame_count
        ]
        shape_rows = [
            ('MAE', *self.shape_mae.values()),
            ('difference from the boundary', *self.shape_disagreement.values()),
        ]
        sections = [
            f'{self.title}; {self.flagged_fraction:.1%} are flagged, and are included.',
            tabulate(rows, ('', 'Measured', 'Frames', 'Required', 'Met'), floatfmt='.3f'),
            tabulate(shape_rows, ('', *self.shape_mae), floatfmt='.3f'),
        ]
        if missing := [name for name, item in self.measurements.items() if not item.frame_count]:
            sections.append(f'No frames for: {"; ".join(missing)}.')
        return '\n\n'.join(sections)


def measure_boundary(bundle: Path, data: Path) -> BoundaryReport:
    """Scores `bundle` on the test shots of `data` that it has not seen."""
    predictor = ShotPredictor(bundle)
    card = predictor.bundle.card
    if card.boundary_spec is None:
        raise InputError(
            f'{bundle}: predicts no boundary; train pst_nano or pst_tiny on labels with outlines.'
        )
    shots = find_unseen_shots(card, data)
    predictions = collect_predictions(predictor, shots)
    score = predictions.compute_score()
    measurements = _measure_targets(score, card.boundary_spec)
    if not measurements['boundary_cm'].frame_count:
        raise InputError(
            f'{data}: no frame of its unseen shots has a labelled outline; '
            'import them with their equilibria.'
        )
    measurements |= measure_event_ratios(predictions, shots)
    outlines = get_outline(score.targets, score.values)
    differences = np.array(list(map(measure_shape, outlines))) - score.values[:, SHAPE_SLICE]
    description = 'unseen SYNTHETIC' if any(shot.synthetic for shot in shots) else 'unseen'
    return BoundaryReport(
        f'{score.frame_count} frames of {len(shots)} {description} shots on {predictor.backend}',
        measurements,
        to_display_units(score.mae[SHAPE_SLICE], SHAPE_TARGETS),
        to_display_units(compute_mae(differences), SHAPE_TARGETS),
        score.flagged_fraction,
    )


def _measure_targets(score: Score, spec: BoundarySpec) -> dict[str, Measurement]:
    summary, coverage = score.summarize_errors(), score.coverage.tolist()
    columns = {name: columns.start for name, columns in score.scored_targets.slices.items()}
    counts = {name: int(score.error_counts[column]) for name, column in columns.items()}
    max_errors_cm = (
        {BOUNDARY: MAX_BOUNDARY_ERROR_CM}
        | dict.fromkeys(X_POINT_NAMES, MAX_X_POINT_ERROR_CM)
        | {GAP_PREFIX + name: MAX_GAP_ERROR_CM for name in spec.gap_names}
    )
    measurements = {
        f'{name}_cm': Measurement(summary[f'{name}_cm'], counts[name], maximum=maximum)
        for name, maximum in max_errors_cm.items()
    }
    measurements[BOUNDARY_MAX_KEY] = Measurement(summary[BOUNDARY_MAX_KEY], counts[BOUNDARY])
    measurements['topology_accuracy'] = Measurement(
        summary['topology_accuracy'], counts[TOPOLOGY], minimum=MIN_TOPOLOGY_ACCURACY
    )
    for name in max_errors_cm:
        bounds = COVERAGE_RANGE if name == BOUNDARY else (None, None)
        measurements[f'90% coverage of {name}'] = Measurement(
            coverage[columns[name]], counts[name], *bounds
        )
    return measurements


def measure_event_ratios(predictions: Predictions, shots: list[Shot]) -> dict[str, Measurement]:
    """The boundary error in frames with each event, over that in frames with none of them.

    Events occur in the flat top, where errors are smaller than in the ramps, so the flat top is
    also compared on its own. Only simulated shots record their events.
    """
    score = predictions.compute_score()
    errors = score.errors[:, score.scored_targets.slices[BOUNDARY].start]
    intensities = np.vstack([_read_event_intensities(shot) for shot in shots])
    intensities = intensities[predictions.is_labelled]
    has_error = ~np.isnan(errors)
    masks = dict(zip(EVENT_NAMES, (intensities > 0).T, strict=True))
    masks[ANY_EVENT] = (intensities > 0).any(axis=1)
    has_no_event = (intensities == 0).all(axis=1)
    is_flat_top = score.phase == PHASES.index('flat_top')
    measurements = {}
    for suffix, is_included, maximum in (
        ('', has_error, MAX_EVENT_ERROR_RATIO),
        (', flat top only', has_error & is_flat_top, None),
    ):
        reference = errors[is_included & has_no_event]
        for name, mask in masks.items():
            selected = errors[is_included & mask]
            frame_count = len(selected) if len(reference) else 0
            ratio = float(selected.mean() / reference.mean()) if frame_count else np.nan
            key = f'boundary error, {name} / no event{suffix}'
            measurements[key] = Measurement(ratio, frame_count, maximum=maximum)
    return measurements


def _read_event_intensities(shot: Shot) -> np.ndarray:
    """(frames, EVENT_NAMES); NaN if the shot records no events."""
    path, frame_count = shot.path / EVENTS_NAME, len(shot.time_s)
    if not path.exists():
        return np.full((frame_count, len(EVENT_NAMES)), np.nan)
    events = read_events(shot.path)
    intensities = np.column_stack([events[name] for name in EVENT_NAMES])
    if len(intensities) != frame_count:
        raise InputError(
            f'{path}: has {len(intensities)} rows for {frame_count} frames; '
            'give one row for each frame, or remove it.'
        )
    return intensities
