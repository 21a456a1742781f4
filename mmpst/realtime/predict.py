"""Predicts every frame of a shot, in batches on every core."""

import math
import threading
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import batched
from queue import SimpleQueue
from typing import NamedTuple

import numpy as np

from mmpst.camera.stacking import estimate_frame_period
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.parallel import get_cpu_count, map_parallel
from mmpst.realtime.backends import GPU_BACKENDS
from mmpst.realtime.bundle import Bundle, open_bundle
from mmpst.realtime.estimator import FrameInput, NetworkResult, ShapeEstimator, check_results
from mmpst.realtime.shape import Shape
from mmpst.shots.folder import Shot
from mmpst.shots.recording import match_shot_to_model, open_shot

_BATCH_SIZE = 8
_MAX_BATCHES_PER_CHUNK = 8
_TOTAL_CHUNK_BYTES = 64 * 2**20  # Of one chunk on each core.
# Each takes seconds to open, and they all share one GPU.
_MAX_GPU_ESTIMATORS = 4


class _Chunk(NamedTuple):
    """Consecutive frames that one estimator predicts."""

    start_index: int
    preceding_frames: list[FrameInput]
    """They fill the stack of a model that stacks frames."""
    frames: tuple[FrameInput, ...]


class ShotPredictor:
    """Gives the predictions of a `ShapeEstimator`, whose arguments it takes, for whole shots."""

    def __init__(
        self, bundle: PathLike | Bundle, backend: str = 'auto', precision: str = 'auto'
    ) -> None:
        self.bundle = open_bundle(bundle)
        estimator = ShapeEstimator(self.bundle, backend, precision, _BATCH_SIZE)
        self.backend = estimator.backend
        self._idle_estimators: SimpleQueue[ShapeEstimator] = SimpleQueue()
        self._idle_estimators.put(estimator)
        self._pool_lock = threading.Lock()
        if self.backend.name in GPU_BACKENDS:
            # Opening one captures a CUDA graph, which work on other threads would invalidate.
            for _ in range(min(get_cpu_count(), _MAX_GPU_ESTIMATORS) - 1):
                self._idle_estimators.put(self._open_estimator())

    def __call__(self, shot: Shot | PathLike) -> Generator[Shape]:
        """Yields one prediction for each frame of a shot, or of the shot or movie at a path."""
        if not isinstance(shot, Shot):
            shot = open_shot(shot)
        shot = match_shot_to_model(shot, self.bundle.card, self.bundle.path)
        check_shot_compatible(self.bundle, shot)
        return self._iterate_shapes(shot)

    def _iterate_shapes(self, shot: Shot) -> Generator[Shape]:
        chunks = self._iterate_chunks(shot)
        # The checks keep state across frames, so they run in this thread and in order.
        checker = self.bundle.create_checker()
        for results in map_parallel(lambda chunk: self._predict_chunk(shot, chunk), chunks):
            yield from check_results(self.bundle, checker, results)

    def _iterate_chunks(self, shot: Shot) -> Iterator[_Chunk]:
        reduction = self.bundle.card.reduction
        image_bytes = np.dtype(np.float32).itemsize * math.prod(reduction.input_shape)
        batch_bytes = _BATCH_SIZE * (shot.camera.frame_bytes + image_bytes)
        batch_count = _TOTAL_CHUNK_BYTES // (get_cpu_count() * batch_bytes)
        chunk_size = _BATCH_SIZE * min(max(batch_count, 1), _MAX_BATCHES_PER_CHUNK)
        inputs = zip(shot.movie.frames(), shot.exposure_ms, shot.time_s, strict=False)
        preceding: deque[FrameInput] = deque(maxlen=reduction.stack - 1)
        for index, frames in enumerate(batched(inputs, chunk_size)):  # noqa: B911
            yield _Chunk(index * chunk_size, list(preceding), frames)
            preceding.extend(frames)

    def _predict_chunk(self, shot: Shot, chunk: _Chunk) -> list[NetworkResult]:
        with self._borrow_estimator() as estimator:
            results = estimator.compute_results(chunk.frames, chunk.preceding_frames)
        # Checked here, not by `shot.frames()`, so that it runs in parallel.
        for index, (frame, _, _) in enumerate(chunk.frames, chunk.start_index):
            shot.movie.check_bit_depth(frame, index, shot.camera.format)
        return results

    @contextmanager
    def _borrow_estimator(self) -> Iterator[ShapeEstimator]:
        """On the CPU, the pool grows on demand. On a GPU, this waits for an idle estimator."""
        with self._pool_lock:
            if self._idle_estimators.empty() and self.backend.name not in GPU_BACKENDS:
                estimator = self._open_estimator()
            else:
                estimator = self._idle_estimators.get()
        try:
            yield estimator
        finally:
            self._idle_estimators.put(estimator)

    def _open_estimator(self) -> ShapeEstimator:
        return ShapeEstimator(self.bundle, self.backend.name, self.backend.precision, _BATCH_SIZE)


def check_shot_compatible(bundle: Bundle, shot: Shot) -> None:
    """Raises InputError unless `shot` has the camera, frame rate and exposures of the model."""
    shot.camera.check_matches(
        bundle.card.reduction.camera,
        shot.path,
        bundle.path,
        'export the model for this camera if it has the same view, or else train a new one',
        has_window=shot.has_sensor_window,
    )
    # A subsampled shot has the frame rate of its source.
    if period_s := estimate_frame_period([(shot.source or shot).time_s]):
        bundle.check_frame_period(period_s, shot.path)
    if bundle.card.exposure_ms and np.isnan(shot.exposure_ms).any():
        raise InputError(
            f'{shot.path}: the exposure is not known for every frame, and this model uses it; '
            'pass `exposure_ms`.'
        )
