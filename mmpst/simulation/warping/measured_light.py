"""The emissivity of labelled frames, mapped onto other outlines."""

from collections.abc import Sequence
from itertools import product

import numba
import numpy as np

from mmpst.machine.rays import PoloidalGrid
from mmpst.machine.tomography import Projector
from mmpst.plasma.boundary import Boundary
from mmpst.plasma.outline import BOUNDARY_POINT_COUNT, resample_outline
from mmpst.simulation.fields import GridGeometry, get_grid_geometry
from mmpst.simulation.warping.coordinates import (
    BOTTOM,
    TOP,
    compute_coordinates,
    compute_offset,
    describe_outline,
)
from mmpst.simulation.warping.random_light import draw_poloidal_gain
from mmpst.simulation.warping.shapes import get_x_point_flags

# For the lower and the upper half of the new outline: 0 takes the source's lower half.
_WHOLE_MAPPINGS, _SYMMETRIC_MAPPINGS = ((0, 1), (1, 0)), ((0, 0), (1, 1))
_SAME_ORIENTATION_WEIGHT = 3


class MeasuredLight:
    """Inverts frames of (frames, pixels, channels), each of which has a boundary.

    A boundary with no topology, as from six-number labels, stands for any topology.
    """

    def __init__(
        self,
        projector: Projector,
        grid: PoloidalGrid,
        points: np.ndarray,
        minor_radius: float,
        frames: np.ndarray,
        boundaries: Sequence[Boundary],
    ) -> None:
        self._outlines = [resample_outline(boundary.outline) for boundary in boundaries]
        self._grid_shape, self._grid_geometry = grid.shape, get_grid_geometry(grid)
        priors = [
            _build_prior(outline, boundary, points, minor_radius)
            for outline, boundary in zip(self._outlines, boundaries, strict=True)
        ]
        self.inversion = projector.invert_frames(frames, np.array(priors))
        self._sources = {
            (lower, upper): _list_sources(boundaries, (lower, upper))
            for lower, upper in product((False, True), repeat=2)
        }

    def add_warped_light(
        self,
        emissivity: np.ndarray,
        coordinates: np.ndarray,
        flags: tuple[bool, bool],
        rng: np.random.Generator,
    ) -> int | None:
        """Adds a random frame's light, and returns its index; None if none has these X-points."""
        if not (sources := self._sources[flags]):
            return None
        index, halves = sources[rng.integers(len(sources))]
        _add_warped(
            emissivity,
            coordinates,
            self.inversion.emissivity[index].reshape(*self._grid_shape, -1),
            self._grid_geometry,
            self._outlines[index],
            halves,
            draw_poloidal_gain(rng.uniform(0, 0.4), rng),
            # The inversion blurs the shell, so it is more often thinned than widened.
            np.exp(rng.normal(0.05, 0.15)),
        )
        return index


def _list_sources(
    boundaries: Sequence[Boundary], flags: tuple[bool, bool]
) -> list[tuple[int, tuple[int, int]]]:
    """The frames and mappings that give X-points where `flags` has them."""
    for mappings in (_WHOLE_MAPPINGS, _SYMMETRIC_MAPPINGS):
        sources = []
        for (index, boundary), halves in product(enumerate(boundaries), mappings):
            source_flags = get_x_point_flags(boundary)
            if boundary.topology is None or flags == tuple(source_flags[h] for h in halves):
                sources += [(index, halves)] * (_SAME_ORIENTATION_WEIGHT if halves == (0, 1) else 1)
        if sources:
            return sources
    return []


def _build_prior(
    outline: np.ndarray, boundary: Boundary, points: np.ndarray, minor_radius: float
) -> np.ndarray:
    """A shell, with a floor that lets the inversion find the core's glow, a halo and the legs."""
    distance = compute_coordinates(outline, points)[:, 1] / minor_radius
    prior = np.exp(-np.logaddexp(-(distance + 0.01) / 0.07, (distance + 0.01) / 0.025))
    prior += np.where(distance < 0, 0.03, 0.05 * np.exp(-np.abs(distance) / 0.2) + 0.002)
    for index, sign, flag in zip((BOTTOM, TOP), (-1, 1), get_x_point_flags(boundary), strict=True):
        x, y = ((points - outline[index]) / minor_radius).T
        weight = 0.15 if flag or boundary.topology is None else 0.03
        prior += weight * np.exp(-(x * x + y * y).clip(max=20)) * (sign * y > -0.1)
    return prior.astype(np.float32)


@numba.njit(cache=True, nogil=True, fastmath=True, error_model='numpy')
def _add_warped(
    emissivity: np.ndarray,
    coordinates: np.ndarray,
    source: np.ndarray,
    geometry: GridGeometry,
    outline: np.ndarray,
    halves: tuple[int, int],
    gain: np.ndarray,
    distance_scale: float,
) -> None:
    centre, rows = describe_outline(outline)
    first_r, first_z, cell_size = geometry
    origin_x, origin_y = (centre[0] - first_r) / cell_size, (centre[1] - first_z) / cell_size
    cell_rows, cell_scale = rows / cell_size, distance_scale / cell_size
    max_y, max_x = source.shape[0] - 1.001, source.shape[1] - 1.001
    mirrors_lower, mirrors_upper, one = halves[0] == 1, halves[1] == 0, np.uint32(1)
    for cell in range(len(coordinates)):
        position = coordinates[cell, 0]
        weight = gain[np.uint32(position + 0.5)]
        if mirrors_upper if position < BOUNDARY_POINT_COUNT / 2 else mirrors_lower:
            position = BOUNDARY_POINT_COUNT - position
        x, y = compute_offset(cell_rows, position, coordinates[cell, 1] * cell_scale)
        x, y = x + origin_x, y + origin_y
        # Beyond the source's grid, the light at its edge continues and fades.
        excess = max(-x, x - max_x, -y, y - max_y, 0.0)
        weight /= 1 + 0.1 * excess * excess
        x, y = min(max(x, 0.0), max_x), min(max(y, 0.0), max_y)
        column, row = np.uint32(x), np.uint32(y)
        x, y = x - column, y - row
        for k in range(emissivity.shape[1]):
            below = (1 - x) * source[row, column, k] + x * source[row, column + one, k]
            above = (1 - x) * source[row + one, column, k] + x * source[row + one, column + one, k]
            emissivity[cell, k] += weight * (below + y * (above - below))
