"""`mmpst benchmark training`: mmpst's training step against mmengine's stock fp32 step."""

import multiprocessing
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import msgspec
import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from tabulate import tabulate

from mmpst.datasets.synthetic import get_synthetic_data
from mmpst.engine.config import load_config
from mmpst.engine.runner import QuietRunner, keep_freed_memory

_WARM_UP_STEPS, _ROUND_COUNT = 8, 3
_CAMPAIGN_SETTINGS = dict(shots=60, frames=32)


class TrainingSpeed(msgspec.Struct):
    frames_per_s: float
    loading_fraction: float = msgspec.field(name='loading_share')
    """The fraction of a step spent reading and collating the batch."""


class TrainingReport(msgspec.Struct):
    config: str
    threads: int
    mmpst: TrainingSpeed
    stock: TrainingSpeed

    def __str__(self) -> str:
        rows = [
            (
                name,
                speed.frames_per_s,
                speed.frames_per_s / self.stock.frames_per_s,
                speed.loading_fraction,
            )
            for name, speed in (('mmpst', self.mmpst), ("mmengine's stock fp32", self.stock))
        ]
        header = (f'{self.config}, {self.threads} threads', 'frames/s', 'speed-up', 'data loading')
        return tabulate(rows, header, floatfmt=('', '.0f', '.2f', '.1%'))


class _StepTimerHook(Hook):
    def __init__(self) -> None:
        self.timestamps: list[float] = []

    def _record_timestamp(self, *_: Any, **__: Any) -> None:
        self.timestamps.append(time.perf_counter())

    before_train_iter = after_train_iter = _record_timestamp


def _measure_epoch(config: str, is_stock: bool) -> tuple[float, float]:
    warnings.simplefilter('ignore')  # A spawned process does not inherit the CLI's filters.
    with tempfile.TemporaryDirectory() as work_dir:
        cfg = load_config(
            config,
            {'train_dataloader.dataset.data_root': str(get_synthetic_data(_CAMPAIGN_SETTINGS))},
        )
        cfg.update(work_dir=work_dir, val_cfg=None, val_dataloader=None, val_evaluator=None)
        cfg.update(custom_hooks=[dict(type='DataCardHook')])
        cfg.train_cfg.max_epochs = 1
        if is_stock:
            cfg.optim_wrapper = dict(optimizer=dict(type='AdamW', lr=1e-3))
        else:
            keep_freed_memory()
        runner: Runner = QuietRunner.from_cfg(cfg)
        runner.register_hook(timer := _StepTimerHook())
        runner.train()
    # From one step's start to the next, without the last, partial batch.
    starts, ends = np.reshape(timer.timestamps, (-1, 2))[_WARM_UP_STEPS:].T
    duration_s = starts[-1] - starts[0]
    frame_count = (len(starts) - 1) * cfg.train_dataloader.batch_size
    return frame_count / duration_s, (starts[1:] - ends[:-1]).sum() / duration_s


def measure_training(config: str = 'pst_tiny_paper') -> TrainingReport:
    """The median of three rounds. Each run has a new process: allocator settings are global."""
    load_config(config)
    with ProcessPoolExecutor(
        1, multiprocessing.get_context('spawn'), max_tasks_per_child=1
    ) as pool:
        results = list(
            pool.map(_measure_epoch, [config] * 2 * _ROUND_COUNT, [False, True] * _ROUND_COUNT)
        )
    tuned, stock = np.median(np.reshape(results, (_ROUND_COUNT, 2, 2)), axis=0).tolist()
    return TrainingReport(
        config, torch.get_num_threads(), TrainingSpeed(*tuned), TrainingSpeed(*stock)
    )
