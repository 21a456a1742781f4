"""The targets of a model that predicts the whole boundary, and accessors for their values.

They follow the six shape parameters and precede the user's extra targets. The accessors take
values, sigmas or labels of shape (..., targets.size).
"""

from collections.abc import Iterable

import msgspec
import numpy as np

from mmpst.errors import InputError
from mmpst.plasma.boundary import Topology
from mmpst.plasma.gaps import DEFAULT_GAP_NAMES, Gap
from mmpst.plasma.outline import BOUNDARY_POINT_COUNT
from mmpst.plasma.targets import SHAPE_TARGETS, Target, TargetList

BOUNDARY, TOPOLOGY, X_LOWER, X_UPPER = 'boundary', 'topology', 'x_lower', 'x_upper'
X_POINT_NAMES = (X_LOWER, X_UPPER)
GAP_PREFIX = 'gap_'
TOPOLOGIES = tuple(Topology)
UNKNOWN_TOPOLOGY = -1
X_POINT_TOPOLOGIES = {
    X_LOWER: (Topology.LOWER, Topology.DOUBLE),
    X_UPPER: (Topology.UPPER, Topology.DOUBLE),
}
"""The topologies in which each X-point is active."""

_OUTLINE_TARGETS = (
    Target(BOUNDARY, 'm', 2 * BOUNDARY_POINT_COUNT, kind='curve'),
    Target(TOPOLOGY, size=len(TOPOLOGIES), kind='class'),
    Target(X_LOWER, 'm', 2),
    Target(X_UPPER, 'm', 2),
)


class BoundarySpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What defines a model's boundary targets.

    Args:
        wall: Its points (r, z). None omits the four default gaps.
        gaps: The user's gaps.
    """

    wall: tuple[tuple[float, float], ...] | None = None
    gaps: tuple[Gap, ...] = ()

    @classmethod
    def from_wall(cls, wall: np.ndarray | None, gaps: Iterable[Gap] = ()) -> BoundarySpec:
        return cls(None if wall is None else tuple(map(tuple, wall.tolist())), tuple(gaps))

    @property
    def gap_names(self) -> tuple[str, ...]:
        """Without GAP_PREFIX, as in 'inner'."""
        default_names = () if self.wall is None else DEFAULT_GAP_NAMES
        return (*default_names, *(gap.name for gap in self.gaps))

    @property
    def targets(self) -> tuple[Target, ...]:
        return build_boundary_targets(self.gap_names)


def build_boundary_targets(gap_names: Iterable[str]) -> tuple[Target, ...]:
    return (*_OUTLINE_TARGETS, *(Target(GAP_PREFIX + name, 'm') for name in gap_names))


def has_boundary(targets: TargetList) -> bool:
    return any(target.kind == 'curve' for target in targets)


def check_boundary_targets(targets: TargetList, spec: BoundarySpec | None) -> None:
    """Raises InputError unless the six are followed by the targets of `spec`, and then values."""
    expected = spec.targets if spec else ()
    actual = tuple(targets)[len(SHAPE_TARGETS) :]
    if actual[: len(expected)] != expected:
        raise InputError('the boundary targets do not match the wall and the gaps.')
    for target in actual[len(expected) :]:
        if target.kind != 'value':
            raise InputError(f'target {target.name}: kind is {target.kind!r}; remove it.')


def get_outline(targets: TargetList, values: np.ndarray) -> np.ndarray:
    """(..., BOUNDARY_POINT_COUNT, 2) points (r, z)."""
    points = values[..., targets.slices[BOUNDARY]]
    return points.reshape(*points.shape[:-1], BOUNDARY_POINT_COUNT, 2)


def get_outline_sigma(targets: TargetList, sigmas: np.ndarray) -> np.ndarray:
    """(..., BOUNDARY_POINT_COUNT), normal to the boundary."""
    return sigmas[..., targets.slices[BOUNDARY]][..., ::2]


def get_topology_index(targets: TargetList, values: np.ndarray) -> np.ndarray:
    """The index into TOPOLOGIES of the most probable one; UNKNOWN_TOPOLOGY for NaN."""
    probabilities = values[..., targets.slices[TOPOLOGY]]
    is_unknown = np.isnan(probabilities).any(axis=-1)
    return np.where(is_unknown, UNKNOWN_TOPOLOGY, probabilities.argmax(axis=-1))


def has_x_point(targets: TargetList, values: np.ndarray, name: str) -> np.ndarray:
    """Whether the X-point `name` is active in the most probable topology."""
    indices = [TOPOLOGIES.index(topology) for topology in X_POINT_TOPOLOGIES[name]]
    return np.isin(get_topology_index(targets, values), indices)


def get_presence_mask(targets: TargetList, values: np.ndarray) -> np.ndarray:
    """False for the values of an inactive X-point. All True for a model with no boundary."""
    is_present = np.ones(values.shape, bool)
    if has_boundary(targets):
        for name in X_POINT_NAMES:
            is_present[..., targets.slices[name]] = has_x_point(targets, values, name)[..., None]
    return is_present
