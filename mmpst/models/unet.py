"""The UNet of the paper's Table 3, as a backbone."""

from itertools import pairwise

import torch
from mmcv.cnn import ConvModule
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmpst.registry import MODELS


def _build_double_conv(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(
        *(
            ConvModule(channels, out_channels, 3, padding=1, norm_cfg=dict(type='BN'))
            for channels in (in_channels, out_channels)
        )
    )


@MODELS.register_module()
class UNet(BaseModule):
    """`levels` of encoder and decoder. Returns a map of the input's size with `width` channels."""

    def __init__(
        self, width: int = 16, levels: int = 4, in_channels: int = 3, init_cfg: dict | None = None
    ) -> None:
        super().__init__(init_cfg)
        widths = [width * 2**level for level in range(levels + 1)]
        self.down = nn.ModuleList(
            _build_double_conv(*pair) for pair in pairwise([in_channels, *widths])
        )
        self.narrow = nn.ModuleList(
            nn.Conv2d(2 * channels, channels, 1) for channels in widths[-2::-1]
        )
        self.up = nn.ModuleList(
            _build_double_conv(2 * channels, channels) for channels in widths[-2::-1]
        )

    def forward(self, x: Tensor) -> tuple[Tensor]:
        skips: list[Tensor] = []
        for block in self.down:
            x = block(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for narrow, block, skip in zip(self.narrow, self.up, skips[-2::-1], strict=True):
            x = nn.functional.interpolate(narrow(x), [int(size) for size in skip.shape[2:]])
            x = block(torch.cat([skip, x], dim=1))
        return (x,)
