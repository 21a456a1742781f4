"""`mmpst labels`, `import` and `inspect`."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import Counter
from typing import TYPE_CHECKING, Any

from mmpst.cli.parsing import (
    add_command,
    add_movie_options,
    build_from_options,
    build_movie_options,
    parse_location,
    parse_path,
    replace_parameters_with_flags,
)
from mmpst.errors import InputError

if TYPE_CHECKING:
    from mmpst.formats import LabelOptions

EXIT_SHOTS_SKIPPED = 3


def add_commands(commands: Any) -> None:
    _add_labels_command(commands)
    _add_import_command(commands)
    _add_inspect_command(commands)


def _add_labels_command(commands: Any) -> None:
    example = 'labels efit/186610 --out data/186610/labels.csv'
    parser = add_command(commands, 'labels', run_labels, example)
    parser.add_argument('sources', type=parse_path, nargs='+', metavar='FILE_OR_DIR')
    parser.add_argument('--out', dest='output_path', type=parse_path, required=True, metavar='CSV')
    _add_label_options(parser).add_argument(
        '--time', type=float, metavar='S', help='the time of a single equilibrium'
    )


def _add_import_command(commands: Any) -> None:
    example = 'import movies --labels efit --out data/mine'
    parser = add_command(commands, 'import', run_import, example)
    parser.set_defaults(interrupt_hint='run the same command again to import the remaining shots')
    parser.add_argument(
        'sources',
        type=parse_location,
        nargs='+',
        metavar='SOURCE',
        help='movies, or directories of them',
    )
    parser.add_argument(
        '--out', dest='output_directory', type=parse_path, required=True, metavar='DATA'
    )
    parser.add_argument(
        '--labels', type=parse_path, metavar='FILE_OR_DIR', help='g-files, IMAS files or tables'
    )
    parser.add_argument(
        '--wall', type=parse_path, metavar='FILE', help="the limiter; by default, the labels' own"
    )
    parser.add_argument('--shot', dest='shot_name', metavar='NAME', help='of a single movie')
    parser.add_argument(
        '--shots',
        dest='shots_table',
        type=parse_path,
        metavar='TABLE',
        help='a shot log with shot,start_s,fps,exposure_ms,time_offset_s',
    )
    parser.add_argument('--shot-pattern', metavar='REGEX', help='its first group is the shot')
    parser.add_argument('--select', metavar='SHOTS', help='as in 30420-30425,30471')
    parser.add_argument(
        '--plateau', action='store_true', help='only shots with 500 ms at 100 kA or more'
    )
    parser.add_argument('--overwrite', action='store_true', help='replace earlier imports')
    parser.add_argument('--dry-run', action='store_true', help='show the plan and write nothing')
    _add_label_options(parser)
    parser.set_defaults(time=None, label_options=None)
    add_movie_options(parser)


def _add_inspect_command(commands: Any) -> None:
    example = 'inspect data/mine --crop 200,0,1520,1080'
    parser = add_command(commands, 'inspect', run_inspect, example)
    parser.add_argument('data', type=parse_path, metavar='DATA')
    parser.add_argument('--crop', type=_parse_crop, metavar='X,Y,W,H', help='saved for training')
    parser.add_argument(
        '--picture',
        dest='contact_sheet_path',
        type=parse_path,
        default='contact_sheet.png',
        metavar='PNG',
        help='default contact_sheet.png',
    )


def _add_label_options(parser: ArgumentParser) -> Any:
    group = parser.add_argument_group('options for equilibria and tables')
    group.add_argument(
        '--columns',
        type=_parse_column,
        nargs='+',
        action='extend',
        default=[],
        metavar='OURS=THEIRS',
        help="a table's names and units, as in R_cm=rsurf time_ms=t",
    )
    group.add_argument('--table', metavar='NAME', help='the sheet or group, if there are several')
    group.add_argument('--encoding', metavar='NAME', help='of CSV files that are not UTF-8')
    group.add_argument(
        '--time-unit', metavar='UNIT', help='of times that state none: s, ms, us, 10us, ...'
    )
    group.add_argument(
        '--vertex-tips',
        action='store_true',
        help="triangularity from an outline's top and bottom points, with no curve through them",
    )
    return group


def _parse_column(text: str) -> tuple[str, str]:
    quantity, _, title = map(str.strip, text.partition('='))
    if not (quantity and title):
        raise ArgumentTypeError(f'{text!r} is not OURS=THEIRS, as in R_cm=rsurf')
    return quantity, title


def _build_label_options(args: Namespace) -> LabelOptions:
    from mmpst.formats import LabelOptions

    columns = dict(args.columns)
    if len(columns) < len(set(args.columns)):
        raise InputError('`columns` gives two names for one quantity; keep one.')
    return build_from_options(LabelOptions, args, columns=columns)


def _parse_crop(text: str) -> tuple[int, int, int, int]:
    try:
        x, y, width, height = map(int, text.split(','))
    except ValueError:
        raise ArgumentTypeError(f'{text!r} is not four integers, as in 200,0,1520,1080') from None
    return x, y, width, height


def run_labels(args: Namespace) -> None:
    """Make one shot's labels.csv from g-files, an IMAS file or a table."""
    from mmpst.shots.labelling import create_labels_file

    labels = create_labels_file(
        args.sources, args.output_path, not args.vertex_tips, _build_label_options(args)
    )
    start, end = labels.time_s[[0, -1]]
    print(f'{args.output_path}: {labels.count} labels from {start:g} to {end:g} s')


def run_import(args: Namespace) -> int:
    """Make shot directories from movies and equilibria."""
    from mmpst.shots.importing.plan import ImportRequest
    from mmpst.shots.importing.run import ImportState, import_shots

    counts: Counter[ImportState] = Counter()
    first_details: dict[ImportState, str] = {}
    request = build_from_options(ImportRequest, args, label_options=_build_label_options(args))
    for result in import_shots(request, build_movie_options(args)):
        counts[result.state] += 1
        first_details.setdefault(result.state, result.detail)
        if result.state not in (ImportState.IMPORTED, ImportState.UP_TO_DATE):
            detail = replace_parameters_with_flags(result.detail, args)
            print(_escape_control_characters(f'{result.name}: {result.state}: {detail}'))
    if counts.keys() <= {ImportState.FAILED, ImportState.UNSELECTED}:
        cause = (
            first_details.get(ImportState.FAILED)
            or first_details.get(ImportState.UNSELECTED)
            or 'no movie is of a selected shot; check `select`.'
        )
        raise InputError(f'nothing was imported: {_escape_control_characters(cause)}')
    summary = ', '.join(f'{count} {state}' for state, count in counts.items())
    print(f'{args.output_directory}: {summary}')
    return EXIT_SHOTS_SKIPPED if counts[ImportState.FAILED] else 0


def run_inspect(args: Namespace) -> None:
    """Show what training will see, and what would degrade a model."""
    from mmpst.shots.inspection.summary import inspect_dataset

    description, problems = inspect_dataset(args.data, args.contact_sheet_path, args.crop)
    problems = list(map(_escape_control_characters, problems))
    # The flag is one of `import`, so this command's parser cannot supply it.
    print(description.replace('`time_offset`', '--time-offset'))
    for problem in problems:
        print(f'Problem: {problem}')
    if len(problems) > 1:
        raise InputError(f'{problems[0]} There are {len(problems)} problems.')
    if problems:
        raise InputError(problems[0])


def _escape_control_characters(text: str) -> str:
    """A file name may hold a newline or a terminal's escape sequence."""
    return ''.join(char if char.isprintable() else repr(char)[1:-1] for char in text)
