"""Poloidal flux on a rectangular grid, and its critical points."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

_MAX_NEWTON_STEPS, _MAX_AXIS_LENGTH = 8, 4097
# In cells.
_DIFFERENCE_STEP, _CONVERGED_STEP = 1e-3, 1e-4
_STENCIL = np.moveaxis(np.mgrid[-1:2, -1:2], 0, -1)[:, :, None]


@dataclass(frozen=True, eq=False)
class FluxMap:
    """`psi[i, j]` is the flux at (`r[i]`, `z[j]`), in any unit and sign. Both axes ascend."""

    r: np.ndarray
    z: np.ndarray
    psi: np.ndarray

    @property
    def is_valid(self) -> bool:
        """Whether a bicubic spline can be fitted, as all other methods need."""
        return (
            self.psi.shape == (len(self.r), len(self.z))
            and 4 <= min(self.psi.shape) <= max(self.psi.shape) <= _MAX_AXIS_LENGTH
            and bool(np.isfinite(self.psi).all() and np.ptp(self.psi) > 0)
            and all((np.diff(axis) > 0).all() for axis in (self.r, self.z))
        )

    @cached_property
    def _spline(self) -> Any:
        from scipy.interpolate import NdBSpline

        (r_knots, r_matrix), (z_knots, z_matrix) = (
            _build_interpolation(np.asarray(axis, float).tobytes()) for axis in (self.r, self.z)
        )
        return NdBSpline((r_knots, z_knots), r_matrix @ self.psi @ z_matrix.T, 3)

    def evaluate(self, points: np.ndarray, r_order: int = 0, z_order: int = 0) -> np.ndarray:
        """The flux, or a derivative of it, at (..., 2) points, which are clipped to the grid."""
        clipped = points.clip((self.r[0], self.z[0]), (self.r[-1], self.z[-1]))
        return self._spline(clipped, nu=(r_order, z_order))

    @cached_property
    def critical_points(self) -> tuple[np.ndarray, np.ndarray]:
        """The (n, 2) extrema and the (m, 2) saddles."""
        cell_size = np.array([np.diff(self.r).max(), np.diff(self.z).max()])
        points = self._find_candidate_cells()
        with np.errstate(divide='ignore', invalid='ignore'):
            for _ in range(_MAX_NEWTON_STEPS):
                step, determinant = self._compute_newton_step(points, _DIFFERENCE_STEP * cell_size)
                has_converged = (np.abs(step) < _CONVERGED_STEP * cell_size).all(axis=1)
                points = points - np.fmin(np.fmax(step, -cell_size), cell_size)
                if has_converged.all():
                    break
        lower, upper = (self.r[0], self.z[0]), (self.r[-1], self.z[-1])
        is_found = has_converged & ((points > lower) & (points < upper)).all(axis=1)
        points, determinant = points[is_found], determinant[is_found]
        _, unique = np.unique((100 * points / cell_size).round(), axis=0, return_index=True)
        points, determinant = points[unique], determinant[unique]
        return points[determinant > 0], points[determinant < 0]

    def _find_candidate_cells(self) -> np.ndarray:
        """The centres of the cells in which both components of the gradient change sign."""
        is_candidate = np.ones((len(self.r) - 1, len(self.z) - 1), bool)
        for slope in np.gradient(self.psi):
            for mask in (slope <= 0, slope >= 0, slope != 0):
                is_candidate &= mask[:-1, :-1] | mask[1:, :-1] | mask[:-1, 1:] | mask[1:, 1:]
        i, j = np.nonzero(is_candidate)
        return np.column_stack([self.r[i] + self.r[i + 1], self.z[j] + self.z[j + 1]]) / 2

    def _compute_newton_step(
        self, points: np.ndarray, spacing: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The inverse Hessian times the gradient, and the Hessian's determinant, up to scale.

        Central differences take one call of the spline, and a fifth of its derivatives' time.
        """
        psi = self.evaluate(points + spacing * _STENCIL)
        d_r, d_z = (psi[2, 1] - psi[0, 1]) / 2, (psi[1, 2] - psi[1, 0]) / 2
        d_rr, d_zz = psi[2, 1] + psi[0, 1] - 2 * psi[1, 1], psi[1, 2] + psi[1, 0] - 2 * psi[1, 1]
        d_rz = (psi[2, 2] - psi[2, 0] - psi[0, 2] + psi[0, 0]) / 4
        determinant = d_rr * d_zz - d_rz**2
        step = np.column_stack([d_zz * d_r - d_rz * d_z, d_rr * d_z - d_rz * d_r])
        return spacing * step / determinant[:, None], determinant


@lru_cache(8)
def _build_interpolation(axis_bytes: bytes) -> tuple[np.ndarray, np.ndarray]:
    """The knots, and the matrix from values to coefficients. A shot's maps all share them."""
    from scipy.interpolate import make_interp_spline

    axis = np.frombuffer(axis_bytes)
    spline = make_interp_spline(axis, np.eye(len(axis)))
    return spline.t, spline.c


def find_saddles(flux: FluxMap) -> np.ndarray:
    """All (n, 2) saddles of `flux`, those among the coils included."""
    return flux.critical_points[1]
