"""Compares recorded frames with a wall reference: has the camera moved, or the window changed?"""

import math
from typing import NamedTuple

import numpy as np

from mmpst.errors import InputError
from mmpst.realtime.motion.alignment import WallModel, measure_displacement, warp_plane
from mmpst.realtime.motion.appearance import measure_appearance
from mmpst.realtime.motion.texture import compute_textures, get_grid_size
from mmpst.realtime.motion.tracker import compute_limit_ratio

_MAX_FRAMES, _BORDER = 256, 3
_FINAL_STEP_PX = 0.05
# The RMS displacement of the walls that counts as a motion; drift between shots is under half.
_MIN_DISPLACEMENT_PX = 0.8
# In units of the spread between training frames. The median of three shots varies by about 0.5.
_MAX_STATISTIC_CHANGE, _MAX_SHADING_CHANGE = 1.75, 0.7
# A few training shots understate the spread of these logarithms.
_MIN_STATISTIC_SPREAD, _MIN_SHADING_SPREAD = 0.15, 0.02


class CameraMotion(NamedTuple):
    horizontal: float
    """The turn towards the right of the image, as a fraction of the frame's width."""
    vertical: float
    """The turn towards the top of the image, as a fraction of the frame's width."""
    roll_deg: float
    """Clockwise in the image."""
    zoom: float
    """The relative change in magnification."""
    lift_m: float | None
    """None if the reference was made without a calibrated machine."""

    def __str__(self) -> str:
        lift = '' if self.lift_m is None else f', lift {100 * self.lift_m:+.1f} cm'
        return (
            f'horizontal {self.horizontal:+.1%} and vertical {self.vertical:+.1%} of the width, '
            f'roll {self.roll_deg:+.1f} degrees, zoom {self.zoom:+.1%}{lift}'
        )


class ViewChange(NamedTuple):
    motion: CameraMotion | None
    """None if the walls are not recognised. The window's values then say little."""
    has_camera_moved: bool
    """By more than the usual drift; also True if the walls are not recognised."""
    is_motion_tolerated: bool
    """Whether the motion is within the limits of the bundle's `camera_moved` check."""
    brightness_ratio: float
    """Per exposure. The plasma's own brightness changes it too."""
    wall_contrast_ratio: float
    """Haze and defocus lower it."""
    shading_change: float
    """The RMS relative change of the fine pattern of brightness, as from deposits on the window."""
    has_window_changed: bool
    """Whether one of the last three is beyond the variation between the training frames."""

    def __str__(self) -> str:
        if self.motion is None:
            return 'The walls are not recognised: the camera has moved far, or the view is another.'
        return (
            f'The camera has {"moved" if self.has_camera_moved else "not moved"}: {self.motion}.\n'
            f'The window has {"changed" if self.has_window_changed else "not changed measurably"}: '
            f'brightness {self.brightness_ratio:.2f} times, wall contrast '
            f'{self.wall_contrast_ratio:.2f} times, shading {self.shading_change:.1%}.'
        )


def measure_view_change(
    model: WallModel, inputs: np.ndarray, exposure_ms: np.ndarray
) -> ViewChange:
    """Compares frames of one camera pose with a bundle's `wall_model`.

    Args:
        inputs: Network inputs (N, 3T, size, size) of frames with a plasma, best of several shots.
        exposure_ms: For each of them; 1 where the model ignores the exposure.
    """
    reference, step = model.reference, -(-len(inputs) // _MAX_FRAMES)
    if not step or get_grid_size(inputs.shape[-1]) != len(reference.template):
        raise InputError(
            f'`inputs` has the shape {inputs.shape}; pass one or more frames that are reduced '
            'to the size of the model.'
        )
    images, contrast = inputs[::step, -3:], float(reference.contrast)
    texture = compute_textures(images, contrast).mean(axis=0).ravel()
    texture /= np.linalg.norm(texture) + np.float32(1e-12)
    start = model.search_motion(texture).motion
    _, vector, correlation = model.refine_motion(texture, start, _FINAL_STEP_PX)
    if not (is_recognised := correlation >= reference.correlation_thresholds[1]):
        vector = np.zeros_like(vector)

    interior = np.pad(np.ones_like(reference.template)[_BORDER:-_BORDER, _BORDER:-_BORDER], _BORDER)
    template, median_shading, shading_spread, coverage = (
        warp_plane(plane, reference.flows, vector)
        for plane in (reference.template, *reference.shading, interior)
    )
    # Interpolation and the edges of the image lower the template's norm.
    template /= np.linalg.norm(template)
    statistics, shadings = measure_appearance(images, exposure_ms[::step], template, contrast)
    medians, spreads = reference.appearance
    changes = np.median(statistics, axis=0) - medians
    # Where the plasma's light varies least, the window shows best.
    weights = coverage / np.maximum(shading_spread, _MIN_SHADING_SPREAD) ** 2
    weighted_squares = weights * (np.median(shadings, axis=0) - median_shading) ** 2
    has_window_changed = weighted_squares.sum() > _MAX_SHADING_CHANGE**2 * coverage.sum() or np.any(
        np.abs(changes) > _MAX_STATISTIC_CHANGE * np.maximum(spreads, _MIN_STATISTIC_SPREAD)
    )
    excess = compute_limit_ratio(vector, reference.limits, 0.0)
    horizontal, vertical, roll, zoom, lift_m, *_ = vector.tolist()
    motion = CameraMotion(
        horizontal, vertical, math.degrees(roll), zoom, lift_m if reference.has_lift else None
    )
    has_moved = measure_displacement(vector, model.metric) > _MIN_DISPLACEMENT_PX or excess > 1
    brightness_ratio, wall_contrast_ratio = np.exp(changes).tolist()
    return ViewChange(
        motion if is_recognised else None,
        bool(has_moved or not is_recognised),
        bool(is_recognised and excess <= 1),
        brightness_ratio,
        wall_contrast_ratio,
        math.sqrt(weighted_squares.sum() / weights.sum()),
        bool(has_window_changed),
    )
