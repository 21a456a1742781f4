import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np
import pytest
from filelock import FileLock
from hypothesis import settings

from mmpst.camera.spec import Camera
from mmpst.cli import main
from mmpst.plasma.targets import Target
from mmpst.realtime.bundle import Bundle
from mmpst.simulation import campaign as simulator
from mmpst.simulation.legacy.campaign import Campaign, simulate_campaign
from tests.derived_bundle import write_derived_bundle

settings.register_profile('quick', max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile('quick')
# Two test processes share two cores.
os.environ['OMP_NUM_THREADS'] = '1'
# Slow files start first, so that the workers finish together. While the first trains `work_dir`,
# the next three keep the other worker busy: they do not wait for that fixture.
SLOW_FILES = [
    'test_mmdeploy.py',
    'test_docs.py',
    'test_boundary_training.py',
    'test_zoo.py',
    'test_warped_training.py',
    'test_calibration.py',
    'test_wheel.py',
    'test_trust.py',
    'test_benchmarks.py',
    'test_launchers.py',
    'test_training.py',
    'test_export.py',
    'test_page.py',
    'test_camera_motion.py',
    'test_report.py',
    'test_service.py',
    'test_extra_target.py',
    'test_released.py',
    'test_resuming.py',
]


def pytest_collection_modifyitems(items):
    ranks = {name: rank for rank, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.name, len(ranks)))


