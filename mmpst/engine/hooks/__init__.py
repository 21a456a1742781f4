from mmpst.engine.hooks.checkpoints import KeepCheckpointsHook, TrainingDivergedError
from mmpst.engine.hooks.data_card import DataCardHook
from mmpst.engine.hooks.figures import FiguresHook
from mmpst.engine.hooks.progress import ProgressHook
from mmpst.engine.work_directory import LAST_CHECKPOINT

__all__ = [
    'LAST_CHECKPOINT',
    'DataCardHook',
    'FiguresHook',
    'KeepCheckpointsHook',
    'ProgressHook',
    'TrainingDivergedError',
]
