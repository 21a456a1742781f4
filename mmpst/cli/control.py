"""`mmpst control`."""

from argparse import Namespace
from typing import Any

from mmpst.cli.parsing import (
    add_command,
    add_json_option,
    build_from_options,
    parse_path,
    show_results,
)


def add_commands(commands: Any) -> None:
    parser = add_command(commands, 'control', run_control, 'control bundle --discharges 20')
    parser.add_argument(
        'bundle', type=parse_path, metavar='BUNDLE', help='trained on simulated shots'
    )
    parser.add_argument(
        '--out', type=parse_path, default='control.png', metavar='PNG', help='default control.png'
    )
    parser.add_argument('--discharges', type=int, metavar='N', help='default 1')
    parser.add_argument('--seed', type=int, metavar='S', help='of the first; default 0')
    parser.add_argument('--window-s', type=float, metavar='S', help='on the camera; default 0.5')
    parser.add_argument('--fps', type=float, metavar='HZ', help='default 500')
    parser.add_argument(
        '--latency-ms', type=float, metavar='MS', help='from exposure to record; default 1'
    )
    parser.add_argument('--cover-at-ms', type=float, metavar='MS', help='cover half the lens then')
    parser.add_argument('--hold', metavar='QUANTITY', help='R or outer-gap; default R')
    parser.add_argument(
        '--controller', metavar='FILE.py:NAME', help='a function or class that replaces the PID'
    )
    parser.add_argument('--machine', type=parse_path, metavar='JSON', help='as given to `simulate`')
    add_json_option(parser)


def run_control(args: Namespace) -> None:
    """Steer a simulated plasma by the camera, as in the paper's Figure 12."""
    from mmpst.benchmark.closed_loop import Experiment, run_experiment

    experiment = build_from_options(Experiment, args)
    show_results(run_experiment(args.bundle, experiment, args.machine, args.out), args)
    print(f'{args.out}: the first discharge')
