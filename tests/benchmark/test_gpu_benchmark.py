"""`mmpst benchmark gpu` with no GPU: the `cuda` back end runs its module on the CPU."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from mmpst.benchmark import backends, gpu
from mmpst.camera.reduce import Reducer
from mmpst.camera.spec import Camera, Reduction
from mmpst.cli import main
from mmpst.realtime.backends.cuda import CUDABackend
from mmpst.realtime.bundle import Bundle


@pytest.fixture
def mock_gpu(monkeypatch):
    monkeypatch.setattr(gpu, 'torch', MagicMock(__version__='2'))
    monkeypatch.setattr(CUDABackend.__init__, '__defaults__', (1, 'cpu'))
    monkeypatch.setattr('mmpst.realtime.backends.has_nvidia_driver', lambda: True)
    monkeypatch.setattr(backends, 'BACKENDS', {'cuda': ('fp16', 'fp32')})
    monkeypatch.setattr('mmpst.benchmark.timing._CALLS_PER_ROUND', 1)


@pytest.mark.skipif(torch.cuda.is_available(), reason='this machine has a GPU')
def test_missing_gpu_gives_one_line(run_cli_expect_error):
    assert 'finds no NVIDIA GPU' in run_cli_expect_error('benchmark', 'gpu')


def test_trained_bundle_is_timed_beside_resnet18(mock_gpu, small_bundle, monkeypatch):
    trained = gpu.TrainingResult(1, 100), Bundle(small_bundle)
    monkeypatch.setattr(gpu, '_train_and_export', lambda _: trained)
    report = gpu.check_gpu(round_count=1)
    assert list(report.backends.results) == ['cuda fp16', 'cuda fp32']
    assert list(report.backends.baselines) == ['OpenCV, ResNet18 in cuda fp16']
    assert str(report).endswith('PASSED')


def test_failed_training_and_wrong_outputs_exit_with_1(mock_gpu, small_bundle, monkeypatch, capsys):
    monkeypatch.setattr(gpu, '_train_and_export', MagicMock(side_effect=RuntimeError('no memory')))
    monkeypatch.setattr(CUDABackend, 'run', lambda _: np.zeros((1, 13)))
    assert main(['benchmark', 'gpu', str(small_bundle)]) == 1
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith('FAILED')]
    causes = ['no memory', 'fp16: its outputs differ', 'fp32: its outputs differ', 'no GPU back']
    assert all(cause in line for cause, line in zip(causes, lines, strict=True))


@pytest.mark.parametrize('pixel_format', ['Mono12', 'BayerRG10', 'RGB8'])
def test_reference_frames_reduce_to_the_reference_images(pixel_format):
    image = np.random.default_rng(0).random((3, 16, 16))
    if pixel_format == 'Mono12':
        image[:] = image[0]
    reduction = Reduction(Camera(160, 90, pixel_format), (20, 10, 128, 64), size=16)
    bundle = SimpleNamespace(
        card=SimpleNamespace(reduction=reduction),
        load_reference=lambda: SimpleNamespace(image=[image]),
    )
    frames = backends.build_reference_frames(bundle)
    np.testing.assert_allclose(Reducer(reduction)(frames[0]), image, atol=1 / 255)
    assert len({frame.tobytes() for frame in frames}) == len(frames)
