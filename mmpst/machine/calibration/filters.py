"""Separable Gaussian filters as matrices, applied to stacks of flattened images."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from mmpst.machine.lens import ImageSize

# All sigmas are in fitted pixels.
_ANTIALIAS_SIGMA, _SMOOTHING_SIGMA = 0.55, 1.2
_BRIGHTNESS_SIGMA = 2.5
_DERIVATIVE_STEP = 0.05


class HighPass(NamedTuple):
    """Subtracts `fraction` of the image that is blurred by `sigma`."""

    sigma: float
    fraction: float


class SeparableFilter:
    """Resamples images (..., height * width) from `source_size` to `size`."""

    def __init__(
        self,
        source_size: ImageSize,
        size: ImageSize,
        sigma: float,
        shift: tuple[float, float] = (0.0, 0.0),
    ) -> None:
        self._across, self._down = (
            _build_gaussian_matrix(source_size[axis], size[axis], sigma, shift[axis])
            for axis in (0, 1)
        )

    def __call__(self, images: np.ndarray) -> np.ndarray:
        across, down = self._across, self._down
        rows = images.reshape(-1, across.shape[1]) @ across.T
        result = down @ rows.reshape(-1, down.shape[1], len(across))
        return result.reshape(*images.shape[:-1], -1)


@lru_cache(maxsize=512)
def _build_gaussian_matrix(source_count: int, count: int, sigma: float, shift: float) -> np.ndarray:
    positions = (np.arange(source_count) + 0.5) * count / source_count
    offsets = (positions - (np.arange(count)[:, None] + 0.5 + shift)) / sigma
    # Truncation keeps denormal numbers, which are slow, out of the products.
    weights = np.exp(-0.5 * offsets**2) * (np.abs(offsets) < 5)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)


class ImageFilters:
    """The filters between a grid of rays and the coarser grid of pixels that is fitted."""

    def __init__(self, ray_size: ImageSize, fit_size: ImageSize, high_pass: HighPass) -> None:
        self._sizes = ray_size, fit_size
        self.blur_pixels = SeparableFilter(fit_size, fit_size, _BRIGHTNESS_SIGMA)
        self._low_pass = SeparableFilter(fit_size, fit_size, high_pass.sigma)
        self._low_pass_fraction = np.float32(high_pass.fraction)
        self.smooth_pixels = SeparableFilter(fit_size, fit_size, _SMOOTHING_SIGMA)

    def build_reducer(
        self, blur: float = 0.0, shift: tuple[float, float] = (0.0, 0.0)
    ) -> SeparableFilter:
        """From rays to pixels, with the sigma of a lens's `blur` in fitted pixels."""
        return SeparableFilter(*self._sizes, math.hypot(_ANTIALIAS_SIGMA, blur), shift)

    def compute_gradients(self, image: np.ndarray, blur: float) -> np.ndarray:
        """(2, pixels): the reduced image's derivatives along x and y, per fitted pixel."""
        differences = [
            self.build_reducer(blur, (x, y))(image) - self.build_reducer(blur, (-x, -y))(image)
            for x, y in _DERIVATIVE_STEP * np.eye(2)
        ]
        return np.array(differences) / np.float32(2 * _DERIVATIVE_STEP)

    def apply_high_pass(self, images: np.ndarray) -> np.ndarray:
        """Suppresses smooth light, such as reflections and vignetting, which is not modelled."""
        return images - self._low_pass_fraction * self._low_pass(images)
