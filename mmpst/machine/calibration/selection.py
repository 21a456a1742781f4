"""Chooses the frames that a calibration uses."""

from collections.abc import Sequence

import numpy as np

from mmpst.machine.calibration.scene import LabelledFrame
from mmpst.plasma.outline import resample_outline

MAX_FRAME_COUNT = 32
_MAX_SATURATED_FRACTION = 0.25
_MIN_RELATIVE_CONTRAST = 0.2
_MIN_CONTRAST = 1e-3


def select_frames(frames: Sequence[LabelledFrame]) -> list[LabelledFrame]:
    """Drops dark and overexposed frames, and puts first those that differ most in shape."""
    contrasts = np.array([np.ptp(np.quantile(frame.image, [0.02, 0.98])) for frame in frames])
    threshold = max(_MIN_RELATIVE_CONTRAST * np.median(contrasts), _MIN_CONTRAST) if frames else 0
    usable = [
        frame
        for frame, contrast in zip(frames, contrasts, strict=True)
        if contrast > threshold and frame.saturated_mask.mean() < _MAX_SATURATED_FRACTION
    ]
    if not usable:
        return []
    shapes = np.array([resample_outline(frame.boundary.outline, 16).ravel() for frame in usable])
    separations = np.linalg.norm(shapes[:, None] - shapes, axis=-1)
    # Greedy k-medoids. The most distant frames instead would favour outliers, such as bad labels.
    nearest = np.full(len(usable), separations.max())
    order: list[int] = []
    for _ in range(min(MAX_FRAME_COUNT, len(usable))):
        totals = np.square(np.minimum(separations, nearest)).sum(axis=1)
        totals[order] = np.inf
        order.append(int(totals.argmin()))
        nearest = np.minimum(nearest, separations[order[-1]])
    return [usable[index] for index in order]
