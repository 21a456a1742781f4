import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tifffile

from mmpst.camera.spec import Camera, Reduction
from mmpst.datasets import CCDDataset
from mmpst.formats import open_movie
from mmpst.formats.csv_table import write_table
from mmpst.plasma.labels import Labels
from mmpst.shots.folder import read_shot, write_shot
from mmpst.shots.inspection.audit import audit_dataset
from mmpst.shots.inspection.contact_sheet import plot_contact_sheet
from mmpst.shots.inspection.mosaic import find_mosaic_layouts
from mmpst.shots.labels import write_labels
from mmpst.simulation.legacy.campaign import Campaign, simulate_campaign
from mmpst.simulation.legacy.machine import Machine, View


def rewrite_labels(directory, time_factor=1, shape_factor=1):
    labels = read_shot(directory).labels
    time_s = labels.time_s * time_factor
    labels = replace(labels, time_s=time_s, shape=labels.shape * shape_factor)
    write_labels(directory / 'labels.csv', labels)


def scale_lengths_to_cm(data):
    rewrite_labels(data / 'sim00002', shape_factor=[100, 100, 100, 1, 1, 1])


def scale_z_to_cm(data):
    rewrite_labels(data / 'sim00002', shape_factor=[1, 100, 1, 1, 1, 1])


def scale_label_times_to_ms(data):
    rewrite_labels(data / 'sim00002', time_factor=1000)


def scale_frame_times_to_ms(data):
    write_table(
        data / 'sim00002/frames.csv', ['time_s'], np.linspace(0, 2000, 12)[:, None].tolist()
    )


def overstate_bit_depth(data):
    for shot in data.glob('sim0*'):
        np.save(shot / 'frames.npy', np.load(shot / 'frames.npy').astype(np.uint16) * 16)
        (shot / 'shot.json').write_text('{"pixel_format": "BayerGB16"}')


def shift_sensor_window(data):
    (data / 'sim00006/shot.json').write_text('{"pixel_format": "BayerGB8", "offset": [8, 0]}')


def duplicate_frames(data):
    shutil.copy(data / 'sim00001/frames.npy', data / 'sim00006')


def duplicate_with_stride(data):
    np.save(data / 'sim00006/frames.npy', np.load(data / 'sim00001/frames.npy')[1::3])
    header, *rows = (data / 'sim00006/frames.csv').read_text().splitlines()
    (data / 'sim00006/frames.csv').write_text('\n'.join([header, *rows[1::3]]))


def mark_start_unknown(data):
    (data / 'sim00002/shot.json').write_text('{"pixel_format": "BayerGB8", "start_known": false}')


def declare_mosaic_as_mono(data):
    for shot in data.glob('sim0*'):
        (shot / 'shot.json').write_text('{"pixel_format": "Mono8"}')


def drop_one_frame(data):
    np.save(data / 'sim00002/frames.npy', np.load(data / 'sim00002/frames.npy')[1:])


@pytest.mark.parametrize(
    ('inject_fault', 'cause'),
    [
        (scale_lengths_to_cm, 'sim00002/labels.csv.*metres'),
        (scale_z_to_cm, 'sim00002/labels.csv.*metres'),
        (scale_label_times_to_ms, 'sim00002/labels.csv.*milliseconds'),
        (scale_frame_times_to_ms, 'sim00002/frames.csv.*milliseconds'),
        (overstate_bit_depth, 'shot.json.*BayerGB12'),
        (shift_sensor_window, 'sim00006.*offset 8,0'),
        (duplicate_frames, 'sim00006.*same frames as sim00001'),
        (duplicate_with_stride, 'sim00006.*same frames as sim00001'),
        (mark_start_unknown, 'sim00002: does not say when it starts'),
        (declare_mosaic_as_mono, 'shot.json.*Bayer mosaic.*--pixel-format'),
        (drop_one_frame, 'sim00002/frames.csv.*12 rows for 11 frames'),
    ],
)
def test_inspect_and_train_refuse_faulty_data(
    inject_fault, cause, writable_data, run_cli_expect_error, tmp_path
):
    inject_fault(writable_data)
    assert re.search(
        cause, run_cli_expect_error('inspect', writable_data, '--picture', tmp_path / 'sheet.png')
    )
    assert re.search(
        cause,
        run_cli_expect_error(
            'train', 'linear', '--data', writable_data, '--work-dir', tmp_path / 'run'
        ),
    )


