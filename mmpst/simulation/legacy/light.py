"""The light of an axisymmetric plasma, on a grid over the poloidal plane."""

import cv2
import numpy as np

from mmpst.simulation.legacy.conditions import Conditions
from mmpst.simulation.legacy.discharge import Plasma
from mmpst.simulation.legacy.machine import compute_wall_level
from mmpst.simulation.vessel import Vessel

_CELLS_PER_MINOR_RADIUS = 44
_EDGE_POINT_COUNT, _LEG_POINT_COUNT = 384, 48


class PoloidalGrid:
    def __init__(self, vessel: Vessel) -> None:
        self.cell_size = size = vessel.minor_radius / _CELLS_PER_MINOR_RADIUS
        self._corner = np.array([vessel.column_radius, -vessel.half_height]) - 2 * size
        self.columns = int((vessel.outer_radius - vessel.column_radius) / size) + 6
        self.rows = int(2 * vessel.half_height / size) + 6

    def find_cells(self, r: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The flat index of the cell around each point inside the vessel."""
        column = np.rint((r - self._corner[0]) / self.cell_size)
        row = np.rint((z - self._corner[1]) / self.cell_size)
        return (row * self.columns + column).astype(np.uint16)

    def deposit_power(self, points: np.ndarray, power: np.ndarray) -> np.ndarray:
        """Divides each point's (n, 2) `power` among four cells, so that no shift is rounded."""
        last_cell = [self.columns - 2, self.rows - 2]
        coordinates = np.clip((points - self._corner) / self.cell_size, 0, last_cell)
        cell = coordinates.astype(np.int64)
        x, y = (coordinates - cell).T
        weights = np.array([(1 - x) * (1 - y), x * (1 - y), (1 - x) * y, x * y])
        corners = np.array([0, 1, self.columns, self.columns + 1])[:, None]
        index = 2 * (cell[:, 1] * self.columns + cell[:, 0] + corners)[..., None] + [0, 1]
        size = 2 * self.rows * self.columns
        field = np.bincount(index.ravel(), (weights[..., None] * power).ravel(), size)
        return field.astype(np.float32).reshape(self.rows, self.columns, 2)


def compute_emissivity(
    grid: PoloidalGrid, vessel: Vessel, plasma: Plasma, conditions: Conditions, time_s: float
) -> tuple[np.ndarray, np.ndarray]:
    """Of the two species, (rows, columns, 2), and a blurred copy for reflections."""
    a0 = vessel.minor_radius
    edge, spacing = _resample_evenly(plasma.boundary)
    centre = (edge.max(axis=0) + edge.min(axis=0)) / 2
    outward = edge - centre
    radius = np.hypot(*outward.T)[:, None]
    profile = conditions.compute_poloidal_profile(time_s, np.arctan2(outward[:, 1], outward[:, 0]))
    diverted = max(plasma.diverted)
    dimming = 1 - diverted * (1 - conditions.diverted_dimming)
    contact = np.exp(compute_wall_level(vessel, *edge.T).clip(max=0) / (0.06 * a0))
    power = spacing / a0 * profile * dimming * (1 + 2.5 * contact * (1 - diverted))
    points = [edge - outward / radius * conditions.shell_depth * a0]
    powers = [power[:, None] * [1, 0.12 * conditions.impurity]]
    for strength, sign in zip(plasma.diverted, (1, -1), strict=True):
        if strength > 0:
            x_point = edge[(sign * edge[:, 1]).argmax()]
            leg, leg_power = _build_divertor_legs(vessel, x_point, sign, conditions.leg_angles)
            points.append(leg)
            powers.append(strength * leg_power[:, None] * [1, 0.5 * conditions.impurity])
    sigma = conditions.shell_width * _CELLS_PER_MINOR_RADIUS
    shell = grid.deposit_power(np.vstack(points), np.vstack(powers))
    shell = cv2.GaussianBlur(shell, (0, 0), sigma)
    glow_power = spacing / a0 * dimming * np.array([0.25, 0.18 * conditions.impurity])
    glow = grid.deposit_power(centre + 0.8 * outward, np.tile(glow_power, (len(edge), 1)))
    glow = _blur_field(glow)
    return shell + glow, _blur_field(shell) + glow


def _resample_evenly(boundary: np.ndarray) -> tuple[np.ndarray, float]:
    """Points at equal arc lengths, and their spacing."""
    closed = np.vstack([boundary, boundary[:1]])
    arc_length = np.concatenate([[0], np.hypot(*np.diff(closed, axis=0).T).cumsum()])
    spacing = arc_length[-1] / _EDGE_POINT_COUNT
    positions = np.arange(_EDGE_POINT_COUNT) * spacing
    return np.column_stack([np.interp(positions, arc_length, axis) for axis in closed.T]), spacing


def _build_divertor_legs(
    vessel: Vessel, x_point: np.ndarray, sign: int, angles: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Points and powers of two straight legs, which end at the wall or fade out before it."""
    distance = np.linspace(0, 0.9, _LEG_POINT_COUNT)[:, None, None]
    direction = np.column_stack([np.sin(angles) * [-1, 1], sign * np.cos(angles)])
    points = (x_point + vessel.minor_radius * distance * direction).reshape(-1, 2)
    level = compute_wall_level(vessel, *points.T) / vessel.minor_radius
    fading = np.repeat(1 - distance.ravel(), 2)
    strike_gain = 1 + 2 * np.exp(level.clip(max=0) / 0.05)
    return points, (level < 0) * fading * strike_gain * (1.3 / _LEG_POINT_COUNT)


def _blur_field(field: np.ndarray) -> np.ndarray:
    return cv2.blur(cv2.blur(field, (11, 11)), (11, 11))
