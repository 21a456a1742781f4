"""`mmpst benchmark camera-motion`: silent errors while the simulated camera is moved."""

import itertools
from pathlib import Path
from typing import NamedTuple, get_args

import msgspec
import numpy as np
from tabulate import tabulate

from mmpst.errors import InputError
from mmpst.parallel import track_progress
from mmpst.plasma.outline import measure_shape
from mmpst.plasma.silent_errors import compute_error_bounds
from mmpst.realtime import Shape, ShapeEstimator
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.checks import GOOD, QualityChecker
from mmpst.realtime.estimator import NetworkResult, check_results
from mmpst.simulation.campaign import SIMULATOR_VERSION, Campaign, SimulatedShot
from mmpst.simulation.moved_camera import MotionAxis, move_camera
from mmpst.simulation.renderer import Renderer
from mmpst.simulation.settings import SimulatedMachine

AMOUNTS = (0.005, 0.01, 0.015, 0.02, 0.025, 0.03, 0.04, 0.05, 0.07, 0.1)
_FRAMES_PER_SHOT, _SEED = 4, 1717
# Frames are chosen among this many times of a discharge, with the ramps but not the dark ends.
_TIME_COUNT, _TIME_INDEX_RANGE = 100, (8, 92)


class Outcome(msgspec.Struct):
    flagged_fraction: float
    silent_fraction: float


class MotionResult(msgspec.Struct):
    axis: MotionAxis
    amount: float
    """As for `move_camera`."""
    error_ratio: float
    """The MAE of R, Z and a over all frames, divided by that of the unmoved camera."""
    network_alone: Outcome
    sudden: Outcome
    """The first frames after a step from the unmoved camera."""
    drifting: Outcome
    """After the frames of every smaller amount."""


class CameraMotionReport(msgspec.Struct):
    title: str
    clean_network_alone: Outcome
    clean: Outcome
    results: list[MotionResult]

    def __str__(self) -> str:
        def list_percentages(*outcomes: Outcome) -> list[float]:
            return [100 * x for outcome in outcomes for x in msgspec.structs.astuple(outcome)]

        rows = [('none', 0, 1, *list_percentages(self.clean_network_alone, self.clean, self.clean))]
        rows += [
            (
                r.axis,
                100 * r.amount,
                r.error_ratio,
                *list_percentages(r.network_alone, r.sudden, r.drifting),
            )
            for r in self.results
        ]
        header = ['Motion', '% or cm', 'Error']
        for name in ('No wall check', 'Sudden', 'Drifting'):
            header += [f'{name}:\n% flagged', '\n% silent']
        worst = max(max(r.sudden.silent_fraction, r.drifting.silent_fraction) for r in self.results)
        table = tabulate(rows, header, floatfmt=('', '+.1f', '.2f', *['.1f'] * 6))
        return f'{self.title}\n\n{table}\n\nAt worst, {worst:.1%} of frames are silent errors.'


class _Recording(NamedTuple):
    results_by_shot: list[list[NetworkResult]]
    labels: np.ndarray


def measure_camera_motion(
    bundle_path: Path,
    machine: SimulatedMachine,
    shot_count: int = 50,
    amounts: tuple[float, ...] = AMOUNTS,
) -> CameraMotionReport:
    """`machine` is the one that the model was trained on. Each case shows the same plasmas."""
    estimator = ShapeEstimator(bundle_path)
    bundle, card = estimator.bundle, estimator.bundle.card
    if (
        not card.synthetic
        or card.simulator_version != SIMULATOR_VERSION
        or card.reduction.stack > 1
    ):
        raise InputError(
            f'{bundle_path}: cannot read single frames of the simulator; give a model that was '
            'trained on shots of `mmpst simulate` and does not stack frames.'
        )
    campaign = Campaign(shot_count, _TIME_COUNT, _SEED, estimator.camera, machine=machine)
    clean = _record_campaign(estimator, campaign, machine)
    network_checker = QualityChecker(card, bundle.manifest.thresholds)

    def create_checkers() -> list[QualityChecker]:
        """One for each shot, which has seen that shot with the unmoved camera."""
        checkers = [bundle.create_checker() for _ in range(shot_count)]
        _check_recording(bundle, checkers, clean)
        return checkers

    def check_network_alone(recording: _Recording) -> list[Shape]:
        network_checker.reset()
        return _check_recording(bundle, [network_checker] * shot_count, recording)

    clean_shapes = check_network_alone(clean)
    results = []
    directions = list(itertools.product(get_args(MotionAxis), (-1, 1)))
    for axis, sign in track_progress(directions, 'Moving the camera', len(directions), 'direction'):
        drift_checkers = create_checkers()
        for amount in amounts:
            moved = _record_campaign(estimator, campaign, move_camera(machine, axis, sign * amount))
            cases = (
                check_network_alone(moved),
                _check_recording(bundle, create_checkers(), moved),
                _check_recording(bundle, drift_checkers, moved),
            )
            ratio = _compute_mae(cases[0], moved.labels) / _compute_mae(clean_shapes, clean.labels)
            outcomes = (_compute_outcome(shapes, moved.labels) for shapes in cases)
            results.append(MotionResult(axis, sign * amount, ratio, *outcomes))
    fresh_checkers = [bundle.create_checker() for _ in range(shot_count)]
    return CameraMotionReport(
        f'{len(clean.labels)} SYNTHETIC frames in each row, on {estimator.backend}',
        _compute_outcome(clean_shapes, clean.labels),
        _compute_outcome(_check_recording(bundle, fresh_checkers, clean), clean.labels),
        results,
    )


def _record_campaign(
    estimator: ShapeEstimator, campaign: Campaign, machine: SimulatedMachine
) -> _Recording:
    renderer, results_by_shot, labels = Renderer(machine, campaign.camera), [], []
    time_indices = np.linspace(*_TIME_INDEX_RANGE, campaign.shots * _FRAMES_PER_SHOT, dtype=int)
    for index in range(campaign.shots):
        shot = SimulatedShot(campaign, renderer, index)
        shot.time_s = shot.time_s[time_indices[index :: campaign.shots]]
        frames = list(shot.render_frames())
        inputs = [(frame.image, shot.conditions.exposure_ms, None) for frame in frames]
        results_by_shot.append(estimator.compute_results(inputs, []))
        labels += [measure_shape(frame.boundary.outline) for frame in frames]
    return _Recording(results_by_shot, np.array(labels))


def _check_recording(
    bundle: Bundle, checkers: list[QualityChecker], recording: _Recording
) -> list[Shape]:
    pairs = zip(checkers, recording.results_by_shot, strict=True)
    return [shape for pair in pairs for shape in check_results(bundle, *pair)]


def _compute_errors(shapes: list[Shape], labels: np.ndarray) -> np.ndarray:
    return np.abs([shape[: labels.shape[1]] for shape in shapes] - labels)


def _compute_mae(shapes: list[Shape], labels: np.ndarray) -> float:
    return float(_compute_errors(shapes, labels)[:, :3].mean())


def _compute_outcome(shapes: list[Shape], labels: np.ndarray) -> Outcome:
    is_good = np.array([shape.quality is GOOD for shape in shapes])
    bounds = compute_error_bounds(np.array([shape.sigma for shape in shapes]))
    is_wrong = (_compute_errors(shapes, labels) > bounds).any(axis=1)
    return Outcome(float(np.mean(~is_good)), float(np.mean(is_good & is_wrong)))
