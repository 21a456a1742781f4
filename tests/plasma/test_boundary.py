import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from mmpst.errors import InputError
from mmpst.plasma.boundary import build_boundary, interpolate_boundary
from mmpst.plasma.flux import FluxMap, find_saddles
from mmpst.plasma.gaps import measure_gaps
from mmpst.plasma.outline import build_outline, measure_shape, resample_outline, validate_outline
from mmpst.plasma.wall import check_wall_contains, clean_wall

SHAPE = np.array([1.7, 0.05, 0.55, 1.7, 0.2, 0.5])
BOX = np.array([(1.0, -1.2), (2.4, -1.2), (2.4, 1.3), (1.0, 1.3)])
POINTEDNESS = dict(limited=1, lower=(1, 1, 2, 2), upper=(2, 2, 1, 1), double=2)
triangularities = st.floats(-0.6, 0.8)
shapes = st.tuples(
    st.just(1.7), st.floats(-0.3, 0.3), st.floats(0.2, 0.6), st.floats(1.2, 2.2),
    triangularities, triangularities,
)  # fmt: skip


def get_tip(shape, sign):
    r, z, a, kappa, delta_u, delta_l = shape
    return r - a * (delta_u if sign > 0 else delta_l), z + sign * kappa * a


def make_cubic_flux(level):
    """psi = x² + y² + 2y³/3 has its axis at y = 0, and a saddle of psi = 1/3 at y = -1."""
    r, z = np.linspace(0.9, 3.1, 41), np.linspace(-1.43, 1.1, 47)
    y = np.linspace(-1, 0.5, 301)
    half_width_squared = level - y**2 - 2 * y**3 / 3
    y, x = y[half_width_squared > 1e-3], np.sqrt(half_width_squared[half_width_squared > 1e-3])
    outline = np.column_stack([2 + np.r_[x, -x[::-1]], np.r_[y, y[::-1]]])
    return FluxMap(r, z, (r[:, None] - 2) ** 2 + z**2 + 2 * z**3 / 3), outline


@pytest.mark.parametrize('sign', [1, -1])
def test_flux_saddle_is_inserted_into_outline(sign):
    flux, outline = make_cubic_flux(1 / 3)
    flux = FluxMap(flux.r, flux.z, sign * flux.psi)
    np.testing.assert_allclose(find_saddles(flux), [(2, -1)], atol=1e-6)
    boundary = build_boundary(outline, flux)
    assert (boundary.topology, boundary.x_upper) == ('lower', None)
    np.testing.assert_allclose(boundary.x_lower, (2, -1), atol=1e-6)
    assert boundary.outline[:, 1].min() == pytest.approx(-1)


def test_saddle_outside_limited_plasma_is_inactive():
    flux, outline = make_cubic_flux(0.3)
    assert build_boundary(outline, flux, [(2, -1)]).topology == 'limited'
    assert build_boundary(outline, None, [(2, -1)]).topology == 'limited'


def test_placeholder_flux_map_is_ignored():
    axis = np.linspace(-2, 3, 5)
    for psi in (np.ones((5, 5)), (axis[:, None] - 1.7) ** 2 + axis**2, np.full((5, 5), np.nan)):
        assert (
            build_boundary(build_outline(SHAPE, 2), FluxMap(axis, axis, psi)).topology == 'double'
        )


@given(shapes, st.sampled_from(list(POINTEDNESS)), st.booleans(), st.integers(0, 191))
def test_corners_give_topology_for_any_start_and_direction(shape, topology, reverse, start):
    # Without flux, a smooth tip whose radius is under 3% of the minor radius reads as a corner.
    assume(topology == 'double' or (1 - np.abs(shape[4:]).max()) ** 2 / shape[3] > 0.03)
    outline = np.roll(build_outline(shape, POINTEDNESS[topology]), start, axis=0)
    boundary = build_boundary(validate_outline(outline[::-1] if reverse else outline, 'outline'))
    assert boundary.topology == topology
    for x_point, sign in ((boundary.x_lower, -1), (boundary.x_upper, 1)):
        assert x_point is None or np.allclose(x_point, get_tip(shape, sign), atol=0.005)


