import json
import shutil

import numpy as np
import pytest
import torch
from matplotlib.colors import to_rgb
from mmengine.evaluator import BaseMetric

from mmpst.engine.testing import evaluate_model
from mmpst.errors import InputError
from mmpst.evaluation import ShapeMAE
from mmpst.registry import METRICS
from mmpst.report import colours
from mmpst.structures import ShapeDataSample
from mmpst.visualization import ShapeVisualizer


@METRICS.register_module(force=True)
class LargestBatch(BaseMetric):
    default_prefix = 'batch'

    def process(self, data_batch, data_samples):
        self.results.append(len(data_samples))

    def compute_metrics(self, results):
        return dict(largest=max(results))


def test_metric_reports_centimetres_by_target_and_phase():
    metric, errors = ShapeMAE(), np.array([0.01, -0.03, 0.08])
    labels = np.arange(18.0).reshape(3, 6)
    predicted = labels + errors[:, None]
    labels[2, 4] = np.nan
    rows = zip(predicted, labels, [0, 1, 1], strict=True)
    metric.process(None, [dict(pred_values=p, gt_values=g, phase=phase) for p, g, phase in rows])
    result = metric.evaluate(3)
    assert result['mae/R_cm'] == pytest.approx(4)
    assert result['mae/kappa'] == pytest.approx(0.04)
    assert result['mae/delta_u'] == pytest.approx(0.02)
    assert result['mae/ramp_up/Z_cm'] == pytest.approx(1)
    assert result['mae/flat_top/a_cm'] == pytest.approx(5.5)
    assert result['mae/relative'] == pytest.approx((5 * 0.04 / 4 + 0.02 / 3) / 6)
    assert 'mae/ramp_down/R_cm' not in result


def test_seen_shots_are_excluded_under_any_name(
    shared_run, writable_data, cli, run_cli_expect_error
):
    (writable_data / 'sim00001').rename(writable_data / 'sim00099')
    arguments = ['test', shared_run, '--data', writable_data]
    assert 'of 1 unseen SYNTHETIC shots' in cli(*arguments)
    (writable_data / 'sim00006/labels.csv').unlink()
    assert 'no labelled test shot' in run_cli_expect_error(*arguments)


@pytest.mark.parametrize('config', [None, 'linear'])
def test_dataloader_and_evaluator_options_are_applied(config, shared_run):
    options = {
        'test_dataloader': dict(batch_size=5, sampler=dict(shuffle=True)),
        'test_evaluator': [dict(type='ShapeMAE'), dict(type='LargestBatch')],
    }
    default = evaluate_model(shared_run)
    result = evaluate_model(shared_run, config=config, cfg_options=options)
    assert result.metrics == pytest.approx(default.metrics | {'batch/largest': 5}, rel=1e-4)
    assert 'batch/largest: 5' in str(result)
    np.testing.assert_allclose(result.predicted, default.predicted, atol=1e-5)


def test_explicit_split_is_scored_and_reported_as_seen(shared_run, cli, tmp_path):
    option = 'test_dataloader.dataset.split=train'
    output = cli('test', shared_run, '--cfg-options', option, '--json', tmp_path / 'scores.json')
    assert '4 SYNTHETIC shots, 4 of them SEEN' in output
    assert 'unseen' not in output
    assert json.loads((tmp_path / 'scores.json').read_text())['seen_shot_count'] == 4


@pytest.mark.parametrize(
    ('options', 'cause'),
    [
        ({'model.head.hidden': 4}, 'weights do not match'),
        ({'test_dataloader.dataset.size': 64}, 'size 64, but the training shots with 120'),
        ({'test_dataloader.dataset.data_root': 'nowhere'}, 'no such data'),
        ({'test_evaluator.type': 'Nothing'}, 'Nothing'),
    ],
)
def test_invalid_options_are_refused(options, cause, shared_run):
    with pytest.raises(InputError, match=cause):
        evaluate_model(shared_run, cfg_options=options)


def test_only_the_test_shots_and_the_checkpoint_are_loaded(
    shared_run, small_data, tmp_path, monkeypatch
):
    monkeypatch.setenv('MMPST_CACHE', str(tmp_path / 'cache'))
    shutil.copytree(small_data / 'sim00006', tmp_path / 'data/sim00006')
    options = {
        'load_from': 'missing.pth',
        'model.distiller': dict(type='MGDDistiller', teacher='missing'),
        'model.head.init_cfg': dict(type='Pretrained', checkpoint='missing.pth'),
    }
    evaluate_model(shared_run, tmp_path / 'data', config='linear', cfg_options=options)
    assert len(list(tmp_path.glob('cache/*/*/*.npy'))) == 1


def test_work_directory_receives_the_log_and_keeps_its_files(run, cli):
    expected = {path: path.read_bytes() for path in run.iterdir() if path.is_file()}
    cli('test', run, '--config', 'linear', '--work-dir', run)
    assert {path: path.read_bytes() for path in run.iterdir() if path.is_file()} == expected
    assert any('mae/R_cm' in path.read_text() for path in run.glob('*/*.json'))


def test_picture_replaces_only_a_figure(shared_run, cli, run_cli_expect_error, tmp_path):
    path = tmp_path / 'boundaries.png'
    cli('test', shared_run, '--picture', path)
    assert path.read_bytes().startswith(b'\x89PNG')
    path.write_bytes(b'a photograph')
    assert 'would be lost' in run_cli_expect_error('test', shared_run, '--picture', path)
    assert path.read_bytes() == b'a photograph'


def test_visualizer_draws_the_prediction_of_a_data_sample(tmp_path):
    backends = [dict(type='LocalVisBackend')]
    visualizer = ShapeVisualizer('test', vis_backends=backends, save_dir=str(tmp_path))
    values = torch.tensor([1.7, 0.0, 0.5, 1.5, 0.3, 0.3])
    sample = ShapeDataSample(gt_values=values, pred_values=values * 0.9)
    pixel_counts = []
    for step, draw_pred in enumerate((False, True)):
        visualizer.add_datasample(
            'frame', np.zeros((32, 32, 3)), sample, draw_pred=draw_pred, step=step
        )
        distances = np.abs(visualizer.get_image() / 255 - to_rgb(colours.PREDICTION)).max(axis=2)
        pixel_counts.append((distances < 0.15).sum())
    assert pixel_counts[1] > pixel_counts[0] + 100
    assert len(list(tmp_path.glob('vis_data/vis_image/frame_*.png'))) == 2
