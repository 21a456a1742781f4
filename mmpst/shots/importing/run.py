"""Running an import. Each shot is written atomically, and one that fails is skipped."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout

from mmpst.atomic import remove_stale_partials
from mmpst.errors import InputError
from mmpst.files import compute_short_hash
from mmpst.formats import read_wall
from mmpst.parallel import map_parallel, track_progress
from mmpst.plasma.labels import Labels
from mmpst.shots.data_directory import WALL_NAME, check_same_wall, read_data_wall
from mmpst.shots.folder import LABELS_NAME, Shot, is_shot_directory, read_shot_info
from mmpst.shots.importing.plan import ImportJob, ImportRequest, plan_import
from mmpst.shots.importing.sources import get_source_state
from mmpst.shots.importing.views import read_existing_shot, select_one_view
from mmpst.shots.importing.writing import (
    check_frames_replaceable,
    has_user_labels,
    write_imported_shot,
)
from mmpst.shots.labels import (
    check_has_shape,
    check_labels_replaceable,
    read_labels,
    read_user_columns,
)
from mmpst.shots.recording import MovieOptions, match_as_stored, open_shot
from mmpst.shots.wall import adopt_wall, check_wall_holds_labels

# The paper's selection.
_MIN_PLATEAU_S, _MIN_PLATEAU_CURRENT_A = 0.5, 1e5
# Parsing EFIT files holds the GIL, but a process takes a second to start.
_MIN_JOBS_FOR_PROCESSES = 12
logger = logging.getLogger(__name__)


class ImportState(StrEnum):
    IMPORTED = 'imported'
    PLANNED = 'to import'
    UP_TO_DATE = 'already there'
    UNSELECTED = 'not selected'
    FAILED = 'skipped'


class ImportResult(NamedTuple):
    """`wall` is one for the data directory that holds the shot's plasma."""

    name: str
    state: ImportState
    detail: str = ''
    wall: np.ndarray | None = None
    warnings: Sequence[str] = ()


def import_shots(request: ImportRequest, options: MovieOptions) -> Iterator[ImportResult]:
    """Yields a result for each shot, earliest first."""
    data = request.output_directory
    wall = read_data_wall(data)
    if request.wall:
        wall = read_wall(request.wall)
        check_same_wall(data, wall, request.wall)
    jobs = plan_import(request, options)
    existing_shot = read_existing_shot(data)
    as_stored = existing_shot.as_stored if existing_shot else None
    jobs = select_one_view(request, jobs, as_stored)
    with ExitStack() as stack:
        if not request.dry_run:
            data.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(data / '.import.lock', timeout=0))
            except Timeout:
                raise InputError(f'{data}: another import is running; wait for it.') from None
            remove_stale_partials(data)
        use_processes = len(jobs) >= _MIN_JOBS_FOR_PROCESSES
        results = map_parallel(partial(_run_job, request, wall, as_stored), jobs, use_processes)
        compared_walls = set()
        for result in track_progress(results, 'Importing', len(jobs), 'shot'):
            for warning in result.warnings:
                logger.warning('%s', warning)
            if result.wall is not None and not request.dry_run:
                if result.wall.tobytes() not in compared_walls:
                    adopt_wall(data, result.wall, f'shot {result.name}')
                compared_walls.add(result.wall.tobytes())
            yield result


def _run_job(
    request: ImportRequest, wall: np.ndarray | None, as_stored: bool | None, job: ImportJob
) -> ImportResult:
    if job.error_message:
        return ImportResult(job.name, ImportState.FAILED, job.error_message)
    try:
        return _import_shot(request, wall, as_stored, job)
    except InputError as error:
        return ImportResult(job.name, ImportState.FAILED, str(error))


def _import_shot(
    request: ImportRequest, wall: np.ndarray | None, as_stored: bool | None, job: ImportJob
) -> ImportResult:
    """`wall` and `as_stored` are those of the output directory."""
    directory = request.output_directory / job.name
    labels_path, origin_hash = directory / LABELS_NAME, _hash_origin(request, job)
    if not request.overwrite and _is_up_to_date(request, job, directory):
        labels = read_labels(labels_path) if request.wall and labels_path.exists() else None
        valid_wall, _ = _check_walls(request, wall, job, labels) if request.wall else (None, '')
        return ImportResult(job.name, ImportState.UP_TO_DATE, wall=valid_wall)
    # Labels that come with the movie do not replace the user's; only `labels` does.
    label_source = None if not request.labels and has_user_labels(directory) else job.label_source
    if directory.exists():
        _check_replaceable(request, job, directory, writes_labels=label_source is not None)
    labels, new_labels, labels_name = None, None, str(label_source or labels_path)
    if label_source is not None:
        labels = label_source.read_labels(not request.vertex_tips, job.options.s3_endpoint)
        new_labels = labels
        check_has_shape(labels_name, labels)
    elif labels_path.exists():
        labels = read_labels(labels_path)
    if request.plateau and (reason := _describe_short_plateau(job, labels)):
        return ImportResult(job.name, ImportState.UNSELECTED, reason)
    shot = open_shot(job.movie, **vars(job.options))
    shot, as_stored_warning = match_as_stored(shot, as_stored, request.output_directory)
    if labels is not None:
        _check_pairing(shot, labels, labels_name)
    valid_wall, warning = _check_walls(request, wall, job, labels)
    warnings = list(filter(None, [as_stored_warning, warning]))
    if label_source is not job.label_source:
        warnings.append(f'{labels_path}: is kept; remove it to get those of {job.label_source}.')
    user_columns = {} if new_labels is None else read_user_columns(labels_path, new_labels)
    if not request.dry_run:
        write_imported_shot(directory, shot, job.options, origin_hash, new_labels, user_columns)
    state = ImportState.PLANNED if request.dry_run else ImportState.IMPORTED
    detail = _describe_shot(job, shot, labels, labels_name)
    return ImportResult(job.name, state, detail, valid_wall, warnings)


