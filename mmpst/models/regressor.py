"""The model: normalisation, any backbone, and the shape head."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from mmengine.model import BaseModel
from torch import Tensor

from mmpst.errors import InputError
from mmpst.models.migration import migrate_config
from mmpst.plasma.card import DataCard
from mmpst.registry import MODELS
from mmpst.structures import ShapeDataSample


@MODELS.register_module()
class ShapeRegressor(BaseModel):
    """Predicts the data card's targets from reduced frames.

    Args:
        backbone: Any module that returns a sequence of (N, C, H, W) maps; the last is used.
        normalisation: Of brightness; by default, the paper's `GroupNormalisation`.
        distiller: Used only in training, and omitted from the best checkpoint.
    """

    def __init__(
        self,
        backbone: dict,
        head: dict,
        normalisation: dict | None = None,
        distiller: dict | None = None,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
    ) -> None:
        preprocessor = {'type': 'mmpst.ShapeDataPreprocessor', **(data_preprocessor or {})}
        head, distiller, preprocessor = copy.deepcopy((head, distiller, preprocessor))
        # mmengine's own Runner passes on a version 1 config unmigrated.
        migrate_config(
            {'model': dict(head=head, distiller=distiller, data_preprocessor=preprocessor)}
        )
        super().__init__(preprocessor, init_cfg)
        self.normalisation = MODELS.build(normalisation or dict(type='mmpst.GroupNormalisation'))
        self.backbone = MODELS.build(backbone)
        self.head = MODELS.build(head)
        self.distiller: Any = None
        if distiller:
            default_args = dict(student_channels=self.head.in_channels)
            self.distiller = MODELS.build(distiller, default_args=default_args)
        self._card: DataCard | None = None
        torch.nn.Module.to(self, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @property
    def card(self) -> DataCard:
        if self._card is None:
            raise InputError(
                'the config: the model has no label ranges; '
                "add dict(type='mmpst.DataCardHook') to custom_hooks."
            )
        return self._card

    def fit(self, card: DataCard) -> None:
        """Sets the label ranges and the camera from the training shots."""
        self._card = card
        self.head.fit(card)
        self.data_preprocessor.fit(card)

    def extract_feat(self, inputs: Tensor) -> Tensor:
        """The backbone's last feature map."""
        images = self.normalisation(inputs)
        return self.backbone(images.contiguous(memory_format=torch.channels_last))[-1]

    def forward(  # type: ignore[override]
        self,
        inputs: Tensor,
        exposure_ms: Tensor,
        data_samples: Sequence[ShapeDataSample] = (),
        mode: str = 'tensor',
        is_mirrored: Tensor | None = None,
    ) -> Any:
        """Runs the model on the output of `ShapeDataPreprocessor`.

        Returns:
            For mode 'tensor', (N, size) in SI units; for 'predict', the data samples with
            `pred_values`; for 'loss', a dict of losses.
        """
        input_shape = self.card.reduction.input_shape
        if tuple(inputs.shape[1:]) != input_shape:
            raise ValueError(f'inputs have shape {tuple(inputs.shape)}; expected N x {input_shape}')
        if mode == 'loss':
            if is_mirrored is None:
                is_mirrored = inputs.new_zeros(len(data_samples), dtype=torch.bool)
            return self.loss(inputs, exposure_ms, data_samples, is_mirrored)
        outputs = self.head(self.extract_feat(inputs), exposure_ms)
        values = self.head.decode_values(outputs)
        if mode == 'tensor':
            return values
        if mode == 'predict':
            return attach_predictions(values, data_samples)
        raise ValueError(f"mode is {mode!r}; expected 'tensor', 'predict' or 'loss'")

    def loss(
        self,
        inputs: Tensor,
        exposure_ms: Tensor,
        data_samples: Sequence[ShapeDataSample],
        is_mirrored: Tensor,
    ) -> dict[str, Tensor]:
        feature_map = self.extract_feat(inputs)
        loss = self.head.loss(self.head(feature_map, exposure_ms), data_samples, is_mirrored)
        return self._add_distillation(inputs, feature_map, loss)

    def _add_distillation(
        self, inputs: Tensor, feature_map: Tensor, loss: Tensor
    ) -> dict[str, Tensor]:
        return self.distiller(inputs, feature_map, loss) if self.distiller else dict(loss=loss)


def attach_predictions(
    values: Tensor, data_samples: Sequence[ShapeDataSample]
) -> list[ShapeDataSample]:
    """Sets each sample's `pred_values` to its row of `values`. Creates samples if none is given."""
    samples = list(data_samples) or [ShapeDataSample() for _ in values]
    for sample, row in zip(samples, values.cpu(), strict=True):
        sample.pred_values = row
    return samples
