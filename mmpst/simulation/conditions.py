"""What changes a shot's images and says nothing about the plasma's shape."""

from abc import ABC, abstractmethod

import numpy as np

from mmpst.simulation.signals import SmoothNoise, smoothstep

GAS_VALVE_COUNT, WINDOW_COUNT = 3, 5
_PUFFS_PER_VALVE = 2
_FLASHES_PER_S, _FLASH_DECAY_S = 8.0, 0.004


class ShotConditions(ABC):
    """One shot's fuelling, wall state, optics and camera settings.

    The order of the random draws is fixed: the zoo's frozen data depend on it.
    """

    def __init__(
        self, rng: np.random.Generator, duration_s: float, max_exposure_ms: float = 2.0
    ) -> None:
        exposure_ms = float(np.exp(rng.uniform(*np.log([0.2, 2]))))
        self.exposure_ms = round(min(exposure_ms, max_exposure_ms), 3)
        # Operators shorten the exposure for bright shots, though not in proportion.
        self._mean_brightness = np.exp(0.35 * rng.normal()) * self.exposure_ms**-0.6
        self._brightness_noise = SmoothNoise(rng, 1, (0.3, 6.0))
        self._poloidal_amplitudes = 0.25 * rng.normal(size=6)
        self._poloidal_noise = SmoothNoise(rng, 6, (0.3, 4.0))
        self._draw_emission_parameters(rng)
        self.wall_gloss = rng.uniform(0.5, 1.5)
        self.window_glints = rng.exponential(1.0, WINDOW_COUNT) * (rng.random(WINDOW_COUNT) < 0.6)
        self.blur = rng.uniform(0.002, 0.007)
        self.glare = rng.uniform(0.02, 0.12)
        self.black_level = rng.uniform(0.01, 0.035)
        self.misalignment = rng.normal(size=3) * [0.0025, 0.0025, 0.003]
        self._vibration = SmoothNoise(rng, 3, (5.0, 40.0))
        puff_shape = (GAS_VALVE_COUNT, _PUFFS_PER_VALVE)
        self._puff_start_s = rng.uniform(0, duration_s, puff_shape)
        self._puff_duration_s = rng.uniform(0.05, 0.35, puff_shape)
        self._puff_flow = rng.exponential(1.0, puff_shape)
        flash_count = rng.poisson(_FLASHES_PER_S * duration_s)
        self._flash_time_s = rng.uniform(0, duration_s, flash_count)
        self._flashes = rng.uniform([0.1, 0.1, 0.008, 1], [0.9, 0.9, 0.05, 12], (flash_count, 4))

    @abstractmethod
    def _draw_emission_parameters(self, rng: np.random.Generator) -> None:
        """Draws the parameters of the simulator's model of the plasma's light."""

    def compute_brightness(self, time_s: float) -> float:
        return float(self._mean_brightness * np.exp(0.35 * self._brightness_noise(time_s)[0]))

    def compute_poloidal_profile(self, time_s: float, angle: np.ndarray) -> np.ndarray:
        """The relative recycling at each poloidal `angle`."""
        amplitudes = self._poloidal_amplitudes + 0.12 * self._poloidal_noise(time_s)
        harmonics = np.arange(1, 4)[:, None] * angle
        waves = np.concatenate([np.cos(harmonics), np.sin(harmonics)])
        return np.exp((amplitudes[:, None] * waves).sum(axis=0))

    def compute_gas_flows(self, time_s: float) -> np.ndarray:
        """The flow through each gas valve."""
        elapsed_s = time_s - self._puff_start_s
        opening = smoothstep(np.minimum(elapsed_s, self._puff_duration_s - elapsed_s) / 0.01)
        return (opening * self._puff_flow).sum(axis=1)

    def compute_flashes(self, time_s: float) -> np.ndarray:
        """Rows of x, y and radius, as fractions of the image, and intensity."""
        age = (time_s - self._flash_time_s) / _FLASH_DECAY_S
        is_active = (age >= 0) & (age < 4)
        flashes = self._flashes[is_active]
        flashes[:, 3] *= np.exp(-age[is_active])
        return flashes

    def compute_drift(self, time_s: float) -> np.ndarray:
        """The camera's shift in x and y, as fractions of the width, and its roll in radians."""
        return self.misalignment + 0.0005 * self._vibration(time_s)
