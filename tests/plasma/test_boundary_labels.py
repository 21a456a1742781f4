import numpy as np
import pytest

from mmpst.errors import InputError
from mmpst.plasma.boundary import Boundary, Topology
from mmpst.plasma.boundary_labels import interpolate_boundary_labels
from mmpst.plasma.boundary_targets import BoundarySpec, get_outline, get_presence_mask
from mmpst.plasma.gaps import Gap
from mmpst.plasma.labels import Labels
from mmpst.plasma.targets import TargetList

WALL = ((1.0, -1.0), (3.0, -1.0), (3.0, 1.0), (1.0, 1.0))
DIAGONAL_GAP = Gap('corner', (3, 1), (-2, -2))


def build_circle(radius, centre_r=2.0):
    angle = np.linspace(0, 2 * np.pi, 720, endpoint=False)
    return np.column_stack([centre_r + radius * np.cos(angle), radius * np.sin(angle)])


def test_labels_are_interpolated_between_rows_and_absent_where_unknown():
    x_point = np.array([2, -0.7])
    boundaries = [
        Boundary(build_circle(0.4)),
        Boundary(build_circle(0.6)),
        Boundary(build_circle(0.7), Topology.LOWER, x_point),
        None,
    ]
    labels = Labels(np.arange(4.0), np.ones((4, 6)), np.ones(4), boundaries=boundaries)
    spec = BoundarySpec(WALL, (DIAGONAL_GAP,))
    values = interpolate_boundary_labels(labels, spec, np.array([0.5, 1.5, 2, 2.5, 9]))
    targets = TargetList(spec.targets)
    by_name = {name: values[:, columns] for name, columns in targets.slices.items()}

    radii = np.array([0.5, 0.65, 0.7, np.nan, np.nan])
    distances = np.linalg.norm(get_outline(targets, values) - (2, 0), axis=2)
    np.testing.assert_allclose(distances, np.repeat(radii[:, None], 64, axis=1), atol=1e-4)
    for name in ('inner', 'outer', 'top', 'bottom'):
        np.testing.assert_allclose(by_name[f'gap_{name}'][:, 0], 1 - radii, atol=1e-4)
    np.testing.assert_allclose(by_name['gap_corner'][:, 0], 2**0.5 - radii, atol=1e-4)
    np.testing.assert_array_equal(
        by_name['topology'][:3], [np.eye(4)[0], [np.nan] * 4, np.eye(4)[1]]
    )
    np.testing.assert_array_equal(by_name['x_lower'][1:3], [[np.nan] * 2, x_point])
    assert np.isnan(by_name['x_upper']).all()
    np.testing.assert_array_equal(get_presence_mask(targets, values[2]), np.isfinite(values[2]))


@pytest.mark.parametrize(
    ('point', 'direction', 'expected'),
    [
        ((3, 0), (-5, 0), 0.5),
        ((2.4, 0), (-1, 0), -0.1),
        ((3, 0), (1, 0), np.nan),
        ((3, 0), (0, 1), np.nan),
    ],
)
def test_gap_is_negative_inside_the_plasma_and_absent_if_its_ray_misses(point, direction, expected):
    distance = Gap('probe', point, direction).measure_distance(build_circle(0.5))
    assert distance == pytest.approx(expected, abs=1e-6, nan_ok=True)


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        (('a,b', (1, 0), (1, 0)), 'name'),
        (('Top', (1, 0), (1, 0)), 'default gap'),
        (('probe', (np.nan, 0), (1, 0)), 'point'),
        (('probe', (1, 0), (0, 0)), 'direction'),
    ],
)
def test_invalid_gap_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        Gap(*arguments)
