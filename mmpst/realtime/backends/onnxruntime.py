"""ONNX Runtime, on the CPU."""

import numpy as np
import onnxruntime as ort

from mmpst.realtime.backends.base import Backend
from mmpst.realtime.graph import BATCH_AXIS, INPUT_NAMES, OUTPUT_NAME, Graph

_LOG_ERRORS_ONLY = 3

ort.disable_telemetry_events()  # ORT_DISABLE_TELEMETRY does not cover event tracing on Windows.


class ONNXRuntimeBackend(Backend):
    name = 'onnxruntime'

    def __init__(self, graph: Graph, batch: int = 1) -> None:
        super().__init__(graph, batch)
        options = ort.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = _LOG_ERRORS_ONLY
        options.add_free_dimension_override_by_name(BATCH_AXIS, batch)
        self._session = ort.InferenceSession(graph.onnx, options, ['CPUExecutionProvider'])
        self._binding = self._session.io_binding()
        # These values share the arrays' memory.
        wrap_array = ort.OrtValue.ortvalue_from_numpy
        for name, array in zip(INPUT_NAMES, (self.image, self.exposure_ms), strict=True):
            self._binding.bind_ortvalue_input(name, wrap_array(array))
        self._binding.bind_ortvalue_output(OUTPUT_NAME, wrap_array(self._output))

    @staticmethod
    def describe_library() -> str:
        return f'onnxruntime {ort.__version__}'

    def run(self) -> np.ndarray:
        self._session.run_with_iobinding(self._binding)
        return self._output
