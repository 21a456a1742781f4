"""The paper's backbone (section 2.2)."""

import math
from collections.abc import Sequence

from mmengine.model import BaseModule
from torch import Tensor, nn

from mmpst.models.attention import WindowAttention
from mmpst.models.layers import NORMS, NormConv, PoolMixer
from mmpst.registry import MODELS

_HEAD_CHANNELS = 32


class _FeedForward(nn.Module):
    def __init__(self, channels: int, hidden: int, norm: str, activation: str) -> None:
        super().__init__()
        self.expand = NormConv(channels, hidden, norm)
        self.activation = {'ReLU': nn.ReLU(inplace=True), 'GELU': nn.GELU()}[activation]
        self.shrink = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.shrink(self.activation(self.expand(x)))


@MODELS.register_module()
class PoolformerSwin(BaseModule):
    """A Swin transformer with pooling for attention in its first stages; by default, PST-tiny.

    Args:
        width: Channels of the first stage; each later stage has twice as many.
        depths: Blocks in each stage.
        pool_stages: How many stages, from the first, are PoolFormer's.
        norm: 'BN' or 'LN'.
        activation: 'ReLU' or 'GELU'.
        img_size: The height and width of the input, which fixes the attention masks.
    """

    def __init__(
        self,
        width: int = 32,
        depths: Sequence[int] = (1, 1, 2, 2),
        pool_stages: int = 1,
        window: int = 5,
        mlp_ratio: float = 4,
        norm: str = 'BN',
        activation: str = 'ReLU',
        in_channels: int = 3,
        img_size: int = 120,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.stages = nn.Sequential()
        size, channels = img_size, in_channels
        for stage, depth in enumerate(depths):
            patch = 2 if stage else 4
            in_channels, channels = channels, width * 2**stage
            padding, size = -size % patch, math.ceil(size / patch)
            # Patch merging is a convolution whose stride equals its kernel size.
            layers: list[nn.Module] = [nn.ZeroPad2d((0, padding, 0, padding))] if padding else []
            layers += [nn.Conv2d(in_channels, channels, patch, patch), NORMS[norm](channels)]
            for block in range(depth):
                heads, shifted = max(1, channels // _HEAD_CHANNELS), block % 2 == 1
                layers += [
                    PoolMixer(channels, norm)
                    if stage < pool_stages
                    else WindowAttention(channels, heads, size, window, shifted, norm),
                    _FeedForward(channels, int(channels * mlp_ratio), norm, activation),
                ]
            self.stages.append(nn.Sequential(*layers))
        self.norm = NORMS[norm](channels)

    def forward(self, x: Tensor) -> tuple[Tensor]:
        return (self.norm(self.stages(x)),)
