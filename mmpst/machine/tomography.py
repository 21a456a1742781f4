"""A reduced frame as a linear function of the poloidal emissivity, and the inverse."""

from dataclasses import dataclass

import numba
import numpy as np
from scipy import ndimage, sparse

from mmpst.camera.spec import Reduction
from mmpst.machine.description import Machine
from mmpst.machine.rays import PoloidalGrid, Rays, compute_path_lengths, trace_rays
from mmpst.machine.view import list_pixel_centres

# A reduced pixel is wider than the luminous shell, so it averages several rays on each axis.
_MIN_RAYS_PER_AXIS = 192
_REFLECTED_RAYS_PER_AXIS, _REFLECTION_SIZE = 48, 12
_BACKGROUND_KNOT_COUNT = 6
_ITERATION_COUNT = 24
_INITIAL_BACKGROUND_FRACTION = 0.25
# Limits the effect of light that is not axisymmetric, such as a gas puff, on one update.
_MAX_RATIO = 2.0
_SATURATION_LEVEL = 0.97
# Relative to the frame's mean, and to the wall's light.
_GHOST_CONTRAST, _MAX_HOLE_DEPTH = 0.3, 0.5
_BATCH_COLUMNS = 96
_EPSILON = 1e-12


@dataclass(frozen=True)
class Inversion:
    """A frame is about the projection of `emissivity`, plus `background` and `black_level`."""

    emissivity: np.ndarray
    """(frames, cells, channels)."""
    background: np.ndarray
    """(frames, pixels, channels): the wall's light, the noise, and all else that is unexplained."""
    black_level: np.ndarray
    """(frames,)."""
    direct_mean: np.ndarray
    """(frames, channels): the mean of the projection."""


