import hashlib
import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from mmpst.apis import export_bundle, train_model
from mmpst.deploy.accuracy import check_better_than_constant
from mmpst.deploy.export import write_bundle
from mmpst.deploy.preparation import prepare_model
from mmpst.engine.config import load_config
from mmpst.errors import InputError
from mmpst.models.checkpoint import load_checkpoint
from mmpst.realtime import ShapeEstimator
from mmpst.realtime.bundle import Bundle


@pytest.fixture(scope='module')
def prepared(released_root):
    return prepare_model(load_checkpoint(released_root / 'run'), released_root / 'shots')


def test_graph_is_folded_and_each_precision_keeps_the_accuracy(bundle):
    nodes = onnx.load(bundle / 'model.onnx').graph.node
    unfolded = [n.name for n in nodes if n.op_type in ('BatchNormalization', 'Shape', 'Constant')]
    # The backbone's last norm has no adjacent convolution to fold into.
    assert unfolded == ['/backbone/norm/BatchNormalization']
    manifest = Bundle(bundle).manifest
    records = manifest.precisions
    assert {*records, *manifest.rejected_precisions} == {'fp32', 'bf16', 'fp16', 'int8'}
    assert 'fp16' in records
    for record in records.values():
        assert max(np.divide(record.validation_mae, records['fp32'].validation_mae)) < 1.031
    assert Bundle(bundle).load_reference().outputs.shape == (32, 13)


def test_graph_that_differs_from_torch_is_not_written(prepared, tmp_path):
    outputs = prepared.validation_outputs.copy()
    outputs[:, 0] += 0.001
    with pytest.raises(InputError, match='differs from torch'):
        write_bundle(replace(prepared, validation_outputs=outputs), tmp_path / 'bundle')
    assert not any(tmp_path.iterdir())


def test_inaccurate_precision_is_omitted_or_an_error_if_requested(prepared, tmp_path):
    # With the outputs of torch as labels, any rounding adds far more than 3%.
    labels = prepared.validation_outputs[:, :6].astype(float)
    exact = replace(prepared, validation=replace(prepared.validation, labels=labels))
    manifest = write_bundle(exact, tmp_path / 'bundle').manifest
    assert list(manifest.precisions) == ['fp32'] and 'adds' in manifest.rejected_precisions['int8']
    assert ShapeEstimator(tmp_path / 'bundle').backend.precision == 'fp32'
    with pytest.raises(InputError, match='int8 is rejected'):
        write_bundle(exact, tmp_path / 'bundle', 'int8')
    assert Bundle(tmp_path / 'bundle').manifest == manifest


def test_fp16_overflow_is_detected(released_root, tmp_path):
    checkpoint = load_checkpoint(released_root / 'poolformer_swin')
    feed_forward = checkpoint.model.backbone.stages[0][3]
    with torch.no_grad():
        feed_forward.expand.conv.weight *= 1e5
        feed_forward.expand.conv.bias *= 1e5
        feed_forward.shrink.weight /= 1e5
    with pytest.raises(InputError, match=r'fp16 is rejected.*not finite'):
        write_bundle(prepare_model(checkpoint, released_root / 'shots'), tmp_path / 'out', 'fp16')


def test_bundle_for_a_larger_camera_reads_the_same_view(work_dir, bundle, data, cli, tmp_path):
    cli('export', work_dir, '--out', tmp_path, '--camera', '640x448:Mono16', '--precision', 'fp32')
    frame = np.load(data / 'sim00100/frames.npy')[8]
    large_frame = frame.repeat(2, axis=0).repeat(2, axis=1) * np.uint16(257)
    expected = ShapeEstimator(bundle, precision='fp32')(frame, 1.0)[:6]
    np.testing.assert_allclose(ShapeEstimator(tmp_path)(large_frame, 1.0)[:6], expected, atol=1e-4)


def test_export_replaces_only_a_bundle(released_root, run_cli_expect_error, tmp_path):
    run = shutil.copytree(released_root / 'run', tmp_path / 'run')
    assert 'not empty' in run_cli_expect_error('export', run, '--out', run)
    (shutil.copytree(released_root / 'bundle', tmp_path / 'bundle') / 'notes.txt').touch()
    assert 'notes.txt' in run_cli_expect_error('export', run, '--out', tmp_path / 'bundle')


def test_export_takes_strings_records_provenance_and_removes_partials(released_root, tmp_path):
    out = shutil.copytree(released_root / 'bundle', tmp_path / 'bundle')
    (tmp_path / '.partial-0123abcd-bundle').mkdir()
    run, shots = str(released_root / 'run'), str(released_root / 'shots')
    provenance = export_bundle(run, str(out), precision='fp32', data=shots).manifest.provenance
    assert list(tmp_path.iterdir()) == [out]
    assert json.loads((out / 'bundle.json').read_text())['format_version'] == 2
    expected_hash = hashlib.sha256((released_root / 'run/best.pth').read_bytes()).hexdigest()
    assert provenance.checkpoint_sha256 == expected_hash
    assert (provenance.epochs_completed, provenance.epochs_planned) == (6, 6)


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (dict(precision='int4'), "`precision` is 'int4'"),
        (dict(camera='100x100:BayerGB8'), 'aspect ratio'),
        (dict(cfg_options={'model.head.hidden': 1}), 'also give `config`'),
        (dict(config='pst_tiny'), 'do not match the model'),
        (dict(data='missing'), 'is missing.*set `data`'),
    ],
)
def test_invalid_arguments_are_refused(arguments, message, released_root, tmp_path):
    with pytest.raises(InputError, match=message):
        export_bundle(released_root / 'run', tmp_path / 'bundle', **arguments)
    assert not any(tmp_path.iterdir())


