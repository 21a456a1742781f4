import json
import shutil
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import shapely
from PIL import Image
from scipy.spatial.transform import Rotation

from mmpst.apis import calibrate_camera
from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.machine.calibration import fitting
from mmpst.machine.calibration.alternatives import invert_vertically
from mmpst.machine.calibration.arcs import build_arcs
from mmpst.machine.calibration.parameters import Constraints, Parameter, ParameterSpace
from mmpst.machine.calibration.refinement import Estimate, Refiner
from mmpst.machine.calibration.scene import LabelledFrame, Scene
from mmpst.machine.calibration.selection import select_frames
from mmpst.machine.description import Machine, read_machine
from mmpst.machine.lens import Lens
from mmpst.machine.limbs import measure_limb_errors
from mmpst.machine.rays import PoloidalGrid, compute_path_lengths
from mmpst.machine.view import Pose, View
from mmpst.plasma.boundary import Boundary
from mmpst.plasma.outline import build_outline, measure_shape
from mmpst.shots.calibration import CalibrationError
from mmpst.shots.data_directory import find_shot_directories, read_shots
from mmpst.simulation.campaign import Campaign, simulate_campaign
from mmpst.simulation.settings import SimulatedMachine
from mmpst.simulation.vessel import Vessel

CAMERA = Camera(160, 120, 'Mono8')
IMAGE_SIZE = (160, 120)
TRUE_VIEW = View(Pose(2.7, 0.1, 22, -3, 125), Lens('fisheye', 0.42, (0.03, -0.02), mirrored=True))
TRUE_MACHINE = Machine.from_arrays(Vessel().build_wall(), TRUE_VIEW)


@pytest.fixture(scope='module')
def simulated_data(tmp_path_factory):
    data = tmp_path_factory.mktemp('calibration') / 'shots'
    machine = SimulatedMachine(camera_drift=0.0, geometry=TRUE_MACHINE)
    simulate_campaign(data, Campaign(shots=4, frames=4, seed=1, camera=CAMERA, machine=machine))
    return data


@pytest.fixture
def data(simulated_data, tmp_path):
    return shutil.copytree(simulated_data, tmp_path / 'shots')


def build_frame(image, minor_radius=0.5):
    boundary = Boundary(build_outline([1.8, 0, minor_radius, 1.5, 0.3, 0.3]))
    return LabelledFrame.from_channels(image[None], boundary)


def write_calcam_view(write_calcam, path, view):
    """Calcam shows the mirrored frames flipped, as an ordinary camera would see them."""
    matrix = view.lens.compute_camera_matrix(IMAGE_SIZE)
    world_to_camera = view.pose.compute_rotation().T
    parameters = {
        'model': 'fisheye',
        'fx': -matrix[0, 0],
        'fy': matrix[1, 1],
        'cx': CAMERA.width - 1 - matrix[0, 2],
        'cy': matrix[1, 2],
        'dist_coeffs': [0, 0, 0, 0],
        'rvec': Rotation.from_matrix(world_to_camera).as_rotvec().tolist(),
        'tvec': (-world_to_camera @ view.pose.position).tolist(),
    }
    return write_calcam(path, ['flip_left_right'], parameters, IMAGE_SIZE)


def test_calibrate_finds_cropped_mirrored_rotated_view(data, tmp_path, cli):
    (data / 'camera.json').write_text(json.dumps({'crop': [12, 0, 148, 112]}))
    output = cli('calibrate', data, '--out', tmp_path / 'machine.json', '--mirrored')
    machine = read_machine(tmp_path / 'machine.json')
    shots = read_shots(data, list(find_shot_directories(data)))
    outlines = [b.outline for shot in shots for b in shot.get_frame_boundaries() if b]
    errors = measure_limb_errors(outlines, machine.camera, TRUE_VIEW, machine.occluder, IMAGE_SIZE)
    assert errors.mean() < 0.005
    assert machine.camera.pose.roll_deg == pytest.approx(125, abs=2)
    assert machine.camera.pose.r == pytest.approx(2.7, abs=0.1)
    assert 'undetermined' in output and 'toroidal_deg' in machine.calibration.undetermined
    assert Image.open(tmp_path / 'machine.png').width > 1000


