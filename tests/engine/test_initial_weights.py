import json

import pytest
import torch

from mmpst.engine.testing import evaluate_model
from mmpst.errors import InputError
from mmpst.models.checkpoint import load_checkpoint, read_checkpoint
from mmpst.shots.folder import read_shot
from mmpst.shots.identity import has_seen
from mmpst.weights import WEIGHTS_DIRECTORY

FROZEN = {'optim_wrapper.optimizer.lr': 0}


def test_init_loads_the_weights_and_takes_the_ranges_from_the_new_data(
    shared_run, train_linear, cli, tmp_path
):
    cli('simulate', tmp_path / 'other', '--shots', 3, '--frames', 6, '--camera', '64x64:Mono10')
    new = load_checkpoint(train_linear(FROZEN, data=tmp_path / 'other', init=shared_run)).model
    old = load_checkpoint(shared_run).model
    assert torch.equal(old.head.from_features.weight, new.head.from_features.weight)
    assert not torch.equal(old.head.label_scaling.low, new.head.label_scaling.low)
    assert new.card.reduction.camera.pixel_format == 'Mono10'


@pytest.mark.parametrize('source', ['init', 'load_from', 'init_cfg', 'teacher'])
def test_model_remembers_the_shots_of_its_source(source, shared_run, train_linear, writable_data):
    split = dict(train=['sim00001'], val=['sim00005'], test=['sim00002', 'sim00006'])
    (writable_data / 'split.json').write_text(json.dumps(split))
    checkpoint = str(shared_run / 'best.pth')
    options = {
        'init': {},
        'load_from': {'load_from': checkpoint},
        'init_cfg': {
            'model.head.init_cfg': dict(type='Pretrained', checkpoint=checkpoint, prefix='head')
        },
        'teacher': {'model.distiller': dict(type='MGDDistiller', teacher=checkpoint)},
    }[source]
    best = train_linear(options, data=writable_data, init=checkpoint if source == 'init' else None)
    assert [shot.name for shot in evaluate_model(best).dataset.shots] == ['sim00006']


def test_shots_are_inherited_through_several_generations(
    shared_run, train_linear, small_data, tmp_path
):
    options = {'train_dataloader.dataset.shots': ['sim00001']}
    child = train_linear(options, init=shared_run)
    card = load_checkpoint(
        train_linear(options, init=child, work_dir=tmp_path / 'next')
    ).record.card
    is_seen = [has_seen(card, read_shot(small_data / f'sim0000{n}')) for n in range(1, 7)]
    assert is_seen == [True] * 5 + [False]


def test_checkpoint_that_matches_no_parameter_is_an_error(shared_run, train_linear, tmp_path):
    for prefix in (None, 'neck'):
        init_cfg = dict(type='Pretrained', checkpoint=str(shared_run / 'best.pth'), prefix=prefix)
        with pytest.raises(InputError, match=r'no tensor matches .* model\.head\.init_cfg'):
            train_linear({'model.head.init_cfg': init_cfg})
    torch.save({'unrelated.weight': torch.zeros(3)}, tmp_path / 'other.pth')
    with pytest.raises(InputError, match=r'no tensor matches .* load_from'):
        train_linear({'load_from': str(tmp_path / 'other.pth')})


def test_init_refuses_renamed_weights(shared_run, train_linear, tmp_path):
    checkpoint = read_checkpoint(shared_run / 'best.pth')
    weights = checkpoint['state_dict']
    weights['head.projection.weight'] = weights.pop('head.from_features.weight')
    torch.save(checkpoint, tmp_path / 'renamed.pth')
    with pytest.raises(
        InputError, match=r'has head\.projection\.weight, but the model has head\.from_f'
    ):
        train_linear(init=tmp_path / 'renamed.pth')


def test_init_names_the_parameters_that_do_not_fit(shared_run, train_linear, caplog):
    train_linear({'model.head.hidden': 4}, init=shared_run)
    assert 'head.from_features.weight' in caplog.text


def test_init_refuses_another_backbone(shared_run, train_linear):
    with pytest.raises(InputError, match='another backbone'):
        train_linear(config='pst_nano', init=shared_run)


@pytest.mark.parametrize('name', ['pst_nano', 'pst_tiny'])
def test_shipped_weights_are_fp16_synthetic_and_lower_the_error(name, train_linear, tmp_path):
    path = WEIGHTS_DIRECTORY / f'{name}.pth'
    dtypes = {tensor.dtype for tensor in torch.load(path)['state_dict'].values()}
    assert dtypes == {torch.float16, torch.int64}
    assert load_checkpoint(path).record.card.synthetic
    errors = {}
    for init in (None, name):
        best = train_linear(config=name, work_dir=tmp_path / str(init), epochs=3, init=init)
        last = read_checkpoint(best.parent / 'last.pth')
        errors[init] = last['message_hub']['runtime_info']['best_error']
    assert errors[name] < errors[None]


def test_init_keeps_the_outputs_of_shared_targets(train_linear, writable_data):
    for path in writable_data.glob('*/labels.csv'):
        path.write_text(path.read_text().replace('Ip_A', 'coil_A'))
    options = FROZEN | {'model.head.extra_targets': [dict(name='coil', unit='A')]}
    best = train_linear(options, 'pst_nano', data=writable_data, init='pst_nano')
    new_head = load_checkpoint(best).model.head
    old_head = load_checkpoint(WEIGHTS_DIRECTORY / 'pst_nano.pth').model.head
    new_head.exposure_scaling = old_head.exposure_scaling
    inputs = torch.randn(3, 96, 4, 4, generator=torch.manual_seed(0)), torch.ones(3, 1)
    for actual, expected in zip(new_head(*inputs)[:3], old_head(*inputs)[:3], strict=True):
        torch.testing.assert_close(actual[:, :6], expected)
