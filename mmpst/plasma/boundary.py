"""The plasma boundary at one time: its outline, X-points and topology."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike

from mmpst.plasma.flux import FluxMap
from mmpst.plasma.outline import compute_edge_lengths, normalise_polygon, resample_outline
from mmpst.plasma.x_points import LOWER, UPPER, find_flux_x_points, find_outline_x_points

_INTERPOLATED_POINT_COUNT = 128
# An X-point closer than this fraction of the width to a vertex is that vertex.
_SAME_VERTEX_FRACTION = 1e-3


class Topology(StrEnum):
    LIMITED = 'limited'
    LOWER = 'lower'
    UPPER = 'upper'
    DOUBLE = 'double'

    @classmethod
    def from_x_points(cls, has_lower: bool, has_upper: bool) -> Topology:
        if has_lower:
            return cls.DOUBLE if has_upper else cls.LOWER
        return cls.UPPER if has_upper else cls.LIMITED


@dataclass(frozen=True, eq=False)
class Boundary:
    """Lengths are in metres.

    Args:
        outline: (n, 2) points (r, z), anticlockwise. The first is not repeated at the end.
        topology: None between two equilibria of different topologies.
        x_lower: (r, z) if `topology` is 'lower' or 'double', and else None.
        x_upper: Likewise for 'upper' or 'double'.
    """

    outline: np.ndarray
    topology: Topology | None = Topology.LIMITED
    x_lower: np.ndarray | None = None
    x_upper: np.ndarray | None = None


def build_boundary(
    outline: np.ndarray, flux: FluxMap | None = None, x_points: ArrayLike | None = None
) -> Boundary:
    """Finds the X-points of a validated outline, and inserts those that one edge steps over.

    They are saddles of `flux`; else the source's own (n, 2) `x_points`, in which inactive and NaN
    entries are ignored; else corners of the outline.
    """
    outline = normalise_polygon(outline)
    active = None if flux is None else find_flux_x_points(outline, flux)
    if active is None:
        listed = np.reshape(np.asarray([] if x_points is None else x_points, float), (-1, 2))
        active = find_outline_x_points(outline, listed[np.isfinite(listed).all(axis=1)])
    for point in active.values():
        outline = _insert_vertex(outline, point)
    topology = Topology.from_x_points(LOWER in active, UPPER in active)
    return Boundary(outline, topology, active.get(LOWER), active.get(UPPER))


def _insert_vertex(outline: np.ndarray, point: np.ndarray) -> np.ndarray:
    """Leaves out a point that is over an edge's length away, as a double null's second can be."""
    distances, lengths = np.hypot(*(outline - point).T), compute_edge_lengths(outline)
    edge = int((distances + np.roll(distances, -1) - lengths).argmin())
    if not _SAME_VERTEX_FRACTION * np.ptp(outline[:, 0]) < distances.min() <= lengths[edge]:
        return outline
    return np.insert(outline, edge + 1, point, axis=0)


def interpolate_boundary(first: Boundary, second: Boundary, weight: float) -> Boundary:
    """`weight` is 0 at `first` and 1 at `second`.

    Across a change of topology only the outline is known: topology and X-points are None.
    """
    if weight in (0, 1):
        return second if weight else first

    def interpolate(start: np.ndarray | None, end: np.ndarray | None) -> np.ndarray | None:
        return None if start is None or end is None else start + weight * (end - start)

    start, end = (resample_outline(b.outline, _INTERPOLATED_POINT_COUNT) for b in (first, second))
    outline = start + weight * (end - start)
    if first.topology != second.topology:
        return Boundary(outline, None)
    x_lower = interpolate(first.x_lower, second.x_lower)
    return Boundary(outline, first.topology, x_lower, interpolate(first.x_upper, second.x_upper))
