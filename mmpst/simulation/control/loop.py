"""One discharge under control."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from mmpst.errors import InputError
from mmpst.simulation.control.pid import Pid
from mmpst.simulation.control.plant import Plant, PlantSettings
from mmpst.simulation.control.scenario import STEP_S, Scenario

_PLANT_SETTINGS = PlantSettings()
_OFFSET_AVERAGE_STEPS = 500
_TUNED_MAJOR_RADIUS = 1.78


class Observation(NamedTuple):
    """A controller's input in one step. docs/control_system.md describes each field."""

    time_s: float
    error: float
    sensor_changed: bool
    uses_camera: bool
    target: float
    magnetic: float
    record: Any


type Controller = Callable[[Observation], float]
"""Returns the supply's command in tesla. A positive one pushes the plasma inwards."""
type CameraSensor = Callable[[int, float], tuple[float, Any]]
"""From the step and the true R to the camera's value, NaN unless good, and its record."""


class Traces(NamedTuple):
    """A value for each step. The first three are of the controlled quantity, in metres."""

    true: np.ndarray
    magnetic: np.ndarray
    camera: np.ndarray
    """NaN where the record was not good."""
    uses_camera: np.ndarray
    coil_field: np.ndarray


class _SensorSelector:
    """Selects the camera's value unless it is NaN, and else the magnetic one.

    While on the camera it estimates the magnetic signal's offset, so that a fallback has no jump.
    """

    def __init__(self) -> None:
        self.uses_camera, self._offset, self._sample_count = False, 0.0, 0

    def select_value(self, magnetic: float, camera: float) -> tuple[float, bool]:
        """The value, and whether the sensor has just changed."""
        used_camera, self.uses_camera = self.uses_camera, not math.isnan(camera)
        if not self.uses_camera:
            return magnetic - self._offset, used_camera
        self._sample_count = min(self._sample_count + 1, _OFFSET_AVERAGE_STEPS)
        self._offset += (magnetic - camera - self._offset) / self._sample_count
        return camera, not used_camera


def build_pid_controller(scenario: Scenario) -> Controller:
    # The PID's zeros lie near the plant's two slow poles, and the loop crosses over at about 25 Hz.
    gain = (_TUNED_MAJOR_RADIUS / scenario.discharge.major_radius) ** 2
    pid = Pid(0.45 * gain, 12 * gain, 0.008 * gain, 0.002, _PLANT_SETTINGS.supply_limit_t, STEP_S)
    return lambda observation: pid(observation.error, observation.sensor_changed)


def run_discharge(
    scenario: Scenario,
    sensor: CameraSensor | None = None,
    controller: Controller | None = None,
    controlled: bool = True,
) -> Traces:
    """Without `sensor`, the loop runs on magnetics alone. The default `controller` is the PID."""
    (start_s, end_s), target, sign = scenario.window_s, scenario.target, scenario.sign
    start_r = scenario.find_target_radius()
    if controlled:  # The loop has held the magnetic signal on target, so R is off by its error.
        start_r -= scenario.magnetic_error[0]
    wall_radius = 1.4 * scenario.discharge.minor_radius
    plant = Plant(_PLANT_SETTINGS, start_r, scenario.a[0], scenario.beta_p[0], wall_radius)
    controller = controller or build_pid_controller(scenario)
    selector, rows = _SensorSelector(), []
    inputs = np.column_stack(
        [scenario.time_s, scenario.a, scenario.beta_p, scenario.magnetic_error]
    )
    for step, (time_s, a, beta_p, magnetic_error) in enumerate(inputs.tolist()):
        true = scenario.compute_true_value(step, plant.r)
        magnetic = true + sign * magnetic_error
        camera, record = sensor(step, plant.r) if sensor else (math.nan, None)
        is_in_window = start_s <= time_s < end_s
        value, has_changed = selector.select_value(magnetic, camera if is_in_window else math.nan)
        rows.append((true, magnetic, camera, selector.uses_camera, plant.coil_field))
        error = sign * (value - target)
        observation = Observation(
            time_s, error, has_changed, selector.uses_camera, target, magnetic, record
        )
        command_t = _check_command(controller(observation), time_s) if controlled else 0.0
        plant.advance_time(command_t, a, beta_p, STEP_S)
    return Traces(*np.array(rows).T)


def _check_command(command: object, time_s: float) -> float:
    if not isinstance(command, int | float | np.floating) or not math.isfinite(command):
        raise InputError(
            f'`controller` returned {command!r:.60} at {time_s:.4f} s; '
            'return a finite number in tesla.'
        )
    return float(command)