def _is_up_to_date(request: ImportRequest, job: ImportJob, directory: Path) -> bool:
    if not is_shot_directory(directory):
        return False
    info = read_shot_info(directory)
    # Version 1 ignored extra label columns.
    return info.imported == _hash_origin(request, job, include_extra=not info.is_version_1_import)


def _hash_origin(request: ImportRequest, job: ImportJob, include_extra: bool = True) -> str:
    """Changes with the files and options that make the shot. Stored shots depend on its form."""
    labels_state = job.label_source.get_state(include_extra) if job.label_source else []
    return compute_short_hash(
        (get_source_state(job.movie), labels_state, job.options.get_state(), request.vertex_tips)
    )


def _check_replaceable(
    request: ImportRequest, job: ImportJob, directory: Path, writes_labels: bool
) -> None:
    sources = [job.movie, *(job.label_source.files if job.label_source else ())]
    if any(Path(source).resolve().is_relative_to(directory.resolve()) for source in sources):
        raise InputError(
            f'{directory}: holds the sources of this shot; name another `output_directory`.'
        )
    check_frames_replaceable(directory)
    replaces_labels = writes_labels and (directory / LABELS_NAME).exists()
    if (is_shot_directory(directory) or replaces_labels) and not request.overwrite:
        raise InputError(
            f'{directory}: exists, from other files or options; pass `overwrite` to replace it.'
        )
    if writes_labels:
        check_labels_replaceable(directory / LABELS_NAME)


def _describe_short_plateau(job: ImportJob, labels: Labels | None) -> str:
    """Empty if the shot meets the paper's selection."""
    plateau_s = labels.measure_plateau_s(_MIN_PLATEAU_CURRENT_A) if labels else 0
    if plateau_s >= _MIN_PLATEAU_S:
        return ''
    return (
        f'{job.movie}: its plateau at {_MIN_PLATEAU_CURRENT_A / 1e3:g} kA or more lasts '
        f"{plateau_s:.3g} s by the labels' current, under the {_MIN_PLATEAU_S:g} s of `plateau`."
    )


def _check_pairing(shot: Shot, labels: Labels, labels_name: str) -> None:
    if not shot.start_known:
        raise InputError(
            f"{shot.path}: does not say when it starts on the labels' clock; pass `start`, "
            'or a start_s column in `shots_table`.'
        )
    labels.check_overlap(shot.time_s, labels_name)


def _check_walls(
    request: ImportRequest, wall: np.ndarray | None, job: ImportJob, labels: Labels | None
) -> tuple[np.ndarray | None, str]:
    """The wall to store, and a warning. A wall that the user named must hold the plasma.

    Args:
        wall: That of `request.wall`, or else that of the output directory, or None.
    """
    shot_name = f'shot {job.name}'
    if request.wall and wall is not None:
        if labels is not None:
            check_wall_holds_labels(wall, labels, request.wall, shot_name)
        return wall, ''
    source_wall, source = (labels.wall if labels else None), str(job.label_source)
    if source_wall is None and is_shot_directory(Path(job.movie)):
        source_data = Path(job.movie).absolute().parent
        source_wall, source = read_data_wall(source_data), str(source_data / WALL_NAME)
    stored_source = str(request.output_directory / WALL_NAME)
    for candidate, name in ((source_wall, source), (wall, stored_source)):
        if candidate is not None and labels is not None:
            try:
                check_wall_holds_labels(candidate, labels, name, shot_name)
            except InputError as error:
                return None, str(error)
    return source_wall, ''


def _describe_shot(job: ImportJob, shot: Shot, labels: Labels | None, labels_name: str) -> str:
    start, end = shot.time_s[[0, -1]]
    text = f'{job.movie}, {shot.movie.count} frames of {shot.camera}, {start:.6g} to {end:.6g} s'
    if labels is None:
        return f'{text}, no labels'
    labelled_count = np.isfinite(labels.interpolate(shot.time_s)).any(axis=1).sum()
    return f'{text}, {labelled_count} labelled from {labels_name}'
