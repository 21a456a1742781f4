import json

import msgspec
import numpy as np
import pytest

from mmpst.camera.spec import Camera
from mmpst.formats import read_flux_equilibria, read_wall
from mmpst.machine.description import CalibrationReport, Machine, read_machine, write_machine
from mmpst.machine.lens import Lens
from mmpst.machine.view import Pose, View
from mmpst.plasma.outline import build_outline, measure_shape
from mmpst.shots.data_directory import read_data_wall
from mmpst.shots.folder import read_shot
from mmpst.simulation.campaign import Campaign, read_events, render_campaign, simulate_campaign
from mmpst.simulation.chamber import Chamber
from mmpst.simulation.discharge import PlasmaRange
from mmpst.simulation.real_equilibria import load_equilibria
from mmpst.simulation.settings import SimulatedMachine, read_simulated_machine

SMALL = '--shots', 1, '--frames', 4, '--camera', '64x48:Mono8'
BOX_WALL = [[0.3, -1.4], [1.7, -1.4], [1.7, 1.4], [0.3, 1.4]]


def write_calibrated_machine(path, wall):
    machine = Machine.from_arrays(wall, View(Pose(2.5, 0.0), Lens('pinhole', 0.6)))
    report = CalibrationReport('frames', (), (80, 56), 8, 0.9, 0.002)
    write_machine(path, msgspec.structs.replace(machine, calibration=report))
    return path


def write_outline_csv(path, shapes):
    rows = [
        f'{index / 100},{r},{z}'
        for index, shape in enumerate(shapes)
        for r, z in build_outline(shape)
    ]
    path.write_text('\n'.join(['time_s,R_m,Z_m', *rows]))
    return path


def test_data_directory_holds_true_geometry_labels_and_events(tmp_path):
    lower_null = SimulatedMachine(plasma=PlasmaRange(limited=0, upper=0, double=0))
    campaign = Campaign(1, 12, 0, Camera(64, 48, 'BayerGB10'), burst=3, machine=lower_null)
    simulate_campaign(tmp_path / 'data', campaign)
    shot, frames = read_shot(tmp_path / 'data/sim00001'), list(render_campaign(campaign))
    assert (shot.synthetic, shot.simulator_version) == (True, 2)
    np.testing.assert_array_equal(list(shot.frames()), [frame.image for frame in frames])
    steps_s = np.diff(shot.time_s)
    np.testing.assert_allclose(np.delete(steps_s, [2, 5, 8]), 0.002, atol=2e-6)
    assert steps_s[[2, 5, 8]].min() > 0.2

    events = np.column_stack(list(read_events(shot.path).values()))
    np.testing.assert_allclose(events, [frame.events for frame in frames], atol=1e-6)
    label, truth = shot.get_frame_boundaries()[6], frames[6].boundary
    assert label.topology == truth.topology == 'lower'
    np.testing.assert_allclose(label.x_lower, truth.x_lower, atol=0.01)
    np.testing.assert_allclose(shot.get_frame_labels()[6], measure_shape(truth.outline), atol=0.02)

    machine = read_machine(tmp_path / 'data/machine.json')
    assert machine == SimulatedMachine().build_geometry()
    np.testing.assert_allclose(read_data_wall(tmp_path / 'data'), machine.limiter, atol=1e-6)


def test_seed_determines_all_bytes(tmp_path):
    contents = []
    for name, seed in (('a', 1), ('b', 1), ('c', 2)):
        simulate_campaign(tmp_path / name, Campaign(2, 3, seed, Camera(32, 24, 'Mono8')))
        contents.append([path.read_bytes() for path in sorted((tmp_path / name).glob('sim0*/*'))])
    assert contents[0] == contents[1] != contents[2]


