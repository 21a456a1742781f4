"""Brightness normalisation: the first step after `reduce`."""

from torch import Tensor, nn

from mmpst.registry import MODELS


@MODELS.register_module()
class GroupNormalisation(nn.Module):
    """The paper's: zero mean and unit variance over each frame, with no learned scale."""

    def forward(self, x: Tensor) -> Tensor:
        frames = x.reshape(-1, 3 * int(x.shape[2]) * int(x.shape[3]))
        normalised = nn.functional.layer_norm(frames, [int(frames.shape[1])], eps=1e-8)
        return normalised.reshape(-1, *(int(size) for size in x.shape[1:]))


@MODELS.register_module()
class RootNormalisation(nn.Module):
    """The fourth root of the signal above the darkest pixel, relative to its mean.

    Gain and black level cancel, and a faint edge has nearly the weight of a bright spot. A
    logarithm would do the same, but OpenVINO has no fast kernel for it.

    Args:
        knee: Below this fraction of the mean the curve is linear, so that noise is not amplified.
    """

    def __init__(self, knee: float = 0.2) -> None:
        super().__init__()
        self.knee = knee

    def forward(self, x: Tensor) -> Tensor:
        black_level = x.amin(dim=(1, 2, 3), keepdim=True)
        gain = 1 / (x.mean(dim=(1, 2, 3), keepdim=True) - black_level + 1e-4)
        # The ReLU is for back ends that round x and its minimum differently.
        return 4 * (((x - black_level) * gain).relu() + self.knee).sqrt().sqrt() - 4
