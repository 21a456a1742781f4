"""`mmpst benchmark serve`: this process is the grabber and the reader of a `mmpst serve`."""

import os
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
import numpy as np
import psutil

from mmpst.benchmark.environment import describe_machine, render_sample_frames
from mmpst.benchmark.timing import Latency, restrict_affinity, vary_frame
from mmpst.errors import InputError
from mmpst.parallel import get_allowed_cores
from mmpst.realtime import FrameRing, Quality, RecordReader
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.protocol.memory_map import get_segment_path
from mmpst.realtime.protocol.record import STATUS_QUALITIES

_SHOT_GAP_S = 0.2


class ServiceReport(msgspec.Struct):
    setting: str
    frame_count: int = msgspec.field(name='frames')
    received_count: int = msgspec.field(name='answered')
    """The frames whose record the reader received."""
    late_count: int = msgspec.field(name='late')
    good_fraction: float
    """Of the received records."""
    frame_to_reader: Latency
    first_frames_ms: float
    """The median over the shots."""
    service_mb: tuple[float, float]
    """Private memory after the first shot and after the last."""

    def __str__(self) -> str:
        latency = self.frame_to_reader
        first_mb, last_mb = self.service_mb
        return (
            f'{self.setting}\n{self.received_count} of {self.frame_count} records received '
            f'({self.received_count / self.frame_count:.2%}), {self.good_fraction:.2%} of them '
            f'good and {self.late_count} late.\n'
            f'Frame to reader, ms: p50 {latency.p50_ms:.3f}, p99 {latency.p99_ms:.3f}, '
            f"p99.9 {latency.p999_ms:.3f}; a shot's first frame {self.first_frames_ms:.3f}.\n"
            f'The service uses {first_mb:.1f} MB after the first shot, '
            f'and {last_mb:.1f} after the last.'
        )


def measure_service(
    bundle: Path, fps: float = 2000, seconds: float = 60, shots: int = 1
) -> ServiceReport:
    """`seconds` is the length of each shot."""
    if not (1 <= fps <= 1e5 and shots >= 1 and 2 <= fps * seconds <= 1e7 / shots):
        raise InputError('give `fps`, `seconds` and `shots` that make 2 to 10 million frames.')
    card = Bundle(bundle).card
    camera, frame_count = card.reduction.camera, round(fps * seconds)
    frames = render_sample_frames(camera, card.simulator_version)
    name = f'mmpst-benchmark-{os.getpid()}'
    with ExitStack() as resources:
        for segment in (name, f'{name}-out'):
            resources.callback(get_segment_path(segment).unlink, missing_ok=True)
        ring, reader = FrameRing(name, camera, fps, len(frames)), RecordReader(f'shm://{name}-out')
        resources.callback(ring.close)
        resources.callback(reader.close)
        # The slots are filled once: a real grabber writes them by DMA.
        for frame in frames:
            with ring.slot(0, 1.0) as pixels:
                pixels[:] = frame
        service = resources.enter_context(_start_service(bundle, name, reader))
        shot_latencies_s, quality_counts, memory_mb = [], Counter[Quality](), []
        for index in range(shots):
            numbers = range(index * frame_count, (index + 1) * frame_count)
            shot_latencies_s.append(
                _replay_shot(ring, reader, numbers, fps, len(frames), quality_counts)
            )
            memory_mb.append(service.memory_full_info().uss / 2**20)
    all_latencies_s = np.concatenate(shot_latencies_s)
    received_s = all_latencies_s[np.isfinite(all_latencies_s)]
    return ServiceReport(
        f'{shots} x {seconds:g} s of {camera} at {fps:g} fps. {describe_machine()}',
        frame_count * shots,
        len(received_s),
        quality_counts[Quality.LATE],
        quality_counts[Quality.GOOD] / max(quality_counts.total(), 1),
        Latency.from_durations(received_s.tolist() or [np.inf]),
        1000 * float(np.median([latencies_s[0] for latencies_s in shot_latencies_s])),
        (memory_mb[0], memory_mb[-1]),
    )


@contextmanager
def _start_service(bundle: Path, name: str, reader: RecordReader) -> Iterator[psutil.Process]:
    command = [sys.executable, '-m', 'mmpst', 'serve', str(bundle), '--allow-synthetic-model']
    command += ['--source', f'shm://{name}', '--sink', f'shm://{name}-out']
    command += ['--shot-gap-s', str(_SHOT_GAP_S)]
    if cores := get_allowed_cores():
        command += ['--core', str(cores[-1])]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as service:
        try:
            while reader.read().quality is not Quality.IDLE:
                if service.poll() is not None:
                    raise InputError(f'{bundle}: the service did not start; see its message above.')
                time.sleep(0.01)
            with restrict_affinity(cores[:-1]):
                yield service
        finally:
            if service.poll() is None:
                service.terminate()


def _replay_shot(
    ring: FrameRing,
    reader: RecordReader,
    numbers: range,
    fps: float,
    slot_count: int,
    quality_counts: Counter[Quality],
) -> np.ndarray:
    """Each frame's latency in seconds, infinite if no record arrived. Adds to `quality_counts`."""
    clock, period_ns, frame_count = time.perf_counter_ns, 1e9 / fps, len(numbers)
    latencies_s = np.full(frame_count, np.inf)
    sent_count = 0
    counter = reader.read().counter
    start_ns = clock() + round(2e9 * _SHOT_GAP_S)  # A control system polls between shots too.
    while sent_count < frame_count or clock() < start_ns + (frame_count + 20) * period_ns:
        if sent_count < frame_count and clock() >= start_ns + sent_count * period_ns:
            # After a stall of this process, shift the schedule: a camera sends no bursts.
            start_ns = max(start_ns, round(clock() - (sent_count + 0.2) * period_ns))
            with ring.slot(numbers[sent_count], 1.0) as pixels:
                vary_frame(pixels, numbers[sent_count] // slot_count)
            sent_count += 1
        record = reader.read()
        if record.counter != counter and record.quality not in STATUS_QUALITIES:
            counter = record.counter
            if record.frame_number in numbers:  # Otherwise it is of the previous shot.
                latency_s = (clock() - record.capture_ns) / 1e9
                latencies_s[record.frame_number - numbers.start] = latency_s
                quality_counts[record.quality] += 1
    return latencies_s
