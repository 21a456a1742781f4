"""The hook that reports a training run on the terminal."""

import logging
import multiprocessing
import sys
import time
from typing import Any

import numpy as np
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from tqdm import tqdm

from mmpst.datasets import CCDDataset
from mmpst.engine.runner import get_progress, is_iteration_based
from mmpst.plasma.boundary_targets import BOUNDARY, TOPOLOGIES, TOPOLOGY
from mmpst.registry import HOOKS
from mmpst.report.boundary_errors import get_scored_targets
from mmpst.shots.data_directory import find_shot_directories
from mmpst.shots.folder import LABELS_NAME
from mmpst.shots.identity import IdentityIndex

logger = logging.getLogger(__name__)


@HOOKS.register_module()
class ProgressHook(Hook):
    """Logs a summary of the data, shows a progress bar, and logs each validation's errors."""

    priority = 'LOW'

    def __init__(self) -> None:
        self._bar: tqdm | None = None

    @master_only
    def before_train(self, runner: Runner) -> None:
        val_dataset = None if runner.val_loop is None else runner.val_dataloader.dataset
        _log_data_summary(runner.train_dataloader.dataset, val_dataset)
        # In a log file or a worker process, the line for each validation shows the progress.
        is_hidden = not sys.stderr.isatty() or multiprocessing.parent_process() is not None
        self._bar = tqdm(None, 'Training', runner.max_iters, initial=runner.iter, disable=is_hidden)
        self._start_time_s, self._start_count = time.monotonic(), get_progress(runner)[1]

    def after_train_iter(self, runner: Runner, *_: Any, **__: Any) -> None:
        if self._bar is None:
            return
        self._bar.update()
        is_unvalidated = runner.val_loop is None and is_iteration_based(runner)
        if is_unvalidated and self.every_n_train_iters(runner, runner.val_interval):
            self._log_progress(runner, runner.iter + 1)

    def after_train_epoch(self, runner: Runner) -> None:
        if runner.val_loop is None and not is_iteration_based(runner):
            self._log_progress(runner, runner.epoch + 1)

    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        if self._bar is None or metrics is None:
            return
        names = get_scored_targets(runner.val_dataloader.dataset.targets).display_names
        names = tuple('topology_accuracy' if name == TOPOLOGY else name for name in names)
        errors = [f'{n} {metrics[f"mae/{n}"]:.3f}' for n in names if f'mae/{n}' in metrics]
        suffix = f' Validation MAE: {"  ".join(errors)}' if errors else ''
        self._log_progress(runner, get_progress(runner)[1], suffix)

    def after_train(self, runner: Runner) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None

    def _log_progress(self, runner: Runner, completed_count: int, suffix: str = '') -> None:
        if self._bar is None:
            return
        unit, _, total_count = get_progress(runner)
        elapsed_s = time.monotonic() - self._start_time_s
        unit_time_s = elapsed_s / max(completed_count - self._start_count, 1)
        remaining_s = unit_time_s * (total_count - completed_count)
        self._bar.clear()
        progress = f'{unit.capitalize()} {completed_count}/{total_count}'
        logger.info('%s, %.0f s left.%s', progress, remaining_s, suffix)


def _log_data_summary(dataset: CCDDataset, val_dataset: CCDDataset | None) -> None:
    card, unlabelled_count, validation = dataset.card, dataset.unlabelled_count, 'no validation'
    if val_dataset is not None:
        unlabelled_count += 0 if card.has_time_blocks else val_dataset.unlabelled_count
        validation = f'{len(val_dataset)} of {len(val_dataset.shots)} to validate on'
        training_shots = IdentityIndex(card.train_shots.values())
        val_shots = [] if card.has_time_blocks else val_dataset.shots
        for shot in filter(training_shots.contains_shot, val_shots):
            logger.warning(
                '%s is also a training shot, so validation errors are too low.', shot.path
            )
    source = f'{"SYNTHETIC data" if card.synthetic else "Data"} in {dataset.data_root}'
    training = f'{len(dataset.labels)} frames of {len(dataset.shots)} shots to train on'
    excluded = f'{unlabelled_count} frames have no label and are excluded'
    logger.info('%s: %s, %s; %s.', source, training, validation, excluded)
    if card.coverage == 'vessel':
        logger.info('Warped and synthetic frames fill each epoch to %d.', len(dataset))
    elif card.coverage == 'synthetic':
        logger.info('Those shots only validate: each epoch has %d synthetic frames.', len(dataset))
    directories = find_shot_directories(dataset.data_root)
    names = [name for name, path in directories.items() if not (path / LABELS_NAME).exists()]
    if names:
        logger.info('%d shots have no labels.csv, such as %s.', len(names), names[0])
    ranges = zip(card.target_list.columns, card.label_min, card.label_max, strict=True)
    for column, minimum, maximum in ranges:
        if minimum == maximum and not (card.boundary_spec and column.startswith(TOPOLOGY)):
            logger.info('%s is always %g, so the model will always predict that.', column, minimum)
    if card.boundary_spec:
        _log_boundary_summary(dataset)
    if card.exposure_ms is None:
        logger.info('The exposure is constant, unknown or of few shots, so the model ignores it.')


def _log_boundary_summary(dataset: CCDDataset) -> None:
    slices, card = dataset.targets.slices, dataset.card
    outline_count = np.isfinite(dataset.labels[:, slices[BOUNDARY].start]).sum()
    maxima = zip(TOPOLOGIES, card.label_max[slices[TOPOLOGY]], strict=True)
    logger.info(
        '%d training frames have an outline, so the model predicts the boundary, as %s%s.',
        outline_count,
        ' or '.join(topology for topology, maximum in maxima if maximum > 0),
        '' if card.wall else '; without wall.csv it has no default gaps',
    )
