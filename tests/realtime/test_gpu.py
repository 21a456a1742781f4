"""The GPU back ends against ONNX Runtime on the CPU. They skip without an NVIDIA driver."""

import importlib.util
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mmpst.realtime import ShapeEstimator, ShotPredictor
from mmpst.realtime.backends import has_nvidia_driver, tensorrt
from mmpst.shots.recording import open_shot

pytestmark = pytest.mark.skipif(not has_nvidia_driver(), reason='needs an NVIDIA GPU')


@pytest.fixture(params=['cuda', 'tensorrt'])
def backend(request):
    if request.param == 'tensorrt' and not any(map(importlib.util.find_spec, tensorrt.PACKAGES)):
        pytest.skip('needs TensorRT')
    return request.param


@pytest.mark.parametrize('precision', ['fp32', 'fp16'])
@pytest.mark.parametrize(
    ('bundle_name', 'data_name'), [('bundle', 'data'), ('boundary_bundle', 'boundary_data')]
)
def test_gpu_backend_matches_cpu_on_raw_frames(backend, precision, bundle_name, data_name, request):
    bundle, data = map(request.getfixturevalue, (bundle_name, data_name))
    gpu_estimator = ShapeEstimator(bundle, backend, precision)
    cpu_estimator = ShapeEstimator(bundle, 'onnxruntime', 'fp32')
    for frame in np.load(data / 'sim00023/frames.npy')[2:-2]:
        actual, expected = gpu_estimator(frame, 1.0), cpu_estimator(frame, 1.0)
        np.testing.assert_allclose(actual[:6], expected[:6], atol=2e-3)
        if expected.boundary is not None:
            np.testing.assert_allclose(actual.boundary, expected.boundary, atol=2e-3)


def test_parallel_prediction_matches_cpu(backend, small_bundle, small_shot):
    predictor, shot = ShotPredictor(small_bundle, backend, 'fp32'), open_shot(small_shot)
    expected = [shape[:6] for shape in ShotPredictor(small_bundle, 'onnxruntime', 'fp32')(shot)]
    with ThreadPoolExecutor(4) as pool:
        for actual in pool.map(lambda _: [shape[:6] for shape in predictor(shot)], range(64)):
            np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_estimator_opens_while_another_thread_uses_the_gpu(backend, small_bundle):
    estimator, is_finished = ShapeEstimator(small_bundle, backend, 'fp32'), threading.Event()
    image, exposure_ms, expected = estimator.bundle.load_reference()

    def infer_until_finished():
        while not is_finished.is_set():
            outputs = estimator.backend.infer(image, exposure_ms)
            np.testing.assert_allclose(outputs, expected, atol=1e-3)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(infer_until_finished)
        try:
            ShapeEstimator(small_bundle, backend, 'fp32')
        finally:
            is_finished.set()
        future.result()
