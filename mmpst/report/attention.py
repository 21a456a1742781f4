"""Occlusion sensitivity maps. They need only the bundle, so they work for any backbone."""

import cv2
import numpy as np

from mmpst.realtime.backends import open_backend
from mmpst.realtime.bundle import Bundle
from mmpst.report.boundary_errors import average_pooled_values

_GRID_SIZE = 16


def compute_sensitivity_maps(bundle: Bundle, image: np.ndarray, exposure_ms: float) -> np.ndarray:
    """(scored values, 16, 16): the change in each when one region of `image` is blurred.

    The boundary, the topology and each X-point have one map: the mean over their values.
    """
    backend = open_backend(bundle, precision='fp32', batch=_GRID_SIZE)
    size = image.shape[-1]
    blurred = np.stack([cv2.GaussianBlur(plane, (0, 0), size / 12) for plane in image])
    pixel_centres = (np.arange(size) + 0.5) * _GRID_SIZE / size
    cell_centres = np.arange(_GRID_SIZE)[:, None] + 0.5
    gaussians = np.exp(-((pixel_centres - cell_centres) ** 2))

    def predict_values(images: np.ndarray) -> np.ndarray:
        stacks = np.tile(images, (1, bundle.card.reduction.stack, 1, 1))
        outputs = backend.infer(stacks, np.full((len(stacks), 1), exposure_ms))
        return outputs[:, bundle.layout.values]

    # One batch per grid row, with one image per grid column.
    rows = [
        predict_values(image + (blurred - image) * vertical[:, None] * gaussians[:, None, None])
        for vertical in gaussians
    ]
    maps = np.abs(np.array(rows) - predict_values(image[None])).transpose(2, 0, 1)
    return average_pooled_values(bundle.card.target_list, maps)
