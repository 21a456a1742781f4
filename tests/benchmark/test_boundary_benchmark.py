import json
from types import SimpleNamespace

import numpy as np
import pytest
import shapely

from mmpst.benchmark.boundary import Measurement, measure_event_ratios
from mmpst.benchmark.timing import build_estimator_pipeline
from mmpst.benchmark.trust import measure_faults, measure_trust
from mmpst.realtime import ShapeEstimator, ShotPredictor
from mmpst.report.predictions import Predictions
from mmpst.shots.data_directory import find_unseen_shots
from tests.report.test_boundary_scoring import TARGETS, build_circle, build_row


def test_benchmark_matches_shapely_on_the_full_outlines(
    boundary_bundle, boundary_data, cli, tmp_path
):
    path = tmp_path / 'results.json'
    output = cli('benchmark', 'boundary', boundary_bundle, '--data', boundary_data, '--json', path)
    assert 'unseen SYNTHETIC' in output
    estimator, errors_cm, is_correct = ShapeEstimator(boundary_bundle), [], []
    for shot in find_unseen_shots(estimator.bundle.card, boundary_data):
        shapes = map(estimator, shot.frames(), shot.exposure_ms, strict=True)
        for shape, label in zip(shapes, shot.get_frame_boundaries(), strict=True):
            if label is None:
                continue
            distances = [
                shapely.distance(shapely.points(points), shapely.LinearRing(curve)).mean()
                for points, curve in [
                    (shape.boundary, label.outline),
                    (label.outline, shape.boundary),
                ]
            ]
            errors_cm.append(100 * np.mean(distances))
            if label.topology is not None:
                is_correct.append(shape.topology == label.topology)
    measurements = json.loads(path.read_text())['measurements']
    assert measurements['boundary_cm']['frame_count'] == len(errors_cm)
    # The benchmark's labels have 64 points, whose chords are about 1 mm inside the full outline.
    assert measurements['boundary_cm']['value'] == pytest.approx(np.mean(errors_cm), abs=0.1)
    assert measurements['topology_accuracy']['value'] == pytest.approx(np.mean(is_correct))


def test_event_ratios_divide_by_frames_with_no_event(tmp_path):
    # For each frame: the intensities of an ELM, a MARFE and detachment, the phase, and the error.
    frames = np.array([
        [1.0, 0.0, 0.0, 1, np.nan],
        [0.0, 0.0, 0.0, 0, 0.03],
        [0.0, 0.0, 0.0, 1, 0.01],
        [0.5, 0.0, 0.0, 1, 0.02],
        [1.0, 0.2, 0.0, 1, 0.04],
    ])  # fmt: skip
    rows = [
        f'{index},{elm},{marfe},{detachment},1,1'
        for index, (elm, marfe, detachment, *_) in enumerate(frames)
    ]
    header = 'time_s,elm,marfe,detachment,gas_puff,h_mode'
    (tmp_path / 'events.csv').write_text('\n'.join([header, *rows]))
    values = np.array(
        [build_row(build_circle(0.5 + error)) for error in np.nan_to_num(frames[:, 4])]
    )
    labels = np.where(np.isnan(frames[:, 4:]), np.nan, build_row())
    time_s = np.arange(5.0)
    predictions = Predictions(
        TARGETS, np.zeros(5, int), time_s, values, values, np.full(5, 'good'), labels, frames[:, 3]
    )
    results = measure_event_ratios(predictions, [SimpleNamespace(path=tmp_path, time_s=time_s)])
    ratios = [result.value for result in results.values()]
    assert ratios == pytest.approx([1.5, 2, np.nan, 1.5, 3, 4, np.nan, 3], nan_ok=True)
    assert [result.is_met for result in results.values()][:4] == [False, False, None, False]


def test_nan_measurement_does_not_meet_a_requirement():
    assert Measurement(np.nan, 10, maximum=0.8).is_met is False
    assert Measurement(0.9, 10, 0.85, 0.95).is_met is True


def test_benchmark_refuses_a_model_or_shots_without_outlines(
    boundary_bundle, small_data, checkout, run_cli_expect_error
):
    six_output_bundle = checkout / 'tests/data/released/ba873a0/bundle'
    for bundle, cause in (
        (six_output_bundle, 'no boundary'),
        (boundary_bundle, 'labelled outline'),
    ):
        assert cause in run_cli_expect_error('benchmark', 'boundary', bundle, '--data', small_data)


def test_trust_scores_a_boundary_model_by_target(boundary_bundle, boundary_data):
    report = measure_trust(boundary_bundle, boundary_data, include_faults=False)
    assert len(report.mae) == len(report.coverage) == 6 + 4 + 5
    assert 'topology error rate' in str(report)
    predictor = ShotPredictor(boundary_bundle)
    shots = find_unseen_shots(predictor.bundle.card, boundary_data)
    assert measure_faults(predictor, shots, ['upside down'])['upside down'].error_ratio > 1.2


def test_trust_refuses_legacy_shots_as_the_default(boundary_bundle, run_cli_expect_error):
    assert 'as --data' in run_cli_expect_error('benchmark', 'trust', boundary_bundle)


def test_timed_call_reads_the_boundary(boundary_bundle):
    estimator = ShapeEstimator(boundary_bundle)
    boundary, *_ = build_estimator_pipeline(estimator)(np.zeros((90, 160), np.uint8))
    assert boundary.shape == (64, 2)
