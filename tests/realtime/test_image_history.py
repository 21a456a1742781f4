"""Stale frames, wrong bit depths and wrong frame rates, through the estimator and the predictor."""

import shutil

import msgspec
import numpy as np
import pytest

from mmpst.benchmark.timing import vary_frame
from mmpst.camera.spec import Camera
from mmpst.realtime import ShapeEstimator, ShotPredictor
from mmpst.realtime.bundle import Bundle, write_bundle_files
from mmpst.realtime.checks import QualityChecker, QualityThresholds
from mmpst.shots.folder import read_shot, write_shot

STAMPS = {
    'none': np.s_[:0, :0],
    'first pixels': np.s_[0, :4],
    'corners': np.ix_([0, -1], [0, -1]),
    'across four blocks': np.s_[44:46, 79:81],
    'last row': np.s_[-1, :],
}


@pytest.fixture(scope='module')
def frame(small_shot):
    return np.load(small_shot / 'frames.npy')[5]


@pytest.fixture(scope='module')
def shared_estimator(small_bundle):
    return ShapeEstimator(small_bundle)


@pytest.fixture
def estimator(shared_estimator):
    shared_estimator.reset()
    return shared_estimator


def draw_steady_frames(frame, count, sigma=1.0):
    noise = np.random.default_rng(0).normal(0, sigma, (count, *frame.shape))
    return np.rint(frame + noise).clip(0, 255).astype(np.uint8)


def list_frozen_flags(estimator, frames):
    return [estimator(frame, 1.0).quality == 'frozen' for frame in frames]


def replace_reduction(card, **changes):
    reduction = msgspec.structs.replace(card.reduction, **changes)
    return msgspec.structs.replace(card, reduction=reduction)


@pytest.mark.parametrize('stamp', STAMPS)
@pytest.mark.parametrize('period', [1, 2, 8, 64])
def test_cycle_of_frames_is_frozen_after_first_pass(period, stamp, estimator, frame):
    frames = draw_steady_frames(frame, period)[np.arange(period + 20) % period]
    for counter, pixels in enumerate(frames):
        pixels[STAMPS[stamp]] = 3 * counter
    assert list_frozen_flags(estimator, frames) == [False] * period + [True] * 20


def test_history_holds_512_images_across_dark_frames_and_shots(estimator, frame):
    frames = draw_steady_frames(frame, 513)
    assert not any(list_frozen_flags(estimator, frames))
    estimator.begin_shot()
    assert {estimator(frame // 255, 1.0).quality for _ in range(3)} == {'no_plasma'}
    assert list_frozen_flags(estimator, frames[[1, 512, 0]]) == [True, True, False]
    estimator.reset()
    assert list_frozen_flags(estimator, frames[[512]]) == [False]


@pytest.mark.parametrize('visible', [np.s_[:], np.s_[35:55, 70:90]])
def test_steady_plasma_with_little_noise_is_not_frozen(visible, estimator, frame):
    """Outside `visible` the frames are constant, as where a camera clips its black level."""
    frames = draw_steady_frames(np.maximum(frame, 100) // 2 + frame // 2, 200, sigma=0.4)
    mask = np.zeros(frame.shape, bool)
    mask[visible] = True
    flags = list_frozen_flags(estimator, np.where(mask, frames, 0)[[*range(200), 0]])
    assert flags == [False] * 200 + [True]


def test_real_movie_has_no_frozen_frame(real_data_root, small_bundle):
    from mmpst.camera.reduce import Reducer
    from mmpst.camera.spec import Reduction
    from mmpst.shots.recording import open_shot

    shot = open_shot(real_data_root / 'camera/mast_visible.gif', fps=250)
    reduce = Reducer(Reduction.from_camera(shot.camera, size=64))
    checker = QualityChecker(Bundle(small_bundle).card, QualityThresholds(0.01, 1.0, (1.0,) * 6))
    qualities = [checker.check_image(reduce(frame), 1.0) for frame in shot.frames()]
    assert 'frozen' not in qualities
    assert qualities.count('good') > 60


def test_predictor_and_batches_match_single_calls(estimator, small_bundle, frame, tmp_path):
    # The repeats are further apart than a chunk of the predictor.
    order = np.r_[:150, 3, 150:200, 70, 70, 200:210]
    frames = draw_steady_frames(frame, 210)[order]
    write_shot(tmp_path / 'shot', frames, estimator.camera, np.arange(len(order)), 1.0)
    expected = [estimator(pixels, 1.0).quality for pixels in frames]
    assert [index for index, q in enumerate(expected) if q == 'frozen'] == [150, 201, 202]
    batched = ShapeEstimator(small_bundle, batch=8).predict_batch([(f, 1.0, None) for f in frames])
    assert [shape.quality for shape in batched] == expected
    predictor = ShotPredictor(small_bundle)
    for _ in range(2):
        assert [shape.quality for shape in predictor(read_shot(tmp_path / 'shot'))] == expected


def test_varied_frame_is_not_frozen_for_16_passes(estimator, frame):
    pixels, flags = frame.copy(), []
    for pass_index in range(17):
        vary_frame(pixels, pass_index)
        flags += list_frozen_flags(estimator, [pixels])
    assert flags == [False] * 16 + [True]


def test_values_above_bit_depth_are_saturated(small_bundle, frame, tmp_path):
    source, directory = Bundle(small_bundle), shutil.copytree(small_bundle, tmp_path / 'bundle')
    card = replace_reduction(source.card, camera=Camera(160, 90, 'BayerGB10'))
    graphs = [source.get_graph(precision) for precision in source.manifest.precisions]
    manifest = msgspec.structs.replace(source.manifest, card=card)
    write_bundle_files(directory, manifest, graphs, source.load_reference())
    estimator = ShapeEstimator(directory)
    frames = 4 * draw_steady_frames(frame * (120 / frame.max()), 4).astype(np.uint16)
    frames[1, 0, :4] = 2**16 - 1  # A stamped counter is no wrong bit depth.
    assert 'saturated' not in [estimator(pixels, 1.0).quality for pixels in frames[:2]]
    # The second frame is dim enough to fit into 10 bits.
    qualities = [estimator(pixels, 1.0).quality for pixels in (4 * frames[2], frames[3])]
    assert qualities == ['saturated'] * 2


@pytest.mark.parametrize(
    ('steps', 'expected_indices'),
    [
        ([1, 1, 1.1, 1.1, 0.9, 0.9], []),
        ([1, 2, 1, 50, 1, 1.4, 0.6, 1], []),
        ([0.5, 0.5, 0.5], [1, 2, 3]),
        ([1.3, 1.3, 1.3], [1, 2, 3]),
        ([1, 4, 4, 4, 1], [3, 4]),
    ],
)
def test_stacking_model_flags_another_frame_rate(steps, expected_indices, small_bundle):
    card = replace_reduction(Bundle(small_bundle).card, stack=3)
    checker = QualityChecker(card, QualityThresholds(0.0, 0.25, (1.0,) * 6))
    times = card.frame_period_s * np.cumsum([0, *steps])
    images = np.random.default_rng(0).random((len(times), 3, 16, 16), np.float32) / 2
    qualities = [checker.check_image(i, 1.0, t) for i, t in zip(images, times, strict=True)]
    assert [index for index, q in enumerate(qualities) if q != 'good'] == expected_indices
