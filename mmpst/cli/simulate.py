"""`mmpst simulate`."""

from argparse import Namespace
from typing import Any

from mmpst.cli.parsing import add_command, parse_path


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands, 'simulate', run_simulate, 'simulate data/sim --shots 60 --seed 1'
    )
    parser.add_argument('data', type=parse_path, metavar='DATA', help='a new directory')
    parser.add_argument('--shots', type=int, metavar='N', help='default 240')
    parser.add_argument('--frames', type=int, metavar='N', help='in each shot; default 48')
    parser.add_argument('--seed', type=int, metavar='S', help='default 0')
    parser.add_argument(
        '--camera', metavar='WxH:FORMAT', help='default 480x270:BayerGB8, or the calibrated size'
    )
    parser.add_argument(
        '--burst', type=int, metavar='N', help='frames in a row at --fps; default 1'
    )
    parser.add_argument('--fps', type=float, metavar='HZ', help="the camera's rate; default 500")
    parser.add_argument(
        '--machine',
        type=parse_path,
        metavar='JSON',
        help='another vessel and view, or the output of `calibrate`',
    )
    parser.add_argument(
        '--equilibrium',
        type=parse_path,
        metavar='G_FILE',
        help='show this plasma throughout, scaled into the vessel',
    )
    parser.add_argument(
        '--equilibria',
        type=parse_path,
        nargs='+',
        action='extend',
        default=[],
        metavar='FILE_OR_DIR',
        help='show these real equilibria, unscaled',
    )


def run_simulate(args: Namespace) -> None:
    """Write synthetic shots."""
    from mmpst.camera.spec import Camera
    from mmpst.simulation.campaign import Campaign, simulate_campaign
    from mmpst.simulation.settings import SimulatedMachine, read_simulated_machine

    machine = read_simulated_machine(args.machine) if args.machine else SimulatedMachine()
    camera = machine.default_camera if args.camera is None else Camera.parse(args.camera)
    options = {name: getattr(args, name) for name in ('shots', 'frames', 'seed', 'burst', 'fps')}
    given = {name: value for name, value in options.items() if value is not None}
    campaign = Campaign(camera=camera, machine=machine, **given)
    simulate_campaign(args.data, campaign, args.equilibria, args.equilibrium)
    print(f'{args.data}: {campaign.shots} SYNTHETIC shots of {campaign.frames} frames, {camera}')
