import json

import numpy as np
import pytest

from mmpst.apis import open_shot
from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.plasma.labels import Labels
from mmpst.shots.data_directory import read_shots, read_split
from mmpst.shots.folder import read_shot, write_shot

CAMERA = Camera(20, 16, 'BayerRG12', offset=(8, 4))
FRAMES = np.arange(3 * 16 * 20, dtype=np.uint16).reshape(3, 16, 20)


def write_test_shot(directory, camera=CAMERA, label_times=(0, 1), frames=FRAMES):
    shape = np.array([[1.7, 0, 0.5, 1.2, 0, 0], [1.9, 0, 0.5, 1.2, 0, 0]])
    labels = Labels(np.array(label_times, float), shape, np.full(2, np.nan))
    write_shot(directory, frames, camera, [0.25, 0.5, 1.5], 0.5, labels)
    return directory


@pytest.mark.parametrize('dtype', ['uint16', 'int16', '>i4'])
def test_shot_round_trip(dtype, tmp_path):
    shot = read_shot(write_test_shot(tmp_path / '1', frames=FRAMES.astype(dtype)))
    assert (shot.camera, shot.synthetic) == (CAMERA, False)
    np.testing.assert_array_equal(list(shot.frames()), FRAMES)
    np.testing.assert_allclose(shot.get_frame_labels()[:, 0], [1.75, 1.8, np.nan])


@pytest.mark.parametrize(
    ('arguments', 'cause'),
    [
        (dict(frames=FRAMES[:2]), '3 rows for 2 frames'),
        (dict(frames=FRAMES.astype(np.int16) - 1), 'frame 0 is int16.*from 0 to 4095'),
        (dict(frames=FRAMES / 2), 'frame 0 is float64'),
        (dict(label_times=(0, 1000)), 'labels.time_s spans 1000 s.*milliseconds'),
    ],
)
def test_write_shot_refuses_invalid_input_and_leaves_nothing(arguments, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        write_test_shot(tmp_path / '1', **arguments)
    assert not any(tmp_path.iterdir())


def test_write_shot_never_replaces_a_shot(tmp_path):
    write_test_shot(tmp_path / '1')
    with pytest.raises(InputError, match='not empty'):
        write_test_shot(tmp_path / '1')


def test_clocks_that_do_not_overlap_are_refused(tmp_path):
    shot = read_shot(write_test_shot(tmp_path / '1', label_times=(250, 251)))
    with pytest.raises(InputError, match=r'labels.csv.*250 to 251 s.*0.25 to 1.5 s'):
        shot.get_frame_labels()


@pytest.mark.parametrize(
    ('name', 'text', 'cause'),
    [
        ('frames.csv', 'time_s\n0\n1\n', '2 rows for 3 frames'),
        ('frames.csv', 'time_s\n0\n1\n1\n', 'does not increase at frame 2'),
        ('frames.csv', 'time_s,exposure_ms\n0,1\n1,0\n2,1\n', 'exposure_ms is 0'),
        ('shot.json', '{"pixel_format": "Mono8"}', 'uint16.*Mono8'),
        ('shot.json', '{"pixel_format": "YUV422"}', 'unknown pixel format'),
        ('shot.json', '{"pixel_format": ', 'shot.json'),
    ],
)
def test_inconsistent_shot_is_refused(name, text, cause, tmp_path):
    (write_test_shot(tmp_path / '1') / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        read_shot(tmp_path / '1')


def test_default_split_tests_on_the_latest_shots(tmp_path):
    for number in (9998, 10000, 9999, 998):
        write_test_shot(tmp_path / str(number))
    assert read_split(tmp_path) == dict(train=['998', '9998'], val=['9999'], test=['10000'])


def test_split_json_accepts_numbers_and_refuses_duplicates(tmp_path):
    for name in ('007', '008'):
        write_test_shot(tmp_path / name)
    (tmp_path / 'split.json').write_text(json.dumps(dict(train=[8], val=['007'])))
    assert read_split(tmp_path) == dict(train=['008'], val=['007'], test=[])
    (tmp_path / 'split.json').write_text(json.dumps(dict(train=[8], val=[7], test=['008'])))
    with pytest.raises(InputError, match="duplicate shot '008' in splits 'train' and 'test'"):
        read_split(tmp_path)


def test_shots_of_two_sensor_windows_are_refused(tmp_path):
    write_test_shot(tmp_path / '1')
    write_test_shot(tmp_path / '2', Camera(20, 16, 'BayerRG12'))
    with pytest.raises(InputError, match='offset 8,4'):
        read_shots(tmp_path, ['1', '2'])


def test_open_shot_options_override_files_and_missing_ones_are_named(tmp_path):
    directory = write_test_shot(tmp_path / '1')
    shot = open_shot(str(directory), fps=10, start=2, time_offset=-1, exposure_ms=3)
    np.testing.assert_allclose([shot.time_s, shot.exposure_ms], [[1, 1.1, 1.2], [3, 3, 3]])
    with pytest.raises(InputError, match='`pixel_format`'):
        open_shot(directory / 'frames.npy', fps=1)
    with pytest.raises(InputError, match='`fps`'):
        open_shot(directory / 'frames.npy', pixel_format='Mono12')


def test_json_keys_are_case_insensitive(tmp_path):
    for name in 'ab':
        write_test_shot(tmp_path / name)
    info_path = tmp_path / 'a/shot.json'
    info_path.write_text('{"Pixel_Format": "Mono12", "OFFSET": [2, 6], "Synthetic": true}')
    shot = read_shot(info_path.parent)
    assert shot.camera.offset == (2, 6) and shot.synthetic
    (tmp_path / 'split.json').write_text('{"Train": ["b"], "Val": ["a"]}')
    assert read_split(tmp_path) == dict(train=['b'], val=['a'], test=[])
    info_path.write_text('{"pixel_format": "Mono12", "Pixel_Format": "Mono10"}')
    with pytest.raises(InputError, match='duplicated'):
        read_shot(info_path.parent)
