"""`mmpst serve` and `mmpst monitor`, which need requirements/runtime.txt only."""

from argparse import Namespace
from typing import Any

from mmpst.cli.parsing import (
    add_backend_options,
    add_command,
    add_json_option,
    add_movie_options,
    build_from_options,
    build_movie_options,
    parse_path,
    show_results,
)


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands, 'serve', run_serve, 'serve bundle --source pylon://40123456 --sink shm://shape'
    )
    parser.add_argument('bundle', type=parse_path, metavar='BUNDLE')
    parser.add_argument(
        '--source', required=True, help='a shot directory or movie, shm://NAME or pylon://SERIAL'
    )
    parser.add_argument(
        '--sink',
        action='append',
        default=[],
        dest='sinks',
        metavar='ADDRESS',
        help='shm://NAME, file://PATH[?offset=BYTES] or udp://HOST:PORT; may be repeated',
    )
    parser.add_argument(
        '--boundary-sink',
        action='append',
        default=[],
        dest='boundary_sinks',
        metavar='ADDRESS',
        help='the same for the record with the boundary, X-points and gaps',
    )
    parser.add_argument(
        '--deadline-ms',
        type=float,
        metavar='MS',
        help='an older prediction is late; default two frame periods',
    )
    parser.add_argument(
        '--max-sigma-cm',
        type=float,
        metavar='CM',
        help='a larger sigma in R, Z or a is too_uncertain',
    )
    parser.add_argument(
        '--record',
        type=parse_path,
        dest='record_directory',
        metavar='DIR',
        help='write a CSV for each shot',
    )
    parser.add_argument(
        '--save-frames',
        action='store_true',
        help="with --record, also save each shot's raw frames as a shot directory",
    )
    parser.add_argument(
        '--max-frames-gb',
        type=float,
        metavar='GB',
        help='the disk budget of all frames in that directory; default 20',
    )
    parser.add_argument(
        '--shot-file',
        type=parse_path,
        metavar='FILE',
        help="holds the next shot's machine number, and optionally its time, as JSON",
    )
    parser.add_argument(
        '--shot-gap-s',
        type=float,
        metavar='S',
        help='a shot ends after this long with no plasma; default 1',
    )
    parser.add_argument(
        '--window',
        metavar='X,Y[,BINNING]',
        help='the sensor window of the training movies, if their files do not state it',
    )
    parser.add_argument('--core', type=int, metavar='N', help='run on this core only')
    parser.add_argument('--realtime', action='store_true', help='ask for real-time priority')
    parser.add_argument(
        '--camera-settings',
        type=parse_path,
        metavar='PFS',
        help='loaded whenever the camera connects',
    )
    parser.add_argument(
        '--allow-synthetic-model', action='store_true', help='on a live camera, for a test'
    )
    add_backend_options(parser)
    add_movie_options(parser)

    parser = add_command(commands, 'monitor', run_monitor_command, 'monitor shm://shape')
    parser.add_argument('address', metavar='ADDRESS', help='a sink or boundary sink of `serve`')
    parser.add_argument('--seconds', type=float, metavar='S', help='default: until Ctrl-C')


def add_benchmark_command(benchmarks: Any) -> None:
    parser = add_command(benchmarks, 'soak', run_soak_benchmark, 'benchmark soak')
    parser.add_argument(
        '--records', type=int, default=10**7, dest='record_count', metavar='N', help='default 10^7'
    )
    parser.add_argument(
        '--kills', type=int, default=100, dest='kill_count', metavar='N', help='default 100'
    )
    add_json_option(parser)


def run_serve(args: Namespace) -> None:
    """Write a record for each frame of a camera, for a control system to read."""
    import signal

    from mmpst.realtime import ShapeEstimator
    from mmpst.realtime.serve.service import Service
    from mmpst.realtime.serve.settings import ServiceSettings, open_source
    from mmpst.realtime.serve.source import Window

    settings = build_from_options(
        ServiceSettings,
        args,
        fps=None if args.fps == 'file' else args.fps,
        window=None if args.window is None else Window.parse(args.window),
    )
    source = open_source(args.source, build_movie_options(args), args.camera_settings)
    estimator = ShapeEstimator(args.bundle, args.backend, args.precision)
    service = Service(estimator, source, args.source, settings)
    previous_handlers = {
        number: signal.signal(number, lambda *_: service.stop())
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        service.run(args.sinks, args.boundary_sinks)
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)


def run_monitor_command(args: Namespace) -> None:
    """Show a sink's records live in the terminal."""
    from mmpst.realtime.serve.monitor import run_monitor

    run_monitor(args.address, args.seconds)


def run_soak_benchmark(args: Namespace) -> int:
    """Kill writers of both records at full speed, and check that no torn record is accepted."""
    from mmpst.benchmark.soak import run_soak

    show_results(report := run_soak(args.record_count, args.kill_count), args)
    return 0 if report.has_passed else 1
