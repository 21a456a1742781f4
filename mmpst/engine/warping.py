"""Decides whether a run warps its frames, and finds the machine that this needs."""

import logging
from collections.abc import Sequence
from pathlib import Path

import msgspec
from filelock import FileLock
from mmengine.config import Config

from mmpst.camera.spec import Camera
from mmpst.datasets.synthetic import (
    complete_simulate_settings,
    get_simulate_settings,
    get_synthetic_data,
)
from mmpst.datasets.warped import WarpingSettings
from mmpst.engine.resuming import InterruptedRun, make_resume_error
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.machine.description import read_machine, write_machine
from mmpst.shots.calibration import CalibrationError, calibrate_camera
from mmpst.shots.data_directory import read_split
from mmpst.simulation.campaign import MACHINE_NAME, Campaign
from mmpst.simulation.discharge import PlasmaRange
from mmpst.simulation.settings import SimulatedMachine

_PLAIN_TYPES = ('CCDDataset', 'mmpst.CCDDataset')
_WARPED_TYPE = 'mmpst.WarpedDataset'
# The simulated shots on which a model for the first plasma is validated.
_VALIDATION_RANGE = PlasmaRange(min_triangularity=-0.1, min_size=0.5, max_vertical_shift=0.4)
_VALIDATION_SHOTS, _VALIDATION_FRAMES = 40, 24
logger = logging.getLogger(__name__)


def apply_machine_arguments(
    cfg: Config,
    machine: PathLike | None,
    equilibria: Sequence[PathLike],
    camera: Camera | str | None,
) -> None:
    """Copies these arguments of `train_model` into the config."""
    has_data = cfg.train_dataloader.dataset.get('data_root') is not None
    if camera is not None and (has_data or machine is None):
        raise InputError('`camera` applies only with `machine` and no `data`; leave it out.')
    if machine is None and not equilibria:
        return
    settings = dict(cfg.get('warping') or {})
    if equilibria:
        settings['equilibria'] = [str(path) for path in equilibria]
    if machine is not None:
        settings['machine'] = str(machine)
        if not has_data:
            settings['real_fraction'] = 0
            cfg.train_dataloader.dataset.simulate = _describe_validation_shots(machine, camera)
    cfg.warping = settings
    if reason := _find_obstacle(cfg):
        raise InputError(f'`machine` and `equilibria` cannot be used, since {reason}; omit them.')


def configure_warping(
    cfg: Config, work_dir: Path, interrupted_run: InterruptedRun | None, rank: int
) -> None:
    """Makes the training dataset a WarpedDataset, and leaves its machine in `work_dir`."""
    dataset, path = cfg.train_dataloader.dataset, work_dir / MACHINE_NAME
    if interrupted_run:
        dataset.update(interrupted_run.recall_warping())
        if interrupted_run.card.covers_vessel:
            _check_same_settings(cfg, work_dir)
            dataset.warping['machine'] = str(path)
            # `finetune` writes this file anew each time.
            if earlier_machine := cfg.get('warping', {}).get('earlier_machine'):
                dataset.warping['earlier_machine'] = earlier_machine
        return
    if cfg.get('warping') is None:
        return
    settings = WarpingSettings.parse(cfg.warping)
    if reason := _find_obstacle(cfg):
        logger.info('Training on real frames alone, since %s.', reason)
        return
    try:
        # A calibration is deterministic, so each process of a distributed run gets the same one.
        with FileLock(work_dir / '.machine.lock'):
            _provide_machine(cfg, settings, path)
    except CalibrationError as error:
        if rank == 0:
            logger.warning(
                '%s Training on real frames alone: only shapes well within those of the '
                'campaign will be called good.',
                error,
            )
        dataset.coverage = 'interior'
        return
    dataset.type = _WARPED_TYPE
    dataset.warping = msgspec.to_builtins(msgspec.structs.replace(settings, machine=str(path)))


def reset_warping(cfg: Config) -> None:
    """Validates `warping`, and undoes `configure_warping` in a saved config."""
    if isinstance(cfg.get('warping'), bool):
        cfg.warping = {} if cfg.warping else None
    if cfg.get('warping') is not None:
        WarpingSettings.parse(cfg.warping)
    dataset = cfg.train_dataloader.dataset
    dataset.pop('coverage', None)
    if dataset.get('type') == _WARPED_TYPE and cfg.get('warping') is not None:
        dataset.type = _PLAIN_TYPES[0]
        dataset.pop('warping', None)


def _check_same_settings(cfg: Config, work_dir: Path) -> None:
    """What a resumed run does not state again is recalled."""
    expected = cfg.train_dataloader.dataset.warping
    if 'warping' in cfg and cfg.warping is None:
        raise make_resume_error(work_dir, 'warping', None, 'warped frames')
    for name, actual in cfg.get('warping', {}).items():
        if name == 'machine':
            if actual and read_machine(actual) != read_machine(work_dir / MACHINE_NAME):
                raise make_resume_error(work_dir, '`machine`', actual, str(work_dir / MACHINE_NAME))
        elif name != 'earlier_machine' and actual != expected.get(name):
            raise make_resume_error(work_dir, f'warping.{name}', actual, expected.get(name))


def _find_obstacle(cfg: Config) -> str | None:
    dataset = cfg.train_dataloader.dataset
    if dataset.get('type') not in _PLAIN_TYPES:
        return f'the dataset is a {dataset.get("type")}, and not a CCDDataset'
    if dataset.get('stack', 1) != 1:
        return 'the model stacks frames'
    if (
        dataset.get('data_root') is None
        and get_simulate_settings(dataset)['simulator_version'] == 1
    ):
        return 'the legacy simulator states no machine'
    return None


def _provide_machine(cfg: Config, settings: WarpingSettings, path: Path) -> None:
    dataset = cfg.train_dataloader.dataset
    data_root, source = dataset.get('data_root'), settings.machine
    if source is None and data_root is None:
        source = str(get_synthetic_data(get_simulate_settings(dataset)) / MACHINE_NAME)
    if source is None:
        names = dataset.get('shots') or read_split(data_root)[dataset.get('split', 'train')]
        logger.info('Calibrating the camera into %s.', path)
        output_path = None if path.exists() else path
        machine = calibrate_camera(data_root, output_path, shot_names=list(map(str, names)))
    else:
        machine = read_machine(source)
    if not path.exists():
        write_machine(path, machine)
    elif read_machine(path) != machine:
        raise InputError(
            f'{path}: differs from the machine of this run, which would be written there; '
            'give it as `machine`, or name another `work_dir`.'
        )


def _describe_validation_shots(machine_path: PathLike, camera: Camera | str | None) -> dict:
    machine = SimulatedMachine(plasma=_VALIDATION_RANGE, geometry=read_machine(machine_path))
    if camera is None:
        raise InputError(
            'with `machine` and no `data`, the frames are unknown; '
            'give `camera`, as in 1920x1080:BayerGB8.'
        )
    camera = Camera.parse(camera) if isinstance(camera, str) else camera
    campaign = Campaign(_VALIDATION_SHOTS, _VALIDATION_FRAMES, camera=camera, machine=machine)
    settings = complete_simulate_settings(campaign)
    del settings['simulator_version']
    return settings
