"""A random discharge: its current and equilibrium over time, and the labels that a fit gives."""

from collections.abc import Iterator
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta
from scipy.interpolate import BSpline, make_interp_spline

from mmpst.plasma.boundary import Boundary, Topology
from mmpst.plasma.labels import Labels
from mmpst.plasma.outline import build_outline, measure_shape
from mmpst.simulation.chamber import Chamber
from mmpst.simulation.equilibrium import Equilibrium, solve_equilibria
from mmpst.simulation.signals import SmoothNoise, smoothstep
from mmpst.simulation.vessel import Vessel

LABEL_STEP_S = 0.01
MIN_LABELLED_CURRENT_FRACTION = 0.08
_KNOT_STEP_S = 0.025
_QUARTER_POINTS = 8
# An X-point first forms on the limited plasma, which then leaves the wall.
_X_POINT_FORMATION_S, _LIFT_OFF_S = 0.08, 0.15
# In minor radii of the chamber.
_MIN_DIVERTED_GAP, _FLAT_TOP_LABEL_NOISE = 0.04, 0.003
_RAMP_NOISE_FACTOR = 6.0
_MAX_WAIST = 0.4
# A rounder diverted plasma needs coils close to its X-points.
_MIN_ELONGATIONS = {'limited': 1.05, 'lower': 1.4, 'upper': 1.4, 'double': 1.55}

Weight = Annotated[float, Meta(ge=0, le=1e6)]


