"""`mmpst benchmark calibration`: limb errors on simulated machines with random views."""

import logging
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np
from tabulate import tabulate

from mmpst.errors import InputError
from mmpst.machine.limbs import measure_limb_errors
from mmpst.shots.boundaries import get_boundaries_path
from mmpst.shots.calibration import CalibrationError, calibrate_camera
from mmpst.shots.data_directory import WALL_NAME, find_shot_directories, read_shots
from mmpst.shots.folder import LABELS_NAME
from mmpst.simulation.campaign import Campaign, simulate_campaign
from mmpst.simulation.random_machine import draw_random_machine

logger = logging.getLogger(__name__)

MAX_LIMB_ERROR = 0.005
_FITTED_SHOT_COUNT, _HELD_OUT_SHOT_COUNT, _FRAMES_PER_SHOT = 16, 4, 8


class MachineResult(msgspec.Struct):
    """Errors and uncertainties are in image widths."""

    seed: int
    view: str
    limb_error: float
    """The mean over the outlines of shots that the calibration did not see."""
    limb_uncertainty: float | None
    explained_fraction: float | None
    failures: tuple[str, ...]
    cpu_time_s: float

    @property
    def outcome(self) -> str:
        if self.failures:
            return 'reported as failed'
        return 'good' if self.limb_error <= MAX_LIMB_ERROR else 'wrong, not reported'


class CalibrationResults(msgspec.Struct):
    has_outlines: bool
    has_wall: bool
    machines: list[MachineResult]

    def __str__(self) -> str:
        rows = [
            (
                m.seed,
                m.view,
                m.limb_error,
                m.limb_uncertainty,
                m.explained_fraction,
                m.cpu_time_s,
                m.outcome,
            )
            for m in self.machines
        ]
        headers = ('seed', 'view', 'limb error', 'uncertainty', 'explained', 'CPU s', 'outcome')
        table = tabulate(rows, headers, floatfmt=('', '', '.2%', '.2%', '.0%', '.0f'))
        outcomes = [machine.outcome for machine in self.machines]
        counts = ', '.join(f'{outcomes.count(name)} {name}' for name in dict.fromkeys(outcomes))
        return (
            f'{table}\n{len(outcomes)} SIMULATED machines: {counts}. Good is within '
            f"{MAX_LIMB_ERROR:.1%} of the image's width."
        )


def measure_calibration(
    seeds: Iterable[int] = range(20), has_outlines: bool = True, has_wall: bool = True
) -> CalibrationResults:
    """Simulates and calibrates one machine for each of `seeds`, independently of the others."""
    seeds = list(seeds)
    if min(seeds, default=-1) < 0:
        raise InputError(f'`seeds` is {seeds}; give one or more integers from 0.')
    results = CalibrationResults(has_outlines, has_wall, [])
    for seed in seeds:
        with tempfile.TemporaryDirectory(prefix='mmpst-calibration-') as directory:
            result = _measure_machine(Path(directory), seed, has_outlines, has_wall)
        logger.info('Seed %d: %.2f%%, %s.', seed, 100 * result.limb_error, result.outcome)
        results.machines.append(result)
    return results


def _measure_machine(
    directory: Path, seed: int, has_outlines: bool, has_wall: bool
) -> MachineResult:
    data, (settings, camera) = directory / 'shots', draw_random_machine(seed)
    shot_count = _FITTED_SHOT_COUNT + _HELD_OUT_SHOT_COUNT
    simulate_campaign(
        data,
        Campaign(
            shots=shot_count, frames=_FRAMES_PER_SHOT, seed=seed, camera=camera, machine=settings
        ),
    )
    names = list(find_shot_directories(data))
    fitted_names, held_out_shots = (
        names[:_FITTED_SHOT_COUNT],
        read_shots(data, names[_FITTED_SHOT_COUNT:]),
    )
    outlines = [b.outline for shot in held_out_shots for b in shot.get_frame_boundaries() if b]
    if not has_wall:
        (data / WALL_NAME).unlink()
    for name in [] if has_outlines else fitted_names:
        get_boundaries_path(data / name / LABELS_NAME).unlink()
    start_s = time.process_time()
    try:
        machine = calibrate_camera(data, shot_names=fitted_names)
    except CalibrationError as error:
        if error.machine is None:
            raise
        machine = error.machine
    cpu_time_s = time.process_time() - start_s
    truth, report = settings.build_geometry(), machine.calibration
    assert report is not None
    errors = measure_limb_errors(
        outlines, machine.camera, truth.camera, truth.occluder, report.image_size
    )
    pose, lens = truth.camera.pose, truth.camera.lens
    view = f'{lens.model}, yaw {pose.yaw_deg:.0f}, roll {pose.roll_deg:.0f}'
    return MachineResult(
        seed,
        f'{view}, mirrored' if lens.mirrored else view,
        float(np.nanmean(errors)),
        report.limb_uncertainty,
        report.explained_fraction,
        report.failures,
        cpu_time_s,
    )
