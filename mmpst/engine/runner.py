"""mmengine's runner, adapted to a command-line tool and to machines without a GPU."""

import ctypes
import logging
import os
import platform
import subprocess
import uuid
from pathlib import Path
from typing import Any

import torch
from mmengine.logging import MMLogger
from mmengine.model import MMDistributedDataParallel, is_model_wrapper
from mmengine.runner import IterBasedTrainLoop, Runner
from mmengine.visualization import Visualizer
from torch import nn

from mmpst.engine.config import wrap_config_errors
from mmpst.errors import InputError
from mmpst.models import ShapeRegressor
from mmpst.registry import MODEL_WRAPPERS

# Parameters of glibc's mallopt.
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_RANK_VARIABLES = {'pytorch': 'RANK', 'slurm': 'SLURM_PROCID'}


@MODEL_WRAPPERS.register_module()
class AnyDeviceDDP(MMDistributedDataParallel):
    """Drops `device_ids` for a model on the CPU, where mmengine passes them too."""

    def __init__(self, module: nn.Module, device_ids: list[int] | None = None, **kwargs: Any):
        is_on_gpu = next(module.parameters()).is_cuda
        super().__init__(module=module, device_ids=device_ids if is_on_gpu else None, **kwargs)


class QuietRunner(Runner):
    """Writes the full log to the work directory, and only errors to the terminal."""

    def __init__(self, *args: Any, experiment_name: str | None = None, **kwargs: Any) -> None:
        # Runs with one name that start in the same second would share their logger and state.
        name = f'{experiment_name or "mmpst"}_{uuid.uuid4().hex[:8]}'
        super().__init__(*args, experiment_name=name, **kwargs)  # type: ignore[misc]

    def resume_from(self, checkpoint: Path) -> None:
        """Makes `train` resume, without adding `resume` and `load_from` to the stored config."""
        self._resume, self._load_from = True, str(checkpoint)

    def dump_config(self) -> None:
        """Does nothing, since mmengine would replace any file that has the config's name."""

    def build_logger(self, *args: Any, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(*args, **kwargs)
        for handler in logger.handlers:
            if not isinstance(handler, logging.FileHandler):
                handler.setLevel(logging.ERROR)
        return logger

    def build_visualizer(self, visualizer: Visualizer | dict | None = None) -> Visualizer:
        """ShapeVisualizer replaces its base class, which version 1 configs name or default to."""
        if visualizer is None:
            visualizer = dict(vis_backends=[dict(type='LocalVisBackend')])
        if isinstance(visualizer, dict) and visualizer.get('type', 'Visualizer') == 'Visualizer':
            visualizer = {**visualizer, 'type': 'mmpst.ShapeVisualizer'}
        return super().build_visualizer(visualizer)

    # `train` builds the next two, outside the caller's `wrap_config_errors`.
    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        with wrap_config_errors(self.cfg.filename):
            return super().build_optim_wrapper(optim_wrapper)

    def build_param_scheduler(self, scheduler: Any) -> Any:
        with wrap_config_errors(self.cfg.filename):
            return super().build_param_scheduler(scheduler)

    def setup_env(self, env_cfg: dict) -> None:
        # mmengine's `init_dist` starts by selecting a GPU.
        if self.distributed and not (
            torch.cuda.is_available() or torch.distributed.is_initialized()
        ):
            if self.launcher == 'slurm':
                _export_slurm_variables(env_cfg.get('dist_cfg', {}).get('port'))
            torch.distributed.init_process_group('gloo')
        super().setup_env(env_cfg)


def _export_slurm_variables(port: int | None) -> None:
    """Sets the variables that torchrun would set, as mmengine does on a GPU."""
    environment = os.environ
    environment['RANK'] = environment['SLURM_PROCID']
    environment['WORLD_SIZE'] = environment['SLURM_NTASKS']
    environment['LOCAL_RANK'] = environment['SLURM_LOCALID']
    environment['MASTER_PORT'] = str(port or environment.get('MASTER_PORT', 29500))
    if 'MASTER_ADDR' not in environment:
        command = ['scontrol', 'show', 'hostname', environment['SLURM_NODELIST']]
        environment['MASTER_ADDR'] = subprocess.check_output(command, text=True).split()[0]


def get_launcher_rank(launcher: str) -> int:
    """The rank of this process, before the process group exists."""
    if launcher == 'none':
        return 0
    if launcher not in _RANK_VARIABLES:
        raise InputError(f"`launcher` is {launcher!r}; use 'none', 'pytorch' or 'slurm'.")
    if _RANK_VARIABLES[launcher] not in os.environ:
        raise InputError(
            f'`launcher` is {launcher}, but {_RANK_VARIABLES[launcher]} is not set; '
            'start the command with torchrun or srun.'
        )
    return int(os.environ[_RANK_VARIABLES[launcher]])


def unwrap_model(runner: Runner) -> ShapeRegressor:
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


def is_iteration_based(runner: Runner) -> bool:
    return isinstance(runner.train_loop, IterBasedTrainLoop)


def get_progress(runner: Runner) -> tuple[str, int, int]:
    """The unit that the training loop counts, the completed count and the planned count."""
    if is_iteration_based(runner):
        return 'iteration', runner.iter, runner.max_iters
    return 'epoch', runner.epoch, runner.max_epochs


def keep_freed_memory() -> None:
    """Stops glibc from returning large tensors to the kernel, which costs page faults each step."""
    if platform.libc_ver()[0] == 'glibc':
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
