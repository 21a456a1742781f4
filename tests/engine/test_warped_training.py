import json
import logging
import shutil

import msgspec
import numpy as np
import pytest
import torch
from freeqdsk import geqdsk

from mmpst.apis import check_coverage, finetune_model, train_model
from mmpst.datasets import CCDDataset, warped
from mmpst.deploy.export import write_bundle
from mmpst.deploy.preparation import prepare_model
from mmpst.engine import warping as warping_module
from mmpst.errors import InputError
from mmpst.machine.description import read_machine, write_machine
from mmpst.models.checkpoint import load_checkpoint
from mmpst.plasma.outline import build_outline
from mmpst.realtime.checks import QualityChecker
from mmpst.shots.calibration import CalibrationError

pytestmark = pytest.mark.usefixtures('warping', 'short_epochs')
QUICK = {
    'warping.shape_count': 300,
    'warping.source_count': 16,
    'train_dataloader.dataset.size': 32,
    'model.head.map_side': 2,
    'custom_hooks': [dict(type='DataCardHook'), dict(type='ProgressHook')],
}


@pytest.fixture(scope='module')
def short_epochs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(warped, '_MIN_EPOCH_LENGTH', 128)
        yield


def train_quickly(data, work_dir, options=None, epochs=1, **arguments):
    options = QUICK | (options or {})
    return train_model('pst_nano', data, work_dir, epochs, cfg_options=options, **arguments)


def copy_shots(data, output_directory, count):
    for path in sorted(data.glob('sim0*'))[:count]:
        shutil.copytree(path, output_directory / path.name)
    shutil.copy(data / 'wall.csv', output_directory)
    return output_directory


@pytest.fixture(scope='module')
def machine_path(boundary_data):
    return boundary_data / 'machine.json'


@pytest.fixture(scope='module')
def warped_run(boundary_data, machine_path, tmp_path_factory, warping, short_epochs):
    directory = tmp_path_factory.mktemp('warped')
    data = copy_shots(boundary_data, directory / 'data', 8)
    return train_quickly(data, directory / 'run', epochs=6, machine=machine_path).parent


@pytest.fixture(scope='module')
def prepared(warped_run):
    return prepare_model(load_checkpoint(warped_run))


def test_ranges_cover_the_vessel(warped_run, machine_path):
    record = load_checkpoint(warped_run).record
    assert record.card.coverage == 'vessel'
    assert record.card.exposure_ms is None  # Six shots would not span the next one's.
    assert record.machine == read_machine(machine_path) == read_machine(warped_run / 'machine.json')
    # The campaign has |Z| under 0.2 m, and no negative triangularity.
    assert record.card.label_min[1] < -0.5 < 0.5 < record.card.label_max[1]
    assert record.card.label_min[4] < -0.4


def test_sigmas_widen_with_the_distance_from_real_frames(prepared):
    usual = torch.from_numpy(prepared.training.labels[:1]).float()
    values = usual.repeat(4, 1)
    values[:, 1] += torch.tensor([0, 0.25, 0.4, 0.8])
    sigmas = prepared.module.widening(values, torch.full_like(values, 0.005))[:, 1]
    assert sigmas[0] == pytest.approx(0.005)
    assert (sigmas.diff() >= 0).all() and sigmas[-1] > 0.01


def write_g_file(path, shape):
    names = 'rdim zdim rcentr rleft zmid rmagx zmagx simagx sibdry bcentr'
    fields = dict.fromkeys(names.split(), 1.0)
    fields |= dict.fromkeys(['fpol', 'pres', 'ffprime', 'pprime', 'qpsi'], np.ones(5))
    r, z = build_outline(shape).T
    header = dict(shot=1, time=int(path.suffix[1:]))
    with path.open('w') as file:
        geqdsk.write(
            dict(fields, psi=np.ones((5, 5)), cpasma=3e5, rbdry=r, zbdry=z), file, **header
        )
    return path


def test_coverage_refuses_what_the_wall_does_not_hold(prepared, tmp_path, cli):
    bundle = write_bundle(prepared, tmp_path / 'bundle', 'fp32')
    inside = write_g_file(tmp_path / 'g1.00100', [1.7, 0.3, 0.5, 1.5, -0.3, -0.3])
    outside = write_g_file(tmp_path / 'g1.00200', [1.5, 0, 0.6, 1.5, 0.3, 0.3])
    first, second = check_coverage(bundle, [inside, outside]).equilibria
    assert first.error_m > 0 and first.sigma_m > 0
    assert second.cause == 'the wall does not hold it'
    assert 'of 2 equilibria are covered' in cli('check-coverage', bundle.path, inside, outside)


