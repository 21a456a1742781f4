"""`mmpst export`."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from mmpst.cli.parsing import (
    add_camera_option,
    add_checkpoint_arguments,
    add_command,
    parse_config_options,
    parse_path,
)

if TYPE_CHECKING:
    from mmpst.realtime.bundle import Bundle


def add_commands(commands: Any) -> None:
    parser = add_command(commands, 'export', run_export, 'export work_dirs/pst_tiny --out bundle')
    add_checkpoint_arguments(parser)
    parser.add_argument('--out', type=parse_path, required=True, metavar='BUNDLE')
    parser.add_argument(
        '--precision',
        choices=['fp32', 'bf16', 'fp16', 'int8'],
        help='default: each that keeps the accuracy',
    )
    add_export_arguments(parser)


def add_export_arguments(parser: ArgumentParser) -> None:
    add_camera_option(parser)
    parser.add_argument('--data', type=parse_path, help='the training shots, if they have moved')


def run_export(args: Namespace) -> None:
    """Make a bundle: a model that runs with no training stack."""
    from mmpst.deploy.export import export_bundle

    bundle = export_bundle(
        args.checkpoint,
        args.out,
        precision=args.precision,
        camera=args.camera,
        data=args.data,
        config=args.config,
        cfg_options=parse_config_options(args),
    )
    show_bundle(bundle)


def show_bundle(bundle: Bundle) -> None:
    """Prints the validation MAE of each precision, and the camera."""
    from tabulate import tabulate

    from mmpst.plasma.boundary_targets import TOPOLOGY
    from mmpst.report.boundary_errors import get_scored_targets

    card, manifest = bundle.card, bundle.manifest
    targets = get_scored_targets(card.target_list)
    rows = []
    for precision, record in manifest.precisions.items():
        pairs = zip(targets.display_scale, record.validation_mae, strict=True)
        rows.append([precision, *(None if mae is None else scale * mae for scale, mae in pairs)])
    rows.insert(0, ['Validation MAE', *targets.display_names])
    if card.boundary_spec:  # Too many targets for one line.
        rows = [list(column) for column in zip(*rows, strict=True)]
        rows[1 + targets.names.index(TOPOLOGY)][0] = 'topology, fraction wrong'
    print(tabulate(rows, 'firstrow', floatfmt='.3f', missingval='-'))
    for precision, reason in manifest.rejected_precisions.items():
        print(f'{precision} is left out: {reason}.')
    suffix = ', trained on SYNTHETIC data' if card.synthetic else ''
    print(f'{bundle.path}: for {card.reduction.camera}{suffix}')
