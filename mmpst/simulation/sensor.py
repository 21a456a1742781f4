"""From light to a raw frame: drift, mosaic, shot noise, black level and saturation."""

import math

import cv2
import numba
import numpy as np
from scipy.special import ndtri

from mmpst.camera.spec import Camera

FULL_WELL_ELECTRONS, READ_NOISE_ELECTRONS = 2500.0, 8.0
_GREY_WEIGHTS = np.array([[0.45, 0.35, 0.2]], np.float32)
_CELL_SITES = np.array([[0, 0], [1, 0], [0, 1], [1, 1]])
_NORMAL_QUANTILES = ndtri((np.arange(2**16) + 0.5) / 2**16).astype(np.float32)


def project_onto_sensor(image: np.ndarray, camera: Camera, drift: np.ndarray) -> np.ndarray:
    """Resamples an RGB `image` to the light on each photosite.

    `drift` is the camera's shift in x and y, as fractions of the width, and its roll in radians.
    """
    rows, columns = image.shape[:2]
    cos, sin = np.cos(drift[2]), np.sin(drift[2])
    scale = [[columns / camera.width], [rows / camera.height]]
    linear = np.array([[cos, -sin], [sin, cos]]) * scale
    centre = np.array([camera.width - 1, camera.height - 1]) / 2
    shift = np.array([columns - 1, rows - 1]) / 2 + drift[:2] * columns
    # The image coordinates of the four photosites of the first mosaic cell.
    origins = shift + (linear * (_CELL_SITES - centre)[:, None]).sum(axis=2)

    def sample_plane(plane: np.ndarray, site: int = 0, step: int = 1) -> np.ndarray:
        """At every `step`-th photosite from `site` on."""
        matrix = np.concatenate([linear * step, origins[site, :, None]], axis=1)
        size = len(range(site % 2, camera.width, step)), len(range(site // 2, camera.height, step))
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(plane, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)

    pixel_format = camera.format
    if pixel_format.layout == 'RGB':
        return sample_plane(image)
    if not pixel_format.cell:
        return sample_plane(cv2.transform(image, _GREY_WEIGHTS))
    planes, mosaic = cv2.split(image), np.empty((camera.height, camera.width), np.float32)
    for site, colour in enumerate(pixel_format.cell):
        mosaic[site // 2 :: 2, site % 2 :: 2] = sample_plane(planes[colour], site, 2)
    return mosaic


def draw_tabulated_noise(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Standard normal float32 values, each one of 65,536 quantiles. Five times as fast as numpy."""
    count = math.prod(shape)
    indices = rng.bit_generator.random_raw(-(-count // 4)).view(np.uint16)[:count]
    return _look_up_values(_NORMAL_QUANTILES, indices).reshape(shape)


def digitise_signal(
    light: np.ndarray, camera: Camera, black_level: float, noise: np.ndarray
) -> np.ndarray:
    """The raw frame. Shot noise is Poisson noise in its Gaussian limit.

    Args:
        light: A float32 fraction of the full well for each photosite.
        noise: A standard normal float32 value for each photosite.
    """
    pixel_format = camera.format
    scale = np.float32(pixel_format.full_scale)
    levels = _compute_levels(light.ravel(), noise.ravel(), np.float32(black_level), scale)
    return levels.astype(pixel_format.dtype, copy=False).reshape(light.shape)


@numba.njit(cache=True, nogil=True)
def _look_up_values(table: np.ndarray, indices: np.ndarray) -> np.ndarray:
    values = np.empty(len(indices), table.dtype)
    for position in range(len(indices)):
        values[position] = table[indices[position]]
    return values


@numba.njit(cache=True, nogil=True, error_model='numpy')
def _compute_levels(
    light: np.ndarray, noise: np.ndarray, black_level: np.float32, full_scale: np.float32
) -> np.ndarray:
    read_variance = np.float32((READ_NOISE_ELECTRONS / FULL_WELL_ELECTRONS) ** 2)
    levels = np.empty(len(light), np.uint16)
    for index in range(len(light)):
        sigma = np.sqrt(light[index] / np.float32(FULL_WELL_ELECTRONS) + read_variance)
        signal = light[index] + sigma * noise[index] + black_level
        signal = min(max(signal, np.float32(0)), np.float32(1))
        levels[index] = np.int32(np.rint(signal * full_scale))
    return levels
