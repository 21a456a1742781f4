"""Fits the camera and the light model to the frames by robust Gauss-Newton steps.

The brightness of each basis field is solved by non-negative least squares for each frame, and
eliminated from the step (variable projection).
"""

import math
from dataclasses import dataclass, replace

import numba
import numpy as np
from scipy import sparse

from mmpst.machine.calibration.filters import HighPass, ImageFilters
from mmpst.machine.calibration.light import LightModel
from mmpst.machine.calibration.parameters import Parameter, ParameterSpace
from mmpst.machine.calibration.residuals import Targets, Weighting, sample_image
from mmpst.machine.calibration.scene import Scene
from mmpst.machine.calibration.steps import (
    NormalEquations,
    project_out_basis,
    solve_nonnegative,
    solve_step,
)
from mmpst.machine.lens import ImageSize
from mmpst.machine.limbs import compute_limb_points, project_visible_points
from mmpst.machine.rays import compute_path_lengths, trace_rays
from mmpst.machine.view import View

# Residuals are correlated: this many count as one against the priors.
_CORRELATED_PIXEL_COUNT = 12.0
# One step may move the limbs by this many fitted pixels, move the camera by this many minor radii,
# and change the focal length by this fraction.
_MAX_LIMB_STEP_PX, _MAX_POSITION_STEP, _MAX_ZOOM_STEP = 2.0, 0.3, 0.15
# The parameters that change which light a direction sees, and their finite-difference steps in
# minor radii. All others only move the image.
_SCENE_STEPS = {Parameter.R: 0.08, Parameter.Z: 0.08, Parameter.COLUMN_RADIUS: 0.02}
_FLOW_STEP, _LOG_BLUR_STEP = 1e-4, 0.05
# Reweighting makes the steps too short along the cost's valleys. Nesterov's momentum corrects it.
_MOMENTUM = 0.85
_GOLDEN_RATIO = (1 + 5**0.5) / 2


@dataclass(frozen=True)
class Resolution:
    frame_count: int
    ray_count: int
    pixel_count: int
    """Rays are filtered down to this many pixels, on which the fit runs."""
    cells_per_minor_radius: int
    high_pass: HighPass


@dataclass(frozen=True)
class Estimate:
    """A camera's parameters. A refinement fills the other fields."""

    space: ParameterSpace
    values: np.ndarray
    profiles: np.ndarray | None = None
    """(frames, profile parameters)."""
    frame_costs: np.ndarray | None = None
    """Each frame's robust loss: the logarithm of its unexplained fraction of variance."""
    equations: NormalEquations | None = None

    @property
    def view(self) -> View:
        return self.space.build_view(self.values)

    @property
    def column_radius(self) -> float:
        return float(self.values[Parameter.COLUMN_RADIUS])

    @property
    def cost(self) -> float:
        assert self.frame_costs is not None
        return float(self.frame_costs.mean())

    @property
    def explained_fraction(self) -> float:
        return 1 - math.exp(self.cost)

    def compute_flows(self, points: np.ndarray, image_size: ImageSize) -> np.ndarray:
        """(parameters, n, 2): the derivatives of the pixels of world `points` (n, 3)."""
        views = map(self.space.build_view, self.values + _FLOW_STEP * np.eye(len(Parameter)))
        moved = np.array([view.project_points(points, image_size) for view in views])
        return np.nan_to_num(moved - self.view.project_points(points, image_size)) / _FLOW_STEP


@dataclass(frozen=True)
class _Tracing:
    """The rays of one camera."""

    path_lengths: sparse.csr_array
    wall_images: np.ndarray
    """Basis images of the light that the wall reflects: the central column, and the rest."""

    def render_frames(self, fits: list[_FrameFit]) -> np.ndarray:
        plasma = self.path_lengths @ np.column_stack([fit.emissivity for fit in fits])
        return plasma.T + np.array([fit.wall_amplitudes for fit in fits]) @ self.wall_images


