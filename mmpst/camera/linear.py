"""The paper's `linear` method: bilinear demosaic and bilinear resize, only where they are read.

Together they make each output pixel a weighted sum of 2x2 samples from each colour plane.
"""

from collections.abc import Callable

import numba
import numpy as np

from mmpst.camera.pixel_format import GREEN
from mmpst.camera.spec import Reduction


def build_linear_kernel(reduction: Reduction) -> tuple[Callable, tuple]:
    camera, size = reduction.camera, reduction.size
    x, y, width, height = reduction.crop
    vertical, horizontal = _find_neighbours(y, height, size), _find_neighbours(x, width, size)
    planes = []
    if cell := camera.format.cell:
        for site, colour in enumerate(cell):
            rows, total_y, direct_y = _sample_colour_plane(*vertical, site // 2, camera.height)
            columns, total_x, direct_x = _sample_colour_plane(*horizontal, site % 2, camera.width)
            # Green is interpolated along rows and along columns, never diagonally.
            green = ([direct_y / 2, total_y / 2], [total_x, direct_x])
            weights = green if colour == GREEN else ([total_y, 0 * direct_y], [total_x, direct_x])
            planes.append((colour, rows, columns, *weights))
    else:
        channels = 3 if camera.format.layout == 'RGB' else 1
        for colour in range(3):
            columns = horizontal[0] * channels + colour % channels
            planes.append(
                (colour, vertical[0], columns, [vertical[1], 0 * vertical[1]], [horizontal[1]] * 2)
            )
    colours, rows, columns, row_weights, column_weights = map(np.array, zip(*planes, strict=True))
    # With unsigned indices, numba omits its wraparound check.
    indices = (array.astype(np.uint32) for array in (colours, rows, columns))
    row_weights = row_weights / camera.format.full_scale
    return _reduce_linear, (
        *indices,
        row_weights.astype(np.float32),
        column_weights.astype(np.float32),
    )


def _find_neighbours(start: int, length: int, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The two pixels around each output pixel's centre, and their weights."""
    centre = np.clip((np.arange(size) + 0.5) * length / size - 0.5, 0, length - 1)
    before = np.minimum(centre.astype(np.int64), length - 2)
    weights = np.column_stack([before + 1 - centre, centre - before])
    return start + before[:, None] + [0, 1], weights


def _sample_colour_plane(
    pixels: np.ndarray, weights: np.ndarray, parity: int, length: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of two neighbours, one is on a colour plane, and the other is halfway to its next sample.

    Returns those two samples, their total weights, and their weights without the halfway pixel.
    """
    on_plane = pixels % 2 == parity
    near, near_weight = pixels[on_plane], weights[on_plane]
    far = 2 * pixels[~on_plane] - near
    far = np.where((far >= 0) & (far < length), far, near)
    half = (1 - near_weight) / 2
    pairs = ([near, far], [near_weight + half, half], [near_weight, 0 * half])
    samples, total, direct = map(np.column_stack, pairs)
    return samples, total, direct


@numba.njit(cache=True, fastmath=True, nogil=True)
def _reduce_linear(
    frame: np.ndarray,
    out: np.ndarray,
    colours: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    row_weights: np.ndarray,
    column_weights: np.ndarray,
) -> None:
    out[:] = 0
    for i in range(out.shape[1]):
        for plane, colour in enumerate(colours):
            near, far = rows[plane, i, 0], rows[plane, i, 1]
            near_0, far_0 = row_weights[plane, 0, i, 0], row_weights[plane, 0, i, 1]
            near_1, far_1 = row_weights[plane, 1, i, 0], row_weights[plane, 1, i, 1]
            for j in range(out.shape[2]):
                total = np.float32(0)
                for k in range(2):
                    x = columns[plane, j, k]
                    a, b = np.float32(frame[near, x]), np.float32(frame[far, x])
                    total += (near_0 * a + far_0 * b) * column_weights[plane, 0, j, k]
                    total += (near_1 * a + far_1 * b) * column_weights[plane, 1, j, k]
                out[colour, i, j] += total
