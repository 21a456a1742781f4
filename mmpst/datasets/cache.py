"""The cache of reduced frames: one file per shot, shared by all runs and processes.

An entry is frames/<hash of source and reduction>/<hash of the source's state>.npy. Only files
with such names are ever removed, since MMPST_CACHE may name a directory that holds others.
"""

import contextlib
import functools
import io
import math
import os
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from filelock import FileLock

from mmpst.atomic import atomic_file, check_disk_space, remove_stale_partials
from mmpst.camera.reduce import Reducer
from mmpst.camera.spec import Reduction
from mmpst.files import compute_short_hash, get_cache_directory
from mmpst.parallel import map_with_progress
from mmpst.shots.folder import Shot

# Increment this when the output of `Reducer` changes.
_VERSION = 1
_DTYPE = np.dtype(np.float16)
_MAX_UNUSED_AGE_S = 30 * 24 * 3600
_HASH_GLOB = '[0-9a-f]' * len(compute_short_hash(None))
_LOCK_NAME = 'lock'


def cache_reduced_frames(shots: list[Shot], reduction: Reduction) -> list[Path]:
    """Each shot's (frames, 3, size, size) float16 file, built if missing, stale or truncated."""
    paths = [_get_entry_path(shot, reduction) for shot in shots]
    for path in paths:
        with contextlib.suppress(OSError):  # It is missing, or belongs to another user.
            os.utime(path.parent)
    jobs = [
        (shot, path, reduction)
        for shot, path in zip(shots, paths, strict=True)
        if not _is_complete(shot, path, reduction)
    ]
    if jobs:
        _evict_unused_entries()
        _map_entry.cache_clear()
        required_bytes = sum(_get_data_bytes(shot, reduction) for shot, *_ in jobs)
        check_disk_space(get_cache_directory(), required_bytes)
        map_with_progress(lambda job: _build_entry(*job), jobs, 'Reducing frames', 'shot')
    return paths


def read_cached_frames(path: Path, indices: np.ndarray) -> np.ndarray:
    """A copy of the frames at `indices`, concatenated to (3 * len(indices), size, size)."""
    frames = _map_entry(path)[indices]
    return frames.reshape(-1, *frames.shape[2:])


# Each memory map holds a file descriptor.
@functools.lru_cache(maxsize=400)
def _map_entry(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode='r'))


def _get_entry_path(shot: Shot, reduction: Reduction) -> Path:
    source = shot.movie.path.resolve()
    settings = (reduction.camera, reduction.crop, reduction.method, reduction.size)
    stat = source.stat()
    state = (_VERSION, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)
    directory = get_cache_directory() / 'frames' / compute_short_hash((str(source), settings))
    return directory / f'{compute_short_hash(state)}.npy'


def _get_shape(shot: Shot, reduction: Reduction) -> tuple[int, ...]:
    return (shot.movie.count, 3, reduction.size, reduction.size)


def _get_data_bytes(shot: Shot, reduction: Reduction) -> int:
    return math.prod(_get_shape(shot, reduction)) * _DTYPE.itemsize


def _build_header(shot: Shot, reduction: Reduction) -> bytes:
    buffer = io.BytesIO()
    fields = dict(descr=_DTYPE.str, fortran_order=False, shape=_get_shape(shot, reduction))
    np.lib.format.write_array_header_1_0(buffer, fields)
    return buffer.getvalue()


def _is_complete(shot: Shot, path: Path, reduction: Reduction) -> bool:
    header = _build_header(shot, reduction)
    try:
        with path.open('rb') as file:
            has_header = file.read(len(header)) == header
        return has_header and path.stat().st_size == len(header) + _get_data_bytes(shot, reduction)
    except FileNotFoundError:
        return False


def _list_entry_files(directory: Path) -> Iterator[Path]:
    return directory.glob(f'{_HASH_GLOB}.npy')


def _evict_unused_entries() -> None:
    """Each crop and size makes another copy of a campaign, which would fill the disk in time."""
    for directory in (get_cache_directory() / 'frames').glob(_HASH_GLOB):
        lock_path = directory / _LOCK_NAME
        with contextlib.suppress(OSError):  # Also from rmdir, if the directory holds other files.
            if directory.is_symlink():
                continue
            is_expired = time.time() - directory.stat().st_mtime > _MAX_UNUSED_AGE_S
            remove_stale_partials(directory)
            if is_expired:
                entry_files = list(_list_entry_files(directory))
                for path in entry_files:
                    path.unlink()
                if lock_path.exists() and lock_path.stat().st_size == 0:
                    lock_path.unlink()
                directory.rmdir()


def _build_entry(shot: Shot, path: Path, reduction: Reduction) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.parent / _LOCK_NAME):
        if _is_complete(shot, path, reduction):  # Another process has built it.
            return
        for stale_path in list(_list_entry_files(path.parent)):
            stale_path.unlink()
        reducer = Reducer(reduction)
        with atomic_file(path) as temporary_path, temporary_path.open('wb') as file:
            file.write(_build_header(shot, reduction))
            for frame in shot.frames():
                file.write(reducer(frame).astype(_DTYPE).data)
