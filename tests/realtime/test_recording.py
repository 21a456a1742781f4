"""The shot file, and the logger's files, without a running service."""

import errno
import os
import time

import numpy as np
import pytest

from mmpst.realtime import Quality, Record
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.serve import record_queue
from mmpst.realtime.serve.frame_writer import FrameWriter
from mmpst.realtime.serve.logger_process import LoggerSettings, _ShotLog
from mmpst.realtime.serve.record_csv import read_served_shots
from mmpst.realtime.serve.record_queue import NO_FRAME, Entry, RecordQueue, ShotHeader
from mmpst.realtime.serve.shot_clock import ShotClock, ShotFile, ShotIdentity, sanitize_shot_name
from mmpst.realtime.serve.source import Frame
from mmpst.shots.folder import ShotInfo, read_shot

IDENTITY, INFO = ShotIdentity('30421', True), ShotInfo('BayerGB8')
FRAME = np.ones((90, 160), np.uint8)


@pytest.fixture(scope='module')
def model(small_bundle):
    return Bundle(small_bundle)


@pytest.mark.parametrize(
    ('content', 'expected'),
    [
        ('30421\n', 30421),
        ('\ufeff{"Shot": "30421", "START_S": -0.1}\r\n', 30421),
        ('', None),
        ('0', None),
        ('4294967296', None),
        ('{"shot": 30421, "start_ms": -100}', None),
        ('{"shot": 304', None),
    ],
)
def test_shot_file_names_one_shot(content, expected, tmp_path, caplog):
    (path := tmp_path / 'shot').write_text(content)
    shot_file = ShotFile(path)
    assert getattr(shot_file.take_announcement(), 'shot', None) == expected
    assert shot_file.take_announcement() is None and str(path) in caplog.text


@pytest.mark.parametrize(('plasma_offset_s', 'expected'), [(1, ''), (-1, '30422')])
def test_number_written_during_plasma_is_discarded(plasma_offset_s, expected, tmp_path):
    clock = ShotClock(path := tmp_path / 'shot', None, None)
    path.write_text('30422')
    clock.end_shot(time.perf_counter_ns() + plasma_offset_s * 10**9)
    assert clock.begin_shot(Frame(FRAME, 0, 0, 1.0)).name == expected


def test_timestamp_of_another_clock_gives_no_machine_time(tmp_path):
    clock = ShotClock(path := tmp_path / 'shot', None, None)
    path.write_text(f'{{"shot": 7, "zero_unix_s": {time.time()}}}')
    assert clock.begin_shot(Frame(FRAME, 0, time.time_ns(), 1.0)) == ('7', False)


def test_shot_name_is_safe_in_paths_and_cells():
    names = ['007', '=1+1', '../a,b', '-x', '放电1']
    assert list(map(sanitize_shot_name, names)) == ['7', '_1_1', '_._a_b', '_x', '放电1']


def test_full_queue_refuses_and_never_overwrites(monkeypatch):
    monkeypatch.setattr(record_queue, '_ENTRY_COUNT', 8)
    monkeypatch.setattr(record_queue, '_MAX_FRAME_SLOTS', 4)
    queue, header = RecordQueue(0, FRAME), ShotHeader(1, 0, IDENTITY).pack()
    for _ in range(3):
        pushed = [
            queue.push_entry(header, Record().pack(), n, 1, queue.push_frame(FRAME * n), b'')
            for n in range(9)
        ]
        queue.push_shot_end()
        indices = queue.get_pending_indices()
        *entries, end = map(queue.get_entry, indices)
        assert pushed == [True] * 7 + [False] * 2 and end is None
        assert [entry.time_s for entry in entries] == list(range(7))
        assert [entry.pixels.mean() for entry in entries if entry.pixels is not None] == [
            0,
            1,
            2,
            3,
        ]
        for index in indices:
            queue.commit_entry(index, queue.get_entry(index), 0)


def test_saved_shot_opens_despite_repeated_times_and_invalid_exposures(model, tmp_path):
    writer = FrameWriter(tmp_path, 'other', IDENTITY, model.card.reduction.camera, INFO, 1e9)
    for pixels, time_s, exposure_ms in ((FRAME, 0, 1), (FRAME, 0, 1), (None, 1, 1), (FRAME, 2, 0)):
        writer.write_frame(pixels, time_s, exposure_ms)
    assert '1 came faster' in writer.close()
    shot = read_shot(tmp_path / '30421')
    np.testing.assert_array_equal([shot.time_s, shot.exposure_ms], [[0, 2], [1, np.nan]])

    writer = FrameWriter(tmp_path, 'other', IDENTITY, model.card.reduction.camera, INFO, 1e9)
    writer.write_frame(FRAME, 5, 1)
    writer.close()
    assert [len(read_shot(tmp_path / name).time_s) for name in ('30421', 'other')] == [2, 1]


def test_write_error_leaves_no_partial_shot(model, tmp_path):
    writer = FrameWriter(tmp_path, 'other', IDENTITY, model.card.reduction.camera, INFO, 1e9)
    with open('/dev/full', 'wb') as full_device:  # noqa: PTH123
        os.dup2(full_device.fileno(), writer._file.fileno())
    for time_s in range(50):
        writer.write_frame(FRAME, time_s, 1)
    assert os.strerror(errno.ENOSPC) in writer.close()
    assert not any(tmp_path.iterdir())


def log_shot(model, directory, index, rows):
    header, bundle_id = ShotHeader(index, index, IDENTITY), int(model.id, 16)
    entries = [
        Entry(header, Record(quality, bundle_id=bundle_id), time_s, 1, NO_FRAME, None, np.empty(0))
        for time_s, quality in rows
    ]
    log = _ShotLog(entries[0], LoggerSettings(model.card, directory, INFO, False, 0), 0)
    for entry in entries:
        log.write_entry(entry)
    log.close()


def test_frames_long_after_the_last_good_one_are_not_recorded(model, tmp_path, capfd):
    good, flagged = Quality.GOOD, Quality.UNFAMILIAR
    log_shot(model, tmp_path, 1, [(0, good), (59, flagged), (61, flagged), (70, good)])
    assert read_served_shots(tmp_path, model)['30421'].time_s.tolist() == [0, 59, 70]
    assert '1 are not recorded' in capfd.readouterr().out


def test_later_records_of_a_shot_replace_those_they_overlap(model, tmp_path):
    log_shot(model, tmp_path, 1, [(time_s, Quality.LATE) for time_s in (0, 1, 2, 3)])
    log_shot(model, tmp_path, 2, [(time_s, Quality.GOOD) for time_s in (0.5, 2)])
    served = read_served_shots(tmp_path, model)['30421']
    assert served.time_s.tolist() == [0, 0.5, 2, 3]
    assert served.quality.tolist() == ['late', 'good', 'good', 'late']
