"""Augmentation with small changes of the camera's pose, optics and settings."""

import math

import torch
from torch import Tensor, nn

from mmpst.registry import MODELS

_SMALL_SHIFT_FACTOR = 0.2
_SHADING_MODES = 4


def sample_symmetric_uniform(*shape: int) -> Tensor:
    """Uniform between -1 and 1."""
    return 2 * torch.rand(*shape) - 1


def compute_gaussian(distance: Tensor) -> Tensor:
    """exp(-distance^2 / 2), clamped so that it gives no denormal numbers, which are slow."""
    return torch.exp(-0.5 * distance.square().clamp(max=30))


def subtract_black_level(frames: Tensor) -> tuple[Tensor, Tensor]:
    """Returns each frame's signal above its minimum, and that minimum."""
    black_level = frames.amin(dim=(1, 2, 3), keepdim=True)
    return frames - black_level, black_level


@MODELS.register_module()
class RandomCameraChange(nn.Module):
    """Random changes to which the prediction should be invariant.

    Lengths are fractions of the crop's longer side.

    Args:
        shift: The largest shift.
        motion_prob: The probability of a large motion. Other frames move only a fifth as far.
        roll: The largest roll in radians. It needs `set_rotation_flows`.
        zoom: The largest change in magnification.
        blur: The largest sigma of a blur, for `blur_prob` of the frames.
        shading: The standard deviation of a smooth change in log brightness across the image.
        spot_prob: The probability of a bright spot with a random position, size and colour.
        tint: The standard deviation of each colour's log gain.
        gain: The largest gain, up to saturation; the smallest is its inverse.
        offset: The largest rise in black level, as a fraction of full scale.
    """

    def __init__(
        self,
        shift: float = 0.03,
        zoom: float = 0.01,
        blur: float = 0.015,
        blur_prob: float = 0.12,
        shading: float = 0.07,
        spot_prob: float = 0.5,
        tint: float = 0.05,
        gain: float = 3.5,
        offset: float = 0.05,
        motion_prob: float = 0.5,
        roll: float = 0.03,
    ) -> None:
        super().__init__()
        self.shift, self.zoom, self.blur, self.blur_prob = shift, zoom, blur, blur_prob
        self.shading, self.spot_prob, self.tint = shading, spot_prob, tint
        self.log_gain, self.offset = math.log(gain), offset
        self.motion_prob, self.roll = motion_prob, roll
        self._rotation_flows: Tensor | None = None

    def set_rotation_flows(self, flows: Tensor) -> None:
        """Makes half of the large motions true rotations, which a wide lens also bends.

        Args:
            flows: (3, 2, size, size): each pixel's offset (x, y) for a unit yaw, pitch and roll.
        """
        self._rotation_flows = flows

    def forward(self, frames: Tensor, axis_scale: Tensor) -> Tensor:
        """`axis_scale` is the crop's longer side divided by its height, and by its width."""
        count, channels, size, _ = frames.shape
        device, stack = frames.device, channels // 3
        pixels_per_length = size * axis_scale.view(2, 1, 1)
        is_moved = torch.rand(count) < self.motion_prob
        if self._rotation_flows is not None:
            is_rotated = is_moved & (torch.rand(count) < 0.5)
            frames = self._rotate_frames(frames, is_rotated.nonzero()[:, 0], self._rotation_flows)
            is_moved &= ~is_rotated
        vertical, horizontal = self._sample_resampling(is_moved, size, pixels_per_length).to(device)
        resampled = vertical[:, None] @ (frames.flatten(1, 2) @ horizontal.mT).view_as(frames)
        signal, black_level = subtract_black_level(resampled)
        signal *= self._sample_shading(count, size).to(device)

        spot = self._sample_spot(count, size, pixels_per_length)
        rows, columns, colour = (tensor.to(device) for tensor in spot)
        amplitude = signal.mean(dim=(1, 2, 3))[:, None] * colour.repeat(1, stack)
        signal.addcmul_((amplitude[..., None] * rows[:, None])[..., None], columns[:, None, None])

        log_gain = sample_symmetric_uniform(count, 1) * self.log_gain
        log_gain = log_gain + torch.randn(count, 3) * self.tint
        signal *= log_gain.exp().repeat(1, stack)[..., None, None].to(device)
        return signal.add_(black_level + self.offset * torch.rand_like(black_level)).clamp_(max=1)

    def change_exposure(self, exposure_ms: Tensor) -> Tensor:
        """An exact exposure would identify the shot, and the network would memorise shots."""
        return exposure_ms * torch.exp((2 * torch.rand_like(exposure_ms) - 1) * self.log_gain)

    def _rotate_frames(self, frames: Tensor, rows: Tensor, flows: Tensor) -> Tensor:
        size, limits = frames.shape[-1], torch.tensor([self.shift, self.shift, self.roll])
        offsets = torch.tensordot(limits * sample_symmetric_uniform(len(rows), 3), flows, dims=1)
        pixels = torch.stack(torch.meshgrid(*[torch.arange(size)] * 2, indexing='xy'))
        grid = ((pixels + offsets + 0.5) * (2 / size) - 1).permute(0, 2, 3, 1).to(frames.device)
        rows = rows.to(frames.device)
        rotated = nn.functional.grid_sample(frames[rows], grid, 'bicubic', 'border', False)
        return frames.index_copy(0, rows, rotated)

    def _sample_resampling(self, is_moved: Tensor, size: int, pixels_per_length: Tensor) -> Tensor:
        """Per axis and frame, a matrix that shifts, zooms and blurs: (2, count, size, size)."""
        count, severity = len(is_moved), torch.where(is_moved[:, None], 1, _SMALL_SHIFT_FACTOR)
        max_shift, pixels = severity * self.shift * pixels_per_length, torch.arange(size)
        zoom = severity * self.zoom * sample_symmetric_uniform(count, 1)
        # The border is replicated over a random width, so that the width does not leak the shift.
        start_margin, end_margin = max_shift * torch.rand(2, 2, count, 1).square()
        shift = max_shift * sample_symmetric_uniform(2, count, 1)
        source = pixels + zoom * (pixels - (size - 1) / 2) + shift
        source = source.clamp(start_margin, size - 1 - end_margin)
        distance = (source[..., None] - pixels).abs_()
        # Keys' cubic kernel, which blurs much less than linear interpolation.
        inner, outer = (1 - distance).clamp_(min=0), (2 - distance).clamp_(0, 1)
        weights = inner * (1 + distance * (1 - 1.5 * distance)) - 0.5 * outer * outer * (1 - outer)
        blurred = (torch.rand(count) < self.blur_prob).nonzero()[:, 0]
        sigma = 0.5 + self.blur * torch.rand(len(blurred), 1, 1) * pixels_per_length[..., None]
        weights[:, blurred] = compute_gaussian(distance[:, blurred] / sigma)
        return weights / weights.sum(dim=-1, keepdim=True)

    def _sample_shading(self, count: int, size: int) -> Tensor:
        basis = torch.linspace(0, math.pi, size).outer(torch.arange(_SHADING_MODES)).cos()
        amplitude = self.shading * torch.randn(count, 1, _SHADING_MODES, _SHADING_MODES)
        return (basis @ amplitude @ basis.T).exp()

    def _sample_spot(self, count: int, size: int, pixels_per_length: Tensor) -> tuple[Tensor, ...]:
        """Its vertical and horizontal profiles, and its colour as a multiple of the mean signal."""
        radius = (0.01 + 0.06 * torch.rand(count, 1)) * pixels_per_length
        centre = size * torch.rand(2, count, 1)
        rows, columns = compute_gaussian((torch.arange(size) - centre) / radius)
        amplitude = 12 * torch.rand(count, 1) * (torch.rand(count, 1) < self.spot_prob)
        return rows, columns, amplitude * (0.3 + 0.7 * torch.rand(count, 3))
