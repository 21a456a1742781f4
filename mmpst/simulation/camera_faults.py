"""Raw frames of a faulty camera, on which the quality checks are tested."""

from functools import partial

import cv2
import numpy as np
from numpy.random import Generator

from mmpst.camera.pixel_format import RED, Perturbation, PixelFormat
from mmpst.simulation.perturbations import (
    apply_per_plane,
    blur_frame,
    digitise_frame,
    translate_frame,
)


def _apply_gain(
    frame: np.ndarray, pixel_format: PixelFormat, _: Generator, gain: float
) -> np.ndarray:
    return digitise_frame(gain * frame, pixel_format)


def _saturate_frame(frame: np.ndarray, pixel_format: PixelFormat, _: Generator) -> np.ndarray:
    return np.full_like(frame, pixel_format.full_scale)


def _replace_with_noise(frame: np.ndarray, pixel_format: PixelFormat, rng: Generator) -> np.ndarray:
    frame_rng = _derive_frame_generator(frame, rng)
    return frame_rng.integers(0, pixel_format.full_scale, frame.shape, frame.dtype)


def _derive_frame_generator(frame: np.ndarray, rng: Generator) -> Generator:
    """`rng` is the same for each frame of a shot, but repeated noise would be a frozen frame."""
    return np.random.default_rng([rng.integers(2**31), frame.sum()])


def _cover_edge(frame: np.ndarray, _: PixelFormat, rng: Generator, fraction: float) -> np.ndarray:
    result = frame.copy()
    rotated_view = np.rot90(result, int(rng.integers(4)))
    rotated_view[: round(fraction * len(rotated_view))] = np.quantile(frame, 0.02)
    return result


def _add_haze(
    frame: np.ndarray, pixel_format: PixelFormat, rng: Generator, haze: float
) -> np.ndarray:
    blurred = blur_frame(frame, pixel_format, rng, 0.08)
    return digitise_frame((1 - haze) * frame + haze * blurred, pixel_format)


def _flip_frame(
    frame: np.ndarray, pixel_format: PixelFormat, _: Generator, axis: int
) -> np.ndarray:
    return apply_per_plane(frame, pixel_format, partial(np.flip, axis=axis))


def _swap_red_and_blue(frame: np.ndarray, pixel_format: PixelFormat, _: Generator) -> np.ndarray:
    if not pixel_format.cell:
        return frame[..., ::-1] if pixel_format.layout == 'RGB' else frame
    result = np.empty_like(frame)
    for y, x in np.ndindex(2, 2):
        result[y::2, x::2] = frame[1 - y :: 2, 1 - x :: 2]
    return result


def _shift_mosaic(frame: np.ndarray, *_: object) -> np.ndarray:
    """The sensor window moved by one pixel."""
    return np.roll(frame, 1, axis=1)


def _tear_frame(frame: np.ndarray, _: PixelFormat, rng: Generator) -> np.ndarray:
    """A lost packet: from some row on, all pixels are shifted left."""
    row, result = round(rng.uniform(0.2, 0.8) * len(frame)), frame.copy()
    result[row:] = np.roll(frame[row:], -2 * round(rng.uniform(0.03, 0.2) * frame.shape[1]), axis=1)
    return result


def _add_banding(frame: np.ndarray, pixel_format: PixelFormat, rng: Generator) -> np.ndarray:
    """Pick-up from a power supply."""
    row_phases = np.linspace(0, rng.uniform(20, 80), len(frame))
    wave = np.sin(row_phases + _derive_frame_generator(frame, rng).uniform(0, 7))
    return digitise_frame((frame.T + 0.3 * frame.mean() * (1 + wave)).T, pixel_format)


def _add_speckles(frame: np.ndarray, pixel_format: PixelFormat, rng: Generator) -> np.ndarray:
    """Neutrons saturate one pixel in a hundred."""
    is_hit = _derive_frame_generator(frame, rng).random(frame.shape) < 0.01
    return digitise_frame(np.where(is_hit, pixel_format.full_scale, frame), pixel_format)


def _apply_gamma(frame: np.ndarray, pixel_format: PixelFormat, _: Generator) -> np.ndarray:
    """A display gamma that was left enabled."""
    full_scale = pixel_format.full_scale
    return digitise_frame((frame / full_scale) ** 0.45 * full_scale, pixel_format)


def _drop_high_bits(frame: np.ndarray, pixel_format: PixelFormat, _: Generator) -> np.ndarray:
    """The two highest bits are lost."""
    return (frame << 2) & pixel_format.full_scale