def test_machine_settings_take_documented_keys(cli, tmp_path):
    settings = {
        'vessel': {'major_radius': 0.9, 'minor_radius': 0.5, 'outline_variety': 0},
        'view': {'field_deg': 120, 'roll_deg': 90},
        'plasma': {'min_triangularity': -0.6, 'limited': 0, 'lower': 0, 'double': 0},
        'events': {'marfe': 1},
    }
    (tmp_path / 'machine.json').write_text(json.dumps(settings))
    cli('simulate', tmp_path / 'data', *SMALL, '--machine', tmp_path / 'machine.json')
    assert read_data_wall(tmp_path / 'data')[:, 0].min() == pytest.approx(0.9 - 1.05 * 0.5)
    boundaries = read_shot(tmp_path / 'data/sim00001').labels.boundaries
    assert boundaries[len(boundaries) // 2].topology == 'upper'


def test_calibrated_machine_sets_wall_camera_and_frame_size(cli, run_cli_expect_error, tmp_path):
    path = write_calibrated_machine(tmp_path / 'calibrated.json', BOX_WALL)
    cli('simulate', tmp_path / 'data', '--shots', 1, '--frames', 2, '--machine', path)
    assert read_shot(tmp_path / 'data/sim00001').camera == Camera(80, 56, 'BayerGB8')
    assert read_machine(tmp_path / 'data/machine.json') == read_machine(path)
    error = run_cli_expect_error('simulate', tmp_path / 'other', *SMALL, '--machine', path)
    assert '--camera is 64x48:Mono8, but --machine was calibrated on frames of 80x56' in error

    (tmp_path / 'settings.json').write_text('{"geometry": "calibrated.json", "camera_drift": 0}')
    expected = SimulatedMachine(camera_drift=0, geometry=read_machine(path))
    assert read_simulated_machine(tmp_path / 'settings.json') == expected


def test_limiter_without_column_is_refused(run_cli_expect_error, tmp_path):
    path = write_calibrated_machine(tmp_path / 'calibrated.json', np.subtract(BOX_WALL, [0.3, 0]))
    error = run_cli_expect_error('simulate', tmp_path / 'data', '--machine', path)
    assert 'no central column' in error


@pytest.mark.parametrize('camera', ['16x16:RGB16', '4096x16:BayerRG12', '17x2001:BayerGB8'])
def test_extreme_frame_sizes_show_plasma(camera):
    _, frame, _ = render_campaign(Campaign(1, 3, 0, Camera.parse(camera)))
    assert frame.image.max() > 0.1 * Camera.parse(camera).format.full_scale


def test_outlines_are_shown_unscaled_and_each_once(cli, tmp_path):
    shapes = [[1.7, z, 0.5, 1.5, 0, 0] for z in np.linspace(-0.3, 0.3, 8)]
    path = write_outline_csv(tmp_path / 'planned.csv', shapes)
    cli('simulate', tmp_path / 'data', *SMALL, '--shots', 2, '--equilibria', path)
    labels = np.vstack(
        [read_shot(tmp_path / f'data/sim0000{n}').get_frame_labels() for n in (1, 2)]
    )
    np.testing.assert_allclose(labels[labels[:, 1].argsort()], shapes, atol=0.005)


def test_plasma_outside_wall_is_refused_by_name(run_cli_expect_error, tmp_path):
    shapes = [[1.7, 0, 0.5, 1.5, 0, 0], [1.4, 0, 0.5, 1.5, 0, 0]]
    path = write_outline_csv(tmp_path / 'planned.csv', shapes)
    error = run_cli_expect_error('simulate', tmp_path / 'data', *SMALL, '--equilibria', path)
    assert '--machine: this wall does not hold the plasma of' in error
    assert 'planned.csv at 0.01 s' in error
    assert list(tmp_path.iterdir()) == [path]


def test_real_flux_maps_keep_efits_surfaces_and_nulls(real_data_root):
    path = real_data_root / 'mast/equilibrium_30430.json'
    chamber = Chamber.from_wall(read_wall(path))
    equilibria = load_equilibria(chamber, [path])
    assert len(equilibria) > 30
    for equilibrium in equilibria[::4]:
        boundary, flux = equilibrium.boundary, equilibrium.compute_flux()
        r, z = boundary.outline[boundary.outline[:, 0].argmax()]
        row = flux[np.abs(chamber.grid.z - z).argmin()]
        values = np.interp([r - 0.02, r, r + 0.02], chamber.grid.r, row)
        np.testing.assert_allclose(values, [-0.02, 0, 0.02], atol=0.004)
        for null, x_point in zip(
            equilibrium.nulls, (boundary.x_lower, boundary.x_upper), strict=True
        ):
            if x_point is not None:
                np.testing.assert_allclose(null, [*x_point, 0], atol=0.006)


@pytest.mark.parametrize('name', ['COMPASS_g15349.1120', 'COMPASS_g13127.1050'])
def test_scaled_equilibrium_keeps_shape_and_topology(real_data_root, cli, tmp_path, name):
    g_file = real_data_root / 'geqdsk' / name
    cli('simulate', tmp_path / 'data', *SMALL, '--equilibrium', g_file)
    shot, (source,) = read_shot(tmp_path / 'data/sim00001'), read_flux_equilibria([g_file])
    shape, boundary = shot.get_frame_labels()[0], shot.get_frame_boundaries()[0]
    np.testing.assert_allclose(shape[3:], source.shape[3:], atol=2e-6)
    np.testing.assert_allclose(shape[:3], measure_shape(boundary.outline)[:3], atol=0.005)
    assert shape[2] == pytest.approx(0.9 * 0.65, abs=0.005)
    assert boundary.topology == source.boundary.topology


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ('--burst 1000000000000', '--burst is 1000000000000; give 1 to 100000'),
        ('--shots 0', '--shots is 0'),
        ('--fps nan', '--fps is nan'),
        ('--seed -1', '--seed is -1'),
        ('--camera 8200x8200:Mono8', 'up to 64 megapixels'),
        ('--shots 99999 --frames 100000', 'but its disk has'),
        ('--equilibrium a --equilibria b', '--equilibria and --equilibrium exclude each other'),
    ],
)
def test_invalid_options_are_refused_before_writing(
    run_cli_expect_error, tmp_path, options, message
):
    assert message in run_cli_expect_error('simulate', tmp_path / 'data', *options.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ('settings', 'message'),
    [
        ('{"vessel": {"major_radius": 10, "minor_radius": 0.1}}', 'at most 10'),
        ('{"plasma": {"min_triangularity": 0.7}}', 'must not exceed vessel.max_triangularity'),
        ('{"plasma": {"limited": 0, "lower": 0, "upper": 0, "double": 0}}', 'must be above 0'),
        ('{"plasma": {"kappa": 2}}', 'unknown field'),
        ('{"geometry": "absent.json"}', 'absent.json: no such file'),
        ('[]', 'machine.json'),
    ],
)
def test_invalid_machine_settings_are_refused(run_cli_expect_error, tmp_path, settings, message):
    path = tmp_path / 'machine.json'
    path.write_text(settings)
    assert message in run_cli_expect_error('simulate', tmp_path / 'data', '--machine', path)
    assert list(tmp_path.iterdir()) == [path]
