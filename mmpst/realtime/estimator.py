"""Predicts the plasma's shape from a raw frame."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import batched
from typing import NamedTuple

import numpy as np

from mmpst.camera.reduce import Reducer
from mmpst.camera.stacking import is_consecutive
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.realtime.backends import open_backend
from mmpst.realtime.bundle import Bundle, open_bundle
from mmpst.realtime.checks import GOOD, Quality, QualityChecker
from mmpst.realtime.shape import Shape

type FrameInput = tuple[np.ndarray, float | None, float | None]
"""A raw frame, its exposure in ms and its time in s."""

_CONCURRENT_USE_MESSAGE = (
    'this ShapeEstimator is already in use, and concurrent calls would mix their frames; '
    'open one estimator for each thread.'
)


class NetworkResult(NamedTuple):
    """A reduced frame and its row of the network's output, before the quality checks."""

    image: np.ndarray
    output: np.ndarray
    exposure_ms: float | None
    time_s: float | None


class ShapeEstimator:
    """Runs a bundle on one camera's frames, in order.

    Threads may use it one after another. A call that overlaps another raises RuntimeError.

    Args:
        bundle: A directory from `mmpst export`.
        backend: 'auto', 'openvino', 'onnxruntime', 'tensorrt' or 'cuda'. One that is named and
            cannot run is an error.
        precision: 'auto', or one that the bundle holds: 'fp32', 'bf16', 'fp16' or 'int8'.
        batch: The network's batch size, for `predict_batch`. Above 1, a single call is slower.
    """

    def __init__(
        self,
        bundle: PathLike | Bundle,
        backend: str = 'auto',
        precision: str = 'auto',
        batch: int = 1,
    ) -> None:
        self.bundle = open_bundle(bundle)
        card = self.bundle.card
        self.camera = card.reduction.camera
        self.synthetic = card.synthetic
        self.needs_exposure = card.exposure_ms is not None
        self.backend = open_backend(self.bundle, backend, precision, batch)
        self.reduce = Reducer(card.reduction)
        self.checks = self.bundle.create_checker()
        self._lock = threading.Lock()
        self._input_images = list(self.backend.image)
        self._input_exposures_ms = self.backend.exposure_ms.reshape(-1)
        size, stack = card.reduction.size, card.reduction.stack
        self._history = np.zeros((stack, 3, size, size), np.float32) if stack > 1 else None
        self._last_time_s = math.nan
        self._run_warmup()

    def _run_warmup(self) -> None:
        """Compiles and loads the kernels, so that the first frame is as fast as the rest."""
        frame = np.zeros(self.camera.frame_shape, self.camera.format.dtype)
        for is_writeable in (True, False):  # numba compiles a kernel for each.
            frame.flags.writeable = is_writeable
            self(frame, 1.0, 0.0)
        self.reset()

    def reset(self) -> None:
        """Discards the state of all earlier frames, as before an unrelated movie."""
        with self._require_exclusive_use():
            self._last_time_s = math.nan
            self.checks.reset()

    def begin_shot(self) -> None:
        """Restarts the stack of frames. Unlike `reset`, it keeps the state of the camera checks."""
        with self._require_exclusive_use():
            self._last_time_s = math.nan
            self.checks.begin_shot()

    def __call__(
        self, frame: np.ndarray, exposure_ms: float | None = None, time_s: float | None = None
    ) -> Shape:
        """`exposure_ms` is required if the model uses it, and `time_s` if it stacks frames."""
        # _require_exclusive_use, inlined: a context manager would add a microsecond.
        if not self._lock.acquire(False):
            raise RuntimeError(_CONCURRENT_USE_MESSAGE)
        try:
            image = self._load_input(frame, exposure_ms, time_s, 0)
            # Before the network evicts the image from the CPU cache.
            quality = self.checks.check_image(image, exposure_ms, time_s)
            return _build_shape(self.bundle, self.checks, self.backend.run()[0], quality)
        finally:
            self._lock.release()

    def predict_batch(self, frames: Sequence[FrameInput]) -> list[Shape]:
        """Equals one call for each frame in order."""
        with self._require_exclusive_use():
            return list(check_results(self.bundle, self.checks, self._iterate_results(frames)))

    def compute_results(
        self, frames: Sequence[FrameInput], preceding_frames: Sequence[FrameInput]
    ) -> list[NetworkResult]:
        """The part of `predict_batch` that can run on separate parts of a movie in parallel.

        `preceding_frames` replace the stack of frames. Pass the results to `check_results`.
        """
        with self._require_exclusive_use():
            self._last_time_s = math.nan
            for frame_input in preceding_frames:
                self._load_input(*frame_input, 0)
            return list(self._iterate_results(frames))

    def _iterate_results(self, frames: Sequence[FrameInput]) -> Iterator[NetworkResult]:
        for batch in batched(frames, len(self._input_images), strict=False):
            images = [self._load_input(*frame, row).copy() for row, frame in enumerate(batch)]
            outputs = self.backend.run().copy()
            for image, output, (_, exposure_ms, time_s) in zip(
                images, outputs, batch, strict=False
            ):
                yield NetworkResult(image, output, exposure_ms, time_s)

    @contextmanager
    def _require_exclusive_use(self) -> Iterator[None]:
        if not self._lock.acquire(blocking=False):
            raise RuntimeError(_CONCURRENT_USE_MESSAGE)
        try:
            yield
        finally:
            self._lock.release()

    def _load_input(
        self, frame: np.ndarray, exposure_ms: float | None, time_s: float | None, row: int
    ) -> np.ndarray:
        """Reduces `frame` into `row` of the back end's input, and returns the reduced frame."""
        if not self.needs_exposure:
            exposure_ms = 1.0
        elif exposure_ms is None:
            raise InputError(
                f'{self.bundle.path}: this model uses the exposure; pass `exposure_ms`.'
            )
        if self._history is None:
            image = self.reduce(frame, self._input_images[row])
        else:
            image = self.reduce(frame)
            self._update_history(self._history, image, time_s)
            self._input_images[row][:] = self._history.reshape(-1, *image.shape[1:])
        self._input_exposures_ms[row] = exposure_ms
        return image

    def _update_history(self, history: np.ndarray, image: np.ndarray, time_s: float | None) -> None:
        if time_s is None:
            raise InputError(
                f'{self.bundle.path}: this model stacks frames and must detect gaps between them; '
                'pass `time_s`.'
            )
        if is_consecutive(time_s - self._last_time_s, self.bundle.card.frame_period_s):
            history[:-1] = history[1:]
            history[-1] = image
        else:
            history[:] = image
        self._last_time_s = time_s


def check_results(
    bundle: Bundle, checker: QualityChecker, results: Iterable[NetworkResult]
) -> Iterator[Shape]:
    """Yields a Shape for each of `results`, which must be in the order of their frames."""
    for image, output, exposure_ms, time_s in results:
        yield _build_shape(bundle, checker, output, checker.check_image(image, exposure_ms, time_s))


def _build_shape(
    bundle: Bundle, checker: QualityChecker, output: np.ndarray, image_quality: Quality
) -> Shape:
    # Unconditional, so that a warm-up on a blank frame runs this kernel too.
    output_quality = checker.check_output(output)
    quality = output_quality if image_quality is GOOD else image_quality
    return Shape.from_output(output, bundle.layout, quality, bundle.boundary_layout)
