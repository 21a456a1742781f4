import math
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mmpst.realtime
from mmpst.realtime import BoundaryRecord, Quality, Record, Shape
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.protocol.publisher import Publisher
from mmpst.realtime.protocol.reader import RecordWatcher
from mmpst.realtime.protocol.record import QUALITIES
from mmpst.weights import DEMO_BUNDLE

PERIOD = 500_000
SHAPE = Shape(
    1.75, 0.125, 0.5, 1.5, 0.25, 0.375, (0.004, 0.008, 0.004, 0.1, 0.1, 0.1), Quality.GOOD
)


def pack_record(counter, run_id=7):
    return Record(Quality.GOOD, counter, run_id, period_ns=PERIOD).pack()


def test_record_layout_matches_manual():
    data = Record(Quality.LATE, *range(1, 8), SHAPE[:6], (0.5,) * 6, 8, 9, 1).pack()
    assert data[:8] == b'MPST\x01\x00\x08\x00'
    assert struct.unpack('<7Q12f4I', data[8:]) == (
        *(*range(1, 8), *SHAPE[:6], *[0.5] * 6),
        *(8, 9, 1, zlib.crc32(data[:124])),
    )


def test_manual_header_and_marte2_match_code(checkout):
    header = (Path(mmpst.realtime.__file__).parent / 'mmpst_record.h').read_text()
    names = header.partition('enum mmpst_quality {')[2].partition('}')[0].split(',')
    assert [name.strip() for name in names] == [f'MMPST_{q.name}' for q in QUALITIES]
    manual = (checkout / 'docs/control_system.md').read_text()
    assert all(f'| {code} | `{quality}` |' in manual for code, quality in enumerate(QUALITIES))
    signals = [x for x in (checkout / 'docs/marte2.cfg').read_text().splitlines() if 'Type =' in x]
    codes = dict(uint16='H', uint32='I', uint64='Q', float32='f')
    layout = ''.join(
        codes[x.split('Type = ')[1].split()[0]] * (6 if 'Elements = 6' in x else 1) for x in signals
    )
    assert layout == 'IHH' + 7 * 'Q' + 12 * 'f' + 4 * 'I'


@given(st.integers(1, 127))
def test_torn_record_is_rejected(split_index):
    torn = pack_record(1)[:split_index] + pack_record(2**40, 9)[split_index:]
    assert Record.unpack(torn) is None or torn in (pack_record(1), pack_record(2**40, 9))


# Each poll: the time in periods, the memory, and whether it must read as good.
SCENARIOS = {
    'zeroed memory': [(0, bytes(128), False), (1, bytes(128), False)],
    'left by a dead service': [(0, pack_record(5), False), (0.1, pack_record(5), False)],
    'a stall': [
        (0, pack_record(1), False),
        (0.2, pack_record(2), True),
        (2.4, pack_record(2), True),
        (2.6, pack_record(2), False),
    ],
    'a torn write': [
        (0, pack_record(1), False),
        (0.2, pack_record(2), True),
        (1, b'x' * 128, True),
        (3, b'x' * 128, False),
    ],
    'a slow reader': [(0, pack_record(1), False), (20, pack_record(21), True)],
    'writer died between polls': [(0, pack_record(1), False), (20, pack_record(9), False)],
    'a restart': [
        (0, pack_record(90), False),
        (50, pack_record(90), False),
        (50.2, pack_record(1, 8), True),
    ],
    'out-of-order datagram': [
        (0, pack_record(4), False),
        (9, pack_record(4), False),
        (9.2, pack_record(3), False),
    ],
}
C_WATCHER = """
#include <stdio.h>
#include "mmpst_record.h"
int main(int argument_count, char **arguments) {
    READER reader;
    uint64_t poll[1 + sizeof reader.record / 8];
    memset(&reader, 0, sizeof reader);
    reader.allow_replay = argument_count > 1 && arguments[1];
    if (sizeof(mmpst_ring) != 128 || sizeof(mmpst_slot) != 64) return 1;
    while (fread(poll, sizeof poll, 1, stdin)) printf("%d ", READ(&reader, poll + 1, poll[0]));
}
"""
C_MACROS = {
    Record: '#define READER mmpst_reader\n#define READ mmpst_read',
    BoundaryRecord: '#define READER mmpst_boundary_reader\n#define READ mmpst_read_boundary',
}


