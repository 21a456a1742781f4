"""The registration of a texture with the reference: a coarse search, then Gauss-Newton steps."""

import itertools
from typing import NamedTuple

import numba
import numpy as np

from mmpst.realtime.motion.reference import WallReference

# By axis, in its unit. Horizontal and vertical are searched jointly, and the others alone.
_SEARCH_RANGES = (0.11, 0.11, 0.3, 0.12, 0.12)
# The count in each direction is bounded, since a narrow crop magnifies those ranges.
_SEARCH_STEP_PX, _MAX_SEARCH_STEPS = 1.0, 14
# A linearisation is accurate within this RMS displacement of the walls.
MAX_LINEAR_STEP_PX = 0.45
_MAX_STEP_PX, _MAX_ITERATIONS = 0.8, 4
_MIN_CORRELATION = 0.01
# Relative to the information on each axis alone. It keeps degenerate axes near zero.
_RIDGE = 4e-4
# Central differences underestimate the slope of so fine a texture, so a step would overshoot.
_SLOPE_CORRECTION = 1.35


@numba.njit(cache=True, fastmath=True, nogil=True)
def project_texture(rows: np.ndarray, texture: np.ndarray, out: np.ndarray) -> None:
    """`rows @ texture`, without the threads of BLAS."""
    for row_index in range(len(rows)):
        row, total = rows[row_index], np.float32(0)
        for index in range(len(texture)):
            total += row[index] * texture[index]
        out[row_index] = total


