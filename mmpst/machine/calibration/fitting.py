"""The stages of a calibration, and the checks that decide whether it succeeded."""

import math
from dataclasses import replace

import msgspec
import numpy as np
import shapely

from mmpst.machine.calibration.alternatives import (
    choose_lens_model,
    invert_vertically,
    vary_distance,
)
from mmpst.machine.calibration.filters import HighPass
from mmpst.machine.calibration.parameters import (
    Constraints,
    Parameter,
    ParameterSpace,
)
from mmpst.machine.calibration.refinement import Estimate, Refiner, Resolution
from mmpst.machine.calibration.scene import Scene
from mmpst.machine.calibration.search import search_cameras
from mmpst.machine.calibration.uncertainty import (
    estimate_covariance,
    estimate_limb_uncertainty,
    find_undetermined_parameters,
    get_label_error_factor,
)
from mmpst.machine.description import CalibrationReport, Machine
from mmpst.machine.limbs import measure_limb_errors
from mmpst.machine.view import View

MIN_FRAME_COUNT = 6
MIN_EXPLAINED_FRACTION = 0.5
# A candidate that explains less is too far from MIN_EXPLAINED_FRACTION to be worth refining.
_MIN_CANDIDATE_EXPLAINED_FRACTION = 0.3
MAX_LIMB_UNCERTAINTY = 0.005
MAX_CALCAM_DISTANCE = 0.02
_COARSE = Resolution(
    frame_count=8,
    ray_count=3000,
    pixel_count=1400,
    cells_per_minor_radius=16,
    high_pass=HighPass(sigma=2.5, fraction=0.9),
)
_MEDIUM = replace(_COARSE, frame_count=20)
_ALL_COARSE = replace(_COARSE, frame_count=32)
# Smooth light widens the range of convergence, but biases the result. This keeps only the edges.
_FINE = Resolution(
    frame_count=32,
    ray_count=10000,
    pixel_count=4500,
    cells_per_minor_radius=28,
    high_pass=HighPass(sigma=1.2, fraction=1.0),
)
_EDGES = replace(_FINE, frame_count=20, ray_count=6000, pixel_count=2700, cells_per_minor_radius=22)
_CANDIDATE_COUNT, _FINE_STEP_COUNT = 6, 13
# Two solutions are distinct if their limbs differ by this many image widths.
_DISTINCT_LIMB_DISTANCE = 0.015
# The best solution must beat a distinct one by this many standard errors, and by this cost.
_MIN_MARGIN_SIGMAS, _MIN_COST_MARGIN = 2.0, 0.015
# Below this margin at the medium resolution, finalists are compared again at _EDGES.
_DECISIVE_COST_MARGIN = 0.08
# The coarse fit follows smooth light, and the fine one edges. An exact light model would give both
# the same limbs, so their distance measures errors that all frames share.
_MODEL_ERROR_PER_LIMB_SHIFT = 0.5


def fit_machine(scene: Scene, constraints: Constraints) -> Machine:
    """Finds the camera with no initial guess. `calibration.failures` says if it is unreliable.

    The first stage that fails a check is the last.
    """
    coarse = Refiner(scene, _COARSE)
    candidates = _find_candidates(scene, constraints, coarse)
    finalists = candidates[:1]
    if candidates[0].explained_fraction >= _MIN_CANDIDATE_EXPLAINED_FRACTION:
        finalists = _refine_finalists(scene, candidates, coarse)
    best, failures = finalists[0], _check_explained_fraction(finalists[0])
    if not failures:
        best, failures = _choose_winner(scene, finalists)
    # The fine fit's explained fraction would depend on the sensor's noise.
    explained_fraction, model_error = best.explained_fraction, 0.0
    if not failures:
        coarse_view, best = best.view, _refine_winner(scene, constraints, best)
        limb_shift = _measure_distance(scene, best, coarse_view, scene.outlines[:6])
        model_error = _MODEL_ERROR_PER_LIMB_SHIFT * limb_shift
    covariance = estimate_covariance(scene, best)
    limb_uncertainty = estimate_limb_uncertainty(scene, best, covariance)
    limb_uncertainty = math.hypot(limb_uncertainty, model_error)
    failures = failures or _check_limbs(scene, limb_uncertainty)
    sigmas = np.sqrt(covariance.diagonal())
    undetermined = [
        parameter.name.lower() for parameter in find_undetermined_parameters(best, sigmas)
    ]
    sigmas[Parameter.FOCAL_LENGTH : Parameter.K1] *= scene.image_size[0] / scene.frame_size[0]
    report = CalibrationReport(
        source='frames',
        failures=tuple(failures),
        image_size=scene.frame_size,
        frame_count=len(scene.frames),
        explained_fraction=explained_fraction,
        limb_uncertainty=None if math.isnan(limb_uncertainty) else limb_uncertainty,
        uncertainties={
            p.name.lower(): float(sigmas[p]) for p in Parameter if best.space.is_free[p]
        },
        # An axisymmetric scene is also symmetric under a reflection.
        undetermined=(*undetermined, 'toroidal_deg', 'mirrored'),
        has_wall=scene.wall is not None,
        has_outlines=scene.has_outlines,
    )
    return _build_machine(scene, best, report)


