"""The positions of the boundary's values in a row of the network's output."""

import numpy as np

from mmpst.plasma.boundary_targets import (
    BOUNDARY,
    TOPOLOGIES,
    TOPOLOGY,
    X_POINT_NAMES,
    BoundarySpec,
    get_outline,
    get_outline_sigma,
    get_presence_mask,
)
from mmpst.plasma.card import DataCard
from mmpst.plasma.targets import SHAPE_SLICE, TargetList


class BoundaryLayout:
    """Slices of a vector of values. Each sigma is `sigma_offset` columns after its value.

    Attributes:
        all_targets: The slice of all boundary targets. The user's extra targets follow it.
        x_points: The slice of the lower X-point and then the upper.
        presence_masks: For each of TOPOLOGIES, False for the values of an inactive X-point.
        point_indices: (64, 2) columns of the output, as `point_sigma_indices` has (64,).
        scalar_indices: The columns of the six values and their sigmas, then of the topology, the
            X-points and the gaps, and then of the sigmas of those three.
    """

    def __init__(self, targets: TargetList, spec: BoundarySpec) -> None:
        lower, upper = (targets.slices[name] for name in X_POINT_NAMES)
        self.gap_names = spec.gap_names
        self.points = targets.slices[BOUNDARY]
        self.topology = targets.slices[TOPOLOGY]
        self.x_points = slice(lower.start, upper.stop)
        self.gaps = slice(upper.stop, upper.stop + len(self.gap_names))
        self.all_targets = slice(SHAPE_SLICE.stop, self.gaps.stop)
        self.sigma_offset = targets.size
        one_hot_values = np.zeros((len(TOPOLOGIES), targets.size))
        one_hot_values[:, self.topology] = np.eye(len(TOPOLOGIES))
        self.presence_masks = get_presence_mask(targets, one_hot_values)
        values, sigmas = np.arange(2 * targets.size).reshape(2, -1)
        self.point_indices = get_outline(targets, values)
        self.point_sigma_indices = get_outline_sigma(targets, sigmas).copy()
        rest = slice(self.topology.start, self.gaps.stop)
        self.scalar_indices = np.r_[
            values[SHAPE_SLICE], sigmas[SHAPE_SLICE], values[rest], sigmas[rest]
        ]

    @classmethod
    def from_card(cls, card: DataCard) -> BoundaryLayout | None:
        """None for a model that does not predict the boundary."""
        spec = card.boundary_spec
        return None if spec is None else cls(card.target_list, spec)

    def get_topology_index(self, output: np.ndarray) -> int:
        """The index into TOPOLOGIES of the most probable one. It is valid even for NaN."""
        return int(output[self.topology].argmax())
