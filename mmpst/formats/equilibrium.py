"""What all readers of equilibria share: from a stored time slice to its shape and boundary."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from mmpst.errors import InputError, wrap_read_errors
from mmpst.plasma.boundary import Boundary, build_boundary
from mmpst.plasma.flux import FluxMap
from mmpst.plasma.labels import Labels
from mmpst.plasma.outline import measure_shape, validate_outline
from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.plasma.x_points import find_flux_x_points

# An outline only approximates the scalars of its own fit: EFIT's triangularity by up to 0.06.
OUTLINE_TOLERANCE = np.array([0.02, 0.02, 0.02, 0.05, 0.15, 0.15])
# A larger coordinate is damaged, or is padding: MAST's EFIT pads with 9.99e8.
_MAX_COORDINATE = 1e4
_MAX_LOGGED_PROBLEMS = 5
logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Equilibrium:
    """One time slice.

    Attributes:
        source: The file and the time, for messages.
        shape: The six shape parameters; NaN where absent.
        boundary: None if the slice has no valid outline.
        problem: A message if the outline is invalid or contradicts the stored scalars.
    """

    source: str
    time_s: float
    shape: np.ndarray
    ip_a: float = np.nan
    boundary: Boundary | None = None
    flux: FluxMap | None = None
    problem: str = ''


def build_equilibrium(
    source: object,
    time_s: float,
    *,
    smooth_tips: bool = True,
    scalars: np.ndarray | None = None,
    ip_a: float = np.nan,
    outline: np.ndarray | None = None,
    flux: FluxMap | None = None,
    x_points: np.ndarray | None = None,
) -> Equilibrium:
    """The shape is `scalars`, but is measured on `outline` where they are NaN or contradict it.

    Args:
        smooth_tips: If False, the shape is measured on the stored vertices alone.
        outline: (n, 2) as stored, with any padding.
        x_points: The source's own (n, 2) X-points, active or not.
    """
    location = str(source) if np.isnan(time_s) else f'{source} at {time_s:g} s'
    scalars = np.full(SHAPE_TARGETS.size, np.nan) if scalars is None else scalars
    if outline is not None:
        outline = np.where(np.abs(outline) < _MAX_COORDINATE, outline, np.nan)
    try:
        vertices = None if outline is None else validate_outline(outline, location)
    except InputError as error:
        return Equilibrium(location, time_s, scalars, ip_a, problem=str(error))
    if vertices is None:
        return Equilibrium(location, time_s, scalars, ip_a)
    boundary = build_boundary(vertices, flux, x_points)
    measured = measure_shape(boundary.outline if smooth_tips else vertices, smooth_tips)
    index = find_disagreement(scalars, measured, OUTLINE_TOLERANCE)
    if index is None:
        shape, problem = np.where(np.isnan(scalars), measured, scalars), ''
    else:
        shape = measured
        problem = (
            f'{location}: its scalar {SHAPE_TARGETS.columns[index]} is {scalars[index]:.3f}, but '
            f"its outline gives {measured[index]:.3f}; the outline's shape is used."
        )
    return Equilibrium(location, time_s, shape, ip_a, boundary, flux, problem)


def find_disagreement(first: np.ndarray, second: np.ndarray, tolerance: np.ndarray) -> int | None:
    """The index of the value that exceeds `tolerance` by the largest factor. NaN is ignored."""
    excess = np.nan_to_num(np.abs(first - second) / tolerance)
    return int(excess.argmax()) if excess.max() > 1 else None


def collect_labels(
    equilibria: Iterable[Equilibrium], wall: np.ndarray | None = None, allow_empty: bool = False
) -> Labels:
    """One row for each equilibrium. Problems are logged, or raised if no row has a shape."""
    rows = [replace(equilibrium, flux=None) for equilibrium in equilibria]
    shape = np.reshape([row.shape for row in rows], (len(rows), SHAPE_TARGETS.size))
    _report_problems(rows, is_fatal=not (allow_empty or np.isfinite(shape).any()))
    boundaries = tuple(row.boundary for row in rows)
    return Labels(
        np.array([row.time_s for row in rows], np.float64),
        shape,
        np.array([row.ip_a for row in rows], np.float64),
        boundaries=boundaries if any(boundaries) else None,
        wall=wall,
    )


def select_valid_equilibria(equilibria: list[Equilibrium]) -> list[Equilibrium]:
    """Those with a boundary of a possible shape. A flux map that does not match it is dropped."""
    selected = []
    for equilibrium in equilibria:
        boundary, flux, shape = equilibrium.boundary, equilibrium.flux, equilibrium.shape
        if boundary is None:
            continue
        if not ((shape > SHAPE_TARGETS.valid_min) & (shape < SHAPE_TARGETS.valid_max)).all():
            logger.warning('%s: left out: its outline is no plasma in metres.', equilibrium.source)
            continue
        has_flux = flux is not None and find_flux_x_points(boundary.outline, flux) is not None
        selected.append(equilibrium if has_flux else replace(equilibrium, flux=None))
    _report_problems(equilibria, is_fatal=not selected)
    return selected


def _report_problems(equilibria: Iterable[Equilibrium], is_fatal: bool) -> None:
    problems = [equilibrium.problem for equilibrium in equilibria if equilibrium.problem]
    if problems and is_fatal:
        raise InputError(problems[0])
    for problem in problems[:_MAX_LOGGED_PROBLEMS]:
        logger.warning('%s', problem)
    if (remaining_count := len(problems) - _MAX_LOGGED_PROBLEMS) > 0:
        logger.warning(
            '%d more equilibria have an invalid or contradicted outline.', remaining_count
        )


def build_wall(points: np.ndarray | None, source: object) -> np.ndarray | None:
    """The cleaned wall, or None if `points` is absent or only padding."""
    from mmpst.plasma.wall import clean_wall

    if points is None or not np.nan_to_num(points).any():
        return None
    return clean_wall(points, source)


def read_optional_wall(
    source: object, read_wall: Callable[[], np.ndarray | None]
) -> np.ndarray | None:
    """Labels are usable without a wall, so an invalid one is logged and left out."""
    try:
        with wrap_read_errors(source):
            return read_wall()
    except InputError as error:
        logger.warning('%s The labels are read without it.', error)
        return None


def align_with_times(
    values: np.ndarray | None, name: str, time_count: int, row_shape: tuple[int, ...] = ()
) -> np.ndarray:
    """`values` with one row for each time. If it is None, the rows are NaN of `row_shape`."""
    if values is None:
        return np.full((time_count, *row_shape), np.nan)
    if values.ndim != 1 + len(row_shape) or len(values) != time_count:
        raise ValueError(f'{name} has shape {values.shape} for {time_count} times')
    return values


def stack_points(r: np.ndarray | None, z: np.ndarray | None, name: str) -> np.ndarray | None:
    """The coordinates of `name` with a last axis (r, z), or None if either is absent."""
    if r is None or z is None:
        return None
    if r.shape != z.shape:
        raise ValueError(f'{name} has r of shape {r.shape}, but z of shape {z.shape}')
    return np.stack([r, z], axis=-1)
