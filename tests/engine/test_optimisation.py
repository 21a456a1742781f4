import pytest
from mmengine.optim import DefaultOptimWrapperConstructor

from mmpst.engine import FewGroupsConstructor
from mmpst.engine.config import load_config
from mmpst.models.checkpoint import build_model

OPTIMIZER_CFG = dict(optimizer=dict(type='AdamW', lr=0.01, weight_decay=0.1))


@pytest.fixture(scope='module')
def model():
    return build_model(load_config('pst_nano').model)


def get_settings_by_name(model, constructor, paramwise_cfg):
    groups = constructor(OPTIMIZER_CFG, paramwise_cfg)(model).optimizer.param_groups
    names = {parameter: name for name, parameter in model.named_parameters()}
    settings = {
        names[parameter]: (group['lr'], group['weight_decay'], group.get('orthogonal', False))
        for group in groups
        for parameter in group['params']
    }
    return settings, len(groups)


@pytest.mark.parametrize(
    'paramwise_cfg',
    [
        dict(custom_keys={'backbone': dict(lr_mult=0), 'head.out': dict(decay_mult=3)}),
        dict(bias_lr_mult=2, bias_decay_mult=0.5, norm_decay_mult=0.25),
    ],
)
def test_paramwise_settings_match_mmengine_in_few_groups(paramwise_cfg, model):
    actual, group_count = get_settings_by_name(model, FewGroupsConstructor, paramwise_cfg)
    expected, _ = get_settings_by_name(
        model, DefaultOptimWrapperConstructor, paramwise_cfg | dict(flat_decay_mult=0)
    )
    assert actual == expected
    assert group_count < len(actual) / 3


def test_multipliers_combine_with_custom_keys(model):
    paramwise_cfg = dict(
        orthogonal_lr_mult=2, uncertainty_lr_mult=5, custom_keys=dict(backbone=dict(lr_mult=0.5))
    )
    settings, _ = get_settings_by_name(model, FewGroupsConstructor, paramwise_cfg)
    convolution = next(name for name, value in model.named_parameters() if value.ndim == 4)
    assert settings[convolution] == (0.01, 0.1, True)
    assert settings['head.from_features.weight'] == (0.02, 0.1, True)
    assert settings['head.out.1.weight'] == (0.01, 0.1, False)
    assert settings['head.out.1.bias'] == (0.01, 0, False)
    assert settings['head.loss_module.uncertainty'] == (0.05, 0, False)
