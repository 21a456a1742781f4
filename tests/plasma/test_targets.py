import numpy as np
import pytest

from mmpst.errors import InputError
from mmpst.plasma.outline import build_outline, measure_shape
from mmpst.plasma.targets import SHAPE_TARGETS, Target, TargetList


def test_flip_rule_matches_mirrored_outline():
    shape = np.array([1.7, 0.05, 0.55, 1.7, 0.2, 0.5])
    flipped = shape[SHAPE_TARGETS.flip_indices] * SHAPE_TARGETS.flip_signs
    np.testing.assert_allclose(flipped, measure_shape(build_outline(shape) * [1, -1]))


def test_layout_of_vector_target():
    targets = TargetList([*SHAPE_TARGETS, Target('gap', 'm', size=2), Target('beta_p')])
    assert (targets.size, targets.slices['gap']) == (9, slice(6, 8))
    assert targets.columns[6:] == ('gap_0_m', 'gap_1_m', 'beta_p')
    assert targets.display_names[6:] == ('gap_0_cm', 'gap_1_cm', 'beta_p')
    assert targets.display_scale[6:].tolist() == [100, 100, 1]


@pytest.mark.parametrize(
    ('settings', 'cause'),
    [
        (dict(name='=cmd'), 'name'),
        (dict(name='R_sigma'), 'reserved'),
        (dict(name='KAPPA'), 'repeat'),
        (dict(name='li', size=0), 'size'),
        (dict(name='li', flip_sign=2), 'flip_sign'),
        (dict(name='li', flip_source='R'), 'flip_source'),
        (dict(name='li', valid_range=(2, 1)), 'valid_range'),
    ],
)
def test_invalid_target_is_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        TargetList([*SHAPE_TARGETS, Target(**settings)])
