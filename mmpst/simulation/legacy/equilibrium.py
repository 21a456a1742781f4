"""A real machine's boundary, as a plasma in the simulated vessel."""

import numpy as np

from mmpst.plasma.outline import measure_shape
from mmpst.simulation.legacy.discharge import Plasma
from mmpst.simulation.legacy.machine import Machine


def scale_into_vessel(machine: Machine, boundary: np.ndarray) -> Plasma:
    """Moves and scales `boundary` to fit; its elongation and triangularities are kept."""
    vessel = machine.vessel
    r, z, a, kappa, *_ = measure_shape(boundary)
    scaled_a = 0.9 * vessel.minor_radius * min(1, vessel.max_elongation / kappa)
    boundary = (boundary - [r, z]) * (scaled_a / a) + [vessel.major_radius, 0]
    return Plasma(boundary, diverted=(_has_corner(boundary, 1), _has_corner(boundary, -1)))


def _has_corner(boundary: np.ndarray, sign: int) -> float:
    """An X-point makes the tip narrow: an ellipse is 0.44 of its width at 0.9 of its height."""
    r, height = boundary[:, 0], sign * (boundary[:, 1] - measure_shape(boundary)[1])
    excess = height - 0.9 * height.max()
    crossings = np.flatnonzero((excess > 0) != (np.roll(excess, -1) > 0))
    fractions = excess[crossings] / (excess - np.roll(excess, -1))[crossings]
    crossing_r = r[crossings] + fractions * (np.roll(r, -1) - r)[crossings]
    return float(np.ptp(crossing_r) < 0.27 * np.ptp(r))
