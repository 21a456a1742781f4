"""The logger process: each shot's summary, CSV and frames."""

import multiprocessing
import signal
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmpst.plasma.card import DataCard
from mmpst.realtime.checks import GOOD
from mmpst.realtime.protocol.publisher import HEARTBEAT_NS
from mmpst.realtime.serve.frame_writer import FrameWriter
from mmpst.realtime.serve.messages import print_line
from mmpst.realtime.serve.record_csv import RecordCsvWriter
from mmpst.realtime.serve.record_queue import Entry, RecordQueue
from mmpst.shots.folder import ShotInfo

_POLL_INTERVAL_S = 0.01
# A lamp in the vessel makes a shot that lasts all day.
_MAX_FLAGGED_DURATION_S = 60


class LoggerSettings(NamedTuple):
    card: DataCard
    directory: Path | None
    shot_info: ShotInfo
    """For the saved frames."""
    save_frames: bool
    max_frames_bytes: float


def run_logger(queue: RecordQueue, settings: LoggerSettings) -> None:
    # It exits only after the service, so that no shot is lost.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    queue.is_consumer_ready = True
    shot_log = None
    for index in _iterate_indices(queue):
        entry = queue.get_entry(index)
        if shot_log and (entry is None or entry.shot != shot_log.header):
            shot_log.close()
            shot_log = None
        if entry:
            shot_log = shot_log or _ShotLog(entry, settings, queue.csv_bytes)
            shot_log.write_entry(entry)
        queue.commit_entry(index, entry, shot_log.csv_bytes if shot_log else 0)
    if shot_log:
        shot_log.close()


def _iterate_indices(queue: RecordQueue) -> Iterator[int]:
    service = multiprocessing.parent_process()
    assert service
    while True:
        is_last_batch = queue.is_closed or not service.is_alive()
        indices = queue.get_pending_indices()
        # Python has no memory fences, so the entries are read well after their count.
        time.sleep(_POLL_INTERVAL_S)
        yield from indices
        if is_last_batch:
            return


class _ShotLog:
    """After a restart of the logger, it continues the CSV from `csv_bytes`."""

    def __init__(self, first: Entry, settings: LoggerSettings, csv_bytes: int) -> None:
        self.header, self._first_record = first.shot, first.record
        self._last_record = first.record
        self._quality_counts: Counter[str] = Counter()
        self._age_counts: Counter[int] = Counter()
        self._last_good_s, self._unrecorded_count = first.time_s, 0
        self._csv_writer: RecordCsvWriter | None = None
        self._frame_writer: FrameWriter | None = None
        if directory := settings.directory:
            start_time = time.strftime('%Y%m%d-%H%M%S', time.localtime(first.shot.start_unix_s))
            parts = start_time, f'{first.record.run_id >> 40:06x}', first.shot.identity.name
            stem = '_'.join([*filter(None, parts), f'shot{first.shot.index_in_run}'])
            self._csv_writer = RecordCsvWriter(directory / f'{stem}.csv', settings.card, csv_bytes)
            if settings.save_frames:
                self._frame_writer = FrameWriter(
                    directory,
                    stem,
                    first.shot.identity,
                    settings.card.reduction.camera,
                    settings.shot_info,
                    settings.max_frames_bytes,
                )

    @property
    def csv_bytes(self) -> int:
        return self._csv_writer.size if self._csv_writer else 0

    def write_entry(self, entry: Entry) -> None:
        record = self._last_record = entry.record
        self._quality_counts[record.quality] += 1
        self._age_counts[min(record.age_ns, HEARTBEAT_NS) // 1000] += 1
        if record.quality is GOOD:
            self._last_good_s = entry.time_s
        if self._csv_writer and entry.time_s - self._last_good_s > _MAX_FLAGGED_DURATION_S:
            self._unrecorded_count += 1
        elif self._csv_writer:
            self._csv_writer.write_entry(entry)
            if self._frame_writer:
                self._frame_writer.write_frame(entry.pixels, entry.time_s, entry.exposure_ms)

    def close(self) -> None:
        ages_us, counts = np.array(sorted(self._age_counts.items())).T
        p50, p99 = np.quantile(ages_us, [0.5, 0.99], weights=counts, method='inverted_cdf') / 1000
        qualities = ', '.join(f'{n} {quality}' for quality, n in self._quality_counts.most_common())
        sentences = [
            f'Shot {self._first_record.shot}: {self._quality_counts.total()} frames answered '
            f'({qualities}), {self._last_record.skipped} skipped; latency in ms: '
            f'first {self._first_record.age_ns / 1e6:.3f}, p50 {p50:.3f}, p99 {p99:.3f}.'
        ]
        if self._unrecorded_count:
            sentences.append(
                f'{self._unrecorded_count} are not recorded: they came over '
                f'{_MAX_FLAGGED_DURATION_S} s after the last good frame.'
            )
        sentences += [writer.close() for writer in (self._frame_writer, self._csv_writer) if writer]
        print_line(' '.join(sentences))
