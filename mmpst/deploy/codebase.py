"""mmpst as an mmdeploy codebase. Importing this module registers it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from aenum import extend_enum
from mmdeploy.codebase.base import CODEBASE, BaseBackendModel, BaseTask, MMCodebase
from mmdeploy.core import FUNCTION_REWRITER
from mmdeploy.utils import Task, get_backend
from mmengine.config import Config
from mmengine.registry import Registry

from mmpst.camera.spec import Camera
from mmpst.compatibility import patch_mmdeploy
from mmpst.deploy.accuracy import check_better_than_constant
from mmpst.deploy.managers import register_managers
from mmpst.deploy.preparation import PreparedModel, prepare_model
from mmpst.deploy.tracing import ONNX_SETTINGS, patch_for_tracing
from mmpst.engine.config import wrap_config_errors
from mmpst.files import PathLike
from mmpst.models.checkpoint import load_checkpoint
from mmpst.models.regressor import attach_predictions
from mmpst.realtime.graph import INPUT_NAMES, OUTPUT_NAME
from mmpst.structures import ShapeDataSample

TASKS = Registry('mmpst_tasks')
extend_enum(Task, 'REGRESSION', 'Regression')
register_managers()
patch_mmdeploy()


@CODEBASE.register_module('mmpst')
class MMPST(MMCodebase):
    task_registry = TASKS

    @classmethod
    def register_deploy_modules(cls) -> None:
        """They are registered when this module is imported."""

    @classmethod
    def register_all_modules(cls) -> None:
        """mmpst's registries import their modules on the first lookup."""


@FUNCTION_REWRITER.register_rewriter('torch.onnx.export')
def export_by_tracing(*args: Any, **kwargs: Any) -> Any:
    """torch defaults to dynamo, which mmdeploy does not expect."""
    with patch_for_tracing():
        return FUNCTION_REWRITER.get_context().origin_func(*args, **kwargs, dynamo=False)


class BackendRegressor(BaseBackendModel):
    """Replaces a ShapeRegressor in mmengine's test loop."""

    def __init__(self, deploy_cfg: Config, files: Sequence[str], device: str) -> None:
        super().__init__(data_preprocessor=dict(type='mmpst.ShapeDataPreprocessor'))
        self.wrapper = self._build_wrapper(
            get_backend(deploy_cfg), files, device, deploy_cfg=deploy_cfg
        )

    def forward(
        self,
        inputs: torch.Tensor,
        exposure_ms: torch.Tensor,
        data_samples: Sequence[ShapeDataSample] = (),
        **_: Any,
    ) -> list[ShapeDataSample]:
        outputs = self.wrapper(dict(zip(INPUT_NAMES, (inputs, exposure_ms), strict=True)))
        values = outputs[OUTPUT_NAME][:, self.wrapper.bundle.layout.values]
        return attach_predictions(values, data_samples)


@TASKS.register_module('Regression')
class Regression(BaseTask):
    prepared: PreparedModel

    def __init__(self, model_cfg: Config, deploy_cfg: Config, device: str) -> None:
        deploy_cfg.onnx_config = dict(type='onnx', **ONNX_SETTINGS)
        super().__init__(model_cfg, deploy_cfg, device)

    def build_pytorch_model(
        self,
        model_checkpoint: str,
        data: PathLike | None = None,
        camera: Camera | str | None = None,
        **_: Any,
    ) -> torch.nn.Module:
        """The calibrated module that `export_bundle` traces, with the same `data` and `camera`."""
        with wrap_config_errors(self.model_cfg.filename):
            checkpoint = load_checkpoint(model_checkpoint, self.model_cfg['model'])
        self.prepared = prepare_model(checkpoint, data or self.deploy_cfg.get('data_root'), camera)
        check_better_than_constant(self.prepared)
        return self.prepared.module

    def build_backend_model(self, model_files: Sequence[str], **_: Any) -> BackendRegressor:
        return BackendRegressor(self.deploy_cfg, model_files, self.device).eval()

    def create_input(
        self, imgs: np.ndarray | None = None, *_: Any, **__: Any
    ) -> tuple[dict, tuple[torch.Tensor, torch.Tensor]]:
        image, exposure_ms = self.prepared.example_inputs
        return dict(inputs=image, exposure_ms=exposure_ms, data_samples=None), (image, exposure_ms)

    @staticmethod
    def get_partition_cfg(partition_type: str, **_: Any) -> dict:
        raise NotImplementedError('mmpst graphs are not partitioned')

    def get_preprocess(self, *_: Any, **__: Any) -> dict:
        raise NotImplementedError("mmdeploy's C++ SDK is not supported; use ShapeEstimator")

    get_postprocess = get_preprocess

    def get_model_name(self, *_: Any, **__: Any) -> str:
        return self.model_cfg.model.backbone.type.lower()
