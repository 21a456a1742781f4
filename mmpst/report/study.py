"""The scores and figures of a report."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from mmpst.camera.reduce import Reducer
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.parallel import track_progress
from mmpst.plasma.card import DataCard
from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.realtime import Quality, ShotPredictor
from mmpst.realtime.predict import check_shot_compatible
from mmpst.report.attention import compute_sensitivity_maps
from mmpst.report.figures.boundaries import plot_boundaries
from mmpst.report.figures.experiments import plot_ablation, plot_brightness
from mmpst.report.figures.traces import plot_traces
from mmpst.report.figures.trust import plot_attention, plot_coverage
from mmpst.report.machine_file import open_limb_projector
from mmpst.report.predictions import (
    collect_predictions,
    collect_shot_predictions,
    concatenate_predictions,
)
from mmpst.report.robustness import Degradation, measure_robustness, perturb_shots
from mmpst.report.scoring import Score, concatenate_scores
from mmpst.report.served import load_served_predictions
from mmpst.report.shot_result import Role, ShotResult, describe_source
from mmpst.shots.data_directory import (
    SPLIT_NAME,
    find_shot_directories,
    read_data_wall,
    read_shots,
    read_split,
)
from mmpst.shots.folder import Shot, is_shot_directory, read_shot, subsample_shots
from mmpst.shots.identity import has_seen, upgrade_identities
from mmpst.simulation.perturbations import PERTURBATIONS

FIGURE_NAMES = ('traces', 'boundaries', 'attention', 'brightness', 'calibration', 'comparison')
_MAX_PERTURBED_SHOTS, _MAX_PERTURBED_FRAMES = 24, 400
_BOUNDARY_COUNT = 6


class Sensitivity(NamedTuple):
    """The maps of `compute_sensitivity_maps` for one reduced frame."""

    image: np.ndarray
    maps: np.ndarray
    row: int


class Study:
    """Runs a bundle, and any others to `compare`, on a data directory or one shot directory.

    Args:
        machine: The JSON of the calibrated camera; by default, as `open_limb_projector` finds it.
        records: Directories or CSV files of `mmpst serve --record`.

    Attributes:
        results: One for each of `shots`, and then one for each shot that has records.
        is_seen: Whether each shot influenced the bundle's weights.
        score: That of the shots that `mmpst test` scores: labelled, unseen, and in the test split
            if there is a split.json.
    """

    def __init__(
        self,
        bundle: PathLike,
        data: PathLike,
        compare: Sequence[PathLike] = (),
        machine: PathLike | None = None,
        records: Sequence[PathLike] = (),
    ) -> None:
        self.predictors = {str(path): ShotPredictor(path) for path in (bundle, *compare)}
        self.name, self.data = str(bundle), Path(data)
        self.predictor = self.predictors[self.name]
        self.card = self.predictor.bundle.card
        self.targets = self.card.target_list
        self._test_names: list[str] | None = None
        if is_shot_directory(self.data):
            self.shots = [read_shot(data)]
        else:
            self.shots = read_shots(data, list(find_shot_directories(data)))
            if (self.data / SPLIT_NAME).exists():
                self._test_names = read_split(data)['test']
        for predictor in self.predictors.values():
            check_shot_compatible(predictor.bundle, self.shots[0])
        self.projector = open_limb_projector(self.predictor.bundle.path, self.shots[0], machine)
        self.wall = self._find_wall()
        served_results = self._load_served_results(records) if records else []
        self._seen_masks = {
            name: self._find_seen_shots(predictor.bundle.card)
            for name, predictor in self.predictors.items()
        }
        self.is_seen = self._seen_masks[self.name]
        indices = track_progress(range(len(self.shots)), 'Predicting', len(self.shots), 'shot')
        self.results = [*map(self._predict_shot, indices), *served_results]
        scores = [result.score for result in self.select_results(Role.SCORED)]
        self.score = concatenate_scores(
            scores or [self.results[0].score.select_frames(np.arange(0))]
        )

    def _find_wall(self) -> np.ndarray | None:
        """That of the model's gaps, or else the data directory's, or else the machine's."""
        if self.card.wall is not None:
            return np.array(self.card.wall)
        wall = read_data_wall(self.shots[0].path.absolute().parent)
        if wall is None and self.projector:
            machine = self.projector.machine
            if machine.calibration is None or machine.calibration.has_wall:
                return np.array(machine.limiter)
        return wall

    def _find_seen_shots(self, card: DataCard) -> np.ndarray:
        card = upgrade_identities(card, self.shots[0].path.parent)
        return np.array([has_seen(card, shot) for shot in self.shots])

    def _predict_shot(self, index: int) -> ShotResult:
        shot = self.shots[index]
        predictions, role = collect_shot_predictions(self.predictor, shot, index), Role.SCORED
        if self.is_seen[index]:
            role = Role.SEEN
        elif not predictions.is_labelled.any():
            role = Role.UNLABELLED
        elif self._test_names is not None and shot.name not in self._test_names:
            role = Role.OUTSIDE_TEST_SPLIT
        return ShotResult(shot, role, predictions)

    def _load_served_results(self, records: Sequence[PathLike]) -> list[ShotResult]:
        served = load_served_predictions(records, self.predictor.bundle, self.shots)
        return [
            ShotResult(
                self.shots[index], Role.SERVED, served.select_frames(served.shot_index == index)
            )
            for index in np.unique(served.shot_index)
        ]

    def select_results(self, *roles: Role) -> list[ShotResult]:
        return [result for result in self.results if result.role in roles]

    @cached_property
    def ranked_results(self) -> list[ShotResult]:
        """By role, and then by the descending error ratio of each shot's `default_row`."""

        def get_sort_key(result: ShotResult) -> tuple[int, float]:
            ratio = np.nan_to_num(result.error_ratios[result.default_row], nan=-1)
            return list(Role).index(result.role), -ratio

        return sorted(self.results, key=get_sort_key)

    def get_shot_index(self, name: str | None) -> int:
        """The index of the named shot; by default, of the first of `ranked_results`."""
        if name is None:
            return int(self.ranked_results[0].predictions.shot_index[0])
        names = [shot.name for shot in self.shots]
        if name not in names:
            raise InputError(f'{self.data}: has no shot {name!r}; name one, such as {names[0]}.')
        return names.index(name)

    @cached_property
    def robustness(self) -> dict[str, Degradation]:
        """The effect of each perturbation on a sample of the scored shots."""
        shots = [self.shots[index] for index in np.unique(self.score.shot_index)]
        if not shots:
            return {}
        step = math.ceil(len(shots) / _MAX_PERTURBED_SHOTS)
        shots = subsample_shots(shots[::step], _MAX_PERTURBED_FRAMES)
        predict = partial(collect_predictions, self.predictor, include_labels=False)
        clean = collect_predictions(self.predictor, shots)
        results = measure_robustness(predict, clean, perturb_shots(shots, PERTURBATIONS))
        # Subsampling can drop every labelled frame.
        return {name: result for name, result in results.items() if result.score.frame_count}

    @cached_property
    def comparison(self) -> dict[str, Score]:
        """Each bundle's score on the scored shots that none of them has seen, if any."""
        is_seen_by_any = np.any(list(self._seen_masks.values()), axis=0)
        score = self.score.select_frames(~is_seen_by_any[self.score.shot_index])
        if len(self.predictors) == 1 or not score.frame_count:
            return {}
        indices, scores = np.unique(score.shot_index), {self.name: score}
        for name, other in self.predictors.items():
            if other is not self.predictor:
                parts = [collect_shot_predictions(other, self.shots[i], i) for i in indices]
                other_score = concatenate_predictions(parts).compute_score()
                scores[name] = other_score.select_targets(self.targets)
        return scores

    def figures(self, shot: str | None = None) -> dict[str, Figure]:
        """The figures of `FIGURE_NAMES` that the data allow. The first four show one shot."""
        figures = self._plot_shot(self.get_shot_index(shot))
        description = f'unseen {describe_source(self.select_results(Role.SCORED))} shots'
        if self.score.frame_count:
            figures['calibration'] = plot_coverage(self.score, f'On {description}')
        if self.comparison:
            shot_count = len(np.unique(self.comparison[self.name].shot_index))
            figures['comparison'] = plot_ablation(
                {name: score.mae for name, score in self.comparison.items()},
                {name: score.confidence_interval for name, score in self.comparison.items()},
                f'MAE on {shot_count} {description}',
                targets=self.score.scored_targets,
            )
        return figures

    def compute_sensitivity(self, index: int) -> Sensitivity:
        """For the middle good frame of shot `index`."""
        rows = _sample_good_rows(self.results[index].predictions.is_good)
        row, shot = int(rows[len(rows) // 2]), self.shots[index]
        (image,) = self._reduce_frames(shot, [row])
        exposure_ms = np.nan_to_num(shot.exposure_ms[row], nan=1)
        return Sensitivity(
            image, compute_sensitivity_maps(self.predictor.bundle, image, exposure_ms), row
        )

    def _reduce_frames(self, shot: Shot, rows: Sequence[int]) -> np.ndarray:
        reduce, frames = Reducer(self.card.reduction), islice(shot.movie.frames(), max(rows) + 1)
        return np.array([reduce(frame) for row, frame in enumerate(frames) if row in rows])

    def _plot_shot(self, index: int) -> dict[str, Figure]:
        shot, predictions = self.shots[index], self.results[index].predictions
        shot_title = f'Shot {shot.name}, synthetic' if shot.synthetic else f'Shot {shot.name}'
        title = f'{shot_title}, trained on' if self.is_seen[index] else shot_title
        rows = _sample_good_rows(predictions.is_good)
        images = self._reduce_frames(shot, rows.tolist())
        captions = [f'{time_s:.3f} s' for time_s in shot.time_s[rows]]
        sensitivity = self.compute_sensitivity(index)
        width, height = self.card.reduction.crop[2:]
        return {
            'traces': plot_traces(
                shot.time_s,
                predictions.labels,
                predictions.values,
                title,
                predictions.sigmas,
                predictions.is_good,
                targets=self.targets,
                wall=self.wall,
            ),
            'boundaries': plot_boundaries(
                images,
                predictions.values[rows],
                predictions.labels[rows],
                captions,
                title,
                targets=self.targets,
                wall=self.wall,
            ),
            'attention': plot_attention(
                sensitivity.image,
                sensitivity.maps,
                width / height,
                f'{title}, {shot.time_s[sensitivity.row]:.3f} s',
                targets=self.score.scored_targets,
            ),
            'brightness': self._plot_brightness(index, shot_title),
        }

    def _plot_brightness(self, index: int, title: str) -> Figure:
        (sample,) = subsample_shots([self.shots[index]], _MAX_PERTURBED_FRAMES)
        brightened = sample.perturb(PERTURBATIONS['brightened'], 0)
        traces = {}
        for name, predictor in self.predictors.items():
            label = f'{name} (trained on it)' if self._seen_masks[name][index] else name
            traces[label] = _predict_r(predictor, sample), _predict_r(predictor, brightened)
        label_r = sample.get_frame_labels()[:, SHAPE_TARGETS.slices['R']]
        return plot_brightness(sample.time_s, label_r, traces, title)


def _sample_good_rows(is_good: np.ndarray) -> np.ndarray:
    """Evenly spaced indices of good frames, or of any frames if none is good."""
    rows = np.flatnonzero(is_good) if is_good.any() else np.arange(len(is_good))
    return np.unique(rows[np.linspace(0, len(rows) - 1, _BOUNDARY_COUNT).astype(int)])


def _predict_r(predictor: ShotPredictor, shot: Shot) -> np.ndarray:
    """NaN in the frames without a plasma."""
    return np.array(
        [np.nan if shape.quality is Quality.NO_PLASMA else shape.R for shape in predictor(shot)]
    )
