"""`mmpst control`: Figure 12, beside the same discharges on magnetics alone and uncontrolled."""

import math
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
from tabulate import tabulate

from mmpst.benchmark.camera_sensor import SimulatedCameraSensor
from mmpst.benchmark.user_controller import ControllerSource, create_controller
from mmpst.errors import InputError
from mmpst.files import PathLike, read_settings
from mmpst.outputs import FIGURE_FILE, check_output, save_figure
from mmpst.parallel import track_progress
from mmpst.realtime import ShapeEstimator
from mmpst.realtime.bundle import Bundle
from mmpst.report.figures.control import plot_control
from mmpst.report.metrics import compute_rms
from mmpst.simulation.campaign import SIMULATOR_VERSION
from mmpst.simulation.control.discharge import SteeredDivertedDischarge
from mmpst.simulation.control.loop import run_discharge
from mmpst.simulation.control.scenario import DischargeFactory, OuterGapScenario, Scenario
from mmpst.simulation.legacy.machine import Machine as LegacyMachine
from mmpst.simulation.legacy.renderer import Renderer as LegacyRenderer
from mmpst.simulation.legacy.steered_discharge import SteeredLegacyDischarge
from mmpst.simulation.renderer import Renderer
from mmpst.simulation.settings import SimulatedMachine, read_simulated_machine

_SCENARIOS = {'r': Scenario, 'outer-gap': OuterGapScenario}
_VALID_RANGES = {
    'discharges': (1, 1000),
    'seed': (0, 2**32),
    'window_s': (0.01, 60),
    'fps': (10, 5000),
    'latency_ms': (0, 100),
    'cover_at_ms': (0, math.inf),
}


@dataclass(frozen=True)
class Experiment:
    """The options of `mmpst control`."""

    discharges: int = 1
    seed: int = 0
    window_s: float = 0.5
    fps: float = 500.0
    latency_ms: float = 1.0
    cover_at_ms: float = math.inf
    hold: str = 'R'
    controller: ControllerSource | None = None

    def __post_init__(self) -> None:
        if self.hold.lower() not in _SCENARIOS:
            raise InputError(f'`hold` is {self.hold!r}; give R or outer-gap.')
        for name, (low, high) in _VALID_RANGES.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise InputError(f'`{name}` is {value}; give {low} to {high}.')


class DischargeResult(msgspec.Struct):
    """The RMS distance of the true value from its target, in the camera's window."""

    seed: int
    camera_cm: float
    magnetics_cm: float
    uncontrolled_cm: float
    fraction_on_camera: float = msgspec.field(name='share_on_camera')


class ControlReport(msgspec.Struct):
    results: list[DischargeResult] = msgspec.field(name='outcomes')
    quantity: str
    synthetic: bool = True

    def __str__(self) -> str:
        header = ('Seed', 'Camera', 'Magnetics alone', 'No control', 'Time on the camera')
        rows = map(msgspec.structs.astuple, self.results)
        table = tabulate(rows, header, floatfmt=('', '.2f', '.2f', '.2f', '.0%'))
        title = f'RMS of the true {self.quantity} from its target in the window, in cm'
        return f'SYNTHETIC plant. {title}:\n{table}'


def build_discharge_factory(
    estimator: ShapeEstimator, machine_path: PathLike | None, max_exposure_ms: float
) -> DischargeFactory:
    """For the simulator whose shots trained the model: it cannot read those of the other one."""
    camera = estimator.camera
    if estimator.bundle.card.simulator_version == SIMULATOR_VERSION:
        machine = read_simulated_machine(machine_path) if machine_path else SimulatedMachine()
        renderer = Renderer(machine, camera)
        return partial(SteeredDivertedDischarge, machine, renderer, max_exposure_ms)
    legacy = read_settings(Path(machine_path), LegacyMachine) if machine_path else LegacyMachine()
    return partial(SteeredLegacyDischarge, legacy, LegacyRenderer(legacy, camera), max_exposure_ms)


def _check_outer_gap(bundle: Bundle) -> None:
    layout = bundle.boundary_layout
    has_outer_gap = layout is not None and 'outer' in layout.gap_names
    if not has_outer_gap or bundle.card.simulator_version != SIMULATOR_VERSION:
        raise InputError(
            f'{bundle.path}: predicts no outer gap of this simulator; train on new shots of '
            '`mmpst simulate`, or omit `hold`.'
        )


def run_experiment(
    bundle: PathLike,
    experiment: Experiment,
    machine_path: PathLike | None = None,
    figure_path: PathLike | None = None,
) -> ControlReport:
    """`machine_path` is as for `mmpst simulate`. The figure shows the first discharge."""
    if figure_path:
        check_output(figure_path, FIGURE_FILE)
    estimator = ShapeEstimator(bundle)
    if not estimator.synthetic:
        raise InputError(
            f'{bundle}: was trained on a real machine, and this plant is simulated; '
            'give a model of `mmpst simulate` shots.'
        )
    scenario_type = _SCENARIOS[experiment.hold.lower()]
    if scenario_type is OuterGapScenario:
        _check_outer_gap(estimator.bundle)
    create_discharge = build_discharge_factory(estimator, machine_path, 1000 / experiment.fps)
    seeds = range(experiment.seed, experiment.seed + experiment.discharges)
    results = []
    for seed in track_progress(seeds, 'Running', len(seeds), 'discharge'):
        controller = create_controller(experiment.controller) if experiment.controller else None
        scenario = scenario_type(create_discharge, seed, experiment.window_s)
        sensor = SimulatedCameraSensor(
            estimator,
            scenario,
            period_s=1 / experiment.fps,
            latency_s=experiment.latency_ms / 1000,
            covered_from_s=experiment.cover_at_ms / 1000,
        )
        camera, magnetics = run_discharge(scenario, sensor, controller), run_discharge(scenario)
        uncontrolled = run_discharge(scenario, controlled=False)
        window = slice(*scenario.time_s.searchsorted(scenario.window_s))
        camera_cm, magnetics_cm, uncontrolled_cm = (
            100 * float(compute_rms(traces.true[window] - scenario.target))
            for traces in (camera, magnetics, uncontrolled)
        )
        fraction = float(camera.uses_camera[window].mean())
        results.append(DischargeResult(seed, camera_cm, magnetics_cm, uncontrolled_cm, fraction))
        if figure_path and seed == experiment.seed:
            traces = {
                'magnetic signal': camera.magnetic,
                'camera, where good': camera.camera,
                'true': camera.true,
                'true, on magnetics alone': magnetics.true,
                'true, with no control': uncontrolled.true,
            }
            figure = plot_control(
                scenario.time_s,
                scenario.window_s,
                scenario.quantity,
                scenario.target,
                traces,
                camera.coil_field,
            )
            save_figure(figure, figure_path)
    return ControlReport(results, scenario_type.quantity)
