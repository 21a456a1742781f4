import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mmpst.apis import predict_frames
from mmpst.deploy.export import write_bundle
from mmpst.deploy.preparation import prepare_model
from mmpst.errors import InputError
from mmpst.models.checkpoint import load_checkpoint
from mmpst.realtime import ShapeEstimator
from mmpst.shots.data_directory import read_shots, read_split


@pytest.fixture(scope='module')
def shots(data):
    return read_shots(data, read_split(data)['test'])


@pytest.fixture(scope='module')
def frames(small_shot):
    return np.load(small_shot / 'frames.npy')


def test_estimator_beats_mean_on_unseen_shots(bundle, shots):
    estimator = ShapeEstimator(bundle)
    shapes = [
        estimator(frame, exposure_ms)
        for shot in shots
        for frame, exposure_ms in zip(shot.frames(), shot.exposure_ms, strict=True)
    ]
    labels = np.vstack([shot.get_frame_labels() for shot in shots])
    is_labelled = ~np.isnan(labels).any(axis=1)
    labels = labels[is_labelled]
    errors = np.abs(np.array([shape[:6] for shape in shapes])[is_labelled] - labels)
    errors_of_mean = np.abs(labels.mean(axis=0) - labels)
    sigmas = np.array([shape.sigma for shape in shapes])[is_labelled]
    assert (errors.mean(axis=0)[:3] < errors_of_mean.mean(axis=0)[:3] / 2).all()
    assert np.mean([shape.quality == 'good' for shape in shapes], where=is_labelled) > 0.9
    assert np.mean(errors < 2 * sigmas) > 0.8


def test_estimator_sets_quality_for_invalid_frames(bundle, shots):
    estimator = ShapeEstimator(bundle)
    frame, exposure_ms = list(shots[0].frames())[8], shots[0].exposure_ms[8]
    noise = np.random.default_rng(0).integers(0, 200, frame.shape, np.uint8)
    occluded = frame.copy()
    occluded[:, :160] = 0
    cases = [
        ((frame, exposure_ms), 'good'),
        ((frame, exposure_ms), 'frozen'),
        ((np.zeros_like(frame), exposure_ms), 'no_plasma'),
        ((frame ^ 1, 50.0), 'unfamiliar'),
        ((np.full_like(frame, 255), exposure_ms), 'saturated'),
        ((frame ^ 2, math.nan), 'unfamiliar'),
        ((occluded, exposure_ms), 'unfamiliar'),
    ]
    qualities = [estimator(*arguments).quality for arguments, _ in cases]
    assert qualities == [expected for _, expected in cases]
    assert estimator(noise, exposure_ms).quality != 'good'


def test_missing_exposure_raises_and_leaves_estimator_usable(small_bundle, frames):
    estimator = ShapeEstimator(small_bundle)
    with pytest.raises(InputError, match='pass `exposure_ms`'):
        estimator(frames[5])
    assert estimator(frames[5], 1.0) == ShapeEstimator(small_bundle)(frames[5], 1.0)


@pytest.mark.parametrize('backend', ['openvino', 'onnxruntime'])
def test_estimator_returns_extra_targets(backend, small_bundle, extra_target_bundle, frames):
    expected = ShapeEstimator(small_bundle, backend, 'fp32')(frames[5], 1.0)
    shape = ShapeEstimator(extra_target_bundle, backend)(frames[5], 1.0)
    assert shape[:6] == pytest.approx(expected[:6], abs=1e-5)
    assert shape.sigma == pytest.approx(expected.sigma, abs=1e-5)
    assert shape.extra_values == dict(li=shape.kappa, axis=(shape.R, shape.Z))
    assert shape.extra_sigmas == dict(li=shape.sigma[3], axis=shape.sigma[:2])


