"""The files of a work directory. Training replaces none that it did not write."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout
from mmengine.config import Config

from mmpst.atomic import atomic_file, remove_stale_partials, write_json
from mmpst.engine.config import get_config_name
from mmpst.errors import InputError
from mmpst.files import read_json
from mmpst.models.checkpoint import find_recorded_checkpoint
from mmpst.outputs import FileType, check_output

BEST_CHECKPOINT, LAST_CHECKPOINT = 'best.pth', 'last.pth'
SAVED_CONFIG_FILE = FileType('config', ('.py',))
_SPLIT_NAME = 'split.json'
logger = logging.getLogger(__name__)


@contextmanager
def lock_work_directory(work_dir: Path, rank: int) -> Iterator[None]:
    lock = FileLock(work_dir / f'.rank{rank}.lock', timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f'{work_dir}: another training is running in it; name another `work_dir`.'
        ) from None
    try:
        remove_stale_partials(work_dir)
        yield
    finally:
        lock.release()


def list_checkpoints(work_dir: Path) -> list[Path]:
    return sorted(path for path in work_dir.glob('*.pth') if not path.name.startswith('.'))


def find_last_checkpoint(work_dir: Path) -> Path | None:
    """The newer of last.pth and the file that CheckpointHook named in last_checkpoint."""
    candidates = (work_dir / LAST_CHECKPOINT, find_recorded_checkpoint(work_dir))
    existing = [path for path in candidates if path and path.is_file()]
    return max(existing, key=lambda path: path.stat().st_mtime_ns, default=None)


def save_config(cfg: Config, work_dir: Path, log_directory: Path) -> None:
    """Writes the merged config as <config name>.py, unless the user's file has that name."""
    path = work_dir / f'{get_config_name(cfg)}.py'
    try:
        check_output(path, SAVED_CONFIG_FILE)
        is_users_file = bool(cfg.filename) and path.resolve() == Path(cfg.filename).resolve()
    except InputError:
        is_users_file = True
    if is_users_file:
        logger.info('Kept %s; the merged config is in the log, in %s.', path, log_directory)
        return
    with atomic_file(path) as temporary_path:
        temporary_path.write_text(f'# {SAVED_CONFIG_FILE.marker}\n{cfg.pretty_text}', 'utf-8')


def check_split_file(work_dir: Path, data_root: Path, split: dict[str, list[str]]) -> None:
    """Refuses a split.json with another split: it would be lost, or mistaken for the run's."""
    path = work_dir / _SPLIT_NAME
    if not path.exists() or work_dir.samefile(data_root):
        return
    with suppress(InputError):
        if read_json(path, object) == msgspec.to_builtins(split):
            return
    raise InputError(
        f'{path}: differs from the split of this run, which would be written there; '
        f'move it to {data_root} to train with it, or name another `work_dir`.'
    )


def save_split(work_dir: Path, split: dict[str, list[str]]) -> None:
    if not (work_dir / _SPLIT_NAME).exists():
        write_json(work_dir / _SPLIT_NAME, split)
