import math

import msgspec
import numpy as np
import pytest

from mmpst.plasma.boundary_targets import TOPOLOGIES
from mmpst.plasma.targets import Target
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.checks import QualityChecker, QualityThresholds

EXTRA_SIZE = 100
VALUE_COUNT = 6 + EXTRA_SIZE


def build_outputs(values, sigmas):
    scores = np.full((len(sigmas), 1), 0.9)
    return np.hstack([np.broadcast_to(values, np.shape(sigmas)), sigmas, scores], dtype=np.float32)


def compute_good_fraction(checker, outputs):
    return np.mean([checker.check_output(output) == 'good' for output in outputs])


@pytest.fixture
def card(small_bundle):
    """With an extra target whose labels span 0 to 1, and which cannot be negative."""
    card = Bundle(small_bundle).card
    return msgspec.structs.replace(
        card,
        targets=(*card.targets, Target('profile', size=EXTRA_SIZE, valid_range=(0.0, 9.0))),
        label_min=card.label_min + (0.0,) * EXTRA_SIZE,
        label_max=card.label_max + (1.0,) * EXTRA_SIZE,
        label_mean=card.label_mean + (0.5,) * EXTRA_SIZE,
    )


@pytest.mark.parametrize(
    ('index', 'value', 'expected'),
    [
        (0, 2.5, 'out_of_range'),
        (3, math.nan, 'too_uncertain'),
        (VALUE_COUNT - 1, 1.09, 'good'),
        (VALUE_COUNT - 1, 1.11, 'out_of_range'),
        (VALUE_COUNT - 1, -0.01, 'out_of_range'),
        # Sigmas are 0.5 of their limits. Z's is averaged with five others, not with 105.
        (VALUE_COUNT + 1, 0.069, 'good'),
        (VALUE_COUNT + 1, 0.071, 'too_uncertain'),
        (VALUE_COUNT + 1, math.inf, 'too_uncertain'),
        (2 * VALUE_COUNT - 1, 1.0, 'good'),
        (2 * VALUE_COUNT - 1, 1.02, 'too_uncertain'),
        (2 * VALUE_COUNT, 0.49, 'unfamiliar'),
        (2 * VALUE_COUNT, math.nan, 'too_uncertain'),
    ],
)
def test_check_output_sets_quality(index, value, expected, card):
    checker = QualityChecker(card, QualityThresholds(0.0, 0.25, (0.02,) * VALUE_COUNT))
    output = np.array([*card.label_mean, *[0.01] * VALUE_COUNT, 0.9], np.float32)
    assert checker.check_output(output) == 'good'
    output[index] = value
    assert checker.check_output(output) == expected


@pytest.mark.parametrize('seed', range(3))
def test_fitted_thresholds_accept_their_frames_and_reject_tripled_sigmas(seed, card, small_bundle):
    rng = np.random.default_rng(seed)
    sigmas = rng.lognormal(0, 0.2, (300, VALUE_COUNT)) * rng.lognormal(0, 3, VALUE_COUNT)
    images = rng.random((5, 3, 16, 16), np.float32)
    outputs = build_outputs(card.label_mean, sigmas)
    thresholds = QualityThresholds.from_outputs(images, outputs, card)
    checker = QualityChecker(card, thresholds)
    assert {checker.check_image(image, 1.0) for image in images} == {'good'}
    assert compute_good_fraction(checker, outputs) >= 0.98
    assert compute_good_fraction(checker, build_outputs(card.label_mean, 3 * sigmas)) == 0
    shape_card = Bundle(small_bundle).card
    shape_outputs = build_outputs(shape_card.label_mean, sigmas[:, :6])
    shape_limits = QualityThresholds.from_outputs(images, shape_outputs, shape_card).sigma_limits
    assert thresholds.sigma_limits[:6] == pytest.approx(shape_limits)


