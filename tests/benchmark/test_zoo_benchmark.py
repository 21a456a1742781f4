import json
import math
import shutil

import msgspec
import numpy as np
import pytest
import yaml

from mmpst.benchmark.protocol import select_learning_rate
from mmpst.benchmark.reference import REFERENCE, REFERENCE_SHA256
from mmpst.benchmark.zoo import run_zoo
from mmpst.benchmark.zoo_metrics import (
    PUBLISHED_DIRECTORY,
    TrainingProtocol,
    Trial,
    read_metrics,
    write_metrics,
)
from mmpst.benchmark.zoo_models import ZooModel, load_zoo_models
from mmpst.benchmark.zoo_pages import INDEX_PATH, PAGE_PATH, check_page_outputs
from mmpst.engine.testing import evaluate_model
from mmpst.errors import InputError
from mmpst.shots.folder import read_shot
from mmpst.simulation.legacy.campaign import simulate_campaign

# The pixel mean, pixel standard deviation and label mean of the first two frozen shots.
FROZEN_SUMMARY = [[22.665641, 24.954408, 0.614131], [41.518211, 34.417803, 0.715956]]


@pytest.fixture(scope='module')
def zoo_models():
    return load_zoo_models()


def write_config(path, text='', base='linear'):
    path.write_text(f"_base_ = 'mmpst::{base}.py'\n{text}\n")
    return path


def test_user_config_is_trained_once_and_only_with_unchanged_settings(small_data, tmp_path):
    config, root = write_config(tmp_path / 'mine.py'), tmp_path / 'zoo'
    protocol = TrainingProtocol(epochs=2, rates=(1e-6, 1e-3))
    results = run_zoo(root, [config], small_data, protocol)
    # The published baselines are of other shots.
    (metrics,) = results.values()
    assert [trial.rate for trial in metrics.trials] == [1e-6, 1e-3]
    # 30 x 30 x 3 pixels to six outputs; then biases, exposure weights and uncertainties.
    assert (metrics.macs, metrics.parameters) == (2700 * 6, 2700 * 6 + 18)
    assert metrics.perturbed_mae['shifted'] != metrics.mae.round(6).tolist()
    expected = evaluate_model(root / 'mine', small_data).metrics
    assert 100 * metrics.mae[0] == pytest.approx(expected['mae/R_cm'], rel=0.01)

    (root / 'mine/best.pth').unlink()
    assert run_zoo(root, [config], small_data, protocol) == {'mine': metrics}
    with pytest.raises(InputError, match='another schedule'):
        run_zoo(root, [config, 'unet'], small_data, TrainingProtocol(epochs=3))
    write_config(config, 'model = dict(head=dict(hidden=8))')
    with pytest.raises(InputError, match='not measured with the current config'):
        run_zoo(root, [config], small_data, protocol)
    (root / 'mine/metrics.json').unlink()
    with pytest.raises(InputError, match='was trained with another config'):
        run_zoo(root, [config], small_data, protocol)


def test_user_config_is_listed_beside_the_published_baselines(zoo_models, cli, tmp_path):
    config = write_config(tmp_path / 'mine.py')
    write_metrics(tmp_path / 'zoo/mine', read_metrics(PUBLISHED_DIRECTORY / 'linear'))
    options = ['--work-dir', tmp_path / 'zoo', '--out', tmp_path, '--json', tmp_path / 'zoo.json']
    page = cli('benchmark', 'zoo', '--models', config, *options)
    assert all(f'| `{name}` ' in page for name in ('mine', *zoo_models))
    assert 'mine' not in (tmp_path / INDEX_PATH).read_text()
    assert json.loads((tmp_path / 'zoo.json').read_text())['mine']['macs'] == 2700 * 6


def test_user_config_cannot_take_a_zoo_name(tmp_path):
    with pytest.raises(InputError, match='has the name of a zoo model'):
        ZooModel.from_source(write_config(tmp_path / 'unet.py'))


@pytest.mark.parametrize(
    ('base', 'text', 'is_equivalent'),
    [
        ('linear', '# A comment.\nmodel = dict(head=dict(hidden=0))', True),
        ('linear', 'optim_wrapper = dict(optimizer=dict(lr=1.0))', True),
        ('linear', 'optim_wrapper = dict(optimizer=dict(weight_decay=1.0))', False),
        ('linear', 'train_dataloader = dict(dataset=dict(size=60))', False),
        ('pst_nano', '', True),
        ('pst_nano', 'optim_wrapper = dict(optimizer=dict(lr=1.0))', False),
    ],
)
def test_config_hash_follows_effective_settings(base, text, is_equivalent, zoo_models, tmp_path):
    model = ZooModel.from_source(write_config(tmp_path / 'mine.py', text, base))
    assert (model.compute_config_hash() == zoo_models[base].compute_config_hash()) == is_equivalent


