"""`mmpst benchmark ...`."""

from argparse import ArgumentParser, Namespace
from typing import Any

from mmpst.cli import calibrate, camera_motion, serve
from mmpst.cli.parsing import (
    add_command,
    add_equilibria_option,
    add_json_option,
    parse_path,
    show_results,
)


def add_commands(commands: Any) -> None:
    group = commands.add_parser('benchmark', help='Measure speed and the model zoo.')
    benchmarks = group.add_subparsers(metavar='BENCHMARK', required=True)

    parser = add_command(
        benchmarks, 'latency', run_latency_benchmark, 'benchmark latency --bundle bundle_1080p'
    )
    parser.add_argument(
        '--bundle',
        type=parse_path,
        nargs='+',
        default=[],
        help='for 1920x1080:BayerGB8 or BayerGB10; default: a briefly trained pst_nano, '
        'with and without the boundary',
    )
    parser.add_argument(
        '--turns',
        dest='round_count',
        type=int,
        default=60,
        metavar='N',
        help='rounds of 50 calls; default 60',
    )
    add_json_option(parser)

    parser = add_command(
        benchmarks, 'throughput', run_throughput_benchmark, 'benchmark throughput bundle_1080p'
    )
    parser.add_argument('bundle', type=parse_path, metavar='BUNDLE', help='for 1920x1080:BayerGB8')
    add_json_option(parser)

    add_json_option(add_command(benchmarks, 'import', run_import_benchmark, 'benchmark import'))

    parser = add_command(
        benchmarks, 'trust', run_trust_benchmark, 'benchmark trust bundle --data data/sim'
    )
    parser.add_argument('bundle', type=parse_path, metavar='BUNDLE')
    parser.add_argument(
        '--data', type=parse_path, help='labelled shots; default: the frozen benchmark'
    )
    parser.add_argument('--clean', action='store_true', help='skip the faults')
    add_json_option(parser)

    parser = add_command(
        benchmarks, 'boundary', run_boundary_benchmark, 'benchmark boundary bundle --data data/sim'
    )
    parser.add_argument('bundle', type=parse_path, metavar='BUNDLE')
    parser.add_argument('--data', type=parse_path, required=True, help='shots with outlines')
    add_json_option(parser)

    parser = add_command(benchmarks, 'scenarios', run_scenarios_benchmark, 'benchmark scenarios')
    parser.add_argument(
        '--machines', nargs='+', default=(), metavar='NAME', help='conventional, spherical'
    )
    parser.add_argument(
        '--recipes',
        nargs='+',
        default=(),
        metavar='NAME',
        help='default, real-only, five-shots, no-shots, after-vent',
    )
    _add_training_options(parser, 'work_dirs/scenarios')

    example = 'benchmark mast work_dirs/mast/data'
    parser = add_command(benchmarks, 'mast', run_mast_benchmark, example)
    parser.add_argument(
        'data',
        nargs='?',
        type=parse_path,
        default='work_dirs/mast/data',
        metavar='DATA',
        help='one shot with outlines; default: that of `make example-mast`',
    )
    add_equilibria_option(parser, 'those of other discharges')
    _add_training_options(parser, 'work_dirs/mast_benchmark')

    parser = add_command(benchmarks, 'serve', run_serve_benchmark, 'benchmark serve bundle_1080p')
    parser.add_argument('bundle', type=parse_path, metavar='BUNDLE')
    parser.add_argument('--fps', type=float, default=2000, metavar='HZ', help='default 2000')
    parser.add_argument(
        '--seconds', type=float, default=60, metavar='S', help='per shot; default 60'
    )
    parser.add_argument('--shots', type=int, default=1, metavar='N', help='default 1')
    add_json_option(parser)

    parser = add_command(
        benchmarks, 'backends', run_backends_benchmark, 'benchmark backends bundle_1080p'
    )
    parser.add_argument('bundle', type=parse_path, metavar='BUNDLE')
    add_json_option(parser)

    parser = add_command(benchmarks, 'gpu', run_gpu_benchmark, 'benchmark gpu bundle_1080p')
    parser.add_argument(
        'bundle', type=parse_path, nargs='?', metavar='BUNDLE', help='default: the one it trains'
    )
    add_json_option(parser)

    parser = add_command(
        benchmarks, 'training', run_training_benchmark, 'benchmark training pst_tiny_paper'
    )
    parser.add_argument('config', nargs='?', default='pst_tiny_paper', metavar='CONFIG')
    add_json_option(parser)

    add_json_option(
        add_command(benchmarks, 'interfaces', run_interfaces_benchmark, 'benchmark interfaces')
    )

    parser = add_command(benchmarks, 'zoo', run_zoo_benchmark, 'benchmark zoo --models my.py')
    parser.add_argument(
        '--models',
        nargs='+',
        default=[],
        metavar='CONFIG',
        help='zoo names or config files; default: the whole zoo',
    )
    parser.add_argument('--work-dir', type=parse_path, default='work_dirs/zoo', metavar='DIR')
    parser.add_argument(
        '--out', type=parse_path, default='.', metavar='DIR', help='for docs/ and model-index.yml'
    )
    add_json_option(parser)

    calibrate.add_benchmark_command(benchmarks)
    camera_motion.add_benchmark_command(benchmarks)
    serve.add_benchmark_command(benchmarks)


