"""`mmpst predict`, which needs only requirements/runtime.txt to write a CSV."""

import dataclasses
from argparse import Namespace
from typing import Any

from mmpst.cli.parsing import (
    add_backend_options,
    add_command,
    add_movie_options,
    build_movie_options,
    parse_location,
    parse_path,
)


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands, 'predict', run_predict, 'predict bundle data/sim/sim00240 --out shape.csv'
    )
    parser.add_argument('bundle', type=parse_path, metavar='BUNDLE')
    parser.add_argument(
        'source',
        type=parse_location,
        metavar='SHOT_OR_MOVIE',
        help='a shot directory, or a movie that `import` reads',
    )
    parser.add_argument(
        '--out',
        type=parse_path,
        required=True,
        dest='output_path',
        metavar='FILE',
        help='a .csv file, or a .nc file for xarray',
    )
    parser.add_argument(
        '--video',
        type=parse_path,
        dest='video_path',
        metavar='MP4',
        help='also show the boundary on and beside each frame',
    )
    parser.add_argument(
        '--imas', action='store_true', help='write the .nc file as an IMAS equilibrium'
    )
    add_backend_options(parser)
    add_movie_options(parser)


def run_predict(args: Namespace) -> None:
    """Write the shape in every frame of a shot or movie."""
    from mmpst.apis.prediction import write_predictions

    summary = write_predictions(
        args.bundle,
        args.source,
        args.output_path,
        args.video_path,
        imas=args.imas,
        backend=args.backend,
        precision=args.precision,
        **dataclasses.asdict(build_movie_options(args)),
    )
    counts = summary.quality_counts
    details = ', '.join(f'{count} {quality}' for quality, count in counts.most_common())
    print(f'{args.output_path}: {counts.total()} frames on {summary.backend}: {details}')
    if summary.synthetic_model:
        print('The model was trained on SYNTHETIC data: its numbers measure no real plasma.')
