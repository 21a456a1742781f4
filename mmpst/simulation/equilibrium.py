"""Equilibria in the form that the renderer takes, and the analytic ones."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from mmpst.plasma.boundary import Boundary, Topology
from mmpst.plasma.x_points import DOUBLE_NULL_SEPARATION_M
from mmpst.simulation.chamber import Chamber
from mmpst.simulation.last_closed_surface import trace_last_closed_surface
from mmpst.simulation.solovev import evaluate_flux_on_grid, fit_flux

_RAYS_PER_REQUESTED_POINT = 3
_BATCH_SIZE = 64


@dataclass(frozen=True, eq=False)
class Equilibrium:
    """Flux is in metres: it is 0 on the boundary, and rises by 1 a metre at its outboard point.

    Attributes:
        nulls: (2, 3): r, z and flux of the nearest lower and upper saddle, active or not; or NaN.
        compute_flux: Returns the flux on the chamber's grid. Labels never need it.
    """

    boundary: Boundary
    nulls: np.ndarray
    compute_flux: Callable[[], np.ndarray]


def solve_equilibria(
    chamber: Chamber, outlines: np.ndarray, x_point_strength: np.ndarray, a_constant: float
) -> Iterator[Equilibrium]:
    """The Solov'ev equilibrium for each requested outline, with the arguments of `fit_flux`.

    Its boundary is the last closed surface in `chamber`. That is the requested one if it touches
    the wall or has an X-point; otherwise it is the first surface that does.
    """
    for start in range(0, len(outlines), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        requested = outlines[batch]
        fits = fit_flux(requested, x_point_strength[batch], chamber.centre[0], a_constant)
        extremes = requested[:, :: requested.shape[1] // 4]
        centres = (extremes.min(axis=1) + extremes.max(axis=1)) / 2
        edges = np.roll(requested, -1, axis=1) - requested
        fractions = np.arange(_RAYS_PER_REQUESTED_POINT)[:, None] / _RAYS_PER_REQUESTED_POINT
        targets = requested[:, :, None] + fractions * edges[:, :, None]
        rays = targets.reshape(len(requested), -1, 2) - centres[:, None]
        yield from map(partial(_build_equilibrium, chamber), fits, centres, rays, strict=True)


def _build_equilibrium(
    chamber: Chamber, coefficients: np.ndarray, centre: np.ndarray, rays: np.ndarray
) -> Equilibrium:
    major_radius = float(chamber.centre[0])
    outline, nulls, level, slope = trace_last_closed_surface(
        coefficients, major_radius, chamber.clearance, chamber.grid_geometry, centre, rays
    )
    null_fluxes = nulls[:, 2].tolist()
    is_diverted = 0 in null_fluxes
    x_lower, x_upper = (
        nulls[half, :2] if is_diverted and flux < DOUBLE_NULL_SEPARATION_M else None
        for half, flux in enumerate(null_fluxes)
    )
    topology = Topology.from_x_points(x_lower is not None, x_upper is not None)

    def compute_flux() -> np.ndarray:
        normalised = coefficients / slope
        normalised[0, 0] -= level / slope
        return evaluate_flux_on_grid(normalised, major_radius, chamber.grid)

    return Equilibrium(Boundary(outline, topology, x_lower, x_upper), nulls, compute_flux)
