"""Drawing on the planes of a yuv420p image, which saves a colour conversion of each video frame."""

import functools
import math

import numba
import numpy as np
from PIL import Image, ImageDraw, ImageFont

_GLYPH_WIDTH, _GLYPH_HEIGHT = 6, 11
_BLACK_LUMA = 16


@functools.cache
def _convert_to_yuv(colour: str) -> tuple[int, int, int]:
    """BT.601 with limited range, which is FFmpeg's default."""
    y, u, v = np.asarray(Image.new('RGB', (1, 1), colour).convert('YCbCr'))[0, 0].tolist()
    return 16 + y * 219 // 255, 16 + u * 224 // 255, 16 + v * 224 // 255


@functools.cache
def _render_glyphs() -> np.ndarray:
    """A mask (height, 128, width) of the ASCII characters in Pillow's monospaced bitmap font."""
    image, font = (
        Image.new('1', (128 * _GLYPH_WIDTH, _GLYPH_HEIGHT)),
        ImageFont.load_default_imagefont(),
    )
    for code in range(ord(' '), 127):
        ImageDraw.Draw(image).text((code * _GLYPH_WIDTH, 0), chr(code), 1, font)
    return np.asarray(image).reshape(_GLYPH_HEIGHT, 128, _GLYPH_WIDTH)


def _split_planes(array: np.ndarray) -> tuple[np.ndarray, ...]:
    height = len(array) * 2 // 3
    return array[:height], *array[height:].reshape(2, height // 2, -1)


class YuvCanvas:
    """`array` is (height * 3 / 2, width) uint8: the planes in sequence, as PyAV stores yuv420p."""

    def __init__(self, array: np.ndarray) -> None:
        self.array, self._planes = array, _split_planes(array)

    @classmethod
    def from_colour(cls, width: int, height: int, colour: str) -> YuvCanvas:
        """`width` and `height` must be even."""
        canvas = cls(np.empty((height * 3 // 2, width), np.uint8))
        for plane, value in zip(canvas._planes, _convert_to_yuv(colour), strict=True):
            plane.fill(value)
        return canvas

    def paste_array(self, array: np.ndarray) -> None:
        """Pastes another yuv420p image at the top left corner."""
        for plane, source in zip(self._planes, _split_planes(array), strict=True):
            plane[: source.shape[0], : source.shape[1]] = source

    def draw_polyline(self, points: np.ndarray, colour: str, width: float = 1.0) -> None:
        """`points` are (n, 2) pixels of the Y plane, from its top left corner; NaN is a gap."""
        values = _convert_to_yuv(colour)
        for plane, value, scale in zip(self._planes, values, (1.0, 0.5, 0.5), strict=True):
            _blend_polyline(plane, np.ascontiguousarray(points * scale), value, width * scale)

    def draw_text(self, x: int, y: int, text: str) -> None:
        """In black. Text beyond the right or bottom edge is clipped."""
        codes = np.frombuffer(text.encode('ascii', 'replace'), np.uint8)
        mask = _render_glyphs()[:, codes].reshape(_GLYPH_HEIGHT, -1)
        region = self._planes[0][y : y + mask.shape[0], x : x + mask.shape[1]]
        region[mask[: region.shape[0], : region.shape[1]]] = _BLACK_LUMA


@numba.njit(cache=True, nogil=True, error_model='numpy')
def _blend_polyline(plane: np.ndarray, points: np.ndarray, value: int, width: float) -> None:
    """An antialiased line. Pillow's is slower, since it loops over the points in Python."""
    reach = (width + 1) / 2
    for index in range(len(points) - 1):
        x, y = points[index, 0] - 0.5, points[index, 1] - 0.5
        dx, dy = points[index + 1, 0] - 0.5 - x, points[index + 1, 1] - 0.5 - y
        squared_length = dx * dx + dy * dy
        if not 0 < squared_length < np.inf:
            continue
        inverse_square = 1 / squared_length
        row_start, row_stop = _clip_range(y, y + dy, reach, plane.shape[0])
        column_start, column_stop = _clip_range(x, x + dx, reach, plane.shape[1])
        for row in range(row_start, row_stop):
            for column in range(column_start, column_stop):
                along = min(max(((column - x) * dx + (row - y) * dy) * inverse_square, 0.0), 1.0)
                square = (column - x - along * dx) ** 2 + (row - y - along * dy) ** 2
                if square < reach * reach:
                    opacity = min(reach - math.sqrt(square), 1.0)
                    plane[row, column] = round(opacity * value + (1 - opacity) * plane[row, column])


@numba.njit(cache=True, inline='always')
def _clip_range(first: float, second: float, margin: float, size: int) -> tuple[int, int]:
    start, stop = min(first, second) - margin + 1, max(first, second) + margin + 1
    return int(min(max(start, 0.0), size)), int(min(max(stop, 0.0), size))
