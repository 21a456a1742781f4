"""Adapts a trained model to a few new shots, as after a vent or for a new scenario."""

import logging
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from mmpst.datasets import CCDDataset
from mmpst.datasets.ccd import check_camera, get_card_settings
from mmpst.datasets.synthetic import get_data_directory
from mmpst.deploy.frames import LabelledFrames
from mmpst.deploy.preparation import prepare_model
from mmpst.engine.config import load_config
from mmpst.engine.resuming import find_resume_checkpoint
from mmpst.engine.testing import run_test_loop
from mmpst.engine.training import train_model
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.machine.description import Machine, write_machine
from mmpst.models.checkpoint import LoadedCheckpoint, load_checkpoint
from mmpst.realtime.motion.alignment import WallModel
from mmpst.realtime.motion.comparison import ViewChange, measure_view_change
from mmpst.report.scoring import Score, format_mae_table
from mmpst.shots.calibration import CalibrationError, calibrate_camera
from mmpst.shots.data_directory import SPLIT_NAME, read_shots, read_split
from mmpst.shots.identity import matches_identity

_FRAME_BUDGET, _LEARNING_RATE_FACTOR = 120_000, 0.3
# With fewer new shots, none is set aside as a test shot.
_MIN_SHOTS_FOR_TEST = 8
_MAX_EARLIER_SHOTS = 64
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class FinetuningResult:
    """`str` gives what `mmpst finetune` prints."""

    checkpoint: Path
    change: ViewChange | None
    """None if the old shots are gone, or show no wall to compare with."""
    scores: dict[str, Score]
    """Of the old and the new model on new shots, and on old ones if they are at hand."""
    description: str

    def __str__(self) -> str:
        table = format_mae_table(self.scores)
        change = self.change or 'The view could not be compared with that of the old shots.'
        return f'{change}\n\n{self.description}\n{table}\n{self.checkpoint}: the trained model'


def finetune_model(
    checkpoint: PathLike,
    data: PathLike,
    work_dir: PathLike,
    resume: bool = False,
    check_data: bool = True,
    cfg_options: dict[str, Any] | None = None,
) -> FinetuningResult:
    """Recalibrates the camera on new shots, and trains a copy of a model on them.

    The light and the shapes of the model's own shots are replayed through the new camera, so that
    it keeps what it knew.

    Args:
        checkpoint: A work directory or a checkpoint, which is not modified.
        data: A directory of new, labelled shots of the same camera.
        work_dir: The directory of the new model.
        resume, check_data, cfg_options: As for `train_model`.
    """
    old, work_dir = load_checkpoint(checkpoint), Path(work_dir)
    split = _split_new_shots(data)
    check_camera(old.record.card, data, split['train'][0])
    cfg = _build_config(old, split)
    find_resume_checkpoint(cfg, work_dir, resume)  # Refuses a used directory before the long part.
    old_data = _find_old_data(old)
    names = split['train'] + split['val']
    change = _compare_views(old, old_data, data, names) if old_data else None
    is_unmoved = change is not None and not change.has_camera_moved
    # Many old shots determine the camera better than a few new ones.
    machine = (is_unmoved and old.record.machine) or _recalibrate(old.record.machine, data, names)
    with tempfile.TemporaryDirectory() as directory:
        _configure_warping(cfg, old, old_data, machine, Path(directory))
        path = train_model(
            cfg, data, work_dir, None, old.path, resume, 'none', check_data, cfg_options
        )
    new = load_checkpoint(path)
    role = 'test' if split['test'] else 'val'
    scores = _score_models(old, new, data, split[role], 'new shots')
    description = f'New shots: {", ".join(split[role])}, which '
    description += 'neither model has seen.' if split['test'] else 'validated the new model.'
    if old_data and is_unmoved and not old.record.card.has_time_blocks:
        names = list(old.record.card.val_shots)[:_MAX_EARLIER_SHOTS]
        scores |= _score_models(old, new, old_data, names, 'old shots') if names else {}
    return FinetuningResult(path, change, scores, description)


