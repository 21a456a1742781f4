"""A model of the plasma's emissivity, as non-negative sums of basis fields around each boundary.

Lengths are in minor radii. Each frame also has a few nonlinear parameters, its profile.
"""

import math
from itertools import product
from typing import NamedTuple

import numba
import numpy as np

from mmpst.machine.calibration.arcs import ARC_PRIORS, build_arcs
from mmpst.machine.calibration.scene import OUTLINE_POINT_COUNT, Scene
from mmpst.machine.rays import PoloidalGrid
from mmpst.plasma.outline import measure_shape, resample_outline


class ProfilePriors(NamedTuple):
    """For each parameter of a frame's profile: the shell's, any arcs', and last the blur's."""

    mean: np.ndarray
    shared_sigma: np.ndarray
    """Of the mean over all frames."""
    frame_sigma: np.ndarray
    """Of a frame's deviation from that mean."""
    lower: np.ndarray
    upper: np.ndarray


# A profile holds the shell's outward offset from the boundary, the logarithms of its outer and
# inner decay lengths, and the logarithms of its expansion on the inboard side and at the tips.
_OFFSET, _OUTER_LENGTH, _INNER_LENGTH, _INBOARD_EXPANSION, _TIP_EXPANSION, _FIRST_ARC = range(6)
# Each row holds the fields of ProfilePriors.
_SHELL_PRIORS = [
    [-0.01, 0.02, 0.012, -0.12, 0.12],
    [math.log(0.025), 0.5, 0.3, math.log(0.01), math.log(0.1)],
    [math.log(0.03), 0.5, 0.3, math.log(0.01), math.log(0.12)],
    [0.2, 0.3, 0.15, -0.7, 1.2],
    [0.7, 0.02, 0.1, -0.5, 1.5],
]
_ARC_STEP = 0.03
# The logarithm of the lens's blur, in image widths.
_BLUR_PRIOR = [math.log(0.004), 0.7, 0.3, math.log(0.001), math.log(0.02)]
_SHELL_SEGMENT_COUNT = 16
# Smooth layers inside and outside the shell: their offset, sigma and number of poloidal segments.
_GLOW_LAYERS = ((-0.25, 0.14, 4), (0.14, 0.08, 6))
_DIVERTOR_SPACING = 0.33
_LEG_WIDTH, _LEG_HALF_LENGTH = 0.035, 0.24
_LEG_CENTRES, _LEG_TURNS_RAD = (0.15, 0.45), (-0.25, 0.0, 0.25)
# Values below this fraction of a field's peak are set to 0, which the renderer skips.
_TRUNCATION = 0.03


class FrameFields(NamedTuple):
    """The basis fields of one frame. A field is a flat float32 array."""

    shell: np.ndarray
    """Of uniform brightness."""
    shell_derivatives: np.ndarray
    """By each parameter of the profile but the blur."""
    segments: np.ndarray
    """Poloidal weights, which multiply the shell."""
    glows: np.ndarray


class _OutlineFields:
    """The fields that depend on an outline, but not on the shell's parameters."""

    def __init__(self, cells: np.ndarray, outline: np.ndarray, arc_shifts: np.ndarray) -> None:
        """`arc_shifts` is each point's outward shift per unit of each arc parameter."""
        self.distances, angles = compute_outline_coordinates(cells, outline)
        point_indices = np.rint(angles * (len(outline) / (2 * np.pi))).astype(int) % len(outline)
        expansions = (1 - np.cos(angles)) / 2, np.sin(angles) ** 4
        self.harmonics = np.column_stack([*expansions, arc_shifts[point_indices]])
        self.segments = _split_poloidally(angles, _SHELL_SEGMENT_COUNT)
        glows = *_build_glows(self.distances, angles), *_build_legs(cells, outline)
        self.glows = np.vstack(glows, dtype=np.float32)


