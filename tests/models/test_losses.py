from math import log, nan

import pytest
import torch

from mmpst.models import DoubtLoss, MinMaxScaling, MultiTaskLoss
from mmpst.models.head import HeadOutputs, build_target_list

ERRORS = torch.tensor([[0.5, -2.0, 1.0, 0.3, -2.0, 0.0], [0.1, 0.0, -3.0, -0.1, 0.4, 0.2]])
LABELS = torch.full((2, 6), 0.25)
FLAT_TOP = torch.tensor([1, 1])
# Each frame's equation 3 at the paper's starting values: c is 1, or 0.5 with alpha 0.2.
REGULARISER = 3 * log(2) + 0.2 * 3 * log(1.25)
FRAME_LOSSES = (
    2.125 / 2 + 0.2 * 2.3 / 0.5 + REGULARISER,
    2.505 / 2 + 0.2 * 0.7 / 0.5 + REGULARISER,
)


def test_equations_1_and_2():
    expected = [[0.125, 1.5, 0.5, 0.3, 2.0, 0.0], [0.005, 0.0, 2.5, 0.1, 0.4, 0.2]]
    losses = MultiTaskLoss().compute_task_losses(LABELS + ERRORS, LABELS)
    torch.testing.assert_close(losses, torch.tensor(expected))
    plain = MultiTaskLoss(learn_weights=False)(LABELS + ERRORS, LABELS, FLAT_TOP)
    assert plain.item() == pytest.approx((4.425 + 3.205) / 2)


def test_equation_3_and_its_gradient():
    loss = MultiTaskLoss()
    value = loss(LABELS + ERRORS, LABELS, FLAT_TOP)
    assert value.item() == pytest.approx(sum(FRAME_LOSSES) / 2)
    value.backward()
    # d/dc = -R / c^3 + 2c / (1 + c^2)
    expected = [-0.065 + 1, 0.2 * (-0.2 / 0.125 + 0.8)]
    assert loss.uncertainty.grad[[0, 3]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize('ramp', [0, 2])
def test_equations_5_and_6(ramp):
    value = MultiTaskLoss()(LABELS + ERRORS, LABELS, torch.tensor([ramp, 1]))
    assert value.item() == pytest.approx((0.8 * FRAME_LOSSES[0] + FRAME_LOSSES[1]) / 2)


def test_min_max_scaling_with_a_constant_label():
    scaling = MinMaxScaling(2)
    scaling.fit([1.5, 7], [2.0, 7])
    assert scaling(torch.tensor([1.625, 7])).tolist() == [0.25, 0]
    assert scaling.inverse(torch.tensor([0.25, 0.9])).tolist() == [1.625, 7]


def test_nan_label_removes_only_its_own_term():
    labels = LABELS.clone()
    labels[0, 1] = nan
    loss = MultiTaskLoss()(LABELS + ERRORS, labels, FLAT_TOP)
    removed_term = 1.5 / 2 + log(2)
    assert loss.item() == pytest.approx((sum(FRAME_LOSSES) - removed_term) / 2)


@pytest.mark.parametrize('size', [1, 64])
def test_extra_target_has_the_weight_of_one_task_at_any_size(size):
    loss = MultiTaskLoss(targets=build_target_list([dict(name='gap', size=size)]))
    errors = torch.cat([ERRORS, torch.full((2, size), 0.5)], dim=1)
    extra_term = 0.2 * (0.5 / 0.5 + log(1.25))
    value = loss(errors, torch.zeros_like(errors), FLAT_TOP)
    assert value.item() == pytest.approx(sum(FRAME_LOSSES) / 2 + extra_term)


def test_doubt_loss_minimum_is_at_the_mean_error_and_the_fault_odds():
    torch.manual_seed(0)
    labels = 0.05 * torch.randn(300, 6)
    labels[100:, 2] = nan
    log_errors, fault_logit = torch.zeros(6, requires_grad=True), torch.zeros(1, requires_grad=True)
    optimiser, loss = torch.optim.Adam([log_errors, fault_logit], 0.1), DoubtLoss()
    for _ in range(400):
        optimiser.zero_grad()
        outputs = torch.zeros(400, 6), log_errors.expand(400, 6), fault_logit.expand(400, 1)
        # 20 mirrored and 100 corrupted frames are faulty, and 280 are not.
        loss(HeadOutputs(*outputs), labels, torch.arange(300) < 20).backward()
        optimiser.step()
    torch.testing.assert_close(log_errors.exp(), labels.abs().nanmean(0), rtol=0.02, atol=0)
    assert fault_logit.exp().item() == pytest.approx(120 / 280, rel=0.02)