def _split_new_shots(data: PathLike) -> dict[str, list[str]]:
    split = read_split(data)
    names = list(dict.fromkeys(split['train'] + split['val'] + split['test']))
    if len(names) < 3:
        raise InputError(f'{data}: has {len(names)} labelled shots; fine-tuning needs at least 3.')
    if len(names) >= _MIN_SHOTS_FOR_TEST or Path(data, SPLIT_NAME).exists():
        return split
    return dict(train=names[:-1], val=names[-1:], test=[])


def _build_config(old: LoadedCheckpoint, split: dict[str, list[str]]) -> Config:
    """The stored model with mmpst's recipe. The saved config is Python, and so is not loaded."""
    card, cfg = old.record.card, load_config('pst_nano')
    settings = get_card_settings(card)
    cfg.model, cfg.boundary = old.record.model, settings.pop('boundary')
    cfg.train_dataloader.dataset.update(settings, shots=split['train'])
    cfg.val_dataloader.dataset.shots = split['val']
    cfg.train_cfg.frames, cfg.init_lr_mult = _FRAME_BUDGET, _LEARNING_RATE_FACTOR
    return cfg


def _find_old_data(old: LoadedCheckpoint) -> Path | None:
    record = old.record
    try:
        data = get_data_directory(record.data_root, record.simulate)
        for name, identity in list(record.card.train_shots.items())[:1]:
            if matches_identity(read_shots(data, [name])[0], identity):
                return data
    except InputError:
        pass
    logger.warning(
        "The model's own shots are not in %s, so they are not replayed.", record.data_root
    )
    return None


def _compare_views(
    old: LoadedCheckpoint, old_data: Path, data: PathLike, names: list[str]
) -> ViewChange | None:
    if not old.record.card.val_shots or (walls := prepare_model(old, old_data).walls) is None:
        return None
    frames = LabelledFrames.from_dataset(CCDDataset.from_card(old.record.card, data, names))
    return measure_view_change(WallModel(walls), frames.image, frames.exposure_ms)


def _recalibrate(old: Machine | None, data: PathLike, names: list[str]) -> Machine | None:
    """If a few shots do not determine the camera, it is taken to have only turned and risen."""
    with suppress(CalibrationError):
        return calibrate_camera(data, shot_names=names)
    if old is None:
        return None
    lens = old.camera.lens
    principal_x, principal_y = lens.principal_point
    known = dict(
        r=old.camera.pose.r,
        focal_length=lens.focal_length,
        principal_x=principal_x,
        principal_y=principal_y,
    )
    with suppress(CalibrationError):
        return calibrate_camera(
            data, known=known, lens_model=lens.model, mirrored=lens.mirrored, shot_names=names
        )
    return None


def _configure_warping(
    cfg: Config,
    old: LoadedCheckpoint,
    old_data: Path | None,
    machine: Machine | None,
    directory: Path,
) -> None:
    """Without `machine`, training tries to calibrate, and says what it does when that fails."""
    cfg.warping = {}
    if machine is None:
        return
    write_machine(directory / 'new.json', machine)
    cfg.warping['machine'] = str(directory / 'new.json')
    if old_data and old.record.machine and old.record.card.coverage == 'vessel':
        write_machine(directory / 'old.json', old.record.machine)
        names = np.array(list(old.record.card.train_shots))
        cfg.warping.update(
            earlier_data=str(old_data),
            earlier_shots=names[:: -(-len(names) // _MAX_EARLIER_SHOTS)].tolist(),
            earlier_machine=str(directory / 'old.json'),
        )


def _score_models(
    old: LoadedCheckpoint, new: LoadedCheckpoint, data: PathLike, names: list[str], label: str
) -> dict[str, Score]:
    scores = {}
    for age, checkpoint in (('old', old), ('new', new)):
        card = checkpoint.record.card
        dataset = CCDDataset.from_card(card, data, names)
        scores[f'{age} model, {label}'] = run_test_loop(checkpoint.model, card, dataset).score
    return scores
