"""The frames as fitting targets, and the robust loss of a model's residuals."""

from dataclasses import dataclass

import cv2
import numpy as np

from mmpst.machine.calibration.filters import ImageFilters

# The fraction of the pattern common to all residuals that is attributed to the wall's texture.
_STATIC_FRACTION = 0.85
# The loss is quadratic below this fraction of the frames' variance, and logarithmic above it.
_LOSS_FLOOR = 0.02
_MAX_SATURATED_FRACTION = 0.2


def sample_image(image: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Flat samples at a grid (rows, columns, 2) of positions from 0 to 1, with antialiasing."""
    size = np.array(image.shape[::-1])
    sigma_x, sigma_y = 0.3 * size / positions.shape[1::-1]
    blurred = cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma_x, sigmaY=sigma_y)
    pixels = (positions * size - 0.5).astype(np.float32)
    return cv2.remap(blurred, pixels, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE).ravel()  # type: ignore[call-overload]


@dataclass(frozen=True)
class Weighting:
    """The state of the iteratively reweighted least squares. Arrays are (frames, pixels)."""

    weights: np.ndarray
    wall_gains: np.ndarray
    """How strongly the wall's static texture shows in each residual."""
    wall_light: np.ndarray
    """The part of each residual that is attributed to that texture."""

    def estimate_texture(self, images: np.ndarray) -> np.ndarray:
        """The pattern (..., pixels) that is common to `images` (frames, ..., pixels)."""
        weighted_gains = self.weights * self.wall_gains
        norm = (weighted_gains * self.wall_gains).sum(axis=0) + np.float32(1e-9)
        return np.einsum('f...n,fn->...n', images, weighted_gains / norm)

    def whiten_images(self, images: np.ndarray) -> np.ndarray:
        """Removes _STATIC_FRACTION of the variance of the pattern that is common to all frames."""
        amplitude = np.float32(1 - (1 - _STATIC_FRACTION) ** 0.5)
        texture = amplitude * self.estimate_texture(images)
        return images - np.einsum('fn,...n->f...n', self.wall_gains, texture)


class Targets:
    """High-passed frames, in units of their local brightness, with which model errors grow."""

    def __init__(self, samples: np.ndarray, saturation: np.ndarray, filters: ImageFilters) -> None:
        """`samples` and `saturation` are (frames, rays)."""
        self._filters, reduce = filters, filters.build_reducer()
        self._is_usable = (reduce(saturation) < _MAX_SATURATED_FRACTION).astype(np.float32)
        images = reduce(samples)
        images -= np.quantile(images, 0.01, axis=1, keepdims=True)
        self._mean = images.mean(axis=1, keepdims=True) + np.float32(1e-6)
        self.scale = 1 / (np.maximum(filters.blur_pixels(images), 0) + 0.5 * self._mean)
        self.images = filters.apply_high_pass(images) * self.scale
        self._floor = np.float32(_LOSS_FLOOR * self.images.var() + 1e-12)
        self.initial_weighting = Weighting(
            self._is_usable * (_LOSS_FLOOR / self._floor),
            self.scale * self._mean,
            np.zeros_like(images),
        )
        centred = self.images - self.images.mean(axis=1, keepdims=True)
        self._null_costs = np.log(self._compute_variance(centred, self.initial_weighting)).mean(1)

    def _compute_variance(self, residuals: np.ndarray, weighting: Weighting) -> np.ndarray:
        squares = weighting.whiten_images(residuals) ** 2 * self._is_usable
        return self._floor + self._filters.smooth_pixels(squares)

    def compute_loss(
        self, residuals: np.ndarray, previous: Weighting
    ) -> tuple[np.ndarray, Weighting]:
        """Each frame's loss relative to a model with no plasma, and the next weighting."""
        pattern = self.scale * self._mean * previous.estimate_texture(residuals)
        weighted = pattern * previous.weights
        gains = (weighted * residuals).sum(axis=1) / ((weighted * pattern).sum(axis=1) + 1e-9)
        gains = np.clip(gains / max(gains.mean(), 1e-9), 0.3, 3)[:, None] * self.scale * self._mean
        weighting = Weighting(previous.weights, gains, previous.wall_light)
        variance = self._compute_variance(residuals, weighting)
        weights = self._filters.smooth_pixels(1 / variance) * self._is_usable
        wall_light = np.float32(_STATIC_FRACTION) * gains * weighting.estimate_texture(residuals)
        costs = np.log(variance).mean(axis=1) - self._null_costs
        return costs, Weighting(weights, gains, wall_light)
