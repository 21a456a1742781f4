"""The service's loop."""

import gc
import time
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from mmpst.errors import InputError
from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.realtime.checks import Quality
from mmpst.realtime.estimator import ShapeEstimator
from mmpst.realtime.protocol.frame_ring import MAX_FPS, MIN_FPS
from mmpst.realtime.protocol.publisher import HEARTBEAT_NS, Publisher
from mmpst.realtime.serve.frame_numbers import FrameNumberChecker
from mmpst.realtime.serve.logger_process import LoggerSettings
from mmpst.realtime.serve.messages import ConditionLog, logger
from mmpst.realtime.serve.record_logger import RecordLogger
from mmpst.realtime.serve.replay import ReplaySource
from mmpst.realtime.serve.scheduling import Scheduler
from mmpst.realtime.serve.settings import ServiceSettings
from mmpst.realtime.serve.shot_clock import ShotClock
from mmpst.realtime.serve.sinks import Sinks
from mmpst.realtime.serve.source import DisconnectedError, Frame, Source
from mmpst.shots.folder import Shot, ShotInfo

_STARTUP_WARMUP_CALLS = 50
_IDLE_PERIODS = 3
# Linux throttles a real-time thread that never sleeps, for 50 ms of every second.
_REALTIME_POLL_INTERVAL_S = 20e-6
_RECONNECT_INTERVAL_NS = 500_000_000
# Ratio of idle time to warm-up time. At 10, about 10% of first frames wait for a warm-up call.
_IDLE_TO_WARMUP_RATIO = 10
_NO_PLASMA, _FROZEN = Quality.NO_PLASMA, Quality.FROZEN  # A lookup on an enum is slow.


