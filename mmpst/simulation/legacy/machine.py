"""The legacy simulator's machine, whose wall is an implicit function."""

import msgspec
import numpy as np

from mmpst.simulation.vessel import Vessel, View


class Machine(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    vessel: Vessel = Vessel()
    view: View = View()


def compute_wall_level(vessel: Vessel, r: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Negative inside the vessel and zero on its wall; near the wall, about the distance."""
    shoulder = vessel.shoulder_radius
    x = np.maximum(r - shoulder, 0) / (vessel.outer_radius - shoulder)
    y = np.abs(z) / vessel.half_height
    dome = (x * x * x + y * y * y - 1) * (vessel.minor_radius / 2)
    return np.maximum(dome, vessel.column_radius - r)


def compute_wall_normals(vessel: Vessel, points: np.ndarray) -> np.ndarray:
    """Unit vectors into the vessel, at (n, 3) points on its wall."""
    r, z = np.hypot(points[:, 0], points[:, 1]), points[:, 2]
    toroidal = np.arctan2(points[:, 1], points[:, 0])
    step = 1e-4 * vessel.minor_radius
    d_r = compute_wall_level(vessel, r - step, z) - compute_wall_level(vessel, r + step, z)
    d_z = compute_wall_level(vessel, r, z - step) - compute_wall_level(vessel, r, z + step)
    normals = np.column_stack([d_r * np.cos(toroidal), d_r * np.sin(toroidal), d_z])
    return normals / np.hypot(d_r, d_z)[:, None]
