"""The parameter-free backbone of the linear baseline."""

from mmengine.model import BaseModule
from torch import Tensor, nn

from mmpst.registry import MODELS


@MODELS.register_module()
class PixelGrid(BaseModule):
    """The image itself, averaged over `patch` x `patch` pixels."""

    def __init__(self, patch: int = 4) -> None:
        super().__init__()
        self.pool = nn.AvgPool2d(patch)

    def forward(self, x: Tensor) -> tuple[Tensor]:
        return (self.pool(x),)