def test_crop_is_validated_and_saved_for_training(
    writable_data, cli, run_cli_expect_error, tmp_path
):
    command = 'inspect', writable_data, '--picture', tmp_path / 'sheet.png', '--crop'
    assert 'does not fit' in run_cli_expect_error(*command, '100,0,100,90')
    assert not (writable_data / 'camera.json').exists()
    (writable_data / 'camera.json').write_text('{"Crop": [0, 0, 99, 90]}\r\n')
    assert re.search(r'train +4 +sim00001 to sim00004 +48', cli(*command, '20,0,100,90'))
    assert json.loads((writable_data / 'camera.json').read_text()) == dict(crop=[20, 0, 100, 90])
    assert CCDDataset(writable_data).reduction.crop == (20, 0, 100, 90)


@pytest.mark.parametrize(
    ('name', 'content'),
    [
        ('sheet.png', 'a photograph'),
        ('data/camera.json', '{"crop": [0, 0, 99, 90], "lens": "f/2"}'),
    ],
)
def test_inspect_replaces_no_file_of_the_user(
    name, content, writable_data, run_cli_expect_error, tmp_path
):
    (tmp_path / name).write_text(content)
    options = '--picture', tmp_path / 'sheet.png', '--crop', '20,0,100,90'
    assert 'would be lost' in run_cli_expect_error('inspect', writable_data, *options)
    assert (tmp_path / name).read_text() == content


def test_inspect_escapes_shot_names(writable_data, cli, tmp_path, recwarn):
    (writable_data / 'sim00006').rename(writable_data / 'z\x1b[2J\n\u4e2d')
    output = cli('inspect', writable_data, '--picture', tmp_path / 'sheet.png')
    assert '\x1b' not in output and 'z\\x1b[2J\\n\u4e2d' in output
    assert not [warning for warning in recwarn if 'Glyph' in str(warning.message)]


@pytest.mark.parametrize('view', [View(), View(yaw_deg=8), View(pitch_deg=2)])
def test_camera_shift_is_detected_at_its_shot(view, data, tmp_path):
    campaign = Campaign(8, 12, seed=9, camera=Camera(320, 224, 'Mono8'), machine=Machine(view=view))
    simulate_campaign(tmp_path / 'later', campaign)
    (tmp_path / 'data').mkdir()
    for number, shot in enumerate(
        [*sorted(data.glob('sim0*'))[:14], *sorted(tmp_path.glob('later/sim0*'))], 1
    ):
        (tmp_path / f'data/{number}').symlink_to(shot)
    shifted_shots = [
        re.search(r'(\d+): from this shot on', p)[1]
        for p in audit_dataset(tmp_path / 'data').problems
    ]
    assert shifted_shots == ([] if view == View() else ['15'])


@pytest.fixture(scope='module')
def discharge_data(tmp_path_factory):
    """Four whole discharges, with frames about 2 ms apart."""
    directory = tmp_path_factory.mktemp('discharges') / 'data'
    simulate_campaign(directory, Campaign(4, 600, seed=2, camera=Camera(48, 32, 'BayerGB8')))
    return directory


def copy_with_lags(source, destination, lags_s, frame_step=1):
    for path, lag_s in zip(sorted(source.glob('sim0*')), lags_s, strict=True):
        shot = read_shot(path).subsample(step=frame_step)
        frames, time_s = shot.frames(), shot.time_s + lag_s
        write_shot(destination / path.name, frames, shot.camera, time_s, labels=shot.labels)
    return destination


def test_clock_lag_is_estimated_within_2_ms_and_stops_training(
    discharge_data, cli, run_cli_expect_error, tmp_path
):
    output = cli('inspect', discharge_data, '--picture', tmp_path / 'sheet.png')
    assert float(re.search(r'clock is (\S+) ms ahead', output)[1]) == pytest.approx(0, abs=2)
    data = copy_with_lags(discharge_data, tmp_path / 'data', [0.01] * 4)
    message = run_cli_expect_error('train', 'linear', '--data', data, '--work-dir', tmp_path / 'r')
    assert float(re.search(r'--time-offset (\S+)', message)[1]) == pytest.approx(-0.01, abs=0.002)


@pytest.mark.parametrize(
    ('lags_s', 'frame_step', 'expected'),
    [
        ([0] * 4, 20, ''),
        ([0.08] * 4, 20, 'data: the camera.* ahead of'),
        ([-0.6] * 4, 20, 'data: the camera.* behind'),
        ([0, 0.05, 0, 0], 4, 'sim00002: the camera.* ahead of'),
    ],
)
def test_clock_lag_at_low_frame_rates(lags_s, frame_step, expected, discharge_data, tmp_path):
    data = copy_with_lags(discharge_data, tmp_path / 'data', lags_s, frame_step)
    problems = audit_dataset(data).problems
    assert len(problems) == bool(expected) and re.search(expected, ''.join(problems))