def test_coverage_of_a_campaign_model_is_its_range(small_bundle, tmp_path, cli):
    card = json.loads((small_bundle / 'bundle.json').read_text())['manifest']['card']
    usual = np.array(card['label_mean'])
    write_g_file(tmp_path / 'g1.00100', usual)
    write_g_file(tmp_path / 'g1.00200', usual - [0, 0.4, 0, 0, 0, 0])
    first, second = check_coverage(small_bundle, [tmp_path]).equilibria
    assert first.cause == '' and second.cause.startswith('Z_m is outside')


def test_failed_calibration_trusts_only_the_interior(small_data, tmp_path, monkeypatch, caplog):
    def fail(*_, **__):
        raise CalibrationError('data: the calibration failed.', None)

    monkeypatch.setattr(warping_module, 'calibrate_camera', fail)
    checkpoint = load_checkpoint(train_quickly(small_data, tmp_path))
    assert 'the calibration failed. Training on real frames alone' in caplog.text
    card = checkpoint.record.card
    checker = QualityChecker(card, prepare_model(checkpoint).thresholds)
    middle = np.add(card.label_min, card.label_max) / 2
    for values, expected in ((middle, 'good'), (card.label_max, 'out_of_range')):
        assert checker.check_output(np.float32([*values, *[0] * 6, 1])) == expected
    train_quickly(small_data, tmp_path, resume=True)


def test_one_shot_is_validated_on_blocks_of_time(boundary_data, machine_path, tmp_path, caplog):
    data = copy_shots(boundary_data, tmp_path / 'data', 1)
    train, val = (CCDDataset(data, split).frame_index[:, 0] for split in ('train', 'val'))
    labelled = CCDDataset(data, shots=['sim00001']).frame_index[:, 0]
    assert sorted([*train, *val]) == labelled.tolist() and len(train) > 3 * len(val) > 0
    options = {'boundary': None}
    prepared = prepare_model(
        load_checkpoint(train_quickly(data, tmp_path / 'run', options, machine=machine_path))
    )
    assert 'blocks of time' in caplog.text
    assert (len(prepared.training), len(prepared.validation)) == (len(train), len(val))


def test_no_shots_give_a_synthetic_model(machine_path, tmp_path, monkeypatch):
    monkeypatch.setattr(warping_module, '_VALIDATION_SHOTS', 3)
    monkeypatch.setattr(warping_module, '_VALIDATION_FRAMES', 8)
    with pytest.raises(InputError, match='give `camera`'):
        train_quickly(None, tmp_path / 'run', machine=machine_path)
    planned = write_g_file(tmp_path / 'g1.00100', [1.7, 0, 0.5, 1.5, 0.3, 0.3])
    arguments = dict(machine=machine_path, equilibria=[planned], camera='160x90:Mono8')
    checkpoint = load_checkpoint(train_quickly(None, tmp_path / 'run', **arguments))
    card = checkpoint.record.card
    assert (card.coverage, card.synthetic, card.exposure_ms) == ('synthetic', True, None)
    assert prepare_model(checkpoint).walls is None


def test_resuming_recalls_or_refuses_warping(warped_run, tmp_path):
    run = shutil.copytree(warped_run, tmp_path / 'run')
    train_quickly(None, run, epochs=None, resume=True)
    with pytest.raises(InputError, match=r'warping\.shape_count is 400, but .* 300'):
        train_quickly(None, run, {'warping.shape_count': 400}, None, resume=True)


def test_another_machine_in_the_work_directory_is_kept(boundary_data, machine_path, tmp_path):
    machine = read_machine(machine_path)
    write_machine(
        tmp_path / 'machine.json', msgspec.structs.replace(machine, limiter=machine.limiter[1:])
    )
    before = (tmp_path / 'machine.json').read_bytes()
    with pytest.raises(InputError, match='differs from the machine of this run'):
        train_quickly(boundary_data, tmp_path, machine=machine_path)
    assert (tmp_path / 'machine.json').read_bytes() == before


def test_finetuning_keeps_the_predictions_that_it_cannot_improve(
    warped_run, boundary_data, tmp_path, caplog
):
    """The new shots have other label ranges, and a learning rate that ruins the weights."""
    caplog.set_level(logging.INFO, 'mmpst')
    data = tmp_path / 'data'
    for path in sorted(boundary_data.glob('sim0*'))[-3:]:
        shutil.copytree(path, data / path.name)
    shutil.copy(boundary_data / 'wall.csv', data)
    options = {key: value for key, value in QUICK.items() if key.startswith(('warping', 'custom'))}
    options |= {'train_cfg.max_epochs': 1, 'optim_wrapper.optimizer.lr': 100.0}
    result = finetune_model(warped_run, data, tmp_path / 'run', cfg_options=options)
    old, new = (result.scores[f'{age} model, new shots'] for age in ('old', 'new'))
    np.testing.assert_allclose(new.values[:, :6], old.values[:, :6], atol=1e-4)
    assert not result.change.has_camera_moved
    assert 'new model, old shots' in str(result)
