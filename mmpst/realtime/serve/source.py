"""The interface of a source of frames."""

import re
from abc import ABC, abstractmethod
from typing import NamedTuple

import msgspec
import numpy as np

from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.realtime.bundle import Bundle


class DisconnectedError(Exception):
    """The camera is unavailable, and may reconnect."""


class Frame(NamedTuple):
    pixels: np.ndarray
    number: int
    capture_ns: int
    """By `time.perf_counter_ns`."""
    exposure_ms: float
    missed_count: int = 0
    """The frames that arrived since the last poll, before this one."""


class Window(NamedTuple):
    """The position of a frame on the sensor."""

    offset_x: int = 0
    offset_y: int = 0
    binning: int = 1

    @classmethod
    def parse(cls, text: str) -> Window:
        if not re.fullmatch(r'\d{1,5},\d{1,5}(,[1-9]\d?)?', compact := ''.join(text.split())):
            raise InputError(f'`window` is {text!r}; write X,Y or X,Y,BINNING, as in 16,8.')
        return cls(*map(int, compact.split(',')))

    @classmethod
    def from_camera(cls, camera: Camera) -> Window:
        return cls(*camera.offset, camera.binning)

    def apply_to(self, camera: Camera) -> Camera:
        return msgspec.structs.replace(camera, offset=self[:2], binning=self.binning)

    def __str__(self) -> str:
        return ','.join(map(str, self))


class Source(ABC):
    """`camera` and `period_s` are set by `connect`."""

    is_live = True
    camera: Camera
    period_s: float

    @abstractmethod
    def connect(self) -> None: ...

    @abstractmethod
    def poll_frame(self) -> Frame | None:
        """The newest frame, if there is a new one. It blocks for a few milliseconds at most.

        Raises EOFError at the end of a replay.
        """

    def check_compatible(self, bundle: Bundle, name: str, window: Window | None) -> None:
        """`window` is that of the model's training movies, if the bundle does not state it."""
        expected = bundle.card.reduction.camera
        hint = 'configure the camera to match, or export the model for this one'
        actual_window = Window.from_camera(self.camera)
        if Window.from_camera(expected) == Window():  # Also the window of movies that state none.
            if actual_window.apply_to(expected) == self.camera:
                hint = (
                    'configure the camera to match, or if the training movies were recorded with '
                    f'this window, set `window` {actual_window}'
                )
            expected = (window or Window()).apply_to(expected)
        elif window and window != Window.from_camera(expected):
            raise InputError(
                f'{bundle.path}: is for {expected}, but `window` is {window}; omit it.'
            )
        self.camera.check_matches(expected, name, bundle.path, hint)

    def is_frame_intact(self) -> bool:
        """False once the last frame's pixels may have been overwritten."""
        return True

    def release_frame(self) -> None:  # noqa: B027
        """Releases the last frame's buffer."""

    def find_fault(self) -> str | None:
        """Why a camera that stays connected delivers no frames; None if it may just be idle.

        It is called every 100 ms, for checks that are too slow for every poll, and may raise
        DisconnectedError.
        """
        return None

    def disconnect(self) -> None:  # noqa: B027
        """Idempotent, and may be called before `connect`."""