def convert_to_boundary_record(data):
    """Invalid bytes stay invalid."""
    if Record.unpack(data) is None:
        return data.ljust(1448, b'\0')
    body = b'MPSB' + data[4:124] + bytes(1320)
    return body + struct.pack('<I', zlib.crc32(body))


@pytest.fixture(params=[Record, BoundaryRecord])
def record_type(request):
    return request.param


@pytest.fixture(params=['python', 'c'])
def read_qualities(request, record_type, compile_c):
    """Returns what one reader reports at each (time in ns, memory)."""

    def read(polls, allow_replay=False, convert=True):
        if convert and record_type is BoundaryRecord:
            polls = [(now_ns, convert_to_boundary_record(data)) for now_ns, data in polls]
        if request.param == 'python':
            watcher = RecordWatcher(allow_replay, record_type)
            return [watcher.update(data, now_ns).quality for now_ns, data in polls]
        program = compile_c(C_MACROS[record_type] + C_WATCHER)
        command = [program, *(['allow'] if allow_replay else [])]
        stream = b''.join(struct.pack('<Q', now_ns) + data for now_ns, data in polls)
        output = subprocess.run(command, input=stream, capture_output=True, check=True).stdout
        return [QUALITIES[int(code)] for code in output.split()]

    return read


def test_reader_rejects_other_record_type(read_qualities, record_type):
    records = [pack_record(counter) for counter in (1, 2, 3)]
    if record_type is Record:
        records = [convert_to_boundary_record(data)[:128] for data in records]
    else:
        records = [data.ljust(1448, b'\0') for data in records]
    # With a valid checksum, only the magic number tells the types apart.
    records += [data[:-4] + struct.pack('<I', zlib.crc32(data[:-4])) for data in records]
    polls = [((100 + index) * PERIOD, data) for index, data in enumerate(records)]
    assert read_qualities(polls, convert=False) == ['stale'] * 6


def test_reader_rejects_any_corrupted_byte(read_qualities, record_type):
    first, second = pack_record(1), pack_record(2)
    if record_type is BoundaryRecord:
        first, second = map(convert_to_boundary_record, (first, second))
    corrupted = [second[:i] + bytes([byte ^ 1]) + second[i + 1 :] for i, byte in enumerate(second)]
    polls = [(100 * PERIOD + index, data) for index, data in enumerate([first, *corrupted, second])]
    assert read_qualities(polls, convert=False) == ['stale'] * (1 + len(corrupted)) + ['good']


def simulate_polls(write_times_ns, poll_times_ns, writer_clock=lambda time_ns: time_ns + 10**15):
    """The memory at each poll, with the writer's timestamps on a clock of its own."""
    polls = []
    for now_ns in poll_times_ns:
        count = int(np.searchsorted(write_times_ns, now_ns, 'right'))
        capture_ns = writer_clock(int(write_times_ns[count - 1])) - 1000
        record = Record(Quality.GOOD, count, 7, 0, 0, capture_ns, 1000, PERIOD)
        polls.append((int(now_ns), record.pack()))
    return polls


@pytest.mark.parametrize('clock_rate', [1, 1.0001, 0.9999])
def test_slow_reader_with_dropped_frames(read_qualities, clock_rate):
    """Every fourth frame is dropped, and the writer dies between two polls."""
    frame_numbers = np.flatnonzero(np.arange(60_010) % 4 != 3)
    poll_times_ns = 10**9 + (np.arange(1, 3_910) * 15.37 * PERIOD).astype(int)
    write_times_ns = 10**9 + frame_numbers * PERIOD
    polls = simulate_polls(write_times_ns, poll_times_ns, lambda ns: int(ns * clock_rate) + 10**15)
    qualities = np.array(read_qualities(polls))
    is_alive = poll_times_ns < write_times_ns[-1]
    assert set(qualities[is_alive][5:]) == {'good'}
    assert set(qualities[poll_times_ns > write_times_ns[-1] + 3.5 * PERIOD]) == {'stale'}


