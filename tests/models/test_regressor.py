import pickle

import numpy as np
import pytest
import torch
from mmengine.structures import BaseDataElement

from mmpst.camera.spec import Camera, Reduction
from mmpst.errors import InputError
from mmpst.models.checkpoint import build_model
from mmpst.models.head import build_target_list
from mmpst.plasma.card import DataCard
from mmpst.structures import ShapeDataSample

EXTRA_TARGETS = [
    dict(name='gap_top', unit='m', size=2, flip_source='gap_bottom'),
    dict(name='gap_bottom', unit='m', size=2, flip_source='gap_top'),
    dict(name='tilt', flip_sign=-1),
]
# An up-down symmetric machine, so that a mirrored label is the label of the mirrored plasma.
LABEL_MIN = (1, -0.5, 0.1, 1, -1, -1, 0, 0, 0, 0, -2)
LABEL_MAX = (3, 0.5, 1, 3, 1, 1, 2, 2, 2, 2, 2)


def build_card(label_min=LABEL_MIN, label_max=LABEL_MAX, extra_targets=EXTRA_TARGETS):
    reduction = Reduction(Camera(16, 16, 'Mono8'), (0, 0, 16, 16), 'area', 16, 1)
    targets = tuple(build_target_list(extra_targets))
    statistics = label_min, label_max, label_min
    return DataCard(reduction, *statistics, None, 0.01, 0.15, True, {}, {}, targets)


def build_fitted_model(card=None, **settings):
    torch.manual_seed(0)
    head = dict(
        type='ShapeHead',
        in_channels=3,
        map_side=4,
        extra_targets=EXTRA_TARGETS,
        loss_uncertainty=dict(type='DoubtLoss'),
    )
    model = build_model(
        dict(type='ShapeRegressor', backbone=dict(type='PixelGrid'), head=head) | settings
    )
    model.fit(card or build_card())
    return model


def build_batch(labels):
    samples = [
        ShapeDataSample(gt_values=row, metainfo=dict(exposure_ms=1.0, phase=1, shot_index=index))
        for index, row in enumerate(torch.as_tensor(labels))
    ]
    return dict(inputs=list(torch.rand(len(samples), 3, 16, 16).half()), data_samples=samples)


def measure_outline(r, z):
    """The label of an outline in a box from z = -1.5 to 1.5 m, from the definitions."""
    major, minor = (r.max() + r.min()) / 2, np.ptp(r) / 2
    top, bottom = z.argmax(), z.argmin()
    shape = [major, (z.max() + z.min()) / 2, minor, np.ptp(z) / (2 * minor)]
    triangularities = [(major - r[top]) / minor, (major - r[bottom]) / minor]
    halves = z[r < major], z[r >= major]
    gaps = [1.5 - half.max() for half in halves] + [half.min() + 1.5 for half in halves]
    return [*shape, *triangularities, *gaps, z[r.argmax()] - z[r.argmin()]]


def test_mirrored_frames_get_the_label_of_the_mirrored_outline():
    angle = np.linspace(0, 2 * np.pi, 400)
    r = 1.8 + 0.5 * np.cos(angle + np.where(angle < np.pi, 0.2, 0.5) * np.sin(angle))
    z = 0.15 + 0.8 * np.sin(angle) + 0.1 * np.cos(angle)
    upright, mirrored = measure_outline(r, z), measure_outline(r, -z)
    model = build_fitted_model(data_preprocessor=dict(mirror=0.35))
    loss_arguments = []
    model.head.loss_module.register_forward_pre_hook(lambda _, args: loss_arguments.extend(args))
    data = build_batch([upright] * 400)
    batch = model.data_preprocessor(data, training=True)
    model(**batch, mode='loss')

    source = torch.stack(data['inputs']).float().numpy()
    is_flipped = (batch['inputs'].numpy() == source[:, :, ::-1]).all(axis=(1, 2, 3))
    np.testing.assert_array_equal(batch['inputs'][~is_flipped], source[~is_flipped])
    assert is_flipped.mean() == pytest.approx(0.35, abs=0.06)
    labels = loss_arguments[1].numpy() * np.subtract(LABEL_MAX, LABEL_MIN) + LABEL_MIN
    np.testing.assert_allclose(labels, np.where(is_flipped[:, None], mirrored, upright), atol=1e-5)


def test_mirrored_label_stays_in_an_asymmetric_range():
    model = build_fitted_model(build_card(label_min=(1, 0.3, *LABEL_MIN[2:])))
    label = torch.tensor([[2, 0.35, *LABEL_MAX[2:]]])
    assert model.head.scale_labels(label, torch.tensor([True]))[0, 1].item() == pytest.approx(0.75)


@pytest.mark.parametrize('nan_fraction', [0.3, 1])
@pytest.mark.parametrize('settings', [{}, dict(type='FleetRegressor', machines=8)])
def test_nan_labels_give_finite_gradients(settings, nan_fraction):
    preprocessor = dict(mirror=0.5, fault_injection=dict(type='RandomFault'))
    model = build_fitted_model(data_preprocessor=preprocessor, **settings)
    labels = torch.rand(8, 11)
    labels[torch.rand(8, 11) < nan_fraction] = labels[:, -1] = torch.nan
    batch = model.data_preprocessor(build_batch(labels), training=True)
    model(**batch, mode='loss')['loss'].backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    value_gradients = model.head.out[1].weight.grad[:11].abs().sum(dim=1)
    assert value_gradients[-1] == 0
    assert value_gradients[:-1].all() == (nan_fraction < 1)


def test_predict_mode_returns_data_samples_without_augmentation():
    model = build_fitted_model(data_preprocessor=dict(mirror=1)).eval()
    data = build_batch(torch.rand(3, 11))
    with torch.no_grad():
        samples = model.test_step(data)
        expected = model(torch.stack(data['inputs']).float(), torch.ones(3, 1))
    assert expected.shape == (3, 11)
    torch.testing.assert_close(torch.stack([sample.pred_values for sample in samples]), expected)
    assert [sample.shot_index for sample in samples] == [0, 1, 2]


def test_data_sample_behaves_like_its_base_class():
    arguments = dict(gt_values=[1.0], metainfo=dict(phase=2))
    sample, expected = ShapeDataSample(**arguments), BaseDataElement(**arguments)
    for copy in (sample, sample.clone(), pickle.loads(pickle.dumps(sample))):
        assert vars(copy) == vars(expected)


def test_card_with_other_targets_is_refused():
    with pytest.raises(InputError, match=r'gap_top.*extra_targets'):
        build_fitted_model(build_card(LABEL_MIN[:6], LABEL_MAX[:6], []))


@pytest.mark.parametrize(
    ('extra_targets', 'message'),
    [
        ('gap', 'got str'),
        (['gap'], 'got str'),
        ([dict(unit='m')], 'missing required field name'),
        ([dict(name='gap', units='m')], 'unknown field units'),
        ([dict(name='gap', size=0)], 'size is 0'),
        ([dict(name='Kappa')], 'repeat a name'),
    ],
)
def test_invalid_extra_targets_are_refused(extra_targets, message):
    with pytest.raises(InputError, match=message):
        build_target_list(extra_targets)
