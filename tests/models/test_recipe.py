import numpy as np
import pytest
import torch

from mmpst.engine import MuonAdamW
from mmpst.models import RandomCameraChange, RandomFault

ONLY_SHIFT = dict(zoom=0, blur_prob=0, shading=0, spot_prob=0, tint=0, gain=1, offset=0)


def test_shift_is_a_fraction_of_the_longer_side_on_both_axes():
    torch.manual_seed(0)
    pixel = torch.arange(64.0)
    profile = torch.exp(-(((pixel - 32) / 3) ** 2))
    frames = profile.outer(profile).expand(400, 3, 64, 64) / 2
    shifted = RandomCameraChange(shift=0.03, **ONLY_SHIFT)(frames, torch.tensor([2.0, 1.0]))[:, 0]
    vertical, horizontal = (shifted.sum(axis) @ pixel / shifted.sum((1, 2)) - 32 for axis in (2, 1))
    np.testing.assert_allclose(
        [vertical.abs().max(), horizontal.abs().max()], [3.84, 1.92], rtol=0.03
    )
    np.testing.assert_allclose(shifted.sum((1, 2)), frames[:, 0].sum((1, 2)), rtol=1e-3)


@pytest.mark.parametrize('channels', [3, 9])
def test_every_corrupted_monochrome_frame_differs_from_its_source(channels):
    torch.manual_seed(0)
    grey = torch.rand(1, 1, 32, 32).expand(200, channels, 32, 32)
    corrupted = RandomFault(fraction=1)(grey, torch.ones(2))
    assert 150 < len(corrupted) < 200 and corrupted.isfinite().all()
    assert (corrupted - grey[0]).abs().mean((1, 2, 3)).min() > 0.005


def test_muon_matches_torch():
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.randn(16, 4, 3, 3))
    reference, initial = (
        torch.nn.Parameter(weight.detach().flatten(1).clone()),
        weight.detach().clone(),
    )
    settings = dict(lr=0.01, weight_decay=0.1)
    optimisers = (
        MuonAdamW([dict(params=[weight], orthogonal=True)], **settings),
        torch.optim.Muon([reference], adjust_lr_fn='match_rms_adamw', **settings),
    )
    for _ in range(3):
        reference.grad = torch.randn(16, 36)
        weight.grad = reference.grad.view_as(weight).clone()
        for optimiser in optimisers:
            optimiser.step()
    assert (weight.flatten(1) - reference).norm() < 0.05 * (weight - initial).norm()
