"""A campaign of simulated shots, in memory or as a data directory."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.formats.csv_table import read_table, write_table
from mmpst.machine.description import write_machine
from mmpst.plasma.boundary import Boundary
from mmpst.plasma.labels import Labels
from mmpst.shots.data_directory import write_data_wall
from mmpst.shots.folder import write_shot
from mmpst.simulation.chamber import Chamber
from mmpst.simulation.discharge import Discharge
from mmpst.simulation.plasma_conditions import Events, PlasmaConditions
from mmpst.simulation.real_equilibria import (
    RealEquilibrium,
    load_equilibria,
    load_scaled_equilibrium,
)
from mmpst.simulation.renderer import Renderer
from mmpst.simulation.schedule import Schedule, create_data_directory, write_shots
from mmpst.simulation.settings import SimulatedMachine

SIMULATOR_VERSION = 2
EVENTS_NAME, MACHINE_NAME = 'events.csv', 'machine.json'
_MAX_ASPECT_RATIO_ERROR = 0.01


class Campaign(Schedule, frozen=True, forbid_unknown_fields=True):
    """Settings that decide every byte of a simulated data directory."""

    machine: SimulatedMachine = SimulatedMachine()

    def __post_init__(self) -> None:
        super().__post_init__()
        if size := self.machine.calibrated_image_size:
            ratio = self.camera.width / self.camera.height * size[1] / size[0]
            if abs(ratio - 1) > _MAX_ASPECT_RATIO_ERROR:
                raise InputError(
                    f'`camera` is {self.camera}, but `machine` was calibrated on frames of '
                    f'{size[0]}x{size[1]}; give a size with that aspect ratio.'
                )


class RenderedFrame(NamedTuple):
    image: np.ndarray
    """The raw frame."""
    boundary: Boundary
    """The true one, without the noise of the labels."""
    current_fraction: float
    """Of the flat top's current. At 0 the frame shows no plasma."""
    events: Events


class SimulatedShot:
    """Shot `index` of `campaign`: a random discharge, or else a sequence of `equilibria`."""

    def __init__(
        self,
        campaign: Campaign,
        renderer: Renderer,
        index: int,
        equilibria: Sequence[RealEquilibrium] = (),
    ) -> None:
        self._renderer, machine = renderer, campaign.machine
        self._physics_rng, timing_rng, self._noise_rng = campaign.spawn_generators(index)
        self._discharge = discharge = Discharge(
            renderer.chamber, machine.vessel, machine.plasma, self._physics_rng
        )
        self.conditions = PlasmaConditions(
            self._physics_rng,
            discharge.duration_s,
            campaign.max_exposure_ms,
            machine.events,
            discharge.flat_top_s,
        )
        self.conditions.misalignment *= machine.camera_drift
        self.time_s = campaign.draw_frame_times(discharge.duration_s, timing_rng)
        self._equilibria: list[RealEquilibrium] = []
        if equilibria:
            # Each burst holds one equilibrium, and the shots interleave to cover all of them.
            bursts = np.arange(campaign.frames) // campaign.burst
            positions = (bursts + (index + 0.5) / campaign.shots) / campaign.burst_count
            self._equilibria = [equilibria[int(p * len(equilibria))] for p in positions]

    def build_labels(self) -> Labels:
        if not self._equilibria:
            return self._discharge.build_labels(self._physics_rng)
        boundaries = tuple(equilibrium.boundary for equilibrium in self._equilibria)
        shapes = np.array([equilibrium.shape for equilibrium in self._equilibria])
        return Labels(self.time_s, shapes, np.full(len(shapes), np.nan), boundaries=boundaries)

    def render_frames(self) -> Iterator[RenderedFrame]:
        equilibria = self._equilibria or self._discharge.compute_equilibria(self.time_s)
        fractions = np.ones_like(self.time_s)
        if not self._equilibria:
            fractions = self._discharge.compute_current_fraction(self.time_s)
        rows = zip(equilibria, fractions.tolist(), self.time_s.tolist(), strict=True)
        for equilibrium, fraction, time_s in rows:
            image, events = self._renderer.render_frame(
                equilibrium, fraction, self.conditions, time_s, self._noise_rng
            )
            yield RenderedFrame(image, equilibrium.boundary, fraction, events)


def render_campaign(campaign: Campaign) -> Iterator[RenderedFrame]:
    """The frames that `simulate_campaign` would write, shot after shot."""
    renderer = Renderer(campaign.machine, campaign.camera)
    for index in range(campaign.shots):
        yield from SimulatedShot(campaign, renderer, index).render_frames()


def simulate_campaign(
    data: PathLike,
    campaign: Campaign,
    equilibria: Sequence[PathLike] = (),
    equilibrium: PathLike | None = None,
) -> None:
    """Writes the shots, the wall and the true machine into the new directory `data`, atomically.

    Args:
        equilibria: Files or directories of real equilibria, which the shots show unscaled.
        equilibrium: A g-file whose plasma every frame shows, scaled into the vessel.
    """
    if equilibria and equilibrium:
        raise InputError('`equilibria` and `equilibrium` exclude each other; give one of them.')

    def load_sequence(chamber: Chamber) -> list[RealEquilibrium]:
        if equilibrium:
            return [load_scaled_equilibrium(chamber, equilibrium)]
        return load_equilibria(chamber, equilibria) if equilibria else []

    write_campaign(data, campaign, load_sequence)


def write_campaign(
    data: PathLike, campaign: Campaign, build_sequence: Callable[[Chamber], list[RealEquilibrium]]
) -> None:
    """`build_sequence` gives the equilibria that the shots show; none for random discharges."""
    with create_data_directory(data, campaign) as directory:
        renderer = Renderer(campaign.machine, campaign.camera)
        sequence = build_sequence(renderer.chamber)

        def write_simulated_shot(shot_directory: Path, index: int) -> None:
            _write_shot(
                shot_directory, SimulatedShot(campaign, renderer, index, sequence), campaign
            )

        write_shots(directory, campaign.shots, write_simulated_shot)
        write_data_wall(directory, renderer.chamber.wall)
        write_machine(directory / MACHINE_NAME, renderer.geometry)


def _write_shot(directory: Path, shot: SimulatedShot, campaign: Campaign) -> None:
    events: list[Events] = []

    def iterate_images() -> Iterator[np.ndarray]:
        for frame in shot.render_frames():
            events.append(frame.events)
            yield frame.image

    write_shot(
        directory,
        iterate_images(),
        campaign.camera,
        shot.time_s,
        shot.conditions.exposure_ms,
        shot.build_labels(),
        synthetic=True,
        simulator_version=SIMULATOR_VERSION,
    )
    table = np.column_stack([shot.time_s, events]).round(6)
    write_table(directory / EVENTS_NAME, ('time_s', *Events._fields), table.tolist())


def read_events(shot_directory: PathLike) -> dict[str, np.ndarray]:
    """For each field of `Events`, its intensity in each frame of a simulated shot."""
    table = read_table(Path(shot_directory, EVENTS_NAME), list(Events._fields))
    return {name: table[name] for name in Events._fields}