def test_other_shot_of_the_same_name_is_refused(released_root, run_cli_expect_error, tmp_path):
    shots = shutil.copytree(released_root / 'shots', tmp_path / 'shots')
    shutil.copytree(shots / 'sim00010', shots / 'sim00009', dirs_exist_ok=True)
    arguments = 'export', released_root / 'run', '--out', tmp_path / 'bundle', '--data', shots
    line = run_cli_expect_error(*arguments)
    assert 'sim00009: differs' in line and '--data' in line


@pytest.mark.parametrize(
    ('last_epoch', 'expected_epochs', 'message'),
    [(20, 20, 'after epoch 20 of 22'), (22, 22, None), (None, None, 'may have been interrupted')],
)
def test_interrupted_run_is_reported(
    last_epoch, expected_epochs, message, released_root, tmp_path, caplog
):
    run = shutil.copytree(released_root / 'resumable', tmp_path / 'run')
    last = torch.load(run / 'last.pth', weights_only=False)
    (run / 'last.pth').unlink()
    if last_epoch:
        torch.save(dict(meta=last['meta'] | dict(epoch=last_epoch)), run / 'last.pth')
    provenance = prepare_model(load_checkpoint(run), released_root / 'shots').provenance
    assert (provenance.epochs_completed, provenance.epochs_planned) == (expected_epochs, 22)
    assert message in caplog.text if message else 'interrupted' not in caplog.text


def test_constant_model_is_refused_even_if_it_suits_the_validation_shot(
    prepared, released_root, run_cli_expect_error, tmp_path
):
    checkpoint = torch.load(released_root / 'run/best.pth', weights_only=True)
    weights = checkpoint['state_dict']
    constant = torch.tensor(np.median(prepared.validation.labels, axis=0))
    scaled = (constant - weights['head.label_scaling.low']) / weights['head.label_scaling.span']
    weights['head.out.1.weight'].zero_()
    weights['head.out.1.bias'][:6] = scaled - 0.5
    torch.save(checkpoint, tmp_path / 'best.pth')
    options = '--out', tmp_path / 'bundle', '--data', released_root / 'shots'
    line = run_cli_expect_error('export', tmp_path, *options)
    assert 'no better than always predicting the median' in line
    assert not (tmp_path / 'bundle').exists()


def test_model_worse_than_the_mean_on_validation_frames_is_refused(prepared, caplog):
    def scale_mean_errors(factors):
        outputs, labels = prepared.validation_outputs.copy(), prepared.validation.labels
        outputs[:, :6] = labels + np.multiply(factors, prepared.card.label_mean - labels)
        return replace(prepared, validation_outputs=outputs)

    with pytest.raises(InputError, match=r'the mean \(1.01 times that error on validation'):
        check_better_than_constant(scale_mean_errors(1.01))
    check_better_than_constant(scale_mean_errors(0.99))
    assert not caplog.text
    check_better_than_constant(scale_mean_errors([0.1, 0.1, 0.1, 1.1, 0.1, 0.1]))
    assert 'no better than the mean for kappa.' in caplog.text


def test_default_data_are_simulated_again_after_the_cache_is_deleted(tmp_path, monkeypatch):
    monkeypatch.setenv('MMPST_CACHE', str(tmp_path / 'cache'))
    camera = dict(width=160, height=90, pixel_format='Mono8')
    options = {'train_dataloader.dataset.simulate': dict(shots=4, frames=8, camera=camera)}
    best = train_model(load_config('linear', options), work_dir=tmp_path / 'run', epochs=1)
    expected = prepare_model(load_checkpoint(best)).validation_outputs
    shutil.rmtree(tmp_path / 'cache')
    np.testing.assert_array_equal(prepare_model(load_checkpoint(best)).validation_outputs, expected)


def test_sparse_vector_target_is_calibrated_on_its_own_labels(released_root, tmp_path):
    shots = shutil.copytree(released_root / 'shots', tmp_path / 'shots')

    def write_density(path):
        """A target of about 1e19, which follows R."""
        header, *rows = path.read_text().splitlines()
        densities = [1e19 * float(row.split(',')[1] or 'nan') for row in rows]
        lines = [f'{row},{value},{value}' for row, value in zip(rows, densities, strict=True)]
        path.write_text('\n'.join([f'{header},density_0,density_1', *lines]))

    for index in (1, 2, 3, 4, 9):
        write_density(shots / f'sim{index:05}/labels.csv')
    options = {'model.head.extra_targets': [dict(name='density', size=2)]}
    checkpoint = load_checkpoint(
        train_model(load_config('pst_nano', options), shots, tmp_path / 'run', epochs=1)
    )
    prepared = prepare_model(checkpoint)
    outputs = write_bundle(prepared, tmp_path / 'bundle', 'fp32').load_reference().outputs
    assert outputs.shape[1] == 17 and np.isfinite(outputs).all()
    errors = np.abs(outputs[:, 6:8] - prepared.validation.labels[:, 6:8])
    # One validation shot widens the 90% interval by the maximum factor of 1.3.
    ratios = np.nanquantile(errors / outputs[:, 14:16], 0.9, axis=0)
    np.testing.assert_allclose(ratios, 1.645 / 1.3, rtol=1e-3)

    shutil.copy(released_root / 'shots/sim00009/labels.csv', shots / 'sim00009')
    with pytest.raises(InputError, match='no validation frame has a label for density_0'):
        prepare_model(checkpoint)
