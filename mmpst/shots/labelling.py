"""`mmpst labels`: one shot's labels file, from its equilibria."""

import logging
from collections.abc import Sequence
from pathlib import Path

from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.formats.label_options import DEFAULT_LABEL_OPTIONS, LabelOptions
from mmpst.outputs import check_output
from mmpst.plasma.labels import Labels
from mmpst.shots.folder import LABELS_NAME, Shot, is_shot_directory, read_shot, read_shot_info
from mmpst.shots.labels import (
    LABELS_FILE,
    check_has_shape,
    check_labels_replaceable,
    read_labels,
    read_user_columns,
    write_labels,
)
from mmpst.shots.wall import adopt_wall, get_valid_wall

logger = logging.getLogger(__name__)


def create_labels_file(
    sources: Sequence[PathLike],
    output_path: PathLike,
    smooth_tips: bool = True,
    options: LabelOptions = DEFAULT_LABEL_OPTIONS,
) -> Labels:
    """Replaces only an earlier labels file, and keeps the columns that the user added to it.

    If it is the labels.csv of a shot, its data directory gets the wall of `sources`.
    """
    output_path = Path(output_path)
    if output_path.resolve() in {Path(source).resolve() for source in sources}:
        raise InputError(f'{output_path}: is also the source; give `output_path` another name.')
    check_output(output_path, LABELS_FILE)
    check_labels_replaceable(output_path)
    directory = output_path.absolute().parent
    shot = None
    if output_path.name == LABELS_NAME and is_shot_directory(directory):
        shot = read_shot(directory)
        _check_start(shot)
    labels = read_labels(*sources, smooth_tips=smooth_tips, options=options)
    check_has_shape(sources[0], labels)
    if shot is not None:
        labels.check_overlap(shot.time_s, sources[0])
    write_labels(output_path, labels, read_user_columns(output_path, labels))
    if shot is not None and (wall := get_valid_wall(labels, sources[0])) is not None:
        adopt_wall(directory.parent, wall, sources[0])
    return labels


def _check_start(shot: Shot) -> None:
    shot.check_start_known()
    info = read_shot_info(shot.path)
    if info.imported and info.start_known is None and shot.time_s[0] == 0:
        logger.warning(
            '%s: an earlier version imported it, and did not record whether its start at 0 s was '
            'given; if it was not, import it again with its start time.',
            shot.path,
        )