class PlasmaRange(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What a campaign's flat tops span. Lengths are in minor radii of the largest plasma."""

    min_triangularity: Annotated[float, Meta(ge=-0.6, le=0.8)] = 0.0
    min_size: Annotated[float, Meta(ge=0.3, le=1)] = 0.7
    max_radial_shift: Annotated[float, Meta(ge=0, le=2)] = 0.2
    max_vertical_shift: Annotated[float, Meta(ge=0, le=3)] = 0.22
    outboard_limited_fraction: Annotated[float, Meta(ge=0, le=1)] = 0.0
    """The fraction of discharges that touch the outer wall, not the column, while limited."""
    limited: Weight = 0.3
    """The relative frequency of this flat-top topology, as are the next three."""
    lower: Weight = 0.45
    upper: Weight = 0.125
    double: Weight = 0.125

    def __post_init__(self) -> None:
        if not any(self.get_topology_weights()):
            raise ValueError('one of limited, lower, upper and double must be above 0')

    def get_topology_weights(self) -> list[float]:
        return [getattr(self, topology) for topology in Topology]


class Discharge:
    """Starts small and round on the wall, grows to a flat top that drifts, and shrinks again.

    Args:
        vessel: Gives `max_triangularity` and `outline_variety`; all sizes are the chamber's.
        duration_s: By default 1.2 to 3 s.

    Attributes:
        topology: That of the flat top.
        flat_top_s: When the flat top starts and ends.
    """

    def __init__(
        self,
        chamber: Chamber,
        vessel: Vessel,
        plasma_range: PlasmaRange,
        rng: np.random.Generator,
        duration_s: float | None = None,
    ) -> None:
        self._chamber, self._vessel, self._range = chamber, vessel, plasma_range
        self.duration_s = duration_s or rng.uniform(1.2, 3.0)
        self._ramps_s = rng.uniform(0.15, 0.35, 2)
        self.flat_top_s = (self._ramps_s[0], self.duration_s - self._ramps_s[1])
        self._current_a = rng.choice([3e5, 5e5]) * rng.uniform(0.9, 1.1)
        self._a_constant = rng.uniform(0.1, 0.8)
        weights = np.array(plasma_range.get_topology_weights())
        self.topology = list(Topology)[rng.choice(len(weights), p=weights / weights.sum())]
        start_s, end_margin_s = self._ramps_s * rng.uniform(0.6, 1.2, 2)
        self._diverted_span_s = start_s, self.duration_s - end_margin_s
        is_active = [self.topology in (null, Topology.DOUBLE) for null in ('lower', 'upper')]
        # The inactive X-point of a single null is often inside the vessel too.
        inactive_strength = 0 if self.topology is Topology.LIMITED else rng.uniform(0, 0.4)
        self._x_point_strength = np.where(is_active, 1.0, inactive_strength)

        knots_s = np.linspace(0, self.duration_s, round(self.duration_s / _KNOT_STEP_S) + 1)
        shapes = self._draw_shapes(knots_s, rng)
        outlines = self._position_outlines(self._draw_outlines(knots_s, shapes, rng), shapes)
        outlines = self._move_onto_wall(knots_s, outlines, rng)
        self._outline_spline = make_interp_spline(knots_s, outlines)

    def compute_current_fraction(self, time_s: np.ndarray) -> np.ndarray:
        """The current as a fraction of the flat top's."""
        up_s, down_s = self._ramps_s
        return np.clip(np.minimum(time_s / up_s, (self.duration_s - time_s) / down_s), 0, 1)

    def compute_requested_outlines(self, time_s: np.ndarray) -> np.ndarray:
        """(times, points, 2), as `solve_equilibria` takes them."""
        return self._outline_spline(np.clip(time_s, 0, self.duration_s))

    def compute_minor_radii(self, time_s: np.ndarray) -> np.ndarray:
        """Those of the requested outlines, without the memory that all their points would take."""
        spline = self._outline_spline
        widths = spline.c[:, 0, 0] - spline.c[:, 2 * _QUARTER_POINTS, 0]
        return BSpline(spline.t, widths / 2, spline.k)(np.clip(time_s, 0, self.duration_s))

    def compute_equilibria(
        self, time_s: np.ndarray, outlines: np.ndarray | None = None
    ) -> Iterator[Equilibrium]:
        """`outlines` replace the requested ones, as when a controller has moved the plasma."""
        if outlines is None:
            outlines = self.compute_requested_outlines(time_s)
        strength = self._compute_x_point_strength(time_s)
        return solve_equilibria(self._chamber, outlines, strength, self._a_constant)

    def build_labels(self, rng: np.random.Generator) -> Labels:
        """Equilibria with a fit's errors of position, size and tilt, which grow in the ramps."""
        time_s = np.arange(0, self.duration_s, LABEL_STEP_S)
        fraction = self.compute_current_fraction(time_s)
        rows = np.flatnonzero(fraction >= MIN_LABELLED_CURRENT_FRACTION)
        outlines = self.compute_requested_outlines(time_s[rows])
        low, high = outlines.min(axis=1, keepdims=True), outlines.max(axis=1, keepdims=True)
        x, y = np.moveaxis((2 * outlines - low - high) / (high - low), -1, 0)
        sigma = _FLAT_TOP_LABEL_NOISE * self._chamber.minor_radius
        sigma *= 1 + (_RAMP_NOISE_FACTOR - 1) * (1 - fraction[rows, None])
        errors = sigma * rng.normal(size=(5, len(rows), 1))
        outlines[..., 0] += errors[0] + errors[1] * x + errors[2] * y**3
        outlines[..., 1] += errors[3] + errors[4] * y

        shapes = np.full((len(time_s), 6), np.nan)
        boundaries: list[Boundary | None] = [None] * len(time_s)
        equilibria = self.compute_equilibria(time_s[rows], outlines)
        for row, equilibrium in zip(rows, equilibria, strict=True):
            boundaries[row] = equilibrium.boundary
            shapes[row] = measure_shape(equilibrium.boundary.outline)
        return Labels(time_s, shapes, self._current_a * fraction, boundaries=tuple(boundaries))

    def _compute_diverted_time_s(self, time_s: np.ndarray) -> np.ndarray:
        """The time to the nearer end of the span in which X-points exist; negative outside it."""
        start_s, end_s = self._diverted_span_s
        return np.minimum(time_s - start_s, end_s - time_s)

    def _compute_x_point_strength(self, time_s: np.ndarray) -> np.ndarray:
        formed = smoothstep(self._compute_diverted_time_s(time_s) / _X_POINT_FORMATION_S)
        return formed[:, None] * self._x_point_strength

    def _draw_shapes(self, time_s: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """(times, 6): the six parameters, with R and Z as shifts from the chamber's centre."""
        limits, a0 = self._range, self._chamber.minor_radius
        shift = a0 * np.array([limits.max_radial_shift, limits.max_vertical_shift])
        max_kappa, max_delta = self._chamber.max_elongation, self._vessel.max_triangularity
        min_kappa = _MIN_ELONGATIONS[self.topology]
        low = np.array([*-shift, a0 * limits.min_size, min(min_kappa, max_kappa), 0, 0])
        high = np.array([*shift, a0, max_kappa, max_delta, max_delta])
        low[4:] = limits.min_triangularity
        programme = 0.75 * rng.normal(size=6) + 0.45 * SmoothNoise(rng, 6, (0.2, 3.0))(time_s)
        flat_top = low + (high - low) * (np.tanh(programme) + 1) / 2
        initial = np.array([0, 0, min(0.55 * a0, low[2]), 1.05, 0.03, 0.03])
        initial += rng.normal(size=6) * [0, 0.08 * a0, 0.1 * initial[2], 0.03, 0.04, 0.04]
        growth = smoothstep(self.compute_current_fraction(time_s))[:, None]
        return initial + growth * (flat_top - initial)

    def _draw_outlines(
        self, time_s: np.ndarray, shapes: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """(times, points, 2) around the origin, with what the six parameters leave open."""
        variety = self._vessel.outline_variety * self.compute_current_fraction(time_s)[:, None]
        strength = self._compute_x_point_strength(time_s)
        # Arcs are upper outboard, upper inboard, lower inboard and lower outboard.
        arc_strength = strength[:, [1, 1, 0, 0]] ** 2
        arc_delta = shapes[:, [4, 4, 5, 5]] * [1, -1, -1, 1]
        squareness = rng.uniform(-0.2, 0.4) * arc_delta + 0.1 * rng.normal(size=4).clip(-2, 2)
        squareness += rng.uniform(-0.2, 0.1)
        rounded = np.exp(0.4 * arc_delta + variety * squareness)
        pointed = np.exp(0.45 + 0.15 * arc_delta + 0.5 * variety * squareness)
        pointedness = rounded + arc_strength * (pointed - rounded)
        # A single null elongates its own end, which leaves the widest point nearer the other.
        lean = (strength[:, :1] - strength[:, 1:]) * rng.uniform(0.2, 1.2) * [0.7, 1]
        lean += 0.2 * rng.normal() + 0.1 * rng.normal(size=2)
        waist = variety * _MAX_WAIST * np.tanh(lean + 0.1 * SmoothNoise(rng, 2, (0.2, 3.0))(time_s))
        return np.array(
            [
                build_outline([0, 0, *shape[2:]], exponents, _QUARTER_POINTS, heights)
                for shape, exponents, heights in zip(shapes, pointedness, waist, strict=True)
            ]
        )

    def _position_outlines(self, outlines: np.ndarray, shapes: np.ndarray) -> np.ndarray:
        """Shrinks each outline until it fits, then shifts it as far as requested or possible."""
        chamber, gap = self._chamber, _MIN_DIVERTED_GAP * self._chamber.minor_radius
        # Each move leaves a larger gap than the next needs, so that the next can follow the wall.
        outlines = chamber.move_outlines(chamber.centre, chamber.centre + outlines, 1.2 * gap)
        outlines = chamber.move_outlines(
            outlines, outlines + shapes[:, None, :2] * [0, 1], 1.1 * gap
        )
        return chamber.move_outlines(outlines, outlines + shapes[:, None, :2] * [1, 0], gap)

    def _move_onto_wall(
        self, time_s: np.ndarray, outlines: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Shifts the outlines radially into contact, except while the plasma is diverted."""
        direction = 1 if rng.random() < self._range.outboard_limited_fraction else -1
        shift = np.array([direction * np.ptp(self._chamber.wall[:, 0]), 0])
        touching = self._chamber.move_outlines(outlines, outlines + shift, 0.0)
        if self.topology is Topology.LIMITED:
            return touching
        lifted_s = self._compute_diverted_time_s(time_s) - _X_POINT_FORMATION_S
        return touching + smoothstep(lifted_s / _LIFT_OFF_S)[:, None, None] * (outlines - touching)
