import shutil

import pytest
import torch
from msgspec.structs import replace

from mmpst.engine.config import load_config
from mmpst.engine.training import train_model
from mmpst.errors import InputError
from mmpst.models import MGDDistiller
from mmpst.models.checkpoint import build_model, load_checkpoint, read_checkpoint


@pytest.fixture
def distiller(released):
    """Its teacher maps 64x64 pixels to 16 channels of 4x4."""
    torch.manual_seed(0)
    return MGDDistiller('resumable', student_channels=16)


def test_missing_teacher_error_gives_the_training_command(
    small_data, run_cli_expect_error, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    line = run_cli_expect_error('train', 'pst_tiny_mgd', '--data', small_data)
    assert 'mmpst train pst_base --work-dir work_dirs/pst_base' in line


def test_equation_4(distiller):
    for conv, gain in zip((distiller.align, *distiller.generate[::2]), (2, 1, 3), strict=True):
        torch.nn.init.dirac_(conv.weight).data *= gain
        torch.nn.init.zeros_(conv.bias)
    student, mask = torch.tensor([[1.0, -1], [2, 5]]), torch.tensor([[1, 1], [1, 0]])
    # Each channel generates 3 * relu(2 * student * mask) = 6, 0, 12, 0.
    loss = distiller.compute_feature_loss(student.expand(1, 16, 2, 2), torch.ones(1), mask)
    assert loss.item() == 16 * (25 + 1 + 121 + 1)


def test_equation_7_scales_both_losses_to_the_same_magnitude(distiller):
    student, task_loss = torch.randn(2, 16, 4, 4, requires_grad=True), torch.tensor(3.0)
    losses = distiller(torch.rand(2, 3, 64, 64), student, task_loss)
    assert [loss.item() for loss in losses.values()] == pytest.approx([2.7, 0.3])
    losses['loss_distillation'].backward()
    is_masked = student.grad.abs().sum(dim=1) == 0
    assert 0 < is_masked.sum() < 32


def test_teacher_gets_the_newest_frame_at_its_own_size(distiller):
    def build_ramp(size):
        return ((torch.arange(size) + 0.5) / size).expand(1, 3, size, size)

    stack = torch.cat([torch.zeros(1, 6, 80, 80), build_ramp(80)], dim=1)
    torch.testing.assert_close(distiller.convert_inputs(stack), build_ramp(64), atol=3e-3, rtol=0)


def test_incompatible_teacher_error_names_the_cause(distiller):
    card = distiller.teacher_card
    with pytest.raises(InputError, match=r'crop \(0, 0, 160, 90\).*crop \(0, 0, 80, 80\)'):
        distiller.check_compatible(
            replace(card, reduction=replace(card.reduction, crop=(0, 0, 80, 80)))
        )
    with pytest.raises(InputError, match="trained on renamed, one of the student's validation"):
        distiller.check_compatible(
            replace(card, val_shots={'renamed': card.train_shots['sim00003']})
        )


def test_timm_teacher_of_another_input_and_map_size_trains_a_standalone_student(
    small_data, tmp_path
):
    # The teacher has 120 pixels, `linear` and a 4x4 map; the student 80, `area` and 3x3.
    backbone = dict(type='mmpretrain.TIMMBackbone', model_name='test_resnet', features_only=True)
    options = {'model.backbone': dict(_delete_=True, **backbone), 'model.head.in_channels': 96}
    teacher = tmp_path / 'teacher'
    train_model(load_config('resnet18', options), small_data, teacher, epochs=1)
    cfg = load_config(
        'pst_tiny', {'model.distiller': dict(type='MGDDistiller', teacher=str(teacher))}
    )
    best = train_model(cfg, small_data, tmp_path / 'student', epochs=1)
    shutil.rmtree(teacher)
    last = best.with_name('last.pth')
    assert read_checkpoint(last)['state_dict']['distiller.running_ratio'] > 0
    student = build_model(load_config('pst_tiny').model)
    student.load_state_dict(read_checkpoint(best)['state_dict'], strict=True)
    assert load_checkpoint(best).model.distiller is None
    assert load_checkpoint(last, cfg.model).model.distiller is None
