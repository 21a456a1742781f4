import pytest
import torch
from mmpretrain.models.utils import ShiftWindowMSA
from torch.nn import functional

from mmpst.models import GroupNormalisation, PoolformerSwin, RootNormalisation, ShapeHead
from mmpst.models.attention import WindowAttention
from mmpst.models.layers import PoolMixer, fold_batch_norms


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize('shifted', [False, True])
@pytest.mark.parametrize(('size', 'window'), [(15, 5), (8, 4)])
def test_window_attention_matches_mmpretrain(size, window, shifted):
    """Size 15 is partitioned into tiles, and size 8 is one masked tile."""
    attention = WindowAttention(16, 2, size, window, shifted, 'LN')
    reference = ShiftWindowMSA(16, 2, window, shift_size=window // 2 * shifted)
    with torch.no_grad():
        attention.position_bias.normal_()
        reference.w_msa.relative_position_bias_table.copy_(attention.position_bias.T)
        for linear, conv in (
            (reference.w_msa.qkv, attention.qkv.conv),
            (reference.w_msa.proj, attention.proj),
        ):
            linear.weight.copy_(conv.weight.flatten(1))
            linear.bias.copy_(conv.bias)
    x = torch.randn(3, 16, size, size)
    tokens = x.flatten(2).transpose(1, 2)
    expected = tokens + reference(functional.layer_norm(tokens, [16]), (size, size))
    torch.testing.assert_close(
        attention(x).flatten(2).transpose(1, 2), expected, atol=1e-5, rtol=1e-5
    )


@pytest.mark.parametrize(
    ('size', 'shifted', 'token', 'window'),
    [
        (8, False, 6, (5, 8)),
        (8, True, 3, (2, 7)),
        (4, True, 0, (0, 4)),
        (13, True, 12, (12, 13)),
        (13, False, 11, (10, 13)),
    ],
)
def test_token_attends_only_to_its_window(size, shifted, token, window):
    x = torch.randn(1, 16, size, size, requires_grad=True)
    WindowAttention(16, 2, size, 5, shifted, 'LN')(x)[0, 0, token, token].backward()
    expected = torch.zeros(size, size, dtype=torch.bool)
    expected[slice(*window), slice(*window)] = True
    assert torch.equal(x.grad[0].abs().sum(0) > 1e-12, expected)


def test_pool_mixer_matches_poolformer():
    x = torch.randn(2, 8, 6, 6)
    normed = functional.layer_norm(x.permute(0, 2, 3, 1), [8]).permute(0, 3, 1, 2)
    torch.testing.assert_close(
        PoolMixer(8, 'LN')(x), x + functional.avg_pool2d(normed, 3, 1, 1) - normed
    )


def test_poolformer_swin_map_sizes_and_batch_norm_folding():
    backbone, x = PoolformerSwin(), torch.randn(4, 3, 120, 120)
    feature_maps = [tuple(backbone.stages[: n + 1](x).shape[1:3]) for n in range(4)]
    assert feature_maps == [(32, 30), (64, 15), (128, 8), (256, 4)]
    with torch.no_grad():
        for name, parameter in backbone.named_parameters():
            if '.norm.' in name:
                parameter.uniform_(0.5, 1.5)
        (expected,) = backbone.eval()(x)
        fold_batch_norms(backbone)
        torch.testing.assert_close(backbone(x)[0], expected, atol=1e-4, rtol=1e-4)


def test_group_normalisation_uses_one_group_per_frame():
    x = torch.rand(2, 9, 8, 8)
    torch.testing.assert_close(GroupNormalisation()(x), functional.group_norm(x, 3, eps=1e-8))


def test_root_normalisation_ignores_gain_and_black_level():
    x, normalise = torch.rand(2, 3, 8, 8), RootNormalisation()
    torch.testing.assert_close(normalise(0.4 * x + 0.1), normalise(x), atol=2e-3, rtol=0)
    assert normalise(torch.zeros(1, 3, 8, 8)).isfinite().all()


def test_head_concatenates_exposure_to_pooled_features():
    head, feature_maps = ShapeHead(4, hidden=0), torch.randn(2, 4, 3, 3)
    head.uses_exposure = True
    head.exposure_scaling.fit([0.0], [2.0])
    torch.nn.init.normal_(head.from_exposure)
    concatenated = torch.cat([feature_maps.mean(dim=(2, 3)), torch.tensor([[0.0], [0.5]])], dim=1)
    weight = torch.cat([head.from_features.weight, head.from_exposure[:, None]], dim=1)
    expected = functional.linear(concatenated, weight, head.from_features.bias) + 0.5
    torch.testing.assert_close(
        head(feature_maps, torch.tensor([[1.0], [torch.e]])).values, expected
    )
