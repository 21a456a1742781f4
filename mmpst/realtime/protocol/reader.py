"""The control system's reader: the newest record, and whether it is fresh and live.

`mmpst_poll` in mmpst_record.h implements the same algorithm.
"""

import contextlib
import time

from mmpst.errors import InputError
from mmpst.realtime.checks import Quality
from mmpst.realtime.protocol.addresses import MemoryAddress, parse_address
from mmpst.realtime.protocol.boundary_record import BOUNDARY_FORMAT, BoundaryRecord
from mmpst.realtime.protocol.memory_map import MemoryMappedFile, TruncatedFileError
from mmpst.realtime.protocol.record import REPLAYED, SHAPE_FORMAT, Record, RecordFormat

STALE_PERIODS = 2.5
_REOPEN_INTERVAL_NS = 20_000_000
# The clocks of writer and reader may drift apart by one part in this many.
_CLOCK_DRIFT_DIVISOR = 4096


class RecordWatcher[R: (Record, BoundaryRecord) = Record]:
    """Judges freshness by the reader's clock, since the writer may be on another machine."""

    def __init__(self, allow_replay: bool = False, record_type: type[R] = Record) -> None:  # type: ignore[assignment]
        self._allow_replay = allow_replay
        self._record_type: type[R] = record_type
        self._data: bytes | None = None
        self._record: R = record_type()
        self._stale_record: R = self._record
        self._last_poll_ns = self._expiry_ns = 0
        # The smallest observed reader's time minus writer's time, and when it was last updated.
        self._clock_offset_ns: int | None = None
        self._clock_offset_time_ns = 0

    def update(self, data: bytes, now_ns: int) -> R:
        """The last intact record, as 'stale' from 2.5 of its periods after it was written."""
        if data == self._data:
            self._last_poll_ns = now_ns
        elif (record := self._record_type.unpack(data)) and not self._is_out_of_order(record):
            self._accept_record(record, now_ns)
            self._data, self._last_poll_ns = data, now_ns
        return self._record if now_ns < self._expiry_ns else self._stale_record

    def _is_out_of_order(self, record: R) -> bool:
        return record.run_id == self._record.run_id and record.counter <= self._record.counter

    def _accept_record(self, record: R, now_ns: int) -> None:
        missed_count = record.counter - self._record.counter - 1
        if record.run_id != self._record.run_id:
            missed_count, self._clock_offset_ns = 0, None
        # It was written after the last poll and after the missed records. That bound is loose
        # where frames were dropped, so the record's timestamps give a second estimate.
        written_ns = max(
            min(now_ns, self._last_poll_ns + missed_count * record.period_ns),
            self._estimate_write_time(record, now_ns),
        )
        # The first record may be from a writer that died long ago.
        if self._data is not None:
            self._expiry_ns = written_ns + int(STALE_PERIODS * record.period_ns)
        if record.quality is Quality.GOOD and record.flags & REPLAYED and not self._allow_replay:
            record = record._replace(quality=Quality.REPLAY)
        self._record, self._stale_record = record, record._replace(quality=Quality.STALE)

    def _estimate_write_time(self, record: R, now_ns: int) -> int:
        """By the reader's clock, relative to the freshest earlier record; 0 if unknown."""
        if record.quality is Quality.LATE:  # Its timestamp may be from another clock.
            return 0
        offset_ns = now_ns - record.capture_ns - record.age_ns
        previous_ns, self._clock_offset_ns = self._clock_offset_ns, offset_ns
        elapsed_ns, self._clock_offset_time_ns = now_ns - self._clock_offset_time_ns, now_ns
        if previous_ns is None:
            return 0
        delay_ns = offset_ns - previous_ns - elapsed_ns // _CLOCK_DRIFT_DIVISOR
        if delay_ns < -record.period_ns:  # All earlier records were old when they were read.
            return 0
        self._clock_offset_ns = offset_ns - max(delay_ns, 0)
        return now_ns - max(delay_ns, 0)


class SinkInput:
    """The newest bytes at a sink's address: at most `size` of them, unchecked."""

    def __init__(self, url: str, size: int) -> None:
        self.address, self._size = parse_address(url), size
        self._mapping: MemoryMappedFile | None = None
        self._socket, self._datagram, self._next_reopen_ns = None, b'', 0
        if not isinstance(self.address, MemoryAddress):
            self._socket = self.address.open_socket()
            try:
                self._socket.bind(self.address.endpoint)
            except OSError as error:
                self._socket.close()
                raise InputError(
                    f'{url}: cannot listen there ({error.strerror}); give an address of this '
                    'computer that no other reader uses.'
                ) from None

    def read_bytes(self) -> bytes:
        if self._socket is None:
            return self._mapping.read_bytes(0, self._size) if self._mapping else b''
        with contextlib.suppress(OSError):  # Raised when the receive queue is empty.
            while True:
                self._datagram = self._socket.recv(self._size + 1)
        return self._datagram

    def reopen_file(self, now_ns: int) -> None:
        """Call it while the records are stale: the file may be new. It limits its own rate."""
        if not isinstance(self.address, MemoryAddress) or now_ns < self._next_reopen_ns:
            return
        self._next_reopen_ns = now_ns + _REOPEN_INTERVAL_NS
        if self._mapping and not self._mapping.is_current():
            self.close()
        if not self._mapping:
            with contextlib.suppress(FileNotFoundError, TruncatedFileError):
                self._mapping = MemoryMappedFile(self.address.path, self._size, self.address.offset)

    def close(self) -> None:
        for resource in (self._mapping, self._socket):
            if resource is not None:
                resource.close()
        self._mapping = None


class _SinkReader[R: (Record, BoundaryRecord)]:
    """Passes the newest bytes at an address to a RecordWatcher."""

    _record_type: type[R]
    _format: RecordFormat

    def __init__(self, address: str, allow_replay: bool = False) -> None:
        self._input = SinkInput(address, self._format.size)
        self._watcher: RecordWatcher[R] = RecordWatcher(allow_replay, self._record_type)

    def read(self) -> R:
        """Never blocks. Use the values only if `quality` is 'good'."""
        now_ns = time.perf_counter_ns()
        record = self._watcher.update(self._input.read_bytes(), now_ns)
        if record.quality is Quality.STALE:
            self._input.reopen_file(now_ns)
        return record

    def close(self) -> None:
        self._input.close()


class RecordReader(_SinkReader[Record]):
    """Reads the records of `mmpst serve --sink`. The service may start later, or restart.

    It never writes to shared memory, nor removes it.

    Args:
        address: The service's sink. For udp://HOST:PORT, the reader listens on that address.
        allow_replay: Report records of a replayed movie as 'good', and not as 'replay'. Set it
            only in a test with no real plasma.
    """

    _record_type, _format = Record, SHAPE_FORMAT


class BoundaryRecordReader(_SinkReader[BoundaryRecord]):
    """Reads the records of `mmpst serve --boundary-sink`, with `RecordReader`'s arguments."""

    _record_type, _format = BoundaryRecord, BOUNDARY_FORMAT
