"""`mmpst demo` and `mmpst report`."""

from argparse import Namespace
from typing import Any

from mmpst.cli.parsing import add_command, parse_path


def add_commands(commands: Any) -> None:
    parser = add_command(commands, 'demo', run_demo_command, 'demo')
    parser.add_argument(
        '--out', type=parse_path, default='demo.html', metavar='HTML', help='default demo.html'
    )
    parser.add_argument('--seed', type=int, metavar='S', help='default: random')

    example = 'report bundle data/mine --out report.html'
    parser = add_command(commands, 'report', run_report_command, example)
    parser.add_argument('bundle', type=parse_path, metavar='BUNDLE')
    parser.add_argument(
        'data', type=parse_path, metavar='DATA', help='a directory of shots, or one shot'
    )
    parser.add_argument('--out', type=parse_path, required=True, metavar='HTML')
    parser.add_argument('--compare', type=parse_path, nargs='+', default=[], metavar='BUNDLE')
    parser.add_argument(
        '--records',
        type=parse_path,
        nargs='+',
        default=[],
        metavar='PATH',
        help='directories or CSV files of `serve --record`, to show beside the labels',
    )
    parser.add_argument(
        '--machine',
        type=parse_path,
        metavar='JSON',
        help='the calibrated camera; default: machine.json in BUNDLE, or else in DATA',
    )
    parser.add_argument(
        '--shot',
        metavar='NAME',
        help='the shot to open, to store in most detail and to draw in the figures; '
        'default: the worst scored shot',
    )
    parser.add_argument(
        '--figures',
        dest='figure_directory',
        type=parse_path,
        metavar='DIR',
        help='also save figures for print, as PNG and PDF',
    )


def run_demo_command(args: Namespace) -> None:
    """Run the shipped model on newly simulated shots."""
    import random

    from mmpst.report.demo import run_demo

    seed = random.randrange(10_000, 100_000) if args.seed is None else args.seed
    print(run_demo(args.out, seed))


def run_report_command(args: Namespace) -> None:
    """Write one HTML page on a bundle's errors, intervals and robustness."""
    from mmpst.report.page import write_report

    write_report(
        args.bundle,
        args.data,
        args.out,
        args.compare,
        args.shot,
        args.figure_directory,
        args.machine,
        args.records,
    )
    print(f'{args.out}: {args.out.stat().st_size / 1e6:.1f} MB; open it in a browser.')