def test_frames_without_plasma_fail_and_keep_earlier_result(data, tmp_path, run_cli_expect_error):
    """With no wall, so that the fit of the column's radius runs too."""
    rng = np.random.default_rng(0)
    for path in data.glob('*/frames.npy'):
        np.save(path, rng.integers(0, 200, (4, 15, 20), np.uint8).repeat(8, 1).repeat(8, 2))
    (data / 'wall.csv').unlink()
    earlier = (data / 'machine.json').read_bytes()
    known = ('--known', 'r=2.7', 'z=0.1', '--shots', 'sim00001', 'sim00002')
    line = run_cli_expect_error('calibrate', data, '--out', data / 'machine.json', *known)
    assert 'the calibration failed' in line and 'machine.failed.png' in line
    assert (data / 'machine.json').read_bytes() == earlier
    assert (data / 'machine.failed.png').exists() and not (data / 'machine.png').exists()


def test_calcam_view_is_checked_against_frames(data, tmp_path, write_calcam, monkeypatch):
    report = fitting.CalibrationReport('frames', (), IMAGE_SIZE, 16, 0.7, 0.001)
    fitted = msgspec.structs.replace(TRUE_MACHINE, calibration=report)
    monkeypatch.setattr(fitting, 'fit_machine', lambda *_: fitted)
    path = write_calcam_view(write_calcam, tmp_path / 'a.ccc', TRUE_VIEW)
    names = ['sim00001', 'sim00002']
    report = calibrate_camera(data, calcam=path, shot_names=names).calibration
    assert report.source == 'calcam' and report.limb_uncertainty < 1e-6
    turned = View(msgspec.structs.replace(TRUE_VIEW.pose, yaw_deg=10), TRUE_VIEW.lens)
    with pytest.raises(CalibrationError, match='from those that the frames give'):
        calibrate_camera(
            data, calcam=write_calcam_view(write_calcam, path, turned), shot_names=names
        )


def test_calcam_and_wall_need_no_labels(data, tmp_path, write_calcam, cli, run_cli_expect_error):
    for path in data.glob('*/labels.*'):
        path.unlink()
    command = ('calibrate', data, '--out', tmp_path / 'machine.json')
    assert 'has 0 labelled frames' in run_cli_expect_error(*command)
    path = write_calcam_view(write_calcam, tmp_path / 'a.ccc', TRUE_VIEW)
    assert 'Not checked' in cli(*command, '--calcam', path)
    pose = read_machine(tmp_path / 'machine.json').camera.pose
    assert msgspec.structs.astuple(pose) == pytest.approx((2.7, 0.1, 22, -3, 125, 0), abs=1e-6)


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'known': {'radius': 2}}, 'names .radius'),
        ({'known': {'r': 2200}}, 'in metres'),
        ({'known': {'z': (1, 0)}}, 'ascending range'),
        ({'known': {'r': float('nan')}}, 'give a number'),
        ({'known': {'k1': 0}}, 'lens_model'),
        ({'known': {'r': 2}, 'calcam': 'a.ccc'}, 'whole camera'),
        ({'shot_names': ['7']}, 'has no shots'),
    ],
)
def test_invalid_options_are_rejected(simulated_data, options, message):
    with pytest.raises(InputError, match=message):
        calibrate_camera(simulated_data, **options)


@pytest.mark.parametrize(
    ('crop', 'shot_names', 'message'),
    [([0, 0, 24, 24], None, '24x24 pixels'), ([0, 0, 160, 120], ['sim00001'], 'needs 6')],
)
def test_too_little_data_is_a_failed_calibration(data, crop, shot_names, message):
    (data / 'camera.json').write_text(json.dumps({'crop': crop}))
    with pytest.raises(CalibrationError, match=message) as failure:
        calibrate_camera(data, shot_names=shot_names)
    assert failure.value.machine is None


def test_wall_that_cuts_plasma_is_rejected(simulated_data, tmp_path):
    (tmp_path / 'wall.csv').write_text('R_m,Z_m\n1.6,-1\n2,-1\n2,1\n1.6,1\n')
    with pytest.raises(CalibrationError, match='does not hold the plasma'):
        calibrate_camera(simulated_data, wall=tmp_path / 'wall.csv')


def test_known_values_refer_to_whole_frame():
    scene = Scene([build_frame(np.zeros((8, 8)))], None, (200, 100), (40, 10, 50, 80))
    known = {'r': 2.5, 'focal_length': 0.6, 'principal_x': 0.1, 'principal_y': -0.05}
    space = ParameterSpace.from_scene(
        scene, Constraints(known | {'roll_deg': (170, 190)}), 'pinhole'
    )
    values = np.full(len(Parameter), 0.01)
    values[Parameter.ROLL_DEG] = -175
    view = scene.uncrop_view(space.build_view(space.clip_to_bounds(values)))
    actual = (view.pose.r, view.lens.focal_length, *view.lens.principal_point, view.pose.roll_deg)
    assert actual == pytest.approx((*known.values(), -175))


