"""Real equilibria in the form that the renderer takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.interpolate import RectBivariateSpline

from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.formats import read_flux_equilibria
from mmpst.plasma.boundary import Boundary, Topology
from mmpst.plasma.flux import FluxMap, find_saddles
from mmpst.plasma.outline import measure_shape, resample_outline
from mmpst.plasma.wall import check_wall_contains
from mmpst.plasma.x_points import LOWER, UPPER
from mmpst.simulation.chamber import Chamber
from mmpst.simulation.equilibrium import Equilibrium
from mmpst.simulation.fields import compute_signed_distance, interpolate_field

_OUTLINE_POINT_COUNT = 128
# In minor radii of the plasma.
_TANGENT_CHORD, _LEG_LENGTH, _MAX_NULL_DISTANCE, _MIN_NULL_FLUX = 0.2, 5.0, 1.0, -0.02
# In minor radii of the chamber.
_SCALED_MINOR_RADIUS, _SCALED_MIN_GAP = 0.9, 0.04


@dataclass(frozen=True, eq=False)
class RealEquilibrium(Equilibrium):
    shape: np.ndarray
    """The six parameters, as `mmpst labels` reads them from the source."""


def load_equilibria(chamber: Chamber, sources: Sequence[PathLike]) -> list[RealEquilibrium]:
    """Every equilibrium in these files and directories. Each must lie inside the wall."""
    equilibria = []
    for stored in read_flux_equilibria(sources):
        assert stored.boundary
        check_wall_contains(chamber.wall, stored.boundary.outline, '`machine`', stored.source)
        equilibria.append(convert_equilibrium(chamber, stored.shape, stored.boundary, stored.flux))
    return equilibria


def load_scaled_equilibrium(chamber: Chamber, source: PathLike) -> RealEquilibrium:
    """Keeps the elongation and triangularities. A limited plasma is moved onto the column."""
    stored, *others = read_flux_equilibria([source])
    if others:
        raise InputError(
            f'{source}: holds {1 + len(others)} equilibria, but `equilibrium` takes one; '
            'give one g-file, or use `equilibria`.'
        )
    boundary, flux = stored.boundary, stored.flux
    assert boundary
    r, z, a, kappa, *_ = measure_shape(boundary.outline)
    size = _SCALED_MINOR_RADIUS * chamber.minor_radius * min(1, chamber.max_elongation / kappa)
    requested = chamber.centre + (boundary.outline[None] - [r, z]) * size / a
    moved = chamber.move_outlines(chamber.centre, requested, _SCALED_MIN_GAP * chamber.minor_radius)
    if boundary.topology is Topology.LIMITED:
        moved = chamber.move_outlines(moved, moved - [chamber.centre[0], 0], 0.0)
    outline = moved[0]
    scale = np.ptp(outline[:, 0]) / (2 * a)
    shift = outline[0] - scale * boundary.outline[0]
    x_lower, x_upper = (
        None if x_point is None else scale * x_point + shift
        for x_point in (boundary.x_lower, boundary.x_upper)
    )
    if flux is not None:
        flux = FluxMap(scale * flux.r + shift[0], scale * flux.z + shift[1], flux.psi)
    shape = stored.shape * [scale, scale, scale, 1, 1, 1] + [*shift, 0, 0, 0, 0]
    scaled_boundary = Boundary(outline, boundary.topology, x_lower, x_upper)
    return convert_equilibrium(chamber, shape, scaled_boundary, flux)


def convert_equilibrium(
    chamber: Chamber, shape: np.ndarray, boundary: Boundary, flux: FluxMap | None
) -> RealEquilibrium:
    """Without `flux`, of which the outline must be a surface, the distance from it stands in."""
    outline = boundary.outline
    if flux is None:
        nulls = np.full((2, 3), np.nan)
        for half, x_point in enumerate((boundary.x_lower, boundary.x_upper)):
            if x_point is not None:
                nulls[half] = *x_point, 0
        compute_flux = partial(_compute_distance_flux, chamber, boundary)
        return RealEquilibrium(boundary, nulls, compute_flux, shape)
    level = float(np.median(flux.evaluate(outline)))
    slope = float(flux.evaluate(outline[outline[:, 0].argmax()], r_order=1))
    normalised = FluxMap(flux.r, flux.z, (flux.psi - level) / slope)
    nulls = _find_nulls(chamber, outline, find_saddles(flux), normalised)
    return RealEquilibrium(boundary, nulls, partial(_resample_flux, chamber, normalised), shape)


def _find_nulls(
    chamber: Chamber, outline: np.ndarray, saddles: np.ndarray, flux: FluxMap
) -> np.ndarray:
    """Of the saddles inside the wall, the nearest to the bottom and to the top of `outline`."""
    minor_radius, nulls = np.ptp(outline[:, 0]) / 2, np.full((2, 3), np.nan)
    candidates = [
        (r, z, value)
        for (r, z), value in zip(saddles.tolist(), flux.evaluate(saddles).tolist(), strict=True)
        if value > _MIN_NULL_FLUX * minor_radius
        and interpolate_field(chamber.clearance, chamber.grid_geometry, r, z) > 0
    ]
    for half, sign in enumerate((LOWER, UPPER)):
        tip = outline[(sign * outline[:, 1]).argmax()]
        distances = [np.hypot(*(tip - candidate[:2])) for candidate in candidates]
        if min(distances, default=np.inf) < _MAX_NULL_DISTANCE * minor_radius:
            nulls[half] = candidates[np.argmin(distances)]
    return nulls


def _resample_flux(chamber: Chamber, flux: FluxMap) -> np.ndarray:
    """On the chamber's grid. Beyond the flux map it is high, so that there is no light."""
    r, z = chamber.grid.r, chamber.grid.z
    values = RectBivariateSpline(flux.z, flux.r, flux.psi.T)(z, r)
    values[(z < flux.z[0]) | (z > flux.z[-1])] = 10 * chamber.minor_radius
    values[:, (r < flux.r[0]) | (r > flux.r[-1])] = 10 * chamber.minor_radius
    return values


def _compute_distance_flux(chamber: Chamber, boundary: Boundary) -> np.ndarray:
    """From the signed distance to a separatrix: the outline, continued through its X-points."""
    outline = boundary.outline
    if len(outline) > 2 * _OUTLINE_POINT_COUNT:
        outline = resample_outline(outline, _OUTLINE_POINT_COUNT)
    flux, minor_radius = compute_signed_distance(chamber.grid, outline), np.ptp(outline[:, 0]) / 2
    for x_point in (boundary.x_lower, boundary.x_upper):
        if x_point is None:
            continue
        offsets = x_point - outline
        offsets = np.roll(offsets, -np.hypot(*offsets.T).argmin(), axis=0)
        chords = offsets[np.hypot(*offsets.T) > _TANGENT_CHORD * minor_radius][[0, -1]]
        legs = _LEG_LENGTH * minor_radius * chords / np.hypot(*chords.T)[:, None]
        private_region = np.vstack([x_point, x_point + legs])
        flux = np.minimum(flux, compute_signed_distance(chamber.grid, private_region))
    # Flux surfaces are further apart on the inboard side, as the slope of a flux is R B_p.
    return flux * np.maximum(chamber.grid.r, chamber.grid.cell_size) / outline[:, 0].max()
