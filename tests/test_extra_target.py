"""A seventh target, declared by one config line, is trained, exported and predicted."""

import csv
import shutil

import numpy as np
import pytest

from mmpst.apis import evaluate_model, export_bundle, open_shot, train_model
from mmpst.realtime import ShapeEstimator

CONFIG = """
_base_ = 'mmpst::pst_nano.py'
model = dict(head=dict(extra_targets=[dict(name='beta_p', valid_range=(0, 10))]))

# More and larger steps, since the run is short.
train_dataloader = dict(batch_size=16)
init_lr_mult = 1
"""
SHOT_COUNT, TEST_SHOTS = 30, ['sim00027', 'sim00028', 'sim00029', 'sim00030']


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def read_column(rows, name):
    return np.array([float(row[name] or 'nan') for row in rows])


def compute_beta_p(rows):
    """Not physics: a quantity that frames show, and that equals none of the six parameters."""
    return 4 * read_column(rows, 'a_m') * read_column(rows, 'kappa') / read_column(rows, 'R_m')


def add_beta_p_column(path, is_labelled):
    rows = read_rows(path)
    for row, value in zip(rows, compute_beta_p(rows), strict=True):
        row['beta_p'] = value if np.isfinite(value) and is_labelled(float(row['time_s'])) else ''
    with path.open('w', newline='') as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture(scope='module')
def extra_data(data, tmp_path_factory):
    """Every fifth shot lacks the column, and it is empty for a quarter of the others' time."""
    directory = tmp_path_factory.mktemp('extra_data')
    for index, source in enumerate(sorted(data.glob('sim*/'))[:SHOT_COUNT]):
        shot = shutil.copytree(source, directory / source.name)
        if index % 5:
            add_beta_p_column(shot / 'labels.csv', lambda time_s: time_s % 0.4 < 0.3)
    return directory


@pytest.fixture(scope='module')
def checkpoint(extra_data, tmp_path_factory):
    directory = tmp_path_factory.mktemp('extra_run')
    (directory / 'beta_p.py').write_text(CONFIG)
    return train_model(directory / 'beta_p.py', extra_data, directory, epochs=10, init='pst_nano')


def test_extra_target_is_learned_exported_and_predicted(checkpoint, extra_data, cli, tmp_path):
    result = evaluate_model(checkpoint)
    assert [shot.name for shot in result.dataset.shots] == TEST_SHOTS
    # An empty cell voids neither the frame nor its other labels.
    is_absent = np.isnan(result.dataset.labels)
    assert 0.1 < is_absent[:, 6].mean() < 0.5
    assert not is_absent[:, :6].any()
    assert 'beta_p' in str(result).splitlines()[1]

    export_bundle(checkpoint, tmp_path / 'bundle', precision='fp32')
    rows, expected = [], []
    for name in TEST_SHOTS:
        cli('predict', tmp_path / 'bundle', extra_data / name, '--out', tmp_path / f'{name}.csv')
        shot_rows, labels = map(
            read_rows, (tmp_path / f'{name}.csv', extra_data / name / 'labels.csv')
        )
        times = read_column(shot_rows, 'time_s'), read_column(labels, 'time_s')
        expected.append(np.interp(*times, compute_beta_p(labels), left=np.nan, right=np.nan))
        rows += shot_rows
    columns = ['R_m', 'Z_m', 'a_m', 'kappa', 'delta_u', 'delta_l', 'beta_p']
    sigma_columns = [f'{column}_sigma' for column in columns]
    assert list(rows[0]) == ['time_s', *columns, *sigma_columns, 'quality', 'synthetic_model']

    # This includes the frames whose cell was empty.
    expected = np.concatenate(expected)
    errors = np.abs(read_column(rows, 'beta_p') - expected)
    constant_mae = np.nanmean(np.abs(expected - np.nanmean(expected)))
    assert np.nanmean(errors) < 0.5 * constant_mae
    assert result.metrics['mae/beta_p'] < 0.5 * constant_mae

    shot, index = open_shot(extra_data / TEST_SHOTS[0]), 8
    frame = list(shot.frames())[index]
    shape = ShapeEstimator(tmp_path / 'bundle')(frame, exposure_ms=shot.exposure_ms[index])
    assert shape.extra_values == pytest.approx(dict(beta_p=float(rows[index]['beta_p'])), rel=1e-4)
    assert shape.extra_sigmas['beta_p'] == pytest.approx(
        float(rows[index]['beta_p_sigma']), rel=1e-3
    )
    assert shape.extra_sigmas['beta_p'] > 0
    assert len(shape.sigma) == 6
