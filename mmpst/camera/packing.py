"""Pixels of 10 or 12 bits, packed into bytes."""

import re
from typing import Literal, NamedTuple

import numba
import numpy as np

from mmpst.errors import InputError


class Packing(NamedTuple):
    bits: int
    order: Literal['low first', 'high first', 'outer bytes']
    """GenICam's 10p and 12p; Phantom's and Photron's; GigE Vision's 10Packed and 12Packed."""

    @property
    def group(self) -> tuple[int, int]:
        """The pixel count and byte count of one packing group."""
        return (4, 5) if self.bits == 10 and self.order != 'outer bytes' else (2, 3)

    def count_pixels(self, size: int) -> int:
        pixels, group_bytes = self.group
        if size % group_bytes:
            raise InputError(
                f'row size {size} bytes is not a multiple of the {group_bytes}-byte packing group; '
                'check `pixel_format`.'
            )
        return size // group_bytes * pixels


def split_packing(pixel_format: str) -> tuple[str, Packing | None]:
    """The unpacked format and the packing, as 'Mono12' for 'Mono12p'."""
    match = re.fullmatch(r'(\D+(10|12))[\s_-]*(p|packed)', pixel_format.strip(), re.IGNORECASE)
    if not match:
        return pixel_format, None
    return match[1], Packing(int(match[2]), 'low first' if len(match[3]) == 1 else 'outer bytes')


def unpack_pixels(packed: np.ndarray, packing: Packing) -> np.ndarray:
    """Unpacks bytes into a flat array of uint16."""
    pixels, group_bytes = packing.group
    groups = np.ascontiguousarray(packed).reshape(-1, group_bytes)
    out = np.empty((len(groups), pixels), np.uint16)
    if packing.order == 'outer bytes':
        _unpack_outer_bytes(groups, out, packing.bits - 8)
    else:
        _unpack_bit_stream(groups, out, packing.bits, packing.order == 'high first')
    return out.ravel()


@numba.njit(cache=True, nogil=True)
def _unpack_bit_stream(groups: np.ndarray, out: np.ndarray, bits: int, high_first: bool) -> None:
    size, pixels = groups.shape[1], out.shape[1]
    for n in range(len(groups)):
        word = np.int64(0)
        for k in range(size):
            word |= np.int64(groups[n, k]) << 8 * (size - 1 - k if high_first else k)
        for k in range(pixels):
            out[n, k] = word >> bits * (pixels - 1 - k if high_first else k) & (1 << bits) - 1


@numba.njit(cache=True, nogil=True)
def _unpack_outer_bytes(groups: np.ndarray, out: np.ndarray, low_bits: int) -> None:
    for n in range(len(groups)):
        for k in range(2):
            out[n, k] = groups[n, 2 * k] << low_bits | groups[n, 1] >> 4 * k & (1 << low_bits) - 1