@numba.njit(cache=True, fastmath=True, nogil=True)
def warp_plane(plane: np.ndarray, flows: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """`plane` as the camera sees it after `motion`, with its edges extended."""
    size = len(plane)
    offsets = np.zeros(2 * size * size, np.float32)
    for axis in range(len(motion)):
        if motion[axis]:
            flow, amount = flows[axis].ravel(), np.float32(motion[axis])
            for index in range(len(offsets)):
                offsets[index] += amount * flow[index]
    out, last = np.empty((size, size), np.float32), size - 1.001
    for i in range(size):
        for j in range(size):
            x = min(max(j + offsets[i * size + j], 0), last)
            y = min(max(i + offsets[(size + i) * size + j], 0), last)
            left, top = np.uint32(x), np.uint32(y)
            right, bottom, u, v = np.uint32(left + 1), np.uint32(top + 1), x - left, y - top
            upper = (1 - u) * plane[top, left] + u * plane[top, right]
            lower = (1 - u) * plane[bottom, left] + u * plane[bottom, right]
            out[i, j] = (1 - v) * upper + v * lower
    return out


@numba.njit(cache=True, fastmath=True, nogil=True)
def _fill_derivatives(rows: np.ndarray, flows: np.ndarray, gram: np.ndarray) -> None:
    """Writes the derivative of rows[0] along each axis into the other rows, and fills `gram`."""
    size, above = flows.shape[-1], rows[0]
    left, right, below = above[size - 1 :], above[size + 1 :], above[2 * size :]
    for axis in range(len(flows)):
        flow_x, flow_y = flows[axis, 0].ravel()[size:], flows[axis, 1].ravel()[size:]
        row = rows[1 + axis, size:]
        for index in range(len(below)):
            slope_x, slope_y = right[index] - left[index], below[index] - above[index]
            row[index] = np.float32(0.5) * (flow_x[index] * slope_x + flow_y[index] * slope_y)
    for index in range(len(rows)):
        project_texture(rows, rows[index], gram[index])


@numba.njit(cache=True, nogil=True)
def measure_displacement(motion: np.ndarray, metric: np.ndarray) -> float:
    """The RMS displacement of the walls, in pixels of the texture."""
    square = 0.0
    for axis in range(len(motion)):
        for other in range(len(motion)):
            square += motion[axis] * metric[axis, other] * motion[other]
    return np.sqrt(max(square, 0.0))


@numba.njit(cache=True, nogil=True, error_model='numpy')
def estimate_motion(
    texture: np.ndarray,
    origin: np.ndarray,
    rows: np.ndarray,
    solver: np.ndarray,
    metric: np.ndarray,
    motion: np.ndarray,
) -> tuple[float, float]:
    """One Gauss-Newton step from a Linearisation, whose result is written into `motion`.

    Returns the correlation at `origin`, and the RMS displacement of the step in pixels.
    """
    products = np.ones(len(rows) + 1)
    project_texture(rows, texture, products)
    correlation = products[0]
    for index in range(len(rows)):
        products[index] /= max(correlation, _MIN_CORRELATION)
    step = np.zeros(len(origin))
    for axis in range(len(step)):
        for index in range(len(products)):
            step[axis] += solver[axis, index] * products[index]
    step_px = measure_displacement(step, metric)
    for axis in range(len(step)):
        motion[axis] = origin[axis] + step[axis] * min(1.0, _MAX_STEP_PX / step_px)
    return correlation, step_px


class Linearisation(NamedTuple):
    """For textures whose motion is near `origin`."""

    origin: np.ndarray
    rows: np.ndarray
    """The template at `origin`, and its derivative along each axis."""
    solver: np.ndarray
    """Maps `rows @ texture` over the correlation, and then 1, to the step."""


class Alignment(NamedTuple):
    linearisation: Linearisation
    motion: np.ndarray
    correlation: float


class WallModel:
    """The tables that derive from a WallReference. Threads may share it."""

    def __init__(self, reference: WallReference) -> None:
        self.reference = reference
        weights = np.square(reference.template) / np.square(reference.template).sum()
        self.metric = np.einsum(
            'acij,bcij,ij->ab', reference.flows, reference.flows, weights
        ).astype(float)
        """`motion @ metric @ motion` is the mean squared displacement of the walls, in pixels."""
        self._ridge = _RIDGE * self.metric.diagonal()

        self._candidates, self._candidate_templates = self._build_candidates()
        self.identity = self.linearise_at(np.zeros(len(reference.flows)))

    def search_motion(self, texture: np.ndarray) -> Alignment:
        correlations = np.empty(len(self._candidates))
        project_texture(self._candidate_templates, texture, correlations)
        return self.refine_motion(texture, self._candidates[correlations.argmax()])

    def refine_motion(
        self, texture: np.ndarray, start: np.ndarray, max_step_px: float = MAX_LINEAR_STEP_PX
    ) -> Alignment:
        motion = start.copy()
        for _ in range(_MAX_ITERATIONS):
            linearisation = self.linearise_at(motion.copy())
            correlation, step_px = estimate_motion(texture, *linearisation, self.metric, motion)
            if step_px <= max_step_px:
                break
        return Alignment(linearisation, motion, correlation)

    def linearise_at(self, motion: np.ndarray) -> Linearisation:
        template, row_count = self._warp_template(motion), 1 + len(motion)
        rows, gram = np.zeros((row_count, template.size), np.float32), np.empty((row_count,) * 2)
        rows[0] = template
        _fill_derivatives(rows, self.reference.flows, gram)
        # The texture's amplitude is unknown, so the template is projected out of the derivatives.
        overlaps = gram[1:, 0]
        information = _SLOPE_CORRECTION * (gram[1:, 1:] - np.outer(overlaps, overlaps))
        normal_matrix = information + np.diag(self._ridge)
        terms = np.column_stack([-overlaps, np.eye(len(motion)), -self._ridge * motion])
        return Linearisation(
            motion, rows, np.ascontiguousarray(np.linalg.solve(normal_matrix, terms))
        )

    def _warp_template(self, motion: np.ndarray) -> np.ndarray:
        """Flat, and with a norm of 1."""
        template = warp_plane(self.reference.template, self.reference.flows, motion).ravel()
        return template / np.sqrt(template @ template + 1e-12)

    def _build_candidates(self) -> tuple[np.ndarray, np.ndarray]:
        """A grid of motions, and the normalised template of each as a row."""
        reference = self.reference
        steps = _SEARCH_STEP_PX / np.sqrt(self.metric.diagonal())
        lines = []
        for axis, search_range in enumerate(_SEARCH_RANGES[: len(reference.limits)]):
            count = min(int(np.ceil(search_range / steps[axis])), _MAX_SEARCH_STEPS)
            lines.append(
                np.outer(np.arange(-count, count + 1) * steps[axis], np.eye(len(steps))[axis])
            )
        motions = np.array([*map(sum, itertools.product(*lines[:2])), *itertools.chain(*lines[2:])])
        return motions, np.array([self._warp_template(motion) for motion in motions])
