"""Raw frames as a changed camera would have given them: Figure 10's test, extended."""

from collections.abc import Callable

import cv2
import numpy as np

from mmpst.camera.pixel_format import Perturbation, PixelFormat

_SHIFT_FRACTION = 0.025
_PUFF_RGB = np.array([1.0, 0.4, 0.5])


def digitise_frame(signal: np.ndarray, pixel_format: PixelFormat) -> np.ndarray:
    return np.rint(signal).clip(0, pixel_format.full_scale).astype(pixel_format.dtype)


def apply_per_plane(
    frame: np.ndarray, pixel_format: PixelFormat, transform: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Transforms a mosaic's four planes separately, so that their colours do not mix."""
    step = 2 if pixel_format.cell else 1
    result = np.empty_like(frame)
    for y, x in np.ndindex(step, step):
        result[y::step, x::step] = transform(np.ascontiguousarray(frame[y::step, x::step]))
    return result


def brighten_frame(
    frame: np.ndarray, pixel_format: PixelFormat, _: np.random.Generator
) -> np.ndarray:
    """OpenCV's convertScaleAbs with 2 and 10, at any bit depth."""
    return digitise_frame(2.0 * frame + 10 * 2 ** (pixel_format.bits - 8), pixel_format)


def dim_frame(frame: np.ndarray, pixel_format: PixelFormat, _: np.random.Generator) -> np.ndarray:
    return digitise_frame(frame / 3, pixel_format)


def blur_frame(
    frame: np.ndarray, pixel_format: PixelFormat, _: np.random.Generator, sigma: float = 0.01
) -> np.ndarray:
    """`sigma` is that of a Gaussian, as a fraction of the width."""
    return apply_per_plane(
        frame, pixel_format, lambda plane: cv2.GaussianBlur(plane, (0, 0), sigma * plane.shape[1])
    )


def add_gas_puff(
    frame: np.ndarray, pixel_format: PixelFormat, rng: np.random.Generator
) -> np.ndarray:
    """A pink spot anywhere, with a sigma of 4% of the width and four times the mean level."""
    height, width = frame.shape[:2]
    vertical, horizontal = (
        np.exp(-0.5 * ((np.arange(size) - rng.uniform(0.15, 0.85) * size) / (0.04 * width)) ** 2)
        for size in (height, width)
    )
    spot = 4 * frame.mean() * np.outer(vertical, horizontal)
    if pixel_format.layout == 'RGB':
        spot = spot[..., None] * _PUFF_RGB
    for site, colour in enumerate(pixel_format.cell):
        spot[site // 2 :: 2, site % 2 :: 2] *= _PUFF_RGB[colour]
    return digitise_frame(frame + spot, pixel_format)


def translate_frame(
    frame: np.ndarray,
    pixel_format: PixelFormat,
    rng: np.random.Generator,
    shift: float = 0.0,
    rotation_deg: float = 0.0,
    zoom: float = 1.0,
) -> np.ndarray:
    """`shift` is a fraction of the width, in a random direction."""
    angle = rng.uniform(0, 2 * np.pi)

    def warp_plane(plane: np.ndarray) -> np.ndarray:
        height, width = plane.shape[:2]
        matrix = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), rotation_deg, zoom)
        matrix[:, 2] += shift * width * np.array([np.cos(angle), np.sin(angle)])
        return cv2.warpAffine(plane, matrix, (width, height), borderMode=cv2.BORDER_REPLICATE)

    return apply_per_plane(frame, pixel_format, warp_plane)


def shift_frame(
    frame: np.ndarray, pixel_format: PixelFormat, rng: np.random.Generator
) -> np.ndarray:
    """By 2.5% of the width."""
    return translate_frame(frame, pixel_format, rng, _SHIFT_FRACTION)


# The zoo's stored metrics use these keys.
PERTURBATIONS: dict[str, Perturbation] = {
    'brightened': brighten_frame,
    'dimmed': dim_frame,
    'blurred': blur_frame,
    'puffed': add_gas_puff,
    'shifted': shift_frame,
}
