import subprocess
import sys

import numpy as np
import pytest

from mmpst.plasma.targets import SHAPE_TARGETS, Target, TargetList
from mmpst.report.metrics import compute_relative_error
from mmpst.report.scoring import format_mae_table, score_predictions

TARGETS = TargetList([*SHAPE_TARGETS, Target('gap', 'm', size=2)])


def test_relative_error_skips_constant_and_unlabelled_targets():
    assert compute_relative_error([1, 3, 5, np.nan], [2, 2, 0, np.nan]) == 1.0


def test_relative_error_weights_targets_equally():
    assert compute_relative_error([1] * 6 + [8, 8], np.ones(8), TARGETS) == pytest.approx(2)


def test_confidence_interval_resamples_shots_not_frames():
    shot_errors = np.random.default_rng(0).uniform(0, 1, 200)
    shot_index = np.repeat(np.arange(200), 50)
    values = np.tile(shot_errors[shot_index, None], 6)
    score = score_predictions(values, 0 * values, SHAPE_TARGETS, shot_index=shot_index)
    low, high = score.confidence_interval[:, 0]
    assert high - low == pytest.approx(2 * 1.96 * shot_errors.std() / 200**0.5, rel=0.1)
    assert low < shot_errors.mean() < high


def test_metrics_are_in_display_units_by_target_and_phase():
    labels = np.arange(18.0).reshape(3, 6)
    values = labels + np.array([[0.01], [-0.03], [0.08]])
    metrics = score_predictions(values, labels, SHAPE_TARGETS, phase=[0, 1, 1]).to_metrics()
    assert metrics['R_cm'] == pytest.approx(4)
    assert metrics['kappa'] == pytest.approx(0.04)
    assert metrics['ramp_up/Z_cm'] == pytest.approx(1)
    assert metrics['flat_top/a_cm'] == pytest.approx(5.5)
    assert metrics['relative'] == pytest.approx(0.01)
    assert 'ramp_down/R_cm' not in metrics


@pytest.mark.filterwarnings('error')
@pytest.mark.parametrize('seed', range(5))
def test_absent_labels_affect_only_their_column(seed):
    rng = np.random.default_rng(seed)
    values, labels = rng.normal(size=(2, 90, 8))
    sigmas = rng.uniform(0.1, 2, values.shape)
    labels[rng.random(labels.shape) < 0.3] = np.nan
    labels[:, 7] = labels[:10] = labels[10:20, 2] = np.nan
    score = score_predictions(
        values, labels, TARGETS, sigmas=sigmas, shot_index=np.arange(90) // 10
    )

    assert score.frame_count == np.isfinite(labels).any(axis=1).sum()
    for column in range(7):
        is_present = np.isfinite(labels[:, column])
        errors = np.abs(values - labels)[is_present, column]
        sigma = sigmas[is_present, column]
        assert score.mae[column] == pytest.approx(errors.mean())
        assert score.coverage[column] == pytest.approx(np.mean(errors <= 1.644854 * sigma))
        is_top = sigma >= np.sort(sigma)[len(sigma) * 9 // 10]
        expected_ratio = errors[is_top].mean() / errors[~is_top].mean()
        assert score.top_decile_ratio[column] == pytest.approx(expected_ratio)
        low, high = score.confidence_interval[:, column]
        assert low < errors.mean() < high
    assert np.isnan([score.mae[7], score.coverage[7], *score.confidence_interval[:, 7]]).all()
    assert 'gap_0_cm' in score.to_metrics()
    assert 'gap_1_cm' not in score.to_metrics()
    assert np.isfinite(score.relative_error)
    assert format_mae_table({'all': score}).endswith(' -')


def test_nan_prediction_is_not_treated_as_absent_label():
    labels = np.arange(12.0).reshape(2, 6)
    values = labels.copy()
    values[0, 0] = np.nan
    score = score_predictions(values, labels, SHAPE_TARGETS, sigmas=np.ones((2, 6)))
    assert np.isnan([score.mae[0], score.relative_error]).all()
    assert score.coverage.tolist() == [0.5, 1, 1, 1, 1, 1]


def test_scorer_and_video_import_no_plotting_library():
    code = 'import sys, mmpst.report.scoring, mmpst.report.video; print(*sys.modules)'
    modules = subprocess.check_output([sys.executable, '-c', code], text=True).split()
    assert not {'matplotlib', 'jinja2', 'tabulate'} & set(modules)
