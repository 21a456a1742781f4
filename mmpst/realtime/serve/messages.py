"""The service's messages. One that would block, since nobody reads the stream, is dropped."""

import contextlib
import logging
import os
import select
import sys

_STDOUT, _STDERR = 1, 2


def _can_write(descriptor: int) -> bool:
    if sys.platform == 'win32':  # Its select takes only sockets.
        return True
    try:
        return bool(select.select([], [descriptor], [], 0)[1])
    except OSError:
        return False


logger = logging.getLogger('mmpst.realtime.serve')
logger.addFilter(lambda _: _can_write(_STDERR))


def print_line(text: str) -> None:
    if _can_write(_STDOUT):
        with contextlib.suppress(OSError):  # The reader may have closed the pipe.
            os.write(_STDOUT, f'{text}\n'.encode(errors='replace'))


class ConditionLog:
    """Logs a fault once when its cause changes, and once when it ends."""

    def __init__(self, name: object, fault_text: str, recovery_text: str) -> None:
        self._name, self._fault_text, self._recovery_text = name, fault_text, recovery_text
        self.cause: str | None = None

    def update(self, cause: str | None) -> None:
        if cause == self.cause:
            return
        self.cause = cause
        if cause:
            logger.warning('%s: %s (%s).', self._name, self._fault_text, cause.rstrip('.'))
        else:
            logger.info('%s: %s.', self._name, self._recovery_text)
