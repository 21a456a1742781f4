"""Checkpoints, loaded without running code or contacting a host."""

import logging
import pickle
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from mmengine.logging import HistoryBuffer, MMLogger
from mmengine.registry import DefaultScope
from mmengine.runner import CheckpointLoader

from mmpst.errors import InputError, wrap_read_errors
from mmpst.files import PathLike
from mmpst.machine.description import Machine
from mmpst.models.migration import migrate_checkpoint
from mmpst.models.regressor import ShapeRegressor
from mmpst.models.stored_config import check_stored_config, disable_pretrained
from mmpst.plasma.boundary_targets import BoundarySpec
from mmpst.plasma.card import DataCard
from mmpst.registry import MODELS

FORMAT_VERSION = 2
TRAINING_ONLY = 'distiller'
"""The key in the model config, and the prefix in the state dict, that only training uses."""


class TrainingRecord(msgspec.Struct):
    """A checkpoint's meta['mmpst'], as JSON."""

    format_version: int
    card: DataCard
    model: dict[str, Any]
    """The model config, without the settings that only training needs."""
    data_root: str
    epochs: int
    """The planned length of the run."""
    model_name: str = ''
    """The name of the config."""
    completed_epochs: int = 0
    """When this checkpoint was written."""
    simulate: dict[str, Any] | None = None
    """The settings of the default synthetic data; None if the user named the data."""
    machine: Machine | None = None
    """That of the generated frames; None if the model learned from real frames alone."""


def _get_history_statistic(owner: type, name: str) -> Callable:
    """Replaces `getattr`, through which mmengine's loss history pickles its methods."""
    if owner is not HistoryBuffer or name not in ('min', 'max', 'current', 'mean'):
        raise pickle.UnpicklingError('getattr is not allowed')
    return getattr(HistoryBuffer, name)


_SAFE_GLOBALS: list[Any] = [
    HistoryBuffer,
    (_get_history_statistic, 'builtins.getattr'),
    np.ndarray,
    np.dtype,
    np.zeros(0).__reduce__()[0],
    np.float64(0).__reduce__()[0],
    *(type(np.dtype(code)) for code in 'fdil'),
]


@CheckpointLoader.register_scheme('', force=True)
def load_from_local(filename: str, map_location: Any) -> dict:
    """Replaces mmengine's loader of that name, which unpickles anything."""
    return read_checkpoint(filename, map_location)


def read_checkpoint(filename: PathLike, map_location: Any = 'cpu') -> dict:
    """Reads tensors and plain data only, and migrates an earlier format."""
    path = Path(filename).expanduser()
    if not path.is_file():
        raise InputError(f'{path}: no such checkpoint; check the path.')
    try:
        with torch.serialization.safe_globals(_SAFE_GLOBALS):
            checkpoint = torch.load(path, map_location, weights_only=True)
    except (
        pickle.UnpicklingError,
        zipfile.BadZipFile,
        RuntimeError,
        EOFError,
        LookupError,
        OSError,
    ):
        checkpoint = None
    if not isinstance(checkpoint, dict):
        raise InputError(
            f'{path}: is damaged, or holds more than weights and plain data; '
            'copy it again or train again.'
        )
    # Runner.resume would run this entry as Python.
    checkpoint.get('meta', {}).pop('config', None)
    migrate_checkpoint(checkpoint)
    return checkpoint


def read_record(checkpoint: dict, path: PathLike) -> TrainingRecord:
    try:
        text = checkpoint['meta']['mmpst']
        version = msgspec.json.decode(text)['format_version']
        if version <= FORMAT_VERSION:
            return msgspec.json.decode(text, type=TrainingRecord)
    except KeyError, TypeError, msgspec.DecodeError:
        raise InputError(
            f'{path}: is not an mmpst checkpoint; give one from `mmpst train`.'
        ) from None
    raise InputError(f'{path}: has format {version}, which is newer than this mmpst; upgrade it.')


def find_best_checkpoint(source: PathLike) -> Path:
    """A work directory's best checkpoint, or its last if it has no best. A file is returned."""
    source = Path(source)
    if source.is_file():
        return source
    if paths := list(source.glob('best*.pth')):
        return max(paths, key=lambda path: path.stat().st_mtime)
    if path := find_recorded_checkpoint(source):
        return path
    raise InputError(
        f'{source}: is neither a checkpoint nor a directory with a best*.pth; '
        'run `mmpst train` first.'
    )


def find_recorded_checkpoint(work_dir: Path) -> Path | None:
    """The checkpoint that mmengine's CheckpointHook named in last_checkpoint, if it exists."""
    with suppress(OSError, ValueError):
        recorded = Path((work_dir / 'last_checkpoint').read_text().strip())
        # The path is absolute, and the work directory may have been moved or copied.
        return next((path for path in (work_dir / recorded.name, recorded) if path.is_file()), None)
    return None


@dataclass(frozen=True)
class LoadedCheckpoint:
    path: Path
    model: ShapeRegressor
    record: TrainingRecord


def load_checkpoint(source: PathLike, model_cfg: dict | None = None) -> LoadedCheckpoint:
    """Loads the model of a work directory or checkpoint, in eval mode.

    `model_cfg` replaces the stored model config. Pretrained weights that either names are not
    fetched, since the checkpoint replaces them.
    """
    path = find_best_checkpoint(source)
    checkpoint = read_checkpoint(path)
    record = read_record(checkpoint, path)
    is_stored = model_cfg is None
    model_cfg = disable_pretrained(record.model if model_cfg is None else model_cfg)
    model_cfg[TRAINING_ONLY] = None
    set_head_boundary(model_cfg, record.card.boundary_spec)
    if is_stored:
        check_stored_config(model_cfg, path)
    with wrap_read_errors(path) if is_stored else nullcontext(), _suppress_mmengine_info():
        model = build_model(model_cfg)
    try:
        model.load_state_dict(drop_training_weights(checkpoint['state_dict']))
    except RuntimeError:
        raise InputError(
            f'{path}: its weights do not match the model; give the config that it was trained with.'
        ) from None
    model.fit(record.card)
    return LoadedCheckpoint(path, model.eval(), record)


@contextmanager
def _suppress_mmengine_info() -> Iterator[None]:
    """TIMMBackbone logs its feature maps to stdout, which holds a command's results."""
    logger = MMLogger.get_current_instance()
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.setLevel(level)


def set_head_boundary(model_cfg: dict, spec: BoundarySpec | None) -> None:
    """Makes the head predict the targets of `spec`. The data decides them, not the config."""
    head = model_cfg.get('head') or {}
    head.pop('boundary_gaps', None)
    if spec:
        head['boundary_gaps'] = list(spec.gap_names)


def build_model(model_cfg: dict) -> ShapeRegressor:
    with DefaultScope.overwrite_default_scope('mmpst'):
        return MODELS.build(model_cfg)


def drop_training_weights(state_dict: dict) -> dict:
    return {key: value for key, value in state_dict.items() if not key.startswith(TRAINING_ONLY)}
