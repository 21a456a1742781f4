"""The CPU affinity and priority of the service's thread."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

from mmpst.errors import InputError
from mmpst.parallel import get_allowed_cores

_FIFO_PRIORITY = 40  # Below the kernel's interrupt threads, which deliver the frames.


class Scheduler:
    """Switches the calling thread between the service's core and the other cores.

    A new thread or process inherits affinity and priority. So the logger and a camera's driver are
    started in the background state, which is the initial one, and stay off the service's core.
    """

    def __init__(self, core: int | None, realtime: bool) -> None:
        self._core, self._realtime = core, realtime
        self._allowed_cores = get_allowed_cores()
        self._other_cores = [other for other in self._allowed_cores if other != core]
        if core is not None and not self._allowed_cores:
            raise InputError(f'`core` is {core}, but this system cannot set CPU affinity; omit it.')
        with self.use_foreground():  # Raises any refusal at startup.
            pass

    @contextmanager
    def use_foreground(self) -> Iterator[None]:
        if self._realtime:
            _set_priority(is_realtime=True)
        try:
            self._set_affinity([self._core or 0])
            yield
        finally:
            if self._realtime:
                _set_priority(is_realtime=False)
            self._set_affinity(self._other_cores or self._allowed_cores)

    def restore_affinity(self) -> None:
        self._set_affinity(self._allowed_cores)

    def _set_affinity(self, cores: list[int]) -> None:
        if self._core is None:
            return
        thread_id = threading.get_native_id() if sys.platform == 'linux' else None
        try:
            psutil.Process(thread_id).cpu_affinity(cores)
        except ValueError, OSError, OverflowError:
            raise InputError(
                f'`core` is {self._core}; choose one of {self._allowed_cores}.'
            ) from None


def _set_priority(is_realtime: bool) -> None:
    try:
        if sys.platform == 'win32':
            priority_classes = psutil.NORMAL_PRIORITY_CLASS, psutil.REALTIME_PRIORITY_CLASS
            psutil.Process().nice(priority_classes[is_realtime])
        elif is_realtime:
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(_FIFO_PRIORITY))
        else:
            os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    except OSError, AttributeError, psutil.AccessDenied:
        raise InputError(
            'the system refuses real-time priority; grant it (on Linux, CAP_SYS_NICE or '
            '`ulimit -r`), or omit `realtime`.'
        ) from None
