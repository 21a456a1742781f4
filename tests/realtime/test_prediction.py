import csv
import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from mmpst.apis import open_shot, predict_frames, predict_shot
from mmpst.apis.prediction import write_predictions
from mmpst.cli import main
from mmpst.errors import InputError
from mmpst.realtime import ShapeEstimator, ShotPredictor, predict, prediction_csv
from mmpst.realtime.prediction_dataset import PREDICTION_NETCDF_FILE, write_prediction_netcdf

COLUMNS = dict(R='R_m', Z='Z_m', a='a_m', kappa='kappa', delta_u='delta_u', delta_l='delta_l')
# The control PC has only requirements/runtime.txt, and is on a closed network.
RUNTIME_ONLY_SCRIPT = """
import sys
for name in '''torch mmengine mmcv mmpretrain mmdeploy onnx cv2 scipy matplotlib filelock xarray
    pandas netCDF4 av h5py shapely'''.split():
    sys.modules[name] = None
events = []
sys.addaudithook(lambda event, _: events.append(event) if event.startswith('socket.') else None)
from mmpst.cli import main
assert main(sys.argv[1:]) == 0
assert set(events) <= {'socket.gethostname'} and not sys.modules.get('openvino_telemetry')
"""
KILLED_SCRIPT = """
import os, signal, sys
from mmpst.cli import main
from mmpst.realtime import prediction_csv
prediction_csv.format_prediction_row = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[1:])
"""


@pytest.fixture(scope='module')
def predictor(small_bundle):
    return ShotPredictor(small_bundle, 'onnxruntime', 'fp32')


@pytest.fixture(scope='module')
def dataset(predictor, small_shot):
    return predict_shot(predictor, str(small_shot))


@pytest.fixture(scope='module')
def frames(small_shot):
    return np.load(small_shot / 'frames.npy')


def read_columns(path):
    with path.open() as file:
        header, *rows = csv.reader(file)
    return dict(zip(header, np.array(rows).T, strict=True))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob('*') if path.is_file()}


def test_predict_shot_matches_single_calls(dataset, small_bundle, small_shot, frames):
    timing = read_columns(small_shot / 'frames.csv')
    estimator = ShapeEstimator(small_bundle, 'onnxruntime', 'fp32')
    shapes = list(map(estimator, frames, timing['exposure_ms'].astype(float), strict=True))
    np.testing.assert_array_equal(dataset.time, timing['time_s'].astype(float))
    for index, name in enumerate(COLUMNS):
        np.testing.assert_allclose(dataset[name], [getattr(s, name) for s in shapes], atol=1e-5)
        expected_sigmas = [shape.sigma[index] for shape in shapes]
        np.testing.assert_allclose(dataset[f'{name}_sigma'], expected_sigmas, atol=1e-5)
    assert dataset.quality.values.tolist() == [shape.quality for shape in shapes]
    units = [dataset[name].attrs['units'] for name in ('time', 'R', 'Z_sigma', 'kappa')]
    assert units == ['s', 'm', 'm', '1']
    assert (dataset.attrs['synthetic_model'], dataset.attrs['shot']) == ('true', 'sim00010')


def test_shot_predictor_accepts_path(predictor, small_shot):
    shapes = list(predictor(open_shot(small_shot)))
    assert list(predictor(small_shot)) == list(predictor(str(small_shot))) == shapes


def test_predict_shot_applies_movie_options(predictor, small_shot, dataset):
    result = predict_shot(predictor, small_shot, every=2, time_offset=1.0)
    np.testing.assert_allclose(result.time, dataset.time[::2] + 1)
    np.testing.assert_allclose(result.R, dataset.R[::2], atol=1e-5)
    with pytest.raises(InputError, match='pass every to open_shot'):
        predict_shot(predictor, open_shot(small_shot), every=2)
    with pytest.raises(InputError, match='constructor'):
        predict_shot(predictor, small_shot, backend='openvino')


