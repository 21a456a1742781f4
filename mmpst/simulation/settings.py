"""The simulated machine: what `machine` files describe."""

from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.files import PathLike, read_json, read_settings
from mmpst.machine import view as camera_view
from mmpst.machine.description import Machine, read_machine
from mmpst.machine.lens import Lens
from mmpst.plasma.wall import clean_wall
from mmpst.simulation.chamber import Chamber
from mmpst.simulation.discharge import PlasmaRange
from mmpst.simulation.plasma_conditions import EventProbabilities
from mmpst.simulation.schedule import DEFAULT_CAMERA
from mmpst.simulation.solovev import MAX_ASPECT_RATIO
from mmpst.simulation.vessel import Vessel, View

# The camera's distance from the outer wall, in minor radii.
_CAMERA_CLEARANCE = 0.015
# In minor radii. The analytic flux is singular on the axis.
_MIN_COLUMN_RADIUS = 0.1


class SimulatedMachine(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    vessel: Vessel = Vessel()
    view: View = View()
    plasma: PlasmaRange = PlasmaRange()
    events: EventProbabilities = EventProbabilities()
    camera_drift: Annotated[float, msgspec.Meta(ge=0, le=10)] = 1.0
    """Scales the change of aim between shots, which is about 0.25% of the width at 1."""
    geometry: Machine | None = None
    """A real wall and camera. They replace `view`, and the sizes in `vessel`."""

    def __post_init__(self) -> None:
        if self.plasma.min_triangularity > self.vessel.max_triangularity:
            raise InputError('plasma.min_triangularity must not exceed vessel.max_triangularity')

    @property
    def calibrated_image_size(self) -> tuple[int, int] | None:
        calibration = self.geometry.calibration if self.geometry else None
        return calibration.image_size if calibration else None

    @property
    def default_camera(self) -> Camera:
        size = self.calibrated_image_size
        return Camera(*size, DEFAULT_CAMERA.pixel_format) if size else DEFAULT_CAMERA

    def build_geometry(self) -> Machine:
        if self.geometry:
            return self.geometry
        vessel, view = self.vessel, self.view
        wall, z = vessel.build_wall(), view.height * vessel.half_height
        dome = wall[: wall[:, 1].argmax()]
        r = float(np.interp(z, dome[:, 1], dome[:, 0])) - _CAMERA_CLEARANCE * vessel.minor_radius
        # A positive yaw in `view` turns left and a positive roll anticlockwise, unlike in a Pose.
        pose = camera_view.Pose(r, z, -view.yaw_deg, view.pitch_deg, -view.roll_deg)
        lens = Lens.from_field_of_view('fisheye', view.field_deg)
        return Machine.from_arrays(wall, camera_view.View(pose, lens), occluder=wall)

    def build_chamber(self) -> Chamber:
        if self.geometry:
            chamber = Chamber.from_wall(clean_wall(self.geometry.limiter, '`machine`'))
        else:
            chamber = Chamber.from_vessel(self.vessel)
        if (aspect_ratio := chamber.centre[0] / chamber.minor_radius) > MAX_ASPECT_RATIO:
            raise InputError(
                f'`machine`: its major radius is {aspect_ratio:.3g} times its minor radius; '
                f'give a ratio of at most {MAX_ASPECT_RATIO}.'
            )
        if (column_radius := chamber.wall[:, 0].min()) < _MIN_COLUMN_RADIUS * chamber.minor_radius:
            raise InputError(
                f'`machine`: its limiter reaches R = {column_radius:g} m, so it has no central '
                'column; give a limiter that goes around one.'
            )
        return chamber


class _SettingsFile(SimulatedMachine, frozen=True, forbid_unknown_fields=True):
    geometry: Machine | str | None = None  # type: ignore[assignment]


def read_simulated_machine(path: PathLike) -> SimulatedMachine:
    """Reads simulator settings, or the machine file that `mmpst calibrate` writes.

    In settings, `geometry` may name such a machine file, relative to `path`.
    """
    path = Path(path)
    if 'limiter' in map(str.lower, read_json(path, dict[str, Any])):
        return SimulatedMachine(geometry=read_machine(path))
    fields = msgspec.structs.asdict(read_settings(path, _SettingsFile))
    if isinstance(fields['geometry'], str):
        fields['geometry'] = read_machine(path.parent / fields['geometry'])
    return SimulatedMachine(**fields)