def check_view(scene: Scene, view: View) -> Machine:
    """Keeps a Calcam `view` unchanged, and reports how well it agrees with the frames."""
    cropped = scene.crop_view(view)
    space = ParameterSpace.from_scene(scene, Constraints(), view.lens.model).fix_view(cropped)
    estimate = Estimate(space, space.prior_mean)
    estimate = Refiner(scene, _MEDIUM).refine_estimate(estimate, 6)
    failures = _check_explained_fraction(estimate)
    fitted = fit_machine(scene, Constraints())
    assert fitted.calibration is not None
    distance = None
    if not fitted.calibration.failures:
        distance = _measure_distance(
            scene, estimate, scene.crop_view(fitted.camera), scene.outlines
        )
        if distance > MAX_CALCAM_DISTANCE:
            failures.append(
                f"its limbs are {distance:.1%} of the image's width from those that the frames "
                f'give, and the limit is {MAX_CALCAM_DISTANCE:.0%}'
            )
    report = CalibrationReport(
        source='calcam',
        failures=tuple(failures),
        image_size=scene.frame_size,
        frame_count=len(scene.frames),
        explained_fraction=estimate.explained_fraction,
        limb_uncertainty=distance,
        has_wall=scene.wall is not None,
        has_outlines=scene.has_outlines,
    )
    return msgspec.structs.replace(_build_machine(scene, estimate, report), camera=view)


def _find_candidates(scene: Scene, constraints: Constraints, coarse: Refiner) -> list[Estimate]:
    """In ascending order of their cost."""
    # The fisheye model with free coefficients also covers pinhole lenses.
    space = ParameterSpace.from_scene(scene, constraints, constraints.lens_model or 'fisheye')
    cameras = search_cameras(scene, space, _CANDIDATE_COUNT)
    estimates = [coarse.refine_estimate(Estimate(space, values), 5, 0.03) for values in cameras]
    return sorted(estimates, key=lambda estimate: estimate.cost)


def _refine_finalists(scene: Scene, candidates: list[Estimate], coarse: Refiner) -> list[Estimate]:
    """The best solution, its upside-down version and its rival, in ascending order of cost."""
    # The cost is nearly flat along the camera's distance, and has local minima there.
    moved = [coarse.refine_estimate(e, 6, 0.03) for e in vary_distance(scene, candidates[0])]
    best, rival = _rank_estimates(scene, candidates + moved)
    finalists = [best, invert_vertically(scene, best), *([rival] if rival else [])]
    medium = Refiner(scene, _MEDIUM)
    # The arcs that suit another camera would count against a finalist.
    refined = [medium.refine_estimate(replace(e, profiles=None), 10, 0.02) for e in finalists]
    return sorted(refined, key=lambda estimate: estimate.cost)


def _choose_winner(scene: Scene, finalists: list[Estimate]) -> tuple[Estimate, list[str]]:
    """One of the sorted `finalists`, and a failure if a distinct one fits as well."""
    best = finalists[0]
    contenders = [e for e in finalists if not _has_margin(scene, best, e, _DECISIVE_COST_MARGIN)]
    if _rank_estimates(scene, contenders)[1] is None:
        return best, []
    # Errors of the smooth light can outweigh a small margin, so the edges decide.
    refiner = Refiner(scene, _EDGES)
    refined = [refiner.refine_estimate(_widen_priors(estimate), 8) for estimate in contenders]
    winner = contenders[np.argmin([estimate.cost for estimate in refined])]
    return winner, _check_margin(scene, *_rank_estimates(scene, refined))


