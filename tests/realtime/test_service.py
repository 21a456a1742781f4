"""The service, in a thread or a process. The frame rates are low, so that a busy machine passes."""

import contextlib
import csv
import errno
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import uuid
from collections import Counter

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmpst.benchmark.soak import run_soak
from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.realtime import (
    BoundaryRecordReader,
    FrameRing,
    RecordReader,
    ShapeEstimator,
    ShotPredictor,
)
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.protocol.memory_map import get_segment_path
from mmpst.realtime.serve.frame_numbers import FrameNumberChecker
from mmpst.realtime.serve.service import Service
from mmpst.realtime.serve.settings import ServiceSettings, open_source
from mmpst.realtime.serve.source import DisconnectedError, Window
from mmpst.report.predictions import collect_predictions
from mmpst.report.served import load_served_predictions
from mmpst.shots.data_directory import find_shot_directories
from mmpst.shots.folder import read_shot
from mmpst.shots.recording import MovieOptions

CAMERA = Camera(160, 90, 'BayerGB8')
DARK_FRAME = np.zeros(CAMERA.frame_shape, np.uint8)
PERIOD_NS = 100_000_000


@pytest.fixture(scope='module')
def shot(small_shot):
    return read_shot(small_shot)


@pytest.fixture(scope='module')
def plasma_frames(small_bundle):
    """Distinct frames that `small_bundle` calls good, each with its exposure and R."""
    predictor, frames = ShotPredictor(small_bundle), []
    for shot in map(read_shot, sorted(small_bundle.parent.glob('shots/sim0*'))):
        rows = zip(shot.frames(), shot.exposure_ms, predictor(shot), strict=True)
        frames += [(frame, ms, shape.R) for frame, ms, shape in rows if shape.quality == 'good']
    return frames


@pytest.fixture
def name():
    yield (unique_name := f'mmpst-test-{uuid.uuid4().hex[:8]}')
    for suffix in ('', '-ring', '-boundary'):
        get_segment_path(unique_name + suffix).unlink(missing_ok=True)


@pytest.fixture
def start_process():
    processes = []

    def start(*command, **streams):
        processes.append(subprocess.Popen(list(map(str, command)), text=True, **streams))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@contextlib.contextmanager
def serve_in_thread(bundle, source, sinks, boundary_sinks=(), **settings):
    """The service sleeps between polls, which saves CPU time."""
    poll_frame = source.poll_frame
    source.poll_frame = lambda: poll_frame() or time.sleep(0.002)
    settings = ServiceSettings(allow_synthetic_model=True, deadline_ms=1e4, **settings)
    service = Service(ShapeEstimator(bundle), source, 'camera', settings)
    (thread := threading.Thread(target=service.run, args=(sinks, boundary_sinks))).start()
    try:
        yield thread
    finally:
        service.stop()
        thread.join()


class Grabber:
    """Sends frames through a ring, and waits for the record of each."""

    def __init__(self, name, plasma_frames, camera=CAMERA):
        self.ring, self.reader = (
            FrameRing(f'{name}-ring', camera, 10),
            RecordReader(f'shm://{name}'),
        )
        self.source = open_source(f'shm://{name}-ring', MovieOptions())
        self.number, self._frames = 0, iter(plasma_frames)

    def publish_frame(self, is_dark=False, number=None, capture_ns=0):
        self.number = self.number + 1 if number is None else number
        self.frame, exposure_ms, self.r = (DARK_FRAME, 1, 0) if is_dark else next(self._frames)
        self.capture_ns = capture_ns or time.perf_counter_ns()
        with self.ring.slot(self.number, exposure_ms, self.capture_ns) as pixels:
            pixels[:] = self.frame

    def send_frame(self, **options):
        self.publish_frame(**options)
        return wait_until(self.reader, lambda record: record.capture_ns == self.capture_ns)

    def send_dark_frames_until_shot_ends(self):
        while self.send_frame(is_dark=True).shot:
            time.sleep(0.02)


@pytest.fixture
def grabber(name, plasma_frames):
    return Grabber(name, plasma_frames)


def wait_for_condition(predicate, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := predicate()):
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return result


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def read_shot_rows(directory, index):
    return [row for path in directory.glob(f'*_shot{index}.csv') for row in read_rows(path)]


