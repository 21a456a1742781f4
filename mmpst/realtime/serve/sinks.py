"""The sinks that records are written to."""

import functools
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from mmpst.errors import InputError
from mmpst.files import compute_short_hash
from mmpst.realtime.protocol.addresses import MemoryAddress, UdpAddress, parse_address
from mmpst.realtime.protocol.boundary_record import BOUNDARY_FORMAT
from mmpst.realtime.protocol.memory_map import FileLockedError, MemoryMappedFile, get_segment_path
from mmpst.realtime.protocol.publisher import RecordWriter
from mmpst.realtime.protocol.record import SHAPE_FORMAT, RecordFormat
from mmpst.realtime.serve.messages import ConditionLog, logger

_MAX_NEW_FILE_BYTES = 2**30


class _Sink(NamedTuple):
    url: str
    address: MemoryAddress | UdpAddress
    record_format: RecordFormat


class Sinks:
    """Opens each address as its only writer on this machine, until `resources` closes.

    A writer never raises: a failed sink must not stop the others, and its readers report 'stale'.

    Attributes:
        writers: One for each of `urls`, as `boundary_writers` has for `boundary_urls`.
    """

    def __init__(
        self, urls: Sequence[str], boundary_urls: Sequence[str], resources: ExitStack
    ) -> None:
        sinks = [_parse_sink(url, SHAPE_FORMAT) for url in urls]
        sinks += [_parse_sink(url, BOUNDARY_FORMAT) for url in boundary_urls]
        for first, second in combinations(sinks, 2):
            _check_disjoint(first, second)
        self._outputs: list[_FileOutput | _UdpOutput] = []
        # A file has one lock, so all sinks in it share one mapping.
        sinks_by_file: dict[Path, list[_Sink]] = {}
        writers: dict[_Sink, RecordWriter] = {}
        for sink in sinks:
            if isinstance(sink.address, MemoryAddress):
                sinks_by_file.setdefault(sink.address.path, []).append(sink)
            else:
                self._outputs.append(udp := _UdpOutput(sink.url, sink.address, resources))
                writers[sink] = udp.write_record
        for path, file_sinks in sinks_by_file.items():
            self._outputs.append(file := _FileOutput(path, file_sinks, resources))
            writers |= {sink: file.build_writer(sink) for sink in file_sinks}
        ordered_writers = [writers[sink] for sink in sinks]
        self.writers = ordered_writers[: len(urls)]
        self.boundary_writers = ordered_writers[len(urls) :]

    def check_health(self) -> None:
        """Creates removed files again, and logs each sink's failure and recovery."""
        for output in self._outputs:
            output.check_health()


def _parse_sink(url: str, record_format: RecordFormat) -> _Sink:
    return _Sink(url, parse_address(url), record_format)


def _get_byte_range(sink: _Sink) -> range:
    assert isinstance(sink.address, MemoryAddress)
    return range(sink.address.offset, sink.address.offset + sink.record_format.size)


def _check_disjoint(first: _Sink, second: _Sink) -> None:
    if isinstance(first.address, MemoryAddress) and isinstance(second.address, MemoryAddress):
        ranges = _get_byte_range(first), _get_byte_range(second)
        is_same_file = first.address.path.resolve() == second.address.path.resolve()
        overlaps = is_same_file and max(r.start for r in ranges) < min(r.stop for r in ranges)
    else:
        overlaps = first.address == second.address
    if overlaps:
        raise InputError(
            f'{second.url}: its {second.record_format.name} would overwrite the '
            f'{first.record_format.name} at {first.url}; give each sink its own address.'
        )


class _Output:
    def __init__(self, name: object) -> None:
        self._error: Exception | None = None
        self._condition = ConditionLog(name, 'records cannot be written', 'works again')

    def check_health(self) -> None:
        error, self._error = self._error, None
        self._condition.update((getattr(error, 'strerror', '') or str(error)) if error else None)


class _FileOutput(_Output):
    def __init__(self, path: Path, sinks: list[_Sink], resources: ExitStack) -> None:
        super().__init__(path)
        self._path, self._sinks = path, sinks
        ranges = [_get_byte_range(sink) for sink in sinks]
        self._range = range(min(r.start for r in ranges), max(r.stop for r in ranges))
        if self._range.stop > _MAX_NEW_FILE_BYTES and not path.exists():
            raise InputError(
                f'{path}: does not exist, and offset {self._range.start} would make it over 1 GiB; '
                'correct the path or the offset.'
            )
        self._mapping = self._open_mapping()
        resources.callback(lambda: self._mapping.close())

    def _get_start(self, sink: _Sink) -> int:
        return _get_byte_range(sink).start - self._range.start

    def _open_mapping(self) -> MemoryMappedFile:
        mapping = MemoryMappedFile(self._path, len(self._range), self._range.start, write=True)
        for sink in self._sinks if mapping.is_regular_file else ():
            content = mapping.read_bytes(self._get_start(sink), sink.record_format.size)
            if any(content) and not content.startswith(sink.record_format.magic):
                mapping.close()
                raise InputError(
                    f'{self._path}: holds other data than a {sink.record_format.name}, which '
                    'would be lost; name a new file.'
                )
        return mapping

    def build_writer(self, sink: _Sink) -> RecordWriter:
        return functools.partial(self._write_record, self._get_start(sink))

    def _write_record(self, start: int, data: bytes) -> None:
        try:
            self._mapping.write_bytes(start, data)
        except OSError as error:
            self._error = error

    def check_health(self) -> None:
        if not self._mapping.is_current():
            try:
                if not self._mapping.is_regular_file:
                    self._path.stat()  # A missing device must not be replaced by a regular file.
                mapping = self._open_mapping()
            except (OSError, InputError) as error:
                self._error = error
            else:
                self._mapping.close()
                self._mapping = mapping
                logger.warning('%s: was removed, and has been created again.', self._path)
        super().check_health()


class _UdpOutput(_Output):
    def __init__(self, url: str, address: UdpAddress, resources: ExitStack) -> None:
        super().__init__(url)
        self._endpoint = address.endpoint
        lock_path = get_segment_path(f'mmpst-udp-{compute_short_hash(address.endpoint)}')
        try:
            resources.callback(MemoryMappedFile(lock_path, 1, write=True).close)
        except FileLockedError:
            raise InputError(f'{url}: another service is sending there; stop it first.') from None
        self._socket = resources.enter_context(address.open_socket())
        try:
            with address.open_socket() as probe:
                probe.connect(address.endpoint)  # Looks up a route, and sends nothing.
        except OSError as error:
            raise InputError(
                f'{url}: {error.strerror}; check the address and the network.'
            ) from None

    def write_record(self, data: bytes) -> None:
        try:
            self._socket.sendto(data, self._endpoint)
        except OSError as error:
            self._error = error
