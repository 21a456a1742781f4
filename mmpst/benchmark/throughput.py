"""`mmpst benchmark throughput`: `predict` on every core, and `reduce` on other cameras."""

import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from itertools import batched, chain, cycle
from pathlib import Path

import cv2
import msgspec
import numpy as np
from tabulate import tabulate

from mmpst.apis.prediction import write_predictions
from mmpst.benchmark.baselines import build_off_the_shelf_pipeline
from mmpst.benchmark.environment import FULL_HD, describe_machine, render_sample_frames
from mmpst.benchmark.timing import Pipeline, measure_interleaved, vary_frame
from mmpst.camera.reduce import Reducer
from mmpst.camera.spec import Camera, Reduction, ReductionMethod
from mmpst.errors import InputError
from mmpst.formats.csv_table import write_table
from mmpst.parallel import get_cpu_count, map_parallel
from mmpst.plasma.targets import SHAPE_SLICE, SHAPE_TARGETS
from mmpst.realtime import Quality, ShotPredictor
from mmpst.shots.folder import Shot, read_shot, write_shot

_FRAMES_PER_JOB, _OUT_OF_CACHE_BYTES = 16, 2**27
_CAMERAS = (
    '1920x1080:BayerGB8',
    '1920x1080:BayerGB10',
    '1920x1080:BayerRG12',
    '1920x1080:Mono8',
    '1920x1080:Mono16',
    '1920x1080:RGB8',
    '4096x3000:BayerRG8',
    '1280x800:Mono12',
    '1024x1024:Mono8',
    '640x448:Mono8',
    '480x270:BayerGB8',
)
_CROPS = ((421, 1, 1079, 1079), (640, 300, 640, 480))


class ThroughputReport(msgspec.Struct):
    machine: str
    cores: int
    frames_per_s: dict[str, float]
    """The last entry is the baseline."""
    good_fraction: float
    reduce_ms: dict[str, float]
    cost_per_byte: dict[str, float]
    """The time of `reduce` per cropped byte, relative to a full 1080p BayerGB8 frame."""

    def __str__(self) -> str:
        baseline_rate = list(self.frames_per_s.values())[-1]
        rates = [(name, rate, rate / baseline_rate) for name, rate in self.frames_per_s.items()]
        costs = [(name, ms, self.cost_per_byte[name]) for name, ms in self.reduce_ms.items()]
        header = (f'A {FULL_HD} shot to CSV, {self.cores} cores', 'frames/s', 'speed-up')
        sections = [
            tabulate(rates, header, floatfmt=('', '.0f', '.2f')),
            f'{self.good_fraction:.0%} of the frames are good.',
            tabulate(costs, ('reduce', 'p50 ms', 'cost per byte'), floatfmt=('', '.3f', '.2f')),
            self.machine,
        ]
        return '\n\n'.join(sections)


def measure_throughput(
    bundle: Path, frame_count: int = 1024, round_count: int = 5
) -> ThroughputReport:
    predictor = ShotPredictor(bundle)
    reduction = predictor.bundle.card.reduction
    if reduction.camera != FULL_HD:
        raise InputError(
            f'{bundle}: is for {reduction.camera}; export it for the camera {FULL_HD}.'
        )
    with tempfile.TemporaryDirectory() as directory:
        shot_path, out = Path(directory, 'shot'), Path(directory, 'shape.csv')
        sample_frames = render_sample_frames(FULL_HD, predictor.bundle.card.simulator_version)
        frames = _iterate_distinct_frames(sample_frames, frame_count)
        time_s = predictor.bundle.card.frame_period_s * np.arange(frame_count)
        write_shot(shot_path, frames, FULL_HD, time_s, 1)
        shot = read_shot(shot_path)
        quality_counts = write_predictions(predictor, shot, out).quality_counts
        writers: dict[str, Callable[[], object]] = {
            f'predict ({predictor.backend})': lambda: write_predictions(predictor, shot, out),
            'off the shelf, a pipeline a core': _build_baseline_writer(
                shot, Path(directory, 'baseline.csv')
            ),
        }
        durations_s = [list(map(_measure_duration_s, writers.values())) for _ in range(round_count)]
    rates = frame_count / np.median(durations_s, axis=0)
    return ThroughputReport(
        describe_machine(),
        get_cpu_count(),
        dict(zip(writers, rates.tolist(), strict=True)),
        quality_counts[Quality.GOOD] / frame_count,
        *_measure_reduce_costs(reduction, round_count),
    )


def _iterate_distinct_frames(frames: list[np.ndarray], count: int) -> Iterator[np.ndarray]:
    for index in range(count):
        pass_index, frame_index = divmod(index, len(frames))
        frame = frames[frame_index].copy()
        vary_frame(frame, pass_index)
        yield frame


def _measure_duration_s(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _build_baseline_writer(shot: Shot, out: Path) -> Callable[[], None]:
    """Runs one off-the-shelf pipeline per thread."""
    cv2.setNumThreads(1)
    pipelines = cycle([build_off_the_shelf_pipeline(FULL_HD) for _ in range(get_cpu_count())])
    thread_state = threading.local()

    def predict_frames(frames: tuple[np.ndarray, ...]) -> list[list[float]]:
        if not hasattr(thread_state, 'pipeline'):
            thread_state.pipeline = next(pipelines)
        return [thread_state.pipeline(frame)[0, SHAPE_SLICE].tolist() for frame in frames]

    def write_csv() -> None:
        jobs = batched(shot.frames(), _FRAMES_PER_JOB, strict=False)
        rows = chain.from_iterable(map_parallel(predict_frames, jobs))
        write_table(out, SHAPE_TARGETS.columns, rows)

    return write_csv


def _measure_reduce_costs(
    model_reduction: Reduction, round_count: int
) -> tuple[dict[str, float], dict[str, float]]:
    """The median latency in ms and the relative cost per byte, by camera and crop."""
    # `sampled` skips rows on some cameras only, so its costs per byte would not compare.
    method: ReductionMethod = (
        'area' if model_reduction.method == 'sampled' else model_reduction.method
    )
    size = model_reduction.size
    cases = {name: Reduction.from_camera(Camera.parse(name), method, size) for name in _CAMERAS}
    cases |= {f'{FULL_HD}, crop {crop}': Reduction(FULL_HD, crop, method, size) for crop in _CROPS}
    memory = np.random.default_rng(0).integers(0, 256, _OUT_OF_CACHE_BYTES, np.uint8)
    pipelines = {name: _build_reduce_pipeline(case, memory) for name, case in cases.items()}
    latencies = measure_interleaved(pipelines, [memory], round_count)
    reduce_ms = {name: latency.p50_ms for name, latency in latencies.items()}
    ms_per_byte = {name: reduce_ms[name] / _count_cropped_bytes(cases[name]) for name in cases}
    return reduce_ms, {name: cost / ms_per_byte[str(FULL_HD)] for name, cost in ms_per_byte.items()}


def _count_cropped_bytes(reduction: Reduction) -> float:
    camera, (width, height) = reduction.camera, reduction.crop[2:]
    return camera.frame_bytes * width * height / (camera.width * camera.height)


def _build_reduce_pipeline(reduction: Reduction, memory: np.ndarray) -> Pipeline:
    """Reduces successive frames of `memory`, and ignores its argument."""
    camera, reduce = reduction.camera, Reducer(reduction)
    byte_count = len(memory) // camera.frame_bytes * camera.frame_bytes
    frames = cycle(memory[:byte_count].view(camera.format.dtype).reshape(-1, *camera.frame_shape))
    out = reduce(next(frames))
    return lambda _: reduce(next(frames), out)
