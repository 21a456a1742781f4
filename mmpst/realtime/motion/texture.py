"""The fine texture of a reduced frame. That of the walls is static, and the plasma's is not.

Bundles store a mean of these textures, so a change to the filters needs a new bundle format.
"""

import numba
import numpy as np

_TARGET_GRID_SIZE = 64
# The filters are invalid in this many pixels along each edge.
_BORDER = 2
_MIN_LEVEL = np.float32(1e-4)


def get_grid_size(image_size: int) -> int:
    """The side of the texture of a reduced frame, whose pixels are binned by an integer factor."""
    return image_size // max(round(image_size / _TARGET_GRID_SIZE), 1)


def allocate_planes(grid_size: int) -> np.ndarray:
    """The scratch memory of `compute_texture`."""
    return np.zeros((4, grid_size * grid_size), np.float32)


@numba.njit(cache=True, fastmath=True, nogil=True)
def _smooth_axis(source: np.ndarray, stride: int, out: np.ndarray) -> None:
    before, centre, after, result = source, source[stride:], source[2 * stride :], out[stride:]
    for index in range(len(after)):
        total = before[index] + after[index] + np.float32(2) * centre[index]
        result[index] = np.float32(0.25) * total


@numba.njit(cache=True, fastmath=True, nogil=True)
def _bin_image(image: np.ndarray, planes: np.ndarray) -> None:
    """Writes the binned sum of the colours to planes[0]."""
    grid_size = int(np.sqrt(planes.shape[1]) + 0.5)
    factor, grey = image.shape[1] // grid_size, planes[0]
    if factor == 1:
        red, green, blue = image[0].ravel(), image[1].ravel(), image[2].ravel()
        for index in range(len(grey)):
            grey[index] = red[index] + green[index] + blue[index]
    else:
        line = planes[1, : image.shape[1]]
        for i in range(grid_size):
            line[:] = 0
            for y in range(i * factor, (i + 1) * factor):
                for x in range(len(line)):
                    line[x] += image[0, y, x] + image[1, y, x] + image[2, y, x]
            row = grey[i * grid_size : (i + 1) * grid_size]
            row[:] = 0
            for offset in range(factor):
                columns = line[offset::factor]
                for j in range(grid_size):
                    row[j] += columns[j]


@numba.njit(cache=True, nogil=True)
def _smooth_twice(planes: np.ndarray) -> None:
    """Writes planes[0] after one binomial filter to planes[1], and after two to planes[2]."""
    grid_size = int(np.sqrt(planes.shape[1]) + 0.5)
    for index in range(2):
        _smooth_axis(planes[index], 1, planes[3])
        _smooth_axis(planes[3], grid_size, planes[index + 1])


@numba.njit(cache=True, fastmath=True, nogil=True, error_model='numpy')
def _compute_detail(image: np.ndarray, planes: np.ndarray, out: np.ndarray) -> None:
    """Writes a band-pass of the brightness, relative to its local mean, into the flat `out`."""
    _bin_image(image, planes)
    _smooth_twice(planes)
    grey, fine, coarse = planes[0], planes[1], planes[2]
    for index in range(len(out)):
        difference = grey[index] + np.float32(2) * fine[index] - np.float32(3) * coarse[index]
        out[index] = difference / (coarse[index] + _MIN_LEVEL)
    grid_size = int(np.sqrt(len(out)) + 0.5)
    for offset in range(_BORDER):
        for index in range(grid_size):
            out[offset * grid_size + index] = out[-1 - offset * grid_size - index] = 0
            out[index * grid_size + offset] = out[-1 - index * grid_size - offset] = 0


@numba.njit(cache=True, fastmath=True, nogil=True, error_model='numpy')
def compute_texture(
    image: np.ndarray, contrast: float, planes: np.ndarray, out: np.ndarray
) -> None:
    """Writes the detail of `image` into the flat array `out`, with a norm of 1.

    Where its local amplitude exceeds `contrast` it is suppressed, as at the plasma's bright edges.
    """
    _compute_detail(image, planes, out)
    squares, local_squares, floor = planes[0], planes[2], np.float32(contrast * contrast)
    for index in range(len(out)):
        squares[index] = out[index] * out[index]
    _smooth_twice(planes)
    for index in range(len(out)):
        out[index] /= floor + local_squares[index]
    energy = np.float32(1e-12)
    for index in range(len(out)):
        energy += out[index] * out[index]
    gain = np.float32(1) / np.sqrt(energy)
    for index in range(len(out)):
        out[index] *= gain


def compute_textures(images: np.ndarray, contrast: float) -> np.ndarray:
    """(N, G, G) for reduced frames (N, 3, size, size) of any floating-point type."""
    grid_size = get_grid_size(images.shape[-1])
    planes = allocate_planes(grid_size)
    textures = np.empty((len(images), grid_size, grid_size), np.float32)
    for image, texture in zip(images, textures, strict=True):
        compute_texture(np.ascontiguousarray(image, np.float32), contrast, planes, texture.ravel())
    return textures


def bin_brightness(image: np.ndarray) -> np.ndarray:
    """(G, G), unfiltered."""
    grid_size = get_grid_size(image.shape[-1])
    planes = allocate_planes(grid_size)
    _bin_image(np.ascontiguousarray(image, np.float32), planes)
    return planes[0].reshape(grid_size, grid_size)


def measure_relative_detail(image: np.ndarray) -> np.ndarray:
    """(G, G): the detail of `compute_texture`, with nothing suppressed."""
    grid_size = get_grid_size(image.shape[-1])
    detail = np.empty((grid_size, grid_size), np.float32)
    _compute_detail(
        np.ascontiguousarray(image, np.float32), allocate_planes(grid_size), detail.ravel()
    )
    return detail
