"""Fields on a poloidal grid: the distance from a polygon, and interpolation."""

import numba
import numpy as np

from mmpst.machine.rays import PoloidalGrid

GridGeometry = tuple[float, float, float]
"""For compiled code: r and z of the centre of the first cell, and the cell size."""


def get_grid_geometry(grid: PoloidalGrid) -> GridGeometry:
    return grid.r_min + grid.cell_size / 2, grid.z_min + grid.cell_size / 2, grid.cell_size


def compute_signed_distance(grid: PoloidalGrid, polygon: np.ndarray) -> np.ndarray:
    """The distance of each cell from `polygon`: negative inside it."""
    return _compute_signed_distance(grid.r, grid.z, np.array(polygon, np.float64, order='C'))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _compute_signed_distance(r: np.ndarray, z: np.ndarray, polygon: np.ndarray) -> np.ndarray:
    result = np.empty((len(z), len(r)))
    squares, signs = np.empty(len(r)), np.empty(len(r))
    for row in range(len(z)):
        squares[:], signs[:] = 1e30, 1.0
        for vertex in range(len(polygon)):
            start_r, start_z = polygon[vertex - 1, 0], polygon[vertex - 1, 1]
            edge_r, edge_z = polygon[vertex, 0] - start_r, polygon[vertex, 1] - start_z
            inverse_square = 1 / max(edge_r**2 + edge_z**2, 1e-30)
            dz = z[row] - start_z
            for column in range(len(r)):
                dr = r[column] - start_r
                fraction = min(max((dr * edge_r + dz * edge_z) * inverse_square, 0.0), 1.0)
                square = (dr - fraction * edge_r) ** 2 + (dz - fraction * edge_z) ** 2
                squares[column] = min(squares[column], square)
            if (start_z > z[row]) != (polygon[vertex, 1] > z[row]):
                crossing_r = start_r + edge_r * dz / edge_z
                for column in range(len(r)):
                    if r[column] < crossing_r:
                        signs[column] = -signs[column]
        for column in range(len(r)):
            result[row, column] = signs[column] * np.sqrt(squares[column])
    return result


@numba.njit(cache=True, nogil=True, error_model='numpy')
def interpolate_field(field: np.ndarray, geometry: GridGeometry, r: float, z: float) -> float:
    """Bilinear; beyond the grid, the value at its edge."""
    first_r, first_z, cell_size = geometry
    x = min(max((r - first_r) / cell_size, 0.0), field.shape[1] - 1.000001)
    y = min(max((z - first_z) / cell_size, 0.0), field.shape[0] - 1.000001)
    column, row = int(x), int(y)
    x, y = x - column, y - row
    below = (1 - x) * field[row, column] + x * field[row, column + 1]
    above = (1 - x) * field[row + 1, column] + x * field[row + 1, column + 1]
    return (1 - y) * below + y * above
