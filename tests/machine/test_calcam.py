import csv
import io
import json
import zipfile

import cv2
import numpy as np
import pytest

from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.formats.calcam import read_calcam

# What each of Calcam's actions does to an image.
ACTIONS = {
    'flip_up_down': np.flipud,
    'flip_left_right': np.fliplr,
    'rotate_clockwise_90': lambda image: np.rot90(image, 3),
    'rotate_clockwise_180': lambda image: np.rot90(image, 2),
    'rotate_clockwise_270': np.rot90,
}
PARAMETERS = {
    'model': 'rectilinear',
    'fx': 210.0,
    'fy': 200.0,
    'cx': 55.0,
    'cy': 48.0,
    'dist_coeffs': [-0.2, 0.05, 0.01, -0.02, 0.01],
    'rvec': [0.4, 2.0, -1.2],
    'tvec': [0.2, -0.5, 2.0],
}
CAMERA = Camera(120, 90, 'Mono8')


def transform_raw_coordinates(actions, raw_size):
    """A display image whose two channels hold each pixel's raw x and y."""
    image = np.moveaxis(np.indices(raw_size[::-1])[::-1], 0, -1).astype(np.float64)
    for action in actions:
        image = ACTIONS[action](image)
    return image


def project_with_opencv(points, parameters, actions, raw_size):
    fx, fy, cx, cy = (parameters[name] for name in ('fx', 'fy', 'cx', 'cy'))
    rvec, tvec, coefficients = (np.array(parameters[n]) for n in ('rvec', 'tvec', 'dist_coeffs'))
    module = cv2.fisheye if parameters['model'] == 'fisheye' else cv2
    matrix = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
    display = module.projectPoints(points[None], rvec, tvec, matrix, coefficients)[0].reshape(-1, 2)
    raw = transform_raw_coordinates(actions, raw_size)
    return raw[0, 0] + display @ [raw[0, 1] - raw[0, 0], raw[1, 0] - raw[0, 0]]


def sample_visible_points():
    local = np.random.default_rng(0).uniform([-0.5, -0.5, 1.5], [0.5, 0.5, 3], (50, 3))
    return (local - PARAMETERS['tvec']) @ cv2.Rodrigues(np.array(PARAMETERS['rvec']))[0]


@pytest.mark.parametrize('model', ['rectilinear', 'fisheye'])
@pytest.mark.parametrize(
    'actions', [[], *([action] for action in ACTIONS), ['flip_up_down', 'rotate_clockwise_90']]
)
def test_transformed_view_matches_opencv(write_calcam, tmp_path, actions, model):
    parameters = PARAMETERS | {'model': model}
    if model == 'fisheye':
        parameters['dist_coeffs'] = [0.05, -0.01, 0.02, 0.01]
    view = read_calcam(write_calcam(tmp_path / 'a.ccc', actions, parameters), CAMERA)
    points = sample_visible_points()
    expected = project_with_opencv(points, parameters, actions, (120, 90))
    np.testing.assert_allclose(view.project_points(points, (120, 90)), expected, atol=1e-6)


@pytest.mark.parametrize(
    ('name', 'raw_size'),
    [('rir_23586_0079_2.ccc', (256, 320)), ('rir_23586_0079_3.ccc', (320, 256))],
)
def test_real_file_matches_opencv_and_its_point_pairs(real_data_root, name, raw_size):
    path = real_data_root / 'calibrations' / name
    with zipfile.ZipFile(path) as archive:
        parameters = json.loads(archive.read('calib_params_0.json'))
        actions = json.loads(archive.read('calibration.json'))['image_transform_actions']
        rows = list(csv.reader(io.StringIO(archive.read('pointpairs.csv').decode())))[2:]
    pairs = np.array([[float(cell) for cell in row if cell] for row in rows])
    points = np.ascontiguousarray(pairs[:, :3])
    pixels = read_calcam(path, Camera(*raw_size, 'Mono8')).project_points(points, raw_size)
    expected = project_with_opencv(points, parameters, actions, raw_size)
    np.testing.assert_allclose(pixels, expected, atol=1e-6)
    if name.endswith('_2.ccc'):
        return  # Its point pairs are 5 px from its own stored fit, also when OpenCV projects them.
    columns, rows = np.rint(pairs[:, 3:]).astype(int).T
    clicked = transform_raw_coordinates(actions, raw_size)[rows, columns]
    error_px = np.sqrt(np.square(pixels - clicked).sum(axis=1).mean())
    assert error_px == pytest.approx(parameters['reprojection_error'], abs=0.3)


def test_view_follows_pixel_aspect_resolution_and_sensor_window(write_calcam, tmp_path):
    points = sample_visible_points()
    display = project_with_opencv(points, PARAMETERS, [], (120, 90))
    path = write_calcam(tmp_path / 'a.ccc', [], PARAMETERS, image_offset=[8, 4])
    cases = [
        (Camera(240, 180, 'Mono8', (8, 4)), (display + 0.5) * 2 - 0.5),
        (Camera(40, 20, 'Mono8', (28, 14), 2), (display - [20, 10] + 0.5) / 2 - 0.5),
    ]
    for camera, expected in cases:
        pixels = read_calcam(path, camera).project_points(points, (camera.width, camera.height))
        np.testing.assert_allclose(pixels, expected, atol=1e-6)
    view = read_calcam(
        write_calcam(path, [], PARAMETERS, orig_paspect=2.0), Camera(120, 45, 'Mono8')
    )
    np.testing.assert_allclose(view.project_points(points, (120, 45)), display / [1, 2], atol=1e-6)


@pytest.mark.parametrize(
    ('changes', 'message'),
    [
        ({'n_subviews': 2}, '2 sub-views'),
        ({'parameters': None}, 'finished fit'),
        ({'parameters': PARAMETERS | {'fx': 0}}, 'fx'),
        ({'parameters': PARAMETERS | {'dist_coeffs': [0.1] * 8}}, '8 coefficients'),
        ({'image_transform_actions': ['shear']}, 'unknown image transform'),
        ({'history': ' ' * 2**23}, 'over 4 MB'),
        ({'raw_size': (90, 120)}, 'raw frames of 90x120'),
    ],
)
def test_invalid_file_is_rejected(write_calcam, tmp_path, changes, message):
    path = write_calcam(tmp_path / 'a.ccc', [], **({'parameters': PARAMETERS} | changes))
    with pytest.raises(InputError, match=rf'a\.ccc: .*{message}'):
        read_calcam(path, CAMERA)


def test_truncated_file_is_rejected(write_calcam, tmp_path):
    path = write_calcam(tmp_path / 'a.ccc', [], PARAMETERS)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match='no zip archive'):
        read_calcam(path, CAMERA)
