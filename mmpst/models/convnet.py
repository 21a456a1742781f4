"""PST-nano's backbone."""

from collections.abc import Sequence

from mmengine.model import BaseModule
from torch import Tensor, nn

from mmpst.registry import MODELS


class _ConvBlock(nn.Module):
    """One fused operation at export: convolution, BatchNorm, the residual if any, and ReLU."""

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(out_channels)
        self.has_residual = stride == 1

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.conv(x))
        return (x + y if self.has_residual else y).relu_()


@MODELS.register_module()
class PlainConvNet(BaseModule):
    """A few dense convolutions: at this size per-layer overhead costs more than arithmetic.

    Args:
        widths: The channels of each stage. Each halves the map's size.
        depths: The residual convolutions that follow in each stage.
    """

    def __init__(
        self,
        widths: Sequence[int] = (16, 32, 64, 96),
        depths: Sequence[int] = (0, 1, 1, 1),
        in_channels: int = 3,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.layers = nn.Sequential()
        for width, depth in zip(widths, depths, strict=False):
            kernel_size = 3 if self.layers else 4
            self.layers.append(_ConvBlock(in_channels, width, kernel_size, stride=2))
            in_channels = width
            self.layers.extend(_ConvBlock(width, width) for _ in range(depth))

    def forward(self, x: Tensor) -> tuple[Tensor]:
        return (self.layers(x),)
