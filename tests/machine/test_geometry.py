import json

import cv2
import numpy as np
import pytest
import shapely

from mmpst.errors import InputError
from mmpst.machine.description import Machine, build_occluder, read_machine, write_machine
from mmpst.machine.lens import Lens
from mmpst.machine.limbs import compute_limb_points, project_limbs
from mmpst.machine.rays import PoloidalGrid, compute_path_lengths, compute_visibility, trace_rays
from mmpst.machine.view import Pose, View

IMAGE_SIZE = (640, 400)
BOX = np.array([[0.5, -1.0], [2.0, -1.0], [2.0, 1.0], [0.5, 1.0]])
# A slanted column, and an outboard notch such as a coil makes.
NOTCHED = np.array(
    [[0.5, -1], [2, -1], [2, 0.4], [1.5, 0.4], [1.5, 0.6], [2, 0.6], [1.8, 1], [0.7, 1], [0.5, 0.5]]
)
LENSES = [
    Lens('pinhole', 0.7, (0.04, -0.02), (-0.2, 0.05, 0.002, -0.003, 0.01), focal_ratio=1.02),
    Lens('fisheye', 0.4, (-0.1, 0.03), (0.05, -0.01, 0.003, -0.001)),
    Lens('pinhole', 0.9, (0.1, 0.0), (-0.1,), mirrored=True),
]


def sample_directions(count, seed=0):
    vectors = np.random.default_rng(seed).normal(size=(count, 3))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize('lens', LENSES)
def test_projection_matches_opencv(lens):
    view = View(Pose(2.2, 0.3, 25, -10, 130, 40), lens)
    rng = np.random.default_rng(0)
    local = np.column_stack([rng.uniform(-0.7, 0.7, (200, 2)), np.ones(200)])
    world_to_camera = view.pose.compute_rotation().T
    points = view.pose.position + local * rng.uniform(0.5, 3, (200, 1)) @ world_to_camera
    rvec, tvec = cv2.Rodrigues(world_to_camera)[0], -world_to_camera @ view.pose.position
    matrix = lens.compute_camera_matrix(IMAGE_SIZE)
    if lens.model == 'fisheye':
        expected = cv2.fisheye.projectPoints(
            points[None], rvec, tvec, matrix, np.array(lens.distortion)
        )
    else:
        coefficients = np.pad(lens.distortion, (0, 5 - len(lens.distortion)))
        expected = cv2.projectPoints(points, rvec, tvec, matrix, coefficients)
    pixels = view.project_points(points, IMAGE_SIZE)
    np.testing.assert_allclose(pixels, expected[0].reshape(-1, 2), atol=1e-6)
    offsets = points - view.pose.position
    directions = offsets / np.linalg.norm(offsets, axis=1, keepdims=True)
    np.testing.assert_allclose(view.unproject_pixels(pixels, IMAGE_SIZE), directions, atol=1e-8)
    np.testing.assert_allclose(view.project_points(points, (160, 100)), (pixels + 0.5) / 4 - 0.5)


def test_points_outside_lens_field_are_nan():
    barrel = Lens('pinhole', 0.5, distortion=(-0.3,))
    # At x = 1.8 the polynomial has folded back to the image's centre.
    assert np.isnan(barrel.project_directions([[0, 0, -1], [1.8, 0, 1]], IMAGE_SIZE)).all()
    assert np.isnan(barrel.unproject_pixels([639, 399], IMAGE_SIZE)).all()
    fisheye = Lens.from_field_of_view('fisheye', 200)
    assert fisheye.unproject_pixels([639.5, 199.5], IMAGE_SIZE)[2] == pytest.approx(
        np.cos(np.radians(100))
    )


def test_pose_angle_signs():
    def project_origin(**angles):
        view = View(Pose(2.0, **angles), Lens('pinhole', 0.5))
        return view.project_points([0, 0, 0.5], IMAGE_SIZE) - [319.5, 199.5]

    np.testing.assert_allclose(project_origin(), [0, -80], atol=1e-9)
    assert project_origin(yaw_deg=10)[0] < -50
    assert project_origin(pitch_deg=30)[1] > 0
    np.testing.assert_allclose(project_origin(roll_deg=90), [-80, 0], atol=1e-9)


@pytest.mark.parametrize('pose', [Pose(2, 0.3, 25, -10, 130, -100), Pose(1, 2, 20, -90, 5, 10)])
def test_pose_from_rotation_round_trip(pose):
    restored = Pose.from_rotation(pose.position, pose.compute_rotation())
    np.testing.assert_allclose(restored.position, pose.position)
    np.testing.assert_allclose(restored.compute_rotation(), pose.compute_rotation(), atol=1e-7)


