"""The gaps between the plasma boundary and the wall."""

import math
import re
from collections.abc import Sequence

import msgspec
import numpy as np

from mmpst.errors import InputError
from mmpst.plasma.outline import intersect_rays

# For each gap: the direction of its wall section, and where that section starts along it, in half
# sizes from the centre of the wall's bounding box. These are the sections that EFIT has for DIII-D.
_SECTIONS = dict(
    inner=((-1, 0), 0.9), outer=((1, 0), 0.03), top=((0, 1), 0.89), bottom=((0, -1), 0.89)
)
DEFAULT_GAP_NAMES = tuple(_SECTIONS)


class Gap(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A user's gap: the distance from a wall point to the boundary along a direction.

    Args:
        name: Letters, digits and underscores. Its target is `gap_<name>`.
        point: (r, z) in metres.
        direction: (dr, dz) towards the plasma, of any length.
    """

    name: str
    point: tuple[float, float]
    direction: tuple[float, float]

    def __post_init__(self) -> None:
        if not re.fullmatch(r'\w{1,60}', self.name, re.ASCII):
            raise InputError(
                f'gap name {self.name!r} is invalid; use letters, digits and underscores.'
            )
        if self.name.casefold() in DEFAULT_GAP_NAMES:
            raise InputError(f'gap {self.name}: a default gap has this name; choose another.')
        if not all(map(math.isfinite, self.point)) or self.point[0] < 0:
            raise InputError(f'gap {self.name}: point is {self.point}; give (r, z) in metres.')
        if not 0 < math.hypot(*self.direction) < math.inf:
            raise InputError(
                f'gap {self.name}: direction is {self.direction}; give a non-zero (dr, dz).'
            )

    def measure_distance(self, outline: np.ndarray) -> float:
        """In metres. Negative if `point` is inside `outline`, and NaN if the ray misses it."""
        direction = np.divide(self.direction, math.hypot(*self.direction))
        directions = np.array([direction, -direction])
        ahead, behind = np.fmin.reduce(
            intersect_rays(outline, np.array(self.point), directions), axis=1
        )
        return float(ahead if np.isnan([ahead, behind]).any() else -behind)


def find_wall_sections(wall: np.ndarray) -> dict[str, np.ndarray]:
    """For each default gap, the (n, 2, 2) edges of `wall` to which it is measured."""
    lower, upper = wall.min(axis=0), wall.max(axis=0)
    normalised_wall = (2 * wall - lower - upper) / (upper - lower)
    edges = np.stack([wall, np.roll(wall, -1, axis=0)], axis=1)
    sections = {}
    for name, (direction, start) in _SECTIONS.items():
        position = normalised_wall @ direction
        is_in_section = np.minimum(position, np.roll(position, -1)) > start
        # A wall of few vertices may have no whole edge in a section.
        vertex = wall[None, [position.argmax()] * 2]
        sections[name] = edges[is_in_section] if is_in_section.any() else vertex
    return sections


def measure_gaps(wall: np.ndarray, outline: np.ndarray) -> dict[str, float]:
    """The shortest distance in metres from `outline` to each of four sections of `wall`."""
    return {name: float(gaps[0]) for name, gaps in measure_all_gaps(wall, [outline]).items()}


def measure_all_gaps(wall: np.ndarray, outlines: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """`measure_gaps` for many outlines at once."""
    import shapely

    plasmas = np.array([shapely.polygons(outline) for outline in outlines], object)
    return {
        name: shapely.distance(shapely.multilinestrings(shapely.linestrings(edges)), plasmas)
        for name, edges in find_wall_sections(wall).items()
    }
