"""A diverted discharge of the simulator, at the R that the plant gives it."""

import msgspec
import numpy as np

from mmpst.plasma.gaps import measure_gaps
from mmpst.simulation.discharge import Discharge
from mmpst.simulation.plasma_conditions import PlasmaConditions
from mmpst.simulation.renderer import Renderer
from mmpst.simulation.settings import SimulatedMachine


class SteeredDivertedDischarge:
    """A `SteeredDischarge`. It is diverted, since the wall would fix a limited plasma's R - a."""

    def __init__(
        self,
        machine: SimulatedMachine,
        renderer: Renderer,
        max_exposure_ms: float,
        rng: np.random.Generator,
        duration_s: float,
    ) -> None:
        self._renderer, chamber, plasma = renderer, renderer.chamber, machine.plasma
        lower = plasma.lower if plasma.upper or plasma.double else 1.0
        plasma = msgspec.structs.replace(plasma, limited=0.0, lower=lower)
        self._discharge = Discharge(chamber, machine.vessel, plasma, rng, duration_s)
        self._conditions = PlasmaConditions(
            rng, duration_s, max_exposure_ms, machine.events, self._discharge.flat_top_s
        )
        self._conditions.misalignment *= machine.camera_drift
        self.major_radius, self.minor_radius = float(chamber.centre[0]), chamber.minor_radius
        self.exposure_ms = self._conditions.exposure_ms

    def compute_minor_radii(self, time_s: np.ndarray) -> np.ndarray:
        return self._discharge.compute_minor_radii(time_s)

    def _compute_outlines(self, time_s: float, r: float) -> np.ndarray:
        """(1, points, 2). The plasma stops at the wall if `r` would move it beyond."""
        outlines = self._discharge.compute_requested_outlines(np.array([time_s]))
        shift = r - (outlines[..., 0].min() + outlines[..., 0].max()) / 2
        shifted = outlines + np.array([shift, 0])
        return self._renderer.chamber.move_outlines(outlines, shifted, 0.0)

    def measure_outer_gap(self, time_s: float, r: float) -> float:
        (outline,) = self._compute_outlines(time_s, r)
        return measure_gaps(self._renderer.chamber.wall, outline)['outer']

    def render_frame(self, time_s: float, r: float, rng: np.random.Generator) -> np.ndarray:
        outlines = self._compute_outlines(time_s, r)
        (equilibrium,) = self._discharge.compute_equilibria(np.array([time_s]), outlines)
        return self._renderer.render_frame(equilibrium, 1.0, self._conditions, time_s, rng)[0]