@pytest.mark.parametrize(
    ('topology', 'name', 'index', 'value', 'sigma', 'expected'),
    [
        # Labels span 0.2 m and a is about 0.55 m, so the margin is about 0.105 m.
        ('lower', 'boundary', 7, 0.19, 0.01, 'good'),
        ('lower', 'boundary', 7, 0.22, 0.01, 'out_of_range'),
        ('lower', 'boundary', 7, math.nan, 0.01, 'too_uncertain'),
        ('lower', 'boundary', 7, 0, 0.5, 'good'),
        ('lower', 'boundary', slice(None), 0, 0.021, 'too_uncertain'),
        ('lower', 'gap_inner', 0, -0.22, 0.01, 'out_of_range'),
        ('lower', 'gap_inner', 0, 0, 0.07, 'too_uncertain'),
        ('lower', 'topology', 0, 0, 99.0, 'good'),
        ('lower', 'x_lower', 1, 0.22, 0.01, 'out_of_range'),
        ('lower', 'x_lower', 1, 0, 0.029, 'good'),
        ('lower', 'x_lower', 1, 0, 0.031, 'too_uncertain'),
        ('double', 'x_upper', 1, 0.22, 0.01, 'out_of_range'),
        ('lower', 'x_upper', 1, 99.0, 99.0, 'good'),
        ('limited', 'x_lower', 1, 99.0, 99.0, 'good'),
        ('limited', 'x_lower', 1, 0, math.inf, 'too_uncertain'),
        ('lower', 'gap_extra', 0, 0, 0.021, 'too_uncertain'),
        ('upper', 'R', 0, 0, 0.01, 'out_of_range'),  # No training frame had this topology.
    ],
)
def test_check_output_covers_boundary(topology, name, index, value, sigma, expected, boundary_card):
    """`value` is an offset from the mean."""
    targets = boundary_card.target_list
    checker = QualityChecker(boundary_card, QualityThresholds(0.0, 0.25, (0.02,) * targets.size))
    values, sigmas = np.array(boundary_card.label_mean), np.full(targets.size, 0.01)
    values[targets.slices['topology']] = np.equal(TOPOLOGIES, topology)
    values[targets.slices[name]][index] += value
    sigmas[targets.slices[name]][index] = sigma
    assert checker.check_output(build_outputs(values, [sigmas])[0]) == expected


@pytest.mark.parametrize('diverted_fraction', [0, 0.002, 0.5])
def test_boundary_flags_few_unseen_frames(diverted_fraction, boundary_card):
    targets, rng, frame_count = boundary_card.target_list, np.random.default_rng(0), 4000
    # Each target's sigmas vary independently, which is the worst case for false flags.
    sizes = [target.size for target in targets]
    sigmas = 0.01 * rng.lognormal(0, 0.3, (frame_count, len(targets))).repeat(sizes, axis=1)
    sigmas[:, :6] = sigmas[:, -1:] = 0.01
    is_diverted = rng.random(frame_count) < diverted_fraction
    values = np.tile(boundary_card.label_mean, (frame_count, 1))
    values[:, targets.slices['topology']] = np.eye(4)[is_diverted.astype(int)]
    sigmas[~is_diverted, targets.slices['x_lower']] = sigmas[:, targets.slices['x_upper']] = 50.0
    outputs, images = build_outputs(values, sigmas), rng.random((5, 3, 16, 16), np.float32)
    thresholds = QualityThresholds.from_outputs(images, outputs[:2000], boundary_card)
    checker = QualityChecker(boundary_card, thresholds)
    assert compute_good_fraction(checker, outputs[2000:]) >= 0.99
    values[:, targets.slices['topology']] = 0, 1, 0, 0
    sigmas[:, targets.slices['x_lower']] = 0.01
    assert compute_good_fraction(checker, build_outputs(values, sigmas)) >= 0.98
    sigmas[:, targets.slices['x_lower']] = 0.05
    assert compute_good_fraction(checker, build_outputs(values, sigmas)) == 0


@pytest.mark.parametrize(
    ('coverage', 'expected'),
    [
        ('campaign', [False, True, True, True, True, False]),
        ('interior', [False, False, False, True, False, False]),
    ],
)
def test_uncalibrated_model_is_trusted_only_inside_its_range(coverage, expected, small_bundle):
    card = msgspec.structs.replace(Bundle(small_bundle).card, coverage=coverage)
    checker = QualityChecker(card, QualityThresholds(0.0, 0.25, (0.02,) * 6))
    values = np.tile(card.label_mean, (6, 1))
    fractions = np.array([-0.11, -0.09, 0.09, 0.11, 0.91, 1.11])
    values[:, 1] = card.label_min[1] + fractions * (card.label_max[1] - card.label_min[1])
    outputs = build_outputs(values, np.full((6, 6), 0.01))
    assert [checker.check_output(output) == 'good' for output in outputs] == expected
