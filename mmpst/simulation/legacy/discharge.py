"""A random discharge: its current and shape over time, and the labels that a fit would give."""

from dataclasses import dataclass

import numpy as np

from mmpst.plasma.labels import Labels
from mmpst.plasma.outline import build_outline
from mmpst.simulation.signals import SmoothNoise, smoothstep
from mmpst.simulation.vessel import Vessel

LABEL_STEP_S = 0.005
_RAMP_NOISE_FACTOR = 6.0
_MAX_WAIST = 0.4


@dataclass(frozen=True)
class Plasma:
    """The plasma at one instant."""

    boundary: np.ndarray
    """(n, 2) points (r, z) in metres, in order."""
    current_fraction: float = 1.0
    """Of the flat top's current; 0 is no plasma."""
    diverted: tuple[float, float] = (0.0, 0.0)
    """From 0 to 1: how far the upper and the lower X-point have formed."""


class _OutlineVariation:
    """What the six parameters leave open, over about the range of real equilibria."""

    def __init__(self, rng: np.random.Generator) -> None:
        self._waist_per_null = rng.uniform(0, 1.2) * np.array([0.7, 1])
        self._waist_offset = 0.25 * rng.normal() + 0.15 * rng.normal(size=2)
        self._waist_noise = SmoothNoise(rng, 2, (0.2, 3.0))
        self._pointedness_per_delta = rng.uniform(0, 1.6) * np.array([0.7, -1, -1, 0.7])
        self._pointedness_offset = 0.12 * rng.normal(size=4)

    def compute_waist(self, time_s: float, upper: float, lower: float) -> np.ndarray:
        """A single null elongates its own end, which leaves the widest point nearer the other."""
        offset = (lower - upper) * self._waist_per_null + self._waist_offset
        return _MAX_WAIST * np.tanh(offset + 0.1 * self._waist_noise(time_s))

    def compute_pointedness(self, shape: np.ndarray, upper: float, lower: float) -> np.ndarray:
        """A factor for each arc. Where no X-point forms, triangularity fills the inboard corner."""
        rounded_delta = np.repeat(shape[4:] * [1 - upper, 1 - lower], 2)
        return np.exp(self._pointedness_per_delta * rounded_delta + self._pointedness_offset)


class Discharge:
    """Starts small and round on the column, grows to a flat top that drifts, and shrinks."""

    def __init__(self, vessel: Vessel, rng: np.random.Generator, duration_s: float = 0) -> None:
        self.vessel = vessel
        self.duration_s = duration_s or rng.uniform(1.2, 3.0)
        self._ramps_s = rng.uniform(0.15, 0.35, 2)
        self._current_a = rng.choice([3e5, 5e5]) * rng.uniform(0.9, 1.1)
        r0, a0, delta = vessel.major_radius, vessel.minor_radius, vessel.max_triangularity
        self._low = np.array([r0 - 0.15 * a0, -0.22 * a0, 0.7 * a0, 1.05, 0, 0])
        self._high = np.array([r0 + 0.2 * a0, 0.22 * a0, a0, vessel.max_elongation, delta, delta])
        self._programme = rng.normal(size=6)
        self._shape_noise = SmoothNoise(rng, 6, (0.2, 3.0))
        self._initial_shape = np.array([0, 0, 0.55 * a0, 1.05, 0.03, 0.03])
        self._initial_shape[1:] += rng.normal(size=5) * [0.08 * a0, 0.05 * a0, 0.03, 0.04, 0.04]
        # Limited throughout, or a lower, upper or double null for part of the flat top.
        topology_index = rng.choice(4, p=[0.3, 0.5, 0.1, 0.1])
        self._nulls = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])[topology_index]
        self._diverted_s = self.duration_s * rng.uniform([0.12, 0.65], [0.35, 0.88])
        self._squareness = rng.uniform(0.9, 1.15, 4)
        self._stays_on_column = not self._nulls.any() and rng.random() < 0.6
        # A separate stream, so that the frozen benchmark's other draws stay as they are.
        self._variation = _OutlineVariation(*rng.spawn(1))

    def compute_current_fraction(self, time_s: np.ndarray | float) -> np.ndarray:
        up_s, down_s = self._ramps_s
        return np.clip(np.minimum(time_s / up_s, (self.duration_s - time_s) / down_s), 0, 1)

    def compute_shapes(self, time_s: np.ndarray) -> np.ndarray:
        """The true six parameters, (n, 6)."""
        setting = np.tanh(0.75 * self._programme + 0.45 * self._shape_noise(time_s))
        flat_top = self._low + (self._high - self._low) * (setting + 1) / 2
        growth = smoothstep(self.compute_current_fraction(time_s))[:, None]
        shapes = self._initial_shape + growth * (flat_top - self._initial_shape)
        contact_r = self.vessel.column_radius + shapes[:, 2]
        lift = 0 if self._stays_on_column else smoothstep(1.6 * growth[:, 0] - 0.3)
        shapes[:, 0] = contact_r + lift * np.maximum(flat_top[:, 0] - contact_r, 0)
        return shapes

    def plasma(self, time_s: float, r: float | None = None) -> Plasma:
        """`r` replaces the programmed R, as when a controller has moved the plasma."""
        start_s, end_s = self._diverted_s
        upper, lower = self._nulls * smoothstep(min(time_s - start_s, end_s - time_s) / 0.08)
        pointedness = self._squareness + 0.7 * np.array([upper, upper, lower, lower])
        shape = self.compute_shapes(np.array([time_s]))[0]
        if r is not None:  # The column scrapes off what would overlap it.
            shape[[0, 2]] = r, min(shape[2], r - self.vessel.column_radius)
        fraction = float(self.compute_current_fraction(time_s))
        variety = self.vessel.outline_variety * float(smoothstep(fraction))
        pointedness *= self._variation.compute_pointedness(shape, upper, lower) ** variety
        waist = variety * self._variation.compute_waist(time_s, upper, lower)
        return Plasma(build_outline(shape, pointedness, waist=waist), fraction, (upper, lower))

    def build_labels(self, rng: np.random.Generator) -> Labels:
        """The shape with a fit's noise, which grows where the current is low."""
        time_s = np.arange(0, self.duration_s, LABEL_STEP_S)
        fraction = self.compute_current_fraction(time_s)
        a0 = self.vessel.minor_radius
        flat_top_noise = np.array([0.003 * a0, 0.003 * a0, 0.003 * a0, 0.004, 0.005, 0.005])
        noise = flat_top_noise * (1 + (_RAMP_NOISE_FACTOR - 1) * (1 - fraction[:, None]))
        shapes = self.compute_shapes(time_s) + noise * rng.normal(size=noise.shape)
        shapes[fraction < 0.08] = np.nan
        return Labels(time_s, shapes, self._current_a * fraction)
