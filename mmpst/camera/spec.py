"""A model's camera, and the reduction of its frames."""

import math
import re
from typing import Literal, get_args

import msgspec

from mmpst.camera.pixel_format import PixelFormat
from mmpst.errors import InputError

MIN_SIDE, MAX_SIDE = 16, 16384
MAX_REDUCED_SIDE, MAX_STACK = 1024, 16
Crop = tuple[int, int, int, int]
ReductionMethod = Literal['area', 'sampled', 'linear']
SAMPLED_ROW_COUNT = 4
"""The frame rows that `sampled` reads for each output row, if that covers twice as many."""


class Camera(msgspec.Struct, frozen=True):
    """Frame size and pixel format, and the window's offset and binning on the sensor."""

    width: int
    height: int
    pixel_format: str
    offset: tuple[int, int] = (0, 0)
    binning: int = 1

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, 'pixel_format', str(self.format))
        if not all(MIN_SIDE <= side <= MAX_SIDE for side in (self.width, self.height)):
            raise InputError(
                f'frames of {self.width}x{self.height} are not supported; '
                f'each side must have {MIN_SIDE} to {MAX_SIDE} pixels.'
            )

    @classmethod
    def parse(cls, text: str) -> Camera:
        match = re.fullmatch(r'(\d+)\s*[xX\u00d7]\s*(\d+):(.+)', text.strip())
        if not match:
            raise InputError(f'camera {text!r} is not WxH:FORMAT; write as in 1920x1080:BayerGB8.')
        return cls(int(match[1]), int(match[2]), match[3])

    def __str__(self) -> str:
        text = f'{self.width}x{self.height}:{self.pixel_format}'
        if self.offset != (0, 0) or self.binning != 1:
            text += f' (offset {self.offset[0]},{self.offset[1]}, binning {self.binning})'
        return text

    def check_matches(
        self, expected: Camera, source: object, owner: object, hint: str, has_window: bool = True
    ) -> None:
        """Raises InputError unless this camera, of `source`, is the `expected` one of `owner`.

        Without `has_window`, `source` does not state its offset and binning, so they are ignored.
        """
        window = {} if has_window else dict(offset=expected.offset, binning=expected.binning)
        if msgspec.structs.replace(self, **window) != expected:
            raise InputError(
                f'{source}: its frames are {self}, but {owner} is for {expected}; {hint}.'
            )

    @property
    def format(self) -> PixelFormat:
        return PixelFormat.parse(self.pixel_format)

    @property
    def frame_shape(self) -> tuple[int, ...]:
        return self.format.frame_shape(self.width, self.height)

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * self.format.dtype.itemsize


class Reduction(msgspec.Struct, frozen=True):
    """The mapping from a camera's raw frames to a network's input."""

    camera: Camera
    crop: Crop
    """x, y, width and height, in pixels of the frame."""
    method: ReductionMethod = 'area'
    size: int = 120
    stack: int = 1
    """Consecutive frames in one input: Table 1's t."""

    def __post_init__(self) -> None:
        x, y, width, height = self.crop
        if not (
            0 <= x <= self.camera.width - width
            and 0 <= y <= self.camera.height - height
            and min(width, height) >= MIN_SIDE
        ):
            raise InputError(
                f'crop {list(self.crop)} does not fit {self.camera}; give x, y, width and '
                f'height inside the frame, at least {MIN_SIDE} pixels a side.'
            )
        if self.method not in get_args(ReductionMethod):
            raise InputError(
                f"unknown reduce method {self.method!r}; use 'area', 'sampled' or 'linear'."
            )
        if not (MIN_SIDE <= self.size <= MAX_REDUCED_SIDE and 1 <= self.stack <= MAX_STACK):
            raise InputError(
                f'size {self.size} with stack {self.stack} is not supported; use a size of '
                f'{MIN_SIDE} to {MAX_REDUCED_SIDE} and a stack of 1 to {MAX_STACK}.'
            )

    @classmethod
    def from_camera(
        cls, camera: Camera, method: ReductionMethod = 'area', size: int = 120
    ) -> Reduction:
        return cls(camera, (0, 0, camera.width, camera.height), method, size)

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return (3 * self.stack, self.size, self.size)

    @property
    def skips_rows(self) -> bool:
        return self.method == 'sampled' and self.crop[3] >= 2 * SAMPLED_ROW_COUNT * self.size

    def _count_read_pixels(self) -> int:
        return self.crop[2] * (SAMPLED_ROW_COUNT * self.size if self.skips_rows else self.crop[3])

    def rescale_to_camera(self, camera: Camera) -> Reduction:
        """The same view, seen at another resolution or bit depth.

        `area` becomes `sampled` if that skips rows and still averages more pixels than before.
        """
        current = self.camera
        x_scale, y_scale = camera.width / current.width, camera.height / current.height
        if abs(x_scale / y_scale - 1) > 0.01:
            raise InputError(
                f'{camera} has another aspect ratio than {current}, so it is another view; '
                'train on its frames instead.'
            )
        if (camera.format.layout == 'Mono') != (current.format.layout == 'Mono'):
            raise InputError(
                f'{camera} and {current} are not both colour or both monochrome; '
                'train on its frames instead.'
            )
        x, y, width, height = self.crop
        left, top = round(x * x_scale), round(y * y_scale)
        crop = (left, top, round((x + width) * x_scale) - left, round((y + height) * y_scale) - top)
        rescaled = msgspec.structs.replace(self, camera=camera, crop=crop)
        sampled = msgspec.structs.replace(rescaled, method='sampled')
        is_less_noisy = sampled._count_read_pixels() >= self._count_read_pixels()
        return (
            sampled if self.method == 'area' and sampled.skips_rows and is_less_noisy else rescaled
        )
