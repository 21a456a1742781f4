"""The size and timing of a simulated campaign, and writing its shots as one directory."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np

from mmpst.atomic import atomic_directory, check_disk_space, write_json
from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.formats.movie import MAX_FRAME_PIXELS
from mmpst.outputs import check_output
from mmpst.parallel import map_with_progress

MAX_SHOTS, MAX_FRAMES, MAX_FPS = 99_999, 100_000, 100_000
DEFAULT_CAMERA = Camera(480, 270, 'BayerGB8')


class Schedule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    shots: int = 240
    frames: int = 48
    """In each shot."""
    seed: int = 0
    camera: Camera = DEFAULT_CAMERA
    burst: int = 1
    """Frames come in runs of this many at `fps`; the runs are spread over the shot."""
    fps: float = 500.0

    def __post_init__(self) -> None:
        limits = {'shots': MAX_SHOTS, 'frames': MAX_FRAMES, 'burst': MAX_FRAMES, 'fps': MAX_FPS}
        for name, limit in limits.items():
            if not 1 <= (value := getattr(self, name)) <= limit:
                raise InputError(f'`{name}` is {value}; give 1 to {limit}.')
        if not 0 <= self.seed < 2**63:
            raise InputError(f'`seed` is {self.seed}; give 0 to 2**63 - 1.')
        if self.camera.width * self.camera.height > MAX_FRAME_PIXELS:
            raise InputError(
                f'`camera` is {self.camera}, but mmpst reads frames of up to '
                f'{MAX_FRAME_PIXELS >> 20} megapixels; give a smaller size.'
            )

    @property
    def burst_count(self) -> int:
        return math.ceil(self.frames / self.burst)

    @property
    def max_exposure_ms(self) -> float:
        return 1000 / self.fps

    def spawn_generators(self, shot_index: int) -> list[np.random.Generator]:
        """For physics, timing and noise: so a plasma is the same at every frame size and count."""
        return np.random.default_rng([self.seed, shot_index]).spawn(3)

    def draw_frame_times(self, duration_s: float, rng: np.random.Generator) -> np.ndarray:
        """Bursts spread from just before the discharge to just after it."""
        burst_s = self.burst / self.fps
        pause_s = max(1.02 * duration_s / self.burst_count - burst_s, 0)
        first_s = -0.01 * duration_s + rng.uniform(0, pause_s)
        starts_s = first_s + np.arange(self.burst_count) * (burst_s + pause_s)
        time_s = (starts_s[:, None] + np.arange(self.burst) / self.fps).ravel()
        return time_s[: self.frames].round(6)


@contextmanager
def create_data_directory(data: PathLike, schedule: Schedule) -> Iterator[Path]:
    """Yields a temporary directory, which becomes `data` and records `schedule`."""
    check_output(data)
    check_disk_space(Path(data), schedule.shots * schedule.frames * schedule.camera.frame_bytes)
    with atomic_directory(data) as directory:
        yield directory
        write_json(directory / 'simulation.json', schedule)


def write_shots(directory: Path, shot_count: int, write: Callable[[Path, int], None]) -> None:
    """Calls `write` in threads, with the directory and the index of each shot."""

    def write_indexed_shot(index: int) -> None:
        write(directory / f'sim{index + 1:05d}', index)

    map_with_progress(write_indexed_shot, range(shot_count), 'Simulating', 'shot')
