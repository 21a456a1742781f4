"""Random emissivity around an outline. It is wider than any one machine's, and needs no flux map.

Lengths are in minor radii of the chamber. A line of sight across the shell collects about 1.
"""

import math

import numba
import numpy as np

from mmpst.plasma.outline import BOUNDARY_POINT_COUNT
from mmpst.simulation.warping.coordinates import BOTTOM, TOP

_ANGLES = np.linspace(0, 2 * np.pi, BOUNDARY_POINT_COUNT + 1)
_ORDERS = np.arange(1, 6)[:, None]
_HARMONICS = np.vstack([np.cos(_ORDERS * _ANGLES), np.sin(_ORDERS * _ANGLES)])
_HARMONICS /= np.tile(_ORDERS, (2, 1)) * math.sqrt((1 / _ORDERS**2).sum())
_DISTANCES = np.linspace(-1, 1, 401)
_LEG_CHORD_POINTS = 3


def draw_poloidal_gain(sigma: float, rng: np.random.Generator) -> np.ndarray:
    """A smooth, positive factor for each position on the outline; its logarithm has `sigma`."""
    return np.exp(sigma * rng.normal(size=len(_HARMONICS)) @ _HARMONICS)


def _draw_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    return low * (high / low) ** rng.random()


def _build_bump(angle: float, width: float) -> np.ndarray:
    return np.exp((np.cos(_ANGLES - angle) - 1) / width**2)


def _build_profile(depth: float, inner_length: float, outer_length: float) -> np.ndarray:
    """Peaks near `depth` inside the outline, and has an integral of 1."""
    distance = _DISTANCES + depth
    profile = np.exp(-np.logaddexp(-distance / inner_length, distance / outer_length))
    return (profile / (profile.sum() * (_DISTANCES[1] - _DISTANCES[0]))).clip(1e-6)


