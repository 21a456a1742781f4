"""One seeded flat top: all that the controller cannot change."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from mmpst.simulation.control.discharge import SteeredDivertedDischarge
from mmpst.simulation.signals import SmoothNoise

STEP_S = 1e-4
START_S, SWITCH_S, TAIL_S = 1.5, 2.0, 0.5
_CONFINEMENT_S, _CRASH_PERIOD_S = 0.06, 0.07
_GAP_INTERVAL_STEPS = 20


class SteeredDischarge(Protocol):
    """A simulated discharge whose R the plant sets. The radii are those of the vessel."""

    major_radius: float
    minor_radius: float
    exposure_ms: float

    def compute_minor_radii(self, time_s: np.ndarray) -> np.ndarray: ...

    def render_frame(self, time_s: float, r: float, rng: np.random.Generator) -> np.ndarray: ...


DischargeFactory = Callable[[np.random.Generator, float], SteeredDischarge]
"""Takes a random generator and the discharge's duration in seconds."""


class Scenario:
    """The camera steers from SWITCH_S on, for `window_s`. Arrays have a value for each step.

    The controlled quantity is R, which is to stay at `target`.
    """

    quantity, sign = 'R', 1
    """The quantity's name, and the sign of its change as the plasma moves outwards."""

    def __init__(self, create_discharge: DischargeFactory, seed: int, window_s: float) -> None:
        # `mmpst simulate` draws from other streams, so no model has seen this discharge.
        rng, self.noise_rng = np.random.default_rng([seed, 0, 12]).spawn(2)
        self.window_s = (SWITCH_S, SWITCH_S + window_s)
        end_s = self.window_s[1] + TAIL_S
        self.time_s = time_s = np.arange(round(START_S / STEP_S), round(end_s / STEP_S)) * STEP_S
        self.discharge = discharge = create_discharge(rng, end_s + 1)
        self.target = discharge.major_radius + discharge.minor_radius * rng.uniform(0, 0.1)
        self.a = discharge.compute_minor_radii(time_s)
        heated_s = np.maximum(time_s - SWITCH_S - rng.uniform(0.05, 0.3), 0)
        heating = rng.uniform(0.1, 0.25) * -np.expm1(-heated_s / _CONFINEMENT_S)
        crashes = 0.015 * (time_s / _CRASH_PERIOD_S % 1)
        self.beta_p = 0.6 + heating + crashes + 0.03 * SmoothNoise(rng, 1, (0.5, 5))(time_s)[:, 0]
        drift = rng.uniform(-0.001, 0.002) * (time_s - SWITCH_S)
        self.magnetic_error = rng.uniform(0.01, 0.02) + drift + rng.normal(0, 2e-4, len(time_s))

    def find_target_radius(self) -> float:
        """The R at which the quantity is on target in the first step."""
        return self.target

    def compute_true_value(self, step: int, r: float) -> float:
        """The quantity with the plasma at `r`. Call it for each step in order."""
        return r


class OuterGapScenario(Scenario):
    """The outer gap is to keep its value at SWITCH_S and R's target, while the shape changes."""

    quantity, sign = 'outer gap', -1

    def __init__(self, create_discharge: DischargeFactory, seed: int, window_s: float) -> None:
        super().__init__(create_discharge, seed, window_s)
        assert isinstance(self.discharge, SteeredDivertedDischarge)
        self._measure_gap, self._switch_r = self.discharge.measure_outer_gap, self.target
        self.target = self._measure_gap(SWITCH_S, self._switch_r)

    def find_target_radius(self) -> float:
        return self._switch_r + self._measure_gap(START_S, self._switch_r) - self.target

    def compute_true_value(self, step: int, r: float) -> float:
        # Measuring the outline is slow, so between measurements the gap follows R alone.
        if step % _GAP_INTERVAL_STEPS == 0:
            self._contact_r = r + self._measure_gap(self.time_s[step], r)
        return self._contact_r - r
