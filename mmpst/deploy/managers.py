"""mmdeploy's back-end managers, as adapters for the back ends of `mmpst.realtime`.

mmdeploy's OpenVINO manager needs the discontinued Model Optimizer, its TensorRT manager is written
for 8.x, and none of its wrappers verifies a back end against a bundle's reference outputs.
ONNX Runtime and OpenVINO read a bundle's ONNX files, so only TensorRT has a `to_backend`.
"""

import importlib.util
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from mmdeploy.backend.base import (
    BACKEND_MANAGERS,
    BaseBackendManager,
    BaseWrapper,
    get_backend_manager,
)

from mmpst.errors import InputError
from mmpst.realtime.backends import BackendUnavailableError, open_backend, tensorrt
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.graph import INPUT_NAMES, OUTPUT_NAME, Precision

logger = logging.getLogger(__name__)


class BundleWrapper(BaseWrapper):
    def __init__(self, bundle: Bundle, backend: str, precision: str | None) -> None:
        super().__init__([OUTPUT_NAME])
        self.bundle = bundle
        self.backend = open_backend(bundle, backend, precision or 'auto')

    def forward(self, inputs: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        arrays = (inputs[name].cpu().numpy() for name in INPUT_NAMES)
        return {OUTPUT_NAME: torch.from_numpy(self.backend.infer(*arrays))}


class _BundleManager(BaseBackendManager):
    """`backend_files[0]` is any file in a bundle, such as its model.onnx."""

    backend_name: str

    @classmethod
    def build_wrapper(
        cls,
        backend_files: Sequence[str],
        device: str = 'cpu',
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
        deploy_cfg: Any = None,
        **_: Any,
    ) -> BundleWrapper:
        precision = deploy_cfg and deploy_cfg.backend_config.get('precision')
        return BundleWrapper(Bundle(Path(backend_files[0]).parent), cls.backend_name, precision)

    @classmethod
    def is_available(cls, with_custom_ops: bool = False) -> bool:
        return importlib.util.find_spec(cls.backend_name) is not None


class ONNXRuntimeManager(_BundleManager):
    pass


class OpenVINOManager(_BundleManager):
    pass


class TensorRTManager(_BundleManager):
    @classmethod
    def is_available(cls, with_custom_ops: bool = False) -> bool:
        return any(map(importlib.util.find_spec, tensorrt.PACKAGES))

    @classmethod
    def to_backend(
        cls, ir_files: Sequence[str], work_dir: str, deploy_cfg: Any, **_: Any
    ) -> Sequence[str]:
        precision: Precision = deploy_cfg.backend_config.get('precision') or 'fp32'
        graph = Bundle(Path(ir_files[0]).parent).get_graph(precision)
        with _wrap_tensorrt_errors():
            path = tensorrt.write_engine(graph, Path(work_dir))
        if tensorrt.is_tensorrt_rtx():
            logger.info('%s: %s.', path.name, tensorrt.RTX_COVERAGE)
        return [str(path)]

    @staticmethod
    def check_can_build() -> None:
        with _wrap_tensorrt_errors():
            tensorrt.get_build_gpu_name()


@contextmanager
def _wrap_tensorrt_errors() -> Iterator[None]:
    try:
        yield
    except BackendUnavailableError as error:
        raise InputError(f'tensorrt: {error}; deploy for another back end.') from error


MANAGERS = dict(onnxruntime=ONNXRuntimeManager, openvino=OpenVINOManager, tensorrt=TensorRTManager)


def register_managers() -> None:
    for name, manager in MANAGERS.items():
        # The first lookup imports mmdeploy's manager, which would otherwise replace this one.
        get_backend_manager(name)
        BACKEND_MANAGERS.register(name)(manager)
