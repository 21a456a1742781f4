"""Shared memory as a mapped file. No process removes it, so that either side can restart."""

import mmap
import os
import re
import stat
import sys
import tempfile
import time
from pathlib import Path

from mmpst.errors import InputError

if sys.platform == 'win32':
    import msvcrt
else:
    import fcntl

_SEGMENT_DIRECTORY = Path('/dev/shm' if sys.platform == 'linux' else tempfile.gettempdir())
_LOCK_RETRY_INTERVAL_S = 0.02


class TruncatedFileError(InputError):
    """The file is smaller than the mapping. For a reader, the writer may not have sized it yet."""


class FileLockedError(InputError):
    """Another process has the file open for writing."""


def get_segment_path(name: str) -> Path:
    """On Linux, the file that shm_open(name) opens."""
    if not re.fullmatch(r'\w[\w.-]{0,199}', name, re.ASCII):
        raise InputError(f'shm://{name}: is not a valid name; use letters, digits, and _ . - only.')
    path = _SEGMENT_DIRECTORY / name
    if path.is_symlink():  # Every user may write to that directory.
        raise InputError(f'{path}: is a symbolic link; remove it or choose another name.')
    return path


class MemoryMappedFile:
    """Maps `size` bytes of a file from `offset`, or all of it, as `memory`.

    With `write`, it creates the file if necessary, and holds an exclusive lock until it is closed.
    """

    def __init__(
        self, path: Path, size: int = 0, offset: int = 0, write: bool = False, lock_retries: int = 0
    ) -> None:
        self._is_segment = sys.platform == 'linux' and path.parent == _SEGMENT_DIRECTORY
        flags = (os.O_RDWR | os.O_CREAT if write else os.O_RDONLY) | getattr(os, 'O_BINARY', 0)
        flags |= os.O_NOFOLLOW if self._is_segment else 0
        self.path, self._offset, self._descriptor = path, offset, os.open(path, flags, 0o644)
        try:
            self._status = os.fstat(self._descriptor)
            self.is_regular_file = stat.S_ISREG(self._status.st_mode)
            if write:
                self._check_permissions()
                self._acquire_lock(lock_retries)
                self._allocate_storage(size)
            self.memory = self._map_memory(size, offset, write)
        except BaseException:
            os.close(self._descriptor)
            raise

    def _check_permissions(self) -> None:
        """Any user can create a file in a world-writable directory first, and keep access to it."""
        if sys.platform == 'win32' or not self.path.parent.stat().st_mode & stat.S_IWOTH:
            return
        if self._status.st_uid != os.geteuid():
            cause = f'is owned by another user (uid {self._status.st_uid})'
        elif self._status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            cause = f'has mode {stat.S_IMODE(self._status.st_mode):o}'
        else:
            return
        raise InputError(
            f'{self.path}: {cause}, so other users could write to it; '
            'remove it, or use another name.'
        )

    def _acquire_lock(self, retry_count: int) -> None:
        try:
            if sys.platform == 'win32':
                msvcrt.locking(self._descriptor, msvcrt.LK_NBLCK, 1)
            else:
                fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            if not retry_count:
                raise FileLockedError(
                    f'{self.path}: another process is writing to it; stop that or use another name.'
                ) from None
            time.sleep(_LOCK_RETRY_INTERVAL_S)
            self._acquire_lock(retry_count - 1)

    def _allocate_storage(self, size: int) -> None:
        """A store to a sparse page of a full file system would raise SIGBUS."""
        file_size = os.fstat(self._descriptor).st_size
        is_sparse_segment = self._is_segment and file_size >= self._offset + size
        if not self.is_regular_file or (file_size and not is_sparse_segment):
            return
        try:
            if sys.platform == 'linux':
                os.posix_fallocate(self._descriptor, self._offset, size)
            else:
                os.ftruncate(self._descriptor, self._offset + size)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None

    def _map_memory(self, size: int, offset: int, write: bool) -> memoryview:
        padding = offset % mmap.ALLOCATIONGRANULARITY
        access = mmap.ACCESS_WRITE if write else mmap.ACCESS_READ
        length = padding + size if size else 0
        try:
            mapping = mmap.mmap(self._descriptor, length, access=access, offset=offset - padding)
        except ValueError:
            raise TruncatedFileError(
                f'{self.path}: is too small for {size} bytes at offset {offset}; name a new file.'
            ) from None
        return memoryview(mapping)[padding:]

    def read_bytes(self, start: int, size: int) -> bytes:
        """Unlike a slice of `memory`, it raises no SIGBUS if a segment has been truncated."""
        if self._is_segment:
            return os.pread(self._descriptor, size, self._offset + start)
        return bytes(self.memory[start : start + size])

    def write_bytes(self, start: int, data: bytes) -> None:
        """It extends a truncated segment again. A device may support only the mapping."""
        if self._is_segment:
            os.pwrite(self._descriptor, data, self._offset + start)
        else:
            self.memory[start : start + len(data)] = data

    def has_writer(self) -> bool:
        """Whether a live process holds the lock. Always true on Windows."""
        if sys.platform == 'win32':
            return True
        try:
            fcntl.flock(self._descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        return False

    def is_current(self) -> bool:
        """False once the file has been removed or replaced."""
        try:
            return os.path.samestat(self._status, self.path.stat())
        except OSError:
            return False

    def close(self) -> None:
        """The memory is unmapped when the last view of it is released."""
        if sys.platform != 'win32':  # mmap's duplicate of the descriptor would keep the lock.
            fcntl.flock(self._descriptor, fcntl.LOCK_UN)
        os.close(self._descriptor)
        del self.memory
