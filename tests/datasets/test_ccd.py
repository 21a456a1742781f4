import json
import pickle

import numpy as np
import pytest

from mmpst.camera.reduce import Reducer
from mmpst.datasets import CCDDataset
from mmpst.errors import InputError


def test_items_pair_each_frame_with_the_label_at_its_time(small_data):
    dataset = CCDDataset(small_data, 'test')
    (shot,) = dataset.shots
    table = np.genfromtxt(shot.path / 'labels.csv', delimiter=',', skip_header=1)
    expected = np.interp(shot.time_s, table[:, 0], table[:, 1], left=np.nan, right=np.nan)
    labelled = np.flatnonzero(~np.isnan(expected))
    assert (len(dataset), dataset.unlabelled_count) == (len(labelled), 12 - len(labelled))
    frames = np.load(shot.path / 'frames.npy')
    for item, index in zip(dataset, labelled, strict=True):
        sample = item['data_samples']
        assert sample.gt_values[0] == pytest.approx(expected[index])
        assert (sample.frame_index, sample.exposure_ms) == (index, shot.exposure_ms[index])
        reduced = Reducer(dataset.reduction)(frames[index])
        np.testing.assert_allclose(item['inputs'], reduced, rtol=1e-3)


def test_stacks_hold_consecutive_frames_of_one_shot(small_data):
    single, stacked = CCDDataset(small_data), CCDDataset(small_data, stack=2)
    # Frames come in bursts of three, and the first of a burst has no predecessor.
    frame_index = single.frame_index[:, 0]
    expected = np.where(frame_index % 3 == 0, frame_index, frame_index - 1)
    np.testing.assert_array_equal(stacked.frame_index, np.column_stack([expected, frame_index]))
    row = np.flatnonzero((np.diff(frame_index) == 1) & (frame_index[1:] % 3 > 0))[-1]
    images = np.concatenate([single.load_inputs(row), single.load_inputs(row + 1)])
    np.testing.assert_array_equal(stacked[row + 1]['inputs'], images)


def test_pipeline_accepts_transforms_of_mmcv(small_data):
    pipeline = [
        dict(type='mmpst.LoadReducedFrames', to_float32=True),
        dict(type='mmcv.Normalize', mean=[0.5] * 3, std=[2] * 3, to_rgb=False),
        dict(type='mmpst.PackShapeInputs'),
    ]
    dataset = CCDDataset(small_data, pipeline=pipeline)
    expected = (dataset.load_inputs(3).float() - 0.5) / 2
    np.testing.assert_allclose(dataset[3]['inputs'], expected, atol=1e-6)


def test_transform_cannot_modify_the_dataset(small_data):
    def erase_in_place(results):
        results['img'][:] = results['gt_values'][:] = 0
        return results

    dataset = CCDDataset(
        small_data, pipeline=[dict(type='mmpst.LoadReducedFrames'), erase_in_place]
    )
    assert not dataset[0]['img'].any()
    assert dataset.load_inputs(0).any()
    assert dataset.labels[0].any()


def test_card_describes_the_training_shots_only(writable_data):
    path = writable_data / 'sim00002/shot.json'
    path.write_text(json.dumps(json.loads(path.read_text()) | dict(simulator_version=2)))
    dataset = CCDDataset(writable_data)
    assert list(dataset.card.train_shots) == [f'sim0000{n}' for n in (1, 2, 3, 4)]
    maxima = np.max([item['data_samples'].gt_values.numpy() for item in dataset], axis=0)
    np.testing.assert_allclose(dataset.card.label_max, maxima, atol=1e-9, rtol=0)
    assert (dataset.card.synthetic, dataset.card.simulator_version) == (True, 2)


def test_target_with_no_label_is_refused(small_data):
    with pytest.raises(InputError, match='no frame has a label for beta_p'):
        _ = CCDDataset(small_data, extra_targets=[dict(name='beta_p')]).card


@pytest.mark.parametrize('exposure', ['', '1.5'])
def test_unknown_or_constant_exposure_is_ignored(exposure, writable_data):
    for path in writable_data.glob('*/frames.csv'):
        times = [line.split(',')[0] for line in path.read_text().splitlines()[1:]]
        path.write_text('time_s,exposure_ms\n' + ''.join(f'{t},{exposure}\n' for t in times))
    assert CCDDataset(writable_data).card.exposure_ms is None


@pytest.mark.parametrize('name', ['missing', 'empty', None])
def test_missing_data_is_an_error_and_not_simulated(name, tmp_path):
    (tmp_path / 'empty').mkdir()
    with pytest.raises(InputError, match=r'no such data|holds no shot'):
        CCDDataset(str(tmp_path / name) if name else '')


def test_dataset_can_be_pickled_for_a_worker_process(small_data):
    dataset = CCDDataset(small_data)
    received = pickle.loads(pickle.dumps(dataset))
    np.testing.assert_array_equal(received[5]['inputs'], dataset[5]['inputs'])