def add_edge_light(
    emissivity: np.ndarray,
    coordinates: np.ndarray,
    flags: tuple[bool, bool],
    colour: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Adds a shell, a glow from the core and a halo to the (cells, channels) `emissivity`.

    Args:
        coordinates: Those of `compute_coordinates`, with distances in minor radii.
        flags: Whether the lower and the upper tip is an X-point.
        colour: (channels,): the mean gain.
    """
    tips = zip(flags, _ANGLES[[BOTTOM, TOP]], strict=True)
    tip_weight = sum(flag * _build_bump(angle, 0.4) for flag, angle in tips)
    shell = draw_poloidal_gain(rng.uniform(0.15, 0.7), rng) * (1 + 2 * rng.random() * tip_weight)
    halo = _draw_log_uniform(0.02, 0.5, rng) * shell * draw_poloidal_gain(0.4, rng)
    # The layers are wider where the flux expands, as it does near an X-point.
    width = draw_poloidal_gain(0.15, rng) * (1 + rng.random() * tip_weight)
    halo_width = width
    if not any(flags) and rng.random() < 0.6:
        # Light runs up and down the column, on the open field lines around a limited plasma.
        angle, spread = rng.uniform(1.75, 2.3), rng.uniform(0.3, 0.6)
        wings = _build_bump(angle, spread) + _build_bump(-angle, spread)
        halo += 3 * rng.random() ** 2 * (wings + rng.random() * _build_bump(np.pi, 1.0))
        halo_width = width * (1 + rng.uniform(0, 4) * wings)
    if rng.random() < 0.3:  # A MARFE, or another local radiator.
        angle = rng.normal(np.pi, 1.0)
        shell += rng.uniform(1, 8) * _build_bump(angle, rng.uniform(0.12, 0.4))
    core = np.full_like(shell, _draw_log_uniform(0.02, 0.8, rng))
    profiles = [
        _build_profile(
            rng.uniform(-0.005, 0.03),
            _draw_log_uniform(0.015, 0.14, rng),
            _draw_log_uniform(0.008, 0.04, rng),
        ),
        _build_profile(0.08, _draw_log_uniform(0.2, 2, rng), 0.03),
        _build_profile(0, 0.02, _draw_log_uniform(0.05, 0.25, rng)),
    ]
    tints = np.exp(rng.normal(size=(3, len(colour))) * [[0.1], [0.35], [0.15]])
    by_position = np.array([shell / width, core, halo, 1 / width, 1 / halo_width])
    tables = by_position.T, np.array(profiles).T, colour * tints
    _add_layers(emissivity, coordinates, *(np.array(t, np.float32, order='C') for t in tables))


def add_divertor_light(
    emissivity: np.ndarray,
    points: np.ndarray,
    outline: np.ndarray,
    flags: tuple[bool, bool],
    wall_proximity: np.ndarray,
    colour: np.ndarray,
    rng: np.random.Generator,
) -> None:
    """Adds two legs at each X-point, and at times those of an inactive one beyond a round tip."""
    for is_active, index in zip(flags, (BOTTOM, TOP), strict=True):
        if not is_active and rng.random() > (0.4 if any(flags) else 0.08):
            continue
        origin, gain = outline[index], _draw_log_uniform(0.3, 4, rng)
        chords = origin - outline[[index - _LEG_CHORD_POINTS, index + _LEG_CHORD_POINTS]]
        angles = np.arctan2(chords[:, 1], chords[:, 0])
        if not is_active:
            outward = _ANGLES[index] + rng.normal(0, 0.3)
            offset = rng.uniform(0.1, 0.5) * np.array([math.cos(outward), math.sin(outward)])
            origin, gain, angles = origin + offset, gain * rng.random(), outward + np.r_[0.8, -0.8]
        tint = colour * np.exp(rng.normal(0, 0.25, len(colour)))
        width, target_gain = _draw_log_uniform(0.02, 0.07, rng), rng.uniform(0, 8) * rng.random()
        length = _draw_log_uniform(0.2, 2.5, rng)
        for angle in angles.tolist():
            amplitude = tint * gain * math.exp(rng.normal(0, 0.4)) / (2 * width)
            geometry = (
                float(origin[0]),
                float(origin[1]),
                angle + rng.normal(0, 0.15),
                rng.normal(0, 0.3),
            )
            _add_leg(
                emissivity, points, wall_proximity, geometry, width, length, target_gain, amplitude
            )


@numba.njit(cache=True, nogil=True, fastmath=True, error_model='numpy')
def _add_layers(
    emissivity: np.ndarray,
    coordinates: np.ndarray,
    by_position: np.ndarray,
    by_distance: np.ndarray,
    colours: np.ndarray,
) -> None:
    last = len(by_distance) - 1.0
    middle = last / 2
    for cell in range(len(coordinates)):
        position = np.uint32(coordinates[cell, 0] + 0.5)
        distance = middle * coordinates[cell, 1]
        index = np.uint32(min(max(middle + distance * by_position[position, 3] + 0.5, 0), last))
        shell = by_position[position, 0] * by_distance[index, 0]
        core = by_position[position, 1] * by_distance[index, 1]
        index = np.uint32(min(max(middle + distance * by_position[position, 4] + 0.5, 0), last))
        halo = by_position[position, 2] * by_distance[index, 2]
        for k in range(emissivity.shape[1]):
            emissivity[cell, k] += (
                shell * colours[0, k] + core * colours[1, k] + halo * colours[2, k]
            )


@numba.njit(cache=True, nogil=True, fastmath=True, error_model='numpy')
def _add_leg(
    emissivity: np.ndarray,
    points: np.ndarray,
    wall_proximity: np.ndarray,
    geometry: tuple[float, float, float, float],
    width: float,
    length: float,
    target_gain: float,
    amplitude: np.ndarray,
) -> None:
    """A parabola. `geometry` holds its origin (r, z), its initial angle and its curvature."""
    origin_r, origin_z, angle, curvature = geometry
    cos, sin = math.cos(angle), math.sin(angle)
    for cell in range(len(points)):
        r, z = points[cell, 0] - origin_r, points[cell, 1] - origin_z
        along = r * cos + z * sin
        across = z * cos - r * sin - 0.5 * curvature * along * along
        square = (across * across + min(along, 0.0) ** 2) / (width * width)
        if square < 25:
            value = math.exp(-math.sqrt(square + 0.25) + 0.5 - (along / length) ** 2)
            value *= 1 + target_gain * wall_proximity[cell]
            for k in range(emissivity.shape[1]):
                emissivity[cell, k] += value * amplitude[k]
