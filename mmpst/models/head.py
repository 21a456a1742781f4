"""The regression head: from a feature map and the exposure to the targets (Figure 4)."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np
import torch
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmpst.errors import InputError
from mmpst.models.boundary_head import BoundaryHead, BoundaryValues
from mmpst.models.scaling import MinMaxScaling
from mmpst.plasma.boundary_targets import build_boundary_targets
from mmpst.plasma.card import DataCard
from mmpst.plasma.targets import SHAPE_SLICE, SHAPE_TARGETS, Target, TargetList
from mmpst.registry import MODELS
from mmpst.structures import ShapeDataSample

# The outputs of an untrained head.
_INITIAL_VALUE, _INITIAL_LOG_ERROR, _INITIAL_FAULT_LOGIT = 0.5, math.log(0.03), -2.0
# The boundary's loss has several times the gradient of the six's, and would starve the fault logit.
_UNCERTAINTY_WEIGHT_WITH_BOUNDARY = 3


class HeadOutputs(NamedTuple):
    """`log_errors` and `fault_logit` are None for a head with no `loss_uncertainty`."""

    values: Tensor
    """(N, size) of the head's `scaled_targets`, min-max scaled."""
    log_errors: Tensor | None = None
    """(N, size): the logarithm of each scaled value's expected absolute error."""
    fault_logit: Tensor | None = None
    """(N, 1): the log odds that the camera is faulty."""
    boundary: BoundaryValues | None = None


def build_target_list(extra_targets: Sequence[dict] = ()) -> TargetList:
    """The six shape parameters, followed by a `Target` for each dict."""
    try:
        targets = msgspec.convert(extra_targets, list[Target])
    except msgspec.ValidationError as error:
        raise InputError(
            f'model.head.extra_targets is invalid ({str(error).replace("`", "")}); '
            "give a list such as [dict(name='gap', unit='m')]."
        ) from None
    return TargetList([*SHAPE_TARGETS, *targets])


