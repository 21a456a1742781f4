import numpy as np
import pytest
from scipy import stats

from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.report.comparison import compare_scores, compute_paired_difference
from mmpst.report.frame_errors import find_silent_errors
from mmpst.report.scoring import score_predictions
from tests.report.test_boundary_scoring import TARGETS, build_circle, build_row

pytestmark = pytest.mark.filterwarnings('error')


@pytest.mark.parametrize('shot_count', [2, 5, 40])
def test_equal_shots_give_the_paired_t_interval(shot_count):
    first, second = np.random.default_rng(shot_count).random((2, shot_count))
    pair = compute_paired_difference(first, second, np.full(shot_count, 30))
    interval = pair.difference - pair.half_width, pair.difference + pair.half_width
    np.testing.assert_allclose(interval, stats.ttest_rel(second, first).confidence_interval())


@pytest.mark.parametrize('frame_counts', [[10, 20, 400], [50, 80, 100, 120, 150, 600]])
def test_equal_models_rarely_get_a_verdict_with_unequal_shots(frame_counts):
    samples = np.random.default_rng(0).normal(size=(1000, 2, len(frame_counts)))
    pairs = [compute_paired_difference(*sample, np.array(frame_counts)) for sample in samples]
    assert np.mean([pair.describe_verdict('A', 'B').endswith('better') for pair in pairs]) < 0.06


def test_pairing_finds_a_small_gain_among_very_different_shots():
    rng, shot_index = np.random.default_rng(0), np.arange(8).repeat(5)
    errors = rng.uniform(0.01, 0.2, (8, 6))[shot_index]
    first, second = (
        score_predictions(values, 0 * errors, SHAPE_TARGETS, shot_index=shot_index)
        for values in (errors, errors - rng.uniform(0.001, 0.002, errors.shape))
    )
    (_, overall), (column, r), *_ = compare_scores(first, second)
    assert (column.title, r.second_better_count) == ('R (cm)', 8)
    assert r.difference == pytest.approx(-0.0015, abs=2e-4)
    assert overall.describe_verdict('A', 'B') == 'B is better'
    assert compare_scores(second, first)[0][1].describe_verdict('A', 'B') == 'A is better'


def test_boundary_counts_in_the_verdict_only_if_both_models_have_it():
    labels, values = build_row()[None], build_row(build_circle(0.56))[None]
    with_boundary = score_predictions(values, labels, TARGETS)
    without = score_predictions(values[:, :6], labels[:, :6], SHAPE_TARGETS).select_targets(TARGETS)
    assert compare_scores(with_boundary, with_boundary)[0][1].first_mean == pytest.approx(2, 0.01)
    assert compare_scores(with_boundary, without)[0][1].first_mean == 0


def test_silent_error_is_good_and_past_both_tolerance_and_three_sigmas():
    cases = [(0.031, 0.01, 'good'), (0.029, 0.001, 'good'), (0.05, 0.02, 'good'), (1, 0, 'frozen')]
    errors, sigmas, quality = zip(*cases, strict=True)
    values, sigmas = np.outer(errors, np.eye(6)[1]), np.outer(sigmas, np.ones(6))
    score = score_predictions(values, 0 * values, SHAPE_TARGETS, sigmas=sigmas, quality=quality)
    assert find_silent_errors(score).tolist() == [True, False, False, False]
