"""The description of a movie that every reader returns."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmpst.camera.pixel_format import PixelFormat
from mmpst.errors import InputError
from mmpst.formats.orientation import IDENTITY, Orientation

MAX_FRAMES, MAX_FRAME_PIXELS = 10_000_000, 2**26


@dataclass(frozen=True)
class MovieSelector:
    """Selects one movie of a container that may hold several, its server and its decoding.

    Attributes:
        as_stored: Leaves out the corrections that `Movie.has_corrections` reports.
        frame_count: If a table of times states it. It can resolve which pages of a TIFF are frames.
    """

    channel: str | None = None
    s3_endpoint: str | None = None
    as_stored: bool = False
    frame_count: int | None = None


@dataclass(frozen=True)
class Movie:
    """Frames that are read on demand. An optional field is set only if the file states it."""

    path: Path
    count: int
    frame_shape: tuple[int, ...]
    dtype: np.dtype
    frames: Callable[[], Iterator[np.ndarray]]
    pixel_format: str | None = None
    time_s: np.ndarray | None = None
    exposure_ms: np.ndarray | float = math.nan
    playback_s: np.ndarray | None = None
    """When a player shows each frame, which is seldom when it was recorded."""
    offset: tuple[int, int] | None = None
    frame_numbers: np.ndarray | None = None
    """For `playback_s`: in frame periods from 0, with dropped frames counted. None if irregular."""
    has_absolute_times: bool = False
    """`time_s` counts from a date, not from the trigger."""
    orientation: Orientation | None = IDENTITY
    """How the file says that `frames` are to be displayed. None if that is not supported."""
    has_corrections: bool = False
    """The reader maps the stored values or offset, unless it is asked for them as stored."""
    code_bits: int | None = None
    """The bit depth of the stored values, if they are codes that expand to a greater one."""
    view: str = ''
    """The file's description of the line of sight and the optics."""

    def __post_init__(self) -> None:
        check_movie_size(self.path, self.count, self.frame_shape)
        if self.dtype.kind not in 'ui' or self.frame_shape[2:] not in ((), (3,)):
            raise InputError(
                f'{self.path}: holds {self.dtype} of shape {(self.count, *self.frame_shape)}; '
                'save frames as uint8 or uint16, (N, H, W) or (N, H, W, 3).'
            )
        for name, values in (('times', self.time_s), ('exposures', self.exposure_ms)):
            if np.shape(values) not in ((), (self.count,)):  # type: ignore[arg-type]
                raise InputError(
                    f'{self.path}: has {np.size(values)} {name} for {self.count} frames; '  # type: ignore[arg-type]
                    'save it again with one for each frame.'
                )

    def iterate_validated_frames(self, pixel_format: PixelFormat) -> Iterator[np.ndarray]:
        for index, frame in enumerate(self.frames()):
            self.check_bit_depth(frame, index, pixel_format)
            yield frame

    def check_bit_depth(self, frame: np.ndarray, index: int, pixel_format: PixelFormat) -> None:
        if pixel_format.bits < 8 * frame.itemsize and frame.max() > pixel_format.full_scale:
            raise InputError(
                f'{self.path}: frame {index} reaches {frame.max()}, above the '
                f'{pixel_format.full_scale} of {pixel_format}; give the right bit depth.'
            )


def check_movie_size(path: Path, count: int, frame_shape: tuple[int, ...]) -> None:
    """Must be called before allocating memory of a size that a header states."""
    is_image = len(frame_shape) >= 2 and min(frame_shape) > 0
    if not (
        is_image and 0 < count <= MAX_FRAMES and math.prod(frame_shape[:2]) <= MAX_FRAME_PIXELS
    ):
        raise InputError(
            f'{path}: claims {count} frames of shape {frame_shape}, but a movie has 1 to '
            f'{MAX_FRAMES} frames of up to {MAX_FRAME_PIXELS >> 20} megapixels; save it again.'
        )


def select_channel_index(path: Path, channel: str | None, count: int, description: str) -> int:
    """Among the `count` unnamed movies of a file, which `description` names in the plural."""
    if count == 1:
        return 0
    if channel is None or channel not in map(str, range(count)):
        raise InputError(
            f'{path}: holds {count} {description}; give one of 0 to {count - 1} as `channel`.'
        )
    return int(channel)


def infer_pixel_format(frame_shape: tuple[int, ...], bits: int) -> str:
    return f'{"RGB" if len(frame_shape) == 3 else "Mono"}{bits}'
