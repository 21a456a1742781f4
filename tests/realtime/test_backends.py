import logging
import sys

import numpy as np
import pytest

from mmpst.errors import InputError
from mmpst.realtime.backends import has_nvidia_driver, open_backend
from mmpst.realtime.backends.openvino import OpenVINOBackend
from mmpst.realtime.bundle import Bundle

requires_no_gpu = pytest.mark.skipif(has_nvidia_driver(), reason='this machine has a GPU')


@pytest.fixture
def opened_bundle(small_bundle):
    return Bundle(small_bundle)


def get_warnings(caplog):
    return [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize('cache_state', ['damaged', 'unwritable'])
def test_unusable_cache_gives_same_outputs(
    cache_state, opened_bundle, tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv('MMPST_CACHE', str(tmp_path))
    image, exposure_ms, _ = opened_bundle.load_reference()
    expected = open_backend(opened_bundle, 'openvino', 'fp32').infer(image, exposure_ms)
    (blob,) = tmp_path.glob('compiled/*.blob')
    blob.write_bytes(blob.read_bytes()[:-5000] + bytes(5000))
    if cache_state == 'unwritable':
        monkeypatch.setenv('MMPST_CACHE', str(blob))
    outputs = open_backend(opened_bundle, 'openvino', 'fp32').infer(image, exposure_ms)
    np.testing.assert_array_equal(outputs, expected)
    if cache_state == 'damaged':
        (warning,) = get_warnings(caplog)
        assert blob.name in warning and 'openvino 20' in warning


def test_cache_removes_stale_partials_only(opened_bundle, tmp_path, monkeypatch):
    monkeypatch.setenv('MMPST_CACHE', str(tmp_path))
    (tmp_path / 'compiled').mkdir()
    partial = tmp_path / 'compiled/.partial-0123abcd-model_fp32-0-0.blob'
    user_file = tmp_path / 'compiled/notes.blob'
    partial.touch()
    user_file.touch()
    open_backend(opened_bundle, 'openvino', 'fp32')
    assert not partial.exists() and user_file.exists()


def raise_engine_error(*_):
    raise RuntimeError('broken engine')


@pytest.mark.parametrize(
    ('method', 'replacement', 'cause'),
    [
        ('run', lambda self, run=OpenVINOBackend.run: run(self) + 0.05, 'differ from the ref'),
        ('run', lambda self: np.full((1, 13), np.nan), 'differ from the ref'),
        ('run', raise_engine_error, 'broken engine'),
        ('__init__', raise_engine_error, 'broken engine'),
    ],
)
def test_failed_backend_warns_under_auto_and_raises_by_name(
    method, replacement, cause, opened_bundle, monkeypatch, caplog
):
    monkeypatch.setattr(OpenVINOBackend, method, replacement)
    assert open_backend(opened_bundle, 'auto', 'fp32').name == 'onnxruntime'
    (warning,) = get_warnings(caplog)
    assert cause in warning and 'openvino 20' in warning and 'using onnxruntime fp32' in warning
    with pytest.raises(InputError, match=cause):
        open_backend(opened_bundle, 'openvino', 'fp32')


def test_auto_prefers_the_cpu_without_probing_for_a_gpu(opened_bundle, monkeypatch, caplog):
    monkeypatch.setattr('mmpst.realtime.backends.has_nvidia_driver', raise_engine_error)
    assert open_backend(opened_bundle).name == 'openvino'
    assert not get_warnings(caplog)


def test_fallback_from_a_missing_library_warns(opened_bundle, monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, 'openvino', None)
    monkeypatch.delitem(sys.modules, 'mmpst.realtime.backends.openvino')
    assert open_backend(opened_bundle, 'auto', 'fp32').name == 'onnxruntime'
    (warning,) = get_warnings(caplog)
    assert 'pip install openvino' in warning


@requires_no_gpu
@pytest.mark.parametrize('backend', ['tensorrt', 'cuda'])
def test_named_gpu_backend_never_falls_back(backend, opened_bundle):
    with pytest.raises(InputError, match='no NVIDIA driver'):
        open_backend(opened_bundle, backend)


@pytest.mark.parametrize(
    ('backend', 'precision', 'message'),
    [
        ('tpu', 'auto', 'unknown back end'),
        ('auto', 'fp8', 'has no fp8'),
        ('cuda', 'bf16', 'cuda does not run bf16'),
    ],
)
def test_invalid_backend_or_precision_is_rejected(backend, precision, message, opened_bundle):
    with pytest.raises(InputError, match=message):
        open_backend(opened_bundle, backend, precision)
