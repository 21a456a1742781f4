"""The wheel works outside the checkout."""

import json
import shutil
import zipfile

CONFIG = """
_base_ = 'mmpst::pst_tiny.py'

model = dict(
    backbone=dict(_delete_=True, type='mmpretrain.MobileNetV2', widen_factor=0.25),
    head=dict(in_channels=1280),
)
"""
PACKAGE_DATA = [
    'realtime/mmpst_record.h',
    '.mim/tools/train.py',
    '.mim/model-index.yml',
    'benchmark/published/pst_nano/metrics.json',
]


def copy_numba_cache(checkout, site):
    """Reuses the kernels that earlier tests compiled. numba checks their source's hash."""
    for path in checkout.glob('mmpst/**/__pycache__/*.nb[ic]'):
        directory = site / path.parent.relative_to(checkout)
        directory.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, directory)


def test_wheel_trains_exports_and_runs_demo(checkout, small_data, python, tmp_path):
    ignored = shutil.ignore_patterns('.*', '*.egg-info', 'work_dirs', 'data', 'tests')
    source = shutil.copytree(checkout, tmp_path / 'source', symlinks=True, ignore=ignored)
    shutil.copytree(checkout / 'mmpst/.mim', source / 'mmpst/.mim', symlinks=True)
    for path in checkout.glob('work_dirs/zoo/*/metrics.json'):
        (source / path.parent.relative_to(checkout)).mkdir(parents=True)
        shutil.copy(path, source / path.relative_to(checkout))
    python('-m', 'build', '--no-isolation', '--outdir', tmp_path, source)
    shutil.rmtree(source)
    with zipfile.ZipFile(next(tmp_path.glob('*.whl'))) as wheel:
        wheel.extractall(tmp_path / 'site')
    assert [name for name in PACKAGE_DATA if not (tmp_path / 'site/mmpst' / name).exists()] == []
    copy_numba_cache(checkout, tmp_path / 'site')
    (tmp_path / 'custom.py').write_text(CONFIG)

    def run_python(*arguments):
        return python(*arguments, cwd=tmp_path, PYTHONPATH=tmp_path / 'site')

    location = run_python('-c', 'import mmpst; print(mmpst.__file__)')
    assert location.startswith(str(tmp_path / 'site'))
    train = (
        '-m',
        'mmpst',
        'train',
        '--data',
        small_data,
        '--epochs',
        1,
        '--cfg-options=warping=None',
    )
    run_python(*train, 'custom.py')
    assert 'MobileNetV2' in (tmp_path / 'work_dirs/custom/custom.py').read_text()
    run_python(*train, 'pst_nano', '--init', 'pst_nano')
    run_python('-m', 'mmpst', 'export', 'work_dirs/pst_nano', '--out', 'b', '--precision', 'fp32')
    manifest = json.loads((tmp_path / 'b/bundle.json').read_text())['manifest']
    assert manifest['card']['reduction']['camera']['width'] == 160
    assert 'SYNTHETIC' in run_python('-m', 'mmpst', 'demo')
    assert (tmp_path / 'demo.html').exists()
