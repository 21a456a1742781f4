"""Compact text encodings of the viewer's data, which decoding.js reverses."""

import base64
import io
import zlib

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

_MAX_INTEGER = 2**50  # JavaScript's numbers hold differences of these exactly.


def quantise_values(values: ArrayLike, decimals: ArrayLike) -> np.ndarray:
    """In whole multiples of 10 ** -`decimals`, as floats; NaN where a value is not finite."""
    scaled = np.asarray(values) * 10.0 ** np.asarray(decimals)
    return np.where(np.isfinite(scaled), scaled.round().clip(-_MAX_INTEGER, _MAX_INTEGER), np.nan)


def encode_deltas(quantised: np.ndarray) -> list[int | None]:
    """Each number minus the last one before it, which compresses well; None for NaN."""
    is_present = ~np.isnan(quantised)
    deltas = np.full(len(quantised), None)
    deltas[is_present] = np.diff(quantised[is_present].astype(np.int64), prepend=0)
    return deltas.tolist()


def compress_json(content: object) -> str:
    return base64.b64encode(zlib.compress(msgspec.json.encode(content))).decode()


def encode_image(pixels: np.ndarray, size: tuple[int, int]) -> str:
    """A data URL of (H, W, 3) uint8 `pixels`, resized to `size`."""
    buffer = io.BytesIO()
    image = Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR)
    image.save(buffer, 'WEBP', quality=75, method=2)
    return 'data:image/webp;base64,' + base64.b64encode(buffer.getvalue()).decode()
