"""The hook that writes best.pth and last.pth."""

import math
import time
from pathlib import Path
from typing import Any, NoReturn

from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

from mmpst.atomic import atomic_file
from mmpst.engine.initial_weights import INITIAL_ERROR_KEY
from mmpst.engine.runner import get_progress, is_iteration_based, unwrap_model
from mmpst.engine.work_directory import BEST_CHECKPOINT, LAST_CHECKPOINT
from mmpst.errors import InputError
from mmpst.models.checkpoint import drop_training_weights
from mmpst.registry import HOOKS

_SELECTION_METRIC = 'mae/relative'
# With fewer validation shots than this, the newest checkpoint within the tolerance is the best.
_MIN_SHOTS_FOR_RANKING, _FEW_SHOTS_TOLERANCE = 10, 1.2


class TrainingDivergedError(InputError):
    """The validation error or a weight is no longer finite."""


@HOOKS.register_module()
class KeepCheckpointsHook(CheckpointHook):
    """After each validation, writes last.pth, and best.pth if `mae/relative` is the lowest so far.

    Without that metric, best.pth has the weights of last.pth. Without validation, both are written
    every `val_interval`. The writes are atomic, whereas CheckpointHook deletes the previous best
    file first, so that a kill can lose both.

    CheckpointHook's arguments, such as `interval` and `max_keep_ckpts`, add its numbered files.
    """

    by_epoch: bool
    filename_tmpl: str

    def __init__(self, interval: int = -1, **kwargs: Any) -> None:
        kwargs.setdefault('save_last', interval != -1)
        super().__init__(interval, **kwargs)
        if self.args:
            raise InputError(
                f'default_hooks.checkpoint has the unknown setting {next(iter(self.args))}; '
                "use those of mmengine's CheckpointHook."
            )
        self._is_training = self._is_saving_best = False

    def before_train(self, runner: Runner) -> None:
        if is_iteration_based(runner) and self.by_epoch:
            self.by_epoch = False
            self.filename_tmpl = self.filename_tmpl.replace('epoch_', 'iter_')
        super().before_train(runner)
        self._is_training, self._saved_iteration = True, runner.iter
        self._cpu_time_s = time.process_time()

    def before_train_epoch(self, runner: Runner) -> None:
        """Makes the initial weights a candidate for best.pth, so that `init` does no harm."""
        if (
            runner.val_loop is not None
            and runner.message_hub.get_info(INITIAL_ERROR_KEY) == math.inf
        ):
            metrics = runner.val_loop.run()
            runner.message_hub.update_info(INITIAL_ERROR_KEY, metrics.get(_SELECTION_METRIC))

    def after_train_iter(self, runner: Runner, *args: Any, **kwargs: Any) -> None:
        super().after_train_iter(runner, *args, **kwargs)
        if runner.val_loop is not None or not is_iteration_based(runner):
            return
        if self.every_n_train_iters(runner, runner.val_interval):
            self._save_last_and_best(runner, runner.epoch, runner.iter + 1, is_best=True)

    def after_train_epoch(self, runner: Runner) -> None:
        super().after_train_epoch(runner)
        if runner.val_loop is not None or is_iteration_based(runner):
            return
        if self.every_n_epochs(runner, runner.val_interval):
            self._save_last_and_best(runner, runner.epoch + 1, runner.iter, is_best=True)

    def after_val_epoch(self, runner: Runner, metrics: dict) -> None:
        if not self._is_training:
            return
        is_best = True
        if (error := metrics.get(_SELECTION_METRIC)) is not None:
            if not math.isfinite(error):
                _raise_diverged(runner)
            lowest_error = min(error, runner.message_hub.get_info('best_error', math.inf))
            runner.message_hub.update_info('best_error', lowest_error)
            has_few_shots = len(runner.val_dataloader.dataset.shots) < _MIN_SHOTS_FOR_RANKING
            is_best = error <= lowest_error * (_FEW_SHOTS_TOLERANCE if has_few_shots else 1)
            # Generated frames are never repeated, and validation holds few of their shapes.
            is_best |= unwrap_model(runner).card.covers_vessel
            is_best &= error <= (runner.message_hub.get_info(INITIAL_ERROR_KEY) or math.inf)
        super().after_val_epoch(runner, metrics)
        self._save_last_and_best(runner, runner.epoch, runner.iter, is_best)

    def after_train(self, runner: Runner) -> None:
        has_best = Path(runner.work_dir, BEST_CHECKPOINT).exists()
        if self._saved_iteration != runner.iter or not has_best:
            is_best = runner.val_loop is None or not has_best
            self._save_last_and_best(runner, runner.epoch, runner.iter, is_best)
        super().after_train(runner)
        self._is_training = False

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        if self._is_saving_best:
            checkpoint['state_dict'] = drop_training_weights(checkpoint['state_dict'])
            del checkpoint['message_hub']

    def _save_last_and_best(
        self, runner: Runner, epoch: int, iteration: int, is_best: bool
    ) -> None:
        if not all(weight.isfinite().all() for weight in unwrap_model(runner).parameters()):
            _raise_diverged(runner)
        previous_s, self._cpu_time_s = self._cpu_time_s, time.process_time()
        total_s = runner.message_hub.get_info('cpu_seconds', 0) + self._cpu_time_s - previous_s
        runner.message_hub.update_info('cpu_seconds', total_s)
        self._saved_iteration = iteration
        if runner.rank != 0:
            return
        for name in [BEST_CHECKPOINT, LAST_CHECKPOINT] if is_best else [LAST_CHECKPOINT]:
            self._is_saving_best = name == BEST_CHECKPOINT
            with atomic_file(Path(runner.work_dir, name)) as temporary_path:
                runner.save_checkpoint(
                    runner.work_dir,
                    temporary_path.name,
                    save_optimizer=not self._is_saving_best,
                    save_param_scheduler=not self._is_saving_best,
                    meta=dict(epoch=epoch, iter=iteration),
                )


def _raise_diverged(runner: Runner) -> NoReturn:
    unit, completed_count, _ = get_progress(runner)
    raise TrainingDivergedError(
        f'{runner.work_dir}: training diverged after {unit} {completed_count}; '
        'lower optim_wrapper.optimizer.lr in `cfg_options`, and name a new `work_dir`.'
    )
