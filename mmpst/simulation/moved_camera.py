"""A simulated machine whose camera has been turned, zoomed or raised."""

import math
from typing import Any, Literal

import numpy as np
from msgspec.structs import asdict, replace
from scipy.spatial.transform import Rotation

from mmpst.machine.description import Machine
from mmpst.machine.view import Pose, View
from mmpst.simulation.settings import SimulatedMachine

MotionAxis = Literal['pitch', 'yaw', 'roll', 'zoom', 'lift']
_ROTATION_AXES = ('pitch', 'yaw', 'roll')


class _MovedMachine(SimulatedMachine, frozen=True):
    """Setting `geometry` instead would also change the size of the plasmas."""

    moved_view: View | None = None

    def build_geometry(self) -> Machine:
        return replace(SimulatedMachine.build_geometry(self), camera=self.moved_view)


def move_camera(machine: SimulatedMachine, axis: MotionAxis, amount: float) -> SimulatedMachine:
    """`amount` is a fraction of the horizontal field of view or of the focal length, or metres."""
    view = machine.build_geometry().camera
    pose, lens = view.pose, view.lens
    if axis == 'zoom':
        lens = replace(lens, focal_length=(1 + amount) * lens.focal_length)
    elif axis == 'lift':
        pose = replace(pose, z=pose.z + amount)
    else:
        edge = 0.5 / lens.focal_length
        field = 2 * (edge if lens.model == 'fisheye' else math.atan(edge))
        turn = Rotation.from_rotvec(amount * field * np.eye(3)[_ROTATION_AXES.index(axis)])
        pose = Pose.from_rotation(pose.position, pose.compute_rotation() @ turn.as_matrix())
    fields: dict[str, Any] = asdict(machine) | {'moved_view': View(pose, lens)}
    return _MovedMachine(**fields)
