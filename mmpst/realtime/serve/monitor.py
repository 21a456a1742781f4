"""`mmpst monitor`: a live view of a sink, for an operator."""

import contextlib
import math
import statistics
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from mmpst.errors import InputError
from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.realtime.checks import GOOD, Quality
from mmpst.realtime.protocol.addresses import MemoryAddress
from mmpst.realtime.protocol.boundary_record import BOUNDARY_FORMAT, BoundaryRecord
from mmpst.realtime.protocol.reader import RecordWatcher, SinkInput
from mmpst.realtime.protocol.record import (
    MACHINE_SHOT,
    REPLAYED,
    SHAPE_FORMAT,
    STATUS_QUALITIES,
    SYNTHETIC_MODEL,
    Record,
)
from mmpst.realtime.quality_causes import QUALITY_CAUSES

_STYLES = {GOOD: 'green', Quality.REPLAY: 'cyan', Quality.IDLE: 'blue', Quality.NO_PLASMA: 'blue'}
_POLL_INTERVAL_S = 0.002
_TERMINAL_INTERVAL_S, _LOG_INTERVAL_S = 0.1, 1.0
_WINDOW_NS = 10**9
type AnyRecord = Record | BoundaryRecord


class MonitorState:
    """The newest record, and statistics of the records that were sampled in the last second."""

    def __init__(self) -> None:
        self._record: AnyRecord = Record()
        self._samples: deque[AnyRecord] = deque()
        self._last_flag: tuple[Quality, int] | None = None
        self._now_ns = 0

    def update(self, record: AnyRecord, now_ns: int) -> None:
        samples, previous = self._samples, self._record
        self._record, self._now_ns = record, now_ns
        if record.run_id != previous.run_id or record.quality in STATUS_QUALITIES:
            samples.clear()
        if record.quality in STATUS_QUALITIES or (samples and record.counter == previous.counter):
            return
        samples.append(record)
        while len(samples) > 2 and not 0 < record.capture_ns - samples[0].capture_ns <= _WINDOW_NS:
            samples.popleft()
        if record.quality not in _STYLES:
            self._last_flag = record.quality, now_ns

    def render_view(self, address: str) -> Group:
        record = self._record
        style = f'bold {_STYLES.get(record.quality, "red")}'
        lines = [
            Text(_escape_text(address), 'bold'),
            Text.assemble((record.quality.upper(), style), f': {QUALITY_CAUSES[record.quality]}'),
            *map(Text, self._describe_status()),
        ]
        return Group(*lines, _build_value_table(record)) if self._samples else Group(*lines)

    def _describe_status(self) -> Iterator[str]:
        record, samples = self._record, self._samples
        if not record.counter:
            return
        notes = {SYNTHETIC_MODEL: ', SYNTHETIC model', REPLAYED: ', REPLAY'}
        suffix = ''.join(note for bit, note in notes.items() if record.flags & bit)
        origin = 'Machine shot' if record.flags & MACHINE_SHOT else "This run's shot"
        shot = f'{origin} {record.shot}' if record.shot else 'Between shots'
        yield f'{shot}, frame {record.frame_number}, {record.skipped} skipped'
        yield f'Bundle {record.bundle_id:016x}{suffix}'
        if samples:
            span_ns = samples[-1].capture_ns - samples[0].capture_ns
            count = samples[-1].counter - samples[0].counter
            rate = f'{count / span_ns * 1e9:.1f}' if span_ns > 0 else '-'
            yield f'Rate {rate} of {1e9 / max(record.period_ns, 1):.1f} frames/s'
            ages_ms = [sample.age_ns / 1e6 for sample in samples]
            yield f'Latency {statistics.median(ages_ms):.3f} ms, at most {max(ages_ms):.3f}'
        if self._last_flag:
            quality, flag_ns = self._last_flag
            elapsed_s = (self._now_ns - flag_ns) / 1e9
            yield f'Last flag {elapsed_s:.0f} s ago: {quality}, {QUALITY_CAUSES[quality]}'


def _escape_text(text: str) -> str:
    return ''.join(character if character.isprintable() else '?' for character in text)


def _build_value_table(record: AnyRecord) -> Table:
    is_usable = record.quality in (GOOD, Quality.REPLAY)
    table = Table(box=None, row_styles=None if is_usable else ['dim'], pad_edge=False)
    table.add_column('' if is_usable else 'NOT USABLE')
    table.add_column('value', justify='right')
    table.add_column('sigma', justify='right')
    rows = list(zip(SHAPE_TARGETS.columns, record.values, record.sigma, strict=True))
    if isinstance(record, BoundaryRecord):
        table.caption = f'topology: {record.topology}'
        rows += [(f'gap_{n}_m', gap, record.gap_sigmas[n]) for n, gap in record.gaps.items()]
        for name in ('x_lower', 'x_upper'):
            if point := getattr(record, name):
                names = f'{name}_r_m', f'{name}_z_m'
                rows += zip(names, point, getattr(record, f'{name}_sigma'), strict=True)
    for name, value, sigma in rows:
        table.add_row(Text(_escape_text(name)), f'{value:.4f}', f'{sigma:.4f}')
    return table


class _AnyRecordReader:
    """Reads whichever type of record the address has."""

    def __init__(self, address: str) -> None:
        boundary_input = SinkInput(address, BOUNDARY_FORMAT.size)
        is_memory = isinstance(boundary_input.address, MemoryAddress)
        shape_input = SinkInput(address, SHAPE_FORMAT.size) if is_memory else boundary_input
        self._inputs = shape_input, boundary_input
        self._watchers: list[RecordWatcher[Any]] = [
            RecordWatcher(),
            RecordWatcher(record_type=BoundaryRecord),
        ]

    def read_record(self, now_ns: int) -> AnyRecord:
        records: list[AnyRecord] = []
        for sink_input, watcher in zip(self._inputs, self._watchers, strict=True):
            records.append(watcher.update(sink_input.read_bytes(), now_ns))
            if records[-1].quality is Quality.STALE:
                sink_input.reopen_file(now_ns)
        return max(records, key=lambda r: (r.quality is not Quality.STALE, r.capture_ns))

    def close(self) -> None:
        for sink_input in self._inputs:
            sink_input.close()


def run_monitor(address: str, seconds: float | None = None) -> None:
    """Redraws a terminal in place until Ctrl-C. Into a pipe, it prints the view every second."""
    if seconds is not None and not seconds > 0:
        raise InputError(f'`seconds` is {seconds:g}; give a positive number.')
    state, console = MonitorState(), Console()
    with contextlib.ExitStack() as resources:
        reader = resources.enter_context(contextlib.closing(_AnyRecordReader(address)))
        live = None
        if console.is_interactive:
            live = resources.enter_context(Live(console=console, auto_refresh=False))
        resources.enter_context(contextlib.suppress(KeyboardInterrupt))
        interval_s = _TERMINAL_INTERVAL_S if live else _LOG_INTERVAL_S
        end_s = time.monotonic() + (seconds or math.inf)
        while (now_s := time.monotonic()) < end_s:
            next_view_s = min(now_s + interval_s, end_s)
            while time.monotonic() < next_view_s:
                time.sleep(_POLL_INTERVAL_S)
                now_ns = time.perf_counter_ns()
                state.update(reader.read_record(now_ns), now_ns)
            if live:
                live.update(state.render_view(address), refresh=True)
            else:
                console.print(state.render_view(address), '')
