"""The active X-points of an outline: from its flux map, or else from its corners."""

import numpy as np

from mmpst.plasma.flux import FluxMap
from mmpst.plasma.outline import (
    compute_cross_product,
    compute_edge_lengths,
    compute_turn,
    intersect_rays,
)

LOWER, UPPER = -1, 1
XPoints = dict[int, np.ndarray]
"""(r, z) by LOWER or UPPER."""

DOUBLE_NULL_SEPARATION_M = 0.005
# In normalised flux: 0 on the axis, and 1 on the outline.
_MAX_OUTLINE_FLUX_SPREAD, _MAX_X_POINT_FLUX_EXCESS = 0.02, 0.002
# As fractions of the minor radius.
_MIN_CHORD, _ON_OUTLINE_DISTANCE, _SAME_CORNER_DISTANCE = 0.15, 0.02, 0.25
_MIN_CORNER_ANGLE_RAD = 0.85


def find_flux_x_points(outline: np.ndarray, flux: FluxMap) -> XPoints | None:
    """None if `outline` is no closed surface of `flux`, as with a placeholder flux map."""
    if not flux.is_valid:
        return None
    extrema, saddles = flux.critical_points
    if not len(extrema):
        return None
    centre = (outline.min(axis=0) + outline.max(axis=0)) / 2
    axis = extrema[np.hypot(*((extrema - centre) / np.ptp(outline, axis=0)).T).argmin()]
    axis_flux, outline_flux = flux.evaluate(axis), flux.evaluate(outline)
    flux_span = np.median(outline_flux) - axis_flux
    spread = np.quantile(np.abs(outline_flux - axis_flux - flux_span), 0.9)
    midplane_distance = np.fmax.reduce(intersect_rays(outline, axis, np.array([[1.0, 0.0]]))[0])
    if not spread < _MAX_OUTLINE_FLUX_SPREAD * abs(flux_span) or np.isnan(midplane_distance):
        return None

    # A saddle bounds the plasma only if the flux rises all the way from the axis to it.
    paths = axis + np.linspace(0.2, 1, 17)[:, None] * (saddles - axis)[:, None]
    excess = (flux.evaluate(paths) - axis_flux) / flux_span - 1
    is_adjacent = excess.max(axis=1) <= excess[:, -1] + _MAX_X_POINT_FLUX_EXCESS
    is_adjacent &= excess[:, -1] > -_MAX_OUTLINE_FLUX_SPREAD
    saddles, excess = saddles[is_adjacent], excess[is_adjacent, -1]
    # On a coarse grid, the spline's flux at an X-point differs from the reconstruction code's.
    vertex_distances = np.linalg.norm(saddles[:, None] - outline, axis=2).min(axis=1)
    is_vertex = vertex_distances < _ON_OUTLINE_DISTANCE * np.ptp(outline[:, 0]) / 2
    if not (is_vertex | (excess < _MAX_X_POINT_FLUX_EXCESS)).any():
        return {}
    midplane_slope = flux.evaluate(axis + np.array([midplane_distance, 0]), r_order=1) / flux_span
    separation_m = (excess - excess.min()) / abs(midplane_slope)
    x_points: XPoints = {}
    for index in np.argsort(excess):
        if separation_m[index] < DOUBLE_NULL_SEPARATION_M:
            x_points.setdefault(UPPER if saddles[index, 1] > axis[1] else LOWER, saddles[index])
    return x_points


def find_outline_x_points(outline: np.ndarray, listed: np.ndarray) -> XPoints:
    """The corners of `outline`. The source's own (n, 2) `listed` points take precedence."""
    minor_radius, centre_z = np.ptp(outline[:, 0]) / 2, np.median(outline[:, 1])
    x_points: XPoints = {}
    for half in (LOWER, UPPER):
        corner = _find_corner(outline, half)
        if corner is None:
            tip, tolerance = outline[(half * outline[:, 1]).argmax()], _ON_OUTLINE_DISTANCE
        else:
            tip, tolerance = corner, _SAME_CORNER_DISTANCE
            x_points[half] = corner
        candidates = listed[half * (listed[:, 1] - centre_z) > 0]
        distances = np.hypot(*(candidates - tip).T)
        if len(candidates) and distances.min() < tolerance * minor_radius:
            x_points[half] = candidates[distances.argmin()]
    return x_points


def _find_corner(outline: np.ndarray, half: int) -> np.ndarray | None:
    """The corner at the top or bottom of an anticlockwise outline, even if an edge cuts it off."""
    outline = np.roll(outline, len(outline) // 2 - (half * outline[:, 1]).argmax(), axis=0)
    tip, lengths = len(outline) // 2, compute_edge_lengths(outline)
    arc = np.concatenate([[0], lengths[:-1].cumsum()])
    chord_length = max(_MIN_CHORD * np.ptp(outline[:, 0]) / 2, lengths[tip - 1 : tip + 1].min())

    def compute_chords(first: int, last: int, length: float) -> tuple[np.ndarray, np.ndarray]:
        positions = [arc[first] - length, arc[last] + length]
        before, after = np.column_stack([np.interp(positions, arc, axis) for axis in outline.T])
        return outline[first] - before, after - outline[last]

    def compute_corner_angle(first: int, last: int) -> float:
        """The turn between two vertices, less what the curvature on both sides accounts for."""
        near, far = (compute_turn(*compute_chords(first, last, n * chord_length)) for n in (1, 2))
        return near - max(far - near, 0) * (1 + (arc[last] - arc[first]) / chord_length)

    vertex_angle = compute_corner_angle(tip, tip)
    edge = max([(tip - 1, tip), (tip, tip + 1)], key=lambda ends: compute_corner_angle(*ends))
    edge_angle = compute_corner_angle(*edge)
    if max(vertex_angle, edge_angle) < _MIN_CORNER_ANGLE_RAD:
        return None
    if vertex_angle > 0.8 * edge_angle:
        return outline[tip]
    incoming, outgoing = compute_chords(*edge, chord_length)
    start, end = outline[list(edge)]
    scale = compute_cross_product(end - start, outgoing) / compute_cross_product(incoming, outgoing)
    return start + scale * incoming
