"""The last closed flux surface of a Solov'ev flux: the first to touch the wall or an X-point.

It is searched along rays from the centre of the requested outline. A position on a ray is a
multiple of the distance to that outline, so the surface lies near 1.
"""

import numba
import numpy as np

from mmpst.simulation.fields import GridGeometry, interpolate_field
from mmpst.simulation.solovev import evaluate_flux

_RAY_START, _RAY_STEP, _RAY_END = 0.8, 0.1, 3.0
_BISECTION_STEPS, _WALL_BISECTION_STEPS, _NEWTON_STEPS = 3, 14, 12
# Newton's steps and differences, as fractions of the plasma's half height.
_MAX_NEWTON_STEP, _DIFFERENCE_STEP, _NEWTON_TOLERANCE = 0.15, 1e-3, 1e-5


@numba.njit(cache=True, nogil=True, error_model='numpy')
def trace_last_closed_surface(
    coefficients: np.ndarray,
    major_radius: float,
    clearance: np.ndarray,
    geometry: GridGeometry,
    centre: np.ndarray,
    rays: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The outline, with a point on each ray; its nulls; its flux; and the flux's outboard slope.

    Args:
        clearance: The distance from the wall, on the grid of `geometry`.
        rays: (4 k, 2) offsets from `centre`. Ray k points at the top, and ray 3 k at the bottom.

    Returns:
        The nulls are as in `Equilibrium`. The flux of one on the outline is exactly 0.
    """
    r, z, quarter = centre[0], centre[1], len(rays) // 4
    half_height = rays[quarter, 1]
    nulls, level = np.full((2, 3), np.nan), np.inf
    for half in range(2):
        ray = 3 * quarter if half == 0 else quarter
        null_r, null_z, flux = _find_saddle(
            coefficients, major_radius, r + 1.1 * rays[ray, 0], z + 1.1 * rays[ray, 1], half_height
        )
        is_adjacent = (null_z - z) * rays[ray, 1] > 0
        for step in range(5, 10):
            if is_adjacent:
                path_r, path_z = r + step / 10 * (null_r - r), z + step / 10 * (null_z - z)
                is_adjacent = evaluate_flux(coefficients, major_radius, path_r, path_z) < flux
        if is_adjacent and interpolate_field(clearance, geometry, null_r, null_z) > 0:
            nulls[half, 0], nulls[half, 1], nulls[half, 2] = null_r, null_z, flux
            level = min(level, flux)

    for ray in range(len(rays)):
        dr, dz = rays[ray, 0], rays[ray, 1]
        position, previous_flux = _RAY_START, -np.inf
        while previous_flux < level and position < _RAY_END:
            position += _RAY_STEP
            gap = interpolate_field(clearance, geometry, r + position * dr, z + position * dz)
            if gap < 0:
                position = _find_wall(clearance, geometry, r, z, dr, dz, position)
            flux = evaluate_flux(coefficients, major_radius, r + position * dr, z + position * dz)
            if flux < previous_flux:
                # Past a ridge: surfaces open at its saddle, which may be away from the tips.
                ridge = position - _RAY_STEP
                null_r, null_z, flux = _find_saddle(
                    coefficients, major_radius, r + ridge * dr, z + ridge * dz, half_height
                )
                if np.isnan(flux):
                    level = previous_flux
                elif flux < level:
                    half = int(null_z > z)
                    nulls[half, 0], nulls[half, 1], nulls[half, 2] = null_r, null_z, flux
                    level = flux
                break
            if gap < 0:
                level = min(level, flux)
                break
            previous_flux = flux

    outline = np.empty((len(rays), 2))
    for ray in range(len(rays)):
        dr, dz = rays[ray, 0], rays[ray, 1]
        position = _find_crossing(coefficients, major_radius, level, r, z, dr, dz)
        outline[ray, 0], outline[ray, 1] = r + position * dr, z + position * dz
    h = _DIFFERENCE_STEP * half_height
    slope = evaluate_flux(coefficients, major_radius, outline[0, 0] + h, outline[0, 1])
    slope -= evaluate_flux(coefficients, major_radius, outline[0, 0] - h, outline[0, 1])
    slope /= 2 * h
    for half in range(2):
        nulls[half, 2] = (nulls[half, 2] - level) / slope
        if nulls[half, 2] < _NEWTON_TOLERANCE * half_height:
            nulls[half, 2] = 0
            _snap_nearest_vertex(outline, nulls[half, 0], nulls[half, 1])
    return outline, nulls, level, slope


@numba.njit(cache=True, nogil=True)
def _find_wall(
    clearance: np.ndarray,
    geometry: GridGeometry,
    r: float,
    z: float,
    dr: float,
    dz: float,
    outside: float,
) -> float:
    """The position at which the ray crosses the wall, within two steps before `outside`."""
    position, step = outside - _RAY_STEP, _RAY_STEP
    for _ in range(_WALL_BISECTION_STEPS):
        step /= 2
        gap = interpolate_field(clearance, geometry, r + position * dr, z + position * dz)
        position += step if gap > 0 else -step
    return position


@numba.njit(cache=True, nogil=True)
def _snap_nearest_vertex(outline: np.ndarray, r: float, z: float) -> None:
    nearest, nearest_square = 0, np.inf
    for vertex in range(len(outline)):
        square = (outline[vertex, 0] - r) ** 2 + (outline[vertex, 1] - z) ** 2
        if square < nearest_square:
            nearest, nearest_square = vertex, square
    outline[nearest, 0], outline[nearest, 1] = r, z


@numba.njit(cache=True, nogil=True, error_model='numpy')
def _find_crossing(
    coefficients: np.ndarray,
    major_radius: float,
    level: float,
    r: float,
    z: float,
    dr: float,
    dz: float,
) -> float:
    """The first position on the ray at which the flux reaches `level`, or else its ridge."""
    step, low, high = _RAY_STEP, _RAY_START - 3 * _RAY_STEP, _RAY_START + _RAY_STEP
    low_flux = evaluate_flux(coefficients, major_radius, r + low * dr, z + low * dz)
    while True:
        high_flux = evaluate_flux(coefficients, major_radius, r + high * dr, z + high * dz)
        if high_flux >= level:
            break
        if high_flux < low_flux or high > _RAY_END:
            if step < _RAY_STEP / 100:
                return low
            # Beside an X-point the flux exceeds `level` only briefly: go back in shorter steps.
            high, step = low - step, step / 4
            high_flux = evaluate_flux(coefficients, major_radius, r + high * dr, z + high * dz)
        low, low_flux = high, high_flux
        high += step
    for _ in range(_BISECTION_STEPS):
        middle = (low + high) / 2
        flux = evaluate_flux(coefficients, major_radius, r + middle * dr, z + middle * dz)
        if flux < level:
            low, low_flux = middle, flux
        else:
            high, high_flux = middle, flux
    return low + (high - low) * (level - low_flux) / (high_flux - low_flux)


@numba.njit(cache=True, nogil=True, error_model='numpy')
def _find_saddle(
    coefficients: np.ndarray, major_radius: float, r: float, z: float, half_height: float
) -> tuple[float, float, float]:
    """(r, z, flux) by Newton's method from (`r`, `z`); NaN if that finds no saddle."""
    h, f = _DIFFERENCE_STEP * half_height, np.empty((3, 3))
    for _ in range(_NEWTON_STEPS):
        for i in range(3):
            for j in range(3):
                f[i, j] = evaluate_flux(
                    coefficients, major_radius, r + (i - 1) * h, z + (j - 1) * h
                )
        d_r, d_z = (f[2, 1] - f[0, 1]) / 2, (f[1, 2] - f[1, 0]) / 2
        d_rr, d_zz = f[2, 1] - 2 * f[1, 1] + f[0, 1], f[1, 2] - 2 * f[1, 1] + f[1, 0]
        d_rz = (f[2, 2] - f[2, 0] - f[0, 2] + f[0, 0]) / 4
        determinant = d_rr * d_zz - d_rz**2
        if determinant >= 0:
            break
        step_r = h * (d_zz * d_r - d_rz * d_z) / determinant
        step_z = h * (d_rr * d_z - d_rz * d_r) / determinant
        length = np.hypot(step_r, step_z) / half_height
        if length < _NEWTON_TOLERANCE:
            return r, z, f[1, 1]
        damping = min(1.0, _MAX_NEWTON_STEP / length)
        r, z = r - damping * step_r, z - damping * step_z
    return np.nan, np.nan, np.nan
