"""Min-max scaling (section 2.1)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.registry import MODELS


@MODELS.register_module()
class MinMaxScaling(nn.Module):
    """Maps each value's range in the training shots to [0, 1], and a constant value to 0."""

    low: Tensor
    span: Tensor

    def __init__(self, size: int = SHAPE_TARGETS.size) -> None:
        super().__init__()
        self.register_buffer('low', torch.full((size,), torch.nan))
        self.register_buffer('span', torch.full((size,), torch.nan))

    def fit(self, low: Sequence[float], high: Sequence[float]) -> None:
        self.low.copy_(torch.tensor(low))
        self.span.copy_(torch.tensor(high)).sub_(self.low)

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.low) * torch.where(self.span > 0, 1 / self.span, 0.0)

    def inverse(self, scaled: Tensor) -> Tensor:
        return scaled * self.span + self.low
