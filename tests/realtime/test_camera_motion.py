"""The wall check, on frames that are rendered through the moved lens."""

import functools

import msgspec
import numpy as np
import pytest
from scipy import ndimage

from mmpst.camera.reduce import Reducer
from mmpst.camera.spec import Camera, Reduction
from mmpst.errors import InputError
from mmpst.realtime import ShapeEstimator, ShotPredictor
from mmpst.realtime.bundle import Bundle, write_bundle_files
from mmpst.realtime.motion.alignment import WallModel
from mmpst.realtime.motion.comparison import measure_view_change
from mmpst.realtime.motion.fitting import fit_wall_reference
from mmpst.realtime.motion.tracker import WallState, WallTracker
from mmpst.shots.folder import read_shot, write_shot
from mmpst.shots.recording import open_shot
from mmpst.simulation.campaign import Campaign, render_campaign
from mmpst.simulation.discharge import PlasmaRange
from mmpst.simulation.moved_camera import move_camera
from mmpst.simulation.settings import SimulatedMachine

CAMERA, MACHINE = Camera(320, 180, 'BayerGB8'), SimulatedMachine()


@functools.cache
def render_images(machine, seed=1, shot_count=3):
    reduce = Reducer(Reduction.from_camera(CAMERA, size=64))
    frames = render_campaign(Campaign(shot_count, 4, seed, CAMERA, machine=machine))
    return np.array([reduce(frame.image) for frame in frames if frame.current_fraction > 0.3])


def predict_constant(inputs, exposure_ms):
    return np.zeros((len(inputs), 13))


