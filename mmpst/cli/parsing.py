"""Argument types and options that several commands share."""

import argparse
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from mmpst.shots.recording import MovieOptions


class Parser(argparse.ArgumentParser):
    """Reports errors in one line. Subparsers are of this class too, so each takes --traceback."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.suggest_on_error = True
        self.set_defaults(command_parser=self)
        self.add_argument(
            '--traceback',
            action='store_true',
            default=argparse.SUPPRESS,
            help='show the traceback of an error',
        )

    def error(self, message: str) -> NoReturn:
        self.exit(2, f'error: {message}; see `{self.prog} --help`.\n')


def replace_parameters_with_flags(message: str, args: argparse.Namespace) -> str:
    """Turns a library's `pixel_format` into the flag of the running command with that `dest`."""
    for action in args.command_parser._actions:
        if action.option_strings:
            message = message.replace(f'`{action.dest}`', action.option_strings[0])
    return message


def parse_path(text: str) -> Path:
    """Path('') is the current directory, which an unset shell variable must not select."""
    if not text.strip():
        raise argparse.ArgumentTypeError('the path is empty')
    return Path(text)


def parse_location(text: str) -> Path | str:
    return text if '://' in text else parse_path(text)


def parse_frame_rate(text: str) -> float | str:
    return 'file' if text.lower() == 'file' else float(text)


def add_command(commands: Any, name: str, run: Callable, example: str) -> argparse.ArgumentParser:
    """Adds a subcommand whose help is the docstring of `run`."""
    parser = commands.add_parser(
        name,
        help=run.__doc__,
        description=run.__doc__,
        epilog=f'example:\n  mmpst {example}',
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    return parser


def add_config_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action='extend',
        default=[],
        metavar='K=V',
        help='override the config',
    )


def parse_config_options(args: argparse.Namespace) -> dict:
    """As OpenMMLab's scripts parse them, but deferred, since mmengine is slow to import."""
    from mmengine.config import DictAction

    from mmpst.errors import InputError

    parsed = argparse.Namespace()
    try:
        DictAction([], 'options')(None, parsed, args.cfg_options)
    except ValueError, AssertionError:
        raise InputError(
            f'--cfg-options {" ".join(args.cfg_options)}: write each as key=value.'
        ) from None
    return parsed.options


def add_camera_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--camera', metavar='WxH:FORMAT', help='bind to the same view at another size or bit depth'
    )


def add_movie_options(parser: argparse.ArgumentParser) -> None:
    movie = parser.add_argument_group('movie options, which override the file')
    movie.add_argument('--pixel-format', metavar='F', help="GenICam's name, such as BayerGB10")
    movie.add_argument(
        '--fps',
        type=parse_frame_rate,
        metavar='HZ',
        help="the camera's frame rate, or `file` for the playback rate of a video",
    )
    movie.add_argument('--start', type=float, metavar='S', help='the time of the first frame')
    movie.add_argument(
        '--time-offset', type=float, default=0.0, metavar='S', help='added to every time'
    )
    movie.add_argument('--exposure-ms', type=float, metavar='MS')
    movie.add_argument('--every', type=int, default=1, metavar='N', help='take every n-th frame')
    movie.add_argument('--transpose', action='store_true', help='swap rows and columns')
    movie.add_argument(
        '--flip', choices=('vertical', 'horizontal', 'both'), help='after --transpose'
    )
    movie.add_argument(
        '--as-stored',
        action=argparse.BooleanOptionalAction,
        help="ignore the file's rotation, flips, palette and 10-bit curve",
    )
    movie.add_argument(
        '--channel',
        '--camera',
        metavar='NAME',
        help="MAST's camera, IMAS's channel, HDF5's dataset, or a TIFF's or video's index",
    )
    movie.add_argument('--s3-endpoint', metavar='URL', help='the server of an s3:// source')


def build_from_options[T](settings_class: type[T], args: argparse.Namespace, **overrides: Any) -> T:
    """Builds a dataclass from the options of its fields' names, with defaults for those unset."""
    fields = dataclasses.fields(settings_class)  # type: ignore[arg-type]
    values = {field.name: getattr(args, field.name) for field in fields} | overrides
    return settings_class(**{name: value for name, value in values.items() if value is not None})


def build_movie_options(args: argparse.Namespace) -> MovieOptions:
    from mmpst.shots.recording import MovieOptions

    return build_from_options(MovieOptions, args)


def add_equilibria_option(parser: argparse.ArgumentParser, description: str) -> None:
    parser.add_argument(
        '--equilibria',
        nargs='+',
        default=(),
        type=parse_path,
        metavar='FILE_OR_DIR',
        help=description,
    )


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--json',
        type=parse_path,
        dest='results_path',
        metavar='FILE',
        help='also write the results here',
    )


def show_results(report: object, args: argparse.Namespace) -> None:
    from mmpst.outputs import write_results

    print(report)
    if args.results_path:
        write_results(args.results_path, report)


def add_backend_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--backend',
        default='auto',
        metavar='NAME',
        help='auto, openvino, onnxruntime, tensorrt or cuda',
    )
    parser.add_argument('--precision', default='auto', help='auto, fp32, bf16, fp16 or int8')


def add_checkpoint_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('checkpoint', type=parse_path, metavar='WORK_DIR', help='or a checkpoint')
    parser.add_argument('--config', help='needed only for a model with custom modules')
    add_config_options(parser)