def test_predict_frames_matches_predict_shot(predictor, small_shot, frames, dataset):
    shot = open_shot(small_shot)
    result = predict_frames(predictor, frames, time_s=shot.time_s, exposure_ms=shot.exposure_ms)
    xr.testing.assert_equal(result, dataset)
    single = predict_frames(predictor, frames[5], exposure_ms=shot.exposure_ms[5])
    assert 'time' not in single.coords
    assert single.R.item() == pytest.approx(dataset.R[5].item(), abs=1e-5)


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (dict(exposure_ms=None), 'pass `exposure_ms`'),
        (dict(exposure_ms=[1.0, 1.0]), '2 exposures for 3 frames'),
        (dict(exposure_ms=-1.0), 'exposure_ms is -1'),
        (dict(time_s=[0.0]), '1 times for 3 frames'),
        (dict(time_s=[0.0, 2.0, 1.0]), 'time_s'),
        (dict(frames=np.zeros((3, 160, 90), np.uint8)), '90x160.*160x90'),
        (dict(frames=np.zeros((3, 90, 160))), 'float64'),
        (dict(frames=np.full((3, 90, 160), 300)), '300'),
        (dict(frames=np.zeros((0, 90, 160), np.uint8)), '0 frames'),
    ],
)
def test_predict_frames_rejects_invalid_input(arguments, message, predictor, frames):
    with pytest.raises(InputError, match=message):
        predict_frames(predictor, **dict(frames=frames[:3], exposure_ms=1.0) | arguments)


def test_extra_targets_reach_csv_and_netcdf(extra_target_bundle, small_shot, cli, tmp_path):
    for name in ('shape.csv', 'shape.nc'):
        cli('predict', extra_target_bundle, small_shot, '--out', tmp_path / name)
    columns = read_columns(tmp_path / 'shape.csv')
    stored = xr.load_dataset(tmp_path / 'shape.nc')
    copies = dict(li='kappa', axis_0_m='R_m', axis_1_m='Z_m')
    assert list(columns)[1:10] == [*COLUMNS.values(), *copies]
    for name, source in copies.items():
        for suffix in ('', '_sigma'):
            actual, expected = (columns[key + suffix].astype(float) for key in (name, source))
            np.testing.assert_allclose(actual, expected, atol=1e-6)
    assert stored.axis.dims == ('time', 'axis_index') and stored.li.dims == ('time',)
    np.testing.assert_array_equal(stored.axis_sigma[:, 1], stored.Z_sigma)
    np.testing.assert_allclose(stored.axis[:, 0], columns['R_m'].astype(float), atol=1e-6)
    del stored.attrs['generator']
    xr.testing.assert_identical(stored, predict_shot(extra_target_bundle, small_shot))


def test_boundary_reaches_csv(derived_boundary_bundle, small_shot, python, cli, tmp_path):
    path = tmp_path / 'shape.csv'
    arguments = ['predict', derived_boundary_bundle, small_shot, '--out', path]
    python('-c', RUNTIME_ONLY_SCRIPT, *arguments)
    cli(*arguments)  # It replaces the first output.
    columns = read_columns(path)
    names = [*COLUMNS.values(), 'gap_extra']
    sigma_names = [f'{name}_sigma' for name in names]
    leading_names = ['time_s', *names, *sigma_names, 'quality', 'synthetic_model', 'topology']
    assert list(columns)[: len(leading_names)] == leading_names
    assert len(columns) == len(leading_names) + 8 + 10 + 3 * 64
    for row, shape in enumerate(ShotPredictor(derived_boundary_bundle)(small_shot)):
        expected = dict(gap_extra=shape.extra_values['gap_extra'])
        for suffix, gaps in (('', shape.gaps), ('_sigma', shape.gap_sigmas)):
            expected |= {f'gap_{name}_m{suffix}': gap for name, gap in gaps.items()}
            for name in ('x_lower', 'x_upper'):
                r, z = getattr(shape, name + suffix) or (None, None)
                expected |= {f'{name}_r_m{suffix}': r, f'{name}_z_m{suffix}': z}
        for index, (r, z) in enumerate(shape.boundary):
            expected |= {f'boundary_{index}_r_m': r, f'boundary_{index}_z_m': z}
            expected[f'boundary_{index}_m_sigma'] = shape.boundary_sigma[index]
        actual = {name: float(cell) if (cell := columns[name][row]) else None for name in expected}
        assert actual == pytest.approx(expected, abs=2e-6)
        assert columns['topology'][row] == shape.topology

    path.write_text(path.read_text().replace('\n', ',note\n'))
    with pytest.raises(InputError, match='would be lost'):
        write_predictions(derived_boundary_bundle, small_shot, path)


