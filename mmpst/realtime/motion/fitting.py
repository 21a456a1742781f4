"""Computes a bundle's wall reference, at export."""

import logging
from collections.abc import Callable

import numpy as np
from scipy import ndimage

from mmpst.machine.description import Machine
from mmpst.plasma.card import DataCard
from mmpst.plasma.silent_errors import compute_error_bounds
from mmpst.plasma.targets import SHAPE_SLICE
from mmpst.realtime.graph import OutputLayout
from mmpst.realtime.motion.alignment import WallModel, warp_plane
from mmpst.realtime.motion.appearance import summarise_appearance
from mmpst.realtime.motion.flows import compute_flows
from mmpst.realtime.motion.reference import IMAGE_AXES, WallReference
from mmpst.realtime.motion.texture import (
    compute_textures,
    get_grid_size,
    measure_relative_detail,
)

type NetworkFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Maps float32 network inputs and their (N, 1) exposures to the rows of OutputLayout."""

_CONTRAST_FRAMES = 64
_MIN_CONTRAST = 3e-3
_NEIGHBOURHOOD_PX, _FINAL_STEP_PX = 2.0, 0.2
# The correlation of unrelated textures has a standard deviation of about 0.03.
_MIN_MEDIAN_CORRELATION, _MAX_RECOGNITION_THRESHOLD = 0.15, 0.12
_RECOGNITION_MARGIN, _SEARCH_MARGIN = 0.5, 0.7
# Each limit is at least this many standard deviations of a typical frame's estimate. The lift needs
# fewer, since it has no true drift and the tracker tests its significance.
_DRIFT_MARGIN, _LIFT_MARGIN = 4.5, 2.5
# By IMAGE_AXES: the range in which the network's tolerance is measured, and the limit's minimum.
_MAX_LIMITS, _MIN_LIMITS = (0.04, 0.04, 0.1, 0.04), (0.008, 0.008, 0.015, 0.01)
# Without the wall's depth a lift looks like a small turn, and no network tolerates both.
_MAX_TURN_WITHOUT_MACHINE = 0.01
_LIFT_LIMIT_M = 0.025
# A motion is tolerated if it changes no parameter by more than this RMS fraction of its bound.
_MAX_RELATIVE_CHANGE = 0.25
_TOLERANCE_FRAMES, _BISECTION_STEPS = 48, 4
logger = logging.getLogger(__name__)


def fit_wall_reference(
    card: DataCard,
    machine: Machine | None,
    training: tuple[np.ndarray, np.ndarray],
    validation: tuple[np.ndarray, np.ndarray],
    run_network: NetworkFunction,
) -> WallReference | None:
    """None if the frames show no static texture, or the model has seen no real frame.

    Args:
        card: Its reduction must be that of the frames and of `machine`.
        training: Network inputs of recorded frames, never warped ones, and their (N, 1) exposures.
        validation: The same for other shots.
    """
    if card.coverage == 'synthetic':
        return None
    # The checks see only the newest frame of a stack.
    images, validation_images = training[0][:, -3:], validation[0][:, -3:]
    sample = images[:: -(-len(images) // _CONTRAST_FRAMES)]
    detail = np.median([np.median(np.abs(measure_relative_detail(image))) for image in sample])
    contrast = max(float(detail), _MIN_CONTRAST)
    textures = compute_textures(images, contrast)
    template = _compute_template(textures.mean(axis=0))
    validation_textures = compute_textures(validation_images, contrast)
    if not np.median(np.tensordot(validation_textures, template)) > _MIN_MEDIAN_CORRELATION:
        logger.warning('The frames show no static wall, so a moved camera will not be detected.')
        return None

    textures = np.concatenate([textures, validation_textures])
    lowest, median = np.quantile(np.tensordot(textures, template), [0.01, 0.5])
    min_correlation = np.clip(_RECOGNITION_MARGIN * lowest, 0.02, _MAX_RECOGNITION_THRESHOLD)
    limits = _measure_tolerances(card, machine, validation, run_network)
    reference = WallReference(
        template,
        compute_flows(card.reduction, get_grid_size(card.reduction.size), machine),
        limits,
        np.array(0.0),
        np.array(contrast),
        np.array([min_correlation, _SEARCH_MARGIN * median]),
        *summarise_appearance(images, training[1], template, contrast),
    )
    return _widen_limits(reference, textures)


def _compute_template(mean_texture: np.ndarray) -> np.ndarray:
    """Keeps corners and suppresses straight edges, which also match after a shift along them."""
    is_valid = mean_texture != 0
    template = is_valid * (mean_texture - ndimage.gaussian_filter(mean_texture, _NEIGHBOURHOOD_PX))
    slope_y, slope_x = np.gradient(template)
    products = np.array([slope_x * slope_x, slope_x * slope_y, slope_y * slope_y], float)
    xx, xy, yy = ndimage.gaussian_filter(products, _NEIGHBOURHOOD_PX, axes=(1, 2))
    template = template * 4 * (xx * yy - xy * xy) / ((xx + yy) ** 2 + 1e-30)
    return (template / (np.linalg.norm(template) + 1e-30)).astype(np.float32)


def _widen_limits(reference: WallReference, textures: np.ndarray) -> WallReference:
    """Makes room for the noise of the estimates, and for the camera's drift between shots."""
    model = WallModel(reference)
    alignments = (
        model.refine_motion(texture.ravel(), model.identity.origin, _FINAL_STEP_PX)
        for texture in textures
    )
    motions, correlations = map(np.array, zip(*(a[1:] for a in alignments), strict=True))
    is_recognised = correlations > reference.correlation_thresholds[0]
    motions, correlations = motions[is_recognised], correlations[is_recognised]
    lift_noise = _estimate_spread(motions[:, len(IMAGE_AXES)] * correlations)
    min_limits = np.append(
        _DRIFT_MARGIN * _estimate_spread(motions[:, : len(IMAGE_AXES)]),
        _LIFT_MARGIN * lift_noise / np.median(correlations),
    )
    limits = np.maximum(reference.limits, min_limits[: len(reference.limits)])
    return reference._replace(limits=limits, lift_noise=np.array(lift_noise))


