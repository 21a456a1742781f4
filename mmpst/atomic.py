"""Atomic writes: under a temporary name beside the destination, then renamed.

`mmpst.outputs` decides whether a destination may be replaced.
"""

import errno
import os
import re
import shutil
import socket
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import psutil

from mmpst.errors import InputError
from mmpst.files import PathLike

_HOST_ID = f'{zlib.crc32(socket.gethostname().encode()):08x}'
# Version 1 wrote the same names without the owner.
_TEMPORARY_NAME = re.compile(
    r'\.(?P<role>partial|replaced)-(?:(?P<host>[0-9a-f]{8})\.(?P<pid>\d+)\.)?[0-9a-f]{8}-'
    r'(?P<name>.+)'
)
_OTHER_HOST_TIMEOUT_S = 24 * 3600
_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic_file(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path, which replaces `path` only if the block succeeds."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise InputError(f'{path}: is not a regular file; give the name of a file to write.')
    temporary_path = _make_temporary_path(path, 'partial')
    with _wrap_write_errors(path, temporary_path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            temporary_path.touch()  # Fails early, with an errno, where some libraries give none.
            yield temporary_path
            temporary_path.replace(path)
        finally:
            _remove_path(temporary_path)


@contextmanager
def atomic_directory(directory: PathLike, replace: bool = False) -> Iterator[Path]:
    """Yields a temporary directory, which becomes `directory` only if the block succeeds."""
    if not replace:
        check_directory_empty(Path(directory))
    destination = Path(directory).resolve()
    temporary_directory = _make_temporary_path(destination, 'partial')
    with _wrap_write_errors(Path(directory), temporary_directory):
        temporary_directory.mkdir(parents=True)
        try:
            yield temporary_directory
            if replace and destination.exists():
                _swap_directory(temporary_directory, destination)
            else:
                with suppress(FileNotFoundError):
                    destination.rmdir()
                temporary_directory.rename(destination)
        finally:
            _remove_path(temporary_directory)


def _swap_directory(source: Path, destination: Path) -> None:
    backup = destination.rename(_make_temporary_path(destination, 'replaced'))
    try:
        source.rename(destination)
    finally:
        _restore_or_remove(backup, destination)


def _restore_or_remove(backup: Path, destination: Path) -> None:
    if destination.exists():
        _remove_path(backup)
    else:
        backup.rename(destination)


def write_json(path: PathLike, value: Any) -> None:
    with atomic_file(path) as temporary_path:
        temporary_path.write_bytes(msgspec.json.format(msgspec.json.encode(value)) + b'\n')


def check_directory_empty(directory: Path) -> None:
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise InputError(f'{directory}: exists and is not empty; give a new name, or remove it.')


def check_disk_space(path: Path, required_bytes: int) -> None:
    """Refuses at the start a write that would fill the disk."""
    resolved = path.resolve()
    existing = next(parent for parent in (resolved, *resolved.parents) if parent.exists())
    free_bytes = shutil.disk_usage(existing).free
    if required_bytes > free_bytes:
        raise InputError(
            f'{path}: needs {_format_bytes(required_bytes)}, but its disk has '
            f'{_format_bytes(free_bytes)} free; free some space or use another disk.'
        )


def _format_bytes(count: int) -> str:
    for unit, size in (('GB', 1e9), ('MB', 1e6), ('kB', 1e3)):
        if count >= size:
            return f'{count / size:.1f} {unit}'
    return f'{count} bytes'


def remove_stale_partials(directory: Path) -> None:
    """Removes the temporary files that killed processes left in `directory`."""
    for path in (*directory.glob('.partial-*'), *directory.glob('.replaced-*')):
        match = _TEMPORARY_NAME.fullmatch(path.name)
        with suppress(OSError):  # Another process may remove it first.
            if match is None or _has_live_owner(path, match):
                continue
            if match['role'] == 'replaced':
                _restore_or_remove(path, directory / match['name'])
            else:
                _remove_path(path)


def _has_live_owner(path: Path, match: re.Match) -> bool:
    if match['host'] is None:
        return False
    changed_at = path.stat().st_ctime
    if match['host'] != _HOST_ID:
        return time.time() - changed_at < _OTHER_HOST_TIMEOUT_S
    try:
        process = psutil.Process(int(match['pid']))
        # A process that started later has only reused the PID. Start times are coarse.
        return process.status() != psutil.STATUS_ZOMBIE and process.create_time() < changed_at + 2
    except psutil.NoSuchProcess:
        return False


def _make_temporary_path(path: Path, role: str) -> Path:
    return path.with_name(f'.{role}-{_HOST_ID}.{os.getpid()}.{uuid.uuid4().hex[:8]}-{path.name}')


def _remove_path(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(OSError):
            path.unlink()


@contextmanager
def _wrap_write_errors(path: Path, temporary_path: Path) -> Iterator[None]:
    """Names the user's `path` in an error about the temporary one, and keeps the errno."""
    try:
        yield
    except OSError as error:
        failed_path = Path(str(error.filename))
        is_own_path = failed_path.is_relative_to(temporary_path)
        if not is_own_path and error.errno not in _DISK_FULL_ERRORS:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
