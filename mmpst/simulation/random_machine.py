"""Random machines and views, on which calibration is measured."""

import math

import numpy as np

from mmpst.camera.spec import Camera
from mmpst.machine.description import Machine
from mmpst.machine.lens import Lens, LensModel
from mmpst.machine.view import Pose, View
from mmpst.simulation.settings import SimulatedMachine
from mmpst.simulation.vessel import Vessel

_FRAME_SIZES = ((320, 224), (320, 180), (256, 256), (224, 320))
# The range of the field across the longer side, in degrees, by whether the view is tangential.
_FIELDS_DEG = {
    (False, 'pinhole'): (85, 120),
    (False, 'fisheye'): (110, 170),
    (True, 'pinhole'): (60, 95),
    (True, 'fisheye'): (70, 120),
}
_TANGENTIAL_PROBABILITY, _CROP_PROBABILITY, _MIRROR_PROBABILITY = 0.4, 0.3, 0.3
_RECESSED_PROBABILITY, _ROTATION_PROBABILITY = 0.4, 0.4


def draw_random_machine(seed: int) -> tuple[SimulatedMachine, Camera]:
    """A vessel of aspect ratio 1.35 to 4, and a camera that does not drift between shots.

    The view is wide-angle or tangential, through a distorting pinhole or fisheye lens. It may be
    cropped off centre, mirrored, and rotated by any angle. `machine.geometry` is the truth.
    """
    rng = np.random.default_rng([seed, 0, 14])
    minor_radius = rng.uniform(0.25, 1.0)
    vessel = Vessel(
        major_radius=minor_radius * math.exp(rng.uniform(math.log(1.35), math.log(4))),
        minor_radius=minor_radius,
        max_elongation=rng.uniform(1.5, 2.3),
        max_triangularity=rng.uniform(0.3, 0.7),
        reflectivity=rng.uniform(0.1, 0.8),
        layout_seed=int(rng.integers(2**31)),
    )
    width, height = _FRAME_SIZES[rng.integers(len(_FRAME_SIZES))]
    camera = Camera(width, height, 'Mono8' if rng.random() < 0.5 else 'BayerGB8')
    is_tangential = rng.random() < _TANGENTIAL_PROBABILITY
    view = View(_draw_pose(vessel, is_tangential, rng), _draw_lens(camera, is_tangential, rng))
    wall = vessel.build_wall()
    geometry = Machine.from_arrays(wall, view, occluder=wall)
    return SimulatedMachine(vessel, camera_drift=0.0, geometry=geometry), camera


def _draw_pose(vessel: Vessel, is_tangential: bool, rng: np.random.Generator) -> Pose:
    r = vessel.outer_radius - 0.05 * vessel.minor_radius
    if rng.random() < _RECESSED_PROBABILITY:
        r += rng.uniform(0, 0.8) * vessel.minor_radius
    z = rng.uniform(-0.3, 0.3) * vessel.minor_radius
    yaw_deg, pitch_deg, roll_deg = (rng.normal(size=3).clip(-2, 2) * [6, 4, 3]).tolist()
    if is_tangential:
        tangency_radius = vessel.major_radius - rng.uniform(0, 0.5) * vessel.minor_radius
        yaw_deg = float(rng.choice([-1, 1])) * math.degrees(math.asin(tangency_radius / r))
    if rng.random() < _ROTATION_PROBABILITY:
        is_right_angle = rng.random() < 0.5
        roll_deg += float(rng.choice([-90, 90, 180]) if is_right_angle else rng.uniform(0, 360))
    return Pose(r, z, yaw_deg, pitch_deg, (roll_deg + 180) % 360 - 180)


def _draw_lens(camera: Camera, is_tangential: bool, rng: np.random.Generator) -> Lens:
    model: LensModel = 'pinhole' if rng.random() < 0.5 else 'fisheye'
    field_deg = rng.uniform(*_FIELDS_DEG[is_tangential, model])
    focal_length = Lens.from_field_of_view(model, field_deg).focal_length
    focal_length *= max(camera.width, camera.height) / camera.width
    # Stronger barrel distortion would fold back before the corners of the frame.
    corner_radius = math.hypot(1, camera.height / camera.width) / 2 / focal_length
    distortion = rng.uniform(-0.1, 0.04) / max(corner_radius**2, 1)
    offset = rng.normal(0, 0.01, 2)
    if rng.random() < _CROP_PROBABILITY:
        zoom = rng.uniform(1.15, 1.5)
        focal_length *= zoom
        offset += rng.uniform(-0.5, 0.5, 2) * (zoom - 1) * [1, camera.height / camera.width]
    x, y = offset.tolist()
    return Lens(model, focal_length, (x, y), (distortion,), rng.random() < _MIRROR_PROBABILITY)
