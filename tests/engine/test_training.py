import json
import shutil
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from mmengine.config import Config
from mmengine.runner import Runner

from mmpst.cli import main
from mmpst.deploy.preparation import prepare_model
from mmpst.engine.config import load_config
from mmpst.engine.hooks import TrainingDivergedError
from mmpst.engine.testing import evaluate_model
from mmpst.engine.training import train_model
from mmpst.errors import InputError
from mmpst.models.checkpoint import load_checkpoint, read_checkpoint

ITERATION_BASED = {
    'train_cfg': dict(_delete_=True, type='IterBasedTrainLoop', max_iters=5, val_interval=2),
    'train_dataloader.sampler.type': 'InfiniteSampler',
}


def list_checkpoint_names(directory):
    return {path.name for path in directory.glob('*.pth')}


def test_default_data_is_simulated_again_after_the_cache_is_deleted(
    cli, caplog, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('MMPST_CACHE', str(tmp_path / 'cache'))
    settings = 'shots=3 frames=6 camera.width=48 camera.height=32 camera.pixel_format=Mono8'
    options = [f'train_dataloader.dataset.simulate.{item}' for item in settings.split()]
    cli('train', 'linear', '--epochs', 1, '--cfg-options', *options)
    assert 'SYNTHETIC data' in caplog.text
    record = load_checkpoint('work_dirs/linear').record
    assert (record.card.synthetic, record.model_name, record.completed_epochs) == (
        True,
        'linear',
        1,
    )
    assert record.card.simulator_version == record.simulate['simulator_version'] == 2
    expected = cli('test', 'work_dirs/linear')
    assert 'of 1 unseen SYNTHETIC shots' in expected

    shutil.rmtree('cache')
    assert cli('test', 'work_dirs/linear') == expected
    shutil.rmtree('cache')
    prepare_model(load_checkpoint('work_dirs/linear'))  # The step of export that reads shots.
    assert len(list(Path('cache').glob('synthetic/*/sim*/'))) == 3


@pytest.mark.parametrize(
    ('arguments', 'cause'),
    [
        (['pst_huge'], 'no zoo model'),
        (['deploy/openvino'], 'has no model'),
        (['linear', '--data', 'nowhere'], 'no such data'),
        (['linear', '--epochs', '0'], '--epochs is 0'),
        (['linear', '--init', 'nowhere'], 'nowhere: is neither a checkpoint'),
        (['linear', '--launcher', 'slurm'], 'SLURM_PROCID is not set'),
        ('oops', 'key=value'),
        ('model.backbone.type=Nothing', 'Nothing'),
        ('model.head.in_channels=7', 'do not fit'),
        ('val_dataloader.dataset.reduce=area', 'method area, but the training shots with linear'),
        ('train_dataloader.dataset.size=big', 'got str - at size'),
        ('train_dataloader.dataset.sise=64', "'sise'"),
        ('optim_wrapper.optimizer.lr=fast', 'give a number'),
        ('optim_wrapper.optimizer.betaz=1', 'betaz'),
        ('param_scheduler.0.type=Nothing', 'Nothing'),
        ('default_hooks.checkpoint.intervall=1', 'unknown setting intervall'),
    ],
)
def test_invalid_input_gives_one_line(arguments, cause, small_data, run_cli_expect_error, tmp_path):
    if isinstance(arguments, str):
        arguments = ['linear', '--cfg-options', arguments]
    options = ['--data', small_data, '--work-dir', tmp_path, '--skip-checks']
    assert cause in run_cli_expect_error('train', *options, *arguments)
    assert not list_checkpoint_names(tmp_path)


def test_internal_error_is_not_blamed_on_the_config(train_linear, monkeypatch):
    # The dataset then raises KeyError inside mmpst.
    monkeypatch.setattr('mmpst.datasets.ccd.read_split', lambda _: dict(train=['sim00001']))
    monkeypatch.setattr('mmpst.datasets.ccd.read_shots', lambda *_: {})
    with pytest.raises(KeyError):
        train_linear()


def test_interrupt_names_resume(monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr('mmpst.engine.training.train_model', interrupt)
    assert main(['train', 'linear']) == 130
    assert 'add --resume' in capsys.readouterr().err


def test_users_config_in_the_work_directory_is_kept(train_linear, tmp_path):
    text = "_base_ = 'mmpst::linear.py'  # A comment\n"
    for name, config in (('mine.py', tmp_path / 'a/mine.py'), ('linear.py', 'linear')):
        directory = tmp_path / ('b' if config == 'linear' else 'a')
        directory.mkdir()
        (directory / name).write_text(text)
        train_linear(config=config, work_dir=directory)
        assert (directory / name).read_text() == text


def test_users_split_in_the_work_directory_is_refused(train_linear, tmp_path):
    text = '{"train": ["sim00002"], "val": ["sim00001"]}'
    (tmp_path / 'split.json').write_text(text)
    with pytest.raises(InputError, match='differs from the split of this run'):
        train_linear(work_dir=tmp_path)
    assert (tmp_path / 'split.json').read_text() == text
    assert not list_checkpoint_names(tmp_path)


def test_nothing_is_written_to_a_locked_work_directory(train_linear, tmp_path):
    with FileLock(tmp_path / '.rank0.lock'):
        with pytest.raises(InputError, match='another training is running'):
            train_linear(work_dir=tmp_path)
        assert [path.name for path in tmp_path.iterdir()] == ['.rank0.lock']


def test_trained_model_is_never_replaced(run, small_data, run_cli_expect_error):
    expected = (run / 'best.pth').read_bytes()
    arguments = ['train', 'linear', '--data', small_data, '--work-dir', run]
    assert 'pass --resume' in run_cli_expect_error(*arguments)
    (run / 'last.pth').unlink()
    assert f'with --init {run}' in run_cli_expect_error(*arguments, '--resume')
    assert (run / 'best.pth').read_bytes() == expected


def test_work_directory_records_the_split_and_the_config(shared_run, small_data):
    assert json.loads((shared_run / 'split.json').read_text())['test'] == ['sim00006']
    saved = load_config(shared_run / 'linear.py')
    assert saved.train_dataloader.dataset.data_root == str(small_data)
    assert saved.train_cfg.max_epochs == 2


def test_validation_on_a_training_shot_is_reported(train_linear, caplog):
    train_linear({'val_dataloader.dataset.shots': ['sim00002', 'sim00005']})
    assert 'sim00002 is also a training shot' in caplog.text
    assert 'sim00005' not in caplog.text


def test_frame_budget_sets_the_epochs(train_linear):
    # The training shots have about 46 labelled frames.
    options = {'train_cfg': dict(_delete_=True, type='FrameBudgetLoop', frames=140)}
    assert load_checkpoint(train_linear(options, epochs=None)).record.epochs == 3


def test_iteration_based_loop(train_linear, caplog):
    hooks = [dict(type=name) for name in ('DataCardHook', 'ProgressHook', 'FiguresHook')]
    options = ITERATION_BASED | {'default_hooks.checkpoint.interval': 3, 'custom_hooks': hooks}
    best = train_linear(options, epochs=None)
    assert 'Iteration 4/5' in caplog.text
    assert list_checkpoint_names(best.parent) == {
        'best.pth',
        'last.pth',
        'iter_3.pth',
        'iter_5.pth',
    }
    assert read_checkpoint(best.parent / 'last.pth')['meta']['iter'] == 5
    assert len(list(best.parent.glob('*/vis_data/vis_image/*_5.png'))) == 2
    with pytest.raises(InputError, match=r'set train_cfg\.max_iters'):
        train_linear(options, work_dir=best.parent / 'other')


@pytest.mark.parametrize(
    ('options', 'epochs', 'iterations'), [({}, 2, 4), (ITERATION_BASED, None, 5)]
)
def test_training_without_validation(options, epochs, iterations, train_linear, caplog):
    best = train_linear(options | {'val_cfg': None}, epochs=epochs)
    assert 'no validation' in caplog.text
    for path in (best, best.parent / 'last.pth'):
        assert read_checkpoint(path)['meta']['iter'] == iterations
    # Export calibrates on these, so they never count as unseen.
    assert list(load_checkpoint(best).record.card.val_shots) == ['sim00005']


@pytest.mark.parametrize('options', [{}, {'val_cfg': None}])
def test_diverged_run_saves_nothing(options, train_linear, tmp_path):
    with pytest.raises(TrainingDivergedError):
        train_linear(options | {'optim_wrapper.optimizer.lr': 1e38})
    assert not list_checkpoint_names(tmp_path / 'new')


def test_checkpoint_interval_adds_numbered_files(train_linear):
    best = train_linear({'default_hooks.checkpoint': dict(interval=1, max_keep_ckpts=2)}, epochs=3)
    expected = {'best.pth', 'last.pth', 'epoch_2.pth', 'epoch_3.pth'}
    assert list_checkpoint_names(best.parent) == expected


@pytest.mark.parametrize(
    ('settings', 'expected_name'),
    [
        ({}, 'epoch_1.pth'),
        (dict(save_best='mae/relative', rule='less'), 'best_mae_relative_epoch_1.pth'),
    ],
)
def test_stock_checkpoint_hook(settings, expected_name, train_linear):
    options = {'default_hooks.checkpoint': dict(type='CheckpointHook', interval=1, **settings)}
    path = train_linear(options)
    assert path.name == expected_name
    assert load_checkpoint(path).record.completed_epochs == 1
    assert train_linear(options, resume=True) == path


def test_stock_runner_trains_and_tests_a_zoo_config(checkout, small_data, tmp_path):
    cfg = Config.fromfile(checkout / 'configs/linear.py')
    cfg.merge_from_dict({'train_cfg.max_epochs': 1, 'custom_hooks': [dict(type='DataCardHook')]})
    cfg.train_dataloader.dataset.update(data_root=str(small_data), ramp_s=0.05)
    cfg.update(work_dir=str(tmp_path), experiment_name='stock_runner')
    runner = Runner.from_cfg(cfg)
    runner.train()
    assert runner.test() == pytest.approx(evaluate_model(tmp_path).metrics)
    assert runner.val_dataloader.dataset.ramp_s == 0.05


def test_settings_may_be_repeated_on_all_three_datasets(train_linear):
    options = {f'{split}_dataloader.dataset.stack': 2 for split in ('train', 'val', 'test')}
    best = train_linear(options | {'model.head.in_channels': 6})
    assert load_checkpoint(best).record.card.reduction.input_shape == (6, 120, 120)


def test_config_object_is_not_modified(small_data, tmp_path):
    cfg = load_config('linear', {'custom_hooks': [dict(type='DataCardHook')]})
    expected = cfg.to_dict()
    train_model(cfg, small_data, tmp_path, epochs=1)
    assert cfg.to_dict() == expected


def test_custom_keys_freeze_parameters(train_linear, shared_run):
    options = {'optim_wrapper.paramwise_cfg.custom_keys': {'from_features.weight': dict(lr_mult=0)}}
    before = load_checkpoint(shared_run).model.head.from_features
    after = load_checkpoint(train_linear(options, init=shared_run)).model.head.from_features
    assert torch.equal(after.weight, before.weight)
    assert not torch.equal(after.bias, before.bias)


def test_tensorboard_receives_errors_and_figures(small_data, cli, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    options = ['--data', small_data, '--work-dir', tmp_path, '--epochs', 1]
    cli('train', 'linear', *options, '--tensorboard')
    tags = EventAccumulator(str(next(tmp_path.glob('*/vis_data')))).Reload().Tags()
    assert 'mae/R_cm' in tags['scalars']
    assert set(tags['images']) == {'boundaries', 'traces'}
