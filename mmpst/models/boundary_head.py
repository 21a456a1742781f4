"""The part of the head that predicts the outline, the topology, the X-points and the gaps."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from mmpst.models.gap_measurement import RayGaps, WallGaps
from mmpst.plasma.boundary import Topology
from mmpst.plasma.boundary_targets import TOPOLOGIES, TOPOLOGY
from mmpst.plasma.card import DataCard
from mmpst.plasma.gaps import DEFAULT_GAP_NAMES
from mmpst.plasma.outline import BOUNDARY_POINT_COUNT, build_outline, resample_outline

_TOP, _BOTTOM = BOUNDARY_POINT_COUNT // 4, 3 * BOUNDARY_POINT_COUNT // 4
# The outline's points, then the lower and the upper X-point, each of which starts at its tip.
_TEMPLATE_ROWS = (*range(BOUNDARY_POINT_COUNT), _BOTTOM, _TOP)
_POINT_COUNT = len(_TEMPLATE_ROWS)
_MIRRORED_POINTS = (0, *range(BOUNDARY_POINT_COUNT - 1, 0, -1), _POINT_COUNT - 1, _POINT_COUNT - 2)
_MIRRORED_TOPOLOGIES = (Topology.LIMITED, Topology.UPPER, Topology.LOWER, Topology.DOUBLE)
_TEMPLATE_DELTA = 0.4
# Residuals are small and logits large, compared with the min-max scaled outputs.
_RESIDUAL_SCALE, _GAP_RESIDUAL_SCALE, _LOGIT_SCALE = 0.2, 0.02, 4.0
# In half heights. The tips must be the highest and the lowest point, since they define delta.
_MAX_HEIGHT = 0.9999
_EXCLUDED_LOGIT = -1e4
_INITIAL_ERROR_FRACTION = 0.03


class BoundaryValues(NamedTuple):
    """Predictions or labels, in metres. A label is NaN where it is absent."""

    points: Tensor
    """(N, BOUNDARY_POINT_COUNT + 2, 2): the outline, then the lower and the upper X-point."""
    topology: Tensor
    """(N, 4): logits in a prediction, and one-hot in a label."""
    gaps: Tensor
    """(N, gaps)."""
    log_errors: Tensor | None = None
    """Of the expected absolute errors, in the layout of the boundary targets. Both values of a
    point hold that of its error normal to the outline."""


def _build_template(delta_u: float, delta_l: float) -> np.ndarray:
    """(2, points): x and y of a smooth outline whose bounding box is -1 to 1 in both."""
    outline = resample_outline(build_outline([0, 0, 1, 1, delta_u, delta_l]))
    outline[[_TOP, _BOTTOM]] = (-delta_u, 1), (-delta_l, -1)
    return outline[list(_TEMPLATE_ROWS)].T


def name_boundary_rows(gap_names: Sequence[str]) -> list[str]:
    """A name for each row of a BoundaryHead's layer, which is the same whatever the other gaps."""
    return [
        *(f'value {index}' for index in range(2 * _POINT_COUNT + len(TOPOLOGIES))),
        *(f'value of gap {name}' for name in gap_names),
        *(f'error {index}' for index in range(BOUNDARY_POINT_COUNT + 4)),
        *(f'error of gap {name}' for name in gap_names),
    ]


