"""The `area` and `sampled` methods: each output pixel is a mean over the sensor area it covers.

`area` is exact. `sampled` reads only a few evenly spaced rows of that area, in their full width.
A mosaic counts as three colour planes whose samples fill their 2x2 cell, so the full-size
RGB image is never built. For each output row:

    frame rows --row_weights--> lines --weights--> partial sums --colours--> out
                                (two for a mosaic)

Meanwhile the frame rows of the next output row are prefetched, to use all memory bandwidth.
The innermost loops run along a row, since short loops of variable length cost more than their sums.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from mmpst.camera.pixel_format import GREEN, PixelFormat
from mmpst.camera.simd import (
    LANES,
    add_groups_of_2,
    add_groups_of_4,
    add_groups_of_8,
    deinterleave,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
)
from mmpst.camera.spec import SAMPLED_ROW_COUNT, Reduction

_CACHE_LINE_BYTES, _STRIP = 64, 4 * LANES
# A group is one vector of taps for each of four output pixels. Its duration is relative to that
# of one strip of one row.
_PREFETCHES_PER_GROUP, _GROUP_DURATION = 2, 1.5


class _AreaTables(NamedTuple):
    """The arguments of `_reduce_area` after `frame` and `out`, in order."""

    rows: np.ndarray
    """For each output row, the first frame row of each row of cells that it reads."""
    row_weights: np.ndarray
    """Their weights. Zeros pad them to an even number."""
    strip_prefetches: np.ndarray
    """Offsets into the next output row's frame rows, prefetched while summing rows."""
    group_prefetches: np.ndarray
    """The remaining offsets, prefetched while summing along the lines."""
    first_sample: np.ndarray
    """For each output column, the first sample of a line that it covers."""
    stop: int
    """The end of the samples that any output column covers."""
    stride: int
    """The samples in one vector that belong to whole cells."""
    weights: np.ndarray
    """(planes, vectors, output columns, LANES): the weight of each sample from `first_sample` on.

    A plane is one line of a mosaic or of a monochrome frame, or one colour of an RGB line.
    """
    colours: np.ndarray
    """(planes, 3 colours, 2): the contribution of a plane's even and odd samples to each colour."""
    lines: np.ndarray
    """Scratch memory for the summed rows."""
    partial: np.ndarray
    """Scratch memory for four partial sums of each output pixel in a row of each plane."""