@pytest.fixture(scope='session', autouse=True)
def cached_config_formatting():
    """mmengine formats one config with yapf six times in a short training, and in every epoch."""
    from yapf.yapflib import yapf_api

    format_code, results = yapf_api.FormatCode, {}

    def format_code_once(text, **options):
        key = text, repr(options)
        if key not in results:
            results[key] = format_code(text, **options)
        return results[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(yapf_api, 'FormatCode', format_code_once)
        yield


@pytest.fixture(scope='session', autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv('MMPST_CACHE', str(tmp_path_factory.mktemp('cache')))
        yield


@pytest.fixture(scope='session')
def checkout():
    return Path(__file__).parents[1]


@pytest.fixture(scope='session')
def real_data_root():
    directory = os.environ.get('MMPST_REAL_DATA')
    if not directory or not Path(directory).is_dir():
        pytest.skip('MMPST_REAL_DATA names no directory of real EFIT and camera files')
    return Path(directory)


@pytest.fixture(scope='session')
def build_once(tmp_path_factory):
    """Returns the directory `name`, which `build` creates once for all xdist workers.

    With MMPST_TEST_FIXTURES, these directories are kept there between runs.
    """
    root = tmp_path_factory.getbasetemp()
    root = root.parent if 'PYTEST_XDIST_WORKER' in os.environ else root
    root = Path(os.environ.get('MMPST_TEST_FIXTURES') or root / 'fixtures')
    root.mkdir(parents=True, exist_ok=True)

    def get_directory(name, build):
        completed = root / f'{name}.completed'
        with FileLock(root / f'{name}.lock'):
            if not completed.exists():
                shutil.rmtree(root / name, ignore_errors=True)
                build(root / name)
                completed.touch()
        return root / name

    return get_directory


@pytest.fixture(scope='session')
def small_data(build_once):
    """Four training shots, one validation shot and one test shot, in bursts of three frames."""
    campaign = Campaign(6, 12, seed=3, camera=Camera(160, 90, 'BayerGB8'), burst=3)
    return build_once('small_data', lambda directory: simulate_campaign(directory, campaign))


@pytest.fixture
def writable_data(small_data, tmp_path):
    return shutil.copytree(small_data, tmp_path / 'data')


@pytest.fixture(scope='session')
def data(build_once):
    """Enough shots to learn from, in the size and pixel format of MAST's camera."""
    campaign = Campaign(100, 16, seed=1, camera=Camera(320, 224, 'Mono8'))
    return build_once('data', lambda directory: simulate_campaign(directory, campaign))


@pytest.fixture(scope='session')
def work_dir(data, build_once):
    arguments = ['train', 'pst_tiny', '--data', data, '--epochs', 8, '--work-dir']
    return build_once('work_dir', lambda directory: run_cli(*arguments, directory))


@pytest.fixture(scope='session')
def bundle(work_dir, build_once):
    return build_once('bundle', lambda directory: run_cli('export', work_dir, '--out', directory))


@pytest.fixture(scope='session')
def boundary_data(build_once):
    """Shots of the current simulator, which have outlines, a wall and all four topologies."""
    campaign = simulator.Campaign(24, 16, seed=1, camera=Camera(160, 90, 'BayerGB8'))
    return build_once('boundary_data', lambda path: simulator.simulate_campaign(path, campaign))


@pytest.fixture(scope='session')
def boundary_work_dir(boundary_data, build_once):
    """A briefly trained pst_nano with the four default gaps, and the user's gap `baffle`."""
    gaps = [dict(name='baffle', point=(2.4, -0.6), direction=(-1, 1))]

    def train(directory):
        from mmpst.apis import train_model

        options = {'boundary.gaps': gaps, 'init_lr_mult': 0.5}
        train_model('pst_nano', boundary_data, directory, 24, 'pst_nano', cfg_options=options)

    return build_once('boundary_work_dir', train)


@pytest.fixture(scope='session')
def boundary_bundle(boundary_work_dir, build_once):
    return build_once(
        'boundary_bundle', lambda path: run_cli('export', boundary_work_dir, '--out', path)
    )


@pytest.fixture(scope='session')
def small_bundle(checkout):
    """A bundle of version 1 for 160x90 BayerGB8, which opens quickly."""
    return checkout / 'tests/data/released/ba873a0/bundle'


@pytest.fixture(scope='session')
def small_shot(small_bundle):
    return small_bundle.parent / 'shots/sim00010'


@pytest.fixture(scope='session')
def extra_target_bundle(small_bundle, tmp_path_factory):
    """`small_bundle` with two extra targets that copy its outputs: li = kappa, axis = (R, Z)."""
    source = Bundle(small_bundle)
    value_indices = [0, 1, 2, 3, 4, 5, 3, 0, 1]
    output_indices = [*value_indices, *(6 + index for index in value_indices), 12]
    statistics = {
        field: np.take(getattr(source.card, field), value_indices).tolist()
        for field in ('label_min', 'label_max', 'label_mean')
    }
    targets = (*source.card.targets, Target('li'), Target('axis', 'm', size=2))
    card = msgspec.structs.replace(source.card, targets=targets, **statistics)
    sigma_limits = np.take(source.manifest.thresholds.sigma_limits, value_indices).tolist()
    weights, bias = np.eye(13)[:, output_indices], np.zeros(len(output_indices))
    directory = tmp_path_factory.mktemp('extra_target_bundle')
    return write_derived_bundle(directory, source, card, weights, bias, sigma_limits)


def run_cli(*arguments):
    assert main(list(map(str, arguments))) == 0


@pytest.fixture
def cli(capsys):
    """Runs a command that must succeed, and returns what it printed."""

    def run(*args):
        status = main(list(map(str, args)))
        output = capsys.readouterr()
        assert status == 0, output.err
        return output.out

    return run


@pytest.fixture
def run_cli_expect_error(capsys):
    """Runs a command that must fail with one line, and returns that line."""

    def run(*args):
        capsys.readouterr()
        assert main(list(map(str, args))) == 1
        (line,) = (x for x in capsys.readouterr().err.splitlines() if x.startswith('error: '))
        return line

    return run


@pytest.fixture(scope='session')
def python():
    def run(*args, cwd=None, **env):
        result = subprocess.run(
            [sys.executable, *map(str, args)],
            capture_output=True,
            text=True,
            cwd=cwd,
            env=os.environ | {key: str(value) for key, value in env.items()},
            timeout=400,
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


@pytest.fixture(scope='session')
def compile_c(checkout, tmp_path_factory):
    """Builds a program against mmpst_record.h."""
    if not shutil.which('cc'):
        pytest.skip('there is no C compiler')

    @functools.cache
    def build(source):
        program = tmp_path_factory.mktemp('c') / 'program'
        command = [
            'cc',
            '-std=c99',
            '-O2',
            '-Wall',
            '-Wextra',
            '-Wpedantic',
            '-Werror',
            '-x',
            'c',
            '-',
        ]
        command += ['-I', checkout / 'mmpst/realtime', '-o', program]
        subprocess.run(command, input=source, text=True, check=True)
        return program

    return build


@pytest.fixture(scope='session', autouse=True)
def warping_default():
    """Calibrating and warping would add a minute to each training, so only `warping` has them."""
    from mmpst.engine import training

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, 'configure_warping', lambda *_: None)
        yield


@pytest.fixture(scope='module')
def warping():
    from mmpst.engine import training
    from mmpst.engine.warping import configure_warping

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(training, 'configure_warping', configure_warping)
        yield
