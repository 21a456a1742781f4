"""Normalised layers whose BatchNorm is folded into a convolution at export."""

import torch
from torch import Tensor, nn


class ChannelLayerNorm(nn.LayerNorm):
    """LayerNorm over the channels of (N, C, H, W)."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


NORMS: dict[str, type[nn.Module]] = {'BN': nn.BatchNorm2d, 'LN': ChannelLayerNorm}


def _compute_scale_and_shift(norm: nn.BatchNorm2d) -> tuple[Tensor, Tensor]:
    assert norm.running_var is not None and norm.running_mean is not None
    scale = norm.weight / torch.sqrt(norm.running_var + norm.eps)
    return scale, norm.bias - scale * norm.running_mean


class NormConv(nn.Module):
    """A norm, then a 1x1 convolution. ONNX tools only fold a norm that follows one."""

    def __init__(self, in_channels: int, out_channels: int, norm: str) -> None:
        super().__init__()
        self.norm = NORMS[norm](in_channels)
        self.conv = nn.Conv2d(in_channels, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(self.norm(x))

    @torch.no_grad()
    def fold_norm(self) -> None:
        if isinstance(self.norm, nn.BatchNorm2d):
            scale, shift = _compute_scale_and_shift(self.norm)
            assert self.conv.bias is not None
            self.conv.bias += self.conv.weight.flatten(1) @ shift
            self.conv.weight *= scale[:, None, None]
            self.norm = nn.Identity()


class PoolMixer(nn.Module):
    """PoolFormer's token mixer with its residual: x + pool(norm(x)) - norm(x).

    With BatchNorm the norm comes after the pooling, which leaves one linear filter.
    """

    def __init__(self, channels: int, norm: str) -> None:
        super().__init__()
        self.norm = NORMS[norm](channels)
        self.folded: nn.Conv2d | None = None
        difference = torch.full((channels, 1, 3, 3), 1 / 9)
        difference[..., 1, 1] -= 1
        self.difference: Tensor
        self.register_buffer('difference', difference, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if self.folded is not None:
            return self.folded(x)
        if isinstance(self.norm, nn.BatchNorm2d):
            return x + self.norm(self._compute_pool_difference(x))
        return x + self._compute_pool_difference(self.norm(x))

    def _compute_pool_difference(self, x: Tensor) -> Tensor:
        return nn.functional.conv2d(x, self.difference, padding=1, groups=len(self.difference))

    @torch.no_grad()
    def fold_norm(self) -> None:
        if isinstance(self.norm, nn.BatchNorm2d):
            scale, shift = _compute_scale_and_shift(self.norm)
            self.folded = nn.Conv2d(len(scale), len(scale), 3, padding=1, groups=len(scale))
            self.folded.weight[:] = scale[:, None, None, None] * self.difference
            self.folded.weight[..., 1, 1] += 1
            self.folded.bias = nn.Parameter(shift)


def fold_batch_norms(model: nn.Module) -> None:
    """Folds in place; the model can then no longer be trained."""
    for module in list(model.modules()):
        if isinstance(module, NormConv | PoolMixer):
            module.fold_norm()
