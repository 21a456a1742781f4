import numpy as np
import pytest
import shapely

from mmpst.plasma.boundary_targets import BoundarySpec
from mmpst.plasma.gaps import Gap
from mmpst.plasma.outline import build_outline, resample_outline
from mmpst.plasma.targets import SHAPE_TARGETS, TargetList
from mmpst.report.scoring import format_mae_table, score_predictions

pytestmark = pytest.mark.filterwarnings('error')

SPEC = BoundarySpec(gaps=(Gap('probe', (3.0, 0.0), (-1.0, 0.0)),))
TARGETS = TargetList([*SHAPE_TARGETS, *SPEC.targets])
LIMITED, LOWER, UPPER, DOUBLE = np.eye(4)
ABSENT = (np.nan, np.nan)


def build_circle(radius):
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    return np.column_stack([2 + radius * np.cos(angles), radius * np.sin(angles)])


def build_row(outline=None, topology=LOWER, x_lower=(1.8, -1), x_upper=ABSENT, gap=0.1, shape=1):
    outline = build_circle(0.5) if outline is None else outline
    return np.concatenate([[shape] * 6, outline.ravel(), topology, x_lower, x_upper, [gap]])


def get_entry(score, statistic, name):
    return statistic[..., score.scored_targets.slices[name].start]


def test_concentric_polygons_match_the_formula():
    score = score_predictions([build_row(build_circle(0.52))], [build_row()], TARGETS)
    # An outer vertex is nearest to an inner vertex, and an inner vertex to an outer edge.
    expected_cm = 2 * (1 + np.cos(np.pi / 64)) / 2
    assert score.to_metrics()['boundary_cm'] == pytest.approx(expected_cm)
    assert score.to_metrics()['boundary_max_cm'] == pytest.approx(2)


def test_displacement_along_the_curve_is_no_error():
    shifted = np.roll(build_circle(0.5), 5, axis=0)
    score = score_predictions([build_row(shifted)], [build_row()], TARGETS)
    assert score.to_metrics()['boundary_max_cm'] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize('seed', range(3))
def test_boundary_errors_match_shapely(seed):
    rng = np.random.default_rng(seed)
    shapes = rng.normal([1.8, 0, 0.6, 1.6, 0.3, 0.4], 0.04, (2, 11, 6))
    predicted, labelled = (
        np.array([resample_outline(build_outline(shape, 1.5)) for shape in group])
        for group in shapes
    )
    predicted[0, 1] = predicted[0, 0]  # An edge of zero length.
    forward, backward = (
        shapely.distance(shapely.points(points), shapely.linearrings(curves)[:, None])
        for points, curves in ((predicted, labelled), (labelled, predicted))
    )
    values, labels = ([build_row(outline) for outline in group] for group in (predicted, labelled))
    score = score_predictions(values, labels, TARGETS, sigmas=np.full((11, TARGETS.size), 0.03))

    expected = (forward.mean(axis=1) + backward.mean(axis=1)) / 2
    np.testing.assert_allclose(get_entry(score, score.errors, 'boundary'), expected)
    hausdorff = shapely.hausdorff_distance(*map(shapely.linearrings, (predicted, labelled)))
    np.testing.assert_allclose(score.max_boundary_distances, hausdorff)
    expected_coverage = np.mean(forward <= 1.644854 * 0.03)
    assert get_entry(score, score.coverage, 'boundary') == pytest.approx(expected_coverage)


def test_x_point_is_scored_where_label_and_prediction_have_it():
    unlabelled = np.full((64, 2), np.nan)
    labels = [
        build_row(),
        build_row(),
        build_row(topology=LIMITED, x_lower=ABSENT),
        build_row(unlabelled, np.full(4, np.nan), ABSENT, gap=np.nan),
    ]
    values = [
        build_row(topology=(0.1, 0.4, 0.2, 0.3), x_lower=(1.83, -1.04), gap=0.13),
        build_row(topology=LIMITED, x_lower=(9, 9)),
        build_row(topology=LIMITED, x_lower=(9, 9), x_upper=(9, 9)),
        build_row(build_circle(9), UPPER, x_upper=(9, 9), gap=9),
    ]
    score = score_predictions(values, labels, TARGETS, sigmas=np.full((4, TARGETS.size), 0.02))
    metrics = score.to_metrics()
    assert list(metrics)[6:] == [
        'boundary_cm', 'boundary_max_cm', 'topology_accuracy', 'x_lower_cm', 'gap_probe_cm',
        'relative',
    ]  # fmt: skip
    assert list(metrics.values())[6:-1] == pytest.approx([0, 0, 2 / 3, 5, 1])
    assert get_entry(score, score.coverage, 'x_lower') == 0.5
    assert np.isnan(get_entry(score, score.coverage, 'topology'))


def test_boundary_weighs_as_one_target_in_the_relative_error():
    labels = [build_row(build_circle(0.4), shape=0), build_row(build_circle(0.6), shape=2)]
    values = [build_row(shape=0), build_row(shape=2)]
    # The six are exact, the boundary is the labels' mean, and the other labels are constant.
    assert score_predictions(values, labels, TARGETS).relative_error == pytest.approx(1 / 7)


def test_relative_error_is_finite_if_no_x_point_is_predicted():
    labels = [build_row(x_lower=(1.7, -1), shape=0), build_row(shape=2)]
    values = [build_row(topology=LIMITED)] * 2
    assert score_predictions(values, labels, TARGETS).relative_error == pytest.approx(1)


def test_nan_boundary_is_not_treated_as_absent_label():
    values = [build_row(np.full((64, 2), np.nan)), build_row()]
    score = score_predictions(values, [build_row()] * 2, TARGETS, sigmas=np.ones((2, TARGETS.size)))
    assert np.isnan(score.to_metrics()['boundary_cm'])
    assert get_entry(score, score.coverage, 'boundary') == 0.5


def test_table_of_the_six_is_unchanged_by_a_boundary():
    score = score_predictions([build_row(shape=1.5)], [build_row()], TARGETS)
    six, boundary, gaps = format_mae_table({'all': score}).split('\n\n')
    assert six == format_mae_table({'all': score.select_targets(SHAPE_TARGETS)})
    assert boundary.split()[-5:] == ['0.000', '0.000', '1.000', '0.000', '-']
    assert 'gap_probe_cm' in gaps
