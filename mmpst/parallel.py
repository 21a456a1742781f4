"""Parallel maps, progress bars and CPU affinity."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor

import psutil
from tqdm import tqdm


def get_cpu_count() -> int:
    return os.process_cpu_count() or 1


def get_allowed_cores() -> list[int]:
    """The cores of this process's affinity mask; empty where the system has none, as on macOS."""
    process = psutil.Process()
    return process.cpu_affinity() if hasattr(process, 'cpu_affinity') else []


def track_progress[T](items: Iterable[T], title: str, total: int, unit: str) -> Iterable[T]:
    """Shows a progress bar after two seconds, and updates it rarely if stderr is a log file."""
    interval_s = 0.5 if sys.stderr.isatty() else 20
    return tqdm(items, title, total, unit=unit, delay=2, mininterval=interval_s, maxinterval=20)


def map_parallel[Job, Result](
    function: Callable[[Job], Result], jobs: Iterable[Job], processes: bool = False
) -> Iterator[Result]:
    """Yields results in the order of `jobs`, with at most two jobs per worker in memory.

    An exception or Ctrl-C cancels the jobs that have not started.
    """
    worker_count = get_cpu_count()
    executor: Executor
    if processes:
        context = multiprocessing.get_context('spawn')
        executor = ProcessPoolExecutor(worker_count, context, _initialise_worker)
    else:
        executor = ThreadPoolExecutor(worker_count)
    try:
        yield from executor.map(function, jobs, buffersize=2 * worker_count)
    finally:
        executor.shutdown(cancel_futures=True)


def _initialise_worker() -> None:
    """A worker process leaves SIGINT to its parent, and exits when the parent does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def map_with_progress[Job, Result](
    function: Callable[[Job], Result], jobs: Sequence[Job], title: str, unit: str
) -> list[Result]:
    """`map_parallel` in threads, with a progress bar."""
    return list(track_progress(map_parallel(function, jobs), title, len(jobs), unit))
