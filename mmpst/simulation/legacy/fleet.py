"""Frames of many random machines in one frame format: the data of the shipped weights."""

from pathlib import Path

import numpy as np

from mmpst.atomic import atomic_directory, write_json
from mmpst.camera.reduce import Reducer
from mmpst.camera.spec import Camera, Reduction
from mmpst.parallel import map_with_progress
from mmpst.plasma.labels import Labels
from mmpst.plasma.outline import measure_shape
from mmpst.shots.data_directory import Split, find_shot_directories
from mmpst.shots.folder import write_shot
from mmpst.simulation.legacy.conditions import Conditions
from mmpst.simulation.legacy.discharge import Discharge
from mmpst.simulation.legacy.machine import Machine
from mmpst.simulation.legacy.renderer import Renderer
from mmpst.simulation.vessel import Vessel, View

_STORED_CAMERA = Camera(80, 80, 'RGB16')
_FRAME_SIZES = ((320, 180), (280, 210), (240, 240))
_FRAMES_PER_DISCHARGE = 2


def _draw_machine(rng: np.random.Generator) -> Machine:
    """An image does not show its scale, so all machines have the default minor radius."""
    aspect_ratio = float(np.exp(rng.uniform(np.log(1.35), np.log(4))))
    minor_radius = Vessel().minor_radius
    kappa, delta, reflectivity = rng.uniform([1.4, 0.3, 0.1], [2.4, 0.7, 0.8]).tolist()
    height_and_angles = rng.normal(size=4).clip(-2.5, 2.5) * [0.08, 15, 5, 4]
    layout_seed = int(rng.integers(1000, 2**31))
    return Machine(
        Vessel(aspect_ratio * minor_radius, minor_radius, kappa, delta, reflectivity, layout_seed),
        View(rng.uniform(100, 170), *height_and_angles.tolist()),
    )


def simulate_fleet(data: Path, machines: int, frames: int) -> None:
    """Writes a shot for each machine, with R as if it had the default major radius."""
    with atomic_directory(data) as directory:

        def write_machine_shot(index: int) -> None:
            _write_machine_shot(directory / f'machine{index:04d}', index, frames)

        map_with_progress(write_machine_shot, range(machines), 'Simulating', 'machine')
        *train_names, val_name = find_shot_directories(directory)
        write_json(directory / 'split.json', Split(list(train_names), [val_name]))


def _write_machine_shot(directory: Path, machine_index: int, frame_count: int) -> None:
    rng = np.random.default_rng([machine_index, 0, 8])
    machine = _draw_machine(rng)
    width, height = _FRAME_SIZES[machine_index % len(_FRAME_SIZES)]
    camera = Camera(width, height, 'Mono8' if rng.random() < 0.35 else 'BayerGB8')
    renderer = Renderer(machine, camera)
    reducer = Reducer(Reduction.from_camera(camera, size=_STORED_CAMERA.width))
    images, shapes = [], np.empty((frame_count, 6))
    for index in range(frame_count):
        if index % _FRAMES_PER_DISCHARGE == 0:
            discharge = Discharge(machine.vessel, rng)
            conditions = Conditions(rng, discharge.duration_s)
        time_s = rng.uniform(0.02, 0.98) * discharge.duration_s
        plasma = discharge.plasma(time_s)
        image = reducer(renderer(plasma, conditions, time_s, rng)).transpose(1, 2, 0).clip(0, 1)
        images.append(np.rint(image * _STORED_CAMERA.format.full_scale).astype(np.uint16))
        shapes[index] = measure_shape(plasma.boundary)
    shapes[:, 0] += Vessel().major_radius - machine.vessel.major_radius
    times_s = np.arange(frame_count, dtype=float)
    labels = Labels(times_s, shapes, np.full(frame_count, np.nan))
    write_shot(directory, images, _STORED_CAMERA, times_s, labels=labels, synthetic=True)
