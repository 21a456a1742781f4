"""A schedule that suits any number of shots, and loops that share the training data's settings."""

import math
from typing import Any

from mmengine.runner import EpochBasedTrainLoop, Runner, TestLoop, ValLoop
from torch.utils.data import DataLoader

from mmpst.errors import InputError
from mmpst.registry import LOOPS

_MIN_EPOCHS, _MAX_EPOCHS, _MAX_VALIDATIONS = 2, 150, 40
_NOT_INHERITED = ('type', 'split', 'shots', 'pipeline', 'warping')


@LOOPS.register_module()
class FrameBudgetLoop(EpochBasedTrainLoop):
    """Trains for about `frames` frames, unless `max_epochs` is given.

    Args:
        val_interval: By default, the smallest that gives at most 40 validations.
    """

    def __init__(
        self,
        runner: Runner,
        dataloader: DataLoader | dict,
        frames: int,
        max_epochs: int | None = None,
        val_begin: int = 1,
        val_interval: int | None = None,
    ) -> None:
        if not isinstance(frames, int | float) or not 0 < frames < math.inf:
            raise InputError(f'train_cfg.frames is {frames!r}; give a positive number.')
        loader = runner.build_dataloader(dataloader, runner.seed, diff_rank_seed=True)
        if max_epochs is None:
            epoch_count = round(frames / len(loader.dataset))  # type: ignore[arg-type]
            max_epochs = min(max(epoch_count, _MIN_EPOCHS), _MAX_EPOCHS)
        val_interval = val_interval or math.ceil(max_epochs / _MAX_VALIDATIONS)
        super().__init__(runner, loader, max_epochs, val_begin, val_interval)


@LOOPS.register_module()
class InheritingValLoop(ValLoop):
    """Its dataset takes each setting that it does not state from `train_dataloader.dataset`.

    The exceptions are `split`, `shots`, `pipeline` and `warping`.
    """

    def __init__(self, runner: Runner, dataloader: DataLoader | dict, **kwargs: Any) -> None:
        super().__init__(runner, _inherit_dataset_settings(runner, dataloader), **kwargs)


@LOOPS.register_module()
class InheritingTestLoop(TestLoop):
    """The same as InheritingValLoop, for `Runner.test`."""

    def __init__(self, runner: Runner, dataloader: DataLoader | dict, **kwargs: Any) -> None:
        super().__init__(runner, _inherit_dataset_settings(runner, dataloader), **kwargs)


def _inherit_dataset_settings(runner: Runner, dataloader: DataLoader | dict) -> DataLoader | dict:
    if not isinstance(dataloader, dict) or not isinstance(dataloader['dataset'], dict):
        return dataloader
    training = (runner.cfg.get('train_dataloader') or {}).get('dataset', {})
    inherited = {key: value for key, value in training.items() if key not in _NOT_INHERITED}
    stated = {key: value for key, value in dataloader['dataset'].items() if value is not None}
    return {**dataloader, 'dataset': inherited | stated}
