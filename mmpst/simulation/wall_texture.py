"""The wall as the camera sees it: tiles, ports, windows and gas valves."""

import numpy as np

from mmpst.simulation.conditions import GAS_VALVE_COUNT, WINDOW_COUNT
from mmpst.simulation.vessel import Vessel

_SECTOR_COUNT, _TILE_ROW_COUNT, _PORT_COUNT = 60, 40, 14


class WallTexture:
    """The wall at the (n, 3) `hit_points` of a camera on the +x axis.

    Attributes:
        albedo: (n,).
        windows: (windows, n): 1 on each window, and 0 away from it.
        valves: Each gas valve's toroidal and poloidal angle.
    """

    def __init__(
        self, vessel: Vessel, hit_points: np.ndarray, major_radius: float, minor_radius: float
    ) -> None:
        rng = np.random.default_rng(vessel.layout_seed)
        r, z = np.hypot(hit_points[:, 0], hit_points[:, 1]), hit_points[:, 2]
        toroidal = np.arctan2(hit_points[:, 1], hit_points[:, 0])
        poloidal = np.arctan2(z, r - major_radius)
        sector = (toroidal / (2 * np.pi) + 0.5) * _SECTOR_COUNT
        row = (poloidal / (2 * np.pi) + 0.5) * _TILE_ROW_COUNT
        tiles = rng.uniform(0.65, 1.35, (_SECTOR_COUNT + 1, _TILE_ROW_COUNT + 1))
        seam_distance = np.minimum(np.abs(sector - np.rint(sector)), np.abs(row - np.rint(row)))
        self.albedo = vessel.reflectivity * tiles[sector.astype(int), row.astype(int)]
        self.albedo *= np.clip(0.55 + 5 * seam_distance, 0, 1)

        def compute_distance(position: np.ndarray) -> np.ndarray:
            """From a point of the outer wall, in minor radii."""
            arc = ((toroidal - position[0] + np.pi) % (2 * np.pi) - np.pi) * r
            distance = np.hypot(arc / minor_radius, z / minor_radius - position[1])
            return np.where(r > major_radius, distance, np.inf)

        for position in _draw_visible_positions(rng, _PORT_COUNT, 1.5):
            distance = compute_distance(position) / rng.uniform(0.18, 0.4)
            rim = 1.2 * np.exp(-(((distance - 1.05) / 0.12) ** 2))
            self.albedo *= np.where(distance < 0.95, 0.12, 1 + rim)
        positions = _draw_visible_positions(rng, WINDOW_COUNT, 1.3)
        windows = [np.exp(-((compute_distance(position) / 0.13) ** 4)) for position in positions]
        self.windows = np.array(windows, np.float32)
        self.valves = _draw_visible_positions(rng, GAS_VALVE_COUNT, 1.2) * [0.6, 1]


def _draw_visible_positions(rng: np.random.Generator, count: int, max_height: float) -> np.ndarray:
    """Toroidal angle and height, alternately left and right of the column."""
    sign = (-1.0) ** np.arange(count)
    toroidal = sign * rng.uniform(0.7, 2.1, count)
    return np.column_stack([toroidal, rng.uniform(-max_height, max_height, count)])
