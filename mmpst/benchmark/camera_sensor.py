"""The camera's path into the closed loop: plasma, rendered frame, estimator, record."""

import math
from collections import deque

import numpy as np

from mmpst.realtime import BoundaryRecord, Record, Shape, ShapeEstimator
from mmpst.realtime.checks import GOOD
from mmpst.realtime.protocol.publisher import Publisher
from mmpst.realtime.protocol.reader import RecordWatcher
from mmpst.simulation.camera_faults import FAULTS
from mmpst.simulation.control.scenario import STEP_S, OuterGapScenario, Scenario

_STEP_NS = round(STEP_S * 1e9)
# The camera starts this many periods before its window, which a reader needs to see it as fresh.
_LEAD_PERIODS = 10


class SimulatedCameraSensor:
    """A `CameraSensor`. From `covered_from_s` on, half of its lens is covered.

    Its records are boundary records if the model predicts the boundary.
    """

    def __init__(
        self,
        estimator: ShapeEstimator,
        scenario: Scenario,
        period_s: float,
        latency_s: float,
        covered_from_s: float,
    ) -> None:
        self._estimator, self._scenario = estimator, scenario
        self._period_steps = round(period_s / STEP_S)
        self._latency_steps = round(latency_s / STEP_S)
        start_step, end_step = scenario.time_s.searchsorted(scenario.window_s).tolist()
        lead_steps = _LEAD_PERIODS * self._period_steps + self._latency_steps
        self._active_steps = range(start_step - lead_steps, end_step)
        self._covered_from_s = covered_from_s
        exposure_steps = max(1, round(scenario.discharge.exposure_ms / 1000 / STEP_S))
        self._radii_in_exposure: deque[float] = deque(maxlen=exposure_steps)
        self._pending_measurements: deque[tuple[int, Shape]] = deque()
        self._record_bytes = b''
        self._reads_gap = isinstance(scenario, OuterGapScenario)
        self._watcher: RecordWatcher[Record] | RecordWatcher[BoundaryRecord]
        if estimator.bundle.boundary_layout:
            self._publisher = Publisher(estimator.bundle, [], boundary_writers=[self._store_record])
            self._watcher = RecordWatcher(record_type=BoundaryRecord)
        else:
            self._publisher = Publisher(estimator.bundle, [self._store_record])
            self._watcher = RecordWatcher()
        self._publisher.begin_shot(0)
        estimator.reset()

    def __call__(self, step: int, r: float) -> tuple[float, Record | BoundaryRecord]:
        """What the controller reads in `step`, in which the plasma is at `r`."""
        self._radii_in_exposure.append(r)
        pending = self._pending_measurements
        if step % self._period_steps == 0 and step in self._active_steps:
            pending.append((step, self._measure_shape(step)))
        if pending and pending[0][0] + self._latency_steps <= step:
            capture_step, shape = pending.popleft()
            self._publisher.publish_prediction(
                shape,
                capture_step // self._period_steps,
                capture_step * _STEP_NS,
                step * _STEP_NS,
                self._period_steps * _STEP_NS,
            )
        record = self._watcher.update(self._record_bytes, step * _STEP_NS)
        if record.quality is not GOOD:
            return math.nan, record
        if self._reads_gap and isinstance(record, BoundaryRecord):
            return record.gaps['outer'], record
        return record.values[0], record

    def _store_record(self, data: bytes) -> None:
        self._record_bytes = data

    def _measure_shape(self, step: int) -> Shape:
        """The frame whose exposure ends at `step` shows the plasma at its mean position."""
        scenario, time_s = self._scenario, float(self._scenario.time_s[step])
        mean_r = sum(self._radii_in_exposure) / len(self._radii_in_exposure)
        frame = scenario.discharge.render_frame(time_s, mean_r, scenario.noise_rng)
        if time_s >= self._covered_from_s:
            cover_frame = FAULTS['half covered']
            frame = cover_frame(frame, self._estimator.camera.format, np.random.default_rng(0))
        return self._estimator(frame, scenario.discharge.exposure_ms, time_s)
