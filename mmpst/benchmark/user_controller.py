"""A user's controller for the closed loop."""

import copy
import runpy
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from mmpst.errors import InputError, summarize_exception
from mmpst.simulation.control.loop import Controller, Observation

type ControllerSource = str | Controller | Callable[[], Controller]
"""FILE.py:NAME, a controller, or a class of controllers."""


def create_controller(source: ControllerSource) -> Controller:
    """One with fresh state: a file is run again, a class instantiated, and an object copied."""
    if not isinstance(source, str):
        return source() if isinstance(source, type) else copy.deepcopy(source)  # type: ignore[return-value]
    file_name, _, name = source.rpartition(':')
    if not (file_name and name.isidentifier()):
        raise InputError(f'`controller` is {source!r}; write FILE.py:NAME.')
    if not (path := Path(file_name)).is_file():
        raise InputError(f'{path}: no such file; check the path of `controller`.')
    with _wrap_user_errors(path):
        member = runpy.run_path(str(path)).get(name)
        controller = member() if isinstance(member, type) else member
    if not callable(controller):
        raise InputError(
            f'{path}: has no callable {name}; define a function or class of that name.'
        )

    def compute_command(observation: Observation) -> float:
        with _wrap_user_errors(path):
            return controller(observation)

    return compute_command


@contextmanager
def _wrap_user_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f', line {frame.lineno}' for frame in frames if frame.filename == str(path)]
        raise InputError(
            f'{path}{lines[-1] if lines else ""}: {type(error).__name__}: '
            f'{summarize_exception(error)}; correct the controller.'
        ) from error
