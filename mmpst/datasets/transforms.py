"""The transforms of a dataset's pipeline. Batched augmentation is in ShapeDataPreprocessor."""

import numpy as np
import torch

from mmpst.datasets.cache import read_cached_frames
from mmpst.registry import TRANSFORMS
from mmpst.structures import ShapeDataSample

DEFAULT_PIPELINE = (dict(type='mmpst.LoadReducedFrames'), dict(type='mmpst.PackShapeInputs'))
_META_KEYS = ('exposure_ms', 'phase', 'shot_index', 'frame_index')


@TRANSFORMS.register_module()
class LoadReducedFrames:
    """Adds `img`, in mmcv's layout: (size, size, 3 * stack), with full scale at 1.

    Args:
        to_float32: Converts from float16, which transforms built on OpenCV do not accept.
    """

    def __init__(self, to_float32: bool = False) -> None:
        self.to_float32 = to_float32

    def __call__(self, results: dict) -> dict:
        image = results.pop('reduced_frames', None)  # A generated item has no cache entry.
        if image is None:
            image = read_cached_frames(results['cache_path'], results['stack_indices'])
        image = image.transpose(1, 2, 0)
        results['img'] = np.ascontiguousarray(image, np.float32) if self.to_float32 else image
        return results


@TRANSFORMS.register_module()
class PackShapeInputs:
    """Converts `img` to the (C, H, W) tensor `inputs`, and the rest to a ShapeDataSample."""

    def __call__(self, results: dict) -> dict:
        image = np.ascontiguousarray(results['img'].transpose(2, 0, 1))
        data_sample = ShapeDataSample(
            gt_values=torch.from_numpy(results['gt_values']),
            metainfo={key: results[key] for key in _META_KEYS},
        )
        return dict(inputs=torch.from_numpy(image), data_samples=data_sample)
