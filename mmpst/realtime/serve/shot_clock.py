"""The machine's number for each shot, and the machine's time for each frame."""

import contextlib
import re
import time
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from mmpst.errors import InputError
from mmpst.files import read_settings
from mmpst.realtime.protocol.publisher import MAX_UINT32
from mmpst.realtime.serve.messages import logger
from mmpst.realtime.serve.source import Frame
from mmpst.shots.folder import Shot, is_shot_directory
from mmpst.shots.importing.shot_names import ShotNumberParser, normalise_shot_name

MAX_NAME_BYTES = 100
_MAX_FRAME_AGE_NS = 10**10  # An older timestamp is of another clock.
_MAX_MACHINE_TIME_S = 86_400
_SHOT_FILE_HINT = 'write as in 30421, or {"shot": 30421, "start_s": -0.1}'
_ShotNumber = Annotated[int, msgspec.Meta(ge=1, le=MAX_UINT32)]


class ShotIdentity(NamedTuple):
    name: str
    """The machine's; empty if unknown."""
    start_known: bool
    """Whether the frames' times are the machine's. Otherwise a live shot starts at 0."""

    @property
    def number(self) -> int:
        """0 unless `name` is a number that fits a record."""
        return int(self.name) if self.name.isdecimal() and int(self.name) <= MAX_UINT32 else 0


def sanitize_shot_name(name: str) -> str:
    """A name that is safe as a file name and as a spreadsheet's cell."""
    name = re.sub(r'^\W|[^\w.-]', '_', normalise_shot_name(name))
    return name.encode()[:MAX_NAME_BYTES].decode(errors='ignore')


class Announcement(msgspec.Struct, forbid_unknown_fields=True):
    """The content of a shot file. docs/control_system.md describes the fields."""

    shot: _ShotNumber
    start_s: Annotated[float, msgspec.Meta(ge=-1e6, le=1e6)] | None = None
    zero_unix_s: Annotated[float, msgspec.Meta(ge=0, le=1e11)] | None = None


class ShotFile:
    """A file that the timing system rewrites before each shot. Each version names one shot only."""

    def __init__(self, path: Path) -> None:
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f'{path}: cannot be a `shot_file`; name a file in a directory.')
        self._path, self._version = path, (0, 0, 0)
        self._announcement: Announcement | None = None
        self._problem = 'does not exist'

    def refresh(self) -> None:
        """It costs one system call unless the file has changed."""
        try:
            status = self._path.stat()
            version = status.st_mtime_ns, status.st_ino, status.st_size
            if version != self._version:
                self._version = version
                content = read_settings(self._path, _ShotNumber | Announcement, _SHOT_FILE_HINT)  # type: ignore[arg-type, var-annotated]
                self._announcement = Announcement(content) if isinstance(content, int) else content
        except OSError as error:
            self._announcement, self._problem = None, f'{self._path}: {error.strerror}.'
        except InputError as error:
            self._announcement, self._problem = None, str(error)

    def take_announcement(self) -> Announcement | None:
        self.refresh()
        announcement, self._announcement = self._announcement, None
        if announcement is None:
            logger.warning('This shot has no machine number. %s', self._problem)
        else:
            self._problem = f'{self._path}: is unchanged since shot {announcement.shot}.'
        return announcement

    def discard_if_older(self, unix_ns: int) -> None:
        """A number that was written during a plasma must not name the next one."""
        self.refresh()
        if self._announcement and self._version[0] < unix_ns:
            self._announcement = None
            self._problem = f'{self._path}: was written during the previous shot.'


class ShotClock:
    """Identifies each shot from the shot file, `start_s`, or the replayed shot.

    A burst is a sequence of frames with no pause, as after one trigger of the camera.
    """

    def __init__(self, shot_file: Path | None, start_s: float | None, replay: Shot | None) -> None:
        self._shot_file = ShotFile(shot_file) if shot_file else None
        self._start_s, self._replay = start_s, replay
        self._replay_name = _find_replay_name(replay.path) if replay else ''
        self._burst_start_ns: int | None = None
        self._zero_ns = 0

    def refresh(self) -> None:
        """Reads the shot file ahead of the shot's first frame."""
        if self._shot_file:
            self._shot_file.refresh()

    def begin_burst(self, start_ns: int | None) -> None:
        """`start_ns` is its first frame's `capture_ns`, or None if that frame was not observed."""
        self._burst_start_ns = start_ns

    def begin_shot(self, frame: Frame) -> ShotIdentity:
        announcement = self._shot_file.take_announcement() if self._shot_file else None
        name = str(announcement.shot) if announcement else self._replay_name
        if self._replay:
            return ShotIdentity(name, self._replay.start_known)
        zero_ns = self._find_zero_ns(frame, announcement)
        self._zero_ns = frame.capture_ns if zero_ns is None else zero_ns
        self._burst_start_ns = None  # A second plasma in one burst means a free-running camera.
        return ShotIdentity(name, zero_ns is not None)

    def _find_zero_ns(self, frame: Frame, announcement: Announcement | None) -> int | None:
        """The machine's time 0, by the clock of `capture_ns`."""
        if announcement and announcement.zero_unix_s is not None:
            now_ns = time.perf_counter_ns()
            machine_time_s = time.time() - announcement.zero_unix_s
            if not 0 <= now_ns - frame.capture_ns < _MAX_FRAME_AGE_NS:
                cause = "the frames' timestamps are of another clock"
            elif abs(machine_time_s) > _MAX_MACHINE_TIME_S:
                cause = 'zero_unix_s is over a day from now'
            else:
                return now_ns - round(machine_time_s * 1e9)
        else:
            start_s = self._start_s
            if announcement and announcement.start_s is not None:
                start_s = announcement.start_s
            if start_s is None:
                return None
            if self._burst_start_ns is not None:
                return self._burst_start_ns - round(start_s * 1e9)
            cause = 'the camera did not pause before it, so its first frame is unknown'
        logger.warning('This shot has no machine time: %s.', cause)
        return None

    def get_time_s(self, frame: Frame) -> float:
        if self._replay:
            return float(self._replay.time_s[frame.number])
        return (frame.capture_ns - self._zero_ns) / 1e9

    def end_shot(self, last_plasma_ns: int) -> None:
        if self._shot_file:
            elapsed_ns = time.perf_counter_ns() - last_plasma_ns
            self._shot_file.discard_if_older(time.time_ns() - elapsed_ns)


def _find_replay_name(path: Path) -> str:
    """A shot directory's name, or the number that `import` would find in a movie's name."""
    if is_shot_directory(path):
        return sanitize_shot_name(path.resolve().name)
    with contextlib.suppress(InputError):
        return sanitize_shot_name(ShotNumberParser(None).parse_path(path.name, path.name) or '')
    return ''
