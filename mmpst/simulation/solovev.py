"""Analytic solutions of the Grad-Shafranov equation that fit a requested outline.

These are the Solov'ev equilibria of Cerfon and Freidberg, Phys. Plasmas 17, 032502 (2010). With
x = r / R0 and y = z / R0, the flux solves

    x d/dx (1/x dpsi/dx) + d2psi/dy2 = (1 - A) x^2 + A.

It is a particular solution plus homogeneous ones, all polynomials in x^2, y and ln x. The paper
takes the 12 homogeneous solutions up to degree 6. Four more, up to degree 8, make room for
squareness, and for X-points at negative triangularity.
"""

import math

import numba
import numpy as np

from mmpst.machine.rays import PoloidalGrid

DEGREE = 8
# In a thinner torus the polynomials cancel so closely that rounding errors open the X-points.
MAX_ASPECT_RATIO = 10
# Coefficient [j, k] multiplies y^j x^_X_POWERS[k], and also ln x from k = _FIRST_LOG_TERM on.
_X_POWERS = np.array([0, 2, 4, 6, 8, 2, 4, 6, 8])
_FIRST_LOG_TERM = 5
_HAS_LOG = np.arange(len(_X_POWERS)) >= _FIRST_LOG_TERM
_Y_POWERS = np.arange(DEGREE + 1)
_USED_TERMS = np.nonzero(_Y_POWERS[:, None] + _X_POWERS <= DEGREE)
# Least-squares weights, relative to that of an ordinary point of the outline.
_CONSTRAINT_WEIGHT, _HALF_FORMED_WEIGHT = 1e4, 0.15
# In units of the plasma's half width and half height.
_X_POINT_REGION_RADIUS = 0.6


