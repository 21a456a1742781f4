"""The service's end of the logger process, which writes each shot's files and summary."""

import multiprocessing
import os
import threading
import time
from collections.abc import Callable

import numpy as np

from mmpst.errors import InputError
from mmpst.realtime.serve.logger_process import LoggerSettings, run_logger
from mmpst.realtime.serve.messages import logger
from mmpst.realtime.serve.record_queue import NO_FRAME, RecordQueue, ShotHeader
from mmpst.realtime.serve.shot_clock import ShotIdentity
from mmpst.realtime.serve.source import Frame
from mmpst.realtime.shape import Shape

_CLOSE_TIMEOUT_S = 60
_RETRY_INTERVAL_S = 1
_READY_POLL_INTERVAL_S = 0.01


class RecordLogger:
    """A thread restarts the process if it dies, so the service's loop never waits for it."""

    def __init__(self, settings: LoggerSettings, output_size: int) -> None:
        """`output_size` is that of `Shape.network_output`, or 0 if the record holds all values."""
        if directory := settings.directory:
            directory.mkdir(parents=True, exist_ok=True)
            if not os.access(directory, os.W_OK):
                raise InputError(f'{directory}: is not writable; name another directory.')
        self._settings, self._has_output = settings, output_size > 0
        camera = settings.card.reduction.camera
        template = np.empty(camera.frame_shape, camera.format.dtype)
        self._queue = RecordQueue(output_size, template if settings.save_frames else None)
        self._shot_header, self._shot_count, self._lost_count = b'', 0, 0
        self._is_abandoned = self._has_failed = False
        self._start_process()
        self._supervisor = threading.Thread(target=self._supervise_process, daemon=True)
        self._supervisor.start()

    def _start_process(self) -> None:
        context = multiprocessing.get_context('spawn')
        process = context.Process(target=run_logger, args=(self._queue, self._settings))
        self._queue.is_consumer_ready = False
        process.start()
        self._process = process

    def _supervise_process(self) -> None:
        while True:
            self._process.join()
            status, was_ready = self._process.exitcode or 0, self._queue.is_consumer_ready
            if self._is_abandoned or (self._queue.is_closed and not status):
                return
            if self._queue.is_closed and not was_ready:
                logger.warning('The logger cannot start, so the last records are lost.')
                return
            cause = f'was killed by signal {-status}' if status < 0 else f'exited with {status}'
            if status > 0 and was_ready:  # The same entry could crash it again.
                self._queue.discard_pending()
                cause += ', and its queued records are lost'
            logger.warning('The logger %s; restarting it.', cause)
            if not was_ready:
                self._has_failed = True
                time.sleep(_RETRY_INTERVAL_S)
            try:
                self._start_process()
            except OSError as error:
                logger.warning('The logger cannot start: %s.', error)

    def wait_until_ready(self) -> None:
        """Returns too if the process fails to start: a control system needs the records more."""
        while not (self._queue.is_consumer_ready or self._has_failed):
            time.sleep(_READY_POLL_INTERVAL_S)

    def begin_shot(self, identity: ShotIdentity) -> None:
        self._shot_count += 1
        self._shot_header = ShotHeader(self._shot_count, int(time.time()), identity).pack()

    def log_frame(
        self,
        record: bytes,
        shape: Shape,
        frame: Frame,
        time_s: float,
        is_frame_intact: Callable[[], bool],
    ) -> None:
        frame_index = NO_FRAME
        if self._settings.save_frames:
            frame_index = self._queue.push_frame(frame.pixels)
            frame_index = frame_index if is_frame_intact() else NO_FRAME
        output = shape.network_output.tobytes() if self._has_output else b''
        self._lost_count += not self._queue.push_entry(
            self._shot_header, record, time_s, frame.exposure_ms, frame_index, output
        )

    def end_shot(self) -> None:
        self._queue.push_shot_end()
        if self._lost_count:
            logger.warning('The logger fell behind, and missed %d records.', self._lost_count)
            self._lost_count = 0

    def close(self) -> None:
        """Waits until the queued records are written."""
        self._queue.close()
        if self._shot_count:
            self._supervisor.join(_CLOSE_TIMEOUT_S)
            if self._supervisor.is_alive():
                logger.warning('The logger hangs, so the last records are lost.')
        self._is_abandoned = True
        self._process.kill()
        self._supervisor.join(2 * _RETRY_INTERVAL_S)
