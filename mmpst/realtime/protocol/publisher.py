"""Converts predictions into records, and writes them to the sinks."""

import math
import secrets
from collections.abc import Callable, Sequence

import numpy as np

from mmpst.plasma.targets import SHAPE_SLICE
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.checks import GOOD, Quality
from mmpst.realtime.protocol.boundary_record import BoundaryEncoder
from mmpst.realtime.protocol.record import MACHINE_SHOT, REPLAYED, SYNTHETIC_MODEL, Record
from mmpst.realtime.shape import Shape

HEARTBEAT_NS = 100_000_000
_DEFAULT_DEADLINE_PERIODS = 2
MAX_UINT32 = 2**32 - 1
_LENGTHS = slice(0, 3)  # R, Z and a.
type RecordWriter = Callable[[bytes], object]


class Publisher:
    """Numbers the records, keeps their values finite, and applies the deadline and sigma limit."""

    def __init__(
        self,
        bundle: Bundle,
        writers: Sequence[RecordWriter],
        deadline_ms: float | None = None,
        max_sigma_cm: float | None = None,
        is_replay: bool = False,
        boundary_writers: Sequence[RecordWriter] = (),
    ) -> None:
        card = bundle.card
        self._writers, self._boundary_writers = writers, boundary_writers
        self._boundary_encoder = BoundaryEncoder(bundle) if boundary_writers else None
        self._deadline_ns = deadline_ms and deadline_ms * 1e6
        self._max_sigma_m = (max_sigma_cm or math.inf) / 100
        self._run_id, self._bundle_id = secrets.randbits(64), int(bundle.id, 16)
        self._flags = (SYNTHETIC_MODEL if card.synthetic else 0) | (REPLAYED if is_replay else 0)
        label_ranges = zip(card.label_min, card.label_max, strict=True)
        self._fallback_values = card.label_mean[SHAPE_SLICE]
        self._fallback_sigma = tuple(high - low for low, high in label_ranges)[SHAPE_SLICE]
        self._counter = self._shot_count = self._frame_number = self._skipped_count = 0
        self._newest_number = 0
        self.shot = 0
        """The machine's number, or else a count from 1. It is 0 between shots."""

    def begin_shot(self, frame_number: int, machine_shot: int = 0) -> None:
        self.end_shot()
        self._shot_count = self._shot_count % MAX_UINT32 + 1
        self.shot = machine_shot or self._shot_count
        self._newest_number, self._skipped_count = frame_number, 0
        self._flags |= MACHINE_SHOT if machine_shot else 0

    def end_shot(self) -> None:
        self.shot = 0
        self._flags &= ~MACHINE_SHOT

    def publish_prediction(
        self, shape: Shape, frame_number: int, capture_ns: int, now_ns: int, period_ns: int
    ) -> bytes:
        """Returns the 128-byte record."""
        values: tuple[float, ...] = shape[SHAPE_SLICE]  # type: ignore[assignment]
        sigma, quality = shape.sigma, shape.quality
        age_ns = now_ns - capture_ns
        if quality is GOOD:
            # A negative age means a timestamp of another clock, so the true age is unknown.
            if not 0 <= age_ns <= (self._deadline_ns or _DEFAULT_DEADLINE_PERIODS * period_ns):
                quality = Quality.LATE
            elif max(sigma[_LENGTHS]) > self._max_sigma_m:
                quality = Quality.TOO_UNCERTAIN
        elif not math.isfinite(sum(values) + sum(sigma)):
            values, sigma = self._fallback_values, self._fallback_sigma
        if self.shot and (frame_number > self._newest_number or quality is not Quality.FROZEN):
            self._skipped_count += max(frame_number - self._newest_number - 1, 0)
            self._newest_number = frame_number
        self._frame_number = frame_number
        data = self._write_record(quality, capture_ns, max(age_ns, 0), period_ns, values, sigma)
        if self._boundary_encoder:
            output = shape.network_output
            is_finite = shape.quality is GOOD or np.isfinite(output).all()
            self._write_boundary_record(self._boundary_encoder, data, output if is_finite else None)
        return data

    def publish_heartbeat(self, quality: Quality, now_ns: int) -> None:
        values, sigma = self._fallback_values, self._fallback_sigma
        data = self._write_record(quality, now_ns, 0, HEARTBEAT_NS, values, sigma)
        if self._boundary_encoder:
            self._write_boundary_record(self._boundary_encoder, data, None)

    def _write_boundary_record(
        self, encoder: BoundaryEncoder, record_data: bytes, output: np.ndarray | None
    ) -> None:
        data = encoder.encode(record_data, output)
        for write in self._boundary_writers:
            write(data)

    def _write_record(
        self,
        quality: Quality,
        capture_ns: int,
        age_ns: int,
        period_ns: int,
        values: tuple[float, ...],
        sigma: tuple[float, ...],
    ) -> bytes:
        self._counter += 1
        data = Record(
            quality,
            self._counter,
            self._run_id,
            self._bundle_id,
            self._frame_number,
            capture_ns,
            age_ns,
            period_ns,
            values,
            sigma,
            self.shot,
            min(self._skipped_count, MAX_UINT32),
            self._flags,
        ).pack()
        for write in self._writers:
            write(data)
        return data
