"""The `mmpst` command: it parses, calls and prints. A command's code is imported when it runs."""

import argparse
import errno
import logging
import os
import sys
import warnings
from collections.abc import Sequence

from mmpst import __version__
from mmpst.cli import (
    benchmarks,
    calibrate,
    control,
    coverage,
    export,
    predict,
    report,
    serve,
    shots,
    simulate,
    training,
)
from mmpst.cli.parsing import Parser, replace_parameters_with_flags
from mmpst.errors import InputError, summarize_exception

EXIT_INVALID_INPUT, EXIT_INTERNAL_ERROR, EXIT_INTERRUPTED, EXIT_BROKEN_PIPE = 1, 70, 130, 141
_COMMAND_MODULES = (
    simulate,
    shots,
    calibrate,
    training,
    export,
    coverage,
    predict,
    serve,
    report,
    control,
    benchmarks,
)
_OS_ERROR_HINTS = {
    errno.ENOSPC: 'free some space or use another disk',
    errno.EDQUOT: 'free some space or use another disk',
    errno.EFBIG: 'raise the limit on file size or use another disk',
    errno.EROFS: 'name a path on a writable file system',
    errno.EACCES: 'check its permissions',
    errno.EPERM: 'check its permissions',
}
_HEADLESS_INSTALL = 'pip install --force-reinstall --no-deps opencv-python-headless'


def build_parser() -> argparse.ArgumentParser:
    parser = Parser('mmpst', description="A tokamak plasma's shape from one camera frame.")
    parser.add_argument('--version', action='version', version=__version__)
    commands = parser.add_subparsers(metavar='COMMAND', required=True)
    for module in _COMMAND_MODULES:
        module.add_commands(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    return run_command(build_parser(), argv)


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str] | None = None) -> int:
    """Calls `args.run`, which returns an exit status or None, and prints an error as one line."""
    args = parser.parse_args(argv)
    _configure_logging()
    try:
        if getattr(args, 'results_path', None):
            from mmpst.outputs import RESULTS_FILE, check_output

            check_output(args.results_path, RESULTS_FILE)
        status = args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:
        # The interpreter flushes stdout again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except (Exception, KeyboardInterrupt) as error:
        if 'traceback' in args:
            raise
        message, status = _describe_error(error, args)
        print('error:', ' '.join(message.splitlines()), file=sys.stderr)
    return status or 0


def _configure_logging() -> None:
    logging.basicConfig(format='%(message)s')
    logging.getLogger('mmpst').setLevel(logging.INFO)
    if not sys.warnoptions:
        # These concern the libraries' APIs. RuntimeWarning, as for an overflow, stays visible.
        for category in (DeprecationWarning, FutureWarning, SyntaxWarning, UserWarning):
            warnings.simplefilter('ignore', category)


def _describe_error(error: BaseException, args: argparse.Namespace) -> tuple[str, int]:
    """The message and the exit status."""
    match error:
        case KeyboardInterrupt():
            hint = getattr(args, 'interrupt_hint', 'run the command again')
            return f'interrupted; nothing is half-written, so {hint}.', EXIT_INTERRUPTED
        case InputError():
            message = replace_parameters_with_flags(str(error), args)
        case OSError():
            cause = f'{error.filename}: {error.strerror}' if error.filename else str(error)
            message = f'{cause}; {_OS_ERROR_HINTS.get(error.errno or 0, "check the path")}.'
        case ModuleNotFoundError():
            message = f'{error}; this command needs the training stack, so run `make install`.'
        case ImportError() if 'cv2' in f'{error.name} {error.path}':
            message = f"{error}; OpenCV's GUI build cannot load here, so run `{_HEADLESS_INSTALL}`."
        case _:
            cause = f'{type(error).__name__}: {summarize_exception(error)}'
            hint = 'run it again with --traceback, and report the output'
            return f'unexpected {cause}; {hint}.', EXIT_INTERNAL_ERROR
    return message, EXIT_INVALID_INPUT