@pytest.mark.parametrize('occluder', [NOTCHED, NOTCHED[::-1]])
@pytest.mark.parametrize('origin', [(1.7, 0.3, 0.1), (2.6, 0.0, 0.0)])
def test_ray_lengths_match_marching(occluder, origin):
    directions = sample_directions(150)
    rays = trace_rays(origin, directions, occluder)
    distances = np.arange(0, 6, 0.004)
    polygon = shapely.Polygon(occluder)
    for direction, length in zip(directions, rays.lengths, strict=True):
        x, y, z = (origin + distances[:, None] * direction).T
        is_inside = shapely.contains_xy(polygon, np.hypot(x, y), z)
        exits = distances[1:][is_inside[:-1] & ~is_inside[1:]]
        assert length == pytest.approx(exits[0] if len(exits) else 0, abs=0.005)
    is_hit = rays.segment_indices >= 0
    assert is_hit.any() and ((rays.normals * directions).sum(axis=1)[is_hit] < 0).all()
    np.testing.assert_allclose(np.linalg.norm(rays.normals[is_hit], axis=1), 1)


def test_path_lengths_match_quadrature():
    directions = np.vstack([sample_directions(100), -np.eye(3), [[np.nan] * 3]])
    rays = trace_rays((1.9, 0.0, 0.2), directions, BOX)
    grid = PoloidalGrid.from_polygon(BOX, 0.07)
    field = np.random.default_rng(1).random(grid.shape)
    matrix = compute_path_lengths(rays, grid)
    np.testing.assert_allclose(matrix.sum(axis=1), rays.lengths, atol=1e-5)
    fractions = (np.arange(4000) + 0.5)[:, None, None] / 4000
    points = rays.origins + fractions * (rays.hit_points - rays.origins)
    columns = (np.hypot(points[..., 0], points[..., 1]) - grid.r_min) // grid.cell_size
    rows = (points[..., 2] - grid.z_min) // grid.cell_size
    expected = field[rows.astype(int), columns.astype(int)].mean(axis=0) * rays.lengths
    np.testing.assert_allclose(matrix @ field.ravel(), expected, atol=5e-3)


def test_column_hides_points_behind_it():
    points = [[-1, 0, 0], [-1, 1.2, 0], [0.5, 0, 0], [0, 3, 0]]
    assert compute_visibility((2.5, 0, 0), points, BOX).tolist() == [False, True, True, False]


def test_limb_rays_graze_torus():
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    outline = np.column_stack([1.2 + 0.4 * np.cos(angles), 0.4 * np.sin(angles)])
    view = View(Pose(1.9, 0.2, toroidal_deg=30), Lens.from_field_of_view('fisheye', 170))
    points = compute_limb_points(outline, view.pose).reshape(-1, 3)
    points = points[np.isfinite(points).all(axis=1)]
    assert len(points) > 100
    x, y, z = (points + 1e-3 * (points - view.pose.position)).T
    np.testing.assert_allclose(np.hypot(np.hypot(x, y) - 1.2, z), 0.4, atol=2e-5)
    outboard_px = project_limbs(outline, view, BOX, IMAGE_SIZE)[:, 0, 0] - 319.5
    expected_px = np.degrees(np.arctan2(1.6, np.sqrt(1.9**2 - 1.6**2))) / 170 * 640
    np.testing.assert_allclose(outboard_px, [expected_px, -expected_px], rtol=0.02)


def test_build_occluder_keeps_column_and_fills_outboard_notch():
    expected = [[2, -1], [2, 0.6], [1.8, 1], [0.7, 1], [0.5, 0.5], [0.5, -1]]
    np.testing.assert_allclose(build_occluder(NOTCHED), expected, atol=1e-5)


def test_machine_json_round_trip_and_overwrite_rule(tmp_path):
    machine = Machine.from_arrays(NOTCHED, View(Pose(2.2), LENSES[0]))
    path = tmp_path / 'machine.json'
    write_machine(path, machine)
    write_machine(path, machine)
    assert read_machine(path) == machine
    path.write_text('{"notes": 1}')
    with pytest.raises(InputError, match='would be lost'):
        write_machine(path, machine)


@pytest.mark.parametrize(
    ('changes', 'message'),
    [
        ({'version': 2, 'cameras': []}, 'format version 2'),
        ({'limiter': [[1, 0], [2, 0]]}, 'limiter has 2 points'),
        ({'limiter': (BOX * 1000).tolist()}, 'in metres'),
        ({'occluder': [[1, 0], [2, 0], [3, 0]]}, 'no area'),
        (
            {'camera': {'pose': {'r': 2}, 'lens': {'model': 'fisheye', 'focal_length': 0}}},
            'positive',
        ),
        ({'limter': []}, 'unknown field'),
    ],
)
def test_read_machine_rejects_invalid_fields(tmp_path, changes, message):
    path = tmp_path / 'machine.json'
    write_machine(path, Machine.from_arrays(BOX, View(Pose(2.2), LENSES[0])))
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(InputError, match=message):
        read_machine(path)