def test_each_config_has_the_settings_of_its_published_row(zoo_models):
    for name, model in zoo_models.items():
        metrics, train_cfg = read_metrics(PUBLISHED_DIRECTORY / name), model.cfg.train_cfg
        if model.has_frame_budget:
            # The 212 training shots have as many labelled frames per shot as the test shots.
            epochs = math.ceil(train_cfg.frames / (212 * np.mean(metrics.shot_frames)))
            assert metrics.epochs == pytest.approx(epochs, abs=1), name
        else:
            assert metrics.epochs == train_cfg.max_epochs, name
        assert metrics.rate == model.cfg.optim_wrapper.optimizer.lr, name
        assert metrics.data_sha256 == REFERENCE_SHA256, name
        assert metrics.config_hash == model.compute_config_hash(), name


def test_published_pages_match_the_published_metrics(zoo_models, checkout, cli, tmp_path):
    check_page_outputs(checkout)
    root = shutil.copytree(
        PUBLISHED_DIRECTORY, tmp_path / 'zoo', ignore=shutil.ignore_patterns('*.pth', 'bundle')
    )
    cli('benchmark', 'zoo', '--work-dir', root, '--out', tmp_path)
    for path in (PAGE_PATH, INDEX_PATH):
        assert (tmp_path / path).read_text() == (checkout / path).read_text()
    entries = yaml.safe_load((tmp_path / INDEX_PATH).read_text())['Models']
    assert {entry['Name'] for entry in entries if entry['Results']} == set(zoo_models)
    weights = {checkout / entry['Weights'] for entry in entries if not entry['Results']}
    assert weights == set(checkout.glob('mmpst/weights/*.pth'))


@pytest.mark.parametrize('name', [INDEX_PATH, PAGE_PATH, 'docs/figure_9.png', 'docs/figure_10.png'])
def test_pages_do_not_replace_user_files(name, run_cli_expect_error, tmp_path):
    path = tmp_path / name
    path.parent.mkdir(exist_ok=True)
    path.write_text('My notes. Generated by `mmpst benchmark zoo` is what its page says.')
    message = run_cli_expect_error('benchmark', 'zoo', '--out', tmp_path)
    assert message.startswith(f'error: {path}: ')
    assert [path] == [child for child in tmp_path.rglob('*') if child.is_file()]


@pytest.mark.parametrize('name', ['last.pth', 'metrics.json', 'zoo_run.json', 'lr_0.004/notes.txt'])
def test_work_directory_with_user_files_is_refused(name, small_data, tmp_path):
    path = tmp_path / 'linear' / name
    path.parent.mkdir(parents=True)
    path.write_text('{"accuracy": 1}')
    with pytest.raises(InputError, match='linear'):
        run_zoo(tmp_path, ['linear'], small_data)
    assert [path] == [child for child in tmp_path.rglob('*') if child.is_file()]
    assert path.read_text() == '{"accuracy": 1}'


def test_simulator_reproduces_the_frozen_shots(tmp_path):
    """Compares statistics, which also hold on a CPU that rounds a few pixels differently."""
    simulate_campaign(tmp_path / 'data', msgspec.structs.replace(REFERENCE, shots=2))
    summary = []
    for name in ('sim00001', 'sim00002'):
        shot = read_shot(tmp_path / 'data' / name)
        frames = np.array(list(shot.frames()))
        summary.append([frames.mean(), frames.std(), np.nanmean(shot.get_frame_labels())])
    np.testing.assert_allclose(summary, FROZEN_SUMMARY, rtol=1e-5)


@pytest.mark.parametrize(
    ('errors', 'expected_rate'),
    [((0.6, 0.54, 0.5), 2), ((0.6, 0.56, 0.5), 3), ((0.6, None, None), 1)],
)
def test_search_selects_the_lowest_rate_within_ten_percent_of_the_best(errors, expected_rate):
    trials = [Trial(rate, error, 0) for rate, error in enumerate(errors, 1)]
    assert select_learning_rate(trials) == expected_rate
