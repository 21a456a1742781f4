"""Sigmas for shapes that a model has seen only in generated frames."""

import numpy as np
import torch
from torch import Tensor, nn

from mmpst.plasma.boundary_targets import X_POINT_NAMES
from mmpst.plasma.card import DataCard
from mmpst.plasma.targets import SHAPE_SLICE

_PROTOTYPE_COUNT = 64
# How far the boundary moves, in minor radii, for a unit change in kappa and in each delta.
_DIMENSIONLESS_WEIGHTS = (0.7, 0.5, 0.5)
# The distance, in minor radii, beyond which a shape is wholly new.
_NEW_DISTANCE = 0.25
_USUAL_QUANTILE = 0.8
# What a wholly new shape adds in quadrature. The tips, and so the deltas, are on no limb.
_NEW_SIGMA, _NEW_DELTA_SIGMA = 0.02, 0.06
# A larger sigma than this is too uncertain. It has the units of `_get_sigma_units`.
_USABLE_SIGMA = 0.075


def _get_sigma_units(card: DataCard) -> np.ndarray:
    """For each value, the change that is comparable to moving the boundary by a minor radius."""
    targets, spec = card.target_list, card.boundary_spec
    minor_radius = card.label_mean[targets.slices['a'].start]
    units = np.zeros(targets.size)
    units[SHAPE_SLICE] = *[minor_radius] * 3, *np.reciprocal(_DIMENSIONLESS_WEIGHTS)
    for target in spec.targets if spec else ():
        if target.unit == 'm':
            factor = 1.5 if target.name in X_POINT_NAMES else 1
            units[targets.slices[target.name]] = factor * minor_radius
    return units


def compute_usable_sigmas(card: DataCard) -> np.ndarray:
    """For each value, a sigma at which a controller is still better off with it than without."""
    return _USABLE_SIGMA * _get_sigma_units(card)


class NoveltyWidening(nn.Module):
    """Widens sigmas with the distance of the predicted six from those of the real training frames.

    Validation frames cannot show how well generated light stands in for that of a new shape.
    """

    weights: Tensor
    prototypes: Tensor
    added_variance: Tensor
    added_fraction: Tensor

    def __init__(
        self, card: DataCard, training_labels: np.ndarray, validation: Tensor, factors: Tensor
    ) -> None:
        """`factors` turn sigmas that suit the `validation` frames into generated frames' ones."""
        super().__init__()
        units = _get_sigma_units(card)
        weights = 1 / (_NEW_DISTANCE * units[SHAPE_SLICE])
        # A shape parameter that a frame lacks is taken as usual.
        shapes = training_labels[:, SHAPE_SLICE]
        shapes = np.where(np.isnan(shapes), card.label_mean[SHAPE_SLICE], shapes)
        added_sigmas = _NEW_SIGMA * units
        added_sigmas[4:6] = _NEW_DELTA_SIGMA
        buffers = dict(
            weights=weights,
            prototypes=_select_prototypes(shapes * weights),
            added_variance=added_sigmas**2,
            added_fraction=np.fmax(factors.numpy(), 1) ** 2 - 1,
        )
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(values).float())
        # With no real frame, every shape is wholly new.
        self._offset = -1.0
        if card.coverage == 'vessel':
            self._offset = min(
                self._measure_distance(validation).quantile(_USUAL_QUANTILE).item(), 0.25
            )

    def _measure_distance(self, values: Tensor) -> Tensor:
        """(N, 1): squared, and 1 at `_NEW_DISTANCE`."""
        offsets = (values[:, SHAPE_SLICE] * self.weights)[:, None] - self.prototypes
        return (offsets * offsets).sum(dim=2).amin(dim=1, keepdim=True)

    def forward(self, values: Tensor, sigmas: Tensor) -> Tensor:
        novelty = (self._measure_distance(values) - self._offset).clamp(0, 1)
        variance = sigmas * sigmas
        added = self.added_fraction * variance + self.added_variance
        return (variance + novelty * added).sqrt()


def _select_prototypes(points: np.ndarray) -> np.ndarray:
    """By farthest-point sampling, which represents rare shapes as well as frequent ones."""
    distances, indices = np.full(len(points), np.inf), [0]
    for _ in range(min(_PROTOTYPE_COUNT, len(points)) - 1):
        distances = np.minimum(distances, np.square(points - points[indices[-1]]).sum(axis=1))
        indices.append(int(distances.argmax()))
    return points[indices]