def wait_until(reader, predicate, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not predicate(record := reader.read()):
        assert time.monotonic() < deadline, record
        time.sleep(0.001)
    return record


def has_quality(*qualities):
    return lambda record: record.quality in qualities


@pytest.fixture
def udp_url():
    with socket.socket(type=socket.SOCK_DGRAM) as unused_socket:
        unused_socket.bind(('127.0.0.1', 0))
        return f'udp://127.0.0.1:{unused_socket.getsockname()[1]}'


def test_replay_matches_estimator_over_udp_and_in_csv(
    small_bundle, shot, name, udp_url, tmp_path, capfd
):
    reader, default_reader = RecordReader(udp_url, allow_replay=True), RecordReader(f'shm://{name}')
    source = open_source(str(shot.path), MovieOptions(fps=8, start=0.5))
    settings = dict(record_directory=tmp_path, save_frames=True)
    expected = np.array([shape[:6] for shape in ShotPredictor(small_bundle)(shot)])
    with serve_in_thread(small_bundle, source, [udp_url, f'shm://{name}'], **settings):
        record = wait_until(reader, has_quality('good'))
        assert wait_until(default_reader, has_quality('good', 'replay')).quality == 'replay'
        wait_until(reader, has_quality('stopped'))
    assert record.flags == 0b11
    np.testing.assert_allclose(record.values, expected[record.frame_number], atol=1e-5)
    rows = read_shot_rows(tmp_path, 1)
    assert f'Shot 1: {len(rows)} frames answered' in capfd.readouterr().out
    assert {(row['shot'], row['start_known']) for row in rows} == {('sim00010', 'true')}
    numbers = [int(row['frame_number']) for row in rows]
    np.testing.assert_allclose([float(row['Z_m']) for row in rows], expected[numbers, 1], atol=1e-5)
    np.testing.assert_allclose([float(row['time_s']) for row in rows], np.divide(numbers, 8) + 0.5)
    assert read_shot(tmp_path / 'sim00010').synthetic


@pytest.mark.parametrize('has_sink', [True, False])
def test_boundary_sinks_and_csv_match_estimator(
    has_sink, derived_boundary_bundle, small_shot, name, udp_url, tmp_path
):
    shm_url, short_url = f'shm://{name}-boundary', f'shm://{name}'
    reader, default_reader = BoundaryRecordReader(udp_url, True), BoundaryRecordReader(shm_url)
    short_reader = RecordReader(short_url)
    mismatched_readers = RecordReader(shm_url), BoundaryRecordReader(short_url)
    source = open_source(str(shutil.copytree(small_shot, tmp_path / '30421')), MovieOptions(fps=8))
    sinks, predictor = [short_url] if has_sink else [], ShotPredictor(derived_boundary_bundle)
    with serve_in_thread(
        derived_boundary_bundle, source, sinks, [udp_url, shm_url], record_directory=tmp_path
    ):
        record = wait_until(reader, has_quality('good'))
        assert wait_until(default_reader, has_quality('good', 'replay')).quality == 'replay'
        last = wait_until(reader, has_quality('stopped'))
    shape = list(predictor(small_shot))[record.frame_number]
    np.testing.assert_allclose(record.values, shape[:6], atol=1e-5)
    np.testing.assert_allclose(record.boundary, shape.boundary, atol=1e-5)
    assert (record.topology, record.gaps) == (shape.topology, pytest.approx(shape.gaps, abs=1e-5))
    assert (record.shot, record.flags) == (30421, 0b111)
    assert np.isfinite(last.boundary).all()
    if has_sink:
        assert wait_until(short_reader, lambda r: r.counter)[1:] == last[1:13]
    for mismatched_reader in mismatched_readers:
        assert [mismatched_reader.read().counter for _ in range(2)] == [0, 0]
    assert wait_until(default_reader, has_quality('stale')).counter == last.counter

    shot, bundle = source.shot, predictor.bundle
    served = load_served_predictions(tmp_path, bundle, [read_shot(small_shot), shot])
    offline = collect_predictions(predictor, [shot])
    offline = offline.select_frames(shot.time_s.searchsorted(served.time_s - 1e-6))
    topology = bundle.boundary_layout.topology
    offline.values[:, topology] = np.eye(4)[offline.values[:, topology].argmax(axis=1)]
    offline.sigmas[:, topology] = 0
    assert set(served.shot_index) == {1} and served.is_labelled.any()
    for field in ('time_s', 'values', 'sigmas', 'labels', 'phase'):
        np.testing.assert_allclose(getattr(served, field), getattr(offline, field), atol=1e-5)


def test_serve_refuses_invalid_boundary_sinks(
    small_bundle, derived_boundary_bundle, small_shot, udp_url, run_cli_expect_error, tmp_path
):
    def run_serve(bundle, *sinks):
        return run_cli_expect_error('serve', bundle, '--source', small_shot, *sinks)

    url = f'file://{tmp_path}/memory'
    assert 'omit --boundary-sink' in run_serve(small_bundle, '--boundary-sink', url)
    assert 'give --sink, --boundary-sink or both' in run_serve(small_bundle)
    for sink, boundary_sink in ((url, url), (f'{url}?offset=1440', url), (udp_url, udp_url)):
        sinks = '--sink', sink, '--boundary-sink', boundary_sink
        assert 'its own address' in run_serve(derived_boundary_bundle, *sinks)
    assert not any(tmp_path.iterdir())


def test_serve_ring_source_state_transitions(
    small_bundle, plasma_frames, name, start_process, compile_c, checkout, run_cli_expect_error,
    tmp_path,
):  # fmt: skip
    options = '--source', f'shm://{name}-ring', '--sink', f'shm://{name}', '--allow-synthetic-model'
    command = sys.executable, '-m', 'mmpst', 'serve', small_bundle, *options, '--fps', 2
    example = compile_c((checkout / 'docs/reader.c').read_text())
    c_lines = start_process(example, name, stdout=subprocess.PIPE).stdout
    assert next(c_lines) == 'stale\n'
    reader = RecordReader(f'shm://{name}')
    service = start_process(*command, '--record', tmp_path, stdout=subprocess.PIPE)
    wait_until(reader, has_quality('no_camera'))
    assert 'another process' in run_cli_expect_error('serve', small_bundle, *options)
    grabber = Grabber(name, plasma_frames)
    idle = wait_until(reader, has_quality('idle'))
    wait_until(reader, lambda record: record.counter > idle.counter + 2)

    wait_until(grabber.reader, has_quality('idle'))
    first = grabber.send_frame(number=5)
    _, number, r = next(line for line in c_lines if line.startswith('good')).split()
    assert (first.quality, first.shot, first.flags, int(number)) == ('good', 1, 0b01, 5)
    assert (float(r), first.values[0]) == pytest.approx((grabber.r, grabber.r), abs=1e-5)

    service.send_signal(signal.SIGSTOP)  # It falls behind, and then takes the newest.
    os.waitpid(service.pid, os.WUNTRACED)
    for _ in range(3):
        grabber.publish_frame()
    service.send_signal(signal.SIGCONT)
    newest = wait_until(reader, lambda record: record.frame_number > 5)
    assert (newest.frame_number, newest.skipped) == (8, 2)

    wait_until(reader, lambda record: record.quality == 'idle' and record.shot == 0)
    grabber.ring.close()
    wait_until(reader, has_quality('no_camera'))
    grabber.ring = FrameRing(f'{name}-ring', CAMERA, fps=2)
    wait_until(reader, has_quality('idle'))
    assert grabber.send_frame().shot == 2

    service.kill()
    assert wait_until(reader, has_quality('stale')).frame_number == 9
    assert 'Shot 2: 1 frames answered' in service.communicate()[0]
    assert len(list(tmp_path.glob('*.csv'))) == 2

    # The restarted service has full pipes as its stdout and stderr.
    read_end, write_end = os.pipe()
    os.set_blocking(write_end, False)
    os.write(write_end, bytes(2**20))
    os.set_blocking(write_end, True)
    directory = tmp_path / 'restarted'
    service = start_process(*command, '--record', directory, stdout=write_end, stderr=write_end)
    assert wait_until(grabber.reader, has_quality('idle')).run_id != first.run_id
    for shot_index in (1, 2):
        grabber.send_frame()
        wait_for_condition(lambda index=shot_index: read_shot_rows(directory, index))
        if shot_index == 1:
            grabber.ring.close()  # It ends the shot, and makes the service log a warning.
            wait_until(grabber.reader, has_quality('no_camera'))
            grabber.ring = FrameRing(f'{name}-ring', CAMERA, fps=2)
            wait_until(grabber.reader, has_quality('idle'))
    service.terminate()
    assert service.wait(30) == 0
    for descriptor in (read_end, write_end):
        os.close(descriptor)
    assert get_segment_path(name).exists()


def test_free_running_camera_gives_one_shot_per_plasma(
    small_bundle, grabber, name, tmp_path, caplog, capfd
):
    """The second shot has no announcement, and the third exceeds the disk budget."""
    shot_file, directory, sent = tmp_path / 'shot.json', tmp_path / 'records', []
    settings = dict(shot_gap_s=0.4, shot_file=shot_file, record_directory=directory, start=0.0)
    settings |= dict(save_frames=True, max_frames_gb=7.5 * CAMERA.frame_bytes / 1e9)
    with serve_in_thread(small_bundle, grabber.source, [f'shm://{name}'], **settings):
        wait_until(grabber.reader, has_quality('idle'))
        dark = grabber.send_frame(is_dark=True)
        assert (dark.quality, dark.shot) == ('no_plasma', 0)
        zero_ns, zero_unix_s = time.perf_counter_ns(), time.time()
        announcements = json.dumps(dict(shot=30421, zero_unix_s=zero_unix_s)), None, '30423\r\n'
        for announcement in announcements:
            if announcement:
                shot_file.write_text(announcement)
            sent.append([(grabber.send_frame(), grabber.frame) for _ in range(3)])
            grabber.send_dark_frames_until_shot_ends()
    numbers = [(frames[0][0].shot, frames[0][0].flags) for frames in sent]
    assert numbers == [(30421, 0b101), (2, 0b001), (30423, 0b101)]
    assert 'unchanged since shot 30421' in caplog.text and 'did not pause' in caplog.text
    tables = [read_shot_rows(directory, index) for index in (1, 2, 3)]
    assert len(list(directory.glob('*.csv'))) == 3
    assert [[row['quality'] for row in rows] for rows in tables] == [['good'] * 3] * 3
    identities = [(rows[0]['shot'], rows[0]['start_known']) for rows in tables]
    assert identities == [('30421', 'true'), ('', 'false'), ('30423', 'false')]
    expected_s = [(record.capture_ns - zero_ns) / 1e9 for record, _ in sent[0]]
    np.testing.assert_allclose([float(row['time_s']) for row in tables[0]], expected_s, atol=0.05)

    first, third, second = map(read_shot, find_shot_directories(directory).values())
    assert (first.name, third.name, first.start_known) == ('30421', '30423', True)
    assert second.name.endswith('shot2') and not second.start_known
    np.testing.assert_array_equal(first.time_s, [float(row['time_s']) for row in tables[0]])
    for saved, frames, count in zip((first, second, third), sent, (3, 3, 1), strict=True):
        np.testing.assert_array_equal(list(saved.frames()), [frame for _, frame in frames[:count]])
    assert '2 exceed the disk budget' in capfd.readouterr().out

    bundle = Bundle(small_bundle)
    assert len(load_served_predictions(directory, bundle, [first, third])) == 3
    for index, cause in ((2, 'no machine shot'), (3, 'not machine time'), (1, 'the data lacks')):
        with pytest.raises(InputError, match=cause):
            load_served_predictions(directory.glob(f'*shot{index}.csv'), bundle, [third])
    bundle.id = '0' * 16
    with pytest.raises(InputError, match='was served by bundle'):
        load_served_predictions(directory, bundle, [first])


def test_service_survives_logger_sink_and_grabber(
    small_bundle, grabber, name, tmp_path, caplog, capfd
):
    def kill_logger():
        children = psutil.Process().children()
        (child,) = (c for c in children if 'spawn_main' in ' '.join(c.cmdline()))
        child.kill()

    settings = dict(record_directory=tmp_path, shot_gap_s=60)
    with serve_in_thread(small_bundle, grabber.source, [f'shm://{name}'], **settings):
        wait_until(grabber.reader, has_quality('idle'))
        numbers = [10, 11, 11, 9, 10, 12]
        records = [grabber.send_frame(number=number) for number in numbers]
        assert [r.quality == 'frozen' for r in records] == [False, False, True, True, True, False]
        assert records[-1].skipped == 0
        wait_for_condition(lambda: len(read_shot_rows(tmp_path, 1)) == len(numbers))
        kill_logger()
        numbers += [grabber.send_frame().frame_number for _ in range(2)]

        get_segment_path(name).unlink()
        wait_for_condition(lambda: 'created again' in caplog.text)
        numbers.append(grabber.send_frame().frame_number)
        os.truncate(get_segment_path(name), 0)
        numbers.append(grabber.send_frame().frame_number)

        os.truncate(get_segment_path(f'{name}-ring'), 0)  # As a grabber that restarts with O_TRUNC.
        wait_until(grabber.reader, has_quality('no_camera'))
    assert 'The logger was killed by signal 9; restarting it.' in caplog.text
    assert [int(row['frame_number']) for row in read_shot_rows(tmp_path, 1)] == numbers
    assert "start at the logger's restart" in capfd.readouterr().out


def test_triggered_camera_gets_machine_time_from_its_first_frame(
    small_bundle, name, plasma_frames, tmp_path
):
    grabber = Grabber(name, plasma_frames, Camera(160, 90, 'BayerGB8', (16, 8)))
    settings = dict(record_directory=tmp_path, shot_gap_s=0.4, start=-0.1, window=Window(16, 8))
    with serve_in_thread(small_bundle, grabber.source, [f'shm://{name}'], **settings):
        idle = wait_until(grabber.reader, has_quality('idle'))
        wait_until(grabber.reader, lambda record: record.counter > idle.counter + 5)
        start_ns = time.perf_counter_ns() - 2 * PERIOD_NS
        grabber.send_frame(is_dark=True, capture_ns=start_ns)
        grabber.send_frame(capture_ns=start_ns + 2 * PERIOD_NS)
    (row,) = read_shot_rows(tmp_path, 1)
    assert (row['time_s'], row['start_known']) == ('0.1', 'true')


@given(st.lists(st.integers(0, 1000), min_size=1))
def test_frame_number_is_stale_unless_above_all_earlier(numbers):
    checker = FrameNumberChecker()
    expected = [number <= max(numbers[:index], default=-1) for index, number in enumerate(numbers)]
    assert [checker.is_stale(number, False) for number in numbers] == expected


def test_frame_counter_may_wrap_or_restart_after_pause():
    frames = (65535, False), (0, False), (1, False), (1, True), (0, True), (1, False)
    checker = FrameNumberChecker()
    assert [checker.is_stale(*f) for f in frames] == [False, True, False, True, False, False]


C_DYING_GRABBER = """
#define _DEFAULT_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>
#include "mmpst_record.h"
int main(int count, char **arguments) {
    const size_t frame_bytes = 160 * 90, size = mmpst_ring_compute_size(2, frame_bytes);
    mmpst_ring settings = {.slots = 2, .width = 160, .height = 90, .binning = 1,
                           .pixel_format = "BayerGB8", .period_ns = 1000000};
    int file = shm_open(arguments[1], O_RDWR | O_CREAT, 0644);
    settings.holds_lock = count > 2;
    if (ftruncate(file, (off_t)size) || (settings.holds_lock && flock(file, LOCK_EX))) return 1;
    mmpst_ring *ring = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    mmpst_ring_start(ring, &settings, 7);
    for (int n = 0; n < 3; n++) mmpst_ring_publish(ring, mmpst_ring_begin(ring, frame_bytes));
    puts("started");
    fflush(stdout);
    if (getchar() == 'b') mmpst_ring_begin(ring, frame_bytes);
}
"""


def test_dead_grabber_is_detected_by_its_lock(name, compile_c, start_process):
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process = start_process(compile_c(C_DYING_GRABBER), name, 'lock', **pipes)
    source = open_source(f'shm://{name}', MovieOptions())
    process.stdout.readline()
    source.connect()
    assert source.find_fault() is None
    process.kill()
    process.wait()
    for call in (source.find_fault, source.connect):
        with pytest.raises(DisconnectedError, match='has died'):
            call()
    ring = FrameRing(f'{name}-ring', CAMERA, 500)
    source = open_source(f'shm://{name}-ring', MovieOptions())
    with ring.slot(1, 1.0, 1):  # A live grabber may wait for its trigger here.
        source.connect()
        assert source.find_fault() is None
    ring._mapping.close()  # Releases the lock without `close`, as a kill does.
    with pytest.raises(DisconnectedError, match='has died'):
        source.find_fault()


def test_grabber_without_lock_that_died_mid_frame_is_no_camera(
    small_bundle, name, compile_c, caplog
):
    caplog.set_level('INFO')
    subprocess.run([compile_c(C_DYING_GRABBER), f'{name}-ring'], input=b'b', check=True)
    source, reader = (
        open_source(f'shm://{name}-ring', MovieOptions()),
        RecordReader(f'shm://{name}'),
    )
    with serve_in_thread(small_bundle, source, [f'shm://{name}']):
        assert wait_until(reader, has_quality('no_camera', 'idle')).quality == 'no_camera'
        assert 'middle of a frame' in caplog.text and 'Ready' not in caplog.text
        subprocess.run([compile_c(C_DYING_GRABBER), f'{name}-ring'], input=b'', check=True)
        wait_until(reader, has_quality('idle'))


def test_released_c_reader_is_stale_before_the_service_starts(name, compile_c):
    source = """
    #define _POSIX_C_SOURCE 200809L
    #include <fcntl.h>
    #include <sys/mman.h>
    #include "mmpst_record.h"
    int main(int count, char **names) {
        static mmpst_reader reader;
        const void *memory = mmap(NULL, sizeof(mmpst_record), PROT_READ, MAP_SHARED,
                                  shm_open(names[count - 1], O_RDONLY, 0), 0);
        return mmpst_read(&reader, memory, 1) != MMPST_STALE;
    }
    """
    assert subprocess.run([compile_c(source), name]).returncode == 0


@pytest.mark.parametrize(
    ('options', 'cause'),
    [
        ('--fps 1e-12', '--fps is 1e-12'),
        ('--save-frames', 'set --record too'),
        ('--window 16', 'write X,Y'),
        ('--core 100000', '--core is 100000'),
        ('--shot-file {}/missing/shot', 'cannot be a --shot-file'),
        ('--sink file://{}/memory?offset=1000000000000', 'over 1 GiB'),
        ('--sink file://{}/memory?offset=80000000000000000000', 'not a valid address'),
    ],
)
def test_serve_refuses_invalid_options(
    options, cause, small_bundle, small_shot, name, run_cli_expect_error, tmp_path
):
    arguments = '--source', small_shot, '--sink', f'shm://{name}', *options.format(tmp_path).split()
    assert cause in run_cli_expect_error('serve', small_bundle, *arguments)
    assert not any(tmp_path.iterdir())


def test_sink_on_full_file_system_is_refused(
    small_bundle, small_shot, name, run_cli_expect_error, monkeypatch
):
    def fail_allocation(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, 'posix_fallocate', fail_allocation)
    options = '--source', small_shot, '--sink', f'shm://{name}'
    assert f'{name}: No space left' in run_cli_expect_error('serve', small_bundle, *options)


def test_overwritten_frame_is_dropped(shot, name):
    ring = FrameRing(f'{name}-ring', shot.camera, 500, slots=2)
    source = open_source(f'shm://{name}-ring', MovieOptions())
    source.connect()
    for later_frame_count, is_intact in ((1, True), (2, False)):
        with ring.slot(0, 1.0):
            pass
        assert source.poll_frame()
        for _ in range(later_frame_count):
            with ring.slot(1, 1.0):
                pass
        assert source.is_frame_intact() == is_intact
    with pytest.raises(InputError, match='another process'):
        FrameRing(f'{name}-ring', shot.camera, 500, slots=2)
    ring.close()


def test_serve_refuses_unsafe_settings(small_bundle, shot, name, run_cli_expect_error, tmp_path):
    live = 'serve', small_bundle, '--source', f'shm://{name}-ring', '--sink', f'shm://{name}'
    assert 'synthetic data' in run_cli_expect_error(*live)
    ring = FrameRing(f'{name}-ring', Camera(160, 90, 'BayerGB8', offset=(16, 0)), 500)
    assert 'offset 16,0' in run_cli_expect_error(*live, '--allow-synthetic-model')
    ring.close()
    (tmp_path / 'notes').write_text('text' * 50)
    for sink, cause in (
        (f'file://{tmp_path}/notes', 'other data'),
        ('tcp://x:1', 'not a valid address'),
    ):
        assert cause in run_cli_expect_error(
            'serve', small_bundle, '--source', shot.path, '--sink', sink
        )
    assert (tmp_path / 'notes').read_text() == 'text' * 50


@pytest.mark.parametrize('cause', ['mode 666', 'another user'])
def test_memory_that_other_users_can_write_is_refused(
    small_bundle, shot, name, run_cli_expect_error, cause
):
    path = get_segment_path(name)
    path.write_bytes(bytes(128))
    if cause == 'mode 666':
        path.chmod(0o666)
    elif os.geteuid() == 0:
        os.chown(path, 65534, 65534)
    else:
        pytest.skip('only root can create a file of another user')
    for sink in (f'shm://{name}', f'file://{path}'):
        options = '--source', shot.path, '--sink', sink
        assert cause in run_cli_expect_error('serve', small_bundle, *options)
    with pytest.raises(InputError, match=cause):
        FrameRing(name, shot.camera, 500)
    assert path.read_bytes() == bytes(128)


def test_ring_is_refused_without_total_store_order(shot, name, monkeypatch):
    monkeypatch.setattr('platform.machine', lambda: 'aarch64')
    with pytest.raises(InputError, match='needs x86-64'):
        FrameRing(name, shot.camera, 500)
    with pytest.raises(InputError, match='needs x86-64'):
        open_source(f'shm://{name}', MovieOptions())


C_GRABBER = """
#define _POSIX_C_SOURCE 200809L
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include "mmpst_record.h"
int main(int count, char **names) {
    const size_t frame_bytes = 256 * 256, size = mmpst_ring_compute_size(2, frame_bytes);
    mmpst_ring settings = {.slots = 2, .width = 256, .height = 256, .binning = 1,
                           .pixel_format = "Mono8", .period_ns = 1000};
    int file = shm_open(names[count - 1], O_RDWR | O_CREAT, 0644);
    if (ftruncate(file, (off_t)size)) return 1;
    mmpst_ring *ring = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    mmpst_ring_start(ring, &settings, 1);
    alarm(60);
    for (uint64_t number = 0;; number++) {
        mmpst_slot *slot = mmpst_ring_begin(ring, frame_bytes);
        slot->frame_number = number;
        memset(slot + 1, (int)(number % 251), frame_bytes);
        mmpst_ring_publish(ring, slot);
        /* Pauses of every length overwrite a frame at every stage of its use. */
        for (volatile uint64_t n = 0; n < number % 97 * 200; n++) continue;
    }
}
"""


def test_no_torn_frame_from_optimised_c_grabber(name, compile_c):
    source, counts = open_source(f'shm://{name}', MovieOptions()), Counter()
    deadline = time.monotonic() + 30
    with subprocess.Popen([compile_c(C_GRABBER), name]) as grabber:
        try:
            while not (path := get_segment_path(name)).exists() or not any(
                path.read_bytes()[56:64]
            ):
                assert time.monotonic() < deadline
            source.connect()
            while counts['intact'] < 2000 or counts['dropped'] < 50:
                assert time.monotonic() < deadline, counts
                if frame := source.poll_frame():
                    pixels = frame.pixels.copy()
                    is_intact = source.is_frame_intact()
                    assert not is_intact or (pixels == frame.number % 251).all()
                    counts['intact' if is_intact else 'dropped'] += 1
        finally:
            grabber.kill()
    assert source.camera == Camera(256, 256, 'Mono8')


@pytest.fixture
def open_emulator(monkeypatch, tmp_path):
    """Returns a source for pylon's emulator, which loads CAMERA's window and these settings."""
    monkeypatch.setenv('PYLON_CAMEMU', '1')
    from pypylon import pylon

    def open_camera(**settings):
        source = open_source('pylon://0815-0000', MovieOptions())
        source.connect()
        source.device.StopGrabbing()
        defaults = dict(Width=160, Height=90, PixelFormat='BayerGB8', ExposureTime=700.0)
        for node, value in (defaults | settings).items():
            getattr(source.device, node).Value = value
        pylon.FeaturePersistence.Save(str(tmp_path / 'camera.pfs'), source.device.GetNodeMap())
        source.disconnect()
        return open_source('pylon://0815-0000', MovieOptions(), tmp_path / 'camera.pfs')

    return open_camera


def test_pylon_emulator_reports_failures_and_reconnects(small_bundle, open_emulator, name, caplog):
    source, reader = open_emulator(), RecordReader(f'shm://{name}')
    source.connect()
    frame = wait_for_condition(source.poll_frame)
    assert (frame.exposure_ms, frame.pixels.shape) == (0.7, (90, 160))
    source.release_frame()
    *other_cores, core = sorted(os.sched_getaffinity(0))
    with serve_in_thread(small_bundle, source, [f'shm://{name}'], core=core) as thread:
        # The emulator shows a test pattern, which is no plasma.
        assert wait_until(reader, lambda r: r.shot == 1 and r.frame_number > 3).quality != 'good'
        source.device.ForceFailedBufferCount.Value = 1000
        source.device.ForceFailedBuffer.Execute()
        wait_until(reader, has_quality('no_camera'))
        assert re.search(r'\d+ frames have failed.*incompletely grabbed', caplog.text)
        earlier_threads = {item.id for item in psutil.Process().threads()}
        source.device.FirePnPCallback.Execute()
        wait_until(reader, lambda r: r.quality not in ('no_camera', 'idle', 'stale'))
        new_threads = {item.id for item in psutil.Process().threads()} - earlier_threads
        assert os.sched_getaffinity(thread.native_id) == {core}
        assert {frozenset(os.sched_getaffinity(item)) for item in new_threads} == {
            frozenset(other_cores or [core])
        }


def test_pylon_settings_are_checked(small_bundle, open_emulator, monkeypatch):
    bundle = Bundle(small_bundle)
    with pytest.raises(InputError, match='GainAuto is Continuous'):
        (source := open_emulator(GainAuto='Continuous')).connect()
    source.disconnect()
    (source := open_emulator(ReverseX=True, OffsetX=16, TriggerMode='On')).connect()
    assert source.period_s == 0
    with pytest.raises(InputError, match='set `window` 16,0,1'):
        source.check_compatible(bundle, 'camera', None)
    source.check_compatible(bundle, 'camera', Window.parse('16, 0'))
    source.disconnect()

    source = open_source('pylon://0815-0000', MovieOptions())
    source.connect()
    with pytest.raises(InputError, match='frames are 1024x1040:Mono8'):
        source.check_compatible(bundle, 'camera', None)
    read_setting = source._read_setting
    for node, cause in dict(ReverseY='ReverseY is on', SequenceEnable='is variable').items():
        monkeypatch.setattr(
            source, '_read_setting', lambda *n, node=node, **k: node in n or read_setting(*n, **k)
        )
        source.disconnect()
        with pytest.raises(InputError, match=cause):
            source.connect()
    source.disconnect()


@pytest.mark.parametrize(
    ('is_gige', 'block_ids', 'expected'),
    [
        (True, [65534, 65535, 1, 3], [65534, 65535, 65536, 65538]),
        (True, [65535, 65536, 65537], [65535, 65536, 65537]),
        (True, [0, 0, 0], [1, 2, 3]),
        (True, [7, 7, 5], [7, 7, 5]),
        (False, [0, 1, 2**64 - 1, 3], [0, 1, 2, 3]),
    ],
)
def test_block_ids_become_frame_numbers(is_gige, block_ids, expected):
    from mmpst.realtime.serve.pylon import BlockIdUnwrapper

    unwrapper = BlockIdUnwrapper(is_gige)
    assert [unwrapper.get_frame_number(block_id, 0) for block_id in block_ids] == expected


def test_no_torn_record_with_killed_writers():
    report = run_soak(100_000, 5)
    assert report.has_passed and len(report.results) == 2
    assert all(r.written_count >= 100_000 and r.read_count >= 5 for r in report.results)
