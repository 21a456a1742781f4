import shutil
import subprocess
import sys
import time

import pytest
import torch
from mmengine.hooks import Hook

from mmpst.engine.training import train_model
from mmpst.errors import InputError
from mmpst.models.checkpoint import load_checkpoint, read_checkpoint
from mmpst.registry import HOOKS


@HOOKS.register_module(force=True)
class InterruptHook(Hook):
    def before_train_iter(self, runner, *_, **__):
        if runner.iter == 5:
            raise KeyboardInterrupt


INTERRUPTED = {'custom_hooks': [dict(type='DataCardHook'), dict(type='InterruptHook')]}


@pytest.mark.parametrize(
    'options',
    [
        {'train_cfg.max_epochs': 4},
        {'train_cfg.max_epochs': 4, 'val_cfg': None},
        {
            'train_cfg.max_epochs': 4,
            'default_hooks.checkpoint': dict(type='CheckpointHook', interval=1),
        },
        {
            'train_cfg': dict(_delete_=True, by_epoch=False, max_iters=8, val_interval=2),
            'train_dataloader.sampler.type': 'InfiniteSampler',
        },
    ],
    ids=['epochs', 'no_validation', 'stock_hook', 'iterations'],
)
def test_resumed_run_reaches_the_weights_of_an_uninterrupted_one(
    options, train_linear, shared_run, tmp_path
):
    options = options | {'init_lr_mult': 0.5}
    arguments = dict(epochs=None, init=shared_run)
    expected = train_linear(options, work_dir=tmp_path / 'whole', **arguments)
    with pytest.raises(KeyboardInterrupt):
        train_linear(options | INTERRUPTED, **arguments)
    actual = train_linear(options, data=None, epochs=None, resume=True)
    states = [read_checkpoint(path)['state_dict'] for path in (actual, expected)]
    torch.testing.assert_close(*states)
    card = load_checkpoint(actual).record.card
    assert card.inherited_shots
    assert card == load_checkpoint(expected).record.card


@pytest.mark.parametrize(
    ('arguments', 'cause'),
    [
        (['--epochs', 5], 'the number of epochs is 5, but the run began with 2'),
        (['--init', 'pst_nano'], "--init is 'pst_nano', but the run began with None"),
        ('train_cfg.max_epochs=5', 'the number of epochs is 5'),
        ('optim_wrapper.optimizer.lr=1e-7', 'lr is 1e-07, but the run began with 0.0013'),
        ('optim_wrapper.accumulative_counts=2', 'accumulative_counts is 2'),
        ('param_scheduler.0.end=10', 'param_scheduler.0.end is 10'),
        ('randomness.seed=1', 'randomness.seed is 1'),
        ('train_dataloader.batch_size=8', 'batch_size is 8'),
        ('train_dataloader.dataset.ramp_s=0.01', "the data's ramp_s is 0.01"),
        ('train_dataloader.dataset.pipeline.0.to_float32=True', 'to_float32 is True'),
        ('val_dataloader.dataset.split=test', "val_shots is 'sim00006'"),
        ('model.head.loss.ramp_weight=1', 'ramp_weight is 1'),
        ('load_from=other.pth', "load_from is 'other.pth'"),
    ],
)
def test_changed_setting_is_refused(arguments, cause, run, run_cli_expect_error):
    if isinstance(arguments, str):
        arguments = ['--cfg-options', arguments]
    paths = [run / name for name in ('best.pth', 'last.pth', 'linear.py', 'split.json')]
    expected = [path.read_bytes() for path in paths]
    assert cause in run_cli_expect_error(
        'train', 'linear', '--work-dir', run, '--resume', *arguments
    )
    assert [path.read_bytes() for path in paths] == expected


def test_changed_data_is_refused_and_moved_data_is_accepted(run, writable_data):
    assert train_model('linear', writable_data, run, resume=True) == run / 'best.pth'
    (writable_data / 'camera.json').write_text('{"crop": [0, 0, 80, 80]}')
    with pytest.raises(InputError, match=r"the data's reduction is .*crop=\(0, 0, 80, 80\)"):
        train_model('linear', writable_data, run, resume=True)