def test_boundary_reaches_netcdf(derived_boundary_bundle, small_shot, tmp_path):
    predictor, path = ShotPredictor(derived_boundary_bundle), tmp_path / 'shape.nc'
    for _ in range(2):
        write_predictions(predictor, small_shot, path)
    stored = xr.load_dataset(path)
    for row, shape in enumerate(predictor(small_shot)):
        frame = stored.isel(time=row)
        assert frame.topology.item() == shape.topology
        for name in ('boundary', 'x_lower', 'x_upper'):
            for key in (name, f'{name}_sigma'):
                expected = getattr(shape, key)
                np.testing.assert_array_equal(frame[key], np.nan if expected is None else expected)
                assert frame[key].attrs['units'] == 'm'
        assert frame.gap_strike.item() == shape.gaps['strike']
        assert frame.gap_top_sigma.item() == shape.gap_sigmas['top']
    assert stored.boundary.sel(rz='z').dims == stored.boundary_sigma.dims == ('time', 'point')
    assert json.loads(stored.attrs['boundary_spec'])['gaps'][0]['point'] == [2, -1]
    del stored.attrs['generator']
    xr.testing.assert_identical(stored, predict_shot(predictor, small_shot))


@pytest.mark.parametrize('backend', ['auto', 'onnxruntime'])
def test_predict_to_csv_needs_only_runtime_and_no_network(
    backend, small_bundle, small_shot, python, tmp_path
):
    path = tmp_path / 'shape.csv'
    arguments = ['predict', small_bundle, small_shot, '--out', path, '--backend', backend]
    python('-c', RUNTIME_ONLY_SCRIPT, *arguments)
    columns = read_columns(path)
    sigma_names = [f'{name}_sigma' for name in COLUMNS.values()]
    assert list(columns) == [
        'time_s', *COLUMNS.values(), *sigma_names, 'quality', 'synthetic_model'
    ]  # fmt: skip
    expected = predict_shot(small_bundle, small_shot, backend=backend)
    np.testing.assert_array_equal(columns['time_s'].astype(float), expected.time)
    np.testing.assert_allclose(columns['R_m'].astype(float), expected.R, atol=1e-6)
    assert set(columns['synthetic_model']) == {'true'}


@pytest.mark.parametrize('package', ['xarray', 'netCDF4'])
def test_netcdf_output_names_missing_package(
    package, small_bundle, small_shot, run_cli_expect_error, monkeypatch, tmp_path
):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, 'mmpst.realtime.prediction_dataset')
    monkeypatch.delattr('mmpst.realtime.prediction_dataset', raising=False)
    line = run_cli_expect_error('predict', small_bundle, small_shot, '--out', tmp_path / 'x.nc')
    assert package in line and 'pip install' in line


def test_predict_rejects_other_camera(bundle, small_shot, run_cli_expect_error, tmp_path):
    line = run_cli_expect_error('predict', bundle, small_shot, '--out', tmp_path / 'shape.csv')
    assert '160x90:BayerGB8' in line and '320x224:Mono8' in line
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ('output_name', 'video_name'),
    [
        ('shot/labels.csv', None),
        ('shot/frames.csv', None),
        ('shot/frames.npy', None),
        ('shot/frames.nc', None),
        ('labels.csv', None),
        ('efit.csv', None),
        ('recorded.csv', None),
        ('analysis.nc', None),
        ('shape.txt', None),
        ('shape.csv', 'camera.mp4'),
        ('shape.csv', 'shot/frames.mp4'),
        ('shape.csv', 'shape.csv'),
    ],
)
def test_predict_keeps_other_files(
    output_name, video_name, predictor, small_shot, dataset, tmp_path
):
    shot = shutil.copytree(small_shot, tmp_path / 'shot')
    shutil.copy(shot / 'labels.csv', tmp_path / 'efit.csv')
    (tmp_path / 'recorded.csv').write_text('time_s,R_m,quality,synthetic_model,frame_number\n')
    (tmp_path / 'camera.mp4').write_bytes(b'\0\0\0\x20ftypisom')
    dataset[['R']].to_netcdf(tmp_path / 'analysis.nc')
    files_before = read_files(tmp_path)
    video_path = tmp_path / video_name if video_name else None
    with pytest.raises(InputError, match=video_name or output_name):
        write_predictions(predictor, shot, tmp_path / output_name, video_path)
    assert read_files(tmp_path) == files_before


