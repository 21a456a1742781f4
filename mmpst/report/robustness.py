"""The robustness measurement of the report, `benchmark trust` and `benchmark zoo`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mmpst.camera.pixel_format import Perturbation
from mmpst.parallel import track_progress
from mmpst.report.predictions import Predictions
from mmpst.report.scoring import Score
from mmpst.shots.folder import Shot

type PredictFunction = Callable[[Sequence[Shot]], Predictions]
"""Predicts shots, with `shot_index` as the position in the sequence."""


@dataclass(frozen=True)
class Degradation:
    """The predictions for perturbed frames, and for the same frames unperturbed, row by row."""

    perturbed: Predictions
    clean: Predictions

    @cached_property
    def score(self) -> Score:
        return self.perturbed.compute_score()

    @property
    def error_ratio(self) -> float:
        """The MAE of the perturbed frames over that of the clean frames.

        It excludes the topology, whose clean error rate is too near zero to divide by.
        """
        return self.score.compute_error_ratio(self.clean.compute_score(), include_topology=False)

    @property
    def good_error_ratio(self) -> float | None:
        """`error_ratio` of the frames that are still good when perturbed; None if none is."""
        is_good = self.perturbed.is_good & self.perturbed.is_labelled
        if not is_good.any():
            return None
        good = Degradation(self.perturbed.select_frames(is_good), self.clean.select_frames(is_good))
        return good.error_ratio


def perturb_shots(
    shots: Sequence[Shot], perturbations: Mapping[str, Perturbation]
) -> dict[str, list[Shot]]:
    """A lazily perturbed copy of `shots` for each perturbation, seeded by the shot's index."""
    return {
        name: [shot.perturb(perturbation, index) for index, shot in enumerate(shots)]
        for name, perturbation in perturbations.items()
    }


def measure_robustness(
    predict: PredictFunction, clean: Predictions, cases: Mapping[str, Sequence[Shot]]
) -> dict[str, Degradation]:
    """Compares each case with `clean`, which also supplies its labels and phases.

    A case holds one modified shot for each shot of `clean`, with all or some of its frames.
    """
    row_by_frame = {frame: row for row, frame in enumerate(_list_frame_keys(clean))}
    results = {}
    for name, modified in track_progress(cases.items(), 'Perturbing', len(cases), 'case'):
        perturbed = predict(modified)
        rows = np.array([row_by_frame[frame] for frame in _list_frame_keys(perturbed)], int)
        matched = clean.select_frames(rows)
        perturbed = replace(perturbed, labels=matched.labels, phase=matched.phase)
        results[name] = Degradation(perturbed, matched)
    return results


def _list_frame_keys(predictions: Predictions) -> list[tuple[int, float]]:
    return list(zip(predictions.shot_index.tolist(), predictions.time_s.tolist(), strict=True))