def _widen_priors(estimate: Estimate) -> Estimate:
    return replace(estimate, space=estimate.space.widen_principal_point_prior())


def _refine_winner(scene: Scene, constraints: Constraints, winner: Estimate) -> Estimate:
    if constraints.lens_model is None:
        winner = choose_lens_model(scene, constraints, winner)
    if not scene.has_outlines:
        # The arcs of the remaining frames would start outside the fine range of convergence.
        winner = Refiner(scene, _ALL_COARSE).refine_estimate(winner, 4)
    # There is no tolerance: along a valley of the cost, steps are short long before its minimum.
    return Refiner(scene, _FINE).refine_estimate(_widen_priors(winner), _FINE_STEP_COUNT)


def _rank_estimates(scene: Scene, estimates: list[Estimate]) -> tuple[Estimate, Estimate | None]:
    """The best estimate, and its rival: the best that is distinct from it."""
    best, *others = sorted(estimates, key=lambda estimate: estimate.cost)
    # Raised outlines tell an upside-down camera from an upright one, even if the labels do not.
    probes = scene.outlines[:3] + np.array([0, 0.3 * scene.minor_radius])
    for other in others:
        if _measure_distance(scene, best, other.view, probes) > _DISTINCT_LIMB_DISTANCE:
            return best, other
    return best, None


def _measure_distance(scene: Scene, estimate: Estimate, view: View, outlines: np.ndarray) -> float:
    """The mean distance between limbs in image widths; 1 if neither camera sees any."""
    occluder = scene.get_occluder(estimate.column_radius)
    errors = measure_limb_errors(outlines, view, estimate.view, occluder, scene.image_size)
    return 1.0 if np.isnan(errors).all() else float(np.nanmean(errors))


def _has_margin(scene: Scene, best: Estimate, other: Estimate, min_margin: float) -> bool:
    """Whether the cost of `best` is significantly lower, and by at least `min_margin`."""
    assert best.frame_costs is not None and other.frame_costs is not None
    differences = other.frame_costs - best.frame_costs
    groups = scene.group_indices[: len(differences)]
    margins = np.array([differences[groups == group].mean() for group in np.unique(groups)])
    standard_error = margins.std(ddof=1) / math.sqrt(len(margins))
    return bool(margins.mean() > max(_MIN_MARGIN_SIGMAS * standard_error, min_margin))


def _check_margin(scene: Scene, best: Estimate, rival: Estimate | None) -> list[str]:
    if rival is None or _has_margin(scene, best, rival, _MIN_COST_MARGIN):
        return []
    first, second = (
        f'r {pose.r:.2f} m, z {pose.z:.2f} m, roll_deg {pose.roll_deg:.0f}'
        for pose in (best.view.pose, rival.view.pose)
    )
    return [
        f'two cameras fit equally well, one at {first} and one at {second} (for an upright image, '
        'set `known` to roll_deg=-45:45)'
    ]


def _check_explained_fraction(estimate: Estimate) -> list[str]:
    if estimate.explained_fraction >= MIN_EXPLAINED_FRACTION:
        return []
    return [
        f"the labelled plasmas explain {estimate.explained_fraction:z.0%} of the frames' "
        f'structure, and {MIN_EXPLAINED_FRACTION:.0%} is required'
    ]


def _check_limbs(scene: Scene, limb_uncertainty: float) -> list[str]:
    if math.isnan(limb_uncertainty):
        return ['no limb is inside the image']
    limit = MAX_LIMB_UNCERTAINTY * get_label_error_factor(scene)
    if limb_uncertainty <= limit:
        return []
    return [
        f"the limbs are uncertain by {limb_uncertainty:.2%} of the image's width, "
        f'and the limit is {limit:.2%}'
    ]


def _build_machine(scene: Scene, estimate: Estimate, report: CalibrationReport) -> Machine:
    limiter, occluder = scene.wall, None
    if limiter is None:
        envelope = shapely.MultiPoint(scene.outlines.reshape(-1, 2)).convex_hull
        limiter = np.array(envelope.simplify(1e-3 * scene.minor_radius).exterior.coords)[:0:-1]
        occluder = scene.get_occluder(estimate.column_radius, estimate.view.pose.r)
    machine = Machine.from_arrays(limiter, scene.uncrop_view(estimate.view), occluder)
    return msgspec.structs.replace(machine, calibration=report)