def _drop_low_bits(frame: np.ndarray, pixel_format: PixelFormat, _: Generator) -> np.ndarray:
    """Only the four highest bits are left."""
    return frame - frame % ((pixel_format.full_scale + 1) // 16)


def _zero_rows(frame: np.ndarray, _: PixelFormat, rng: Generator) -> np.ndarray:
    """One row in ten, and the same rows in every frame."""
    result = frame.copy()
    result[rng.random(len(frame)) <= 0.1] = 0
    return result


def _add_ghosting(frame: np.ndarray, pixel_format: PixelFormat, rng: Generator) -> np.ndarray:
    """A second image, as from a reflection in the window."""
    ghost = translate_frame(frame, pixel_format, rng, 0.06)
    return digitise_frame(0.65 * frame + 0.35 * ghost, pixel_format)


def _add_window_deposits(
    frame: np.ndarray, pixel_format: PixelFormat, rng: Generator
) -> np.ndarray:
    """Deposits on the window pass between a third and all of the light."""
    transmission = cv2.resize(rng.uniform(1 / 3, 1, (9, 16)), frame.shape[1::-1])
    black = np.quantile(frame, 0.02)
    return digitise_frame(((frame - black).T * transmission.T).T + black, pixel_format)


def _zero_red_channel(frame: np.ndarray, pixel_format: PixelFormat, _: Generator) -> np.ndarray:
    result = frame.copy()
    if pixel_format.cell:
        y, x = divmod(pixel_format.cell.index(RED), 2)
        result[y::2, x::2] = 0
    elif pixel_format.layout == 'RGB':
        result[..., RED] = 0
    return result


def _add_ripple(frame: np.ndarray, _: PixelFormat, rng: Generator) -> np.ndarray:
    """A rolling shutter on a shaking mount: rows shift by 1.5% of the width."""
    displacement = np.sin(np.linspace(0, rng.uniform(6, 25), len(frame)) + rng.uniform(0, 7))
    cells = np.rint(0.0075 * frame.shape[1] * displacement).astype(int)
    return np.stack([np.roll(row, 2 * n, axis=0) for row, n in zip(frame, cells, strict=True)])


def _invert_frame(frame: np.ndarray, pixel_format: PixelFormat, _: Generator) -> np.ndarray:
    return pixel_format.full_scale - frame


def _add_readout_smear(frame: np.ndarray, pixel_format: PixelFormat, _: Generator) -> np.ndarray:
    """A CCD keeps collecting light while its columns are read out."""
    return apply_per_plane(
        frame,
        pixel_format,
        lambda plane: digitise_frame(plane + 0.5 * plane.mean(axis=0), pixel_format),
    )


# Fault types that training's fault injection covers, with an independent implementation.
FAULTS: dict[str, Perturbation] = {
    'black': partial(_apply_gain, gain=0.0),
    'white': _saturate_frame,
    'noise': _replace_with_noise,
    'half covered': partial(_cover_edge, fraction=0.5),
    'a fifth covered': partial(_cover_edge, fraction=0.2),
    'fogged': partial(_add_haze, haze=0.8),
    'lightly fogged': partial(_add_haze, haze=0.4),
    'out of focus': partial(blur_frame, sigma=0.025),
    'upside down': partial(_flip_frame, axis=0),
    'mirrored': partial(_flip_frame, axis=1),
    'shifted by 4%': partial(translate_frame, shift=0.04),
    'shifted by 6%': partial(translate_frame, shift=0.06),
    'shifted by 15%': partial(translate_frame, shift=0.15),
    'turned by 5 degrees': partial(translate_frame, rotation_deg=5),
    'zoomed by 3%': partial(translate_frame, zoom=1.03),
    'zoomed by 10%': partial(translate_frame, zoom=1.1),
    'smudged': _add_window_deposits,
    'rippled': _add_ripple,
    'torn': _tear_frame,
    'ghost picture': _add_ghosting,
    'red for blue': _swap_red_and_blue,
    'gamma curve': _apply_gamma,
    'high bits lost': _drop_high_bits,
    'six times too bright': partial(_apply_gain, gain=6.0),
    'ten times too dark': partial(_apply_gain, gain=0.1),
}
# Fault types that must stay out of training: they measure how the checks generalise.
UNSEEN_FAULTS: dict[str, Perturbation] = {
    'wrong mosaic': _shift_mosaic,
    'banded': _add_banding,
    'speckled': _add_speckles,
    'low bits lost': _drop_low_bits,
    'dead rows': _zero_rows,
    'one colour dead': _zero_red_channel,
    'negative': _invert_frame,
    'smeared': _add_readout_smear,
}