def test_corner_between_two_vertices_is_recovered():
    z = np.linspace(-1, 1, 33)[1:-1]
    outboard, inboard = 1.4 + 0.85 * (1 - z**2), 1.4 - 0.25 * (1 - z**2)
    boundary = build_boundary(np.column_stack([np.r_[outboard, inboard], np.r_[z, z[::-1]]]))
    np.testing.assert_allclose(
        [boundary.x_lower, boundary.x_upper], [(1.4, -1), (1.4, 1)], atol=0.01
    )


def test_listed_x_point_takes_precedence_over_corner():
    listed = np.add(get_tip(SHAPE, -1), (0.01, -0.01))
    outline = build_outline(SHAPE, POINTEDNESS['lower'])
    boundary = build_boundary(outline, None, [listed, (1.5, 1.3), (np.nan, np.nan)])
    assert boundary.topology == 'lower'
    np.testing.assert_array_equal(boundary.x_lower, listed)


@given(shapes, st.sampled_from(list(POINTEDNESS)))
def test_resampling_keeps_shape_and_corners(shape, topology):
    points = resample_outline(build_outline(shape, POINTEDNESS[topology]))
    assert points.shape == (64, 2)
    np.testing.assert_allclose(points[[16, 48]], [get_tip(shape, 1), get_tip(shape, -1)], atol=0.01)
    np.testing.assert_allclose(measure_shape(points)[:4], shape[:4], atol=0.003)


def test_x_point_is_interpolated_only_within_one_topology():
    moved = SHAPE + np.array([0.04, 0.08, 0, 0, 0, 0])
    first, second = (build_boundary(build_outline(s, POINTEDNESS['lower'])) for s in (SHAPE, moved))
    between = interpolate_boundary(first, second, 0.25)
    np.testing.assert_allclose(between.x_lower, np.add(get_tip(SHAPE, -1), (0.01, 0.02)))
    np.testing.assert_allclose(measure_shape(between.outline)[:2], (1.71, 0.07), atol=1e-4)
    double = build_boundary(build_outline(moved, 2))
    between = interpolate_boundary(first, double, 0.25)
    assert (between.topology, between.x_lower, between.x_upper) == (None, None, None)
    assert interpolate_boundary(first, double, 1).topology == 'double'


@pytest.mark.parametrize('padding', [0, np.nan])
def test_padding_and_closing_point_are_removed(padding):
    outline = build_outline(SHAPE)
    padded = np.vstack([outline, outline[:1], np.full((9, 2), padding)])
    assert len(validate_outline(padded, 'g1')) == len(outline)
    assert validate_outline(np.full((9, 2), padding), 'g1') is None


def test_invalid_outline_is_named():
    outline = build_outline(SHAPE, quarter_points=16)
    with_nan = outline.copy()
    with_nan[5] = np.nan
    figure_eight = np.column_stack([1.7 + 0.5 * np.sin(2 * (t := np.arange(64) / 10)), np.cos(t)])
    for points, cause in (
        (with_nan, '1 missing points'),
        (outline[6:-6], 'missing points after'),
        (figure_eight, 'crosses itself'),
        (np.random.default_rng(0).permutation(outline), 'crosses itself'),
    ):
        with pytest.raises(InputError, match=f'^g1: its outline .*{cause}'):
            validate_outline(points, 'g1')


def test_gaps_to_rectangular_wall():
    expected = dict(inner=0.15, outer=0.15, top=1.3 - 0.985, bottom=1.2 - 0.885)
    assert measure_gaps(clean_wall(BOX[::-1], 'w'), build_outline(SHAPE)) == pytest.approx(expected)


def test_invalid_wall_is_named():
    check_wall_contains(BOX, build_outline([1.55, *SHAPE[1:]]), 'wall.csv', 'shot 7')
    with pytest.raises(InputError, match=r'^wall.csv: .* shot 7, which is 10.0 cm outside'):
        check_wall_contains(BOX, build_outline([1.45, *SHAPE[1:]]), 'wall.csv', 'shot 7')
    for points, cause in (
        (100 * BOX, 'metres'),
        (BOX[:2], '2 points'),
        ([*BOX, (0.9, np.nan)], 'lacks R or Z'),
        (BOX[[0, 1, 3, 2]], 'cross'),
    ):
        with pytest.raises(InputError, match=f'^wall.csv: .*{cause}'):
            clean_wall(points, 'wall.csv')
