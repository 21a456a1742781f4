"""The service's settings, and the source that they name."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path

from mmpst.errors import InputError
from mmpst.realtime.protocol.frame_ring import MAX_FPS, MIN_FPS
from mmpst.realtime.serve.replay import ReplaySource
from mmpst.realtime.serve.ring import RingSource
from mmpst.realtime.serve.source import Source, Window
from mmpst.shots.recording import MovieOptions, open_shot

_MAX_START_S = 1e6


@dataclass(frozen=True)
class ServiceSettings:
    """docs/control_system.md describes each, as an option of `mmpst serve`."""

    deadline_ms: float | None = None
    max_sigma_cm: float | None = None
    fps: float | None = None
    shot_gap_s: float = 1.0
    record_directory: Path | None = None
    core: int | None = None
    realtime: bool = False
    allow_synthetic_model: bool = False
    save_frames: bool = False
    max_frames_gb: float = 20.0
    shot_file: Path | None = None
    start: float | None = None
    window: Window | None = None

    def __post_init__(self) -> None:
        for name in ('deadline_ms', 'max_sigma_cm', 'shot_gap_s', 'max_frames_gb'):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f'`{name}` is {value:g}; give a positive number.')
        for name, low, high in (('fps', MIN_FPS, MAX_FPS), ('start', -_MAX_START_S, _MAX_START_S)):
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                raise InputError(f'`{name}` is {value:g}; give {low:g} to {high:g}.')
        if self.save_frames and not self.record_directory:
            raise InputError('`save_frames` needs a directory; set `record_directory` too.')


def open_source(url: str, options: MovieOptions, camera_settings: Path | None = None) -> Source:
    scheme, separator, name = url.partition('://')
    scheme = scheme.lower() if separator else ''
    if scheme not in ('', 'shm', 'pylon') or not url.strip():
        raise InputError(
            f'{url}: is not a valid source; give a shot, a movie, shm://NAME or pylon://SERIAL.'
        )
    if camera_settings and scheme != 'pylon':
        raise InputError(f'{url}: only a pylon:// source takes `camera_settings`; omit it.')
    if not scheme:
        return ReplaySource(open_shot(Path(url), **asdict(options)))
    if options != MovieOptions(fps=options.fps, start=options.start):
        raise InputError(
            f'{url}: states its pixel format, times and exposure; of the movie options, '
            'set only `fps` and `start`.'
        )
    if scheme == 'shm':
        return RingSource(name)
    from mmpst.realtime.serve.pylon import PylonSource

    return PylonSource(name, camera_settings)
