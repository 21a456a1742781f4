"""Kinds of plasma that a narrow campaign never holds, as Grad-Shafranov equilibria."""

from typing import NamedTuple

import numpy as np

from mmpst.plasma.boundary import Topology
from mmpst.plasma.outline import build_outline, measure_shape
from mmpst.simulation.chamber import Chamber
from mmpst.simulation.discharge import PlasmaRange
from mmpst.simulation.equilibrium import solve_equilibria
from mmpst.simulation.real_equilibria import RealEquilibrium

type Interval = tuple[float, float]
_QUARTER_POINTS = 8
_DIVERTED_GAP = 0.04

NARROW_RANGE = PlasmaRange(
    min_triangularity=0.15,
    min_size=0.75,
    max_radial_shift=0.1,
    max_vertical_shift=0.12,
    limited=0.4,
    lower=0.6,
    upper=0,
    double=0,
)
NARROW_MAX_TRIANGULARITY, NARROW_OUTLINE_VARIETY = 0.45, 0.5


class Scenario(NamedTuple):
    """Uniform ranges; the defaults are the narrow campaign's.

    Lengths are in minor radii of the chamber, and elongations in units of its largest one.
    """

    topologies: tuple[Topology, ...] = (Topology.LIMITED, Topology.LOWER)
    size: Interval = (0.78, 0.95)
    elongation: Interval = (0.8, 0.95)
    delta_u: Interval = (0.15, 0.45)
    delta_l: Interval = (0.15, 0.45)
    radial_shift: Interval = (-0.1, 0.05)
    """A limited plasma moves on, in the direction of the middle of this range, to the wall."""
    vertical_shift: Interval = (0.0, 0.1)
    """Up or down."""
    pointedness: Interval = (1.0, 1.0)
    """A factor on the exponents of `build_outline`."""


SCENARIOS = {
    'vertical excursion': Scenario(size=(0.75, 0.85), vertical_shift=(0.3, 0.65)),
    'negative triangularity': Scenario(delta_u=(-0.5, -0.2), delta_l=(-0.5, -0.2)),
    'high triangularity': Scenario(delta_u=(0.6, 0.75), delta_l=(0.6, 0.75)),
    'larger plasma': Scenario(size=(1.08, 1.16), elongation=(0.85, 1.0)),
    'small, away from the column': Scenario(size=(0.42, 0.55), radial_shift=(0.3, 0.7)),
    'squareness': Scenario(pointedness=(0.58, 0.7)),
    'high elongation': Scenario(size=(0.75, 0.85), elongation=(1.14, 1.28)),
    'upper null': Scenario(topologies=(Topology.UPPER,)),
    'double null': Scenario(topologies=(Topology.DOUBLE,), elongation=(0.88, 1.0)),
}
TUNING_SCENARIOS = {
    'small, raised or lowered': Scenario(size=(0.5, 0.65), vertical_shift=(0.2, 0.5)),
    'opposite triangularities': Scenario(delta_u=(-0.4, -0.1), delta_l=(0.4, 0.6)),
    'diamond': Scenario(topologies=(Topology.LIMITED,), pointedness=(1.15, 1.3)),
    'outboard': Scenario(size=(0.65, 0.8), radial_shift=(0.3, 0.5)),
    'shifted upper null': Scenario(
        topologies=(Topology.UPPER,), delta_u=(0.45, 0.6), vertical_shift=(0.15, 0.3)
    ),
}
"""The kinds on which settings are chosen."""


def draw_equilibria(
    chamber: Chamber, scenario: Scenario, count: int, seed: int
) -> list[RealEquilibrium]:
    rng, a0 = np.random.default_rng([seed, 17]), chamber.minor_radius
    topologies = [
        scenario.topologies[i] for i in rng.integers(len(scenario.topologies), size=count)
    ]
    strength = np.array([[t in (end, 'double') for end in ('lower', 'upper')] for t in topologies])
    size, elongation, delta_u, delta_l, radial, vertical, pointedness = (
        rng.uniform(*interval, count) for interval in scenario[1:]
    )
    outlines = []
    for row, (has_lower, has_upper) in enumerate(strength.tolist()):
        shape = [0, 0, a0 * size[row], chamber.max_elongation * elongation[row]]
        arc_delta = np.repeat([delta_u[row], delta_l[row]], 2) * [1, -1, -1, 1]
        rounded = pointedness[row] * np.exp(0.4 * arc_delta)
        pointed = pointedness[row] ** 0.5 * np.exp(0.45 + 0.15 * arc_delta)
        exponents = np.where(np.repeat([has_upper, has_lower], 2), pointed, rounded)
        waist = 0.15 * (has_lower - has_upper) * np.array([0.7, 1])
        outlines.append(
            build_outline([*shape, delta_u[row], delta_l[row]], exponents, _QUARTER_POINTS, waist)
        )
    # The largest plasmas fit only at the middle of the vessel.
    start = chamber.centre + np.outer(np.maximum(1.3 * (size - 0.95), 0), [a0, 0])[:, None]
    gap = _DIVERTED_GAP * a0
    moved = chamber.move_outlines(start, start + np.array(outlines), 1.2 * gap)
    vertical *= rng.choice([-1, 1], count)
    moved = chamber.move_outlines(moved, moved + np.outer(vertical, [0, a0])[:, None], 1.1 * gap)
    moved = chamber.move_outlines(moved, moved + np.outer(radial, [a0, 0])[:, None], gap)
    travel = np.sign(sum(scenario.radial_shift)) * np.ptp(chamber.wall[:, 0])
    travel *= ~strength.any(axis=1)
    moved = chamber.move_outlines(moved, moved + np.outer(travel, [1, 0])[:, None], 0.0)
    return [
        RealEquilibrium(e.boundary, e.nulls, e.compute_flux, measure_shape(e.boundary.outline))
        for e in solve_equilibria(chamber, moved, strength.astype(float), a_constant=0.4)
    ]
