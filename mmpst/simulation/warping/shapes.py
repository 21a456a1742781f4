"""Random boundaries: variations of known ones, and any other that the vessel can hold."""

from collections.abc import Sequence

import numpy as np

from mmpst.plasma.boundary import Boundary, Topology
from mmpst.plasma.outline import BOUNDARY_POINT_COUNT, build_outline, resample_outline
from mmpst.simulation.chamber import Chamber
from mmpst.simulation.signals import smoothstep
from mmpst.simulation.warping.coordinates import BOTTOM, TOP

_TEMPLATE_COUNT = 512
# The fraction of boundaries that stay near a known one, and of the rest that keep its details.
_LOCAL_FRACTION, _KNOWN_TEMPLATE_FRACTION = 0.4, 0.4
# Whether the lower and the upper end is an X-point, and the frequency of each topology.
_X_POINT_FLAGS = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], bool)
_TOPOLOGY_PROBABILITIES = (0.34, 0.27, 0.24, 0.15)
_MAX_TRIANGULARITY, _MAX_SQUARENESS = 0.88, 0.11
# In minor radii of the chamber.
_MIN_SIZE, _MAX_SIZE, _MIN_GAP = 0.3, 1.1, 0.01
_MIN_KEPT_SIZE = 0.2
_ANGLES = np.linspace(0, 2 * np.pi, BOUNDARY_POINT_COUNT, endpoint=False)
_MIRRORED_POINTS = -np.arange(BOUNDARY_POINT_COUNT)


def get_x_point_flags(boundary: Boundary) -> tuple[bool, bool]:
    return boundary.x_lower is not None, boundary.x_upper is not None


def draw_boundaries(
    chamber: Chamber, known_groups: Sequence[Sequence[Boundary]], count: int, seed: int
) -> list[Boundary]:
    """About `count` boundaries inside the chamber's wall.

    Args:
        known_groups: Boundaries to vary, such as measured and planned ones. Each group that is not
            empty has the same weight.
    """
    rng = np.random.default_rng([seed, 16])
    outlines, flags = _draw_analytic_templates(rng)
    indices = rng.integers(len(outlines), size=count)
    outlines, flags, is_local = outlines[indices], flags[indices], np.zeros(count, bool)
    if groups := [group for group in known_groups if group]:
        known = [boundary for group in groups for boundary in group]
        weights = np.concatenate([np.full(len(group), 1 / len(group)) for group in groups])
        indices = rng.choice(len(known), count, p=weights / weights.sum())
        is_local = rng.random(count) < _LOCAL_FRACTION
        is_known = is_local | (rng.random(count) < _KNOWN_TEMPLATE_FRACTION)
        indices = indices[is_known]
        outlines[is_known] = np.array([resample_outline(b.outline) for b in known])[indices]
        flags[is_known] = np.array(list(map(get_x_point_flags, known)))[indices]
    is_flipped = rng.random(count) < np.where(is_local, 0.3, 0.5)
    outlines[is_flipped] = outlines[is_flipped][:, _MIRRORED_POINTS] * (1, -1)
    outlines[is_flipped, :, 1] += 2 * chamber.centre[1]
    flags[is_flipped] = flags[is_flipped, ::-1]

    centres, half_sizes, unit = _normalise_outlines(outlines)
    # A local change has this fraction of the standard deviations below.
    strength = np.where(is_local, rng.uniform(0.15, 1, count), 1)[:, None]
    is_limited, local_rows = ~flags.any(axis=1), is_local[:, None]
    deltas = -unit[:, [BOTTOM, TOP], 0] + 0.25 * strength * rng.normal(size=(count, 2))
    deltas = np.where(local_rows, deltas, _draw_triangularities(count, rng))
    unit = _deform_outlines(unit, deltas, strength, rng)
    new_sizes = half_sizes * np.exp(0.12 * strength * rng.normal(size=(count, 2)))
    new_sizes = np.where(local_rows, new_sizes, _draw_half_sizes(chamber, is_limited, rng))
    # A limited plasma that grows must move away from the column.
    centres[:, 0] += is_limited * np.maximum(new_sizes - 0.95 * half_sizes, 0)[:, 0]
    centres = np.where(local_rows, centres, chamber.centre)[:, None]
    gap = _MIN_GAP * chamber.minor_radius
    outlines = chamber.move_outlines(centres, centres + unit * new_sizes[:, None], gap)
    # Without this, all that were too large would touch the wall and have no room to move.
    shrinkage = np.where(is_local, 1, rng.uniform(0.88, 1, count))[:, None, None]
    outlines = centres + shrinkage * (outlines - centres)
    outlines = _shift_outlines(chamber, outlines, is_local, strength[:, 0], rng)
    outlines = _move_onto_wall(chamber, outlines, is_limited, is_local, rng)
    is_kept = np.ptp(outlines, axis=1).min(axis=1) > 2 * _MIN_KEPT_SIZE * chamber.minor_radius
    return list(map(_build_boundary, outlines[is_kept], flags[is_kept].tolist(), strict=True))


def _build_boundary(outline: np.ndarray, flags: list[bool]) -> Boundary:
    x_lower, x_upper = (
        outline[index] if flag else None for index, flag in zip((BOTTOM, TOP), flags, strict=True)
    )
    return Boundary(outline, Topology.from_x_points(*flags), x_lower, x_upper)


