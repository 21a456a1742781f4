"""A directory of shots of the legacy simulator."""

from functools import partial
from pathlib import Path

import numpy as np

from mmpst.files import PathLike
from mmpst.plasma.labels import Labels
from mmpst.plasma.outline import measure_shape
from mmpst.shots.folder import write_shot
from mmpst.simulation.legacy.conditions import Conditions
from mmpst.simulation.legacy.discharge import Discharge, Plasma
from mmpst.simulation.legacy.equilibrium import scale_into_vessel
from mmpst.simulation.legacy.machine import Machine
from mmpst.simulation.legacy.renderer import Renderer
from mmpst.simulation.schedule import Schedule, create_data_directory, write_shots


class Campaign(Schedule, frozen=True, forbid_unknown_fields=True):
    """Settings that decide every byte of a simulated data directory."""

    machine: Machine = Machine()


def simulate_campaign(
    data: PathLike, campaign: Campaign, boundary: np.ndarray | None = None
) -> None:
    """Writes the shots into the new directory `data`, atomically.

    With `boundary`, another machine's outline, every frame shows that plasma, scaled into the
    vessel, under each shot's own conditions.
    """
    with create_data_directory(data, campaign) as directory:
        renderer = Renderer(campaign.machine, campaign.camera)
        plasma = None if boundary is None else scale_into_vessel(campaign.machine, boundary)
        write_shots(directory, campaign.shots, partial(_write_shot, campaign, renderer, plasma))


def _write_shot(
    campaign: Campaign, renderer: Renderer, fixed_plasma: Plasma | None, directory: Path, index: int
) -> None:
    physics_rng, timing_rng, noise_rng = campaign.spawn_generators(index)
    discharge = Discharge(campaign.machine.vessel, physics_rng)
    conditions = Conditions(physics_rng, discharge.duration_s, campaign.max_exposure_ms)
    time_s = campaign.draw_frame_times(discharge.duration_s, timing_rng)
    if fixed_plasma is None:
        labels = discharge.build_labels(physics_rng)
    else:
        shapes = np.tile(measure_shape(fixed_plasma.boundary), (len(time_s), 1))
        labels = Labels(time_s, shapes, np.full(len(time_s), np.nan))
    frames = (
        renderer(fixed_plasma or discharge.plasma(time), conditions, time, noise_rng)
        for time in time_s.tolist()
    )
    exposure_ms = conditions.exposure_ms
    write_shot(directory, frames, campaign.camera, time_s, exposure_ms, labels, synthetic=True)
