"""Simulated camera faults: the positive examples for the fault logit.

Each fault takes the (C, H, W) signal above the black level, and `axis_scale`: the crop's longer
side divided by its height, and by its width.
"""

import math

import torch
from torch import Tensor, nn

from mmpst.models.augmentation import (
    compute_gaussian,
    sample_symmetric_uniform,
    subtract_black_level,
)
from mmpst.registry import MODELS

# A smaller change, relative to the mean signal, is discarded: a channel permutation of a
# monochrome image, for example, is not a fault.
_MIN_RELATIVE_CHANGE = 0.02


def _sample_log_uniform(low: float, high: float) -> float:
    """Favours small values, which are the hardest to detect."""
    return low * (high / low) ** torch.rand(()).item()


def _sample_signed_log_uniform(low: float, high: float) -> float:
    return math.copysign(_sample_log_uniform(low, high), sample_symmetric_uniform(1).item())


def _sample_smooth_noise(channel_count: int, size: int) -> Tensor:
    knots = sample_symmetric_uniform(1, channel_count, *torch.randint(2, 14, (2,)).tolist())
    return nn.functional.interpolate(knots, (size, size), mode='bicubic')[0]


def _sample_half_plane_mask(signal: Tensor) -> Tensor:
    """0 on one side of a soft straight edge at a random angle, and 1 on the other."""
    coordinates = torch.linspace(-1, 1, signal.shape[-1])
    angle = math.pi * sample_symmetric_uniform(1)
    projection = coordinates * angle.cos() + coordinates[:, None] * angle.sin()
    edge = projection.quantile(1 - _sample_log_uniform(0.12, 0.7))
    return torch.sigmoid((projection - edge) / _sample_log_uniform(0.005, 0.1)).to(signal.device)


def _warp_image(
    signal: Tensor, axis_scale: Tensor, matrix: Tensor, displacement: Tensor | float = 0.0
) -> Tensor:
    """Samples at `matrix @ (x, y, 1) + displacement`, in units of half the crop's longer side."""
    scale = torch.tensor([axis_scale[1], axis_scale[0], 1])
    theta = scale[:2, None] * matrix / scale
    grid = nn.functional.affine_grid(theta[None], [1, *signal.shape], align_corners=False)
    grid = (grid + displacement * scale[:2]).to(signal.device)
    return nn.functional.grid_sample(signal[None], grid, 'bicubic', 'border', False)[0]


def _apply_shift(signal: Tensor, axis_scale: Tensor) -> Tensor:
    angle, matrix = math.pi * sample_symmetric_uniform(1), torch.eye(2, 3)
    matrix[:, 2] = 2 * _sample_log_uniform(0.05, 0.2) * torch.cat([angle.cos(), angle.sin()])
    return _warp_image(signal, axis_scale, matrix)


def _apply_rotation(signal: Tensor, axis_scale: Tensor) -> Tensor:
    angle = _sample_signed_log_uniform(0.04, 0.6)
    cos, sin = math.cos(angle), math.sin(angle)
    return _warp_image(signal, axis_scale, torch.tensor([[cos, -sin, 0], [sin, cos, 0]]))


def _apply_zoom(signal: Tensor, axis_scale: Tensor) -> Tensor:
    zoom = math.exp(_sample_signed_log_uniform(0.02, 0.2))
    return _warp_image(signal, axis_scale, zoom * torch.eye(2, 3))


def _apply_elastic_distortion(signal: Tensor, axis_scale: Tensor) -> Tensor:
    noise = _sample_smooth_noise(2, signal.shape[-1]).permute(1, 2, 0)
    displacement = noise * torch.rand(2).softmax(0) * _sample_log_uniform(0.05, 0.25)
    return _warp_image(signal, axis_scale, torch.eye(2, 3), displacement)


def _apply_uneven_gain(signal: Tensor, _: Tensor) -> Tensor:
    log_gain = _sample_smooth_noise(1, signal.shape[-1]) * _sample_log_uniform(0.4, 1.2)
    return signal * log_gain.exp().to(signal.device)


