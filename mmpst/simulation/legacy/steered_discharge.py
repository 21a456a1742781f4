"""A discharge of the legacy simulator, at the R that the closed loop's plant gives it."""

import numpy as np

from mmpst.simulation.legacy.conditions import Conditions
from mmpst.simulation.legacy.discharge import Discharge
from mmpst.simulation.legacy.machine import Machine
from mmpst.simulation.legacy.renderer import Renderer


class SteeredLegacyDischarge:
    """A `SteeredDischarge`."""

    def __init__(
        self,
        machine: Machine,
        renderer: Renderer,
        max_exposure_ms: float,
        rng: np.random.Generator,
        duration_s: float,
    ) -> None:
        self._renderer, vessel = renderer, machine.vessel
        self._discharge = Discharge(vessel, rng, duration_s)
        self._conditions = Conditions(rng, duration_s, max_exposure_ms)
        self.major_radius, self.minor_radius = vessel.major_radius, vessel.minor_radius
        self.exposure_ms = self._conditions.exposure_ms

    def compute_minor_radii(self, time_s: np.ndarray) -> np.ndarray:
        return self._discharge.compute_shapes(time_s)[:, 2]

    def render_frame(self, time_s: float, r: float, rng: np.random.Generator) -> np.ndarray:
        return self._renderer(self._discharge.plasma(time_s, r), self._conditions, time_s, rng)
