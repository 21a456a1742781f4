"""The training protocol of the benchmark: a learning-rate search, then a fixed schedule."""

import logging
import math
import tempfile
from pathlib import Path

import msgspec
from mmengine.config import Config

from mmpst.benchmark.zoo_metrics import TrainingProtocol, Trial, read_metrics
from mmpst.benchmark.zoo_models import TEACHER_NAME, ZooModel
from mmpst.engine.config import load_config
from mmpst.engine.hooks import LAST_CHECKPOINT, TrainingDivergedError
from mmpst.engine.training import train_model
from mmpst.errors import InputError
from mmpst.files import read_json
from mmpst.models.checkpoint import read_checkpoint
from mmpst.outputs import RESULTS_FILE, check_output, write_results
from mmpst.shots.data_directory import read_split

_MANIFEST_NAME = 'zoo_run.json'
_MAX_ERROR_RATIO = 1.1
logger = logging.getLogger(__name__)


class RunManifest(msgspec.Struct):
    """Marks a work directory as the benchmark's, and holds the search results so far."""

    config_hash: str
    data_sha256: str
    protocol: TrainingProtocol
    trials: list[Trial] = []


def prepare_manifest(
    work_dir: Path, model: ZooModel, data_sha256: str, protocol: TrainingProtocol
) -> RunManifest:
    """The manifest of the interrupted run in `work_dir`, or a new one. Nothing is written.

    Raises:
        InputError: If `work_dir` holds anything but a run of the benchmark with these settings.
    """
    expected = RunManifest(model.compute_config_hash(), data_sha256, protocol)
    path = work_dir / _MANIFEST_NAME
    if not path.exists():
        if read_metrics(work_dir) is None:
            check_output(work_dir)
        return expected
    check_output(path, RESULTS_FILE)
    manifest = read_json(path, RunManifest, f'remove {work_dir} to train again')
    if msgspec.structs.replace(manifest, trials=[]) != expected:
        raise InputError(
            f'{work_dir}: was trained with another config, data or schedule; '
            'remove it to train again, or name another `work_dir`.'
        )
    return manifest


def search_and_train(model: ZooModel, data: Path, root: Path, manifest: RunManifest) -> None:
    """Trains in `root / model.name`, resuming an earlier call. Appends to `manifest.trials`."""
    work_dir, protocol = root / model.name, manifest.protocol
    write_results(work_dir / _MANIFEST_NAME, manifest)
    if model.has_frame_budget:
        train_model(_build_config(model, root), data, work_dir, resume=True)
        return
    for rate in protocol.rates[len(manifest.trials) :]:
        manifest.trials.append(_run_trial(_build_config(model, root, rate), data))
        write_results(work_dir / _MANIFEST_NAME, manifest)
        logger.info('Tried a learning rate of %g.', rate)
    cfg = _build_config(model, root, select_learning_rate(manifest.trials))
    train_model(cfg, data, work_dir, protocol.epochs, resume=True)


def select_learning_rate(trials: list[Trial]) -> float:
    """The lowest rate near the best: a short trial favours rates that stall in a long run."""
    errors = {trial.rate: trial.validation_error or math.inf for trial in trials}
    max_error = _MAX_ERROR_RATIO * min(errors.values())
    return min(rate for rate, error in errors.items() if error <= max_error)


def read_run_state(work_dir: Path) -> dict:
    """The runtime info of the last checkpoint, with `best_error` and `cpu_seconds`."""
    return read_checkpoint(work_dir / LAST_CHECKPOINT)['message_hub']['runtime_info']


def _build_config(model: ZooModel, root: Path, rate: float | None = None) -> Config:
    # Every model is scored at its best validation epoch.
    checkpoint_hook = dict(_delete_=True, type='mmpst.KeepCheckpointsHook')
    cfg = load_config(model.cfg, {'default_hooks.checkpoint': checkpoint_hook})
    # A pool worker is a daemon, which cannot start data-loader processes.
    for loader in (cfg.train_dataloader, cfg.val_dataloader):
        loader.update(num_workers=0, persistent_workers=False)
    if rate is not None:
        cfg.optim_wrapper.optimizer.lr = rate
    if model.uses_zoo_teacher:
        cfg.model.distiller.teacher = str(root / TEACHER_NAME)
    return cfg


def _run_trial(cfg: Config, data: Path) -> Trial:
    rate = cfg.optim_wrapper.optimizer.lr
    cfg.train_dataloader.dataset.shots = read_split(data)['train'][::2]
    with tempfile.TemporaryDirectory() as work_dir:
        try:
            train_model(cfg, data, work_dir, epochs=1)
        except TrainingDivergedError:
            return Trial(rate, None, 0.0)
        state = read_run_state(Path(work_dir))
    return Trial(rate, state['best_error'], state['cpu_seconds'])
