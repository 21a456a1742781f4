"""Trains a model from a config."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from mmengine.config import Config
from mmengine.dist import barrier

from mmpst.camera.spec import Camera
from mmpst.datasets.boundary import resolve_boundary_spec
from mmpst.engine.config import get_config_name, load_config, wrap_config_errors
from mmpst.engine.initial_weights import InitialWeightsHook
from mmpst.engine.resuming import (
    DATA_ROOT_KEY,
    MAX_EPOCHS_KEY,
    RUN_ARGUMENTS_KEY,
    InterruptedRun,
    find_resume_checkpoint,
    get_run_arguments,
)
from mmpst.engine.runner import QuietRunner, get_launcher_rank, keep_freed_memory
from mmpst.engine.warping import (
    apply_machine_arguments,
    configure_warping,
    reset_warping,
)
from mmpst.engine.work_directory import (
    lock_work_directory,
    save_config,
)
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.models.checkpoint import find_best_checkpoint, set_head_boundary
from mmpst.models.stored_config import disable_pretrained
from mmpst.shots.data_directory import read_split
from mmpst.shots.inspection.audit import validate_dataset

_REQUIRED_SECTIONS = ('model', 'train_dataloader', 'train_cfg', 'optim_wrapper')


def train_model(
    config: PathLike | Config,
    data: PathLike | None = None,
    work_dir: PathLike | None = None,
    epochs: int | None = None,
    init: PathLike | None = None,
    resume: bool = False,
    launcher: str = 'none',
    check_data: bool = True,
    cfg_options: dict[str, Any] | None = None,
    machine: PathLike | None = None,
    equilibria: Sequence[PathLike] = (),
    camera: Camera | str | None = None,
) -> Path:
    """Trains a model, as `mmpst train` does.

    Args:
        config: A zoo name such as 'pst_tiny', the path of a config, or a Config, which is not
            modified.
        data: A directory of shot directories. By default, the config's, or else simulated shots.
        work_dir: The directory of the checkpoints and logs; by default, work_dirs/<config name>.
        epochs: Replaces the config's number of epochs.
        init: The initial weights: 'pst_nano', 'pst_tiny', a work directory or a checkpoint.
        resume: Continues the run in `work_dir`, if it has one, with that run's data and epochs.
        launcher: 'pytorch' under torchrun, or 'slurm' under srun.
        check_data: Refuses data in which `mmpst inspect` finds a problem.
        cfg_options: Config overrides by dotted key, such as {'train_dataloader.batch_size': 8}.
        machine: The JSON of `mmpst calibrate`. By default, a config with `warping` calibrates into
            `work_dir`. With no `data`, the model learns from synthetic frames of this machine.
        equilibria: Files or directories of planned equilibria, which training then emphasises.
        camera: With `machine` and no `data`, the frames' size and format, as in '640x448:Mono8'.

    Returns:
        The path of the best checkpoint, or of the last if no hook selects one.

    Raises:
        InputError: The config or the data is invalid, `work_dir` already holds a model, or a
            resumed run's settings have changed.
    """
    rank = get_launcher_rank(launcher)
    base_cfg = load_config(config)
    cfg = load_config(base_cfg, cfg_options)
    _check_required_sections(cfg)
    work_dir = Path(work_dir or cfg.get('work_dir') or Path('work_dirs', get_config_name(cfg)))
    checkpoint = find_resume_checkpoint(cfg, work_dir, resume)
    interrupted_run = InterruptedRun(checkpoint) if checkpoint else None
    if interrupted_run:
        recalled_cfg = load_config(base_cfg, interrupted_run.recall_overrides(base_cfg))
        _share_data_root(recalled_cfg, base_cfg)
        cfg = load_config(recalled_cfg, cfg_options)
    _apply_overrides(cfg, data, epochs)
    reset_warping(cfg)
    apply_machine_arguments(cfg, machine, equilibria, camera)
    _complete_config(cfg)
    _configure_boundary(cfg, interrupted_run)
    cfg.update(work_dir=str(work_dir), launcher=launcher)
    init_hook = None
    if interrupted_run:
        interrupted_run.check_settings(cfg, init)
    else:
        init_hook = None if init is None else InitialWeightsHook(init)
        data_root = cfg.train_dataloader.dataset.get('data_root')
        if check_data and data_root is not None:
            names = [name for names in read_split(data_root).values() for name in names]
            validate_dataset(data_root, list(dict.fromkeys(names)))

    with lock_work_directory(work_dir, rank):
        # Another run may have ended since the first check.
        if find_resume_checkpoint(cfg, work_dir, resume) != checkpoint:
            raise InputError(f'{work_dir}: another training has just written to it; try again.')
        configure_warping(cfg, work_dir, interrupted_run, rank)
        runner = _build_runner(cfg, init_hook, is_resuming=checkpoint is not None)
        runner.message_hub.update_info(RUN_ARGUMENTS_KEY, get_run_arguments(base_cfg, init))
        if checkpoint:
            runner.resume_from(checkpoint)
        elif rank == 0:
            save_config(cfg, work_dir, work_dir / runner.timestamp)
        runner.train()
        barrier()
    return find_best_checkpoint(work_dir)


def _check_required_sections(cfg: Config) -> None:
    for section in _REQUIRED_SECTIONS:
        if not cfg.get(section):
            raise InputError(
                f'{cfg.filename or "the config"}: has no {section}; '
                "add it, or inherit it as in _base_ = 'mmpst::pst_tiny.py'."
            )


def _apply_overrides(cfg: Config, data: PathLike | None, epochs: int | None) -> None:
    if data is not None:
        read_split(data)
        cfg.merge_from_dict({DATA_ROOT_KEY: str(data)})
        _share_data_root(cfg)
    if epochs is not None:
        if 'max_iters' in cfg.train_cfg:
            raise InputError(
                '`epochs` does not apply to an iteration-based loop; set train_cfg.max_iters.'
            )
        cfg.merge_from_dict({MAX_EPOCHS_KEY: epochs})
    for key in ('max_epochs', 'max_iters'):
        count = cfg.train_cfg.get(key)
        if count is not None and not (isinstance(count, int) and count >= 1):
            name = f'train_cfg.{key}' if epochs is None else '`epochs`'
            raise InputError(f'{name} is {count!r}; give an integer of 1 or more.')


def _share_data_root(cfg: Config, original_cfg: Config | None = None) -> None:
    """Gives the training data's root to the other datasets that state one.

    With `original_cfg`, only to those that had the same root as the training data there.
    """
    training = cfg.train_dataloader.dataset
    for section in ('val_dataloader', 'test_dataloader'):
        dataset = (cfg.get(section) or {}).get('dataset', {})
        if 'data_root' in dataset and (
            original_cfg is None
            or dataset.data_root == original_cfg.train_dataloader.dataset.get('data_root')
        ):
            dataset.data_root = training.get('data_root')


def _complete_config(cfg: Config) -> None:
    """Copies the settings that a config states once to where mmengine needs them."""
    if extra_targets := cfg.model.get('head', {}).get('extra_targets'):
        cfg.train_dataloader.dataset.extra_targets = extra_targets
    if cfg.get('val_cfg') is None or cfg.get('val_dataloader') is None:
        cfg.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
    elif cfg.val_cfg.get('type', 'ValLoop') == 'ValLoop':
        cfg.val_cfg.type = 'mmpst.InheritingValLoop'


def _configure_boundary(cfg: Config, interrupted_run: InterruptedRun | None) -> None:
    """Applies the config's `boundary` to the head and the dataset, if the labels have outlines."""
    dataset, settings, spec = cfg.train_dataloader.dataset, cfg.get('boundary'), None
    dataset.pop('boundary', None)  # A saved config has that of its run.
    began_without = interrupted_run is not None and interrupted_run.card.boundary_spec is None
    if settings not in (None, False) and not began_without:
        settings = {} if settings is True else settings
        if spec := resolve_boundary_spec(dataset, settings):
            dataset.boundary = settings
    set_head_boundary(cfg.model, spec)
    val_dataset = (cfg.val_dataloader or {}).get('dataset', {})
    val_dataset.pop('boundary', None)
    # Validation shots in another directory are measured against the training data's wall.
    if spec and val_dataset.get('data_root') not in (None, dataset.get('data_root')):
        val_dataset['boundary'] = msgspec.to_builtins(spec)


