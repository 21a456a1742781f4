import copy
import pickle

import numpy as np
import pytest

from mmpst.plasma.targets import SHAPE_TARGETS, Target, TargetList
from mmpst.realtime import Quality, Shape
from mmpst.realtime.boundary_layout import BoundaryLayout
from mmpst.realtime.graph import OutputLayout
from mmpst.realtime.prediction_csv import build_prediction_header, format_prediction_row

TARGETS = TargetList([*SHAPE_TARGETS, Target('li'), Target('gap', 'm', size=2)])
BOUNDARY_ATTRIBUTES = (
    'boundary', 'boundary_sigma', 'topology', 'x_lower', 'x_upper', 'x_lower_sigma',
    'x_upper_sigma', 'gaps', 'gap_sigmas',
)  # fmt: skip


@pytest.fixture
def shape():
    """Each element of its network output equals its index."""
    return Shape.from_output(np.arange(19), OutputLayout(TARGETS), Quality.GOOD)


def test_shape_with_extra_targets_unpacks_as_eight_values(shape):
    *values, sigma, quality = shape
    assert (values, sigma, quality) == ([0, 1, 2, 3, 4, 5], (9, 10, 11, 12, 13, 14), 'good')
    assert list(shape._asdict()) == [*SHAPE_TARGETS.names, 'sigma', 'quality']
    assert shape == Shape(**shape._asdict()) == Shape._make(shape) == tuple(shape)
    assert hash(shape) == hash(tuple(shape))
    assert repr(shape).startswith('Shape(R=0, Z=1,')


@pytest.mark.parametrize(
    'duplicate',
    [
        lambda shape: shape,
        lambda shape: pickle.loads(pickle.dumps(shape)),
        copy.deepcopy,
        lambda shape: shape._replace(quality=Quality.LATE),
        lambda shape: copy.replace(shape, quality=Quality.LATE),
    ],
)
def test_extra_targets_survive_copying(duplicate, shape):
    result = duplicate(shape)
    assert result.extra_values == dict(li=6, gap=(7, 8))
    assert result.extra_sigmas == dict(li=15, gap=(16, 17))
    assert (*result.value_vector, *result.sigma_vector) == tuple(range(18))


def test_shape_without_extra_targets_has_empty_extras(shape):
    plain = Shape(*shape)
    assert plain.extra_values == plain.extra_sigmas == {}
    assert plain.value_vector == shape[:6]


@pytest.mark.parametrize('name', ['R', 'new_attribute'])
def test_shape_is_immutable(name, shape):
    with pytest.raises(AttributeError):
        setattr(shape, name, 1.0)


def test_csv_row_keeps_digits_of_small_and_large_extra_targets():
    output = np.full(19, 0.5)
    output[6:8] = 1.234567e-9, 3.5e19
    shape = Shape.from_output(output, OutputLayout(TARGETS), Quality.GOOD)
    cells = format_prediction_row(0.1, shape, synthetic=False).split(',')
    row = dict(zip(build_prediction_header(TARGETS), cells, strict=True))
    assert (row['R_m'], row['li'], row['gap_0_m']) == ('0.500000', '1.234567e-09', '3.5e+19')


@pytest.mark.parametrize('name', BOUNDARY_ATTRIBUTES)
def test_boundary_attributes_are_none_without_outlines(name, shape):
    assert getattr(shape, name) is getattr(Shape(*shape), name) is None


@pytest.mark.parametrize(
    ('index', 'topology', 'x_lower', 'x_upper'),
    [
        (0, 'limited', None, None),
        (1, 'lower', (138, 139), None),
        (2, 'upper', None, (140, 141)),
        (3, 'double', (138, 139), (140, 141)),
    ],
)
def test_shape_decodes_boundary(index, topology, x_lower, x_upper, boundary_card):
    """The 148 values are 6 parameters, 128 coordinates, 4 classes, 4 + 5 lengths and 1 extra."""
    output = np.arange(297, dtype=np.float32)
    output[134:138] = np.eye(4)[index]
    layouts = OutputLayout(boundary_card.target_list), BoundaryLayout.from_card(boundary_card)
    original = Shape.from_output(output, layouts[0], Quality.GOOD, layouts[1])
    output[:] = original.boundary[:] = -1  # Neither array is shared with the shape.
    shape = pickle.loads(pickle.dumps(original))._replace(quality=Quality.LATE)

    assert tuple(shape) == (*range(6), tuple(range(148, 154)), 'late')
    np.testing.assert_array_equal(shape.boundary, np.arange(6, 134).reshape(64, 2))
    np.testing.assert_array_equal(shape.boundary_sigma, np.arange(154, 282, 2))
    assert (shape.topology, shape.x_lower, shape.x_upper) == (topology, x_lower, x_upper)
    assert shape.x_lower_sigma == (x_lower and (286, 287))
    assert shape.x_upper_sigma == (x_upper and (288, 289))
    assert shape.gaps == dict(inner=142, outer=143, top=144, bottom=145, strike=146)
    assert shape.gap_sigmas == dict(inner=290, outer=291, top=292, bottom=293, strike=294)
    assert (shape.extra_values, shape.extra_sigmas) == (dict(gap_extra=147), dict(gap_extra=295))
    expected = [*(x_lower or (np.nan,) * 2), *(x_upper or (np.nan,) * 2)]
    np.testing.assert_array_equal(shape.value_vector[138:142], expected)