@pytest.mark.parametrize('is_lower_null', [True, False])
def test_fitted_arcs_find_x_point(is_lower_null):
    shape, pointedness = (
        [1.8, 0, 0.5, 1.5, 0.3, 0.3],
        [1, 1, 2, 2] if is_lower_null else [2, 2, 1, 1],
    )
    grid = PoloidalGrid.from_polygon(TRUE_MACHINE.limiter, 0.02)
    cells = shapely.points(np.stack(np.meshgrid(grid.r, grid.z), axis=-1).reshape(-1, 2))
    ring = shapely.LinearRing(build_outline(shape, pointedness, quarter_points=12))
    emissivity = np.exp(-0.5 * (shapely.distance(ring, cells) / 0.02) ** 2)
    machine = msgspec.structs.replace(TRUE_MACHINE, camera=View(Pose(2.6), Lens('fisheye', 0.35)))
    image = compute_path_lengths(machine.trace_camera_rays((96, 96)), grid) @ emissivity
    frame = replace(build_frame(0.9 * image.reshape(96, 96) / image.max()), has_outline=False)
    # The prior on the mean of all frames would outweigh a single one.
    scene = Scene([frame] * 3, np.array(machine.limiter), (96, 96), (0, 0, 96, 96))
    space = ParameterSpace.from_scene(scene, Constraints(), 'fisheye').fix_view(machine.camera)
    estimate = Refiner(scene, fitting._COARSE).refine_estimate(Estimate(space, space.prior_mean), 8)
    outline = build_arcs(np.array(shape), estimate.profiles[0, -7:-1])
    # The centroid lies away from the pointed tip.
    centroid_z = shapely.Polygon(outline).centroid.y
    assert (centroid_z if is_lower_null else -centroid_z) > 0.03


def test_arcs_keep_shape_parameters():
    rng = np.random.default_rng(0)
    for _ in range(20):
        shape = rng.uniform([1, -0.3, 0.2, 1, -0.6, -0.6], [3, 0.3, 0.8, 2.5, 0.8, 0.8])
        outline = build_arcs(shape, rng.uniform(-0.2, 0.2, 6))
        assert measure_shape(outline) == pytest.approx(shape)


def test_rival_fails_calibration_unless_margin_is_consistent():
    frames = [build_frame(np.zeros((8, 8)), a) for a in np.tile(np.linspace(0.3, 0.6, 6), 5)]
    scene = Scene(frames, None, (8, 8), (0, 0, 8, 8))
    space = ParameterSpace.from_scene(scene, Constraints(), 'fisheye')
    best = Estimate(space, space.prior_mean, frame_costs=np.full(30, -1.0))
    rival = invert_vertically(scene, best)
    assert fitting._rank_estimates(scene, [best, rival])[1] is rival

    def check_margins(margins):
        costs = best.frame_costs + np.tile(margins, 5)
        return fitting._check_margin(scene, best, replace(rival, frame_costs=costs))

    assert 'fit equally well' in check_margins([0] * 6)[0]
    assert not check_margins([0.05] * 6)
    # Five frames of one shape are one measurement.
    assert check_margins([0.3, 0, 0, 0, 0, 0])


def test_select_frames_drops_dark_and_overexposed_and_spreads_shapes():
    image = np.random.default_rng(0).uniform(0, 0.8, (16, 16))
    frames = [build_frame(image, a) for a in (0.5, 0.5, 0.5, 0.3)]
    selected = select_frames([build_frame(0.01 * image), build_frame(3 * image), *frames])
    assert [np.ptp(f.boundary.outline[:, 0]) for f in selected] == pytest.approx([1, 0.6, 1, 1])


def test_limb_error_of_shifted_image():
    outline = build_outline([1.8, 0, 0.5, 1.5, 0.3, 0.3])
    # From far away, this narrow image holds only the two vertical outboard limbs.
    views = [View(Pose(60.0), Lens('pinhole', 10.0, (x, 0.0))) for x in (0.0, 0.01)]
    occluder = [[1.25, -1], [3, -1], [3, 1], [1.25, 1]]
    assert measure_limb_errors([outline], *views, occluder, (1000, 20)) == pytest.approx(
        0.01, rel=0.02
    )