def test_old_record_is_never_good(read_qualities):
    rng = np.random.default_rng(0)
    for _ in range(20):
        steps = rng.choice([1, 1, 1, 2, 40], 3_000)  # Dropped frames, and a writer that stalls.
        write_times_ns = 10**9 + steps.cumsum() * PERIOD
        first_polls_ns = write_times_ns[:3] + 1
        later_polls_ns = first_polls_ns[-1] + rng.integers(1, 30 * PERIOD, 200).cumsum()
        poll_times_ns = np.concatenate([first_polls_ns, later_polls_ns])
        is_good = np.array(read_qualities(simulate_polls(write_times_ns, poll_times_ns))) == 'good'
        newest = np.searchsorted(write_times_ns, poll_times_ns, 'right') - 1
        ages = (poll_times_ns - write_times_ns[newest]) / PERIOD
        assert ages[is_good].max() < 3  # 2.5 periods, plus the allowance for clock drift.
        assert is_good[2:][ages[2:] < 2.4].all()


def test_first_poll_of_stalled_writer_is_no_time_reference(read_qualities):
    write_times_ns = np.array([1, 10_000, 10_001]) * PERIOD
    polls = simulate_polls(write_times_ns, np.array([9_999, 10_060]) * PERIOD)
    assert read_qualities(polls) == ['stale', 'stale']


@pytest.mark.parametrize(('allow_replay', 'expected'), [(False, 'replay'), (True, 'good')])
def test_replayed_record_is_good_only_on_request(read_qualities, allow_replay, expected):
    records = [Record(Quality.GOOD, n, 7, period_ns=PERIOD, flags=2).pack() for n in (1, 2)]
    polls = [(100 * PERIOD, records[0]), (101 * PERIOD, records[1]), (110 * PERIOD, records[1])]
    assert read_qualities(polls, allow_replay) == ['stale', expected, 'stale']


@pytest.mark.parametrize('scenario', SCENARIOS)
def test_reader_freshness(scenario, read_qualities):
    polls = [(int((100 + periods) * PERIOD), data) for periods, data, _ in SCENARIOS[scenario]]
    expected = [is_good for *_, is_good in SCENARIOS[scenario]]
    assert [quality == 'good' for quality in read_qualities(polls)] == expected


@pytest.mark.parametrize(
    ('shape', 'age_ms', 'settings', 'quality'),
    [
        (SHAPE, 0.9, {}, 'good'),
        (SHAPE, 1.1, {}, 'late'),
        (SHAPE, -5, {}, 'late'),
        (SHAPE, 0.4, dict(deadline_ms=0.3), 'late'),
        (SHAPE, 0.2, dict(max_sigma_cm=0.9), 'good'),
        (SHAPE, 0.2, dict(max_sigma_cm=0.7), 'too_uncertain'),
        (SHAPE._replace(Z=math.nan, quality=Quality.TOO_UNCERTAIN), 0.2, {}, 'too_uncertain'),
        (SHAPE._replace(sigma=(math.inf,) * 6, quality=Quality.SATURATED), 0.2, {}, 'saturated'),
    ],
)
def test_publisher_applies_limits_and_keeps_values_finite(shape, age_ms, settings, quality):
    records, bundle = [], Bundle(DEMO_BUNDLE)
    publisher = Publisher(bundle, [records.append], **settings)
    publisher.begin_shot(10)
    publisher.publish_prediction(shape, 13, 10**9, 10**9 + int(age_ms * 1e6), PERIOD)
    record = Record.unpack(records[0])
    assert (record.quality, record.skipped, record.flags) == (quality, 2, 1)
    assert f'{record.bundle_id:016x}' == bundle.id
    assert np.isfinite([record.values, record.sigma]).all()
