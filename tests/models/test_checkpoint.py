import json
import socket
from pathlib import Path

import pytest
import torch
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.runner import CheckpointLoader

from mmpst.engine.config import load_config
from mmpst.errors import InputError
from mmpst.models.checkpoint import build_model, load_checkpoint, read_checkpoint, read_record
from mmpst.models.migration import migrate_checkpoint, migrate_config
from mmpst.weights import PRETRAINED_NAMES, WEIGHTS_DIRECTORY

TIMM_BACKBONE = dict(type='mmpretrain.TIMMBackbone', model_name='test_resnet', features_only=True)


class TouchOnUnpickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture
def checkpoint_path(released):
    return released / 'resumable/best.pth'


@pytest.fixture(autouse=True)
def forbid_network(monkeypatch):
    for owner, name in ((socket, 'getaddrinfo'), (socket.socket, 'connect')):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail('contacted a host'))


def edit_checkpoint(path, state_dict=None, **record_fields):
    checkpoint = torch.load(path, weights_only=True)
    record = json.loads(checkpoint['meta']['mmpst'])
    checkpoint['meta']['mmpst'] = json.dumps(record | record_fields)
    checkpoint['state_dict'] = state_dict or checkpoint['state_dict']
    torch.save(checkpoint, path)


def build_model_cfg(backbone, in_channels=8):
    head = dict(type='ShapeHead', in_channels=in_channels)
    return dict(type='ShapeRegressor', backbone=backbone, head=head)


def test_mmengine_loader_executes_no_pickled_code(tmp_path):
    torch.save(dict(state_dict=TouchOnUnpickle(tmp_path / 'executed')), tmp_path / 'model.pth')
    with pytest.raises(InputError, match='holds more than weights'):
        CheckpointLoader.load_checkpoint(str(tmp_path / 'model.pth'))
    assert not (tmp_path / 'executed').exists()


@pytest.mark.parametrize(
    'backbone',
    [
        dict(type='os.mkdir', path='executed'),
        dict(type='mmpretrain.TimmClassifier', model_name='resnet18'),
        TIMM_BACKBONE | dict(model_name='local-dir:executed'),
        TIMM_BACKBONE | dict(norm_layer='os.mkdir'),
    ],
)
def test_stored_config_can_name_only_safe_modules(backbone, checkpoint_path):
    edit_checkpoint(checkpoint_path, model=build_model_cfg(backbone))
    with pytest.raises(InputError, match='not loaded from a checkpoint alone; set `config`'):
        load_checkpoint(checkpoint_path)
    assert not Path('executed').exists()


@pytest.mark.parametrize('is_stored', [True, False])
@pytest.mark.parametrize(
    ('backbone', 'in_channels', 'weight_source'),
    [
        (TIMM_BACKBONE, 96, dict(pretrained=True)),
        (TIMM_BACKBONE, 96, dict(checkpoint_path='deleted.pth')),
        (
            dict(type='mmpretrain.ResNet', depth=18, stem_channels=4, base_channels=4),
            32,
            dict(init_cfg=dict(type='Pretrained', checkpoint='deleted.pth')),
        ),
    ],
)
def test_loading_fetches_no_pretrained_weights(
    backbone, in_channels, weight_source, is_stored, checkpoint_path, monkeypatch
):
    trained = build_model(build_model_cfg(backbone, in_channels)).eval()
    trained.fit(load_checkpoint(checkpoint_path).record.card)
    model_cfg = build_model_cfg(backbone | weight_source, in_channels)
    edit_checkpoint(checkpoint_path, dict(trained.state_dict()), model=model_cfg)
    records = []
    monkeypatch.setattr(MMLogger, 'handle', records.append)
    loaded = load_checkpoint(checkpoint_path, None if is_stored else model_cfg).model
    assert records == []
    inputs = torch.rand(2, 3, 64, 64), torch.ones(2, 1)
    torch.testing.assert_close(loaded(*inputs), trained(*inputs))


def test_work_directory_without_a_best_checkpoint_uses_last_checkpoint(checkpoint_path):
    renamed = checkpoint_path.rename(checkpoint_path.with_name('epoch_20.pth'))
    renamed.with_name('last_checkpoint').write_text('/moved/away/epoch_20.pth')
    assert load_checkpoint(renamed.parent).path == renamed


