"""The Python interface, which the commands call too. docs/python.md describes it.

Each function is imported on first use, so that a prediction needs no training stack.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmpst.apis.finetuning import finetune_model
    from mmpst.apis.importing import import_shots
    from mmpst.apis.plotting import plot_predictions
    from mmpst.apis.prediction import predict_frames, predict_shot, write_predictions
    from mmpst.deploy.export import export_bundle
    from mmpst.engine.testing import evaluate_model
    from mmpst.engine.training import train_model
    from mmpst.report.coverage import check_coverage
    from mmpst.shots.calibration import calibrate_camera
    from mmpst.shots.recording import open_shot

_MODULES = {
    'open_shot': 'mmpst.shots.recording',
    'import_shots': 'mmpst.apis.importing',
    'calibrate_camera': 'mmpst.shots.calibration',
    'train_model': 'mmpst.engine.training',
    'finetune_model': 'mmpst.apis.finetuning',
    'check_coverage': 'mmpst.report.coverage',
    'evaluate_model': 'mmpst.engine.testing',
    'export_bundle': 'mmpst.deploy.export',
    'predict_shot': 'mmpst.apis.prediction',
    'predict_frames': 'mmpst.apis.prediction',
    'write_predictions': 'mmpst.apis.prediction',
    'plot_predictions': 'mmpst.apis.plotting',
}
__all__ = [
    'calibrate_camera',
    'check_coverage',
    'evaluate_model',
    'export_bundle',
    'finetune_model',
    'import_shots',
    'open_shot',
    'plot_predictions',
    'predict_frames',
    'predict_shot',
    'train_model',
    'write_predictions',
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return getattr(importlib.import_module(_MODULES[name]), name)
