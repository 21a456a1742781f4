"""The scripts in tools/, with OpenMMLab's usual arguments."""

from argparse import Namespace
from collections.abc import Callable

from mmpst.cli import export, run_command, training
from mmpst.cli.parsing import (
    Parser,
    add_config_options,
    add_json_option,
    parse_config_options,
    parse_path,
    show_results,
)


def _create_parser(run: Callable[[Namespace], None]) -> Parser:
    parser = Parser(description=run.__doc__)
    parser.set_defaults(run=run)
    return parser


def run_train_script() -> int:
    parser = _create_parser(training.run_train)
    training.add_train_arguments(parser)
    return run_command(parser)


def run_test_script() -> int:
    parser = _create_parser(training.run_test)
    parser.add_argument('config', metavar='CONFIG')
    parser.add_argument('checkpoint', type=parse_path, metavar='CHECKPOINT')
    add_config_options(parser)
    training.add_test_arguments(parser)
    return run_command(parser)


def run_deploy_script() -> int:
    parser = _create_parser(_run_deploy)
    parser.add_argument(
        'deploy_cfg', metavar='DEPLOY_CFG', help='such as configs/deploy/openvino.py'
    )
    parser.add_argument('config', metavar='MODEL_CFG')
    parser.add_argument('checkpoint', type=parse_path, metavar='CHECKPOINT')
    parser.add_argument(
        '--work-dir', type=parse_path, required=True, metavar='OUT', help='the bundle'
    )
    add_config_options(parser)
    export.add_export_arguments(parser)
    return run_command(parser)


def run_benchmark_script() -> int:
    parser = _create_parser(_run_benchmark)
    parser.add_argument('deploy_cfg', metavar='DEPLOY_CFG')
    parser.add_argument('bundles', type=parse_path, nargs='+', metavar='BUNDLE')
    parser.add_argument(
        '--data', type=parse_path, help='labelled shots; default: the frozen benchmark'
    )
    add_json_option(parser)
    return run_command(parser)


def _run_deploy(args: Namespace) -> None:
    """Convert a model through mmdeploy."""
    from mmpst.deploy import pipeline
    from mmpst.engine.config import load_config

    configs = load_config(args.deploy_cfg), load_config(args.config, parse_config_options(args))
    export.show_bundle(
        pipeline.deploy_model(*configs, args.checkpoint, args.work_dir, args.camera, args.data)
    )


def _run_benchmark(args: Namespace) -> None:
    """Show converted models' latency and MAE, through mmdeploy's wrappers."""
    from mmpst.benchmark.converted import measure_converted
    from mmpst.benchmark.reference import get_reference_data
    from mmpst.engine.config import load_config

    cfg = load_config(args.deploy_cfg)
    show_results(measure_converted(cfg, args.bundles, args.data or get_reference_data()), args)