def _build_homogeneous_solutions() -> np.ndarray:
    """(solutions, powers of y, radial terms).

    Each is the sum over m of g_m(x) y^(n - 2m) / (n - 2m)!, where g_0 is 1 or x^2 and the radial
    part of the operator maps g_(m + 1) to -g_m.
    """
    operator = np.zeros((len(_X_POWERS), len(_X_POWERS)))
    for term, (power, has_log) in enumerate(zip(_X_POWERS, _HAS_LOG, strict=True)):
        if power > 2:
            operator[term - 1, term] = power * (power - 2)
        if has_log:
            operator[power // 2 - 1, term] = 2 * power - 2
    inverse = np.linalg.pinv(operator)
    solutions = []
    for first_term in (0, 1):
        for top_power in range(DEGREE + 1 - _X_POWERS[first_term]):
            solution = np.zeros((len(_Y_POWERS), len(_X_POWERS)))
            radial = np.eye(len(_X_POWERS))[first_term]
            for power in range(top_power, -1, -2):
                solution[power] = radial / math.factorial(power)
                radial = -inverse @ radial
            solutions.append(solution)
    return np.array(solutions)


_HOMOGENEOUS_SOLUTIONS = _build_homogeneous_solutions()


@numba.njit(cache=True, nogil=True, error_model='numpy')
def _compute_terms(
    x: np.ndarray, y: np.ndarray, d_x: bool, d_y: bool
) -> tuple[np.ndarray, np.ndarray]:
    """(len(x), radial terms) and (len(y), powers of y); with `d_x` or `d_y`, derivatives."""
    radial, vertical = np.empty((len(x), len(_X_POWERS))), np.empty((len(y), DEGREE + 1))
    for point in range(len(x)):
        value = max(x[point], 1e-6)  # The margin of a grid may reach past r = 0.
        log, power = math.log(value), 1 / value if d_x else 1.0
        for term in range(_FIRST_LOG_TERM):
            factor = 2 * term if d_x else 1
            radial[point, term] = factor * power
            if term > 0:
                log_factor = factor * log + 1 if d_x else log
                radial[point, _FIRST_LOG_TERM + term - 1] = log_factor * power
            power *= value * value
    for point in range(len(y)):
        vertical[point, 0], power = 0.0 if d_y else 1.0, 1.0
        for exponent in range(1, DEGREE + 1):
            vertical[point, exponent] = exponent * power if d_y else power * y[point]
            power *= y[point]
    return radial, vertical


def _sum_terms(solutions: np.ndarray, radial: np.ndarray, vertical: np.ndarray) -> np.ndarray:
    """(points, solutions) from the (powers of y, radial terms, solutions) coefficients."""
    y_terms, radial_terms = _USED_TERMS
    return (vertical[:, y_terms] * radial[:, radial_terms]) @ solutions[y_terms, radial_terms]


def fit_flux(
    outlines: np.ndarray, x_point_strength: np.ndarray, major_radius: float, a_constant: float
) -> np.ndarray:
    """The (n, 9, 9) coefficients of fluxes that are 0 on `outlines` and negative inside.

    The four extreme points, and so the six shape parameters, are constraints. The rest of each
    outline is fitted by least squares.

    Args:
        outlines: (n, 4 k, 2) points (r, z). Points 0, k, 2 k and 3 k are the outboard, top, inboard
            and bottom extremes.
        x_point_strength: (n, 2), for the bottom and the top. At 1 that extreme is an X-point. As
            it falls to 0, the X-point moves away and leaves a rounded tip.
        major_radius: R0.
        a_constant: A. At 0 the pressure gradient carries all the current, and at 1 none.
    """
    particular = np.zeros_like(_HOMOGENEOUS_SOLUTIONS[:1])
    particular[0, 0, [2, _FIRST_LOG_TERM]] = (1 - a_constant) / 8, a_constant / 2
    solutions = np.concatenate([_HOMOGENEOUS_SOLUTIONS, particular]).transpose(1, 2, 0).copy()
    points = outlines / major_radius
    quarter = points.shape[1] // 4
    sides, tips = points[:, [0, 2 * quarter]], points[:, [3 * quarter, quarter]]
    half_size = (
        np.stack([sides[:, :1, 0] - sides[:, 1:, 0], tips[:, 1:, 1] - tips[:, :1, 1]], -1) / 2
    )

    def build_rows(at: np.ndarray, d_x: bool = False, d_y: bool = False) -> np.ndarray:
        """The value, or a derivative scaled by the half width, of each solution at each point."""
        x, y = at[..., 0].ravel(), at[..., 1].ravel()
        rows = _sum_terms(solutions, *_compute_terms(x, y, d_x, d_y)).reshape(*at.shape[:2], -1)
        return rows * half_size[..., :1] if d_x or d_y else rows

    # The field sets the angle at an X-point, so the requested outline has less weight near one.
    weights = np.ones(points.shape[:2])
    for half in range(2):
        offsets = (points - tips[:, half, None]) / (_X_POINT_REGION_RADIUS * half_size)
        closeness = np.exp(-np.vecdot(offsets, offsets))
        weights *= 1 - 0.8 * closeness * x_point_strength[:, half, None] ** 2
    weights[:, ::quarter] = _CONSTRAINT_WEIGHT
    null_weights = _HALF_FORMED_WEIGHT * x_point_strength
    null_weights /= 1 - x_point_strength + _HALF_FORMED_WEIGHT / _CONSTRAINT_WEIGHT
    rows = [
        _CONSTRAINT_WEIGHT * build_rows(sides, d_y=True),
        _CONSTRAINT_WEIGHT * build_rows(tips, d_x=True),
        null_weights[..., None] * build_rows(tips, d_y=True),
        weights[..., None] * build_rows(points),
    ]
    # The normal equations would square a condition number that reaches 1e10 for a small plasma.
    triangle = np.linalg.qr(np.concatenate(rows, axis=1), mode='r')
    amplitudes = np.linalg.solve(triangle[:, :-1, :-1], -triangle[:, :-1, -1:])[..., 0]
    return particular + np.tensordot(amplitudes, _HOMOGENEOUS_SOLUTIONS, 1)


def evaluate_flux_on_grid(
    coefficients: np.ndarray, major_radius: float, grid: PoloidalGrid
) -> np.ndarray:
    radial, vertical = _compute_terms(grid.r / major_radius, grid.z / major_radius, False, False)
    return vertical @ (coefficients @ radial.T)


@numba.njit(cache=True, nogil=True, fastmath=True, error_model='numpy')
def evaluate_flux(coefficients: np.ndarray, major_radius: float, r: float, z: float) -> float:
    """At one point. It runs a thousand times for each outline, so it skips the terms that are 0."""
    c, s, y = coefficients, max((r / major_radius) ** 2, 1e-12), z / major_radius
    plain = c[6, 0] + s * c[6, 1] + y * (c[7, 0] + y * c[8, 0])
    logarithmic = c[6, 5]
    for j in range(5, 3, -1):
        plain = plain * y + (c[j, 0] + s * (c[j, 1] + s * c[j, 2]))
        logarithmic = logarithmic * y + (c[j, 5] + s * c[j, 6])
    for j in range(3, -1, -1):
        plain = plain * y + (c[j, 0] + s * (c[j, 1] + s * (c[j, 2] + s * (c[j, 3] + s * c[j, 4]))))
        logarithmic = logarithmic * y + (c[j, 5] + s * (c[j, 6] + s * (c[j, 7] + s * c[j, 8])))
    return plain + logarithmic * s * np.log(s) / 2