@dataclass(frozen=True)
class _FrameFit:
    """The light model's best fit to one frame. Images are in the units of the targets."""

    active_basis: np.ndarray
    residuals: np.ndarray
    emissivity: np.ndarray
    wall_amplitudes: np.ndarray
    blur_px: float
    shell_jacobians: np.ndarray
    """Not yet high-passed or scaled."""


@numba.njit(cache=True, nogil=True, fastmath=True)
def _integrate_sparse_fields(
    fields: np.ndarray, lengths: np.ndarray, rays: np.ndarray, starts: np.ndarray, ray_count: int
) -> np.ndarray:
    images = np.zeros((len(fields), ray_count), np.float32)
    for index in range(len(fields)):
        image = images[index]
        for cell in range(fields.shape[1]):
            value = fields[index, cell]
            if value != 0:
                for entry in range(np.uint64(starts[cell]), np.uint64(starts[cell + 1])):
                    image[np.uint32(rays[entry])] += value * lengths[entry]
    return images


def _integrate_fields(fields: np.ndarray, matrix: sparse.csc_array) -> np.ndarray:
    """`fields @ matrix.T`, but skipping the zeros that make up most of each field."""
    return _integrate_sparse_fields(
        fields, matrix.data, matrix.indices, matrix.indptr, matrix.shape[0]
    )


def _list_positions(size: ImageSize, jitter: bool) -> np.ndarray:
    """A grid (rows, columns, 2) from 0 to 1. Jitter keeps an edge from aliasing coherently."""
    grid = np.moveaxis(np.indices(size[::-1])[::-1], 0, -1)
    offsets = (grid[..., ::-1] * _GOLDEN_RATIO + 0.5) % 1 if jitter else 0.5
    return (grid + offsets) / size