@pytest.mark.parametrize(
    ('light_s', 'label_s', 'has_lag'),
    [
        ((-0.03, 1.04), (-1, 2), False),  # A glow before and after the current.
        ((0.03, 0.96), (-1, 2), False),  # Too faint at a low current.
        ((-0.03, 1), (-1, 2), False),
        ((0, 1), (0.1, 0.9), False),
        ((0.2, 1.2), (0.1, 0.9), True),  # Dark frames beside labels.
    ],
)
def test_only_a_shift_of_the_light_is_a_clock_lag(light_s, label_s, has_lag, tmp_path):
    time_s = np.arange(-0.2, 1.4, 0.005)
    is_lit = (light_s[0] < time_s) & (time_s < light_s[1])
    frames = (10 + is_lit[:, None, None] * 10 * np.indices((16, 16))[0]).astype(np.uint8)
    label_time_s = time_s[(label_s[0] < time_s) & (time_s < label_s[1])]
    ip_a = np.interp(label_time_s, [0, 0.2, 0.8, 1], [0, 1e6, 1e6, 0])
    labels = Labels(label_time_s, np.tile([1.7, 0, 0.5, 1.5, 0.2, 0.2], (len(ip_a), 1)), ip_a)
    write_shot(tmp_path / '1', frames, Camera(16, 16, 'Mono8'), time_s, labels=labels)
    assert bool(audit_dataset(tmp_path).problems) == has_lag


def test_undeclared_mosaic_is_refused_at_import(small_data, cli, run_cli_expect_error, tmp_path):
    frames = np.load(small_data / 'sim00001/frames.npy')
    options = '--fps', 10, '--out', tmp_path / 'data'
    tifffile.imwrite(tmp_path / '1.tif', frames)
    message = run_cli_expect_error('import', tmp_path / '1.tif', *options)
    assert 'BayerGB8 or BayerGR8' in message and '--pixel-format' in message
    cli('import', tmp_path / '1.tif', *options, '--pixel-format', 'BayerGB8')
    # One colour plane, with the alternating column offsets of a monochrome sensor.
    tifffile.imwrite(tmp_path / '2.tif', frames[:, ::2, ::2] // 2 + np.uint8([0, 9] * 40))
    cli('import', tmp_path / '2.tif', *options)


def test_real_mosaic_is_told_from_real_monochrome_frames(real_data_root):
    for name in ('chart1.cine', 'cine_781.cine', 'beam.mraw', 'mast_visible.gif', 'stuck.tif'):
        frames = open_movie(real_data_root / 'camera' / name).frames()
        expected = ('BayerGB', 'BayerGR') if name == 'chart1.cine' else ()
        assert set(map(find_mosaic_layouts, frames)) == {expected}


def test_caption_uses_any_installed_font_that_has_its_characters():
    """Of matplotlib's own fonts, only STIX has the first, and none the second."""
    images = {'\u210a \U0010fffd': np.zeros((3, 16, 16), np.float32)}
    title = plot_contact_sheet(images, Reduction.from_camera(Camera(16, 16, 'Mono8'))).axes[0].title
    assert title.get_text() == '\u210a \\U0010fffd' and len(title.get_fontfamily()) == 2


def test_constant_label_is_reported_and_other_targets_train(writable_data, cli, tmp_path):
    for shot in writable_data.glob('sim0*'):
        labels = read_shot(shot).labels
        labels.shape[:, 4] = 0.3
        write_labels(shot / 'labels.csv', labels)
    assert re.search(
        'delta_u.*constant', cli('inspect', writable_data, '--picture', tmp_path / 's.png')
    )
    options = '--init', 'pst_nano', '--epochs', 1
    cli('train', 'pst_nano', '--data', writable_data, '--work-dir', tmp_path / 'run', *options)
    cli('export', tmp_path / 'run', '--out', tmp_path / 'bundle')
    cli('predict', tmp_path / 'bundle', writable_data / 'sim00006', '--out', tmp_path / 'shape.csv')
    shapes = np.loadtxt(tmp_path / 'shape.csv', delimiter=',', skiprows=1, usecols=range(1, 7))
    assert (np.ptp(shapes, axis=0) > 0).tolist() == [True] * 4 + [False, True]
    assert shapes[0, 4] == pytest.approx(0.3, abs=1e-3)


def test_long_pulse_with_coarse_labels_passes_the_unit_check(writable_data):
    rewrite_labels(writable_data / 'sim00002', time_factor=200)
    frames = np.load(writable_data / 'sim00002/frames.npy')[:, :16, :16].repeat(400, axis=0)
    np.save(writable_data / 'sim00002/frames.npy', frames)
    write_table(writable_data / 'sim00002/frames.csv', ['time_s'], [[n / 12] for n in range(4800)])
    assert audit_dataset(writable_data, ['sim00002']).problems == []
