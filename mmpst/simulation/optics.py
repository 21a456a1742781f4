"""From the radiance along a raster of rays to a raw frame: stray light, lens and exposure."""

import functools

import cv2
import numpy as np

from mmpst.camera.spec import Camera
from mmpst.simulation.conditions import ShotConditions
from mmpst.simulation.sensor import digitise_signal, project_onto_sensor
from mmpst.simulation.wall_texture import WallTexture

# Hydrogen's Balmer lines are pink; light impurities are blue-green.
SPECIES_RGB = np.array([[1.0, 0.36, 0.48], [0.25, 0.8, 1.0]], np.float32)
# The lens resolves less than this many rays do, so one view looks alike at every frame size.
_RAY_COUNT = 26000
_FULL_WELLS_PER_MS = 0.036
WINDOW_RGB = np.array([0.8, 0.95, 1.0], np.float32)


def compute_raster_size(camera: Camera) -> tuple[int, int]:
    """The columns and rows of rays that cover the frame."""
    aspect = camera.width / camera.height
    return round((_RAY_COUNT * aspect) ** 0.5), round((_RAY_COUNT / aspect) ** 0.5)


def compute_vignetting(off_axis: np.ndarray) -> np.ndarray:
    """(rows, columns, 3) from each ray's (rows, columns) distance from the optical axis."""
    return np.dstack([1 - 0.5 * (off_axis / off_axis.max()) ** 2] * 3).astype(np.float32)


def add_gaussian_spot(image: np.ndarray, pixel: np.ndarray, sigma: float, rgb: np.ndarray) -> None:
    rows, columns = image.shape[:2]
    horizontal = np.exp(-0.5 * ((np.arange(columns) - pixel[0]) / sigma) ** 2)
    vertical = np.exp(-0.5 * ((np.arange(rows) - pixel[1]) / sigma) ** 2)
    line = (horizontal[:, None] * rgb).astype(np.float32)
    image += vertical.astype(np.float32)[:, None, None] * line


def add_gas_puff_spot(image: np.ndarray, pixel: np.ndarray, sigma: float, flow: float) -> None:
    add_gaussian_spot(image, pixel, sigma, 14 * flow * SPECIES_RGB[0])


def locate_gas_puff(outline: np.ndarray, toroidal: float, poloidal: float) -> np.ndarray:
    """The point (x, y, z) where gas from a valve at these angles meets the boundary."""
    offsets = outline - outline.mean(axis=0)
    r, z = outline[np.abs(np.arctan2(offsets[:, 1], offsets[:, 0]) - poloidal).argmin()]
    return np.array([r * np.cos(toroidal), r * np.sin(toroidal), z])


@functools.lru_cache
def compute_window_glints(wall: WallTexture, conditions: ShotConditions) -> np.ndarray:
    """For each ray, the light of the windows, whose colour is WINDOW_RGB."""
    return np.einsum('w,wn->n', 5 * conditions.window_glints.astype(np.float32), wall.windows)


def add_flashes(image: np.ndarray, conditions: ShotConditions, time_s: float) -> None:
    rows, columns = image.shape[:2]
    for x, y, radius, intensity in conditions.compute_flashes(time_s):
        image *= np.float32(1 + 0.08 * intensity)
        pixel = np.array([x * columns, y * rows])
        add_gaussian_spot(image, pixel, radius * columns, 2 * intensity * WINDOW_RGB)


def expose_frame(
    image: np.ndarray,
    vignetting: np.ndarray,
    current_fraction: float,
    camera: Camera,
    conditions: ShotConditions,
    time_s: float,
    noise: np.ndarray,
) -> np.ndarray:
    """The raw frame of an RGB `image` of radiance, which is overwritten.

    `noise` is as for `digitise_signal`.
    """
    gain = conditions.compute_brightness(time_s) * current_fraction**0.5
    image *= vignetting * np.float32(gain * conditions.exposure_ms * _FULL_WELLS_PER_MS)
    image = cv2.GaussianBlur(image, (0, 0), conditions.blur * image.shape[1])
    image = cv2.add(image, tuple(conditions.glare * np.array(cv2.mean(image))))
    light = project_onto_sensor(image, camera, conditions.compute_drift(time_s))
    return digitise_signal(light, camera, conditions.black_level, noise)
