"""Timing on a noisy machine: interleaved pipelines, on one core, on frames out of cache."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from statistics import fmean

import msgspec
import numba
import numpy as np
import psutil

from mmpst.parallel import get_allowed_cores
from mmpst.realtime import ShapeEstimator
from mmpst.realtime.checks import GOOD
from mmpst.realtime.image_history import BLOCKS_PER_AXIS

DISTINCT_FRAME_COUNT = 64
# After another pipeline, caches and clock rates take some milliseconds to settle.
_WARM_UP_S = 0.03
_CALLS_PER_ROUND = 50
_BOUNDARY_ATTRIBUTES = ('boundary', 'boundary_sigma', 'topology', 'x_lower', 'x_upper', 'gaps')

type Pipeline = Callable[[np.ndarray], object]


class Latency(msgspec.Struct):
    p50_ms: float
    p99_ms: float
    p999_ms: float
    good_fraction: float | None = None
    """Of the timed calls of an estimator; None for any other pipeline."""

    @classmethod
    def from_durations(
        cls, durations_s: Sequence[float], good_fraction: float | None = None
    ) -> Latency:
        p50, p99, p999 = (1000 * np.quantile(durations_s, [0.5, 0.99, 0.999])).round(4).tolist()
        return cls(p50, p99, p999, good_fraction)


def read_every_pixel(frame: np.ndarray) -> np.uint64:
    """The lower bound on the latency of any method that reads the whole frame."""
    return _compute_parity(frame.ravel().view(np.uint64))


@numba.njit(cache=True)
def _compute_parity(words: np.ndarray) -> np.uint64:
    parity = np.uint64(0)
    for index in range(len(words)):
        parity ^= words[index]
    return parity


def vary_frame(frame: np.ndarray, pass_index: int) -> None:
    """Makes a reused frame differ from its last 15 passes, so that it is not `frozen`.

    It overwrites the four low bits of a few pixels in every second block of the image.
    """
    column_step = 2 * frame.shape[1] // BLOCKS_PER_AXIS
    row_step = len(frame) // BLOCKS_PER_AXIS
    # A quarter of a block is more than the gap between the rows that `reduce` samples.
    blocks = frame[: row_step * BLOCKS_PER_AXIS].reshape(-1, row_step, *frame.shape[1:])
    patches = blocks[:, : row_step // 4 + 1, column_step // 4 :: column_step]
    patches |= 15
    patches -= pass_index % 16


class EstimatorPipeline:
    """The public call, at the model's frame rate and typical exposure.

    A Shape decodes the boundary targets on access, so they are read as a controller would.
    """

    def __init__(self, estimator: ShapeEstimator) -> None:
        card = estimator.bundle.card
        self.estimator, self.is_last_good = estimator, False
        self._exposure_ms = float(np.clip(1.0, *card.exposure_ms)) if card.exposure_ms else 1.0
        self._time_s, self._period_s = 0.0, card.frame_period_s
        self._read_boundary = card.boundary_spec and attrgetter(*_BOUNDARY_ATTRIBUTES)

    def __call__(self, frame: np.ndarray) -> object:
        self._time_s += self._period_s
        shape = self.estimator(frame, self._exposure_ms, self._time_s)
        self.is_last_good = shape.quality is GOOD
        return self._read_boundary(shape) if self._read_boundary else shape


def build_estimator_pipeline(estimator: ShapeEstimator) -> Pipeline:
    return EstimatorPipeline(estimator)


@contextmanager
def restrict_affinity(cores: list[int]) -> Iterator[None]:
    """Runs the block on `cores`. An empty list leaves the affinity unchanged."""
    if not cores:
        yield
        return
    process, allowed_cores = psutil.Process(), get_allowed_cores()
    process.cpu_affinity(cores)
    try:
        yield
    finally:
        process.cpu_affinity(allowed_cores)


def measure_interleaved(
    pipelines: Mapping[str, Pipeline],
    frames: Sequence[np.ndarray],
    round_count: int = 20,
    frames_by_pipeline: Mapping[str, Sequence[np.ndarray]] | None = None,
) -> dict[str, Latency]:
    """Each round warms up and times every pipeline in turn.

    `frames_by_pipeline` replaces `frames` for the pipelines that it names.
    """
    durations_s: dict[str, list[float]] = {name: [] for name in pipelines}
    good_flags: dict[str, list[bool]] = {name: [] for name in pipelines}
    frame_cycles = {
        name: _cycle_frames((frames_by_pipeline or {}).get(name, frames), pipeline)
        for name, pipeline in pipelines.items()
    }
    with restrict_affinity(get_allowed_cores()[-1:]):
        for _ in range(round_count):
            for name, pipeline in pipelines.items():
                frame_cycle = frame_cycles[name]
                warm_up_end = time.perf_counter() + _WARM_UP_S
                while time.perf_counter() < warm_up_end:
                    pipeline(next(frame_cycle))
                for _ in range(_CALLS_PER_ROUND):
                    frame = next(frame_cycle)
                    start = time.perf_counter()
                    pipeline(frame)
                    durations_s[name].append(time.perf_counter() - start)
                    if isinstance(pipeline, EstimatorPipeline):
                        good_flags[name].append(pipeline.is_last_good)
    return {
        name: Latency.from_durations(durations_s[name], fmean(flags) if flags else None)
        for name, flags in good_flags.items()
    }


def _cycle_frames(frames: Sequence[np.ndarray], pipeline: Pipeline) -> Iterator[np.ndarray]:
    """An estimator's image history is cleared before each pass, or every frame would be `frozen`.

    Its search takes the same time whether the history is empty or full.
    """
    while True:
        if isinstance(pipeline, EstimatorPipeline):
            pipeline.estimator.checks.clear_image_history()
        yield from frames
