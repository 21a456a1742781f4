"""mmdeploy runs in subprocesses, since it patches torch and depends on import order."""

import json

import numpy as np
import onnx
import pytest

from mmpst.realtime import ShapeEstimator
from mmpst.realtime.backends import has_nvidia_driver
from mmpst.realtime.bundle import Bundle

TARGETS = ['onnxruntime', 'openvino', 'tensorrt_fp32', 'tensorrt_fp16']
# One process runs the script for each target, since its imports take a third of the time.
DEPLOY_DRIVER = """
import contextlib, io, json, runpy, sys
from pathlib import Path

checkpoint, root, *targets = sys.argv[1:]
results = {}

def run_deploy_script(name, target):
    configs = f'configs/deploy/{target}.py', 'configs/pst_tiny.py'
    sys.argv[1:] = *configs, checkpoint, '--work-dir', f'{root}/{name}'
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        try:
            runpy.run_path('tools/deploy.py', run_name='__main__')
        except SystemExit as exit:
            results[name] = exit.code, stderr.getvalue()

for target in targets:
    run_deploy_script(target, target)
run_deploy_script('occupied', 'onnxruntime')

# Plain TensorRT builds on the GPU, so it opens the real driver.
from mmpst.realtime.backends import tensorrt
tensorrt.is_tensorrt_rtx = lambda: False
run_deploy_script('plain_tensorrt', 'tensorrt_fp32')
Path(root, 'results.json').write_text(json.dumps(results))
"""


@pytest.fixture(scope='module')
def output_root(tmp_path_factory):
    return tmp_path_factory.mktemp('deployed')


@pytest.fixture(scope='module')
def deploy_results(checkout, work_dir, python, output_root):
    """The exit status and stderr of tools/deploy.py, by the name of its --work-dir."""
    (output_root / 'occupied').mkdir()
    (output_root / 'occupied/notes.txt').touch()
    python('-c', DEPLOY_DRIVER, work_dir / 'best.pth', output_root, *TARGETS, cwd=checkout)
    return json.loads((output_root / 'results.json').read_text())


@pytest.mark.parametrize('target', TARGETS)
def test_deploy_writes_the_same_bundle_as_export(target, deploy_results, output_root, bundle):
    (status, stderr), out = deploy_results[target], output_root / target
    assert status == 0, stderr
    converted, exported = Bundle(out), Bundle(bundle)
    assert converted.card == exported.card
    image, exposure_ms, expected = exported.load_reference()
    outputs = ShapeEstimator(out, 'onnxruntime', 'fp32').backend.infer(image, exposure_ms)
    np.testing.assert_allclose(outputs, expected, atol=1e-3)
    engines = [path for path in out.glob('*.engine') if path.stat().st_size > 1e6]
    expected_engines = [target] if target.startswith('tensorrt') else []
    assert [f'tensorrt_{path.name[6:10]}' for path in engines] == expected_engines


def test_wrapper_has_the_same_mae_as_torch(checkout, work_dir, bundle, data, python, cli, tmp_path):
    options = '--data', data, '--json', tmp_path / 'onnx.json'
    python('tools/benchmark.py', 'configs/deploy/onnxruntime.py', bundle, *options, cwd=checkout)
    cli('test', work_dir, '--json', tmp_path / 'torch.json')
    (row,) = json.loads((tmp_path / 'onnx.json').read_text())['rows']
    expected = json.loads((tmp_path / 'torch.json').read_text())
    assert row['backend'] == 'onnxruntime fp32'
    assert row['mae'] == pytest.approx(
        {name: expected[f'mae/{name}'] for name in row['mae']}, rel=1e-3
    )


def test_mmdeploy_torch2onnx_finds_the_codebase(checkout, work_dir, python, tmp_path):
    configs = 'configs/deploy/onnxruntime.py', 'configs/pst_tiny.py'
    arguments = None, str(tmp_path), 'm.onnx', *configs, str(work_dir / 'best.pth'), 'cpu'
    python('-c', f'from mmdeploy.apis import torch2onnx; torch2onnx{arguments}', cwd=checkout)
    graph = onnx.load(tmp_path / 'm.onnx').graph
    assert [v.name for v in (*graph.input, *graph.output)] == ['image', 'exposure_ms', 'answer']


def test_deploy_replaces_only_a_bundle(deploy_results, output_root):
    status, stderr = deploy_results['occupied']
    assert status == 1 and 'not empty' in stderr
    assert [path.name for path in (output_root / 'occupied').iterdir()] == ['notes.txt']


@pytest.mark.skipif(has_nvidia_driver(), reason='this machine has a GPU')
def test_plain_tensorrt_without_a_driver_gives_one_line(deploy_results, output_root):
    status, stderr = deploy_results['plain_tensorrt']
    (line,) = stderr.splitlines()
    assert status == 1 and line.startswith('error: tensorrt: no GPU opens')
    assert not (output_root / 'plain_tensorrt').exists()