def _add_training_options(parser: ArgumentParser, work_dir: str) -> None:
    parser.add_argument(
        '--work-dir', type=parse_path, default=work_dir, metavar='DIR', help='resumes its runs'
    )
    parser.add_argument(
        '--frames',
        dest='frame_budget',
        type=int,
        metavar='N',
        help="training frames for each model; default: the config's",
    )
    add_json_option(parser)


def run_latency_benchmark(args: Namespace) -> None:
    """Time a 1080p frame to a prediction, against the off-the-shelf pipeline."""
    from mmpst.benchmark.latency import measure_latency

    show_results(measure_latency(args.bundle, args.round_count), args)


def run_throughput_benchmark(args: Namespace) -> None:
    """Time `predict` on every core, and `reduce` on other cameras."""
    from mmpst.benchmark.throughput import measure_throughput

    show_results(measure_throughput(args.bundle), args)


def run_import_benchmark(args: Namespace) -> None:
    """Time the import of 3,000 g-files. They take 900 MB of temporary space."""
    from mmpst.benchmark.g_file_import import measure_import

    show_results(measure_import(), args)


def run_trust_benchmark(args: Namespace) -> None:
    """Check a bundle's sigmas on unseen shots, and its quality flag under camera faults."""
    from mmpst.benchmark.trust import measure_trust

    show_results(measure_trust(args.bundle, args.data, include_faults=not args.clean), args)


def run_boundary_benchmark(args: Namespace) -> None:
    """Check a bundle's boundary, topology, X-points and gaps on unseen shots."""
    from mmpst.benchmark.boundary import measure_boundary

    show_results(measure_boundary(args.bundle, args.data), args)


def run_scenarios_benchmark(args: Namespace) -> None:
    """Train on a narrow campaign, and test on kinds of plasma that it never held."""
    from mmpst.benchmark.scenarios import measure_scenarios

    results = measure_scenarios(args.work_dir, args.machines, args.recipes, args.frame_budget)
    show_results(results, args)


def run_mast_benchmark(args: Namespace) -> None:
    """Hold out each quarter of one real discharge in turn."""
    from mmpst.benchmark.mast import measure_mast

    show_results(measure_mast(args.data, args.work_dir, args.equilibria, args.frame_budget), args)


def run_serve_benchmark(args: Namespace) -> None:
    """Time the service from a frame in shared memory to a reader in another process."""
    from mmpst.benchmark.service import measure_service

    show_results(measure_service(args.bundle, args.fps, args.seconds, args.shots), args)


def run_backends_benchmark(args: Namespace) -> None:
    """Check and time a bundle on every back end and precision, GPUs included."""
    from mmpst.benchmark.backends import measure_backends

    show_results(measure_backends(args.bundle), args)


def run_gpu_benchmark(args: Namespace) -> int:
    """Train briefly on the GPU, then check and time every back end beside an fp16 ResNet18."""
    from mmpst.benchmark.gpu import check_gpu

    show_results(report := check_gpu(args.bundle), args)
    return 1 if report.problems else 0


def run_training_benchmark(args: Namespace) -> None:
    """Time training, against mmengine's stock fp32 loop."""
    from mmpst.benchmark.training_speed import measure_training

    show_results(measure_training(args.config), args)


def run_interfaces_benchmark(args: Namespace) -> None:
    """Time each command and the Python API, with peak memory, at two sizes."""
    from mmpst.benchmark.interfaces import measure_interfaces

    show_results(measure_interfaces(), args)


def run_zoo_benchmark(args: Namespace) -> None:
    """Train the models that have no metrics yet, and write the tables."""
    from mmpst.benchmark.zoo import run_zoo
    from mmpst.benchmark.zoo_pages import check_page_outputs, write_pages
    from mmpst.outputs import write_results

    check_page_outputs(args.out)
    results = run_zoo(args.work_dir, args.models)
    print(write_pages(results, args.out))
    if args.results_path:
        write_results(args.results_path, results)
