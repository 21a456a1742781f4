"""`mmpst check-coverage`."""

from argparse import Namespace
from typing import Any

from mmpst.cli.parsing import add_command, add_json_option, parse_path, show_results


def add_commands(commands: Any) -> None:
    example = 'check-coverage bundle planned/'
    parser = add_command(commands, 'check-coverage', run_coverage_check, example)
    parser.add_argument('bundle', type=parse_path, metavar='BUNDLE')
    parser.add_argument(
        'equilibria',
        nargs='+',
        type=parse_path,
        metavar='EQUILIBRIA',
        help='g-files, IMAS files, or directories of them',
    )
    add_json_option(parser)


def run_coverage_check(args: Namespace) -> None:
    """Say which planned equilibria a bundle can measure."""
    from mmpst.report.coverage import check_coverage

    show_results(check_coverage(args.bundle, args.equilibria), args)
