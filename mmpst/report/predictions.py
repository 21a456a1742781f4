"""A bundle's predictions for whole shots, as arrays aligned with their labels."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from mmpst.plasma.targets import TargetList
from mmpst.realtime.checks import GOOD
from mmpst.realtime.predict import ShotPredictor
from mmpst.report.scoring import Score, score_predictions
from mmpst.shots.folder import Shot


@dataclass(frozen=True, eq=False)
class Predictions:
    """One row per frame. `values`, `sigmas` and `labels` are in the layout of `targets`."""

    targets: TargetList
    shot_index: np.ndarray
    time_s: np.ndarray
    values: np.ndarray
    sigmas: np.ndarray
    quality: np.ndarray
    labels: np.ndarray
    """NaN where a value is absent."""
    phase: np.ndarray
    """Indices into PHASES; -1 in a shot without labels."""

    def __len__(self) -> int:
        return len(self.time_s)

    @property
    def is_good(self) -> np.ndarray:
        return self.quality == GOOD.value

    @property
    def is_labelled(self) -> np.ndarray:
        return ~np.isnan(self.labels).all(axis=1)

    def select_frames(self, rows: np.ndarray | slice) -> Predictions:
        return replace(self, **{name: getattr(self, name)[rows] for name in _ARRAY_FIELDS})

    def compute_score(self) -> Score:
        return score_predictions(
            self.values,
            self.labels,
            self.targets,
            sigmas=self.sigmas,
            quality=self.quality,
            shot_index=self.shot_index,
            phase=self.phase,
        )


_ARRAY_FIELDS = tuple(field.name for field in fields(Predictions) if field.name != 'targets')


def concatenate_predictions(parts: Sequence[Predictions]) -> Predictions:
    arrays = {
        name: np.concatenate([getattr(part, name) for part in parts]) for name in _ARRAY_FIELDS
    }
    return Predictions(parts[0].targets, **arrays)


def collect_shot_predictions(
    predictor: ShotPredictor, shot: Shot, shot_index: int = 0, include_labels: bool = True
) -> Predictions:
    card = predictor.bundle.card
    shapes = list(predictor(shot))
    labels, phase = np.full((len(shapes), card.target_list.size), np.nan), np.full(len(shapes), -1)
    if include_labels and shot.labels is not None:
        labels = shot.get_frame_labels(card.target_list, card.boundary_spec)
        phase = shot.labels.get_phases(shot.time_s, card.ramp_s)
    return Predictions(
        card.target_list,
        np.full(len(shapes), shot_index),
        shot.time_s,
        np.array([shape.value_vector for shape in shapes]),
        np.array([shape.sigma_vector for shape in shapes]),
        np.array([shape.quality.value for shape in shapes], object),
        labels,
        phase,
    )


def collect_predictions(
    predictor: ShotPredictor, shots: Sequence[Shot], include_labels: bool = True
) -> Predictions:
    """`shot_index` is the position in `shots`. Deriving boundary labels is slow."""
    return concatenate_predictions(
        [
            collect_shot_predictions(predictor, shot, index, include_labels)
            for index, shot in enumerate(shots)
        ]
    )
