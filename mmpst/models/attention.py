"""Swin's window attention, W-MSA and SW-MSA, for a map of fixed size."""

import math

import torch
from torch import Tensor, nn

from mmpst.models.layers import NormConv

# Up to this map size, one masked attention over the map is faster than pad, roll and partition.
_MAX_SINGLE_TILE_SIZE = 8
_MASK_VALUE = -100.0


class WindowAttention(nn.Module):
    """x + attention(norm(x)), where each token attends to those in its window."""

    def __init__(
        self, channels: int, heads: int, size: int, window: int, shifted: bool, norm: str
    ) -> None:
        super().__init__()
        self.heads, self.size, self.channels = heads, size, channels
        shift = window // 2 if shifted and size > window else 0
        is_single_tile = size <= _MAX_SINGLE_TILE_SIZE
        self.tile_size, self.roll = (size, 0) if is_single_tile else (window, shift)
        self.tile_count = math.ceil(size / self.tile_size)
        self.padding = self.tile_count * self.tile_size - size
        self.qkv = NormConv(channels, 3 * channels, norm)
        self.proj = nn.Conv2d(channels, channels, 1)
        self.position_bias = nn.Parameter(0.02 * torch.randn(heads, (2 * window - 1) ** 2))

        # Coordinates start at 1, so that 0 marks the padding.
        axis = torch.arange(1, size + 1)
        grid = torch.stack(torch.meshgrid(axis, axis, indexing='ij'), -1)
        coordinates = self._partition_tiles(grid[None])[0]
        window_index = torch.where(coordinates > 0, (coordinates - 1 - shift) // window, -2)
        is_masked = (window_index[:, :, None] != window_index[:, None]).any(-1)
        tile_coordinates = torch.cartesian_prod(
            torch.arange(self.tile_size), torch.arange(self.tile_size)
        )
        offset = (
            (tile_coordinates[:, None] - tile_coordinates[None]).clamp(1 - window, window - 1)
            + window
            - 1
        )
        self.mask: Tensor
        self.offset_index: Tensor
        self.register_buffer('mask', _MASK_VALUE * is_masked[:, None].float(), persistent=False)
        index = offset[..., 0] * (2 * window - 1) + offset[..., 1]
        self.register_buffer('offset_index', index, persistent=False)

    def _partition_tiles(self, x: Tensor) -> Tensor:
        """(N, size, size, C) to (N, tile_count^2, tile_size^2, C)."""
        channels = int(x.shape[-1])
        if self.padding:
            x = nn.functional.pad(x, (0, 0, 0, self.padding, 0, self.padding))
        if self.roll:
            x = x.roll((-self.roll, -self.roll), (1, 2))
        x = x.reshape(
            -1, self.tile_count, self.tile_size, self.tile_count, self.tile_size, channels
        ).transpose(2, 3)
        return x.reshape(-1, self.tile_count**2, self.tile_size**2, channels)

    def _merge_tiles(self, x: Tensor) -> Tensor:
        padded = self.size + self.padding
        x = x.reshape(
            -1, self.tile_count, self.tile_count, self.tile_size, self.tile_size, self.channels
        )
        x = x.transpose(2, 3).reshape(-1, padded, padded, self.channels)
        if self.roll:
            x = x.roll((self.roll, self.roll), (1, 2))
        return x[:, : self.size, : self.size] if self.padding else x

    def forward(self, x: Tensor) -> Tensor:
        token_count, head_channels = self.tile_size**2, self.channels // self.heads
        qkv = self.qkv(x).permute(0, 2, 3, 1)
        if self.tile_count > 1:
            qkv = self._partition_tiles(qkv)
        qkv = qkv.reshape(-1, token_count, 3 * self.heads, head_channels).transpose(1, 2)
        query, key, value = qkv.split(self.heads, dim=1)
        scores = (query * head_channels**-0.5) @ key.transpose(2, 3)
        bias = (self.position_bias[:, self.offset_index] + self.mask).to(scores.dtype)
        # Tiles and heads share an axis, so that one bias broadcasts over the batch.
        scores = scores.reshape(
            -1, self.tile_count**2 * self.heads, token_count, token_count
        ) + bias.flatten(0, 1)
        attended = scores.softmax(-1).reshape(-1, self.heads, token_count, token_count) @ value
        attended = attended.transpose(1, 2)
        if self.tile_count > 1:
            attended = self._merge_tiles(attended)
        attended = attended.reshape(-1, self.size, self.size, self.channels)
        return x + self.proj(attended.permute(0, 3, 1, 2))
