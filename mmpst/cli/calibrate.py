"""`mmpst calibrate` and `mmpst benchmark calibration`."""

from argparse import ArgumentTypeError, Namespace
from typing import TYPE_CHECKING, Any

from mmpst.cli.parsing import add_command, add_json_option, parse_path, show_results

if TYPE_CHECKING:
    from mmpst.machine.description import Machine


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands, 'calibrate', run_calibration, 'calibrate data/sim --out machine.json'
    )
    parser.add_argument('data', type=parse_path, metavar='DATA', help='labelled shots')
    parser.add_argument(
        '--out',
        dest='output_path',
        type=parse_path,
        required=True,
        metavar='JSON',
        help='the machine; an overlay image is written beside it',
    )
    parser.add_argument(
        '--wall', type=parse_path, metavar='FILE', help="CSV, g-file or IMAS; default: DATA's wall"
    )
    parser.add_argument(
        '--calcam', type=parse_path, metavar='FILE', help='take the camera from this .ccc file'
    )
    parser.add_argument(
        '--known',
        type=parse_known_parameter,
        nargs='+',
        action='extend',
        default=[],
        metavar='NAME=VALUE',
        help='a value or a range, as in r=2.2 roll_deg=-20:20',
    )
    parser.add_argument(
        '--lens', dest='lens_model', choices=['pinhole', 'fisheye'], help='default: from the frames'
    )
    parser.add_argument('--mirrored', action='store_true', help='the image is a mirror image')
    parser.add_argument(
        '--shots', dest='shot_names', nargs='+', metavar='NAME', help='default: all labelled shots'
    )


def add_benchmark_command(benchmarks: Any) -> None:
    parser = add_command(
        benchmarks, 'calibration', run_calibration_benchmark, 'benchmark calibration --seeds 0 1 2'
    )
    parser.add_argument(
        '--seeds', type=int, nargs='+', default=range(20), metavar='S', help='default 0 to 19'
    )
    parser.add_argument(
        '--no-outlines', dest='has_outlines', action='store_false', help='label with six numbers'
    )
    parser.add_argument('--no-wall', dest='has_wall', action='store_false', help='give no wall')
    add_json_option(parser)


def run_calibration_benchmark(args: Namespace) -> None:
    """Calibrate simulated machines with random views, and measure the limbs' errors."""
    from mmpst.benchmark.calibration import measure_calibration

    show_results(measure_calibration(args.seeds, args.has_outlines, args.has_wall), args)


def parse_known_parameter(text: str) -> tuple[str, float | tuple[float, float]]:
    name, _, value = text.partition('=')
    low, separator, high = value.partition(':')
    try:
        return name.strip().lower(), (float(low), float(high)) if separator else float(low)
    except ValueError:
        raise ArgumentTypeError(f'{text!r} is not NAME=VALUE or NAME=LOW:HIGH') from None


def run_calibration(args: Namespace) -> None:
    """Find the camera's pose and lens from labelled frames."""
    from mmpst.shots.calibration import calibrate_camera, get_overlay_path

    known = dict(args.known)
    if len(known) < len(args.known):
        args.command_parser.error('--known names a parameter twice')
    machine = calibrate_camera(
        args.data,
        args.output_path,
        wall=args.wall,
        calcam=args.calcam,
        known=known,
        lens_model=args.lens_model,
        mirrored=args.mirrored,
        shot_names=args.shot_names,
    )
    print(format_calibration(machine))
    print(f'Wrote {args.output_path}. Check the limbs in {get_overlay_path(args.output_path)}.')


def format_calibration(machine: Machine) -> str:
    from tabulate import tabulate

    pose, lens, report = machine.camera.pose, machine.camera.lens, machine.calibration
    assert report is not None
    values = {name: getattr(pose, name) for name in ('r', 'z', 'yaw_deg', 'pitch_deg', 'roll_deg')}
    values['focal_length'] = lens.focal_length
    values['principal_x'], values['principal_y'] = lens.principal_point
    values |= zip(('k1', 'k2'), lens.distortion, strict=False)
    if not report.has_wall:
        values['column_radius'] = min(r for r, _ in machine.occluder)
    rows = [(name, value, report.uncertainties.get(name)) for name, value in values.items()]
    lines = [
        f'A {"mirrored " if lens.mirrored else ""}{lens.model} lens, from {report.source}.',
        tabulate(
            rows, ('parameter', 'value', 'standard error'), floatfmt='.3f', missingval='given'
        ),
    ]
    if report.explained_fraction is None:
        lines.append('Not checked: there are too few labelled frames.')
    else:
        lines.append(
            f'The fit explains {report.explained_fraction:.0%} of the structure in '
            f'{report.frame_count} frames.'
        )
    if report.limb_uncertainty is not None:
        relation = 'are uncertain' if report.source == 'frames' else "differ from the frames' own"
        lines.append(f"The limbs {relation} by {report.limb_uncertainty:.2%} of the image's width.")
    if report.undetermined:
        lines.append(f'Left undetermined by the frames: {", ".join(report.undetermined)}.')
    if not report.has_outlines:
        lines.append('The labels are six numbers; outlines give several times smaller errors.')
    if not report.has_wall:
        lines.append('There is no wall: the limiter is the envelope of the labelled outlines.')
    return '\n'.join(lines)