class Service:
    """A shot lasts from a frame that is neither dark nor frozen until `shot_gap_s` without one."""

    def __init__(
        self, estimator: ShapeEstimator, source: Source, source_name: str, settings: ServiceSettings
    ) -> None:
        if source.is_live and estimator.synthetic and not settings.allow_synthetic_model:
            raise InputError(
                f'{estimator.bundle.path}: was trained on synthetic data, so it measures no real '
                "plasma; train on your machine's shots, or for a test set `allow_synthetic_model`."
            )
        self._estimator = estimator
        self._source = source
        self._source_name = source_name
        self._settings = settings
        self._replay: Shot | None = None
        if isinstance(source, ReplaySource):
            source.match_bundle(estimator.bundle)
            self._replay = source.shot
        self._clock = ShotClock(settings.shot_file, settings.start, self._replay)
        self._camera_fault = ConditionLog(source_name, 'delivers no frames', 'works again')
        self._is_running, self._has_announced_ready = True, False
        self._last_plasma_ns = 0

    def stop(self) -> None:
        """Safe to call from a signal handler or another thread."""
        self._is_running = False

    def run(self, sinks: Sequence[str], boundary_sinks: Sequence[str] = ()) -> None:
        """Blocks until `stop`, or the end of a replay."""
        settings, bundle = self._settings, self._estimator.bundle
        if not sinks and not boundary_sinks:
            raise InputError('there is nowhere to write; give `sinks`, `boundary_sinks` or both.')
        # It validates the bundle for the boundary record, before any sink is created.
        self._warmup_publisher = Publisher(
            bundle, [], boundary_writers=[lambda _: None] if boundary_sinks else []
        )
        with ExitStack() as resources:
            scheduler = Scheduler(settings.core, settings.realtime)
            resources.callback(scheduler.restore_affinity)
            self._sinks = Sinks(sinks, boundary_sinks, resources)
            self._record_logger = self._start_record_logger()
            resources.callback(self._record_logger.close)
            resources.callback(self._source.disconnect)
            self._publisher = Publisher(
                bundle,
                self._sinks.writers,
                settings.deadline_ms,
                settings.max_sigma_cm,
                is_replay=not self._source.is_live,
                boundary_writers=self._sinks.boundary_writers,
            )
            resources.callback(self._publish_heartbeat, Quality.STOPPED)
            resources.callback(self._end_shot)
            self._wait_for_camera(is_startup=True)
            self._record_logger.wait_until_ready()
            self._prepare_warmup()
            resources.callback(gc.unfreeze)
            gc.freeze()  # Collections then traverse only the few objects created later.
            while self._is_running:
                try:
                    with scheduler.use_foreground():
                        self._process_frames()
                except EOFError:
                    return
                except DisconnectedError as error:
                    logger.warning('%s: disconnected (%s).', self._source_name, error)
                    self._end_shot()
                    self._wait_for_camera(is_startup=False)

    def _start_record_logger(self) -> RecordLogger:
        settings, bundle, replay = self._settings, self._estimator.bundle, self._replay
        origin = (replay.synthetic, replay.simulator_version) if replay else (False, 1)
        shot_info = ShotInfo.from_camera(self._estimator.camera, *origin)
        shot_info.as_stored = replay.as_stored if replay else None
        logger_settings = LoggerSettings(
            bundle.card,
            settings.record_directory,
            shot_info,
            settings.save_frames,
            settings.max_frames_gb * 1e9,
        )
        needs_output = (
            settings.record_directory and bundle.card.target_list.size > SHAPE_TARGETS.size
        )
        return RecordLogger(logger_settings, bundle.layout.size if needs_output else 0)

    def _publish_heartbeat(self, quality: Quality) -> None:
        self._publisher.publish_heartbeat(quality, time.perf_counter_ns())

    def _wait_for_camera(self, is_startup: bool) -> None:
        """An incompatible camera is an error at startup, and later only a reason to wait."""
        last_message, next_attempt_ns = '', 0
        while self._is_running:
            if last_message or not is_startup:
                self._sinks.check_health()
                self._publish_heartbeat(Quality.NO_CAMERA)
            if time.perf_counter_ns() >= next_attempt_ns:
                try:
                    self._connect_source()
                except (DisconnectedError, InputError, OSError) as error:
                    if is_startup and not isinstance(error, DisconnectedError):
                        raise
                    if str(error) != last_message:
                        last_message = str(error)
                        logger.warning('%s: waiting for it (%s)', self._source_name, error)
                else:
                    if not is_startup:
                        logger.info('%s: reconnected.', self._source_name)
                    return
                next_attempt_ns = time.perf_counter_ns() + _RECONNECT_INTERVAL_NS
            time.sleep(HEARTBEAT_NS / 1e9)

    def _connect_source(self) -> None:
        source, bundle, name = self._source, self._estimator.bundle, self._source_name
        source.disconnect()
        source.connect()
        source.check_compatible(bundle, name, self._settings.window)
        fps = self._settings.fps if source.is_live else None  # A replay's times already follow it.
        self._period_s = 1 / fps if fps else source.period_s
        if not 1 / MAX_FPS <= self._period_s <= 1 / MIN_FPS:
            raise InputError(
                f'{name}: states no frame rate of {MIN_FPS:g} to {MAX_FPS:g} Hz; set `fps`.'
            )
        bundle.check_frame_period(self._period_s, name)
        self._period_ns = round(self._period_s * 1e9)
        self._frame_numbers = FrameNumberChecker()

    def _prepare_warmup(self) -> None:
        camera = self._estimator.camera
        self._warmup_frame = np.ones(camera.frame_shape, camera.format.dtype)
        for _ in range(_STARTUP_WARMUP_CALLS):
            self._run_warmup()

    def _run_warmup(self) -> None:
        """Runs the code path of a shot's first frame, with no sink, to keep it in the CPU cache."""
        self._warmup_publisher.begin_shot(0)
        self._estimator.begin_shot()
        shape = self._estimator(self._warmup_frame, 1.0, 0.0)
        self._warmup_publisher.publish_prediction(shape, 0, 0, 0, 1)

    def _process_frames(self) -> None:
        source, publisher, get_time_ns = self._source, self._publisher, time.perf_counter_ns
        must_sleep, idle_timeout_ns = self._settings.realtime, _IDLE_PERIODS * self._period_ns
        shot_gap_ns = max(self._settings.shot_gap_s * 1e9, idle_timeout_ns)
        last_frame_ns, is_paused = get_time_ns(), True
        next_check_ns = next_heartbeat_ns = next_warmup_ns = 0
        while self._is_running:
            frame = source.poll_frame()
            if frame is not None:
                if is_paused:
                    self._begin_burst(frame, get_time_ns() - last_frame_ns > shot_gap_ns)
                if answered_ns := self._answer_frame(frame, is_paused):
                    last_frame_ns, is_paused = answered_ns, False
                    next_heartbeat_ns = answered_ns + idle_timeout_ns
                source.release_frame()
            elif must_sleep:
                time.sleep(_REALTIME_POLL_INTERVAL_S)
            now_ns = get_time_ns()
            if publisher.shot and now_ns - self._last_plasma_ns > shot_gap_ns:
                self._end_shot()
            if now_ns >= next_check_ns:
                next_check_ns = now_ns + HEARTBEAT_NS
                is_paused = is_paused or now_ns - last_frame_ns > shot_gap_ns
                self._check_health(is_paused or now_ns - last_frame_ns > idle_timeout_ns)
            if now_ns >= next_heartbeat_ns:
                next_heartbeat_ns = now_ns + HEARTBEAT_NS
                has_fault = self._camera_fault.cause
                self._publish_heartbeat(Quality.NO_CAMERA if has_fault else Quality.IDLE)
            elif is_paused and now_ns >= next_warmup_ns:
                self._run_warmup()
                next_warmup_ns = now_ns + _IDLE_TO_WARMUP_RATIO * (get_time_ns() - now_ns)

    def _begin_burst(self, frame: Frame, was_pause_observed: bool) -> None:
        self._estimator.begin_shot()
        start_ns = frame.capture_ns - frame.missed_count * self._period_ns
        self._clock.begin_burst(start_ns if was_pause_observed else None)

    def _answer_frame(self, frame: Frame, follows_pause: bool) -> int:
        """Returns the time of the prediction, or 0 if the frame was overwritten."""
        pixels, number, capture_ns, exposure_ms, _ = frame
        source, publisher = self._source, self._publisher
        shape = self._estimator(pixels, exposure_ms, number * self._period_s)
        if not source.is_frame_intact():
            return 0
        if self._frame_numbers.is_stale(number, follows_pause):
            shape = shape._replace(quality=_FROZEN)
        is_dark = shape.quality is _NO_PLASMA
        has_plasma = not is_dark and shape.quality is not _FROZEN
        if has_plasma and not publisher.shot:
            identity = self._clock.begin_shot(frame)
            publisher.begin_shot(number, identity.number)
            self._record_logger.begin_shot(identity)
        now_ns = time.perf_counter_ns()
        record = publisher.publish_prediction(shape, number, capture_ns, now_ns, self._period_ns)
        # The record is out, so the rest adds nothing to its latency.
        if has_plasma:
            self._last_plasma_ns = now_ns
        if publisher.shot and not is_dark:
            time_s = self._clock.get_time_s(frame)
            self._record_logger.log_frame(record, shape, frame, time_s, source.is_frame_intact)
        return now_ns

    def _end_shot(self) -> None:
        if self._publisher.shot:
            self._publisher.end_shot()
            self._record_logger.end_shot()
            self._clock.end_shot(self._last_plasma_ns)

    def _check_health(self, is_idle: bool) -> None:
        self._sinks.check_health()
        fault = self._source.find_fault()
        self._camera_fault.update(fault if is_idle else None)
        if not self._publisher.shot:
            self._clock.refresh()
        if not (self._has_announced_ready or self._camera_fault.cause):
            self._has_announced_ready = True
            logger.info('Ready: %s on %s.', self._source.camera, self._estimator.backend)
