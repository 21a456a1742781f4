"""The axisymmetric light of an equilibrium, on the chamber's grid.

The light is a sum of four components. Each is a profile across the flux surfaces, times a smooth
weight over the poloidal plane:

- the shell, where gas from the wall is ionised, with a faint glow from the core;
- the halo, in the scrape-off layer;
- radiators inside the boundary: a MARFE, and the X-point of a detached plasma;
- the divertor legs of each X-point.

Lengths are in minor radii of the chamber, and a line of sight across the shell collects about 1.
"""

import functools
import math

import cv2
import numba
import numpy as np

from mmpst.simulation.chamber import Chamber
from mmpst.simulation.plasma_conditions import PlasmaConditions
from mmpst.simulation.plasma_state import POLOIDAL_ANGLES, PlasmaState

_SHELL, _HALO, _RADIATOR, _LEG = range(4)
_CELLS_PER_WEIGHT_SAMPLE = 5
# The distance outside the surface at which each profile is tabulated.
_PROFILE_DISTANCE = np.linspace(-1, 1, 1025)
_OUTBOARD_WEIGHT = (1 + np.cos(POLOIDAL_ANGLES)) / 2
_COLUMN_WEIGHT = np.exp(-4 * (np.cos(POLOIDAL_ANGLES) + 0.35) ** 2)
# No light reaches beyond this flux, and so none reaches the closed surfaces around the coils.
_MAX_FLUX = 0.45
# A steeper flux is the edge of a real flux map, where it would pass for a separatrix.
_MAX_FLUX_SLOPE = 20.0
_CONNECTED = 2


def _build_profile(depth: float, inner_length: float, outer_length: float) -> np.ndarray:
    """Decays exponentially to both sides of `depth` inside the surface. Its integral is 1."""
    distance = _PROFILE_DISTANCE + depth
    profile = 1 / (np.exp(-distance / inner_length) + np.exp(distance / outer_length))
    profile /= np.trapezoid(profile, _PROFILE_DISTANCE)
    return np.where(profile > 1e-4, profile, 0)


@functools.lru_cache
def _build_profile_table(conditions: PlasmaConditions) -> np.ndarray:
    """(components, distances, species)."""
    shell = _build_profile(
        conditions.shell_depth, conditions.penetration_length, conditions.scrape_off_length
    )
    core = conditions.core_glow * _build_profile(0.08, 0.5, 0.03)
    leg_width = conditions.leg_width
    table = np.empty((4, len(_PROFILE_DISTANCE), 2), np.float32)
    table[_SHELL] = np.outer(shell, [1, 0.12]) + np.outer(core, [1, 0.8])
    table[_HALO] = np.outer(_build_profile(0.0, 0.015, 0.13), [1, 0.1])
    table[_RADIATOR] = np.outer(_build_profile(0.05, 0.05, 0.025), [0.7, 0.8])
    table[_LEG] = np.outer(_build_profile(0.0, 0.6 * leg_width, leg_width), [1, 0.5])
    table[..., 1] *= conditions.impurity
    return table


