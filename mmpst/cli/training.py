"""`mmpst train`, `mmpst finetune` and `mmpst test`."""

from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

from mmpst.cli.parsing import (
    add_checkpoint_arguments,
    add_command,
    add_config_options,
    add_equilibria_option,
    add_json_option,
    parse_config_options,
    parse_path,
)
from mmpst.errors import require_extra


def add_commands(commands: Any) -> None:
    example = 'train pst_nano --data data/mine --init pst_nano'
    add_train_arguments(add_command(commands, 'train', run_train, example))

    example = 'finetune work_dirs/pst_nano --data data/after_vent --work-dir work_dirs/after_vent'
    parser = add_command(commands, 'finetune', run_finetune, example)
    parser.add_argument(
        'checkpoint', type=parse_path, metavar='WORK_DIR', help='or a checkpoint; it is not changed'
    )
    parser.add_argument('--data', type=parse_path, required=True, help='three or more new shots')
    parser.add_argument('--work-dir', type=parse_path, required=True, metavar='DIR')
    _add_run_options(parser)

    example = 'test work_dirs/pst_tiny --picture boundaries.png'
    parser = add_command(commands, 'test', run_test, example)
    add_checkpoint_arguments(parser)
    add_test_arguments(parser)


def add_train_arguments(parser: ArgumentParser) -> None:
    parser.add_argument('config', metavar='CONFIG', help='a path, or a zoo name such as pst_tiny')
    parser.add_argument(
        '--data', type=parse_path, help='a directory of shots; default: synthetic shots'
    )
    parser.add_argument(
        '--work-dir', type=parse_path, metavar='DIR', help='default: work_dirs/<config>'
    )
    parser.add_argument('--epochs', type=int, metavar='N')
    parser.add_argument(
        '--init', metavar='WEIGHTS', help='pst_nano, pst_tiny, a work directory or a checkpoint'
    )
    parser.add_argument(
        '--machine', type=parse_path, metavar='JSON', help='default: calibrate into the work dir'
    )
    add_equilibria_option(parser, 'planned equilibria, which training emphasises')
    parser.add_argument(
        '--camera', metavar='WxH:FORMAT', help='with --machine and no --data: before any plasma'
    )
    parser.add_argument('--no-validate', action='store_true', help='skip validation')
    parser.add_argument('--tensorboard', action='store_true', help='log for TensorBoard too')
    _add_run_options(parser)
    _add_launcher_options(parser)


def _add_run_options(parser: ArgumentParser) -> None:
    parser.add_argument('--resume', action='store_true', help='continue from the last checkpoint')
    parser.add_argument(
        '--skip-checks',
        action='store_false',
        dest='check_data',
        help='train despite the problems that `mmpst inspect` finds',
    )
    add_config_options(parser)
    parser.set_defaults(interrupt_hint='add --resume to continue from the last checkpoint')


def add_test_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        '--data', type=parse_path, help='default: the directory that the model was trained on'
    )
    parser.add_argument(
        '--work-dir', type=parse_path, metavar='DIR', help="keep mmengine's log in this directory"
    )
    parser.add_argument(
        '--picture',
        type=parse_path,
        dest='figure_path',
        metavar='PNG',
        help='draw predicted over labelled boundaries',
    )
    add_json_option(parser)
    _add_launcher_options(parser)


def _add_launcher_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        '--launcher',
        choices=['none', 'pytorch', 'slurm'],
        default='none',
        help="'pytorch' under torchrun, 'slurm' under srun",
    )
    # torch.distributed.launch, which mim uses, passes this and also sets LOCAL_RANK.
    parser.add_argument('--local-rank', '--local_rank', type=int, help=SUPPRESS)


def run_train(args: Namespace) -> None:
    """Train a model."""
    from mmengine.dist import is_main_process

    from mmpst.engine.training import train_model

    cfg_options = parse_config_options(args)
    if args.no_validate:
        cfg_options['val_cfg'] = None
    if args.tensorboard:
        with require_extra('tensorboard', '--tensorboard'):
            import torch.utils.tensorboard  # noqa: F401
        backends = [dict(type='LocalVisBackend'), dict(type='TensorboardVisBackend')]
        cfg_options['visualizer.vis_backends'] = backends
    checkpoint = train_model(
        args.config,
        args.data,
        args.work_dir,
        args.epochs,
        args.init,
        args.resume,
        args.launcher,
        args.check_data,
        cfg_options,
        args.machine,
        args.equilibria,
        args.camera,
    )
    if is_main_process():
        print(f'{checkpoint}: the trained model')


def run_finetune(args: Namespace) -> None:
    """Adapt a model to a few new shots, after a vent or for a new scenario."""
    from mmpst.apis import finetune_model

    options = parse_config_options(args)
    print(
        finetune_model(
            args.checkpoint, args.data, args.work_dir, args.resume, args.check_data, options
        )
    )


def run_test(args: Namespace) -> None:
    """Show a model's errors on shots that it has not seen."""
    from mmengine.dist import is_main_process

    from mmpst.engine.testing import evaluate_model
    from mmpst.outputs import FIGURE_FILE, check_output, save_figure, write_results
    from mmpst.visualization.visualizer import plot_random_boundaries

    if args.figure_path:
        check_output(args.figure_path, FIGURE_FILE)
    result = evaluate_model(
        args.checkpoint,
        args.data,
        config=args.config,
        cfg_options=parse_config_options(args),
        work_dir=args.work_dir,
        launcher=args.launcher,
    )
    if not is_main_process():
        return
    print(result)
    if args.results_path:
        provenance = dict(synthetic=result.synthetic, seen_shot_count=result.seen_shot_count)
        write_results(args.results_path, provenance | result.metrics)
    if args.figure_path:
        title = f'Random frames of {result.describe_shots()}'
        figure = plot_random_boundaries(result.dataset, result.predicted, title)
        save_figure(figure, args.figure_path)
        print(f'{args.figure_path}: predicted over labelled boundaries')
