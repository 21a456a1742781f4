"""Line integrals of two emitting species, as sums over equally spaced samples.

This is several times faster than a matrix of exact path lengths, and fine enough for smooth light.
"""

import numba
import numpy as np

from mmpst.machine.rays import Rays
from mmpst.simulation.fields import GridGeometry

# Cell indices have 16 bits, and one index is for padding.
MAX_CELL_COUNT = 2**16 - 1
_GROUP_SIZE = 4
_FIXED_POINT_SCALE = 2**20


class RaySamples:
    """Ray i samples the flat cell indices `cells[offsets[i]:offsets[i + 1]]`, `step` apart."""

    def __init__(self, cells: np.ndarray, offsets: np.ndarray, step: float) -> None:
        self._step, self._ray_count = step, len(offsets) - 1
        self._padding_cell = int(cells.max(initial=0)) + 1
        samples, self._group_offsets = _interleave_rays(cells, offsets, self._padding_cell)
        self._packed_cells = samples.view(np.uint64)

    @classmethod
    def from_rays(
        cls, rays: Rays, geometry: GridGeometry, mask: np.ndarray, step: float
    ) -> RaySamples:
        """Leaves out the cells in which `mask`, a field on the grid, is False."""
        arrays = rays.origins, rays.directions, rays.lengths
        return cls(*_sample_rays(*arrays, geometry, mask, step), step)

    def integrate(self, field: np.ndarray) -> np.ndarray:
        """(rays, 2) from a (rows, columns, 2) float32 field that is nowhere negative."""
        # In fixed point both species fit one 64-bit word, so a sample costs a single addition.
        unit = max(float(field.max()), 1e-30) / _FIXED_POINT_SCALE
        values = _quantise_values(field.ravel()[: 2 * self._padding_cell], np.float32(unit))
        sums = _sum_samples(values.view(np.uint64), self._packed_cells, self._group_offsets)
        sums = sums[: self._ray_count].view(np.uint32).reshape(-1, 2)
        return sums.astype(np.float32) * np.float32(unit * self._step)


@numba.njit(cache=True, nogil=True)
def _interleave_rays(
    cells: np.ndarray, offsets: np.ndarray, padding_cell: int
) -> tuple[np.ndarray, np.ndarray]:
    """Rows with one sample of each ray of a group, flattened; and each group's first row."""
    ray_count = len(offsets) - 1
    group_offsets = np.zeros(-(-ray_count // _GROUP_SIZE) + 1, np.int64)
    for ray in range(ray_count):
        group = ray // _GROUP_SIZE
        end = group_offsets[group] + offsets[ray + 1] - offsets[ray]
        group_offsets[group + 1] = max(group_offsets[group + 1], end)
    samples = np.full(_GROUP_SIZE * group_offsets[-1], padding_cell, np.uint16)
    for ray in range(ray_count):
        start = _GROUP_SIZE * group_offsets[ray // _GROUP_SIZE] + ray % _GROUP_SIZE
        for index in range(offsets[ray + 1] - offsets[ray]):
            samples[start + _GROUP_SIZE * index] = cells[offsets[ray] + index]
    return samples, group_offsets


@numba.njit(cache=True, nogil=True, error_model='numpy')
def _quantise_values(values: np.ndarray, unit: np.float32) -> np.ndarray:
    """The result ends with two zeros, for the padding cell."""
    result = np.zeros(len(values) + 2, np.int32)
    for index in range(len(values)):
        result[index] = np.int32(np.rint(values[index] / unit))
    return result


@numba.njit(cache=True, nogil=True)
def _sum_samples(words: np.ndarray, packed_cells: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Neighbouring rays share cache lines, one load of their indices, and one loop exit."""
    mask, bits = np.uint64(2**16 - 1), np.uint64(16)
    sums = np.empty((len(offsets) - 1, _GROUP_SIZE), np.uint64)
    for group in range(len(sums)):
        first = second = third = fourth = np.uint64(0)
        # Unsigned indices need no check for wraparound.
        row, end = np.uint64(offsets[group]), np.uint64(offsets[group + 1])
        while row != end:
            cells = packed_cells[row]
            first += words[cells & mask]
            second += words[cells >> bits & mask]
            third += words[cells >> bits >> bits & mask]
            fourth += words[cells >> bits >> bits >> bits]
            row += np.uint64(1)
        sums[group, 0], sums[group, 1], sums[group, 2], sums[group, 3] = (
            first,
            second,
            third,
            fourth,
        )
    return sums.ravel()


@numba.njit(cache=True, nogil=True)
def _sample_rays(
    origins: np.ndarray,
    directions: np.ndarray,
    lengths: np.ndarray,
    geometry: GridGeometry,
    mask: np.ndarray,
    step: float,
) -> tuple[np.ndarray, np.ndarray]:
    first_r, first_z, cell_size = geometry
    rows, columns = mask.shape
    cells = np.empty(int(lengths.sum() / step) + len(lengths), np.uint16)
    offsets, count = np.zeros(len(lengths) + 1, np.int64), 0
    for ray in range(len(lengths)):
        # Equal phases would alias into rings, so they follow a low-discrepancy sequence.
        distance = (ray * 0.6180339887 % 1) * step
        while distance < lengths[ray]:
            x = origins[ray, 0] + distance * directions[ray, 0]
            y = origins[ray, 1] + distance * directions[ray, 1]
            z = origins[ray, 2] + distance * directions[ray, 2]
            column = round((np.sqrt(x * x + y * y) - first_r) / cell_size)
            row = round((z - first_z) / cell_size)
            if 0 <= row < rows and 0 <= column < columns and mask[row, column]:
                cells[count] = row * columns + column
                count += 1
            distance += step
        offsets[ray + 1] = count
    return cells[:count].copy(), offsets
