"""`mmpst benchmark soak`: writers of both records are killed at full speed, under a reader."""

import itertools
import multiprocessing
import os
import struct
import time
from contextlib import ExitStack, closing
from multiprocessing.process import BaseProcess
from typing import Any

import msgspec

from mmpst.errors import InputError
from mmpst.realtime import BoundaryRecord, Quality, Record
from mmpst.realtime.protocol.boundary_record import BOUNDARY_FORMAT, GAP_NAMES_SIZE
from mmpst.realtime.protocol.memory_map import get_segment_path
from mmpst.realtime.protocol.reader import STALE_PERIODS, RecordWatcher, SinkInput
from mmpst.realtime.protocol.record import (
    HEADER_SIZE,
    SHAPE_FORMAT,
    VALUE_COUNT,
    append_checksum,
)
from mmpst.realtime.serve.sinks import Sinks

_PERIOD_NS = 2_000_000
_PATTERN_MODULUS = 4096
# Without the header, the two counts, the gap names and the checksum.
_LENGTH_COUNT = (BOUNDARY_FORMAT.size - HEADER_SIZE - 4 - GAP_NAMES_SIZE - 4) // 4


class RecordSoakResult(msgspec.Struct):
    name: str
    written_count: int = 0
    read_count: int = 0
    """The distinct records that the reader accepted."""
    rejected_count: int = 0
    """Reads that overlapped a write, and failed the checksum."""
    torn_count: int = 0
    """Accepted records whose fields are of different writes. It must be 0."""
    stale_count: int = 0
    """The kills after which the reader reported 'stale'. It must be all."""


class SoakReport(msgspec.Struct):
    kill_count: int
    results: list[RecordSoakResult]

    @property
    def has_passed(self) -> bool:
        return all(not r.torn_count and r.stale_count == self.kill_count for r in self.results)

    def __str__(self) -> str:
        return '\n'.join(
            f'{r.name}: {r.written_count} written, {r.read_count} read, {r.rejected_count} torn '
            f'copies rejected, {r.torn_count} accepted; stale after {r.stale_count} of '
            f'{self.kill_count} kills.'
            for r in self.results
        )


def _write_records(url: str, boundary_url: str, run_id: int) -> None:
    """Every number in a record follows from its counter, so a mix of two records is detectable."""
    sinks = Sinks([url], [boundary_url], ExitStack())
    (write,), (write_boundary,) = sinks.writers, sinks.boundary_writers
    for counter in itertools.count(1):
        pattern = counter % _PATTERN_MODULUS
        values, now_ns = (float(pattern),) * VALUE_COUNT, time.perf_counter_ns()
        header = counter, run_id, counter, counter, now_ns, 0, _PERIOD_NS
        data = Record(Quality.GOOD, *header, values, values, pattern, pattern).pack()
        write(data)
        body = bytes(4) + struct.pack('<f', pattern) * _LENGTH_COUNT + bytes(GAP_NAMES_SIZE)
        write_boundary(append_checksum(BOUNDARY_FORMAT.magic + data[4:HEADER_SIZE] + body))


class _CheckingReader:
    def __init__(self, sink_input: SinkInput, record_type: Any, name: str) -> None:
        self._input = sink_input
        self._watcher: RecordWatcher[Any] = RecordWatcher(record_type=record_type)
        self.record: Record | BoundaryRecord = record_type()
        self.result = RecordSoakResult(name)

    def poll_record(self) -> None:
        now_ns, data, previous = time.perf_counter_ns(), self._input.read_bytes(), self.record
        self.result.rejected_count += any(data[:4]) and append_checksum(data[:-4]) != data
        record = self.record = self._watcher.update(data, now_ns)
        if not data:
            self._input.reopen_file(now_ns)
        if (record.run_id, record.counter) != (previous.run_id, previous.counter):
            numbers = {*record.values, *record.sigma, record.shot, record.skipped}
            if isinstance(record, BoundaryRecord):
                numbers |= {*record.boundary.ravel().tolist(), *record.boundary_sigma.tolist()}
            is_intact = numbers == {record.counter % _PATTERN_MODULUS}
            is_intact &= record.bundle_id == record.frame_number == record.counter
            self.result.read_count += 1
            self.result.torn_count += not is_intact


def run_soak(record_count: int = 10_000_000, kill_count: int = 100) -> SoakReport:
    """Each writer is killed once it has written its share of `record_count`, of both records."""
    if not 1 <= kill_count <= record_count:
        raise InputError(f'`kill_count` is {kill_count}; give 1 to `record_count`.')
    context: Any = multiprocessing.get_context('forkserver' if os.name == 'posix' else 'spawn')
    context.set_forkserver_preload([__name__])
    urls, readers = [], []
    with ExitStack() as resources:
        for record_type, layout in ((Record, SHAPE_FORMAT), (BoundaryRecord, BOUNDARY_FORMAT)):
            name = f'mmpst-soak-{os.getpid()}-{layout.size}'
            resources.callback(get_segment_path(name).unlink, missing_ok=True)
            urls.append(f'shm://{name}')
            sink_input = resources.enter_context(closing(SinkInput(urls[-1], layout.size)))
            readers.append(_CheckingReader(sink_input, record_type, layout.name))
        for run_id in range(1, kill_count + 1):
            writer = context.Process(target=_write_records, args=(*urls, run_id))
            writer.start()
            try:
                _read_until(readers, writer, run_id, record_count / kill_count)
            finally:
                writer.kill()
                writer.join()
            for reader in readers:
                reader.poll_record()
            time.sleep(STALE_PERIODS * _PERIOD_NS / 1e9)
            for reader in readers:
                reader.poll_record()
                reader.result.stale_count += reader.record.quality is Quality.STALE
                reader.result.written_count += reader.record.counter
    return SoakReport(kill_count, [reader.result for reader in readers])


def _read_until(
    readers: list[_CheckingReader], writer: BaseProcess, run_id: int, count: float
) -> None:
    while any(r.record.run_id != run_id or r.record.counter < count for r in readers):
        for reader in readers:
            reader.poll_record()
        if readers[0].record.quality is Quality.STALE and not writer.is_alive():
            raise InputError('the writer of the soak has failed; see its message above.')
