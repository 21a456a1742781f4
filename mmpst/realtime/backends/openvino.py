"""OpenVINO, on the CPU. Importing `mmpst` has already turned its telemetry off."""

import functools
from collections.abc import Callable

import numpy as np
import openvino as ov

from mmpst.realtime.backends.base import Backend, BackendUnavailableError
from mmpst.realtime.backends.compiled import CompiledFile
from mmpst.realtime.graph import INPUT_NAMES, Graph

_get_core = functools.cache(ov.Core)


def get_cpu_name() -> str:
    return _get_core().get_property('CPU', 'FULL_DEVICE_NAME').strip()


class OpenVINOBackend(Backend):
    name = 'openvino'

    def __init__(self, graph: Graph, batch: int = 1) -> None:
        super().__init__(graph, batch)
        core = _get_core()
        capabilities = core.get_property('CPU', 'OPTIMIZATION_CAPABILITIES')
        if graph.precision == 'bf16' and 'BF16' not in capabilities:
            raise BackendUnavailableError('this CPU has no bf16')
        settings = {
            'PERFORMANCE_HINT': 'LATENCY',
            'INFERENCE_NUM_THREADS': 1,
            'ENABLE_CPU_PINNING': False,
            'INFERENCE_PRECISION_HINT': 'bf16' if graph.precision == 'bf16' else 'f32',
        }
        inputs = dict(zip(INPUT_NAMES, (self.image, self.exposure_ms), strict=True))

        def compile_model() -> tuple[ov.CompiledModel, bytes]:
            model = core.read_model(graph.onnx)
            model.reshape({name: list(array.shape) for name, array in inputs.items()})
            compiled_model = core.compile_model(model, 'CPU', settings)
            return compiled_model, compiled_model.export_model().getvalue()

        def import_model(content: bytes) -> ov.CompiledModel | None:
            try:
                return core.import_model(content, 'CPU', settings)
            except RuntimeError:
                return None

        build_key = (get_cpu_name(), capabilities, settings, batch)
        file = CompiledFile(graph, self.describe_library(), build_key, '.blob')
        self._request = file.load_or_build(import_model, compile_model).create_infer_request()
        for name, array in inputs.items():
            self._request.set_tensor(name, ov.Tensor(array, shared_memory=True))
        self._request.set_output_tensor(ov.Tensor(self._output, shared_memory=True))
        # The native method: its Python wrapper only converts inputs, and none are passed.
        self._infer: Callable = super(ov.InferRequest, self._request).infer  # type: ignore[misc]

    @staticmethod
    def describe_library() -> str:
        return f'openvino {ov.get_version()}'

    def run(self) -> np.ndarray:
        self._infer({}, share_outputs=True, decode_strings=False)
        return self._output