class Projector:
    """Line integrals of fields on `grid` for each pixel of a reduced frame, row by row.

    Attributes:
        has_ray: For each pixel, the fraction of its rays that enter the vessel.
    """

    def __init__(self, machine: Machine, reduction: Reduction, grid: PoloidalGrid) -> None:
        self.size = size = reduction.size
        ray_count = size * -(-_MIN_RAYS_PER_AXIS // size)
        rays = _trace_crop(machine, reduction, ray_count)
        averaging = _build_averaging_matrix(ray_count, size)
        self._direct = averaging @ compute_path_lengths(rays, grid)
        self._direct.sort_indices()
        self.has_ray = averaging @ (rays.lengths > 0).astype(np.float32)

        rays = _trace_crop(machine, reduction, _REFLECTED_RAYS_PER_AXIS)
        incidence = np.vecdot(rays.directions, rays.normals)[:, None]
        mirrored = rays.directions - 2 * incidence * rays.normals
        lengths = compute_path_lengths(
            trace_rays(rays.hit_points, mirrored, machine.occluder), grid
        )
        self._reflected = (
            _build_averaging_matrix(_REFLECTED_RAYS_PER_AXIS, _REFLECTION_SIZE) @ lengths
        )
        self._reflection_basis = build_smooth_basis(size, _REFLECTION_SIZE)

    def project_direct(self, fields: np.ndarray) -> np.ndarray:
        """(pixels, n) from float32 `fields` of (cells, n)."""
        return _multiply(self._direct, fields)

    def project_reflected(self, fields: np.ndarray) -> np.ndarray:
        """The same for the blurred reflection in a wall that is a perfect mirror."""
        return _multiply(self._reflection_basis, _multiply(self._reflected, fields))

    def invert_frames(self, frames: np.ndarray, priors: np.ndarray) -> Inversion:
        """Multiplicative (MLEM) updates, which keep the light where `priors` allow it.

        Args:
            frames: (frames, pixels, channels), with full scale at 1.
            priors: (frames, cells): the initial emissivity, at any scale.
        """
        frame_count, _, channel_count = frames.shape
        black_level = frames.min(axis=(1, 2))
        basis = build_smooth_basis(self.size, _BACKGROUND_KNOT_COUNT)
        system = sparse.hstack([self._direct, basis], format='csr')
        transposed = system.T.tocsr()
        signal = frames - black_level[:, None, None]
        emissivity = np.empty((*priors.shape, channel_count), np.float32)
        direct, smooth = np.empty_like(signal), np.empty_like(signal)
        step = _BATCH_COLUMNS // channel_count
        for start in range(0, frame_count, step):
            rows = slice(start, start + step)
            measured = _to_columns(signal[rows])
            fields = np.repeat(priors[rows].T, channel_count, axis=1).astype(np.float32)
            scale = measured.mean(axis=0)
            fields *= scale / (self.project_direct(fields).mean(axis=0) + _EPSILON)
            weights = np.tile(_INITIAL_BACKGROUND_FRACTION * scale, (basis.shape[1], 1))
            unknowns = np.vstack([(1 - _INITIAL_BACKGROUND_FRACTION) * fields, weights])
            is_saturated = _to_columns(frames[rows]) >= _SATURATION_LEVEL
            _run_mlem(system, transposed, unknowns, measured, is_saturated)
            fields = unknowns[: len(fields)]
            emissivity[rows] = _from_columns(fields, channel_count)
            projected = self.project_direct(fields)
            projected = np.where(is_saturated, np.minimum(projected, measured), projected)
            direct[rows] = _from_columns(projected, channel_count)
            smooth[rows] = _from_columns(_multiply(basis, unknowns[len(fields) :]), channel_count)
        background = _remove_ghosts(signal - direct - smooth, direct, smooth, self.size)
        return Inversion(emissivity, background, black_level, direct.mean(axis=1))


def _remove_ghosts(
    residual: np.ndarray, direct: np.ndarray, smooth: np.ndarray, size: int
) -> np.ndarray:
    """`smooth` plus `residual`, less the misfit along the plasma's own edges.

    There, the wall's texture is taken from the frames whose edges are elsewhere.
    """
    images = direct.mean(axis=2).reshape(-1, size, size)
    contrast = ndimage.morphological_gradient(images, (1, 3, 3)).reshape(len(images), -1, 1)
    level = (direct + smooth).mean(axis=(1, 2), keepdims=True) + _EPSILON
    weight = 1 / (1 + (contrast / (_GHOST_CONTRAST * level)) ** 2)
    texture = (weight * residual / level).sum(axis=0) / (weight.sum(axis=0) + 0.05 * len(weight))
    residual = weight * residual + (1 - weight) * level * texture
    # One bright spot is fitted as a ring, which leaves a hole on the ring's other side.
    return smooth + np.maximum(residual, -_MAX_HOLE_DEPTH * (smooth + 0.2 * level))


def build_smooth_basis(size: int, knot_count: int) -> sparse.csr_array:
    """(size ** 2, knot_count ** 2): bilinear interpolation from knots at the centres of tiles."""
    positions = np.clip((np.arange(size) + 0.5) * knot_count / size - 0.5, 0, knot_count - 1)
    weights = np.maximum(1 - np.abs(positions[:, None] - np.arange(knot_count)), 0)
    return sparse.csr_array(sparse.kron(weights, weights), dtype=np.float32)


def _run_mlem(
    system: sparse.csr_array,
    transposed: sparse.csr_array,
    unknowns: np.ndarray,
    measured: np.ndarray,
    is_saturated: np.ndarray,
) -> None:
    """Updates `unknowns` in place. One that no ray crosses keeps its value."""
    sensitivity = transposed.sum(axis=1)[:, None]
    # Poisson weights would let the darkest pixels, which are mostly noise, dominate.
    floor = 0.1 * measured.mean(axis=0) + _EPSILON
    min_ratio = is_saturated.astype(np.float32)
    for _ in range(_ITERATION_COUNT):
        ratio = (measured + floor) / (_multiply(system, unknowns) + floor)
        correction = _multiply(transposed, ratio.clip(min_ratio, _MAX_RATIO))
        unknowns *= (correction + _EPSILON) / (sensitivity + _EPSILON)


def _to_columns(values: np.ndarray) -> np.ndarray:
    """(n, frames * channels) from (frames, n, channels)."""
    return values.transpose(1, 0, 2).reshape(values.shape[1], -1)


def _from_columns(values: np.ndarray, channel_count: int) -> np.ndarray:
    return values.reshape(len(values), -1, channel_count).transpose(1, 0, 2)


def _trace_crop(machine: Machine, reduction: Reduction, ray_count: int) -> Rays:
    x, y, width, height = reduction.crop
    fractions = (list_pixel_centres((ray_count, ray_count)) + 0.5) / ray_count
    frame_size = reduction.camera.width, reduction.camera.height
    pixels = fractions * (width, height) + (x - 0.5, y - 0.5)
    directions = machine.camera.unproject_pixels(pixels, frame_size)
    return trace_rays(machine.camera.pose.position, directions, machine.occluder)


def _build_averaging_matrix(ray_count: int, size: int) -> sparse.csr_array:
    """From a square raster of rays to one of `size`, which divides `ray_count`."""
    factor = ray_count // size
    weights = sparse.kron(sparse.eye_array(size), np.full((1, factor), 1 / factor), format='csr')
    return sparse.csr_array(sparse.kron(weights, weights), dtype=np.float32)


def _multiply(matrix: sparse.csr_array, columns: np.ndarray) -> np.ndarray:
    """`matrix @ columns` in float32; several times as fast as SciPy's, which has no SIMD."""
    return _multiply_csr(
        matrix.data, matrix.indices, matrix.indptr, np.ascontiguousarray(columns, np.float32)
    )


@numba.njit(cache=True, nogil=True, fastmath=True)
def _multiply_csr(
    data: np.ndarray, indices: np.ndarray, row_starts: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    result = np.zeros((len(row_starts) - 1, columns.shape[1]), np.float32)
    for row in range(len(result)):
        total, index, end = result[row], row_starts[row], row_starts[row + 1]
        # Four entries in a pass, so that `total` is loaded and stored less often.
        while index + 4 <= end:
            w0, w1, w2, w3 = data[index], data[index + 1], data[index + 2], data[index + 3]
            i0, i1 = np.uint32(indices[index]), np.uint32(indices[index + 1])
            i2, i3 = np.uint32(indices[index + 2]), np.uint32(indices[index + 3])
            for k in range(len(total)):
                total[k] += (w0 * columns[i0, k] + w1 * columns[i1, k]) + (
                    w2 * columns[i2, k] + w3 * columns[i3, k]
                )
            index += 4
        for rest in range(index, end):
            weight, source = data[rest], np.uint32(indices[rest])
            for k in range(len(total)):
                total[k] += weight * columns[source, k]
    return result
