"""`mmpst benchmark camera-motion`."""

from argparse import Namespace
from typing import Any

from mmpst.cli.parsing import add_command, add_json_option, parse_path, show_results


def add_benchmark_command(benchmarks: Any) -> None:
    parser = add_command(
        benchmarks, 'camera-motion', run_camera_motion_benchmark, 'benchmark camera-motion bundle'
    )
    parser.add_argument('bundle', type=parse_path, metavar='BUNDLE')
    parser.add_argument(
        '--machine', type=parse_path, metavar='JSON', help='as given to `simulate` for its shots'
    )
    parser.add_argument(
        '--shots', type=int, default=50, metavar='N', help='of four frames in each case; default 50'
    )
    add_json_option(parser)


def run_camera_motion_benchmark(args: Namespace) -> None:
    """Count a bundle's silent errors while the simulated camera turns, zooms and rises."""
    from mmpst.benchmark.camera_motion import measure_camera_motion
    from mmpst.simulation.settings import SimulatedMachine, read_simulated_machine

    machine = read_simulated_machine(args.machine) if args.machine else SimulatedMachine()
    show_results(measure_camera_motion(args.bundle, machine, args.shots), args)
