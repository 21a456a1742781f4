"""The TensorRT back end without a GPU, on mocks that have the real classes' methods only."""

import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import create_autospec

import cuda.core
import cuda.core.graph
import numpy as np
import pytest
import tensorrt_rtx as trt

from mmpst.errors import InputError
from mmpst.realtime.backends import load_backend, open_backend, tensorrt
from mmpst.realtime.backends.base import BackendFailedError
from mmpst.realtime.bundle import Bundle

STREAM_HANDLE = 7


def create_mock(real_class):
    return create_autospec(real_class, instance=True)


class MockGPU:
    """Models the rules of CUDA that the back end relies on. Device memory is host memory.

    Memory starts uninitialised. Work runs only when the stream is synchronised, on a thread whose
    context is current. Captured work runs only when its graph is launched.
    """

    def __init__(self):
        self.pending_work, self.captured_work, self.is_capturing = [], [], False
        self.threads_with_context = set()
        graph = create_mock(cuda.core.graph.Graph)
        graph.launch.side_effect = lambda stream: self.pending_work.extend(self.captured_work)
        builder = create_mock(cuda.core.graph.GraphBuilder)
        builder.begin_building.side_effect = lambda mode: self.set_capturing(True, builder)
        builder.end_building.side_effect = lambda: self.set_capturing(False, builder)
        builder.complete.return_value = graph
        stream = create_mock(cuda.core.Stream)
        stream.handle = STREAM_HANDLE
        stream.sync.side_effect = self.synchronise
        stream.create_graph_builder.return_value = builder
        self.device = create_mock(cuda.core.Device)
        self.device.set_current.side_effect = self.set_context_current
        self.device.create_stream.return_value = stream
        self.device.allocate.side_effect = lambda size, *, stream: self.allocate_buffer(size)
        self.pinned_resource = create_mock(cuda.core.LegacyPinnedMemoryResource)
        self.pinned_resource.allocate.side_effect = self.allocate_buffer

    def set_context_current(self):
        self.threads_with_context.add(threading.get_ident())

    def set_capturing(self, is_capturing, builder):
        self.is_capturing = is_capturing
        return builder

    def allocate_buffer(self, size):
        assert not self.is_capturing
        memory = np.full(size, -1, np.int8)
        buffer = create_mock(cuda.core.Buffer)
        buffer.handle, buffer.size = memory.ctypes.data, size
        type(buffer).__dlpack__ = lambda _, **options: memory.__dlpack__(**options)

        def copy_from(source, *, stream):
            assert source.size == size
            self.enqueue_work(lambda: ctypes.memmove(buffer.handle, source.handle, size))

        buffer.copy_from.side_effect = copy_from
        return buffer

    def enqueue_work(self, work):
        (self.captured_work if self.is_capturing else self.pending_work).append(work)

    def synchronise(self):
        assert threading.get_ident() in self.threads_with_context and not self.is_capturing
        while self.pending_work:
            self.pending_work.pop(0)()


@pytest.fixture
def runtime(small_bundle, monkeypatch, tmp_path):
    """A mock of TensorRT's runtime, whose engine is computed by ONNX Runtime."""
    gpu, addresses = MockGPU(), {}
    cpu_backend = load_backend('onnxruntime', Bundle(small_bundle).get_graph('fp32'))

    def run_engine():
        for name in ('image', 'exposure_ms'):
            array = getattr(cpu_backend, name)
            ctypes.memmove(array.ctypes.data, addresses[name], array.nbytes)
        output = cpu_backend.run()
        ctypes.memmove(addresses['answer'], output.ctypes.data, output.nbytes)

    def set_tensor_address(name, address):
        addresses[name] = address
        return True

    def execute_async(stream_handle):
        gpu.enqueue_work(run_engine)
        return stream_handle == STREAM_HANDLE

    runtime, engine, context = map(
        create_mock, (trt.Runtime, trt.ICudaEngine, trt.IExecutionContext)
    )
    runtime.deserialize_cuda_engine.return_value = engine
    engine.create_execution_context.return_value = context
    context.set_tensor_address.side_effect = set_tensor_address
    context.execute_async_v3.side_effect = execute_async
    monkeypatch.setattr(cuda.core, 'Device', lambda device_id: gpu.device)
    monkeypatch.setattr(cuda.core, 'LegacyPinnedMemoryResource', lambda: gpu.pinned_resource)
    monkeypatch.setattr(trt, 'Runtime', lambda logger: runtime)
    monkeypatch.setattr(tensorrt, 'import_tensorrt', lambda: trt)
    monkeypatch.setattr('mmpst.realtime.backends.has_nvidia_driver', lambda: True)
    monkeypatch.setenv('MMPST_CACHE', str(tmp_path / 'cache'))
    return runtime


def test_captured_graph_reproduces_reference_on_another_thread(small_bundle, runtime):
    bundle = Bundle(small_bundle)
    image, exposure_ms, expected = bundle.load_reference()
    backend = open_backend(bundle, 'tensorrt', 'fp32')
    with ThreadPoolExecutor(1) as other_thread:
        outputs = other_thread.submit(backend.infer, image, exposure_ms).result(60)
    np.testing.assert_allclose(outputs, expected, atol=1e-3)


def test_unloadable_engine_error_has_reason_and_version(small_bundle, runtime, monkeypatch):
    monkeypatch.setattr(tensorrt, 'build_engine', lambda *_: b'engine')
    log = tensorrt._get_logger().log
    runtime.deserialize_cuda_engine.side_effect = lambda _: log(trt.ILogger.ERROR, 'no sm_75\ncode')
    expected = f'cannot load the engine.*8.9, 12.0.*no sm_75 code.*tensorrt_rtx {trt.__version__}'
    with pytest.raises(InputError, match=expected):
        open_backend(Bundle(small_bundle), 'tensorrt', 'fp32')


def test_failed_build_shows_the_reason_from_the_real_builder(small_bundle):
    with pytest.raises(BackendFailedError, match=r'cannot build an engine.*optimization profile'):
        tensorrt.build_engine(Bundle(small_bundle).get_graph('fp32'), batch=-1)


@pytest.mark.parametrize('state', ['intact', 'damaged', 'another version', 'another GPU'])
def test_incompatible_engine_is_rebuilt_once_with_a_warning(
    state, small_bundle, runtime, tmp_path, monkeypatch, caplog
):
    graph = replace(Bundle(small_bundle).get_graph('fp32'), bundle_directory=tmp_path)
    builds = iter([b'first engine', b'second engine'])
    monkeypatch.setattr(tensorrt, 'build_engine', lambda *_: next(builds))
    path = tensorrt.write_engine(graph, tmp_path)
    deserialise = runtime.deserialize_cuda_engine
    if state == 'damaged':
        path.write_bytes(b'first')
    elif state == 'another version':
        monkeypatch.setattr(trt, '__version__', '99.0')
    elif state == 'another GPU':
        engines = {b'first engine': None, b'second engine': deserialise.return_value}
        deserialise.side_effect = engines.get
    for _ in range(2):
        tensorrt.TensorRTBackend(graph)
        deserialise.assert_called_with(b'first engine' if state == 'intact' else b'second engine')
    assert caplog.text.count(f'tensorrt_rtx {trt.__version__}') == (state != 'intact')