def _estimate_spread(values: np.ndarray) -> np.ndarray:
    """The RMS of a normal distribution, from a quantile, so that outliers cannot dominate it."""
    return np.quantile(np.abs(values), 0.95, axis=0) / 1.96


def _measure_tolerances(
    card: DataCard,
    machine: Machine | None,
    validation: tuple[np.ndarray, np.ndarray],
    run_network: NetworkFunction,
) -> np.ndarray:
    """The largest motion on each axis that the network ignores, by bisection on warped frames."""
    step = -(-len(validation[0]) // _TOLERANCE_FRAMES)
    inputs, exposure_ms = (array[::step].astype(np.float32) for array in validation)
    flows = compute_flows(card.reduction, card.reduction.size, machine)[: len(IMAGE_AXES)]
    layout, outputs = OutputLayout(card.target_list), run_network(inputs, exposure_ms)
    bounds = compute_error_bounds(outputs[:, layout.sigmas][:, SHAPE_SLICE])

    def is_tolerated(motion: np.ndarray) -> bool:
        warped = [
            [warp_plane(plane, flows, (-1) ** index * motion) for plane in planes]
            for index, planes in enumerate(inputs)
        ]
        changes = (run_network(np.array(warped), exposure_ms) - outputs)[:, SHAPE_SLICE] / bounds
        return bool(np.sqrt(np.square(changes).mean(axis=0)).max() <= _MAX_RELATIVE_CHANGE)

    limits = np.array(_MIN_LIMITS)
    for axis, upper in enumerate(_MAX_LIMITS):
        if machine is None and axis < 2:
            limits[axis] = _MAX_TURN_WITHOUT_MACHINE
            continue
        for _ in range(_BISECTION_STEPS):
            middle = (limits[axis] + upper) / 2
            if is_tolerated(middle * np.eye(len(limits))[axis]):
                limits[axis] = middle
            else:
                upper = middle
    return limits if machine is None else np.append(limits, _LIFT_LIMIT_M)