def build_area_kernel(reduction: Reduction) -> tuple[Callable, tuple]:
    """The kernel, and its arguments after `frame` and `out`."""
    camera, size = reduction.camera, reduction.size
    x, y, width, height = reduction.crop
    # A cell is `step` rows of `period` samples, and a vector holds a whole number of cells.
    step = 2 if camera.format.cell else 1
    period = 3 if camera.format.layout == 'RGB' else step
    cells_per_vector = LANES // period
    if reduction.skips_rows:
        first_row, row_weights, row_spacing = _sample_rows(
            y / step, height / step, SAMPLED_ROW_COUNT // step, size
        )
    else:
        first_row, row_weights = _compute_coverage(
            y / step, height / step, camera.height // step, size
        )
        row_spacing = 1
    first_cell, cell_weights = _compute_coverage(x / step, width / step, camera.width // step, size)
    row_taps, cell_taps = row_weights.shape[1], cell_weights.shape[1]
    row_offsets = np.pad(step * row_spacing * np.arange(row_taps), (0, row_taps % 2), mode='edge')

    padded = np.pad(cell_weights, ((0, -size % LANES), (0, -cell_taps % cells_per_vector)))
    sample_weights = padded.reshape(len(padded), -1, cells_per_vector).repeat(period, axis=2)
    lane_masks, colours = _build_planes(camera.format)
    weights = (
        np.pad(sample_weights, ((0, 0), (0, 0), (0, LANES % period))) * lane_masks[:, None, None]
    )
    weights = weights.transpose(0, 2, 1, 3)
    plane_count, vector_count, pixel_count, _ = weights.shape
    first_sample = np.pad(first_cell * period, (0, -size % LANES), mode='edge')
    stop = (first_cell[-1] + cell_taps) * period

    row_length, itemsize = camera.width * period // step, camera.format.dtype.itemsize
    columns = np.arange(first_sample[0], stop, _CACHE_LINE_BYTES // itemsize)
    rows = (row_offsets[:row_taps, None] + np.arange(step)).ravel()
    # Any earlier row is shared with the previous output row, and so is already cached.
    rows = rows[-step * math.ceil(height / step / size) :]
    next_cache_lines = (rows[:, None] * row_length + columns).ravel()
    strip_count = len(row_offsets) * step * ((stop - first_sample[0]) // _STRIP)
    strip_prefetches, group_prefetches = _schedule_prefetches(
        next_cache_lines, strip_count, itemsize, plane_count * vector_count * pixel_count // 4
    )
    return _reduce_area, _AreaTables(
        rows=step * first_row[:, None] + row_offsets,
        row_weights=np.pad(row_weights, ((0, 0), (0, row_taps % 2))),
        strip_prefetches=strip_prefetches,
        group_prefetches=group_prefetches,
        first_sample=first_sample,
        stop=stop,
        stride=cells_per_vector * period,
        weights=_allocate_aligned(weights.shape, weights),
        colours=np.ascontiguousarray(colours / camera.format.full_scale, np.float32),
        lines=_allocate_aligned((step, (stop // LANES + 2 * vector_count + 2) * LANES)),
        partial=_allocate_aligned((plane_count, 4 * pixel_count)),
    )


def _build_planes(pixel_format: PixelFormat) -> tuple[np.ndarray, np.ndarray]:
    """The (planes, LANES) mask of each plane's samples in a vector, and the `colours` table."""
    if pixel_format.cell:
        colours = np.eye(3)[list(pixel_format.cell)].reshape(2, 2, 3).transpose(0, 2, 1)
        colours[:, GREEN] /= 2
        return np.ones((2, LANES)), colours
    if pixel_format.layout == 'RGB':
        return np.eye(3)[:, np.arange(LANES) % 3], np.dstack([np.eye(3)] * 2)
    return np.ones((1, LANES)), np.ones((1, 3, 2))


def _sample_rows(
    start: float, length: float, taps: int, size: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """As `_compute_coverage`, for `taps` cells of each output pixel. Also returns their spacing."""
    spacing = round(length / size / taps)
    offsets = spacing * (np.arange(taps) - (taps - 1) / 2)
    centres = start + (np.arange(size) + 0.5) * length / size - 0.5
    last_first = math.floor(start + length) - 1 - spacing * (taps - 1)
    first = np.clip(np.rint(centres + offsets[0]), math.ceil(start), last_first)
    # A linear ramp in the weights moves their centroid to the output pixel's centre.
    weights = 1 / taps + np.outer(centres + offsets[0] - first, offsets / np.square(offsets).sum())
    return first.astype(np.int64), weights.astype(np.float32), spacing


def _compute_coverage(
    start: float, length: float, cells: int, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each output pixel along one axis, its first cell and the weights from there on."""
    edges = np.linspace(start, min(start + length, cells), size + 1)
    low, high = edges[:-1, None], edges[1:, None]
    taps = int((np.ceil(high - 1e-9) - np.floor(low + 1e-9)).max())
    first = np.minimum(np.floor(low + 1e-9), cells - taps).astype(np.int64)
    index = first + np.arange(taps)
    overlap = np.clip(np.minimum(index + 1, high) - np.maximum(index, low), 0, None)
    return first[:, 0], (overlap / overlap.sum(axis=1, keepdims=True)).astype(np.float32)


def _schedule_prefetches(
    cache_lines: np.ndarray, strip_count: int, itemsize: int, group_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """The cache lines to prefetch with each strip, and with each group.

    Sequential prefetches at a constant rate are fastest, so each stage gets a number of them in
    proportion to its duration.
    """
    group_duration, slot_count = _GROUP_DURATION * group_count, _PREFETCHES_PER_GROUP * group_count
    group_line_count = int(len(cache_lines) * group_duration / (group_duration + strip_count))
    split = max(len(cache_lines) - min(group_line_count, slot_count) - 1, 0)
    strip_indices = np.linspace(0, split, strip_count * itemsize).round().astype(int)
    group_indices = np.linspace(split, len(cache_lines) - 1, slot_count).round().astype(int)
    return cache_lines[strip_indices].astype(np.uint32), cache_lines[group_indices].astype(
        np.uint32
    )


def _allocate_aligned(shape: tuple[int, ...], values: np.ndarray | float = 0.0) -> np.ndarray:
    """A vector that straddles two cache lines costs two loads."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + LANES, np.float32)
    array = buffer[-buffer.ctypes.data % _CACHE_LINE_BYTES // 4 :][:size].reshape(shape)
    array[:] = values
    return array


@numba.njit(inline='always')
def _weigh_taps(
    weights: np.ndarray, taps: int, lines: np.ndarray, line: int, first_sample: np.ndarray, j: int
) -> Any:
    """One vector of taps of output column `j`. `taps` and `line` are flat offsets."""
    samples = load(lines, line + first_sample[np.uint64(j)])
    return multiply_add(load(weights, taps + j * LANES), samples, splat(0))


@numba.njit(inline='always')
def _add_colour(total: Any, sums: Any, even_weight: float, odd_weight: float) -> Any:
    total = multiply_add(sums[0], splat(even_weight), total)
    return multiply_add(sums[1], splat(odd_weight), total)


@numba.njit(cache=True, nogil=True)
def _reduce_area(
    frame: np.ndarray,
    out: np.ndarray,
    rows: np.ndarray,
    row_weights: np.ndarray,
    strip_prefetches: np.ndarray,
    group_prefetches: np.ndarray,
    first_sample: np.ndarray,
    stop: int,
    stride: int,
    weights: np.ndarray,
    colours: np.ndarray,
    lines: np.ndarray,
    partial: np.ndarray,
) -> None:
    size, step, length = out.shape[1], len(lines), frame.shape[1]
    planes, vectors, pixels = weights.shape[0], weights.shape[1], weights.shape[2]
    first, strip_count = first_sample[0], (stop - first_sample[0]) // _STRIP
    for i in range(size):
        next_band, slot = rows[min(i + 1, size - 1), 0] * length, np.uint32(0)
        for phase in range(step):
            line = phase * lines.shape[1]
            for k in range(0, rows.shape[1], 2):
                upper, lower = (rows[i, k] + phase) * length, (rows[i, k + 1] + phase) * length
                upper_weight, lower_weight = splat(row_weights[i, k]), splat(row_weights[i, k + 1])
                for strip in range(strip_count):
                    for _ in range(2 * frame.itemsize):
                        prefetch(frame, next_band + strip_prefetches[slot])
                        slot = np.uint32(slot + 1)
                    for vector in range(_STRIP // LANES):
                        n = first + strip * _STRIP + vector * LANES
                        total = load(lines, line + n) if k else splat(0)
                        total = multiply_add(upper_weight, load(frame, upper + n), total)
                        total = multiply_add(lower_weight, load(frame, lower + n), total)
                        store(lines, line + n, total)
            for start in range(first + strip_count * _STRIP, stop, LANES):
                n = min(start, length - LANES)  # The last vector steps back to stay in the row.
                total = splat(0)
                for k in range(rows.shape[1]):
                    samples = load(frame, (rows[i, k] + phase) * length + n)
                    total = multiply_add(splat(row_weights[i, k]), samples, total)
                store(lines, line + n, total)
        slot = np.uint32(0)
        for plane in range(planes):
            for v in range(vectors):
                line = min(plane, step - 1) * lines.shape[1] + v * stride
                taps = (plane * vectors + v) * pixels * LANES
                for j in range(0, pixels, 4):
                    for _ in range(_PREFETCHES_PER_GROUP):
                        prefetch(frame, next_band + group_prefetches[slot])
                        slot = np.uint32(slot + 1)
                    a = _weigh_taps(weights, taps, lines, line, first_sample, j)
                    b = _weigh_taps(weights, taps, lines, line, first_sample, j + 1)
                    c = _weigh_taps(weights, taps, lines, line, first_sample, j + 2)
                    d = _weigh_taps(weights, taps, lines, line, first_sample, j + 3)
                    # Adding groups of an even width keeps a mosaic's two colours apart.
                    total = add_groups_of_4(add_groups_of_8(a, b), add_groups_of_8(c, d))
                    offset = 4 * (plane * pixels + j)
                    if v:
                        total = multiply_add(splat(1), load(partial, offset), total)
                    store(partial, offset, total)
        for start in range(0, size, LANES):
            column = min(start, size - LANES)
            red = green = blue = splat(0)
            for plane in range(planes):
                offset = 4 * (plane * pixels + column)
                sums = deinterleave(
                    add_groups_of_2(load(partial, offset), load(partial, offset + LANES)),
                    add_groups_of_2(
                        load(partial, offset + 2 * LANES), load(partial, offset + 3 * LANES)
                    ),
                )
                red = _add_colour(red, sums, colours[plane, 0, 0], colours[plane, 0, 1])
                green = _add_colour(green, sums, colours[plane, 1, 0], colours[plane, 1, 1])
                blue = _add_colour(blue, sums, colours[plane, 2, 0], colours[plane, 2, 1])
            store(out, i * size + column, red)
            store(out, (size + i) * size + column, green)
            store(out, (2 * size + i) * size + column, blue)
