"""The ray tracer for axisymmetric scenes, shared by calibration, tomography and the simulator.

An occluder is a closed (R, Z) polygon of either orientation, revolved about z. A ray stops where
it first leaves the occluder. A camera outside it therefore looks in, as through a port.
"""

import math
from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

# In metres. A ray that starts on the wall does not hit the wall at its own origin.
_MIN_DISTANCE = 1e-6
# In metres. A point on the wall is not hidden by that wall.
_VISIBILITY_TOLERANCE = 1e-3
# As a fraction of a segment. A ray through a vertex hits one of the two segments.
_SEGMENT_OVERLAP = 1e-9


@dataclass(frozen=True)
class PoloidalGrid:
    """Square cells over (R, Z). A field on it is (row_count, column_count), with Z along rows."""

    r_min: float
    z_min: float
    """With `r_min`, the lower corner of the first cell, in metres."""
    cell_size: float
    row_count: int
    column_count: int

    @classmethod
    def from_polygon(cls, polygon: ArrayLike, cell_size: float) -> PoloidalGrid:
        """The smallest grid that is centred on the polygon's bounding box and covers it."""
        points = np.asarray(polygon, np.float64)
        lower, upper = points.min(axis=0), points.max(axis=0)
        counts = np.ceil((upper - lower) / cell_size).astype(int)
        r_min, z_min = ((lower + upper - counts * cell_size) / 2).tolist()
        return cls(r_min, z_min, cell_size, int(counts[1]), int(counts[0]))

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_count, self.column_count

    @property
    def r(self) -> np.ndarray:
        """The centre of each column."""
        return self.r_min + (np.arange(self.column_count) + 0.5) * self.cell_size

    @property
    def z(self) -> np.ndarray:
        """The centre of each row."""
        return self.z_min + (np.arange(self.row_count) + 0.5) * self.cell_size


@dataclass(frozen=True)
class Rays:
    """Rays that end on an occluder. One that misses it, or has a NaN direction, has length 0."""

    origins: np.ndarray
    """(n, 3)."""
    directions: np.ndarray
    """(n, 3) unit vectors."""
    lengths: np.ndarray
    """(n,) in metres."""
    segment_indices: np.ndarray
    """(n,): index i is the occluder's segment from vertex i to i + 1, and -1 is a miss."""
    normals: np.ndarray
    """(n, 3) unit normals at the hit points, towards the vessel's interior; 0 for a miss."""

    @property
    def hit_points(self) -> np.ndarray:
        """(n, 3); the origin for a miss."""
        return self.origins + np.nan_to_num(self.directions) * self.lengths[:, None]


def trace_rays(origins: ArrayLike, directions: ArrayLike, occluder: ArrayLike) -> Rays:
    """Follows unit `directions` (n, 3) from `origins`, (3,) or (n, 3), to the occluder."""
    directions = np.ascontiguousarray(directions, np.float64)
    origins = np.array(
        np.broadcast_to(np.asarray(origins), directions.shape), np.float64, order='C'
    )
    polygon = np.array(occluder, np.float64, order='C')
    return Rays(origins, directions, *_find_exits(origins, directions, polygon))


def compute_visibility(origin: ArrayLike, points: ArrayLike, occluder: ArrayLike) -> np.ndarray:
    """A mask (...) of the world `points` (..., 3) that the occluder does not hide from `origin`."""
    offsets = np.asarray(points, np.float64) - np.asarray(origin)
    flat = offsets.reshape(-1, 3)
    distances = np.linalg.norm(flat, axis=1)
    rays = trace_rays(origin, flat / np.maximum(distances, _MIN_DISTANCE)[:, None], occluder)
    return (distances <= rays.lengths + _VISIBILITY_TOLERANCE).reshape(offsets.shape[:-1])


def compute_path_lengths(rays: Rays, grid: PoloidalGrid) -> sparse.csr_array:
    """The exact length in metres of each ray in each cell, as float32 (rays, cells).

    `matrix @ emissivity.ravel()` is each ray's line integral.
    """
    lengths, cells, row_starts = _traverse_grid(
        rays.origins,
        rays.directions,
        rays.lengths,
        float(grid.r_min),
        float(grid.z_min),
        float(grid.cell_size),
        *grid.shape,
    )
    shape = (len(rays.lengths), grid.row_count * grid.column_count)
    # A ray that crosses a cell twice has two entries, which SciPy adds.
    return sparse.csr_array((lengths, cells, row_starts), shape)


