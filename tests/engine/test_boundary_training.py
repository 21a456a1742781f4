import shutil

import pytest
import torch

from mmpst.engine.config import list_zoo_configs, load_config
from mmpst.engine.testing import evaluate_model
from mmpst.errors import InputError
from mmpst.models.checkpoint import load_checkpoint
from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.weights import WEIGHTS_DIRECTORY

FROZEN = {'optim_wrapper.optimizer.lr': 0.0}
SHOT_NAMES = [f'sim0000{number}' for number in range(1, 5)]


@pytest.fixture
def shots(boundary_data, tmp_path):
    """Two training shots, one validation shot and one test shot."""
    for name in SHOT_NAMES:
        shutil.copytree(boundary_data / name, tmp_path / 'shots' / name)
    shutil.copy(boundary_data / 'wall.csv', tmp_path / 'shots')
    return tmp_path / 'shots'


@pytest.fixture
def train(train_linear, shots):
    def train_and_load(options=None, config='pst_nano', **arguments):
        return load_checkpoint(train_linear(options, config, data=shots, **arguments))

    return train_and_load


def remove_outlines(shots, names):
    for name in names:
        (shots / name / 'labels.boundaries.npz').unlink()


def test_only_the_recipe_configs_predict_the_boundary():
    names = [name for name in list_zoo_configs() if load_config(name).get('boundary')]
    assert names == ['pst_nano', 'pst_tiny', 'pst_tiny_mast']


def test_trained_model_beats_the_mean_outline(boundary_work_dir):
    result = evaluate_model(boundary_work_dir, config='pst_nano')
    assert result.card.boundary_spec.gap_names == ('inner', 'outer', 'top', 'bottom', 'baffle')
    baseline = result.score.score_constant(result.card.label_mean).to_metrics()
    for name in ('boundary_cm', 'gap_top_cm', 'gap_baffle_cm'):
        assert result.metrics[f'mae/{name}'] < 0.6 * baseline[name]


def test_mixed_labels_without_a_wall_train_the_boundary_and_an_extra_target(train, shots):
    remove_outlines(shots, SHOT_NAMES[:1])
    (shots / 'wall.csv').unlink()
    for path in shots.glob('*/labels.csv'):
        path.write_text(path.read_text().replace('Ip_A', 'coil_A'))
    checkpoint = train({'model.head.extra_targets': [dict(name='coil', unit='A')]})
    names = checkpoint.record.card.target_list.names[6:]
    assert names == ('boundary', 'topology', 'x_lower', 'x_upper', 'coil')
    assert all(parameter.isfinite().all() for parameter in checkpoint.model.parameters())


def test_labels_without_outlines_train_six_outputs_and_refuse_gaps(train, shots):
    remove_outlines(shots, SHOT_NAMES)
    with pytest.raises(InputError, match=r'outlines, which boundary\.gaps needs'):
        train({'boundary.gaps': [dict(name='probe', point=(2.5, 0), direction=(-1, 0))]})
    assert train().record.card.target_list == SHAPE_TARGETS


def test_run_without_the_boundary_resumes_without_it(train):
    assert train({'boundary': None}).record.card.target_list == SHAPE_TARGETS
    assert train(resume=True).record.card.target_list == SHAPE_TARGETS


def test_resuming_refuses_changed_gaps(train):
    gap = dict(name='probe', point=(2.5, 0), direction=(-1, 0))
    card = train({'boundary.gaps': [gap]}).record.card
    assert train({'boundary.gaps': [gap]}, resume=True).record.card == card
    for options in ({'boundary': None}, {'boundary.gaps': [gap | dict(point=(2.6, 0))]}):
        with pytest.raises(InputError, match='cannot resume'):
            train(options, resume=True)


@pytest.mark.parametrize(
    ('gap', 'message'),
    [
        (dict(name='probe', point=(2.5, 0)), 'boundary is invalid.*direction'),
        (dict(name='probe', point=(2.5, 0), direction=(0, 0)), 'direction is'),
        (dict(name='probe', point=(250, 30), direction=(-1, 0)), 'meets the plasma in no'),
    ],
)
def test_invalid_gap_is_refused(train, gap, message):
    with pytest.raises(InputError, match=message):
        train({'boundary.gaps': [gap]})


@pytest.mark.parametrize('name', ['pst_nano', 'pst_tiny'])
def test_init_from_shipped_weights_keeps_the_six_outputs(train, name, caplog):
    head = train(FROZEN, name, init=name).model.head
    assert head.boundary and 'no match' not in caplog.text
    shipped_head = load_checkpoint(WEIGHTS_DIRECTORY / f'{name}.pth').model.head
    torch.testing.assert_close(head.out.state_dict(), shipped_head.out.state_dict())


def test_init_from_a_boundary_model_keeps_the_shared_outputs(train, boundary_work_dir):
    source, head = (
        load_checkpoint(boundary_work_dir),
        train(FROZEN, init=boundary_work_dir).model.head,
    )
    source_head = source.model.head
    source_head.boundary.minor_radius = head.boundary.minor_radius
    hidden = torch.rand(3, 128, generator=torch.manual_seed(0))
    shape = torch.tensor([source.record.card.label_mean[:6]] * 3)
    actual, expected = head.boundary(hidden, shape), source_head.boundary(hidden, shape)
    for actual_values, expected_values in zip(actual, expected, strict=True):
        torch.testing.assert_close(actual_values, expected_values[:, : actual_values.shape[1]])


def test_validation_shots_in_another_directory_use_the_training_wall(train_linear, shots, caplog):
    other = shutil.copytree(shots, shots.with_name('other'))
    (other / 'wall.csv').unlink()
    options = {
        'train_dataloader.dataset.data_root': str(shots),
        'val_dataloader.dataset.data_root': str(other),
    }
    train_linear(options, 'pst_nano', data=None)
    assert 'gap_top_cm' in caplog.text
