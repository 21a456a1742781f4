"""Files that earlier releases stored give the numbers that those releases recorded."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from mmpst.realtime import ShapeEstimator
from mmpst.shots.folder import read_shot

COLUMNS = ['R_m', 'Z_m', 'a_m', 'kappa', 'delta_u', 'delta_l']


@pytest.fixture(autouse=True)
def working_copy(checkout, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(checkout / 'tests/data/released/ba873a0', tmp_path / 'copy'))


def read_rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


def read_columns(path, columns=COLUMNS):
    return np.array([[float(row[name] or 'nan') for name in columns] for row in read_rows(path)])


def read_test_mae(cli, *arguments):
    cli('test', *arguments, '--data', 'shots', '--json', 'metrics.json')
    metrics = json.loads(Path('metrics.json').read_text())
    return np.array([metrics[f'mae/{name.replace("_m", "_cm")}'] for name in COLUMNS])


def compute_recorded_mae(directory):
    shot = Path('shots/sim00010')
    labels = read_columns(shot / 'labels.csv', ['time_s', *COLUMNS])
    time_s = read_columns(shot / 'frames.csv', ['time_s'])[:, 0]
    expected = np.column_stack([np.interp(time_s, labels[:, 0], y) for y in labels[:, 1:].T])
    errors = np.abs(read_columns(f'{directory}/sim00010.csv') - expected).mean(axis=0)
    return errors * [100, 100, 100, 1, 1, 1]


def test_shot_directories_open_whole():
    directories = sorted(Path('shots').glob('sim*/'))
    assert len(directories) == 10
    for directory in directories:
        shot = read_shot(directory)
        assert shot.synthetic
        np.testing.assert_array_equal(list(shot.frames()), np.load(directory / 'frames.npy'))
        timing = read_columns(directory / 'frames.csv', ['time_s', 'exposure_ms'])
        np.testing.assert_array_equal(np.column_stack([shot.time_s, shot.exposure_ms]), timing)
        np.testing.assert_array_equal(shot.labels.shape, read_columns(directory / 'labels.csv'))


@pytest.mark.parametrize('backend', ['openvino', 'onnxruntime'])
def test_bundle_gives_recorded_predictions(cli, backend):
    manifest = Path('bundle/bundle.json').read_bytes()
    options = ['--precision', 'fp32', '--backend', backend, '--out', 'new.csv']
    cli('predict', 'bundle', 'shots/sim00010', *options)
    actual, expected = read_rows('new.csv'), read_rows('sim00010.csv')
    assert list(actual[0]) == list(expected[0])
    assert [row['quality'] for row in actual] == [row['quality'] for row in expected]
    numeric = list(expected[0])[:-2]
    np.testing.assert_allclose(
        read_columns('new.csv', numeric), read_columns('sim00010.csv', numeric), atol=2e-5
    )
    assert Path('bundle/bundle.json').read_bytes() == manifest
    assert ShapeEstimator('bundle').bundle.id == json.loads(manifest)['sha256'][:16]


def test_checkpoint_gives_recorded_errors_and_recognises_its_shots(cli):
    expected = Path('test.txt').read_text().splitlines()
    actual = cli('test', 'run', '--data', 'shots').splitlines()
    assert actual[0].startswith('10 frames of 1 unseen SYNTHETIC shots')
    assert expected[3].split() in [line.split() for line in actual]


def test_checkpoint_exports_to_recorded_predictions(cli):
    cli('export', 'run', '--data', 'shots', '--out', 'new', '--precision', 'fp32')
    cli('predict', 'new', 'shots/sim00010', '--out', 'new.csv')
    columns = [*COLUMNS, *(f'{name}_sigma' for name in COLUMNS)]
    np.testing.assert_allclose(
        read_columns('new.csv', columns), read_columns('sim00010.csv', columns), atol=1e-4
    )


@pytest.mark.parametrize(
    'arguments',
    [
        ['poolformer_swin'],
        ['poolformer_swin', '--config', 'poolformer_swin/pst_tiny.py'],
        ['resumable/last.pth'],
    ],
    ids=['poolformer_swin', 'saved_config', 'last'],
)
def test_small_checkpoints_give_recorded_errors(cli, arguments):
    expected = compute_recorded_mae(Path(arguments[0]).parts[0])
    np.testing.assert_allclose(read_test_mae(cli, *arguments), expected, rtol=1e-3)


def test_interrupted_run_resumes_with_its_saved_config(cli, caplog):
    before = read_test_mae(cli, 'resumable/last.pth')
    cli('train', 'resumable/pst_nano.py', '--work-dir', 'resumable', '--resume')
    assert 'Epoch 21/22' in caplog.text
    assert 'Epoch 20/22' not in caplog.text
    assert torch.load('resumable/last.pth', weights_only=False)['meta']['epoch'] == 22
    # The last two epochs of the cosine schedule change the weights only slightly.
    np.testing.assert_allclose(read_test_mae(cli, 'resumable/last.pth'), before, rtol=0.3)


def test_saved_config_trains_from_released_weights(cli):
    options = ['--work-dir', 'new', '--epochs', 1, '--init', 'poolformer_swin']
    cli('train', 'poolformer_swin/pst_tiny.py', *options)
    expected = compute_recorded_mae('poolformer_swin')
    np.testing.assert_allclose(read_test_mae(cli, 'new'), expected, rtol=0.3)