def _build_runner(
    cfg: Config, init_hook: InitialWeightsHook | None, is_resuming: bool
) -> QuietRunner:
    keep_freed_memory()
    # Pretrained weights that a checkpoint replaces are neither downloaded nor needed.
    build_cfg = copy.deepcopy(cfg)
    if is_resuming:
        build_cfg.model = disable_pretrained(cfg.model)
    elif init_hook is not None and 'backbone' in cfg.model:
        build_cfg.model.backbone = disable_pretrained(cfg.model.backbone)
    with wrap_config_errors(cfg.filename):
        runner = QuietRunner.from_cfg(build_cfg)
        runner.cfg.model = cfg.model
        # These properties build the loops and their datasets.
        _ = runner.train_loop, runner.val_loop
    if init_hook is not None:
        runner.register_hook(init_hook)
        # The saved config keeps the base rate, so that it can be used with `init` again.
        # Weights that know only one campaign's shapes need the full rate to learn all others.
        has_learned_shapes = 'warping' not in cfg.train_dataloader.dataset or (
            init_hook.card is not None and init_hook.card.covers_vessel
        )
        if 'init_lr_mult' in cfg and has_learned_shapes:
            runner.optim_wrapper['optimizer']['lr'] *= cfg.init_lr_mult
    return runner
