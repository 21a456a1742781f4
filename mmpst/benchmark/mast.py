"""`mmpst benchmark mast`: each quarter of one real discharge, held out in turn."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path

import numpy as np
import torch

from mmpst.atomic import atomic_directory
from mmpst.benchmark.generalisation import Row, Table, claim_work_directory, prepare_predictor
from mmpst.datasets import CCDDataset
from mmpst.engine.training import train_model
from mmpst.errors import InputError
from mmpst.models.checkpoint import load_checkpoint
from mmpst.plasma.boundary_targets import BOUNDARY
from mmpst.plasma.outline import build_outline, resample_outline
from mmpst.plasma.targets import SHAPE_SLICE
from mmpst.report.predictions import Predictions, collect_predictions
from mmpst.report.scoring import score_predictions
from mmpst.shots.data_directory import (
    find_shot_directories,
    read_data_wall,
    read_shots,
    write_data_wall,
)
from mmpst.shots.folder import Shot, write_shot
from mmpst.shots.identity import compute_identity

_FOLD_COUNT = 4
# The paper's 7 epochs would be 14 steps on so few frames.
_PAPER_EPOCHS = 100
_TITLE = (
    'REAL frames of one discharge, each quarter held out from calibration and training. Errors '
    'include flagged frames.\nThe quarters share one wall, one camera setting and one fuelling, '
    'so this says little about another discharge.'
)


def measure_mast(
    data: Path, work_dir: Path, equilibria: Sequence[Path] = (), frame_budget: int | None = None
) -> Table:
    """`data` holds one shot with outlines. Finished work in `work_dir` is reused."""
    shots = read_shots(data, list(find_shot_directories(data)))
    shot, wall = shots[0], read_data_wall(data)
    if len(shots) != 1 or wall is None or not (shot.labels and shot.labels.boundaries):
        raise InputError(
            f'{data}: is not one shot with outlines and a wall; run `make example-mast` first.'
        )
    claim_work_directory(work_dir, (compute_identity(shot), [path.name for path in equilibria]))
    labelled = np.flatnonzero(np.isfinite(shot.get_frame_labels()).all(axis=1))
    rows = []
    for index, held_out in enumerate(np.array_split(labelled, _FOLD_COUNT), 1):
        directory, kept = work_dir / f'quarter_{index}', np.setdiff1d(labelled, held_out)
        fold_data = directory / 'data'
        if not fold_data.exists():
            _write_fold(fold_data, shot, kept, wall)
        predictor = prepare_predictor(
            directory / f'nano_{frame_budget or "full"}',
            frame_budget,
            equilibria=equilibria,
            data=fold_data,
        )
        predictions = collect_predictions(predictor, shots)
        test = predictions.select_frames(held_out)
        start_ms, end_ms = 1000 * shot.time_s[held_out[[0, -1]]]
        name = f'{start_ms:.0f} to {end_ms:.0f} ms'
        rows.append(Row.from_score('pst_nano', name, test.compute_score()))
        images = CCDDataset.from_card(predictor.bundle.card, data, [shot.name])
        baselines = {
            'pst_tiny_paper': _predict_with_paper_recipe(directory, data, held_out, test),
            'nearest training frame': predictions.labels[_find_nearest(images, kept, held_out)],
        }
        for model, values in baselines.items():
            score = score_predictions(values, test.labels, test.targets)
            rows.append(Row.from_score(model, name, score))
    return Table(_TITLE, sorted(rows, key=lambda row: row.model))


def _write_fold(data: Path, shot: Shot, kept: np.ndarray, wall: np.ndarray) -> None:
    frames = compress(shot.frames(), np.isin(np.arange(len(shot.time_s)), kept))
    with atomic_directory(data) as directory:
        time_s, exposure_ms = shot.time_s[kept], shot.exposure_ms[kept]
        write_shot(
            directory / shot.name,
            frames,
            shot.camera,
            time_s,
            exposure_ms,
            shot.labels,
            synthetic=shot.synthetic,
        )
        write_data_wall(directory, wall)


def _load_frames(dataset: CCDDataset, frame_indices: np.ndarray) -> torch.Tensor:
    rows = np.searchsorted(dataset.frame_index[:, -1], frame_indices)
    return torch.stack([dataset.load_inputs(row) for row in rows]).float()


def _find_nearest(dataset: CCDDataset, kept: np.ndarray, held_out: np.ndarray) -> np.ndarray:
    """For each held-out frame, the kept one that correlates best with it."""
    images = _load_frames(dataset, np.concatenate([held_out, kept])).flatten(1).sqrt()
    return kept[np.corrcoef(images.numpy())[: len(held_out), len(held_out) :].argmax(axis=1)]


@torch.no_grad()
def _predict_with_paper_recipe(
    directory: Path, data: Path, held_out: np.ndarray, test: Predictions
) -> np.ndarray:
    """Its six values, and the four arcs that the paper draws through them."""
    with torch.enable_grad():
        path = train_model(
            'pst_tiny_paper',
            directory / 'data',
            directory / 'paper',
            _PAPER_EPOCHS,
            resume=True,
            cfg_options={'train_cfg.val_interval': 10},
        )
    checkpoint = load_checkpoint(path)
    card = checkpoint.record.card
    dataset = CCDDataset.from_card(card, data, list(card.train_shots))
    model = checkpoint.model.eval()
    exposure_ms = torch.from_numpy(
        np.nan_to_num(dataset.shots[0].exposure_ms[held_out, None], nan=1)
    )
    shapes = model(_load_frames(dataset, held_out), exposure_ms.float()).numpy()
    values = np.full_like(test.labels, np.nan)
    values[:, SHAPE_SLICE] = shapes
    outlines = [resample_outline(build_outline(shape)).ravel() for shape in shapes]
    values[:, test.targets.slices[BOUNDARY]] = outlines
    return values
