"""A trained model's size, and its errors on clean and perturbed test shots."""

from collections.abc import Sequence
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from mmpst.benchmark.protocol import RunManifest, read_run_state, select_learning_rate
from mmpst.benchmark.zoo_metrics import Trace, ZooMetrics
from mmpst.benchmark.zoo_models import ZooModel
from mmpst.camera.reduce import Reducer
from mmpst.datasets import CCDDataset
from mmpst.engine.testing import build_unseen_dataset
from mmpst.models import ShapeRegressor
from mmpst.models.checkpoint import LoadedCheckpoint
from mmpst.plasma.targets import SHAPE_SLICE, SHAPE_TARGETS
from mmpst.realtime.checks import GOOD
from mmpst.report.predictions import Predictions
from mmpst.report.robustness import measure_robustness, perturb_shots
from mmpst.shots.folder import Shot
from mmpst.simulation.perturbations import PERTURBATIONS

_BATCH_SIZE = 16


def measure_model(
    zoo_model: ZooModel, checkpoint: LoadedCheckpoint, data: Path, manifest: RunManifest
) -> ZooMetrics:
    """Scores the six shape parameters, which every model predicts, in torch."""
    model = checkpoint.model
    dataset = build_unseen_dataset(model.card, data)
    cases = perturb_shots(dataset.shots, PERTURBATIONS)
    predict = partial(_predict_shots, model, dataset)
    degradations = measure_robustness(predict, predict(dataset.shots), cases)
    clean, brightened = degradations['brightened'].clean, degradations['brightened'].perturbed
    score = clean.compute_score()
    shot_mae, label_counts = score.shot_errors
    r_cells = clean.shot_index == clean.shot_index[0], SHAPE_TARGETS.names.index('R')
    if manifest.trials:
        rate = select_learning_rate(manifest.trials)
    else:
        rate = zoo_model.cfg.optim_wrapper.optimizer.lr
    return ZooMetrics(
        data_sha256=manifest.data_sha256,
        protocol=manifest.protocol,
        epochs=checkpoint.record.epochs,
        trials=manifest.trials,
        rate=rate,
        training_cpu_seconds=round(read_run_state(checkpoint.path.parent)['cpu_seconds'], 1),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        macs=count_multiply_adds(model),
        shot_mae=_to_rounded_list(shot_mae),
        shot_frames=label_counts.max(axis=1).tolist(),
        phase_mae={name: _to_rounded_list(subset.mae) for name, subset in score.by_phase.items()},
        perturbed_mae={
            name: _to_rounded_list(result.score.mae) for name, result in degradations.items()
        },
        baseline_mae=_to_rounded_list(score.score_constant(model.card.label_mean[SHAPE_SLICE]).mae),
        trace=Trace(
            _to_rounded_list(clean.time_s[r_cells[0]]),
            _to_rounded_list(clean.labels[r_cells]),
            _to_rounded_list(clean.values[r_cells]),
            _to_rounded_list(brightened.values[r_cells]),
        ),
        config_hash=manifest.config_hash,
    )


def count_multiply_adds(model: ShapeRegressor) -> int:
    """In convolutions and matrix products, for one input."""
    with FlopCounterMode(display=False) as counter:
        model(torch.rand(1, *model.card.reduction.input_shape), torch.ones(1, 1))
    return counter.get_total_flops() // 2


def _to_rounded_list(values: np.ndarray) -> list:
    return values.astype(np.float64).round(6).tolist()


@torch.no_grad()
def _predict_shots(
    model: ShapeRegressor, dataset: CCDDataset, shots: Sequence[Shot]
) -> Predictions:
    """Predicts the rows of `dataset`, with the frames of `shots` in place of `dataset.shots`."""
    reduce = Reducer(dataset.reduction)
    values, time_s = np.empty((len(dataset), SHAPE_TARGETS.size)), np.empty(len(dataset))
    for shot_index, shot in enumerate(shots):
        images = np.stack([reduce(frame) for frame in shot.frames()])
        shot_rows = np.flatnonzero(dataset.shot_index == shot_index)
        time_s[shot_rows] = shot.time_s[dataset.frame_index[shot_rows, -1]]
        for rows in map(list, batched(shot_rows, _BATCH_SIZE, strict=False)):
            inputs = torch.from_numpy(images[dataset.frame_index[rows]]).flatten(1, 2)
            exposure_ms = torch.tensor(dataset.exposure_ms[rows, None], dtype=torch.float32)
            values[rows] = model(inputs, exposure_ms)[:, SHAPE_SLICE].numpy()
    # Sigmas and quality are calibrated only at export.
    return Predictions(
        SHAPE_TARGETS,
        dataset.shot_index,
        time_s,
        values,
        sigmas=np.full_like(values, np.nan),
        quality=np.full(len(values), GOOD.value),
        labels=dataset.labels[:, SHAPE_SLICE],
        phase=dataset.phase,
    )
