"""Whether a wall holds a shot's plasma, and taking a data directory's wall from equilibria."""

import logging

import numpy as np

from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.plasma.labels import Labels
from mmpst.plasma.outline import build_outline
from mmpst.plasma.wall import check_wall_contains
from mmpst.shots.data_directory import write_data_wall

logger = logging.getLogger(__name__)


def check_wall_holds_labels(
    wall: np.ndarray, labels: Labels, wall_source: object, labels_source: object
) -> None:
    """A row without an outline is checked by the four extreme points of its shape."""
    boundaries = labels.boundaries or [None] * len(labels.time_s)
    for time_s, shape, boundary in zip(labels.time_s, labels.shape, boundaries, strict=True):
        if boundary is not None:
            outline = boundary.outline
        elif np.isfinite(shape).all():
            outline = build_outline(shape, quarter_points=1)
        else:
            continue
        check_wall_contains(wall, outline, wall_source, f'{labels_source} at {time_s:g} s')


def adopt_wall(data: PathLike, wall: np.ndarray, source: object) -> None:
    """Stores the wall that equilibria came with, or logs that `data` keeps another."""
    try:
        write_data_wall(data, wall, source)
    except InputError as error:
        logger.warning('%s', error)


def get_valid_wall(labels: Labels, source: object) -> np.ndarray | None:
    """The wall that `labels` came with, unless it does not hold their plasma, which is logged."""
    if labels.wall is not None:
        try:
            check_wall_holds_labels(labels.wall, labels, source, 'its equilibrium')
        except InputError as error:
            logger.warning('%s It is not stored.', error)
            return None
    return labels.wall