def _draw_analytic_templates(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    flags = _X_POINT_FLAGS[rng.choice(4, _TEMPLATE_COUNT, p=_TOPOLOGY_PROBABILITIES)]
    outlines = []
    for has_lower, has_upper in flags.tolist():
        is_pointed = np.repeat([has_upper, has_lower], 2)
        variation = rng.normal() * 0.8 + rng.normal(size=4) * 0.6
        exponents = np.exp(np.where(is_pointed, 0.45 + 0.13 * variation, 0.25 * variation - 0.06))
        exponents = exponents.clip(0.45, 2.1)
        waist = 0.2 * (has_lower - has_upper) * rng.random() + rng.normal(0, 0.08, 2)
        outline = build_outline([0, 0, 1, 1, 0, 0], exponents, waist=waist.clip(-0.4, 0.4))
        outlines.append(resample_outline(outline))
    return np.array(outlines), flags


def _normalise_outlines(outlines: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centres and half sizes of the bounding boxes, and the outlines in those units."""
    low, high = outlines.min(axis=1), outlines.max(axis=1)
    centres, half_sizes = (low + high) / 2, (high - low) / 2
    return centres, half_sizes, (outlines - centres[:, None]) / half_sizes[:, None]


def _draw_triangularities(count: int, rng: np.random.Generator) -> np.ndarray:
    """(count, 2). Positive ones are more frequent, as on most machines."""
    low = np.where(rng.random(count) < 0.65, -0.7, 0)
    independent = rng.uniform(low[:, None], 0.85, (count, 2))
    similar = independent[:, :1] + rng.normal(0, 0.12, (count, 2))
    return np.where(rng.random((count, 1)) < 0.4, independent, similar)


def _draw_half_sizes(
    chamber: Chamber, is_limited: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    minor_radius = chamber.minor_radius * rng.uniform(_MIN_SIZE, _MAX_SIZE, len(is_limited))
    max_elongation = max(chamber.max_elongation + 0.3, 2.3)
    elongation = rng.uniform(np.where(is_limited, 0.9, 1.2), max_elongation - 0.2 * is_limited)
    return np.column_stack([minor_radius, minor_radius * elongation])


def _deform_outlines(
    unit: np.ndarray, deltas: np.ndarray, strength: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Moves the tips to the (n, 2) lower and upper `deltas`, and bends the arcs between them."""
    count = len(unit)
    squareness = 0.025 * strength * (rng.normal(size=(count, 1)) + rng.normal(size=(count, 4)))
    squareness = np.repeat(squareness.clip(-_MAX_SQUARENESS, _MAX_SQUARENESS), TOP, axis=1)
    unit = unit * (1 + squareness * np.sin(2 * _ANGLES) ** 2)[..., None]
    x, y = np.moveaxis(_normalise_outlines(unit)[2], 2, 0)
    halves = []
    for index, delta in zip((BOTTOM, TOP), deltas.T, strict=True):
        tip = x[:, index, None].clip(-0.95, 0.95)
        new_tip = -delta[:, None].clip(-_MAX_TRIANGULARITY, _MAX_TRIANGULARITY)
        side = np.where(x > tip, 1, -1)
        halves.append(new_tip + (x - tip) * (side - new_tip) / (side - tip))
    x = halves[0] + smoothstep(0.5 + y) * (halves[1] - halves[0])
    waist = 0.05 * strength * (rng.normal(size=(count, 1)) + x * rng.normal(size=(count, 1)))
    return _normalise_outlines(np.stack([x, y + waist * (1 - y * y)], axis=2))[2]


def _shift_outlines(
    chamber: Chamber,
    outlines: np.ndarray,
    is_local: np.ndarray,
    strength: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Vertically and then radially: by a little if local, and else anywhere between the walls."""
    gap, count = _MIN_GAP * chamber.minor_radius, len(outlines)
    # A known plasma that drifts up or down to the wall is when a controller needs it most.
    for axis, local_sigma, excursion_fraction in ((1, 0.25, 0.3), (0, 0.12, 0)):
        direction = np.eye(2)[axis]
        # A slightly smaller gap lets an outline leave the wall at which it stopped.
        gap *= 0.7
        travel = np.ptp(chamber.wall[:, axis]) * direction
        low, high = (
            (chamber.move_outlines(outlines, outlines + sign * travel, gap) - outlines)[:, 0, axis]
            for sign in (-1, 1)
        )
        local_shift = chamber.minor_radius * local_sigma * strength * rng.normal(size=count)
        is_near = is_local & (rng.random(count) >= excursion_fraction)
        shift = np.where(is_near, local_shift.clip(low, high), rng.uniform(low, high))
        outlines = outlines + shift[:, None, None] * direction
    return outlines


def _move_onto_wall(
    chamber: Chamber,
    outlines: np.ndarray,
    is_limited: np.ndarray,
    is_local: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Most limited plasmas touch the column or the outer wall; the rest rely on other limiters."""
    directions = rng.choice([-1, 1, 0], len(outlines), p=[0.5, 0.15, 0.35]) * is_limited
    travel = np.ptp(chamber.wall[:, 0]) * np.where(is_local, -np.abs(directions), directions)
    moved = chamber.move_outlines(outlines, outlines + travel[:, None, None] * [1, 0], 0.0)
    is_far = np.abs(moved - outlines)[:, 0, 0] > 0.3 * chamber.minor_radius
    return np.where((is_local & is_far)[:, None, None], outlines, moved)