def fit_reference(card, camera, geometry, images, run_network=predict_constant):
    reduction = Reduction.from_camera(camera, size=images.shape[-1])
    card = msgspec.structs.replace(card, reduction=reduction)
    splits = [(x, np.ones((len(x), 1))) for x in np.split(images, [4 * len(images) // 5])]
    return fit_wall_reference(card, geometry, *splits, run_network)


def track_states(model, images):
    return list(map(WallTracker(model).update_state, np.ascontiguousarray(images, np.float32)))


@pytest.fixture(scope='module')
def card(small_bundle):
    return Bundle(small_bundle).card


@pytest.fixture(scope='module')
def model(card):
    images = render_images(MACHINE, 0, 40)
    return WallModel(fit_reference(card, CAMERA, MACHINE.build_geometry(), images))


@pytest.mark.parametrize(
    ('axis', 'amount', 'expected'),
    [
        ('pitch', 0.0, (0, 0, 0, 0, 0)),
        ('pitch', 0.03, (0, 0.03, 0, 0, 0)),
        ('yaw', -0.08, (-0.08, 0, 0, 0, 0)),
        ('roll', 0.04, (0, 0, 6, 0, 0)),  # The field is 150 degrees.
        ('zoom', -0.05, (0, 0, 0, -0.05, 0)),
        ('lift', 0.06, (0, 0, 0, 0, 0.06)),
    ],
)
def test_view_change_recovers_motion(axis, amount, expected, model):
    images = render_images(move_camera(MACHINE, axis, amount))
    change = measure_view_change(model, images, np.ones(len(images)))
    assert (np.abs(np.subtract(change.motion, expected)) < (0.005, 0.005, 0.5, 0.01, 0.015)).all()
    assert change.has_camera_moved == bool(amount)
    assert change.is_motion_tolerated == (axis == 'pitch')
    assert not change.has_window_changed


def test_view_change_finds_deposits_and_unknown_walls(model):
    images = render_images(MACHINE)
    transmission = ndimage.zoom(np.random.default_rng(0).uniform(0.3, 1, (16, 16)), 4, order=1)
    black = images.min(axis=(1, 2, 3), keepdims=True)
    clean, dirty, flipped = (
        measure_view_change(model, inputs, np.ones(len(images)))
        for inputs in (images, (images - black) * transmission + black, images[:, :, ::-1])
    )
    assert dirty.has_window_changed
    assert not dirty.has_camera_moved
    assert dirty.brightness_ratio / clean.brightness_ratio == pytest.approx(0.65, abs=0.05)
    assert (flipped.motion, flipped.has_camera_moved) == (None, True)
    for inputs in (images[:0], images[..., :32, :32]):
        with pytest.raises(InputError, match='`inputs` has the shape'):
            measure_view_change(model, inputs, np.ones(len(inputs)))


@pytest.mark.parametrize(('axis', 'amount'), [('yaw', -0.08), ('zoom', -0.05), ('lift', 0.06)])
def test_sudden_motion_is_flagged_at_once_and_clears(axis, amount, model):
    clean, moved = render_images(MACHINE), render_images(move_camera(MACHINE, axis, amount))
    states = track_states(model, [*clean, *moved, *clean, *clean])
    assert not any(states[: len(clean)])
    assert set(states[len(clean) :][: len(moved)]) == {WallState.DISPLACED}
    assert not any(states[-len(clean) :])


def test_tolerated_turn_and_new_plasma_shapes_are_not_flagged(model):
    shapes = PlasmaRange(
        min_triangularity=-0.5, min_size=0.4, max_radial_shift=1, max_vertical_shift=1.2
    )
    states = track_states(model, render_images(SimulatedMachine(plasma=shapes), 2, 60))
    assert np.count_nonzero(states) <= 0.02 * len(states)
    assert not any(track_states(model, render_images(move_camera(MACHINE, 'pitch', 0.03))))


def test_limits_follow_the_sensitivity_of_the_network(card, model):
    def predict_height(inputs, exposure_ms):
        """Z follows a ramp in the last colour: 1 m for each frame height."""
        outputs = np.zeros((len(inputs), 13))
        outputs[:, 1] = inputs[:, 2, 32, 32] - inputs[:, 1, 32, 32]
        return outputs

    images = render_images(MACHINE, 0, 40).copy()
    images[:, 2] = images[:, 1] + 0.3 * np.linspace(0, 1, 64)[:, None]
    reference = fit_reference(card, CAMERA, MACHINE.build_geometry(), images, predict_height)
    # A quarter of 3 cm, at 0.3 m for each height of 9/16 widths.
    assert reference.limits[1] == pytest.approx(0.0075 / 0.3 * 9 / 16, abs=0.003)
    assert min(reference.limits[0], model.reference.limits[1]) > 0.035


def test_no_reference_without_static_texture_or_real_frames(card):
    noise = np.random.default_rng(0).random((40, 3, 64, 64), np.float32)
    assert fit_reference(card, CAMERA, None, noise) is None
    assert fit_reference(card, CAMERA, None, 0 * noise) is None
    synthetic = msgspec.structs.replace(card, coverage='synthetic')
    assert fit_reference(synthetic, CAMERA, None, render_images(MACHINE, 0, 40)) is None


@pytest.mark.parametrize('training', [np.s_[6:30], np.s_[30:69]])
def test_real_frames_of_other_phase_are_aligned_until_shifted(training, card, real_data_root):
    shot = open_shot(real_data_root / 'camera/mast_visible.gif', fps=250)
    reduce, frames = Reducer(Reduction.from_camera(shot.camera, size=64)), list(shot.frames())
    images = np.array([reduce(frame) for frame in frames])
    model = WallModel(fit_reference(card, shot.camera, None, images[training]))
    assert not any(track_states(model, images[6:69]))
    shifted = [reduce(np.roll(frame, 7, axis=0)) for frame in frames[6:69]]
    assert all(track_states(model, shifted))


def test_estimator_and_predictor_flag_shifted_frames_alike(small_bundle, small_shot, tmp_path):
    source = Bundle(small_bundle)
    assert source.wall_model is None
    reduce, camera = Reducer(source.card.reduction), source.card.reduction.camera
    frames = np.vstack([np.load(path) for path in sorted(small_shot.parent.glob('*/frames.npy'))])
    frames = frames[frames.std(axis=(1, 2)) > 5]
    walls = fit_reference(source.card, camera, None, np.array([reduce(f) for f in frames]))
    graphs = [source.get_graph(precision) for precision in source.manifest.precisions]
    write_bundle_files(tmp_path, source.manifest, graphs, source.load_reference(), walls)

    sequence = np.vstack([frames[-40:], np.roll(frames[-40:], 6, axis=1)])
    estimator = ShapeEstimator(tmp_path)
    qualities = [estimator(frame, 1.0).quality for frame in sequence]
    assert 'camera_moved' not in qualities[:40]
    assert 'good' not in qualities[40:]
    assert qualities[40:].count('camera_moved') >= 36
    write_shot(tmp_path / 'shot', sequence, camera, np.arange(len(sequence)), 1.0)
    shapes = ShotPredictor(tmp_path)(read_shot(tmp_path / 'shot'))
    assert [shape.quality for shape in shapes] == qualities

    truncated = walls._replace(flows=walls.flows[:, :, :30])
    write_bundle_files(tmp_path, source.manifest, graphs, source.load_reference(), truncated)
    with pytest.raises(InputError, match='invalid wall reference'):
        ShapeEstimator(tmp_path)