@MODELS.register_module()
class ShapeHead(BaseModule):
    """Predicts every target: the boundary through a `BoundaryHead`, and the rest min-max scaled.

    Args:
        in_channels: The channels of the backbone's last feature map.
        map_side: The height and width of that map, which is then flattened to keep each
            feature's position. None applies global average pooling, as the paper does.
        hidden: The width of the hidden layer; 0 for none.
        extra_targets: Targets after the six shape parameters, each as the fields of
            `mmpst.plasma.targets.Target`.
        loss: The regression loss; by default, a `MultiTaskLoss`.
        loss_uncertainty: A `DoubtLoss`. It adds the `log_errors` and `fault_logit` outputs.
        boundary_gaps: The names of the gaps; None for no boundary. `mmpst train` sets it from
            the config's `boundary` and the data.
        loss_boundary: By default, a `BoundaryLoss`.
    """

    output_bias: Tensor
    flip_indices: Tensor
    flip_negates: Tensor

    def __init__(
        self,
        in_channels: int,
        map_side: int | None = None,
        hidden: int = 128,
        extra_targets: Sequence[dict] = (),
        loss: dict | None = None,
        loss_uncertainty: dict | None = None,
        init_cfg: dict | None = None,
        boundary_gaps: Sequence[str] | None = None,
        loss_boundary: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.targets = self.scaled_targets = targets = build_target_list(extra_targets)
        self.in_channels, self.map_side = in_channels, map_side
        self.uses_exposure = False
        # A user's loss needs a `targets` parameter only if there are extra targets.
        loss_args = dict(targets=targets) if extra_targets else {}
        self.loss_uncertainty = None
        output_bias = [_INITIAL_VALUE] * targets.size
        if loss_uncertainty:
            self.loss_uncertainty = MODELS.build(loss_uncertainty, default_args=loss_args)
            output_bias += [_INITIAL_LOG_ERROR] * targets.size + [_INITIAL_FAULT_LOGIT]
        self.register_buffer('output_bias', torch.tensor(output_bias), persistent=False)
        self.register_buffer('flip_indices', torch.tensor(targets.flip_indices), persistent=False)
        self.register_buffer('flip_negates', torch.tensor(targets.flip_signs < 0), persistent=False)

        embedding_size = hidden or len(output_bias)
        self.from_features = nn.Linear(in_channels * (map_side or 1) ** 2, embedding_size)
        self.from_exposure = nn.Parameter(torch.zeros(embedding_size))
        self.out = nn.Sequential()
        if hidden:
            self.out.extend([nn.ReLU(), nn.Linear(hidden, len(output_bias))])
        self.label_scaling = MinMaxScaling(targets.size)
        self.exposure_scaling = MinMaxScaling(1)
        loss = loss or dict(type='mmpst.MultiTaskLoss')
        self.loss_module = MODELS.build(loss, default_args=loss_args)
        self.boundary: BoundaryHead | None = None
        self._scaled_columns = list(range(targets.size))
        if boundary_gaps is not None:
            self._add_boundary(hidden, boundary_gaps, loss_boundary)

    def _add_boundary(self, hidden: int, gap_names: Sequence[str], loss: dict | None) -> None:
        if not hidden:
            raise InputError(
                'model.head.hidden is 0, but the boundary needs a hidden layer; '
                'raise it, or set boundary = None.'
            )
        extra_targets = list(self.scaled_targets)[len(SHAPE_TARGETS) :]
        self.targets = TargetList(
            [*SHAPE_TARGETS, *build_boundary_targets(gap_names), *extra_targets]
        )
        columns = self.targets.columns
        self._scaled_columns = [columns.index(column) for column in self.scaled_targets.columns]
        self.boundary = BoundaryHead(hidden, gap_names)
        self.loss_boundary = MODELS.build(loss or dict(type='mmpst.BoundaryLoss'))

    def fit(self, card: DataCard) -> None:
        """Sets the label and exposure ranges from the training shots."""
        if card.target_list != self.targets:
            raise InputError(
                f"the head's targets ({', '.join(self.targets.names)}) differ from the data "
                f"card's ({', '.join(card.target_list.names)}) in name or definition; "
                'set model.head.extra_targets to match.'
            )
        low, high = (
            [bounds[i] for i in self._scaled_columns] for bounds in (card.label_min, card.label_max)
        )
        self.label_scaling.fit(low, high)
        if self.boundary:
            self.boundary.fit(card)
        self.uses_exposure = card.exposure_ms is not None
        min_ms, max_ms = card.exposure_ms or (1, 1)
        self.exposure_scaling.fit([math.log(min_ms)], [math.log(max_ms)])

    @torch.no_grad()
    def keep_predictions(self, source: DataCard, card: DataCard) -> None:
        """Adapts weights that were trained with the ranges of `source` to those of `card`.

        The head has been fitted to `card`. A constant label in either card is left as it is.
        """
        low, high = (
            self.label_scaling.low.new_tensor(bounds[SHAPE_SLICE])
            for bounds in (source.label_min, source.label_max)
        )
        span = self.label_scaling.span[SHAPE_SLICE]
        is_adapted = (span > 0) & (high > low)
        factor = torch.where(is_adapted, (high - low) / span, 1)
        shift = torch.where(is_adapted, (low - self.label_scaling.low[SHAPE_SLICE]) / span, 0)
        layer: Any = self.out[-1] if self.out else self.from_features
        layer.weight[SHAPE_SLICE] *= factor[:, None]
        layer.bias[SHAPE_SLICE] = (layer.bias[SHAPE_SLICE] + _INITIAL_VALUE) * factor + shift
        layer.bias[SHAPE_SLICE] -= _INITIAL_VALUE
        if self.loss_uncertainty is not None:
            layer.bias[self.scaled_targets.size :][SHAPE_SLICE] += factor.log()
        if source.exposure_ms and card.exposure_ms:
            (old_low, old_high), (new_low, new_high) = np.log(
                [source.exposure_ms, card.exposure_ms]
            )
            old_span = old_high - old_low
            self.from_features.bias.add_(self.from_exposure * ((new_low - old_low) / old_span))
            self.from_exposure.mul_((new_high - new_low) / old_span)
        elif source.exposure_ms:  # The middle of its range stands for every exposure.
            self.from_features.bias.add_(self.from_exposure / 2)

    def get_output_parameters(self) -> list[nn.Parameter]:
        """The parameters of the layers after the hidden one; empty if `hidden` is 0."""
        return [*self.out.parameters(), *(self.boundary.parameters() if self.boundary else ())]

    def forward(self, feature_map: Tensor, exposure_ms: Tensor) -> HeadOutputs:
        return self.decode_embedding(self.embed_features(feature_map), exposure_ms)

    def embed_features(self, feature_map: Tensor) -> Tensor:
        if self.map_side is None:
            return self.from_features(feature_map.mean(dim=(2, 3)))
        # Adam's step size is the same for every weight, so a wide input is scaled down.
        return self.from_features(feature_map.flatten(1) * (1 / self.map_side))

    def decode_embedding(self, embedding: Tensor, exposure_ms: Tensor) -> HeadOutputs:
        # bf16 has too few significant digits for the predictions.
        with torch.autocast(embedding.device.type, enabled=False):
            if not self.uses_exposure:
                exposure_ms = torch.ones_like(exposure_ms)
            # Equivalent to concatenating the exposure to the features, without the copy.
            exposure_term = self.exposure_scaling(exposure_ms.log()) * self.from_exposure
            embedding = embedding.float() + exposure_term
            scaled, size = self.out(embedding) + self.output_bias, self.scaled_targets.size
            outputs = HeadOutputs(scaled)
            if self.loss_uncertainty is not None:
                outputs = HeadOutputs(*scaled.split([size, size, 1], dim=1))  # type: ignore[arg-type]
            if self.boundary:
                shape = self.label_scaling.inverse(outputs.values)[:, SHAPE_SLICE]
                outputs = outputs._replace(boundary=self.boundary(embedding.relu(), shape))
        return outputs

    def decode_values(self, outputs: HeadOutputs) -> Tensor:
        """(N, targets.size), in SI units."""
        values = self.label_scaling.inverse(outputs.values)
        if self.boundary and outputs.boundary:
            return self._insert_columns(values, self.boundary.flatten_values(outputs.boundary))
        return values

    def decode_log_errors(self, outputs: HeadOutputs) -> Tensor | None:
        """(N, targets.size), which export calibrates; None without `loss_uncertainty`."""
        if outputs.log_errors is None or outputs.boundary is None:
            return outputs.log_errors
        assert outputs.boundary.log_errors is not None
        return self._insert_columns(outputs.log_errors, [outputs.boundary.log_errors])

    def _insert_columns(self, columns: Tensor, boundary_parts: list[Tensor]) -> Tensor:
        """From the layout of `scaled_targets` to that of `targets`."""
        if self.scaled_targets.size == SHAPE_TARGETS.size:
            return torch.cat([columns, *boundary_parts], dim=1)
        shape, extra = columns[:, SHAPE_SLICE], columns[:, SHAPE_SLICE.stop :]
        return torch.cat([shape, *boundary_parts, extra], dim=1)

    def scale_labels(self, labels: Tensor, is_mirrored: Tensor) -> Tensor:
        """Min-max scales `labels`, and flips the rows of mirrored frames vertically."""
        scaled = self.label_scaling(labels)
        # Flipping after scaling keeps a label in [0, 1] even if its range is asymmetric.
        flipped = scaled[:, self.flip_indices]
        flipped = torch.where(self.flip_negates, 1 - flipped, flipped)
        return torch.where(is_mirrored[:, None], flipped, scaled)

    def loss(
        self, outputs: HeadOutputs, data_samples: Sequence[ShapeDataSample], is_mirrored: Tensor
    ) -> Tensor:
        """The rows of `outputs` after the last data sample are those of corrupted frames."""
        device = outputs.values.device
        with torch.autocast('cpu', enabled=False):
            labels = torch.stack([sample.gt_values for sample in data_samples]).float()
        phases = torch.tensor([sample.phase for sample in data_samples], device=device)
        labels = labels.to(device)
        scaled_labels = self.scale_labels(labels[:, self._scaled_columns], is_mirrored)
        loss = self.loss_module(outputs.values[: len(labels)], scaled_labels, phases)
        if self.loss_uncertainty is not None:
            weight = _UNCERTAINTY_WEIGHT_WITH_BOUNDARY if self.boundary else 1
            loss = loss + weight * self.loss_uncertainty(outputs, scaled_labels, is_mirrored)
        if self.boundary:
            stop = SHAPE_SLICE.stop + self.targets.size - self.scaled_targets.size
            with torch.autocast(device.type, enabled=False):
                boundary_labels = self.boundary.parse_labels(
                    labels[:, SHAPE_SLICE.stop : stop],
                    labels[:, SHAPE_SLICE],
                    self.label_scaling.inverse(scaled_labels)[:, SHAPE_SLICE],
                    is_mirrored,
                )
                length_m = self.boundary.minor_radius
                loss = loss + self.loss_boundary(outputs.boundary, boundary_labels, length_m)
        return loss
