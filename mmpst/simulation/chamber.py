"""The space inside the limiter, and moving outlines within it."""

import numba
import numpy as np

from mmpst.machine.rays import PoloidalGrid
from mmpst.simulation.fields import (
    GridGeometry,
    compute_signed_distance,
    get_grid_geometry,
    interpolate_field,
)
from mmpst.simulation.line_integrals import MAX_CELL_COUNT
from mmpst.simulation.vessel import Vessel

_CELLS_PER_MINOR_RADIUS, _MARGIN_CELLS = 44, 2


def _build_grid(wall: np.ndarray, cell_size: float) -> PoloidalGrid:
    """Covers `wall` and a margin, with larger cells if there would be too many."""
    while True:
        margin = _MARGIN_CELLS * cell_size
        corners = [wall.min(axis=0) - margin, wall.max(axis=0) + margin]
        grid = PoloidalGrid.from_polygon(corners, cell_size)
        if grid.row_count * grid.column_count <= MAX_CELL_COUNT:
            return grid
        cell_size *= 1.05


class Chamber:
    """A limiter, and the size of the largest plasma that it is built for.

    Attributes:
        wall: (n, 2) points (r, z) in metres.
        centre: (r, z) of the largest plasma.
        clearance: For each cell of `grid`, its distance from `wall`: negative outside.
    """

    def __init__(
        self, wall: np.ndarray, centre: np.ndarray, minor_radius: float, max_elongation: float
    ) -> None:
        self.wall, self.centre = wall, centre
        self.minor_radius, self.max_elongation = minor_radius, max_elongation
        self.grid = _build_grid(wall, minor_radius / _CELLS_PER_MINOR_RADIUS)
        self.grid_geometry = get_grid_geometry(self.grid)
        self.clearance = -compute_signed_distance(self.grid, wall)

    @classmethod
    def from_vessel(cls, vessel: Vessel) -> Chamber:
        centre = np.array([vessel.major_radius, 0.0])
        return cls(vessel.build_wall(), centre, vessel.minor_radius, vessel.max_elongation)

    @classmethod
    def from_wall(cls, wall: np.ndarray) -> Chamber:
        """Sizes the plasma by the largest circle in `wall`, and by the height above and below."""
        grid = _build_grid(wall, np.ptp(wall, axis=0).max() / 200)
        clearance = -compute_signed_distance(grid, wall)
        rows, columns = np.nonzero(clearance > 0.97 * clearance.max())
        # Unlike the mean, the median cell is inside the wall even if that has two lobes.
        row = np.sort(rows)[len(rows) // 2]
        column = round(np.median(columns[rows == row]))
        minor_radius = float(clearance.max()) / 1.05
        inboard_column = column - round(0.3 * minor_radius / grid.cell_size)
        outside_rows = np.flatnonzero(clearance[:, inboard_column] < 0)
        half_height = np.abs(outside_rows - row).min() * grid.cell_size
        max_elongation = float(np.clip(half_height / minor_radius - 0.2, 1.2, 2.4))
        return cls(wall, np.array([grid.r[column], grid.z[row]]), minor_radius, max_elongation)

    def move_outlines(self, start: np.ndarray, end: np.ndarray, min_gap: float) -> np.ndarray:
        """Moves each of the (n, points, 2) outlines `start` in straight lines towards `end`.

        An outline stops when any of its points comes within `min_gap` metres of the wall.
        """
        start, step = np.array(np.broadcast_arrays(start, end - start), np.float64)
        fractions = _find_free_fractions(self.clearance, self.grid_geometry, start, step, min_gap)
        return start + fractions[:, None, None] * step


@numba.njit(cache=True, nogil=True)
def _find_free_fractions(
    clearance: np.ndarray,
    geometry: GridGeometry,
    start: np.ndarray,
    step: np.ndarray,
    min_gap: float,
) -> np.ndarray:
    """By sphere tracing: a point can always advance by its distance from the wall."""
    fractions = np.ones(len(start))
    for index in range(len(start)):
        for point in range(start.shape[1]):
            r, z = start[index, point, 0], start[index, point, 1]
            dr, dz = step[index, point, 0], step[index, point, 1]
            length = max(np.hypot(dr, dz), 1e-12)
            fraction = 0.0
            gap = max(interpolate_field(clearance, geometry, r, z) - min_gap, 0.0)
            while fraction < fractions[index]:
                advance = max(gap, geometry[2] / 2) / length
                ahead = fraction + advance
                next_gap = interpolate_field(clearance, geometry, r + ahead * dr, z + ahead * dz)
                next_gap -= min_gap
                if next_gap < 0:
                    contact = fraction + advance * gap / (gap - next_gap)
                    fractions[index] = min(fractions[index], contact)
                    break
                fraction, gap = ahead, next_gap
    return fractions