class Refiner:
    """One scene at one resolution."""

    def __init__(self, scene: Scene, resolution: Resolution) -> None:
        self._scene, frames = scene, scene.frames[: resolution.frame_count]
        self._grid = scene.build_grid(resolution.cells_per_minor_radius)
        self._light = LightModel(scene, self._grid, len(frames))
        ray_size = scene.scale_image_size(resolution.ray_count)
        fit_size = scene.scale_image_size(resolution.pixel_count)
        self._filters = ImageFilters(ray_size, fit_size, resolution.high_pass)
        positions = _list_positions(ray_size, jitter=True)
        self._ray_pixels = positions.reshape(-1, 2) * scene.image_size - 0.5
        self._fit_pixels = _list_positions(fit_size, False).reshape(-1, 2) * scene.image_size - 0.5
        self._fit_scale = np.divide(fit_size, scene.image_size)
        self._fit_width = fit_size[0]
        self._targets = Targets(
            np.array([sample_image(frame.image, positions) for frame in frames]),
            np.array([sample_image(frame.saturated_mask, positions) for frame in frames]),
            self._filters,
        )

    def refine_estimate(
        self, estimate: Estimate, step_count: int, tolerance_px: float = 0
    ) -> Estimate:
        """Takes up to `step_count` steps, and stops once the limbs move under `tolerance_px`."""
        profiles = np.tile(self._light.priors.mean, (len(self._targets.images), 1))
        if estimate.profiles is not None:
            profiles[:] = estimate.profiles.mean(axis=0)
            profiles[: len(estimate.profiles)] = estimate.profiles[: len(profiles)]
        weighting = self._targets.initial_weighting
        result = estimate = replace(estimate, profiles=profiles)
        for index in range(step_count):
            previous = result
            result, weighting, motion_px = self._take_step(estimate, weighting)
            if motion_px < tolerance_px:
                break
            momentum = _MOMENTUM * index / (index + 1)
            assert result.profiles is not None
            change = result.values - previous.values
            change[Parameter.ROLL_DEG] = math.remainder(change[Parameter.ROLL_DEG], 360)
            estimate = self._move_estimate(
                result, momentum * change, momentum * (result.profiles - previous.profiles)
            )
        return result

    def _take_step(
        self, estimate: Estimate, weighting: Weighting
    ) -> tuple[Estimate, Weighting, float]:
        """Also returns the limbs' root-mean-square motion in fitted pixels."""
        space, values, profiles = estimate.space, estimate.values, estimate.profiles
        assert profiles is not None
        tracing = self._trace_camera(space, values)
        fits = self._fit_frames(tracing, profiles, weighting)
        residuals = np.array([fit.residuals for fit in fits])
        costs, weighting = self._targets.compute_loss(residuals, weighting)
        limb_flows = self._compute_flows(estimate, self._find_limb_points(estimate))
        jacobians = self._compute_jacobians(estimate, tracing, fits, limb_flows)
        hessians, gradients = _build_normal_equations(fits, jacobians, weighting)
        step, profile_steps, equations = solve_step(
            hessians, gradients, space, values, self._light.priors, profiles
        )
        motions = np.einsum('p,pnk->nk', step, limb_flows)
        motion_px = math.sqrt(np.square(motions).sum() / max(len(motions), 1))
        position_step = np.abs(step[[Parameter.R, Parameter.Z]]).max() / self._scene.minor_radius
        zoom_step = abs(step[Parameter.FOCAL_LENGTH]) / values[Parameter.FOCAL_LENGTH]
        excess = max(
            motion_px / _MAX_LIMB_STEP_PX,
            position_step / _MAX_POSITION_STEP,
            zoom_step / _MAX_ZOOM_STEP,
            1,
        )
        estimate = replace(estimate, frame_costs=costs, equations=equations)
        return (
            self._move_estimate(estimate, step / excess, profile_steps / excess),
            weighting,
            motion_px,
        )

    def _move_estimate(
        self, estimate: Estimate, step: np.ndarray, profile_steps: np.ndarray
    ) -> Estimate:
        priors = self._light.priors
        profiles = np.clip(estimate.profiles + profile_steps, priors.lower, priors.upper)
        values = estimate.space.clip_to_bounds(estimate.values + step)
        return replace(estimate, values=values, profiles=profiles)

    def _trace_camera(self, space: ParameterSpace, values: np.ndarray) -> _Tracing:
        view = space.build_view(values)
        directions = view.unproject_pixels(self._ray_pixels, self._scene.image_size)
        occluder = self._scene.get_occluder(values[Parameter.COLUMN_RADIUS])
        rays = trace_rays(view.pose.position, directions, occluder)
        is_column = np.einsum('ij,ij->i', rays.normals[:, :2], rays.hit_points[:, :2]) > 0
        wall_images = np.array([is_column, ~is_column], np.float32)
        return _Tracing(compute_path_lengths(rays, self._grid), wall_images)

    def _fit_frames(
        self, tracing: _Tracing, profiles: np.ndarray, weighting: Weighting
    ) -> list[_FrameFit]:
        light, targets, matrix = self._light, self._targets, tracing.path_lengths.tocsc()
        common = np.vstack([_integrate_fields(light.common_fields, matrix), tracing.wall_images])
        fits = []
        for index, profile in enumerate(profiles):
            shell, derivatives, segments, glows = light.compute_fields(index, profile)
            fields = np.vstack([segments * shell, glows])
            blur_px = math.exp(profile[-1]) * self._fit_width
            reduce = self._filters.build_reducer(blur_px)
            images = reduce(np.vstack([_integrate_fields(fields, matrix), common]))
            basis = self._filters.apply_high_pass(images) * targets.scale[index]
            target = targets.images[index]
            amplitudes = solve_nonnegative(
                basis, target - weighting.wall_light[index], weighting.weights[index]
            )
            own, shared, wall = np.split(amplitudes, [len(fields), -len(tracing.wall_images)])
            derivatives *= own[: len(segments)] @ segments
            fits.append(
                _FrameFit(
                    active_basis=basis[amplitudes > 0],
                    residuals=target - amplitudes @ basis,
                    emissivity=own @ fields + shared @ light.common_fields,
                    wall_amplitudes=wall,
                    blur_px=blur_px,
                    shell_jacobians=reduce(_integrate_fields(derivatives, matrix)),
                )
            )
        return fits

    def _find_limb_points(self, estimate: Estimate) -> np.ndarray:
        """(n, 3) visible limb points of the first few frames."""
        scene, view = self._scene, estimate.view
        limbs = [compute_limb_points(outline, view.pose) for outline in scene.outlines[:4]]
        points = np.reshape(limbs, (-1, 3))
        occluder = scene.get_occluder(estimate.column_radius)
        pixels = project_visible_points(points, view, occluder, scene.image_size)
        return points[np.isfinite(pixels[:, 0])]

    def _compute_flows(self, estimate: Estimate, points: np.ndarray) -> np.ndarray:
        """In fitted pixels."""
        return estimate.compute_flows(points, self._scene.image_size) * self._fit_scale

    def _compute_jacobians(
        self, estimate: Estimate, tracing: _Tracing, fits: list[_FrameFit], limb_flows: np.ndarray
    ) -> np.ndarray:
        """(frames, parameters, pixels), for the camera's parameters and then the profile's."""
        space, values, view, filters = estimate.space, estimate.values, estimate.view, self._filters
        directions = view.unproject_pixels(self._fit_pixels, self._scene.image_size)
        flows = self._compute_flows(estimate, view.pose.position + directions).astype(np.float32)
        differences = []
        for parameter, size in _SCENE_STEPS.items():
            if space.is_free[parameter]:
                step = (
                    _compensate_step(space, parameter, limb_flows) * size * self._scene.minor_radius
                )
                # With a one-sided difference, sampling noise would correlate with the residuals'.
                ahead, behind = (self._trace_camera(space, values + s) for s in (step, -step))
                change = (ahead.render_frames(fits) - behind.render_frames(fits)) / 2
                differences.append((parameter, step.astype(np.float32), change))
        jacobians = []
        for index, (fit, image) in enumerate(zip(fits, tracing.render_frames(fits), strict=True)):
            across, down = filters.compute_gradients(image, fit.blur_px)
            camera = -(across * flows[..., 0] + down * flows[..., 1])
            camera[list(_SCENE_STEPS)] = 0
            reduce = filters.build_reducer(fit.blur_px)
            for parameter, step, change in differences:
                camera[parameter] = (reduce(change[index]) - step @ camera) / step[parameter]
            blurred = filters.build_reducer(fit.blur_px * math.exp(_LOG_BLUR_STEP))(image)
            blur = (blurred - reduce(image)) / np.float32(_LOG_BLUR_STEP)
            jacobians.append(np.vstack([camera, fit.shell_jacobians, blur]))
        return filters.apply_high_pass(np.array(jacobians)) * self._targets.scale[:, None]


