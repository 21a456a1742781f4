"""A boundary model's outline, X-points, topology and gaps in the figures and the video."""

import io
import json

import av
import numpy as np
import pytest

from mmpst.apis import open_shot, plot_predictions, predict_shot
from mmpst.plasma.outline import build_outline
from mmpst.realtime.bundle import Bundle
from mmpst.report.geometry import extract_geometry
from tests.report.test_boundary_scoring import LOWER, TARGETS, UPPER, build_circle, build_row


@pytest.fixture(scope='module')
def predictions(boundary_bundle, lower_null_shot):
    return predict_shot(boundary_bundle, lower_null_shot)


def test_geometry_has_only_the_active_x_point():
    row = build_row(topology=0.6 * UPPER + 0.4 * LOWER, x_upper=(1.7, 1))
    outline, x_points, topology = extract_geometry(TARGETS, row)
    np.testing.assert_array_equal(outline, build_circle(0.5))
    assert (x_points.tolist(), topology) == ([[1.7, 1]], 'upper')


def test_label_without_outline_is_drawn_from_the_six():
    shape = [1.7, 0.1, 0.5, 1.6, 0.2, 0.4]
    row = np.concatenate([shape, np.full(TARGETS.size - 6, np.nan)])
    outline, x_points, topology = extract_geometry(TARGETS, row)
    np.testing.assert_array_equal(outline, build_outline(shape, quarter_points=16))
    assert (len(x_points), topology) == (0, '')


def test_plot_shows_topology_gaps_and_outlines(predictions, boundary_bundle, lower_null_shot):
    figure = plot_predictions(predictions, lower_null_shot)
    lines = {
        axes.get_ylabel(): {line.get_label(): line for line in axes.lines} for axes in figure.axes
    }
    assert len(lines) <= 6 + 1 + 4 + 5 + 1
    assert {'x_lower R (m)', 'x_lower Z (m)', 'gap_baffle (m)'} <= set(lines)
    good = predictions.isel(time=predictions['quality'] == 'good')
    names = ['limited', 'lower', 'upper', 'double']
    plotted = lines['topology']['predicted'].get_ydata()
    assert [names[int(index)] for index in plotted[~np.isnan(plotted)]] == list(good['topology'])

    card = Bundle(boundary_bundle).card
    labels = open_shot(lower_null_shot).get_frame_labels(card.target_list, card.boundary_spec)
    expected_gap = labels[:, card.target_list.slices['gap_top'].start]
    np.testing.assert_array_equal(lines['gap_top (m)']['label'].get_ydata(), expected_gap)
    middle = good.isel(time=good.sizes['time'] // 2)
    outline = lines['Z (m)'][f'{middle["time"].item():.3f} s'].get_xydata()
    np.testing.assert_array_equal(outline[:-1], middle['boundary'])
    np.testing.assert_array_equal(lines['Z (m)']['wall'].get_xydata()[:-1], card.wall)


@pytest.mark.parametrize(
    'names', [['boundary', 'boundary_sigma'], ['topology'], ['gap_top', 'gap_top_sigma']]
)
def test_plot_of_one_boundary_target(names, predictions, lower_null_shot):
    figure = plot_predictions(predictions[[*names, 'quality']], lower_null_shot)
    figure.savefig(io.BytesIO(), format='png', dpi=20)
    assert len(figure.axes) == 1


def test_video_shows_the_outline_and_the_gaps(boundary_bundle, lower_null_shot, cli, tmp_path):
    outputs = ['--out', tmp_path / 'shape.csv', '--video', tmp_path / 'video.mp4']
    cli('predict', boundary_bundle, lower_null_shot, *outputs)
    with av.open(tmp_path / 'video.mp4') as video:
        panels = [frame.to_ndarray(format='gray')[36:, -316:] for frame in video.decode(video=0)]
    is_drawn = panels[len(panels) // 2] < 200
    wall = np.array(Bundle(boundary_bundle).card.wall)
    extents = [np.ptp(indices) for indices in np.nonzero(is_drawn[:, :-100])]
    width, height = np.ptp(wall, axis=0)
    assert extents[1] / extents[0] == pytest.approx(width / height, rel=0.03)
    text_line_count = np.diff(is_drawn[:, -100:].any(axis=1).astype(int)).clip(0).sum()
    assert text_line_count == 2 + 5


def test_test_command_reports_and_draws_the_boundary(boundary_work_dir, cli, tmp_path, monkeypatch):
    figures = []
    monkeypatch.setattr('mmpst.outputs.save_figure', lambda figure, _: figures.append(figure))
    outputs = ['--json', tmp_path / 'test.json', '--picture', tmp_path / 'test.png']
    output = cli('test', boundary_work_dir, *outputs)
    results = json.loads((tmp_path / 'test.json').read_text())
    for key in ('boundary_cm', 'boundary_max_cm', 'topology_accuracy', 'gap_baffle_cm'):
        assert key in output
        assert f'{results[f"mae/{key}"]:.3f}' in output
    assert 'boundary_0' not in output
    axes = figures[0].axes[-1]
    point_counts = {line.get_label(): len(line.get_xdata()) for line in axes.lines}
    assert (point_counts['label'], point_counts['predicted']) == (65, 65)
    assert 'wall' in point_counts
    assert 'predicted: ' in axes.get_title()