class LightModel:
    """The basis fields of a scene's frames on one grid."""

    def __init__(self, scene: Scene, grid: PoloidalGrid, frame_count: int) -> None:
        a = scene.minor_radius
        self._cells = np.stack(np.meshgrid(grid.r, grid.z), axis=-1).reshape(-1, 2) / a
        arc_priors = [] if scene.has_outlines else ARC_PRIORS
        self.priors = ProfilePriors(*np.array([*_SHELL_PRIORS, *arc_priors, _BLUR_PRIOR]).T)
        frames = scene.frames[:frame_count]
        self._shapes = [measure_shape(frame.boundary.outline / a) for frame in frames]
        no_shifts = np.zeros((OUTLINE_POINT_COUNT, len(arc_priors)), np.float32)
        self._labelled_fields = [
            _OutlineFields(self._cells, outline / a, no_shifts) if frame.has_outline else None
            for frame, outline in zip(frames, scene.outlines, strict=False)
        ]
        self.common_fields = _build_divertor_fields(self._cells)

    def compute_fields(self, index: int, profile: np.ndarray) -> FrameFields:
        """Frame `index`'s fields. Without a labelled outline, they follow the arcs of `profile`."""
        fields = self._labelled_fields[index] or _OutlineFields(
            self._cells, *_linearise_arcs(self._shapes[index], profile[_FIRST_ARC:-1])
        )
        shell, derivatives = _compute_shell(fields.distances, fields.harmonics, profile[:-1])
        return FrameFields(shell, derivatives, fields.segments, fields.glows)