def test_edited_config_is_compared_and_not_overridden(run):
    path = run / 'linear.py'
    path.write_text(path.read_text().replace('max_epochs=2', 'max_epochs=9'))
    with pytest.raises(InputError, match='the number of epochs is 9'):
        train_model(path, work_dir=run, resume=True)


def test_changed_hook_and_validation_interval_are_applied(train_linear, caplog):
    with pytest.raises(KeyboardInterrupt):
        train_linear(INTERRUPTED, epochs=5)
    options = {'default_hooks.checkpoint.interval': 4, 'train_cfg.val_interval': 4}
    best = train_linear(options, data=None, epochs=None, resume=True)
    assert (best.parent / 'epoch_4.pth').exists()
    assert 'Epoch 4/5' in caplog.text
    assert 'Epoch 3/5' not in caplog.text


def test_version_1_run_refuses_another_rate_and_resumes_with_the_zoo_config(
    checkout, tmp_path, monkeypatch
):
    for name in ('resumable', 'shots'):
        shutil.copytree(checkout / 'tests/data/released/ba873a0' / name, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    options = {
        'model.backbone': dict(depths=(0, 1, 0, 0), widths=(8, 8, 16, 16)),
        'model.head': dict(hidden=16, in_channels=16),
        'train_dataloader.batch_size': 16,
        'custom_hooks': [dict(type='DataCardHook')],
    }
    arguments = dict(config='pst_nano', data='shots', work_dir='resumable', resume=True)
    with pytest.raises(InputError, match=r'lr is 1e-07, but the run began with 0\.002'):
        train_model(**arguments, cfg_options=options | {'optim_wrapper.optimizer.lr': 1e-7})
    train_model(**arguments, cfg_options=options)
    assert load_checkpoint('resumable/last.pth').record.completed_epochs == 22


def test_resume_needs_no_pretrained_weights_and_keeps_their_shots(train_linear, run):
    init_cfg = dict(type='Pretrained', checkpoint=str(run / 'best.pth'), prefix='head')
    options = {'model.head.init_cfg': init_cfg}
    with pytest.raises(KeyboardInterrupt):
        train_linear(options | INTERRUPTED, epochs=3)
    shutil.rmtree(run)
    for _ in range(2):
        best = train_linear(options, epochs=None, resume=True)
    assert len(load_checkpoint(best.parent / 'last.pth').record.card.inherited_shots) == 5


def test_resume_simulates_the_same_data_after_the_cache_is_deleted(
    train_linear, tmp_path, monkeypatch
):
    monkeypatch.setenv('MMPST_CACHE', str(tmp_path / 'cache'))
    camera = dict(width=48, height=32, pixel_format='Mono8')
    simulate = dict(shots=3, frames=4, camera=camera)
    options = {'train_dataloader.dataset': dict(simulator_version=1, simulate=simulate)}
    with pytest.raises(KeyboardInterrupt):
        train_linear(options | INTERRUPTED, data=None, epochs=6)
    shutil.rmtree(tmp_path / 'cache')
    best = train_linear(data=None, epochs=None, resume=True)
    record = load_checkpoint(best.parent / 'last.pth').record
    assert (record.completed_epochs, record.card.simulator_version) == (6, 1)


def test_killed_process_resumes_to_the_weights_of_an_uninterrupted_run(small_data, cli, tmp_path):
    arguments = ['train', 'linear', '--data', str(small_data), '--epochs', '10', '--work-dir']
    killed, uninterrupted = tmp_path / 'killed', tmp_path / 'uninterrupted'
    with subprocess.Popen([sys.executable, '-m', 'mmpst', *arguments, killed]) as process:
        while not (killed / 'last.pth').exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert read_checkpoint(killed / 'last.pth')['meta']['epoch'] < 10
    cli('train', 'linear', '--work-dir', killed, '--resume')
    cli(*arguments, uninterrupted)
    actual, expected = (read_checkpoint(path / 'last.pth') for path in (killed, uninterrupted))
    assert actual['meta']['epoch'] == 10
    torch.testing.assert_close(actual['state_dict'], expected['state_dict'])
    assert not list(killed.glob('.partial-*'))
