from mmpst.engine.hooks import DataCardHook, FiguresHook, KeepCheckpointsHook, ProgressHook
from mmpst.engine.loops import FrameBudgetLoop, InheritingTestLoop, InheritingValLoop
from mmpst.engine.muon import MuonAdamW
from mmpst.engine.optimisation import BFloat16OptimWrapper, FewGroupsConstructor
from mmpst.engine.runner import AnyDeviceDDP, QuietRunner

__all__ = [
    'AnyDeviceDDP',
    'BFloat16OptimWrapper',
    'DataCardHook',
    'FewGroupsConstructor',
    'FiguresHook',
    'FrameBudgetLoop',
    'InheritingTestLoop',
    'InheritingValLoop',
    'KeepCheckpointsHook',
    'MuonAdamW',
    'ProgressHook',
    'QuietRunner',
]
