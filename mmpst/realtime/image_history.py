"""The detection of an image that the camera has delivered before."""

import numba
import numpy as np

HISTORY_LENGTH = 512
BLOCKS_PER_AXIS = 8
BLOCK_COUNT = BLOCKS_PER_AXIS**2
# A stamped counter or a line of text changes a few blocks, and sensor noise changes all of them.
_MAX_CHANGED_BLOCKS = 12
_MIN_TEXTURED_PER_CHANGED_BLOCK = 3
# The search starts in the middle rows, since masked or black borders match in every image.
_FIRST_BLOCK, _BLOCKS_PER_PASS = 3 * BLOCKS_PER_AXIS, 16


def create_image_history() -> np.ndarray:
    """A ring buffer of block hashes, with one image in each column. 0 is never a hash."""
    return np.zeros((BLOCK_COUNT, HISTORY_LENGTH), np.uint16)


@numba.njit(inline='always')
def compute_block_hash(bit_sum: int) -> np.uint16:
    """`bit_sum` is the sum of the bit patterns of a block's float32 values."""
    return np.uint16(np.uint32(bit_sum * 0x9E3779B1) >> 16 | 1)


@numba.njit(cache=True, nogil=True)
def contains_image(history: np.ndarray, hashes: np.ndarray, textured_block_count: int) -> bool:
    """Whether an image of `history` differs from `hashes` in no more than a few blocks.

    Blocks of one constant value match trivially, so only the textured ones count as evidence.
    """
    max_changed_count = min(
        _MAX_CHANGED_BLOCKS, textured_block_count // _MIN_TEXTURED_PER_CHANGED_BLOCK
    )
    changed_counts = np.zeros(HISTORY_LENGTH, np.uint16)
    for start in range(_FIRST_BLOCK, _FIRST_BLOCK + BLOCK_COUNT, _BLOCKS_PER_PASS):
        for index in range(start, start + _BLOCKS_PER_PASS):
            stored_hashes, block_hash = history[index % BLOCK_COUNT], hashes[index % BLOCK_COUNT]
            for slot in range(HISTORY_LENGTH):
                changed_counts[slot] += np.uint16(stored_hashes[slot] != block_hash)
        min_count = np.uint16(BLOCK_COUNT)
        for slot in range(HISTORY_LENGTH):
            min_count = min(min_count, changed_counts[slot])
        if min_count > max_changed_count:
            return False
    return True
