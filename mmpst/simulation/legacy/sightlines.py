"""The legacy camera's lines of sight through the torus."""

import numpy as np
from scipy.spatial.transform import Rotation

from mmpst.simulation.legacy.light import PoloidalGrid
from mmpst.simulation.legacy.machine import Machine, compute_wall_level
from mmpst.simulation.line_integrals import RaySamples
from mmpst.simulation.vessel import Vessel

_RAY_BATCH_SIZE = 2048


class Fisheye:
    """The lens, on an image of `columns` x `rows`. The torus's axis is z; the camera is on +x."""

    def __init__(self, machine: Machine, columns: int, rows: int) -> None:
        vessel, view = machine.vessel, machine.view
        z = np.full(1000, view.height * vessel.half_height)
        r = np.linspace(vessel.major_radius, vessel.outer_radius, 1000)
        is_inside = compute_wall_level(vessel, r, z) < -0.02 * vessel.minor_radius
        self.position = np.array([r[is_inside][-1], 0, z[0]])
        rotation = Rotation.from_euler('ZYX', [view.yaw_deg, view.pitch_deg, view.roll_deg], True)
        self._right_down_forward = rotation.apply([[0, 1, 0], [0, 0, -1], [-1, 0, 0]])
        self._radians_per_pixel = np.radians(view.field_deg) / columns
        self._centre = (np.array([columns, rows]) - 1) / 2
        pixels = np.indices((rows, columns))[::-1].reshape(2, -1).T
        offset = (pixels - self._centre) * self._radians_per_pixel
        self.off_axis = np.hypot(*offset.T)
        lateral = offset * np.sinc(self.off_axis / np.pi)[:, None]
        local = np.column_stack([lateral, np.cos(self.off_axis)])
        self.directions = np.einsum('ni,ij->nj', local, self._right_down_forward)

    def project_point(self, point: np.ndarray) -> tuple[np.ndarray, float]:
        """The pixel (x, y) of `point`, and the pixels that a metre spans there."""
        local = (self._right_down_forward * (point - self.position)).sum(axis=1)
        lateral = np.hypot(*local[:2])
        radius = np.arctan2(lateral, local[2]) / self._radians_per_pixel
        pixel = self._centre + local[:2] * radius / max(lateral, 1e-9)
        return pixel, float(1 / (np.hypot(lateral, local[2]) * self._radians_per_pixel))


def march_rays(
    vessel: Vessel, grid: PoloidalGrid, origins: np.ndarray, directions: np.ndarray, step: float
) -> tuple[RaySamples, np.ndarray]:
    """The samples of rays that start inside the vessel, and the points where they hit its wall."""
    max_length = 2 * np.hypot(vessel.outer_radius, vessel.half_height)
    distance = (np.arange(int(max_length / step) + 2) + 0.5) * step
    origins = np.broadcast_to(origins, directions.shape)
    cells, counts, lengths = [], [], []
    for start in range(0, len(directions), _RAY_BATCH_SIZE):
        batch = slice(start, start + _RAY_BATCH_SIZE)
        x, y, z = origins[batch].T[..., None] + directions[batch].T[..., None] * distance
        r = np.sqrt(x * x + y * y)
        level = compute_wall_level(vessel, r, z)
        count = (level >= 0).argmax(axis=1)
        is_inside = np.arange(len(distance)) < count[:, None]
        rays = np.arange(len(count))
        after, before = level[rays, count], level[rays, np.maximum(count - 1, 0)].clip(max=-1e-9)
        cells.append(grid.find_cells(r[is_inside], z[is_inside]))
        counts.append(count)
        lengths.append(distance[count] - step * after / (after - before))
    offsets = np.concatenate([[0], np.concatenate(counts).cumsum()])
    hit_points = origins + directions * np.concatenate(lengths)[:, None]
    return RaySamples(np.concatenate(cells), offsets, step), hit_points