@numba.njit(cache=True, nogil=True, error_model='numpy')
def _find_exits(
    origins: np.ndarray, directions: np.ndarray, polygon: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    vertex_count = len(polygon)
    starts_r, starts_z = polygon[:, 0].copy(), polygon[:, 1].copy()
    steps_r, steps_z = np.roll(starts_r, -1) - starts_r, np.roll(starts_z, -1) - starts_z
    orientation = 1.0 if np.sum(starts_r * steps_z - starts_z * steps_r) > 0 else -1.0
    lengths = np.zeros(len(origins))
    segment_indices = np.full(len(origins), -1, np.int32)
    normals = np.zeros((len(origins), 3))
    for ray in range(len(origins)):
        x, y, z = origins[ray, 0], origins[ray, 1], origins[ray, 2]
        dx, dy, dz = directions[ray, 0], directions[ray, 1], directions[ray, 2]
        # Along the ray, R^2 = a t^2 + 2 b t + c.
        a, b, c = dx * dx + dy * dy, x * dx + y * dy, x * x + y * y
        nearest = np.inf
        for segment in range(vertex_count):
            r0, z0 = starts_r[segment], starts_z[segment]
            step_r, step_z = steps_r[segment], steps_z[segment]
            # On the segment's cone, R step_z = u + v t.
            u, v = r0 * step_z + (z - z0) * step_r, dz * step_r
            square = step_z * step_z
            # The discriminant over step_z^2, which stays accurate for a horizontal segment.
            reduced = square * (b * b - a * c) + a * u * u - 2 * b * u * v + c * v * v
            if not reduced >= 0:
                continue
            half_linear = b * square - u * v
            q = -(half_linear + math.copysign(abs(step_z) * math.sqrt(reduced), half_linear))
            for t in (q / (a * square - v * v), (c * square - u * u) / q):
                if not _MIN_DISTANCE < t < nearest:
                    continue
                r = math.sqrt(max((a * t + 2 * b) * t + c, 1e-24))
                offset_r, offset_z = r - r0, z + dz * t - z0
                norm = step_r * step_r + square
                fraction = (offset_r * step_r + offset_z * step_z) / norm
                is_on_segment = -_SEGMENT_OVERLAP <= fraction <= 1 + _SEGMENT_OVERLAP
                # Squaring added the mirror cone, on which R is negative.
                is_on_cone = (offset_r * step_z - offset_z * step_r) ** 2 < 1e-10 * norm
                is_exit = orientation * (step_z * (a * t + b) / r - step_r * dz) > 0
                if is_on_segment and is_on_cone and is_exit:
                    nearest = t
                    scale = orientation / math.sqrt(norm)
                    lengths[ray], segment_indices[ray] = t, segment
                    normals[ray, 0] = -scale * step_z * (x + dx * t) / r
                    normals[ray, 1] = -scale * step_z * (y + dy * t) / r
                    normals[ray, 2] = scale * step_r
    return lengths, segment_indices, normals


@numba.njit(cache=True, nogil=True, error_model='numpy')
def _traverse_grid(
    origins: np.ndarray,
    directions: np.ndarray,
    ray_lengths: np.ndarray,
    r_min: float,
    z_min: float,
    cell_size: float,
    row_count: int,
    column_count: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The data, indices and index pointer of the CSR matrix."""
    # A ray crosses each row at most once and each column at most twice.
    capacity = len(origins) * (row_count + 2 * column_count + 2)
    lengths, cells = np.empty(capacity, np.float32), np.empty(capacity, np.int32)
    row_starts = np.zeros(len(origins) + 1, np.int32)
    count = 0
    for ray in range(len(origins)):
        row_starts[ray + 1] = count
        end = ray_lengths[ray]
        if not end > 0:
            continue
        x, y, z = origins[ray, 0], origins[ray, 1], origins[ray, 2]
        dx, dy, dz = directions[ray, 0], directions[ray, 1], directions[ray, 2]
        # Along the ray, R^2 = tangent_square + a (t - tangent_t)^2.
        a = max(dx * dx + dy * dy, 1e-24)
        tangent_t = -(x * dx + y * dy) / a
        tangent_square = (x * dy - y * dx) ** 2 / a
        column = math.floor((math.sqrt(x * x + y * y) - r_min) / cell_size)
        row = math.floor((z - z_min) / cell_size)
        is_inbound = tangent_t > 0
        t = 0.0
        while t < end:
            inner = r_min + column * cell_size
            is_inbound = is_inbound and inner > 0 and inner * inner > tangent_square
            if is_inbound:
                column_t = tangent_t - math.sqrt((inner * inner - tangent_square) / a)
            else:
                outer_square = (inner + cell_size) ** 2
                column_t = tangent_t + math.sqrt(max(outer_square - tangent_square, 0.0) / a)
            next_row = row + 1 if dz > 0 else row
            row_t = (z_min + next_row * cell_size - z) / dz if dz != 0 else np.inf
            next_t = min(column_t, row_t, end)
            if next_t > t and 0 <= row < row_count and 0 <= column < column_count:
                lengths[count], cells[count] = next_t - t, row * column_count + column
                count += 1
            t = max(t, next_t)
            if column_t <= row_t:
                column += -1 if is_inbound else 1
            else:
                row += 1 if dz > 0 else -1
        row_starts[ray + 1] = count
    return lengths[:count].copy(), cells[:count].copy(), row_starts
