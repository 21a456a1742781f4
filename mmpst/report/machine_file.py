"""Finds the calibrated camera through which boundaries are drawn on frames."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

from mmpst.errors import InputError, require_extra
from mmpst.files import PathLike
from mmpst.realtime.bundle import MACHINE_NAME
from mmpst.shots.folder import Shot, is_shot_directory

if TYPE_CHECKING:
    from mmpst.report.limb_projection import LimbProjector

_MAX_ASPECT_RATIO_ERROR = 0.01
logger = logging.getLogger(__name__)


def open_limb_projector(
    bundle_directory: Path | None, shot: Shot, machine_path: PathLike | None = None
) -> LimbProjector | None:
    """From `machine_path`, or else machine.json of the bundle, or else of `shot`'s data directory.

    Raises InputError for an unusable `machine_path`. Any other unusable file is logged and skipped.
    """
    if machine_path is not None:
        return _read_projector(Path(machine_path), shot)
    data_directory = shot.path.absolute().parent if is_shot_directory(shot.path) else None
    for directory in filter(None, (bundle_directory, data_directory)):
        if (path := directory / MACHINE_NAME).is_file():
            try:
                return _read_projector(path, shot)
            except InputError as error:
                logger.warning('%s It is not used to draw boundaries on frames.', error)
    return None


def _read_projector(path: Path, shot: Shot) -> LimbProjector:
    # SciPy and Shapely are slow to import, and a control PC may lack them.
    with require_extra('train', str(path)):
        from mmpst.machine.description import read_machine
        from mmpst.report.limb_projection import LimbProjector

    machine, camera = read_machine(path), shot.camera
    if machine.calibration:
        width, height = machine.calibration.image_size
        if abs(width * camera.height / (height * camera.width) - 1) > _MAX_ASPECT_RATIO_ERROR:
            raise InputError(
                f'{path}: was calibrated on frames of {width}x{height}, but {shot.path} has '
                f'{camera.width}x{camera.height}; calibrate this camera.'
            )
    return LimbProjector(machine, (camera.width, camera.height))