def _apply_flip(signal: Tensor, _: Tensor) -> Tensor:
    axes = ([1], [2], [1, 2])[int(torch.randint(3, ()))]
    return signal.flip(axes)


def _permute_channels(signal: Tensor, _: Tensor) -> Tensor:
    return signal.unflatten(0, (-1, 3))[:, torch.randperm(3)].flatten(0, 1)


def _add_occlusion(signal: Tensor, _: Tensor) -> Tensor:
    level = signal.mean() * torch.rand(()).item() ** 4
    return signal.lerp(level, _sample_half_plane_mask(signal))


def _apply_blur(signal: Tensor, axis_scale: Tensor) -> Tensor:
    coordinates = torch.linspace(0, 1, signal.shape[-1])
    sigma = _sample_log_uniform(0.025, 0.15) * axis_scale.view(2, 1, 1)
    weights = compute_gaussian((coordinates - coordinates[:, None]) / sigma)
    vertical, horizontal = (weights / weights.sum(dim=-1, keepdim=True)).to(signal.device)
    return signal.lerp(vertical @ signal @ horizontal.T, min(_sample_log_uniform(0.5, 1.3), 1))


def _add_noise(signal: Tensor, _: Tensor) -> Tensor:
    return signal + signal.mean() * _sample_log_uniform(0.3, 3) * torch.randn_like(signal).abs()


def _apply_gamma(signal: Tensor, _: Tensor) -> Tensor:
    peak = signal.max().clamp(min=1e-6)
    offset = _sample_log_uniform(0.02, 0.2)
    gamma = _sample_log_uniform(0.3, 0.55) if torch.rand(()) < 0.7 else _sample_log_uniform(1.8, 3)
    return peak * ((signal / peak + offset) ** gamma - offset**gamma)


def _apply_overflow(signal: Tensor, _: Tensor) -> Tensor:
    """The brightest pixels wrap around to dark values."""
    level = signal.quantile(1 - _sample_log_uniform(0.04, 0.5)).clamp(min=1e-6)
    return (signal % level).lerp(signal.clamp(max=level / 2), 0.5 * torch.rand(()).item())


def _add_ghosting(signal: Tensor, axis_scale: Tensor) -> Tensor:
    return signal.lerp(_apply_shift(signal, axis_scale), _sample_log_uniform(0.2, 0.5))


def _add_tearing(signal: Tensor, axis_scale: Tensor) -> Tensor:
    return signal.lerp(_apply_shift(signal, axis_scale), _sample_half_plane_mask(signal))


# Sampled uniformly, so zoom has twice the probability of the others.
_FAULTS = (
    _apply_shift,
    _apply_rotation,
    _apply_zoom,
    _apply_zoom,
    _apply_flip,
    _apply_elastic_distortion,
    _add_ghosting,
    _add_tearing,
    _permute_channels,
    _apply_uneven_gain,
    _add_occlusion,
    _apply_blur,
    _add_noise,
    _apply_gamma,
    _apply_overflow,
)


@MODELS.register_module()
class RandomFault(nn.Module):
    """Returns corrupted copies of about `fraction` of a batch."""

    def __init__(self, fraction: float = 0.15) -> None:
        super().__init__()
        self.fraction = fraction

    def forward(self, frames: Tensor, axis_scale: Tensor) -> Tensor:
        count = math.ceil(self.fraction * len(frames))
        signals, black_level = subtract_black_level(frames[:count])
        faults = [_FAULTS[index] for index in torch.randint(len(_FAULTS), (len(signals),))]
        corrupted = torch.stack(
            [fault(signal, axis_scale) for fault, signal in zip(faults, signals, strict=True)]
        )
        change = (corrupted - signals).abs().mean(dim=(1, 2, 3))
        is_visible = change > _MIN_RELATIVE_CHANGE * signals.mean(dim=(1, 2, 3))
        return (corrupted + black_level)[is_visible]
