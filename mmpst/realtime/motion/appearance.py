"""Statistics of frames that a dirty, fogged or replaced window changes."""

import numpy as np
from scipy import ndimage

from mmpst.realtime.motion.texture import bin_brightness, measure_relative_detail

_BLACK_QUANTILE = 0.01
# Added to the signal as a fraction of its mean, so that noise in dark regions does not dominate.
_SIGNAL_FLOOR = 0.1
_SHADING_SIGMAS_PX = 1.0, 2.0
_MAX_DETAIL_CONTRASTS = 4
_MIN_VALUE = 1e-6


def measure_appearance(
    images: np.ndarray, exposure_ms: np.ndarray, template: np.ndarray, contrast: float
) -> tuple[np.ndarray, np.ndarray]:
    """Returns two arrays with a row for each of `images`.

    The first has the logarithms of the brightness per exposure and of the amplitude of `template`.
    The second has a (G, G) band-pass of the logarithm of the brightness.
    """
    statistics, shadings, limit = [], [], _MAX_DETAIL_CONTRASTS * contrast
    for image, exposure in zip(images, np.ravel(exposure_ms), strict=True):
        brightness = bin_brightness(image)
        signal = np.maximum(brightness - np.quantile(brightness, _BLACK_QUANTILE), 0) + _MIN_VALUE
        amplitude = np.vdot(measure_relative_detail(image).clip(-limit, limit), template)
        statistics.append(np.log([signal.mean() / exposure, max(amplitude, _MIN_VALUE)]))
        level = np.log(signal + _SIGNAL_FLOOR * signal.mean())
        fine, coarse = (ndimage.gaussian_filter(level, sigma) for sigma in _SHADING_SIGMAS_PX)
        shadings.append(fine - coarse)
    return np.array(statistics), np.array(shadings)


def summarise_appearance(
    images: np.ndarray, exposure_ms: np.ndarray, template: np.ndarray, contrast: float
) -> tuple[np.ndarray, np.ndarray]:
    """The `appearance` and `shading` of a WallReference."""
    step = -(-len(images) // 256)
    statistics, shadings = measure_appearance(
        images[::step], exposure_ms[::step], template, contrast
    )
    return _compute_median_and_spread(statistics), _compute_median_and_spread(shadings)


def _compute_median_and_spread(values: np.ndarray) -> np.ndarray:
    """The spread is the standard deviation of a normal distribution with the same quantiles."""
    low, median, high = np.quantile(values, [0.16, 0.5, 0.84], axis=0)
    return np.array([median, (high - low) / 2], np.float32)