def test_predict_replaces_earlier_outputs(predictor, small_bundle, small_shot, frames, tmp_path):
    csv_path = shutil.copy(small_bundle.parent / 'sim00010.csv', tmp_path / 'shape.csv')
    video_path = tmp_path / 'shape.mp4'
    write_predictions(predictor, small_shot, csv_path, video_path, every=2)
    assert len(read_columns(csv_path)['quality']) == len(frames[::2])
    first_video = video_path.read_bytes()
    for every in (3, 4):
        write_predictions(predictor, small_shot, tmp_path / 'shape.nc', video_path, every=every)
        assert xr.load_dataset(tmp_path / 'shape.nc').sizes['time'] == len(frames[::every])
    assert video_path.read_bytes() != first_video


def test_large_netcdf_is_recognised_as_earlier_output(dataset, tmp_path):
    path = tmp_path / 'shape.nc'
    write_prediction_netcdf(path, dataset.isel(time=np.zeros(20_000, int)))
    assert path.stat().st_size > 2**21
    PREDICTION_NETCDF_FILE.check_replaceable(path)


def test_rerun_removes_partials_of_killed_predict(small_bundle, small_shot, cli, tmp_path):
    paths = [tmp_path / 'tables/shape.csv', tmp_path / 'videos/shape.mp4']
    arguments = ['predict', small_bundle, small_shot, '--out', paths[0], '--video', paths[1]]
    process = subprocess.run([sys.executable, '-c', KILLED_SCRIPT, *arguments], timeout=120)
    assert process.returncode == -signal.SIGKILL
    assert [path.name.startswith('.partial-') for path in read_files(tmp_path)] == [True, True]
    cli(*arguments)
    assert sorted(read_files(tmp_path)) == paths


def test_interrupted_predict_writes_nothing(
    small_bundle, small_shot, monkeypatch, capsys, tmp_path
):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(prediction_csv, 'format_prediction_row', raise_interrupt)
    outputs = ['--out', tmp_path / 'shape.csv', '--video', tmp_path / 'shape.mp4']
    assert main(list(map(str, ['predict', small_bundle, small_shot, *outputs]))) == 130
    assert 'nothing is half-written, so run the command again' in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_gpu_estimators_all_open_before_first_prediction(
    small_bundle, frames, predictor, monkeypatch
):
    opened = []

    def open_estimator(*arguments):
        opened.append(ShapeEstimator(*arguments))
        return opened[-1]

    long_movie = np.tile(frames, (400 // len(frames), 1, 1))
    expected = predict_frames(predictor, long_movie, exposure_ms=1.0)
    monkeypatch.setattr(predict, 'GPU_BACKENDS', ('onnxruntime',))
    monkeypatch.setattr(predict, 'ShapeEstimator', open_estimator)
    monkeypatch.setattr(predict, 'get_cpu_count', lambda: 2)
    monkeypatch.setattr('mmpst.parallel.get_cpu_count', lambda: 4)
    gpu_predictor = ShotPredictor(small_bundle, 'onnxruntime', 'fp32')
    assert len(opened) == 2
    xr.testing.assert_equal(predict_frames(gpu_predictor, long_movie, exposure_ms=1.0), expected)
    assert len(opened) == 2


def test_synthetic_model_flags_real_mast_frames(real_data_root, bundle, cli, tmp_path):
    movie, path = real_data_root / 'camera/mast_visible.gif', tmp_path / 'mast.csv'
    cli('predict', bundle, movie, '--out', path, '--fps', 100, '--exposure-ms', 1)
    qualities = read_columns(path)['quality'].tolist()
    assert (len(qualities), qualities[0]) == (73, 'no_plasma')
    assert qualities.count('good') <= 7