def test_batched_and_single_calls_give_same_boundary(derived_boundary_bundle, small_bundle, frames):
    inputs = [(frame, 1.0, None) for frame in frames]
    estimator = ShapeEstimator(derived_boundary_bundle)
    single = [estimator(*arguments) for arguments in inputs]
    batched = ShapeEstimator(derived_boundary_bundle, batch=4).predict_batch(inputs)
    plain = ShapeEstimator(small_bundle, precision='fp32').predict_batch(inputs)
    for actual, expected, plain_shape in zip(batched, single, plain, strict=True):
        assert actual.quality == expected.quality == plain_shape.quality
        np.testing.assert_allclose(actual.value_vector, expected.value_vector, atol=1e-5)
        np.testing.assert_allclose(actual.sigma_vector, expected.sigma_vector, atol=1e-5)
    # The fixture's points move by a tenth of R, so no shape aliases the back end's buffer.
    assert np.ptp([shape.boundary[0, 0] - 0.1 * shape.R for shape in single]) < 1e-5
    assert {shape.topology for shape in single} == {'limited', 'lower'}


OPERATIONS = dict(
    call=lambda estimator, frame: estimator(frame, 1.0),
    predict_batch=lambda estimator, frame: estimator.predict_batch([(frame, 1.0, None)])[0],
    compute_results=lambda estimator, frame: estimator.compute_results([(frame, 1.0, None)], []),
    begin_shot=lambda estimator, frame: estimator.begin_shot(),
    reset=lambda estimator, frame: estimator.reset(),
)


@pytest.mark.parametrize('first', ['call', 'predict_batch'])
def test_overlapping_use_raises_and_sequential_use_works(first, small_bundle, frames, monkeypatch):
    estimator = ShapeEstimator(small_bundle)
    expected = [estimator(frame, 1.0) for frame in frames[5:7]]
    estimator.reset()
    run_backend = estimator.backend.run
    errors = []
    with ThreadPoolExecutor(1) as other_thread:

        def run_after_overlapping_calls():
            for operation in OPERATIONS.values():
                errors.append(other_thread.submit(operation, estimator, frames[8]).exception(30))
            return run_backend()

        with monkeypatch.context() as patch:
            patch.setattr(estimator.backend, 'run', run_after_overlapping_calls)
            assert OPERATIONS[first](estimator, frames[5]) == expected[0]
        assert other_thread.submit(estimator, frames[6], 1.0).result(30) == expected[1]
    assert [type(error) for error in errors] == [RuntimeError] * len(OPERATIONS)
    assert 'one estimator for each thread' in str(errors[0])


def test_stacking_model_requires_time_and_restarts_after_gap(small_data, cli, tmp_path):
    work_dir, bundle = tmp_path / 'run', tmp_path / 'bundle'
    cli('train', 'pst_tiny_stack3', '--data', small_data, '--work-dir', work_dir, '--epochs', 1)
    # `mmpst export` would refuse a model this inaccurate.
    write_bundle(prepare_model(load_checkpoint(work_dir)), bundle, 'fp32')
    estimator = ShapeEstimator(bundle)
    frames = np.load(small_data / 'sim00001/frames.npy')
    assert estimator.bundle.card.frame_period_s == pytest.approx(0.002)
    with pytest.raises(InputError, match='time_s'):
        estimator(frames[3], 1.0)
    with pytest.raises(InputError, match='time_s'):
        predict_frames(bundle, frames, exposure_ms=1.0)
    values_without_history = estimator(frames[7], 1.0, 5.0)[:6]
    for previous_time_s, is_stacked in ((0.998, True), (0.99, False), (1.002, False)):
        estimator(frames[3], 1.0, previous_time_s)
        assert (estimator(frames[7], 1.0, 1.0)[:6] != values_without_history) == is_stacked
    assert len(predict_frames(bundle, frames, 0.002 * np.arange(12), 1.0).time) == 12
    for period_ms in (1, 4):
        with pytest.raises(InputError, match=f'are {period_ms} ms apart, .* 2 ms apart'):
            predict_frames(bundle, frames, period_ms / 1000 * np.arange(12), 1.0)
