"""Writing one imported shot, and what it may replace in an existing directory."""

import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from mmpst.atomic import atomic_directory, check_disk_space, write_json
from mmpst.errors import InputError
from mmpst.files import compute_file_sha256
from mmpst.outputs import FileType
from mmpst.plasma.labels import Labels
from mmpst.shots.folder import (
    FRAMES_NAME,
    INFO_NAME,
    LABELS_NAME,
    TIMES_NAME,
    Shot,
    ShotInfo,
    find_movie_paths,
    is_shot_directory,
    read_shot_info,
    write_frames,
)
from mmpst.shots.frame_hashes import SOURCE_HASHES_NAME, SourceHashRecorder
from mmpst.shots.inspection.mosaic import iterate_without_mosaic
from mmpst.shots.labels import write_labels
from mmpst.shots.recording import MovieOptions

IMPORT_INFO_FILE = FileType('import', ('.json',), rb'"imported"\s*:\s*"[0-9a-f]{20}"')
_REPLACED_NAMES = (FRAMES_NAME, TIMES_NAME, INFO_NAME, SOURCE_HASHES_NAME)


def check_frames_replaceable(directory: Path) -> None:
    """Raises InputError unless `directory` has no frames and times, or those of an import."""
    if not directory.is_dir():
        raise InputError(f'{directory}: is a file; move it away.')
    paths = [*find_movie_paths(directory), *(directory / name for name in _REPLACED_NAMES)]
    if is_shot_directory(directory):
        IMPORT_INFO_FILE.check_replaceable(directory / INFO_NAME)
        paths = [path for path in paths if path.name not in _REPLACED_NAMES]
    if path := next(filter(Path.exists, paths), None):
        raise InputError(f'{path}: was not written by an import, and is kept; move it away.')


def has_user_labels(directory: Path) -> bool:
    """Whether `directory` has labels that an import did not write, or that were edited since."""
    path = directory / LABELS_NAME
    if not path.is_file():
        return False
    if not is_shot_directory(directory):
        return True
    return read_shot_info(directory).imported_labels != _hash_labels_file(path)


def _hash_labels_file(path: Path) -> str:
    return compute_file_sha256(path)[:20]


def write_imported_shot(
    directory: Path,
    shot: Shot,
    options: MovieOptions,
    origin_hash: str,
    labels: Labels | None,
    user_columns: dict[str, list[str]],
) -> None:
    """Replaces the frames, their times and, if there are `labels`, the labels. All else is kept."""
    check_disk_space(directory, shot.movie.count * shot.camera.frame_bytes)
    labels_hash = read_shot_info(directory).imported_labels if is_shot_directory(directory) else ''
    with atomic_directory(directory, replace=True) as temporary_directory:
        if directory.exists():
            _copy_kept_files(directory, temporary_directory)
        _write_frames_and_hashes(temporary_directory, shot, options)
        if labels is not None:
            write_labels(temporary_directory / LABELS_NAME, labels, user_columns)
            labels_hash = _hash_labels_file(temporary_directory / LABELS_NAME)
        info = msgspec.structs.replace(
            ShotInfo.from_camera(shot.camera, shot.synthetic, shot.simulator_version),
            imported=origin_hash,
            imported_labels=labels_hash,
            start_known=shot.start_known,
            as_stored=shot.as_stored,
            view=shot.view,
        )
        write_json(temporary_directory / INFO_NAME, info)


def _copy_kept_files(directory: Path, destination: Path) -> None:
    def get_ignored_names(parent: str, _: list[str]) -> tuple[str, ...]:
        return _REPLACED_NAMES if Path(parent) == directory else ()

    shutil.copytree(
        directory, destination, symlinks=True, ignore=get_ignored_names, dirs_exist_ok=True
    )


def _write_frames_and_hashes(directory: Path, shot: Shot, options: MovieOptions) -> None:
    """A shot that differs from its source gets the source's hashes, to keep its identity."""
    source = shot.source or shot
    frames, recorder = shot.frames(), None
    is_modified = not np.array_equal(shot.time_s, source.time_s)
    if is_modified or (source.path / SOURCE_HASHES_NAME).is_file():
        recorder = SourceHashRecorder(source, options.time_offset)
        movie = replace(source.movie, frames=recorder.iterate_frames)
        frames = replace(source, movie=movie).subsample(step=options.every).frames()
    if options.pixel_format is None and not is_shot_directory(shot.path):
        frames = iterate_without_mosaic(shot, frames)
    write_frames(directory, shot.path, frames, shot.camera, shot.time_s, shot.exposure_ms)
    if recorder is not None:
        recorder.write_hashes(directory)
