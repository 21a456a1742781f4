"""`mmpst benchmark scenarios`: models of a narrow campaign, on plasmas that it never held."""

import logging
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial, reduce
from pathlib import Path

import msgspec

from mmpst.apis import export_bundle, finetune_model
from mmpst.atomic import atomic_directory
from mmpst.benchmark.generalisation import Row, Table, claim_work_directory, prepare_predictor
from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.realtime import ShotPredictor
from mmpst.report.predictions import collect_predictions
from mmpst.shots.data_directory import WALL_NAME, find_shot_directories, read_shots
from mmpst.shots.folder import Shot, write_shot
from mmpst.simulation import scenarios
from mmpst.simulation.camera_faults import FAULTS
from mmpst.simulation.campaign import MACHINE_NAME, Campaign, simulate_campaign, write_campaign
from mmpst.simulation.moved_camera import move_camera
from mmpst.simulation.settings import SimulatedMachine
from mmpst.simulation.vessel import Vessel, View

_NARROW = dict(
    max_triangularity=scenarios.NARROW_MAX_TRIANGULARITY,
    outline_variety=scenarios.NARROW_OUTLINE_VARIETY,
)
CAMPAIGNS = {
    'conventional': Campaign(
        shots=100,
        machine=SimulatedMachine(Vessel(**_NARROW), plasma=scenarios.NARROW_RANGE),  # type: ignore[arg-type]
    ),
    'spherical': Campaign(
        shots=100,
        camera=Camera(320, 256, 'Mono8'),
        machine=SimulatedMachine(
            Vessel(0.9, 0.58, max_elongation=1.9, reflectivity=0.3, layout_seed=7, **_NARROW),  # type: ignore[arg-type]
            View(field_deg=135, height=-0.06, yaw_deg=-9, pitch_deg=3, roll_deg=4),
            scenarios.NARROW_RANGE,
        ),
    ),
}
RECIPES = ('default', 'real-only', 'five-shots', 'no-shots', 'after-vent')
_TEST_SHOTS, _TEST_FRAMES = 25, 8
_FIRST_TEST_SEED, _VENT_SEED = 1000, 2000
_VENT_SHOTS, _VENT_PITCH, _VENT_FAULTS = 3, 0.03, ('smudged', 'lightly fogged')
logger = logging.getLogger(__name__)


def measure_scenarios(
    work_dir: Path,
    machines: Sequence[str] = (),
    recipes: Sequence[str] = (),
    frame_budget: int | None = None,
) -> Table:
    """Every machine and recipe by default. Finished work in `work_dir` is reused."""
    for parameter, names, known in (
        ('machines', machines, CAMPAIGNS),
        ('recipes', recipes, RECIPES),
    ):
        if unknown := set(names) - set(known):
            raise InputError(f'`{parameter}` has {min(unknown)!r}; use {" or ".join(known)}.')
    claim_work_directory(work_dir, CAMPAIGNS)
    rows = []
    for machine in machines or CAMPAIGNS:
        directory, campaign = work_dir / machine, CAMPAIGNS[machine]
        test_sets = dict(_simulate_test_sets(directory / 'test', campaign))
        for recipe in recipes or RECIPES:
            if recipe == 'after-vent':
                cases = _prepare_vent_cases(directory, campaign, frame_budget)
            else:
                predictor = _prepare_model(directory, campaign, recipe, frame_budget)
                cases = [(recipe, predictor, *item) for item in test_sets.items()]
            for model, predictor, name, data in cases:
                score = collect_predictions(predictor, _read_all_shots(data)).compute_score()
                rows.append(Row.from_score(f'{machine}, {model}', name, score))
    return Table('pst_nano on unseen SYNTHETIC shots. Errors include flagged frames.', rows)


def _read_all_shots(data: Path) -> list[Shot]:
    return read_shots(data, list(find_shot_directories(data)))


def _simulate_test_sets(directory: Path, campaign: Campaign) -> Iterator[tuple[str, Path]]:
    kinds = {'usual': None, **scenarios.SCENARIOS}
    for seed, (name, scenario) in enumerate(kinds.items(), _FIRST_TEST_SEED):
        data = directory / name.replace(',', '').replace(' ', '_')
        test = msgspec.structs.replace(campaign, shots=_TEST_SHOTS, frames=_TEST_FRAMES, seed=seed)
        if data.exists():
            pass
        elif scenario is None:
            simulate_campaign(data, msgspec.structs.replace(test, frames=4 * _TEST_FRAMES))
        else:
            count = _TEST_SHOTS * _TEST_FRAMES
            draw = partial(scenarios.draw_equilibria, scenario=scenario, count=count, seed=seed)
            write_campaign(data, test, draw)
        yield name, data


def _prepare_model(
    directory: Path, campaign: Campaign, recipe: str, frame_budget: int | None
) -> ShotPredictor:
    model_directory = directory / f'{recipe}_{frame_budget or "full"}'
    if recipe == 'no-shots':
        machine = directory / 'test' / 'usual' / MACHINE_NAME
        return prepare_predictor(
            model_directory, frame_budget, machine=machine, camera=campaign.camera
        )
    if recipe == 'five-shots':
        campaign = msgspec.structs.replace(campaign, shots=5)
    data = directory / f'data_{campaign.shots}'
    if not data.exists():
        simulate_campaign(data, campaign)
    options = {'warping': None} if recipe == 'real-only' else {}
    return prepare_predictor(model_directory, frame_budget, options, data=data)


def _prepare_vent_cases(
    directory: Path, campaign: Campaign, frame_budget: int | None
) -> list[tuple[str, ShotPredictor, str, Path]]:
    """The default model, and its copy after `finetune`, on shots of a turned and dirty camera."""
    old = _prepare_model(directory, campaign, 'default', frame_budget)
    moved = msgspec.structs.replace(
        campaign, machine=move_camera(campaign.machine, 'pitch', _VENT_PITCH)
    )
    data, test = directory / 'data_after_vent', directory / 'test' / 'after_vent'
    _simulate_dirty_shots(data, msgspec.structs.replace(moved, shots=_VENT_SHOTS, seed=_VENT_SEED))
    # The plasmas are those of the usual test shots.
    settings = dict(shots=_TEST_SHOTS, frames=4 * _TEST_FRAMES, seed=_FIRST_TEST_SEED)
    _simulate_dirty_shots(test, msgspec.structs.replace(moved, **settings))
    model_directory = directory / f'after-vent_{frame_budget or "full"}'
    bundle = model_directory / 'bundle'
    if not bundle.exists():
        old_run = old.bundle.path.parent / 'run'
        result = finetune_model(old_run, data, model_directory / 'run', resume=True)
        logger.info('%s', result)
        export_bundle(result.checkpoint, bundle)
    models = {'default': old, 'after-vent': ShotPredictor(bundle)}
    return [(name, model, 'usual, after a vent', test) for name, model in models.items()]


def _simulate_dirty_shots(data: Path, campaign: Campaign) -> None:
    if data.exists():
        return
    with tempfile.TemporaryDirectory() as scratch, atomic_directory(data) as directory:
        simulate_campaign(clean := Path(scratch, 'clean'), campaign)
        shutil.copy(clean / WALL_NAME, directory)
        for shot in _read_all_shots(clean):
            dirty = reduce(lambda shot, name: shot.perturb(FAULTS[name], 0), _VENT_FAULTS, shot)
            write_shot(
                directory / shot.name,
                dirty.frames(),
                shot.camera,
                shot.time_s,
                shot.exposure_ms,
                shot.labels,
                synthetic=True,
                simulator_version=shot.simulator_version,
            )