def _compensate_step(
    space: ParameterSpace, parameter: Parameter, limb_flows: np.ndarray
) -> np.ndarray:
    """A unit step in `parameter`, with the change of angles and lens that moves the limbs least.

    The two nearly cancel. A finite difference along their sum keeps the small remainder, which is
    all that determines the position, from being lost in sampling noise.
    """
    is_warp = space.is_free
    is_warp[list(_SCENE_STEPS)] = False
    flows = limb_flows.reshape(len(Parameter), -1)
    damping = 0.01 * flows.shape[1] * (space.prior_sigma[is_warp] ** -2.0 + 1e-6) + 1e-9
    step = np.zeros(len(Parameter))
    step[parameter] = 1
    step[is_warp] = -np.linalg.solve(
        flows[is_warp] @ flows[is_warp].T + np.diag(damping), flows[is_warp] @ flows[parameter]
    )
    return step


def _build_normal_equations(
    fits: list[_FrameFit], jacobians: np.ndarray, weighting: Weighting
) -> tuple[np.ndarray, np.ndarray]:
    """Each frame's Hessian and gradient, with its active basis projected out of `jacobians`."""
    columns = [
        np.vstack([project_out_basis(jacobian, fit.active_basis, weights), fit.residuals])
        for fit, jacobian, weights in zip(fits, jacobians, weighting.weights, strict=True)
    ]
    whitened = weighting.whiten_images(np.array(columns)) * np.sqrt(weighting.weights)[:, None]
    whitened = whitened.astype(np.float64)
    products = whitened @ whitened.transpose(0, 2, 1) / _CORRELATED_PIXEL_COUNT
    return products[:, :-1, :-1], products[:, :-1, -1]
