"""The statistics of a shot's frames that the checks need, from one pass over them."""

from typing import NamedTuple

import cv2
import numpy as np

from mmpst.camera.reduce import Reducer
from mmpst.camera.spec import Reduction
from mmpst.shots.folder import Shot
from mmpst.shots.inspection.mosaic import find_mosaic_layouts

_TEXTURE_SIZE = 96
_SAMPLED_FRAME_COUNT = 12
_BRIGHTNESS_ROW_COUNT = 24
_MAX_DARK_STRUCTURE = 0.02


class FrameStatistics(NamedTuple):
    peak: int
    peak_fraction: float
    """The largest fraction of a frame's pixels that have the value `peak`."""
    texture: np.ndarray
    """The mean sign of a band-pass filter, in which faint walls count as much as the plasma."""
    mosaic_layouts: tuple[str, ...]
    """Empty unless monochrome frames show a mosaic."""
    brightness: np.ndarray
    """Of every frame."""
    dark_ends: tuple[bool, bool]
    """Whether the first and the last frame show no plasma."""


def compute_frame_statistics(shot: Shot) -> FrameStatistics:
    reducer = Reducer(Reduction.from_camera(shot.camera, size=_TEXTURE_SIZE))
    peaks, texture = [], np.zeros((_TEXTURE_SIZE, _TEXTURE_SIZE), np.float32)
    count, pixel_format = shot.movie.count, shot.camera.format
    step = max(1, count // _SAMPLED_FRAME_COUNT)
    # An odd stride samples every colour of a Bayer mosaic.
    stride = shot.camera.height // _BRIGHTNESS_ROW_COUNT | 1
    brightness, structures = np.empty(count), []
    mosaic_layouts: tuple[str, ...] = ()
    for index, frame in enumerate(shot.movie.frames()):
        brightness[index] = frame[::stride, ::stride].mean()
        is_sampled = index % step == step // 2
        if not (is_sampled or index in (0, count - 1)):
            continue
        shot.movie.check_bit_depth(frame, index, pixel_format)
        structures.append(_measure_structure(frame, stride + 1))
        if is_sampled:
            peak = frame.max()
            peaks.append((int(peak), np.count_nonzero(frame == peak) / frame.size))
            grey = reducer(frame).sum(axis=0)
            texture += np.sign(
                cv2.GaussianBlur(grey, (0, 0), 0.7) - cv2.GaussianBlur(grey, (0, 0), 1.5)
            )
            if pixel_format.layout == 'Mono':
                mosaic_layouts = mosaic_layouts or find_mosaic_layouts(frame)
    max_dark_structure = _MAX_DARK_STRUCTURE * float(np.quantile(structures, 0.75))
    return FrameStatistics(
        *max(peaks),
        (texture / len(peaks)).astype(np.float16),
        mosaic_layouts,
        brightness,
        (structures[0] < max_dark_structure, structures[-1] < max_dark_structure),
    )


def _measure_structure(frame: np.ndarray, even_stride: int) -> float:
    """The standard deviation of the scene without noise, from the covariance of neighbours."""
    samples = frame[::even_stride, ::even_stride].astype(np.float32)
    samples -= samples.mean(axis=(0, 1))
    return float(np.sqrt(max(np.mean(samples[1:] * samples[:-1]), 0)))
