"""The exception for errors that the user can correct, and wrappers that raise it."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent
# mmpst never raises these on purpose.
_PROGRAMMING_ERRORS = (LookupError, TypeError, AttributeError, NameError, AssertionError)
_MAX_SUMMARY_LENGTH = 200


class InputError(ValueError):
    """Invalid input. The message is one line that names the file, the cause and the fix.

    A parameter is named in backticks, as in `pixel_format`. The CLI prints its flag instead.
    """


def summarize_exception(error: BaseException) -> str:
    """The message of `error` as one line of limited length."""
    return ' '.join(str(error).split())[:_MAX_SUMMARY_LENGTH]


def is_internal_error(error: BaseException) -> bool:
    """Whether `error`, or an error that caused it, is a programming error in mmpst's own code."""
    frames = traceback.extract_tb(error.__traceback__)
    raised_by_mmpst = bool(frames) and Path(frames[-1].filename).is_relative_to(_PACKAGE_DIRECTORY)
    if raised_by_mmpst and isinstance(error, _PROGRAMMING_ERRORS):
        return True
    return error.__cause__ is not None and is_internal_error(error.__cause__)


@contextmanager
def require_extra(extra: str, feature: str) -> Iterator[None]:
    """Wraps the imports of the optional libraries in requirements/<extra>.txt."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f'{feature} needs {error.name}; run `pip install -r requirements/{extra}.txt` '
            'in the checkout.'
        ) from None


@contextmanager
def wrap_read_errors(source: object) -> Iterator[None]:
    """Converts a library's error for a damaged file into an InputError that names `source`."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if is_internal_error(error):
            raise
        cause = summarize_exception(error) or type(error).__name__
        if isinstance(error, KeyError):
            cause = f'{cause} is missing'
        hint = 'copy or save it again'
        if isinstance(error, PermissionError):
            hint = 'check its permissions'
        raise InputError(f'{source}: cannot be read ({cause}); {hint}.') from error
