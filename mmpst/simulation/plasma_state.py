"""The plasma in one frame: what its axisymmetric light and its filaments are computed from."""

import numpy as np

from mmpst.plasma.boundary import Topology
from mmpst.simulation.equilibrium import Equilibrium
from mmpst.simulation.plasma_conditions import PlasmaConditions

POLOIDAL_ANGLES = np.linspace(-np.pi, np.pi, 129)


class PlasmaState:
    """Lengths are in metres.

    Attributes:
        current_fraction: The current as a fraction of the flat top's.
        flux: On the chamber's grid.
        centre: That of the outline's bounding box.
        radii: The outline's distance from `centre` at each of POLOIDAL_ANGLES.
    """

    def __init__(
        self,
        equilibrium: Equilibrium,
        current_fraction: float,
        conditions: PlasmaConditions,
        time_s: float,
    ) -> None:
        self.equilibrium, self.current_fraction, self.time_s = equilibrium, current_fraction, time_s
        boundary = equilibrium.boundary
        self.events = conditions.compute_events(time_s, boundary.topology is not Topology.LIMITED)
        self.flux = equilibrium.compute_flux().astype(np.float32, order='C')
        self.centre = (boundary.outline.min(axis=0) + boundary.outline.max(axis=0)) / 2
        dr, dz = (boundary.outline - self.centre).T
        angles = np.arctan2(dz, dr)
        order = angles.argsort()
        self.radii = np.interp(POLOIDAL_ANGLES, angles[order], np.hypot(dr, dz)[order])
