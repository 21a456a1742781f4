"""Batching, and the augmentations that run on a whole batch."""

from typing import Any

import torch
from mmengine.model import BaseDataPreprocessor
from torch import Tensor

from mmpst.models.augmentation import RandomCameraChange
from mmpst.plasma.card import DataCard
from mmpst.registry import MODELS


@MODELS.register_module()
class ShapeDataPreprocessor(BaseDataPreprocessor):
    """Converts `dict(inputs=[...], data_samples=[...])` to the arguments of `ShapeRegressor`.

    All three settings apply only in training.

    Args:
        mirror: The probability of a vertical flip. A flipped frame shows the machine's mirror
            image, which doubles the variety of shapes. It is also labelled as a camera fault,
            since the real machine never looks like it.
        fault_injection: A module that returns corrupted frames, which are appended to the batch
            with no data sample.
        augment: A module that transforms every frame.
    """

    def __init__(
        self, mirror: float = 0.0, fault_injection: dict | None = None, augment: dict | None = None
    ) -> None:
        super().__init__()
        self.mirror = mirror
        self.fault_injection: Any = MODELS.build(fault_injection) if fault_injection else None
        self.augment: Any = MODELS.build(augment) if augment else None
        self._axis_scale = torch.ones(2)

    def fit(self, card: DataCard) -> None:
        """Takes the crop's aspect ratio, which the square reduced frames no longer show."""
        if card.covers_vessel:  # Generated frames already show every shape both ways up.
            self.mirror = 0.0
        if card.coverage == 'synthetic' and isinstance(self.augment, RandomCameraChange):
            self.augment.motion_prob = 0.0  # Only a known wall tells it from a moved plasma.
        *_, width, height = card.reduction.crop
        self._axis_scale = max(width, height) / torch.tensor([height, width])

    def apply_augmentation(self, inputs: Tensor, exposure_ms: Tensor) -> tuple[Tensor, Tensor]:
        return self.augment(inputs, self._axis_scale), self.augment.change_exposure(exposure_ms)

    def forward(self, data: dict, training: bool = False) -> dict[str, Any]:
        data_samples, inputs = data['data_samples'], data['inputs']
        # bf16 would round away faint light above the black level, and cannot stack float16.
        with torch.autocast(self.device.type, enabled=False):
            if not isinstance(inputs, Tensor):
                inputs = torch.stack(inputs)
            inputs = inputs.to(self.device).float()
            exposures = [sample.exposure_ms for sample in data_samples]
            exposure_ms = torch.tensor(exposures, dtype=torch.float32, device=self.device)[:, None]
            is_mirrored = torch.rand(len(inputs), device=self.device) < self.mirror
            if training:
                inputs, exposure_ms = self._augment_batch(inputs, exposure_ms, is_mirrored)
        return dict(
            inputs=inputs,
            exposure_ms=exposure_ms,
            data_samples=data_samples,
            is_mirrored=is_mirrored & training,
        )

    def _augment_batch(
        self, inputs: Tensor, exposure_ms: Tensor, is_mirrored: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self.fault_injection:
            corrupted = self.fault_injection(inputs, self._axis_scale)
            inputs = torch.cat([inputs, corrupted])
            exposure_ms = torch.cat([exposure_ms, exposure_ms[: len(corrupted)]])
        if self.mirror:
            rows = is_mirrored.nonzero()[:, 0]
            inputs = inputs.index_copy(0, rows, inputs[rows].flip(2))
        if self.augment:
            inputs, exposure_ms = self.apply_augmentation(inputs, exposure_ms)
        return inputs, exposure_ms
