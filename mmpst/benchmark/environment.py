"""The input frames of the latency benchmarks, and a description of the host."""

import platform
from importlib.metadata import version

import numpy as np

from mmpst.benchmark.timing import DISTINCT_FRAME_COUNT
from mmpst.camera.spec import Camera
from mmpst.realtime.backends.openvino import get_cpu_name
from mmpst.simulation.campaign import Campaign, SimulatedShot
from mmpst.simulation.legacy.conditions import Conditions
from mmpst.simulation.legacy.discharge import Discharge
from mmpst.simulation.legacy.machine import Machine
from mmpst.simulation.legacy.renderer import Renderer as LegacyRenderer
from mmpst.simulation.renderer import Renderer

FULL_HD, FULL_HD_10_BIT = Camera(1920, 1080, 'BayerGB8'), Camera(1920, 1080, 'BayerGB10')
LEGACY_SIMULATOR_VERSION = 1
_FLAT_TOP_FRACTIONS = np.linspace(0.3, 0.7, DISTINCT_FRAME_COUNT)


def render_sample_frames(camera: Camera, simulator_version: int) -> list[np.ndarray]:
    """Distinct frames of a simulated flat top.

    Give the card's `simulator_version`: other frames are flagged, which ends the checks early.
    """
    if simulator_version == LEGACY_SIMULATOR_VERSION:
        return _render_legacy_frames(camera)
    campaign = Campaign(shots=1, frames=DISTINCT_FRAME_COUNT, seed=1, camera=camera)
    shot = SimulatedShot(campaign, Renderer(campaign.machine, camera), 0)
    shot.time_s, shot.conditions.exposure_ms = _FLAT_TOP_FRACTIONS * shot.time_s[-1], 1.0
    return [frame.image for frame in shot.render_frames()]


def _render_legacy_frames(camera: Camera) -> list[np.ndarray]:
    rng, machine = np.random.default_rng(1), Machine()
    discharge, render = Discharge(machine.vessel, rng), LegacyRenderer(machine, camera)
    conditions = Conditions(rng, discharge.duration_s)
    conditions.exposure_ms = 1.0
    frame_times_s = _FLAT_TOP_FRACTIONS * discharge.duration_s
    return [render(discharge.plasma(time_s), conditions, time_s, rng) for time_s in frame_times_s]


def describe_machine() -> str:
    packages = ', '.join(f'{name} {version(name)}' for name in ('openvino', 'onnxruntime', 'numba'))
    return f'{get_cpu_name()} ({platform.machine()}), {packages}'
