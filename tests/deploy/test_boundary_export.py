from dataclasses import replace

import msgspec
import numpy as np
import pytest
import shapely
import torch

from mmpst.deploy import parity
from mmpst.deploy.accuracy import check_better_than_constant
from mmpst.deploy.module import LabelledOutputs
from mmpst.deploy.preparation import prepare_model
from mmpst.models.checkpoint import load_checkpoint
from mmpst.plasma.boundary_targets import get_outline, get_outline_sigma
from mmpst.plasma.outline import measure_shape
from mmpst.realtime.backends import load_backend
from mmpst.realtime.bundle import Bundle


@pytest.fixture(scope='module')
def prepared(boundary_work_dir):
    return prepare_model(load_checkpoint(boundary_work_dir))


def test_boundary_agrees_with_the_six_in_each_precision(boundary_bundle):
    bundle = Bundle(boundary_bundle)
    reference, targets = bundle.load_reference(), bundle.card.target_list
    for precision in bundle.manifest.precisions.keys() & {'fp32', 'int8'}:
        backend = load_backend('openvino', bundle.get_graph(precision))
        outputs = backend.infer(reference.image, reference.exposure_ms)
        assert np.isfinite(outputs).all()
        measured = [measure_shape(outline) for outline in get_outline(targets, outputs)]
        np.testing.assert_allclose(measured, outputs[:, :6], atol=1e-4)


def test_x_point_is_not_compared_with_a_mean_that_lacks_it(prepared, caplog):
    label_mean = np.array(prepared.card.label_mean)
    label_mean[prepared.card.target_list.slices['topology']] = 1, 0, 0, 0
    card = msgspec.structs.replace(prepared.card, label_mean=tuple(label_mean.tolist()))
    check_better_than_constant(replace(prepared, card=card))
    assert 'x_lower' not in caplog.text


def test_intervals_hold_90_percent_of_the_validation_points(prepared):
    targets, outputs = prepared.card.target_list, prepared.validation_outputs
    sigmas = outputs[:, prepared.layout.sigmas]
    columns = sigmas[:, targets.slices['boundary']]
    np.testing.assert_array_equal(columns[:, ::2], columns[:, 1::2])
    curves = shapely.linearrings(get_outline(targets, prepared.validation.labels))
    distances = shapely.distance(shapely.points(get_outline(targets, outputs)), curves[:, None])
    # With two validation shots, the intervals get the largest widening, 1.3.
    is_covered = distances <= 1.645 * get_outline_sigma(targets, sigmas) / 1.3
    assert is_covered.mean() == pytest.approx(0.9, abs=0.005)


@torch.no_grad()
def test_targets_that_no_validation_frame_has_get_wide_sigmas(boundary_work_dir, prepared):
    module = prepare_model(load_checkpoint(boundary_work_dir)).module
    outputs = module.forward_features(*prepared.validation.to_tensors())
    labels = torch.from_numpy(prepared.validation.labels).float()
    labels[:, 6:] = torch.nan
    module.calibrate(LabelledOutputs(outputs, labels.numpy()), outputs.descriptor)
    sigmas = module.postprocess_outputs(outputs)[:, prepared.layout.sigmas]
    assert sigmas.isfinite().all()
    for name in ('boundary', 'x_lower', 'x_upper', 'gap_top'):
        assert sigmas[:, prepared.card.target_list.slices[name]].min() > 0.1


@pytest.mark.parametrize(
    ('columns', 'shift', 'message'),
    [
        (slice(6, 7), 0.02, None),
        (slice(6, 134, 2), 0.02, 'cm to the error of boundary'),
        (slice(136, 137), 2, '% to the error of topology'),
        (slice(-1, None), 0.2, 'cm to the error of gap_baffle'),
    ],
)
def test_precision_is_judged_by_target(
    prepared, boundary_bundle, monkeypatch, columns, shift, message
):
    class ShiftedBackend:
        def infer(self, image, exposure_ms):
            outputs = prepared.validation_outputs[: len(image)].copy()
            outputs[:, prepared.layout.values][:, columns] += shift
            return outputs

    monkeypatch.setattr(parity, '_load_measurement_backend', lambda _: ShiftedBackend())
    graph = replace(Bundle(boundary_bundle).get_graph('fp32'), precision='int8')
    if message is None:
        assert len(parity.check_precision(graph, prepared).validation_mae) == 15
    else:
        with pytest.raises(parity.PrecisionCheckError, match=message):
            parity.check_precision(graph, prepared)
