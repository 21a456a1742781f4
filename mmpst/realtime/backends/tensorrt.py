"""TensorRT 10 and 11, and TensorRT-RTX: building an engine, and running it."""

import functools
import importlib
import importlib.util
import math
from collections import deque
from pathlib import Path
from typing import Any

import numpy as np

from mmpst.errors import summarize_exception
from mmpst.realtime.backends.base import Backend, BackendFailedError, BackendUnavailableError
from mmpst.realtime.backends.compiled import CompiledFile
from mmpst.realtime.graph import INPUT_NAMES, OUTPUT_NAME, Graph

PACKAGES = ('tensorrt', 'tensorrt_rtx')
RTX_COVERAGE = 'a TensorRT-RTX engine runs on compute capability 8.0, 8.6, 8.9, 12.0 and later'
# TensorRT logs why a call failed, on any of its threads, and returns only None or False.
_logged_errors: deque[str] = deque(maxlen=3)


@functools.cache
def import_tensorrt() -> Any:
    for name in PACKAGES:
        if importlib.util.find_spec(name):
            try:
                trt = importlib.import_module(name)
            except (ImportError, OSError) as error:  # A shared library is missing.
                cause = summarize_exception(error)
                raise BackendFailedError(f'{name} cannot be imported: {cause}') from error
            if name == 'tensorrt' and int(trt.__version__.split('.')[0]) < 10:
                raise BackendUnavailableError(f'TensorRT {trt.__version__} is older than 10')
            return trt
    raise BackendUnavailableError('TensorRT is missing (`pip install tensorrt`)')


def is_tensorrt_rtx() -> bool:
    return import_tensorrt().__name__ == 'tensorrt_rtx'


@functools.cache
def _get_logger() -> Any:
    """TensorRT keeps a pointer to the first logger that it is given, which must stay alive."""
    trt = import_tensorrt()

    class ErrorLogger(trt.ILogger):  # type: ignore[name-defined]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.ERROR):
                _logged_errors.append(' '.join(message.split()))

    return ErrorLogger()


def _open_device() -> Any:
    """Makes the first GPU's primary context current, which TensorRT and torch use too."""
    try:
        from cuda.core import Device  # TensorRT-RTX builds engines without it.

        device = Device(0)
        device.set_current()
    except ModuleNotFoundError as error:
        raise BackendUnavailableError(f'{error} (`pip install cuda-core cuda-bindings`)') from None
    except Exception as error:  # The loader and the driver raise unrelated types.
        raise BackendUnavailableError(f'no GPU opens: {summarize_exception(error)}') from error
    return device


def _check_result(result: Any, action: str) -> Any:
    """Raises for None or False, with the errors logged since the previous check."""
    reason = ' '.join(_logged_errors) or 'it logged no reason'
    _logged_errors.clear()
    if result is None or result is False:
        raise BackendFailedError(f'TensorRT cannot {action}: {reason}')
    return result


def build_engine(graph: Graph, batch: int = 1) -> bytes:
    """The network is strongly typed, as TensorRT 11 requires: it has the graph's precision."""
    trt = import_tensorrt()
    _logged_errors.clear()
    builder = trt.Builder(_get_logger())
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, _get_logger())
    if not parser.parse(graph.onnx):
        raise BackendFailedError(f'TensorRT cannot parse the graph ({parser.get_error(0).desc()})')
    for index in range(network.num_inputs):
        tensor = network.get_input(index)
        tensor.shape = (batch, *tensor.shape[1:])
    config = builder.create_builder_config()
    config.clear_flag(trt.BuilderFlag.TF32)  # fp32 would not reproduce the reference outputs.
    engine = builder.build_serialized_network(network, config)
    return bytes(_check_result(engine, 'build an engine from the graph'))


def get_build_gpu_name() -> str:
    """The GPU that engines are built on. TensorRT-RTX needs none: it compiles when it loads."""
    return '' if is_tensorrt_rtx() else _open_device().name


def _get_engine_file(graph: Graph, batch: int) -> CompiledFile:
    build_key = (get_build_gpu_name(), batch)
    return CompiledFile(graph, TensorRTBackend.describe_library(), build_key, '.engine')


def write_engine(graph: Graph, directory: Path) -> Path:
    return _get_engine_file(graph, 1).write(directory, build_engine(graph))


class TensorRTBackend(Backend):
    """The uploads, the network and the download are one CUDA graph, between pinned buffers."""

    name = 'tensorrt'

    def __init__(self, graph: Graph, batch: int = 1) -> None:
        self._device = _open_device()
        self._stream = self._device.create_stream()
        self._pinned_buffers: dict[int, Any] = {}
        super().__init__(graph, batch)
        self._runtime = import_tensorrt().Runtime(_get_logger())
        self._engine = self._load_engine(graph, batch)
        self._context = _check_result(
            self._engine.create_execution_context(), 'create an execution context'
        )
        names = (*INPUT_NAMES, OUTPUT_NAME)
        arrays = (self.image, self.exposure_ms, self._output)
        self._host_buffers = {}
        self._device_buffers = {}
        for name, array in zip(names, arrays, strict=True):
            self._host_buffers[name] = self._pinned_buffers[id(array)]
            buffer = self._device.allocate(array.nbytes, stream=self._stream)
            self._device_buffers[name] = buffer
            is_bound = self._context.set_tensor_address(name, int(buffer.handle))
            _check_result(is_bound, f'bind {name}')
        self._cuda_graph = self._capture_graph()

    @staticmethod
    def describe_library() -> str:
        trt = import_tensorrt()
        return f'{trt.__name__} {trt.__version__}'

    def _allocate_array(self, shape: tuple[int, ...]) -> np.ndarray:
        """A view of pinned memory, whose buffer is kept under the array's id."""
        from cuda.core import LegacyPinnedMemoryResource

        buffer = LegacyPinnedMemoryResource().allocate(np.float32().nbytes * math.prod(shape))
        array = np.from_dlpack(buffer).view(np.float32).reshape(shape)
        array[:] = 0
        self._pinned_buffers[id(array)] = buffer
        return array

    def _load_engine(self, graph: Graph, batch: int) -> Any:
        deserialise = self._runtime.deserialize_cuda_engine

        def build() -> tuple[Any, bytes]:
            content = build_engine(graph, batch)
            coverage = f' ({RTX_COVERAGE})' if is_tensorrt_rtx() else ''
            action = f'load the engine that it built{coverage}'
            return _check_result(deserialise(content), action), content

        file = _get_engine_file(graph, batch)
        return file.load_or_build(deserialise, build, graph.bundle_directory)

    def _enqueue_inference(self) -> None:
        stream = self._stream
        for name in INPUT_NAMES:
            self._device_buffers[name].copy_from(self._host_buffers[name], stream=stream)
        _check_result(self._context.execute_async_v3(int(stream.handle)), 'run the engine')
        self._host_buffers[OUTPUT_NAME].copy_from(self._device_buffers[OUTPUT_NAME], stream=stream)

    def _capture_graph(self) -> Any:
        # TensorRT defers some initialisation to its first run, and that cannot be captured.
        self._enqueue_inference()
        self._stream.sync()
        builder = self._stream.create_graph_builder().begin_building('thread_local')
        try:
            self._enqueue_inference()
        finally:
            builder.end_building()
        return builder.complete()

    def run(self) -> np.ndarray:
        self._device.set_current()  # A context is current per thread, and this may be another.
        self._cuda_graph.launch(self._stream)
        self._stream.sync()
        return self._output