class EmissionModel:
    """Holds what depends on `chamber` alone."""

    def __init__(self, chamber: Chamber) -> None:
        self._chamber, grid = chamber, chamber.grid
        clearance = chamber.clearance / chamber.minor_radius
        self._wall_proximity = np.exp(-np.abs(clearance) / 0.08).astype(np.float32)
        # The weights are smooth, so they are computed on a coarse grid that cv2.resize enlarges.
        self._coarse_r, self._coarse_z = (
            cv2.resize(axis[None], (len(axis) // _CELLS_PER_WEIGHT_SAMPLE, 1))[0]
            for axis in (grid.r / chamber.minor_radius, grid.z / chamber.minor_radius)
        )

    def compute_emissivity(self, state: PlasmaState, conditions: PlasmaConditions) -> np.ndarray:
        """(rows, columns, 2): hydrogen and impurity light per minor radius of path."""
        chamber, events, a0 = self._chamber, state.events, self._chamber.minor_radius
        first_r, first_z, cell_size = chamber.grid_geometry
        centre_r, centre_z = state.centre.tolist()
        centre_cell = (
            round((centre_r - first_r) / cell_size),
            round((centre_z - first_z) / cell_size),
        )
        regions = (state.flux < _MAX_FLUX * a0).view(np.uint8)
        cv2.floodFill(regions, None, centre_cell, _CONNECTED)
        nulls = state.equilibrium.nulls / a0
        # Gas penetrates further into the thin, cold plasma of the ramps, and less in H-mode.
        shell_width = (1 + 2 * (1 - state.current_fraction)) * (1 - 0.35 * events.h_mode)
        return _sum_components(
            state.flux,
            regions,
            cv2.resize(self._compute_weights(state, nulls, conditions), regions.shape[::-1]),
            _build_profile_table(conditions),
            self._wall_proximity,
            np.fmin(nulls[:, 2], _MAX_FLUX),
            centre_cell[1],
            cell_size,
            a0,
            conditions.flux_weight,
            shell_width,
            (conditions.target_brightness + 15 * events.elm) * (1 - events.detachment),
        )

    def _compute_weights(
        self, state: PlasmaState, nulls: np.ndarray, conditions: PlasmaConditions
    ) -> np.ndarray:
        """(coarse rows, coarse columns, components)."""
        events, a0 = state.events, self._chamber.minor_radius
        # The fraction of the exhaust that reaches each divertor.
        lower_power, upper_power = (
            0.0 if math.isnan(flux) else math.exp(-max(flux, 0) / conditions.power_decay_length)
            for flux in nulls[:, 2].tolist()
        )
        diverted = max(lower_power, upper_power)
        recycling = conditions.compute_poloidal_profile(state.time_s, POLOIDAL_ANGLES)
        recycling *= 1 - diverted * (1 - conditions.diverted_dimming)
        recycling *= np.exp(diverted * conditions.ballooning * (2 * _OUTBOARD_WEIGHT - 1.3))
        column_glow = (1 - diverted) * conditions.column_glow * (3 - 2 * state.current_fraction)
        halo = conditions.halo * (1 - 0.7 * events.h_mode) + column_glow * _COLUMN_WEIGHT
        by_angle = np.zeros((len(POLOIDAL_ANGLES), 4))
        by_angle[:, _SHELL] = (1 - 0.3 * events.h_mode) * recycling
        by_angle[:, _HALO] = halo * recycling
        if events.elm:
            by_angle[:, _SHELL] *= 1 + 0.5 * events.elm * _OUTBOARD_WEIGHT
            by_angle[:, _HALO] += 1.2 * events.elm * _OUTBOARD_WEIGHT
        if events.marfe:
            alignment = np.cos(POLOIDAL_ANGLES - conditions.compute_marfe_angle(state.time_s))
            by_angle[:, _RADIATOR] = 8 * events.marfe * np.exp(20 * (alignment - 1))
        weights = _spread_edge_weights(
            self._coarse_r, self._coarse_z, state.centre / a0, state.radii / a0, by_angle
        )

        # A detached plasma's light leaves the targets and gathers at the X-point.
        leg_gain = 0.9 * conditions.divertor_brightness * (1 + 1.5 * events.detachment + events.elm)
        for null, sign, power in ((nulls[0], -1.0, lower_power), (nulls[1], 1.0, upper_power)):
            if power > 0:
                _add_divertor_weights(
                    weights,
                    self._coarse_r - null[0],
                    sign * (self._coarse_z - null[1]),
                    leg_gain * power,
                    1.1 - 0.75 * events.detachment,
                    conditions.divertor_asymmetry,
                    4 * events.detachment * power,
                )
        return weights


@numba.njit(cache=True, nogil=True, fastmath=True, error_model='numpy')
def _spread_edge_weights(
    r: np.ndarray, z: np.ndarray, centre: np.ndarray, radii: np.ndarray, by_angle: np.ndarray
) -> np.ndarray:
    """Extends weights `by_angle` over the plane. They fade with the distance from the outline."""
    weights = np.zeros((len(z), len(r), 4), np.float32)
    for row in range(len(z)):
        for column in range(len(r)):
            dr, dz = r[column] - centre[0], z[row] - centre[1]
            index = int((math.atan2(dz, dr) / (2 * math.pi) + 0.5) * (len(radii) - 1) + 0.5)
            outside = max(math.sqrt(dr * dr + dz * dz) - radii[index], 0.0)
            fade = math.exp(-min(outside**2, 4.0))
            weights[row, column, _HALO] = by_angle[index, _HALO] * fade
            weights[row, column, _SHELL] = by_angle[index, _SHELL] * fade**4
            weights[row, column, _RADIATOR] = by_angle[index, _RADIATOR] * fade**16
    return weights


@numba.njit(cache=True, nogil=True, fastmath=True, error_model='numpy')
def _add_divertor_weights(
    weights: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    leg_gain: float,
    leg_length: float,
    asymmetry: float,
    radiator_gain: float,
) -> None:
    """`x` and `y` are the coarse grid's axes around an X-point, with `y` towards the targets."""
    for row in range(len(y)):
        beyond = 1 / (1 + math.exp(min(-10 * (y[row] + 0.1), 20.0)))
        if beyond < 1e-3:
            continue
        for column in range(len(x)):
            square = x[column] ** 2 + y[row] ** 2
            tilt = asymmetry * x[column] / math.sqrt(0.06 + x[column] ** 2)
            weights[row, column, _LEG] += (
                leg_gain * beyond * math.exp(tilt - square / leg_length**2)
            )
            weights[row, column, _RADIATOR] += radiator_gain * math.exp(-min(square / 0.06, 20.0))


@numba.njit(cache=True, nogil=True, fastmath=True, error_model='numpy')
def _sum_components(
    flux: np.ndarray,
    regions: np.ndarray,
    weights: np.ndarray,
    profiles: np.ndarray,
    wall_proximity: np.ndarray,
    null_flux: np.ndarray,
    centre_row: int,
    cell_size_m: float,
    minor_radius_m: float,
    flux_weight: float,
    shell_width: float,
    target_gain: float,
) -> np.ndarray:
    """`flux` is in metres, and `null_flux` in minor radii."""
    rows, columns = flux.shape
    emissivity = np.zeros((rows, columns, 2), np.float32)
    # All is float32, so that the first two loops over a row are vectorised eight cells wide.
    zero, one, middle = np.float32(0), np.float32(1), np.float32((profiles.shape[1] - 1) / 2)
    flux_scale, slope_scale = np.float32(1 / minor_radius_m), np.float32(0.5 / cell_size_m)
    weight, shell_scale = np.float32(flux_weight), np.float32(1 / shell_width)
    values, slopes = np.empty(columns - 2, np.float32), np.empty(columns - 2, np.float32)
    indices = np.empty((4, columns - 2), np.uint32)

    def get_index(distance: np.float32) -> np.int32:
        return np.int32(
            min(max(middle * (one + distance) + np.float32(0.5), zero), middle + middle)
        )

    for row in range(1, rows - 1):
        leg_flux = np.float32(null_flux[0] if row < centre_row else null_flux[1])
        below, level, above = flux[row - 1], flux[row], flux[row + 1]
        for index in range(columns - 2):
            d_r, d_z = level[index + 2] - level[index], above[index + 1] - below[index + 1]
            values[index] = level[index + 1] * flux_scale
            slopes[index] = np.sqrt(d_r * d_r + d_z * d_z) * slope_scale
        for index in range(columns - 2):
            value, distance_per_flux = (
                values[index],
                one / (weight + (one - weight) * slopes[index]),
            )
            indices[_SHELL, index] = get_index(value * distance_per_flux * shell_scale)
            # The plasma streams along the open field lines, so the halo follows the flux alone.
            indices[_HALO, index] = get_index(value)
            indices[_RADIATOR, index] = get_index(value * distance_per_flux)
            indices[_LEG, index] = get_index((value - leg_flux) * distance_per_flux)
        for index in range(columns - 2):
            column = index + 1
            if regions[row, column] != _CONNECTED or slopes[index] > _MAX_FLUX_SLOPE:
                continue
            taper = one - (max(values[index], zero) * np.float32(1 / _MAX_FLUX)) ** 2
            proximity = wall_proximity[row, column]
            recycling = taper * (one + np.float32(2.5) * proximity)
            shell = weights[row, column, _SHELL] * recycling * shell_scale
            halo = weights[row, column, _HALO] * recycling
            radiator = weights[row, column, _RADIATOR] * taper
            leg = weights[row, column, _LEG] * taper * (one + np.float32(target_gain) * proximity)
            for species in range(2):
                emissivity[row, column, species] = (
                    shell * profiles[_SHELL, indices[_SHELL, index], species]
                    + halo * profiles[_HALO, indices[_HALO, index], species]
                    + radiator * profiles[_RADIATOR, indices[_RADIATOR, index], species]
                    + leg * profiles[_LEG, indices[_LEG, index], species]
                )
    return emissivity
