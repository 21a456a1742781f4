"""The hook that passes validation samples to the visualizer."""

from collections.abc import Sequence
from typing import Any

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmpst.engine.runner import get_progress, is_iteration_based
from mmpst.registry import HOOKS
from mmpst.structures import ShapeDataSample
from mmpst.visualization import ShapeVisualizer


@HOOKS.register_module()
class FiguresHook(Hook):
    """Logs boundaries and one shot's traces, if the runner has a ShapeVisualizer.

    Args:
        interval: The minimum number of epochs between figures; of validations, for an
            iteration-based loop. The last validation is always drawn.
    """

    def __init__(self, interval: int = 10) -> None:
        self.interval = interval
        self._is_training = False
        self._last_step = 0
        self._samples: list[ShapeDataSample] | None = None

    def before_train(self, runner: Runner) -> None:
        self._is_training = True

    @master_only
    def before_val_epoch(self, runner: Runner) -> None:
        if not self._is_training or not isinstance(runner.visualizer, ShapeVisualizer):
            return
        _, step, total_steps = get_progress(runner)
        interval = self.interval * (runner.val_interval if is_iteration_based(runner) else 1)
        if step >= min(self._last_step + interval, total_steps):
            self._samples = []

    def after_val_iter(
        self,
        runner: Runner,
        batch_idx: int,
        data_batch: Any = None,
        outputs: Sequence | None = None,
    ) -> None:
        if self._samples is not None:
            self._samples += outputs or ()

    def after_val_epoch(self, runner: Runner, metrics: dict | None = None) -> None:
        if self._samples is None:
            return
        dataset = runner.val_dataloader.dataset
        unit, step, _ = get_progress(runner)
        shots = 'Synthetic validation shots' if dataset.synthetic else 'Validation shots'
        for add_figure in (runner.visualizer.add_boundaries, runner.visualizer.add_traces):
            add_figure(dataset, self._samples, f'{shots}, {unit} {step}', step)
        self._samples, self._last_step = None, step
