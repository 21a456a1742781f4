import msgspec
import numpy as np
import pytest

from mmpst.benchmark.camera_motion import measure_camera_motion
from mmpst.benchmark.timing import build_estimator_pipeline, measure_interleaved
from mmpst.plasma.silent_errors import compute_error_bounds
from mmpst.realtime import ShapeEstimator
from mmpst.realtime.bundle import Bundle, write_bundle_files
from mmpst.simulation.moved_camera import move_camera
from mmpst.simulation.settings import SimulatedMachine


@pytest.fixture(scope='module')
def released(checkout):
    return checkout / 'tests/data/released/ba873a0'


def test_move_camera_turns_by_fraction_of_field():
    machine = SimulatedMachine()
    before = machine.build_geometry().camera
    target = before.pose.position + before.pose.compute_rotation()[:, 2]
    for axis, expected in dict(pitch=(0, 20), yaw=(-20, 0), roll=(0, 0)).items():
        after = move_camera(machine, axis, 0.02).build_geometry().camera
        offset = np.subtract(*(v.project_points(target, (1000, 500)) for v in (after, before)))
        np.testing.assert_allclose(offset, expected, atol=1e-6)
    raised = move_camera(machine, 'lift', 0.05)
    assert raised.build_geometry().camera.pose.z == pytest.approx(before.pose.z + 0.05)
    assert raised.build_chamber().minor_radius == machine.build_chamber().minor_radius


def test_error_bound_is_tolerance_or_three_sigmas():
    bounds = compute_error_bounds(np.array([0.005, 0.02, 0.01, 0.03, 0.1, 0.01]))
    np.testing.assert_allclose(bounds, [0.03, 0.06, 0.03, 0.12, 0.3, 0.15])


def test_sweep_without_wall_reference_equals_network_alone(
    released, tmp_path, run_cli_expect_error
):
    source = Bundle(released / 'bundle')
    assert 'cannot read single frames' in run_cli_expect_error(
        'benchmark', 'camera-motion', source.path
    )
    card = msgspec.structs.replace(source.card, simulator_version=2)
    graphs = [source.get_graph(precision) for precision in source.manifest.precisions]
    manifest = msgspec.structs.replace(source.manifest, card=card)
    write_bundle_files(tmp_path, manifest, graphs, source.load_reference())
    report = measure_camera_motion(tmp_path, SimulatedMachine(), shot_count=1, amounts=(0.1,))
    assert len({(result.axis, result.amount) for result in report.results}) == 10
    assert all(r.sudden == r.drifting == r.network_alone for r in report.results)
    assert all(result.error_ratio != 1 for result in report.results)
    assert str(report).startswith('4 SYNTHETIC frames')


def test_timing_reports_good_fraction_of_cycled_frames(released):
    estimator = ShapeEstimator(released / 'bundle')
    frames = np.load(released / 'shots/sim00010/frames.npy')
    good_frame = next(frame for frame in frames if estimator(frame, 1.0).quality == 'good')
    pipelines = {'estimator': build_estimator_pipeline(estimator), 'other': np.sum}
    latencies = measure_interleaved(pipelines, [good_frame, 0 * good_frame], round_count=1)
    assert (latencies['estimator'].good_fraction, latencies['other'].good_fraction) == (0.5, None)