def test_newer_or_damaged_checkpoint_is_refused(checkpoint_path):
    edit_checkpoint(checkpoint_path, model=build_model_cfg(dict(type='UNet', unknown_key=1)))
    with pytest.raises(InputError, match=r'best\.pth: cannot be read.*unknown_key'):
        load_checkpoint(checkpoint_path)
    edit_checkpoint(checkpoint_path, format_version=99)
    with pytest.raises(InputError, match='format 99'):
        load_checkpoint(checkpoint_path)
    checkpoint_path.write_bytes(checkpoint_path.read_bytes()[:5000])
    with pytest.raises(InputError, match='is damaged'):
        load_checkpoint(checkpoint_path)


def test_version_1_checkpoint_is_migrated_with_its_parameter_order(released):
    path = released / 'resumable/last.pth'
    checkpoint, loaded = read_checkpoint(path), load_checkpoint(path)
    record = loaded.record
    assert (record.format_version, record.completed_epochs, record.epochs) == (2, 20, 22)
    assert record.simulate is None
    assert record.model['head']['loss_uncertainty'] == dict(type='DoubtLoss')
    assert record.model['data_preprocessor']['fault_injection'] == dict(type='RandomFault')
    assert list(loaded.model.state_dict()) == list(checkpoint['state_dict'])


@pytest.mark.parametrize('name', PRETRAINED_NAMES)
def test_shipped_weights_are_migrated(name):
    model = load_checkpoint(WEIGHTS_DIRECTORY / f'{name}.pth').model
    assert model.data_preprocessor.fault_injection.fraction == 0.05


def test_version_1_fleet_weights_are_renamed(checkpoint_path):
    model_cfg = load_checkpoint(checkpoint_path).record.model | dict(
        type='FleetRegressor', machines=3
    )
    fleet = {'fleet.effect': torch.rand(12, 32), 'fleet.traits': torch.rand(3, 2, 12)}
    state_dict = read_checkpoint(checkpoint_path)['state_dict'] | fleet
    edit_checkpoint(checkpoint_path, dict(state_dict), model=model_cfg)
    parameters = list(load_checkpoint(checkpoint_path).model.parameters())
    torch.testing.assert_close(parameters[-2:], list(fleet.values()))


@pytest.mark.parametrize(
    ('dataset', 'expected'),
    [
        ('dict(data_root=None)', {}),
        ('dict(data_root=None, simulate=dict(shots=7))', dict(shots=7)),
        ("dict(data_root='shots', simulate=dict(shots=7))", None),
        ("dict(data_root=open('executed', 'w'))", None),
    ],
)
def test_version_1_simulate_settings_are_parsed_without_execution(
    dataset, expected, checkpoint_path
):
    checkpoint = torch.load(checkpoint_path, weights_only=True)
    checkpoint['meta']['cfg'] = f'train_dataloader = dict(batch_size=2, dataset={dataset})'
    migrate_checkpoint(checkpoint)
    assert read_record(checkpoint, checkpoint_path).simulate == expected
    assert not Path('executed').exists()


def test_version_1_config_builds_with_mmengine_alone(released):
    model = build_model(Config.fromfile('resumable/pst_nano.py').model)
    assert model.head.loss_uncertainty and model.data_preprocessor.fault_injection


def test_version_1_overrides_apply_to_a_current_base_config(tmp_path):
    (tmp_path / 'user.py').write_text(
        "_base_ = 'mmpst::pst_nano.py'\n"
        'model = dict(head=dict(doubt=None), data_preprocessor=dict('
        'spoil=dict(share=0.4), augment=dict(blur_chance=0.3)))'
    )
    cfg = load_config(tmp_path / 'user.py')
    for _ in range(2):
        migrate_config(cfg)
        assert cfg.model.head.loss_uncertainty is None and 'doubt' not in cfg.model.head
        assert cfg.model.data_preprocessor == dict(
            mirror=0.35,
            fault_injection=dict(type='RandomFault', fraction=0.4),
            augment=dict(type='RandomCameraChange', gain=5, blur_prob=0.3),
        )
