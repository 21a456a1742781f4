"""Sigmas and quality: of a model that the tests train, and of the shipped demo model.

Each xfail records a bound that the shipped model misses; the manual gives the figures.
"""

import functools

import numpy as np
import pytest

from mmpst.benchmark.trust import measure_faults, measure_trust
from mmpst.realtime import ShapeEstimator, ShotPredictor
from mmpst.shots.data_directory import find_unseen_shots
from mmpst.shots.folder import read_shot, subsample_shots, write_shot
from mmpst.simulation.camera_faults import FAULTS, UNSEEN_FAULTS
from mmpst.simulation.campaign import Campaign, simulate_campaign
from mmpst.weights import DEMO_BUNDLE

REAL_OUTLINES = [
    'geqdsk/COMPASS_g13127.1050',
    'geqdsk/COMPASS_g15349.1120',
    'geqdsk/DIIID_g145419.02100',
    'efit/DIIID_efit01/g186610.02400',
]
UNSAFE_FAULTS = {
    'rippled': '88% are flagged, and the rest have 1.77 times the error',
    'smeared *': '75% are flagged, and the rest have 1.83 times the error',
}


def mark_known_miss(reason, is_strict=True):
    """A narrow miss is not strict, since int8 rounds differently on another CPU."""
    return pytest.mark.xfail(reason=f'measured: {reason}', raises=AssertionError, strict=is_strict)


def test_trained_model_has_calibrated_sigmas(bundle, data):
    report = measure_trust(bundle, data, include_faults=False)
    # The 13 test shots are 13 independent samples, so only the mean over the targets is tight.
    assert np.mean(report.coverage) == pytest.approx(0.9, abs=0.06)
    assert min(report.coverage) > 0.75
    # A sigma that does not depend on the frame gives 1.
    assert np.mean(report.top_decile_ratio) > 1.1
    assert report.flagged_fraction < 0.15


def test_trained_model_flags_severe_faults(bundle, data):
    predictor = ShotPredictor(bundle)
    shots = subsample_shots(find_unseen_shots(predictor.bundle.card, data), 70)
    # These frames have a normal contrast, so only the network can detect them.
    names = ['half covered', 'upside down', 'mirrored', 'shifted by 15%']
    results = measure_faults(predictor, shots, names)
    assert [name for name in names if results[name].flagged_fraction < 0.9] == []


@pytest.fixture(scope='module')
def unseen_data(build_once):
    campaign = Campaign(100, 8, seed=5)
    return build_once('unseen_data', lambda directory: simulate_campaign(directory, campaign))


@pytest.fixture(scope='module')
def clean_report(unseen_data):
    return measure_trust(DEMO_BUNDLE, unseen_data, include_faults=False)


@pytest.fixture(scope='module')
def demo_predictor():
    return ShotPredictor(DEMO_BUNDLE)


@pytest.fixture(scope='module')
def unseen_shots(demo_predictor, unseen_data):
    return find_unseen_shots(demo_predictor.bundle.card, unseen_data)


def test_shipped_model_has_calibrated_sigmas(clean_report):
    assert np.nanmin(clean_report.coverage) >= 0.85
    assert np.nanmean(clean_report.coverage) <= 0.95
    assert clean_report.flagged_fraction <= 0.02
    assert np.mean(clean_report.top_decile_ratio[:6]) > 1.3


@mark_known_miss('95.2% for delta_u, and 95.3% for x_lower', is_strict=False)
def test_no_interval_covers_over_95_percent(clean_report):
    assert np.nanmax(clean_report.coverage) <= 0.95


@mark_known_miss('1.78')
def test_top_decile_of_sigma_has_twice_the_error(clean_report):
    assert np.mean(clean_report.top_decile_ratio[:6]) >= 2


def test_faults_other_than_the_known_misses_are_safe(demo_predictor, unseen_shots):
    """A fault that is not far inside the bounds on a sample is measured on all 100 shots."""
    sampled = measure_faults(demo_predictor, subsample_shots(unseen_shots[:20], 80))
    assert len(sampled) > len(FAULTS) + len(UNSEEN_FAULTS)
    borderline = [
        name
        for name, result in sampled.items()
        if name not in UNSAFE_FAULTS
        and result.flagged_fraction < 0.98
        and result.good_error_ratio > 1.2
    ]
    results = measure_faults(demo_predictor, unseen_shots, borderline)
    assert {name: result for name, result in results.items() if not result.is_safe} == {}


@pytest.mark.parametrize(
    'name',
    [
        pytest.param(name, marks=mark_known_miss(reason, False))
        for name, reason in UNSAFE_FAULTS.items()
    ],
)
def test_known_miss_is_safe(name, demo_predictor, unseen_shots):
    assert measure_faults(demo_predictor, unseen_shots, [name])[name].is_safe


@pytest.fixture(scope='module')
def measure_outline_mae(real_data_root, tmp_path_factory):
    @functools.cache
    def measure_mae(name):
        directory = tmp_path_factory.mktemp('outline')
        simulate_campaign(directory, Campaign(20, 2, seed=9), equilibrium=real_data_root / name)
        return measure_trust(DEMO_BUNDLE, directory, include_faults=False).mae

    return measure_mae


def list_real_outlines(*reasons):
    """The two of DIII-D are known misses."""
    misses = zip(REAL_OUTLINES[2:], map(mark_known_miss, reasons), strict=True)
    return [*REAL_OUTLINES[:2], *(pytest.param(name, marks=mark) for name, mark in misses)]


@pytest.mark.parametrize('name', list_real_outlines('3.6 cm in Z', '2.4 cm in Z'))
def test_real_outline_lengths_are_within_two_centimetres(name, measure_outline_mae):
    assert max(measure_outline_mae(name)[:3]) < 0.02


@pytest.mark.parametrize('name', list_real_outlines('0.18', '0.18'))
def test_real_outline_triangularity_is_within_a_tenth(name, measure_outline_mae):
    assert max(measure_outline_mae(name)[4:6]) < 0.1


def test_parallel_batches_match_single_calls(demo_predictor, unseen_shots, tmp_path):
    source = unseen_shots[0]
    # Some repeated frames fall on the boundaries between batches and between threads.
    order = np.random.default_rng(0).integers(2, 5, 300)
    order[[8, 64, 128]] = order[[7, 63, 127]]
    frames, exposure_ms = np.array(list(source.frames()))[order], source.exposure_ms[0]
    write_shot(tmp_path / 'shot', frames, source.camera, np.arange(300), exposure_ms)
    estimator = ShapeEstimator(DEMO_BUNDLE)
    single = [estimator(frame, exposure_ms) for frame in frames]
    batched = list(demo_predictor(read_shot(tmp_path / 'shot')))
    is_repeat = [frame_index in order[:index] for index, frame_index in enumerate(order)]
    assert [shape.quality == 'frozen' for shape in batched] == is_repeat
    assert [shape.quality for shape in batched] == [shape.quality for shape in single]
    np.testing.assert_allclose(
        [shape.value_vector + shape.sigma_vector for shape in batched],
        [shape.value_vector + shape.sigma_vector for shape in single],
        atol=1e-5,
    )
