"""Other cameras that give nearly the same image as an estimate, as starting points."""

import math
from dataclasses import replace

import numpy as np
from scipy import optimize

from mmpst.machine.calibration.parameters import (
    PINHOLE_AS_FISHEYE_K1,
    Constraints,
    Parameter,
    ParameterSpace,
)
from mmpst.machine.calibration.refinement import Estimate
from mmpst.machine.calibration.scene import Scene
from mmpst.machine.limbs import compute_limb_points, project_limbs
from mmpst.machine.view import list_pixel_centres

_MAX_PINHOLE_ANGLE_DEG = 65.0
# From the plasma's outboard edge, in minor radii.
_TRIAL_DISTANCES = np.array([0.05, 0.4, 1.0, 2.0])
# Limbs that move by more than this many image widths are outliers when the camera is moved.
_LIMB_TOLERANCE = 0.01
# At a wrong distance these drift to compensate, so they start again from their priors.
_RESET_PARAMETERS = [Parameter.Z, Parameter.PRINCIPAL_X, Parameter.PRINCIPAL_Y, Parameter.K2]


def vary_distance(scene: Scene, estimate: Estimate) -> list[Estimate]:
    """Cameras at other distances, each turned and zoomed to keep the limbs in their positions."""
    space, size, outlines = estimate.space, scene.image_size, scene.outlines[:3]
    occluder = scene.get_occluder(estimate.column_radius)
    limbs = np.array(
        [project_limbs(outline, estimate.view, occluder, size) for outline in outlines]
    )
    is_visible = np.isfinite(limbs).all(axis=-1)
    is_free = space.is_free
    is_free[[Parameter.R, Parameter.K1, Parameter.COLUMN_RADIUS, *_RESET_PARAMETERS]] = False

    def compute_residuals(free_values: np.ndarray, values: np.ndarray) -> np.ndarray:
        values[is_free] = free_values
        view = space.build_view(space.clip_to_bounds(values))
        points = np.array([compute_limb_points(outline, view.pose) for outline in outlines])
        offsets = (view.project_points(points[is_visible], size) - limbs[is_visible]) / size[0]
        return np.nan_to_num(offsets.ravel() / _LIMB_TOLERANCE, nan=3)

    radii = scene.plasma_box[1, 0] + _TRIAL_DISTANCES * scene.minor_radius
    alternatives = []
    for r in np.unique(radii.clip(space.lower[Parameter.R], space.upper[Parameter.R])):
        values = estimate.values.copy()
        values[_RESET_PARAMETERS] = space.prior_mean[_RESET_PARAMETERS]
        values[Parameter.R] = r
        if is_free.any() and is_visible.any():
            values[is_free] = optimize.least_squares(
                compute_residuals,
                values[is_free],
                loss='soft_l1',
                x_scale='jac',
                max_nfev=12,
                args=(values,),
            ).x
        alternatives.append(Estimate(space, space.clip_to_bounds(values)))
    return alternatives


def invert_vertically(scene: Scene, estimate: Estimate) -> Estimate:
    """The upside-down camera, which sees the same image of a vertically symmetric plasma."""
    values, space = estimate.values.copy(), estimate.space
    values[Parameter.Z] = 2 * scene.outlines[..., 1].mean() - values[Parameter.Z]
    values[[Parameter.YAW_DEG, Parameter.PITCH_DEG]] *= -1
    values[Parameter.ROLL_DEG] += 180
    return replace(estimate, values=space.clip_to_bounds(values))


def choose_lens_model(scene: Scene, constraints: Constraints, fisheye: Estimate) -> Estimate:
    """Converts a fisheye estimate that is nearer to a pinhole lens."""
    pixels = (list_pixel_centres((8, 8)) + 0.5) * np.divide(scene.image_size, 8) - 0.5
    directions = fisheye.view.lens.unproject_pixels(pixels, scene.image_size)
    is_narrow = np.all(directions[:, 2] > math.cos(math.radians(_MAX_PINHOLE_ANGLE_DEG)))
    if not is_narrow or fisheye.values[Parameter.K1] < PINHOLE_AS_FISHEYE_K1 / 2:
        return fisheye
    space = ParameterSpace.from_scene(scene, constraints, 'pinhole')
    values = fisheye.values.copy()

    def compute_offsets(distortion: np.ndarray) -> np.ndarray:
        values[[Parameter.K1, Parameter.K2]] = distortion
        projected = space.build_view(values).lens.project_directions(directions, scene.image_size)
        return np.nan_to_num(projected - pixels, nan=scene.image_size[0]).ravel()

    values[[Parameter.K1, Parameter.K2]] = optimize.least_squares(compute_offsets, [0.0, 0.0]).x
    return replace(fisheye, space=space, values=space.clip_to_bounds(values))