class BoundaryHead(nn.Module):
    """Predicts the outline relative to the six shape parameters, so that the two always agree.

    In coordinates in which the bounding box is -1 to 1, each point is that of a template with the
    predicted triangularities, plus a predicted residual. The top and bottom points have none.
    A gap is measured on that outline, plus a small residual for what lies between its points.

    Args:
        in_features: The width of the head's hidden layer.
        gap_names: Those of `BoundarySpec.gap_names`.
    """

    template: Tensor
    template_slopes: Tensor
    is_tip: Tensor
    is_rescaled: Tensor
    max_height: Tensor
    min_gap: Tensor
    row_indices: Tensor
    logit_offset: Tensor
    minor_radius: Tensor

    def __init__(self, in_features: int, gap_names: Sequence[str]) -> None:
        super().__init__()
        self.gap_names, gap_count = tuple(gap_names), len(gap_names)
        value_sizes = [2 * _POINT_COUNT, len(TOPOLOGIES), gap_count]
        value_count = sum(value_sizes)
        self._sizes = [*value_sizes, value_count]
        self.out = nn.Linear(in_features, len(name_boundary_rows(gap_names)))
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)
        self.gap_measurements = nn.ModuleList()
        # A point's error fills both of its columns. Those of the topology are not used.
        error_rows = [index // 2 for index in range(2 * BOUNDARY_POINT_COUNT)]
        error_rows += [0] * len(TOPOLOGIES)
        error_rows += range(BOUNDARY_POINT_COUNT, self.out.out_features - value_count)
        rows = [*range(value_count), *(value_count + row for row in error_rows)]
        self.register_buffer('row_indices', torch.tensor(rows), persistent=False)

        template, indices = _build_template(0, 0), np.arange(_POINT_COUNT)
        shifted = [_build_template(*deltas) for deltas in _TEMPLATE_DELTA * np.eye(2)]
        is_tip, is_outline = np.isin(indices, (_TOP, _BOTTOM)), indices < BOUNDARY_POINT_COUNT
        is_rescaled = is_outline & ~is_tip
        buffers = dict(
            template=template.ravel(),
            template_slopes=(shifted - template).reshape(2, -1) / _TEMPLATE_DELTA,
            is_tip=np.tile(is_tip, 2),
            is_rescaled=is_rescaled,
            max_height=np.where(is_rescaled, _MAX_HEIGHT, 1e4),
            # A user's gap is negative if the plasma covers its point.
            min_gap=[0 if name in DEFAULT_GAP_NAMES else -1e4 for name in gap_names],
            # `fit` sets these two.
            logit_offset=np.zeros(len(TOPOLOGIES)),
            minor_radius=1.0,
        )
        for name, values in buffers.items():
            self.register_buffer(name, torch.tensor(values).float(), persistent=False)

    def fit(self, card: DataCard) -> None:
        slices = card.target_list.slices
        is_trained = torch.tensor(card.label_max[slices[TOPOLOGY]]) > 0
        self.logit_offset.copy_(torch.where(is_trained, 0, _EXCLUDED_LOGIT))
        self.minor_radius.fill_(card.label_mean[slices['a'].start])
        self.gap_measurements = nn.ModuleList()
        if card.wall:
            self.gap_measurements.append(WallGaps(np.array(card.wall)))
        if card.gaps:
            self.gap_measurements.append(RayGaps(card.gaps))
        self.gap_measurements.to(self.template.device)

    def forward(self, hidden: Tensor, shape: Tensor) -> BoundaryValues:
        """`shape` is (N, 6): the predicted shape parameters, in SI units."""
        # Scaling the parameters, not the outputs, lets tracing fold it into constants.
        scale, offset = self._get_output_scaling()
        weight, bias = self.out.weight[self.row_indices], self.out.bias[self.row_indices]
        outputs = nn.functional.linear(hidden, weight * scale[:, None], bias * scale + offset)
        residuals, logits, gaps, log_errors = outputs.split(self._sizes, dim=1)
        x, y = (residuals + self._compute_template(shape)).split(_POINT_COUNT, dim=1)
        outline_x = x[:, :BOUNDARY_POINT_COUNT]
        low, high = outline_x.amin(dim=1, keepdim=True), outline_x.amax(dim=1, keepdim=True)
        x = x + self.is_rescaled * ((x - low) / (high - low) * 2 - 1 - x)
        y = self._clamp(y, -self.max_height, self.max_height)
        points = _scale_to_metres(x, y, shape)
        if self.gap_names:
            outline = points[:, :BOUNDARY_POINT_COUNT].detach()
            measured_gaps = torch.cat([measure(outline) for measure in self.gap_measurements], 1)
            gaps = self._clamp(measured_gaps + gaps, self.min_gap)
        return BoundaryValues(points, logits, gaps, log_errors)

    def _get_output_scaling(self) -> tuple[Tensor, Tensor]:
        """The factor and the offset of each output."""
        value_scale = torch.cat([
            _RESIDUAL_SCALE * (1 - self.is_tip),
            torch.full_like(self.logit_offset, _LOGIT_SCALE),
            _GAP_RESIDUAL_SCALE * self.minor_radius.expand(len(self.gap_names)),
        ])  # fmt: skip
        ones = torch.ones_like(value_scale)
        log_error = self.minor_radius.log() + math.log(_INITIAL_ERROR_FRACTION)
        return torch.cat([value_scale, ones]), torch.cat([0 * ones, log_error * ones])

    def _compute_template(self, shape: Tensor) -> Tensor:
        """(N, 2 * points): all x, then all y."""
        return torch.addmm(self.template, shape[:, 4:], self.template_slopes)

    def _clamp(self, values: Tensor, low: Tensor, high: Tensor | None = None) -> Tensor:
        """In training, the gradient passes through, so that a clamped value can recover."""
        clamped = values.clamp(low, high)
        return values + (clamped - values).detach() if self.training else clamped

    def flatten_values(self, values: BoundaryValues) -> list[Tensor]:
        """The parts of the vector of boundary targets. An untrained topology has probability 0."""
        outline, x_points = values.points.flatten(1).split([2 * BOUNDARY_POINT_COUNT, 4], dim=1)
        probabilities = (values.topology + self.logit_offset).softmax(dim=1)
        return [outline, probabilities, x_points, *([values.gaps] if self.gap_names else [])]

    def parse_labels(
        self, labels: Tensor, shape: Tensor, new_shape: Tensor, is_mirrored: Tensor
    ) -> BoundaryValues:
        """Splits the labels of the boundary targets, and flips those of mirrored frames.

        A mirrored frame has no gaps, since it does not show the real wall.

        Args:
            shape: The labels of the six shape parameters, and `new_shape` those after the flip.
        """
        sizes = [2 * BOUNDARY_POINT_COUNT, len(TOPOLOGIES), 4, len(self.gap_names)]
        outline, topology, x_points, gaps = labels.split(sizes, dim=1)
        points = torch.cat([outline, x_points], dim=1).unflatten(1, (-1, 2))
        topology_order = [TOPOLOGIES.index(name) for name in _MIRRORED_TOPOLOGIES]
        rows = is_mirrored[:, None]
        return BoundaryValues(
            torch.where(rows[..., None], self._mirror_points(points, shape, new_shape), points),
            torch.where(rows, topology[:, topology_order], topology),
            torch.where(rows, torch.nan, gaps),
        )

    def _mirror_points(self, points: Tensor, shape: Tensor, new_shape: Tensor) -> Tensor:
        """Flips the residuals, since the six are flipped within their ranges, not about Z = 0."""
        r, z, a, kappa = shape[:, :4, None].unbind(dim=1)
        normalised = torch.cat([(points[..., 0] - r) / a, (points[..., 1] - z) / (kappa * a)], 1)
        residuals = (normalised - self._compute_template(shape)).unflatten(1, (2, -1))
        x, y = residuals[..., list(_MIRRORED_POINTS)].unbind(dim=1)
        template_x, template_y = self._compute_template(new_shape).chunk(2, dim=1)
        return _scale_to_metres(template_x + x, template_y - y, new_shape)


def _scale_to_metres(x: Tensor, y: Tensor, shape: Tensor) -> Tensor:
    """(N, points, 2), from coordinates in which the bounding box of `shape` is -1 to 1."""
    r, z, a, kappa, _ = shape.split([1, 1, 1, 1, 2], dim=1)
    return torch.stack([r + a * x, z + kappa * a * y], dim=2)
