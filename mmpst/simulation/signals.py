"""Smooth functions of time."""

import numpy as np

_SINE_COUNT = 4


class SmoothNoise:
    """`count` random signals of unit variance, each a sum of sines within `band_hz`."""

    def __init__(self, rng: np.random.Generator, count: int, band_hz: tuple[float, float]) -> None:
        log_hz = rng.uniform(np.log(band_hz[0]), np.log(band_hz[1]), (count, _SINE_COUNT))
        self._angular_frequency = 2 * np.pi * np.exp(log_hz)
        self._phase = rng.uniform(0, 2 * np.pi, (count, _SINE_COUNT))

    def __call__(self, time_s: np.ndarray | float) -> np.ndarray:
        """The shape of `time_s`, followed by `count`."""
        angle = np.multiply.outer(time_s, self._angular_frequency) + self._phase
        return np.sin(angle).sum(axis=-1) / np.sqrt(_SINE_COUNT / 2)


def smoothstep(x: np.ndarray | float) -> np.ndarray:
    x = np.minimum(np.maximum(x, 0), 1)
    return x * x * (3 - 2 * x)
