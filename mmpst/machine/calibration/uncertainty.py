"""How well the frames determine the camera's parameters, and the limbs."""

import numpy as np

from mmpst.machine.calibration.parameters import Parameter
from mmpst.machine.calibration.refinement import Estimate
from mmpst.machine.calibration.scene import Scene
from mmpst.machine.calibration.steps import MODEL_ERROR_FACTOR
from mmpst.machine.limbs import compute_limb_points, project_visible_points, subdivide_outline
from mmpst.plasma.outline import compute_cross_product

# The error of the shell's fitted offset that is allowed for, in minor radii.
_OFFSET_ERROR = 0.01
# Outlines that are built from six numbers share errors, which the fit cannot see.
_SIX_NUMBER_ERROR_FACTOR = 2.0


def get_label_error_factor(scene: Scene) -> float:
    return 1.0 if scene.has_outlines else _SIX_NUMBER_ERROR_FACTOR


def estimate_covariance(scene: Scene, estimate: Estimate) -> np.ndarray:
    """The camera parameters' covariance: the fit's formal one, plus a linearised jackknife.

    The jackknife includes errors that are common to a shot, such as a shift of the camera.
    """
    equations = estimate.equations
    assert equations is not None
    is_free = np.ones(len(equations.prior_precision), bool)
    is_free[: len(Parameter)] = estimate.space.is_free
    hessians = equations.hessians[:, is_free][:, :, is_free]
    gradients = equations.gradients[:, is_free]
    gradients = gradients - gradients.mean(axis=0)
    total = hessians.sum(axis=0) + np.diag(equations.prior_precision[is_free])
    groups = scene.group_indices[: len(hessians)]
    shifts = np.array(
        [
            np.linalg.solve(total - hessians[mask].sum(axis=0), gradients[mask].sum(axis=0))
            for mask in groups == np.unique(groups)[:, None]
        ]
    )
    jackknife = shifts.T @ shifts * (len(shifts) - 1) / len(shifts)
    covariance = MODEL_ERROR_FACTOR**2 * (np.linalg.inv(total) + jackknife)
    # The shell's offset is the first parameter after the camera's free ones.
    count = int(estimate.space.is_free.sum())
    bias = _OFFSET_ERROR * np.linalg.solve(total[:count, :count], total[:count, count])
    result = np.zeros((len(Parameter), len(Parameter)))
    free = np.ix_(estimate.space.is_free, estimate.space.is_free)
    result[free] = covariance[:count, :count] + np.outer(bias, bias)
    return result * get_label_error_factor(scene) ** 2


def estimate_limb_uncertainty(scene: Scene, estimate: Estimate, covariance: np.ndarray) -> float:
    """The standard error across the visible limbs, averaged along them, in image widths.

    It is NaN if no limb is visible.
    """
    view, size = estimate.view, scene.image_size
    points = np.array(
        [compute_limb_points(subdivide_outline(o), view.pose) for o in scene.outlines]
    )
    pixels = project_visible_points(points, view, scene.get_occluder(estimate.column_radius), size)
    tangents = np.roll(pixels, -1, axis=-2) - pixels
    is_visible = np.isfinite(tangents).all(axis=-1)
    tangents = tangents[is_visible]
    if not tangents.any():
        return np.nan
    # A limb is an envelope, so to first order it moves across itself as its fixed points do.
    flows = estimate.compute_flows(points[is_visible], size)
    swept_areas = compute_cross_product(tangents, flows)
    variances = np.einsum('pn,pq,qn->n', swept_areas, covariance, swept_areas)
    return float(np.sqrt(variances.clip(0)).sum() / np.hypot(*tangents.T).sum() / size[0])


def find_undetermined_parameters(estimate: Estimate, sigmas: np.ndarray) -> list[Parameter]:
    """Those whose standard error exceeds about 1% of the image, if the others were exact."""
    r, focal_length = estimate.values[[Parameter.R, Parameter.FOCAL_LENGTH]]
    limits = [0.02 * r, 0.02 * r, 1, 1, 1, 0.02 * focal_length, 0.01, 0.01, 0.03, 0.03, 0.01 * r]
    return [parameter for parameter in Parameter if sigmas[parameter] > limits[parameter]]