def _linearise_arcs(shape: np.ndarray, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The outline, and (points, parameters) derivatives of its outward shift."""
    outline = resample_outline(build_arcs(shape, parameters), OUTLINE_POINT_COUNT)
    distances = [
        compute_outline_coordinates(outline, build_arcs(shape, moved))[0]
        for moved in parameters + _ARC_STEP * np.eye(len(parameters))
    ]
    return outline, np.column_stack(distances) / np.float32(-_ARC_STEP)


@numba.njit(cache=True, nogil=True)
def compute_outline_coordinates(points: np.ndarray, outline: np.ndarray) -> np.ndarray:
    """(2, n): each point's signed distance from an anticlockwise outline, positive outside, and
    the position of the nearest outline point, from 0 to 2 pi."""
    result = np.empty((2, len(points)), np.float32)
    count = len(outline)
    closed = np.vstack((outline, outline[:1]))
    for index in range(len(points)):
        nearest, position, is_inside = np.inf, 0.0, False
        for edge in range(count):
            r, z = points[index, 0] - closed[edge, 0], points[index, 1] - closed[edge, 1]
            step_r, step_z = (
                closed[edge + 1, 0] - closed[edge, 0],
                closed[edge + 1, 1] - closed[edge, 1],
            )
            fraction = (r * step_r + z * step_z) / (step_r**2 + step_z**2 + 1e-30)
            fraction = min(max(fraction, 0.0), 1.0)
            square = (r - fraction * step_r) ** 2 + (z - fraction * step_z) ** 2
            if square < nearest:
                nearest, position = square, edge + fraction
            if (z < 0) != (points[index, 1] < closed[edge + 1, 1]) and r < step_r * z / step_z:
                is_inside = not is_inside
        result[0, index] = -math.sqrt(nearest) if is_inside else math.sqrt(nearest)
        result[1, index] = 2 * math.pi * position / count
    return result


@numba.njit(cache=True, nogil=True, fastmath=True)
def _compute_shell(
    distances: np.ndarray, harmonics: np.ndarray, profile: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A peak with an exponential tail on each side: 2 / (exp(u / outer) + exp(-u / inner))."""
    shell = np.zeros(len(distances), np.float32)
    derivatives = np.zeros((len(profile), len(distances)), np.float32)
    outer, inner = math.exp(profile[_OUTER_LENGTH]), math.exp(profile[_INNER_LENGTH])
    cutoff = math.log(2 / _TRUNCATION)
    for cell in range(len(distances)):
        compression = math.exp(
            -profile[_INBOARD_EXPANSION] * harmonics[cell, 0]
            - profile[_TIP_EXPANSION] * harmonics[cell, 1]
        )
        x = distances[cell] * compression
        u = x - profile[_OFFSET]
        if not -cutoff * inner < u < cutoff * outer:
            continue
        outward, inward = math.exp(u / outer), math.exp(-u / inner)
        value = 2 / (outward + inward)
        outer_term, inner_term = value**2 / 2 * outward / outer, value**2 / 2 * inward / inner
        slope = inner_term - outer_term
        shell[cell] = max(value - _TRUNCATION, 0.0)
        derivatives[_OFFSET, cell] = -slope
        derivatives[_OUTER_LENGTH, cell] = outer_term * u
        derivatives[_INNER_LENGTH, cell] = -inner_term * u
        derivatives[_INBOARD_EXPANSION, cell] = -slope * x * harmonics[cell, 0]
        derivatives[_TIP_EXPANSION, cell] = -slope * x * harmonics[cell, 1]
        for arc in range(_FIRST_ARC, len(profile)):
            derivatives[arc, cell] = (
                -slope * compression * harmonics[cell, arc - _INBOARD_EXPANSION]
            )
    return shell, derivatives


def _split_poloidally(angles: np.ndarray, count: int) -> np.ndarray:
    positions = angles * np.float32(count / (2 * np.pi))
    offsets = np.abs(positions - np.arange(count, dtype=np.float32)[:, None])
    return np.maximum(1 - np.minimum(offsets, count - offsets), 0)


def _compute_gaussian(offsets: np.ndarray, sigma: float) -> np.ndarray:
    return np.maximum(np.exp(-0.5 * np.minimum((offsets / sigma) ** 2, 50)) - _TRUNCATION, 0)


def _build_glows(distances: np.ndarray, angles: np.ndarray) -> list[np.ndarray]:
    return [
        _compute_gaussian(distances - offset, sigma) * _split_poloidally(angles, count)
        for offset, sigma, count in _GLOW_LAYERS
    ]


def _build_legs(cells: np.ndarray, outline: np.ndarray) -> list[np.ndarray]:
    """The outline's branches continued through its top and bottom point, as at an X-point."""
    fields, cells = [], cells.astype(np.float32)
    for tip in (OUTLINE_POINT_COUNT // 4, 3 * OUTLINE_POINT_COUNT // 4):
        offsets = cells - outline[tip].astype(np.float32)
        fields.append(_compute_gaussian(np.hypot(*offsets.T), 0.1))
        for neighbour, turn in product((tip - 3, tip + 3), _LEG_TURNS_RAD):
            step_r, step_z = outline[tip] - outline[neighbour]
            angle = math.atan2(step_z, step_r) + turn
            along = offsets[:, 0] * math.cos(angle) + offsets[:, 1] * math.sin(angle)
            across = offsets[:, 1] * math.cos(angle) - offsets[:, 0] * math.sin(angle)
            section = _compute_gaussian(across, _LEG_WIDTH)
            for centre in _LEG_CENTRES:
                extent = np.maximum(1 - np.abs(along - centre) / _LEG_HALF_LENGTH, 0)
                fields.append(extent * section)
    return fields


def _build_divertor_fields(cells: np.ndarray) -> np.ndarray:
    """Coarse bilinear cells above and below the plasma, common to all frames."""
    lower, upper = cells.min(axis=0), cells.max(axis=0)
    centres_r = lower[0] + _DIVERTOR_SPACING * np.arange(0.5, 5)
    steps = _DIVERTOR_SPACING * np.arange(0.5, 3)
    centres_z = np.concatenate([lower[1] + steps, upper[1] - steps])
    across = np.maximum(1 - np.abs(cells[:, 0] - centres_r[:, None]) / _DIVERTOR_SPACING, 0)
    up = np.maximum(1 - np.abs(cells[:, 1] - centres_z[:, None]) / _DIVERTOR_SPACING, 0)
    return (across[:, None] * up).reshape(-1, len(cells)).astype(np.float32)
