"""The check that a model predicts better than a constant."""

import logging

import numpy as np

from mmpst.deploy.preparation import PreparedModel
from mmpst.errors import InputError
from mmpst.plasma.card import DataCard
from mmpst.plasma.targets import SHAPE_SLICE
from mmpst.report.scoring import Score, score_predictions

logger = logging.getLogger(__name__)


def check_better_than_constant(prepared: PreparedModel) -> None:
    """Raises InputError unless a constant has a larger error in the shape parameters.

    Logs a warning for single targets that are no better than the mean.
    """
    card, targets = prepared.card, prepared.card.target_list
    values = prepared.validation_outputs[:, prepared.layout.values]
    validation = score_predictions(values, prepared.validation.labels, targets)
    training = score_predictions(prepared.training_values, prepared.training.labels, targets)
    mean = validation.score_constant(card.label_mean)
    # An untrained model's constant output can be closer than the mean to a few validation shots
    # by chance. On the training frames, no constant has a lower MAE than their median.
    median = training.score_constant(np.ma.median(np.ma.masked_invalid(training.labels), axis=0))
    for split, score, name, baseline in (
        ('validation', validation, 'mean', mean),
        ('training', training, 'median', median),
    ):
        if (ratio := _compute_error_ratio(score, baseline, card, SHAPE_SLICE)) >= 1:
            raise InputError(
                f'{prepared.checkpoint_path}: is no better than always predicting the {name} '
                f'({ratio:.2f} times that error on {split} frames); train for more epochs or on '
                'more shots, and check the labels with `mmpst inspect`.'
            )
    if names := [
        name
        for name, columns in validation.scored_targets.slices.items()
        # The mean has no error for an X-point that its most frequent topology lacks.
        if not np.isnan(mean.mae[columns]).all()
        and _compute_error_ratio(validation, mean, card, columns) >= 1
    ]:
        logger.warning(
            'On validation frames, the model is no better than the mean for %s.', ', '.join(names)
        )


def _compute_error_ratio(score: Score, baseline: Score, card: DataCard, columns: slice) -> float:
    """The ratio of the summed MAEs, each in units of its label range; 0 for constant labels.

    A mean of ratios would be dominated by any target that happens to lie near the baseline.
    """
    spans = np.subtract(card.label_max, card.label_min)
    if score.scored_targets != score.targets:  # A pooled target takes its largest range.
        pairs = zip(score.scored_targets, score.targets.slices.values(), strict=True)
        spans = np.hstack(
            [spans[c] if len(spans[c]) == t.size else spans[c].max() for t, c in pairs]
        )
    spans = spans[columns]
    weights = np.divide(1, spans, out=np.zeros_like(spans), where=spans > 0)
    error, baseline_error = (np.nansum(s.mae[columns] * weights) for s in (score, baseline))
    return float(error / max(baseline_error, 1e-12))
