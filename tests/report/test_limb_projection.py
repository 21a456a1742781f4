import shutil

import av
import msgspec
import numpy as np
import pytest

from mmpst.errors import InputError
from mmpst.machine.description import CalibrationReport, Machine, write_machine
from mmpst.machine.lens import Lens
from mmpst.machine.view import Pose, View
from mmpst.plasma.outline import build_outline
from mmpst.realtime import ShotPredictor
from mmpst.report.limb_projection import LimbProjector
from mmpst.report.machine_file import open_limb_projector
from mmpst.shots.folder import read_shot

CAMERA_R, FOCAL_LENGTH = 3.0, 0.3
MACHINE = Machine.from_arrays(
    [(1, -1.2), (3.1, -1.2), (3.1, 1.2), (1, 1.2)],
    View(Pose(CAMERA_R), Lens('pinhole', FOCAL_LENGTH)),
)


def compute_midplane_limb(r):
    """In image widths from the left: where the tangent from the camera meets a ring of radius r."""
    return 0.5 + FOCAL_LENGTH * np.tan(np.arcsin(r / CAMERA_R))


def find_midplane_crossings(points):
    return np.unique(points[np.abs(points[:, 1] - 0.5) < 1e-6, 0].round(6))


@pytest.mark.parametrize(('inner_r', 'is_inner_visible'), [(1.2, True), (0.99, True), (0.8, False)])
def test_limbs_are_the_tangents_that_the_column_does_not_hide(inner_r, is_inner_visible):
    outline = build_outline([inner_r + 0.4, 0, 0.4, 1.5, 0, 0], quarter_points=16)
    empty, limbs = LimbProjector(MACHINE, (160, 90)).project_outlines([np.empty((0, 2)), outline])
    right = compute_midplane_limb(np.array([inner_r + 0.8, inner_r][: 1 + is_inner_visible]))
    assert len(empty) == 0
    np.testing.assert_allclose(
        find_midplane_crossings(limbs), np.sort([*right, *(1 - right)]), atol=1e-3
    )


def test_limbs_of_both_sides_meet_above_the_plasma():
    """The ray in the camera's poloidal plane is tangent to a circular cross-section."""
    outline = build_outline([1.6, 0, 0.4, 1, 0, 0], quarter_points=16)
    (points,) = LimbProjector(MACHINE, (160, 160)).project_outlines([outline])
    rows = points[np.abs(points[:, 0] - 0.5) < 1e-6, 1]
    expected_row = 0.5 - FOCAL_LENGTH * np.tan(np.arcsin(0.4 / (CAMERA_R - 1.6)))
    assert rows.min() == pytest.approx(expected_row, abs=1e-3)
    assert np.nanmax(np.hypot(*np.diff(points, axis=0).T)) < 0.04


def test_machine_comes_from_option_then_bundle_then_data(small_shot, tmp_path, caplog):
    shot, bundle = read_shot(shutil.copytree(small_shot, tmp_path / 'data/1')), tmp_path / 'bundle'
    assert open_limb_projector(bundle, shot) is None
    paths = tmp_path / 'data/machine.json', bundle / 'machine.json', tmp_path / 'option.json'
    for index, path in enumerate(paths):
        view = View(Pose(CAMERA_R + index), MACHINE.camera.lens)
        write_machine(path, msgspec.structs.replace(MACHINE, camera=view))
        assert (
            open_limb_projector(bundle, shot, path if index == 2 else None).machine.camera == view
        )

    calibration = CalibrationReport('frames', (), (100, 100), 8, 0.9, 0.002)
    write_machine(paths[1], msgspec.structs.replace(MACHINE, calibration=calibration))
    with pytest.raises(InputError, match='calibrated on frames of 100x100'):
        open_limb_projector(bundle, shot, paths[1])
    assert open_limb_projector(bundle, shot).machine == MACHINE
    assert str(paths[1]) in caplog.text


def test_video_draws_the_predicted_limb_on_the_frame(small_bundle, small_shot, cli, tmp_path):
    shot = shutil.copytree(
        small_shot, tmp_path / 'data/1', ignore=shutil.ignore_patterns('labels*')
    )
    write_machine(tmp_path / 'data/machine.json', MACHINE)
    cli('predict', small_bundle, shot, '--out', tmp_path / 'a.csv', '--video', tmp_path / 'a.mp4')
    with av.open(tmp_path / 'a.mp4') as video:
        images = [frame.to_ndarray(format='rgb24')[:, :640] for frame in video.decode(video=0)]
    pairs = zip(images, ShotPredictor(small_bundle)(shot), strict=True)
    image, shape = next(pair for pair in pairs if pair[1].quality == 'good')
    is_blue = image[..., 2].astype(int) - image[..., 0] > 60
    expected_column = 640 * compute_midplane_limb(shape.R + shape.a)
    assert np.flatnonzero(is_blue.any(axis=0)).max() == pytest.approx(expected_column, abs=3)
