import numpy as np
import pytest
import scipy.stats
import shapely

from mmpst.formats import read_wall
from mmpst.plasma.outline import measure_shape, validate_outline
from mmpst.simulation.chamber import Chamber
from mmpst.simulation.discharge import Discharge, PlasmaRange
from mmpst.simulation.vessel import Vessel

FULL_RANGE = PlasmaRange(-0.6, 0.4, 1.0, 1.2, 0.3)
HIGH_TRIANGULARITY = Vessel(max_triangularity=0.8)


def draw_discharges(count, vessel=Vessel(), plasma_range=PlasmaRange(), chamber=None):  # noqa: B008
    chamber = chamber or Chamber.from_vessel(vessel)
    generators = map(np.random.default_rng, range(count))
    return [Discharge(chamber, vessel, plasma_range, rng) for rng in generators]


def compute_boundaries(discharge, time_s):
    return [equilibrium.boundary for equilibrium in discharge.compute_equilibria(time_s)]


def measure_shapes(boundaries):
    return np.array([measure_shape(boundary.outline) for boundary in boundaries])


def check_wall_contact(discharges, wall, tolerance_m):
    polygon = shapely.Polygon(wall)
    for discharge in discharges:
        for boundary in compute_boundaries(discharge, np.linspace(0, discharge.duration_s, 20)):
            assert validate_outline(boundary.outline, 'outline') is not None
            points = shapely.multipoints(boundary.outline)
            assert polygon.buffer(tolerance_m).contains(points)
            if boundary.topology == 'limited':
                assert polygon.exterior.distance(points) < tolerance_m


@pytest.mark.parametrize(
    'vessel', [HIGH_TRIANGULARITY, Vessel(0.75, 0.6, 2.6, 0.8), Vessel(6, 0.6)]
)
def test_plasma_stays_inside_wall_and_touches_it_while_limited(vessel):
    check_wall_contact(draw_discharges(12, vessel, FULL_RANGE), vessel.build_wall(), 0.001)


@pytest.mark.parametrize('name', ['MAST', 'TCV', 'JET', 'AUG', 'ITER'])
def test_discharges_fit_real_wall(real_data_root, name):
    chamber = Chamber.from_wall(read_wall(real_data_root / f'machines/{name}.csv'))
    discharges = draw_discharges(4, chamber=chamber)
    check_wall_contact(discharges, chamber.wall, 0.01 * chamber.minor_radius)
    for discharge in discharges:
        (a,) = discharge.compute_minor_radii(np.array([discharge.duration_s / 2]))
        assert a > 0.5 * chamber.minor_radius


def test_default_campaign_has_hl3_size_and_programmed_topologies():
    shapes, topologies = [], set()
    for discharge in draw_discharges(40):
        boundaries = compute_boundaries(
            discharge, np.linspace(0.65, discharge.duration_s - 0.65, 6)
        )
        topologies.add(boundaries[3].topology)
        assert boundaries[3].topology == discharge.topology
        shapes.append(measure_shapes(boundaries))
    assert topologies == {'limited', 'lower', 'upper', 'double'}
    np.testing.assert_allclose(np.vstack(shapes).max(axis=0)[2:], [0.65, 1.8, 0.5, 0.5], rtol=0.06)


def test_full_range_covers_triangularity_and_vessel():
    shapes = np.vstack(
        [
            measure_shapes(compute_boundaries(discharge, np.linspace(*discharge.flat_top_s, 8)))
            for discharge in draw_discharges(60, HIGH_TRIANGULARITY, FULL_RANGE)
        ]
    )
    low, high = shapes.min(axis=0), shapes.max(axis=0)
    assert (low[[0, 1, 4, 5]] < [1.45, -0.6, -0.5, -0.5]).all()
    assert (high[[0, 1, 4, 5]] > [2.3, 0.6, 0.7, 0.7]).all()


def test_shape_is_continuous_through_changes_of_topology():
    for discharge in draw_discharges(4, plasma_range=PlasmaRange(limited=0)):
        boundaries = compute_boundaries(discharge, np.arange(0, 0.7, 0.002))
        assert boundaries[0].topology == 'limited' != boundaries[-1].topology
        steps = np.abs(np.diff(measure_shapes(boundaries), axis=0)).max(axis=0)
        assert (steps < [0.01, 0.01, 0.01, 0.03, 0.03, 0.03]).all()


def test_label_noise_is_2_mm_on_flat_top_and_larger_in_ramps():
    (discharge,) = draw_discharges(1, plasma_range=PlasmaRange(limited=0))
    labels = discharge.build_labels(np.random.default_rng(0))
    error = (labels.shape - measure_shapes(compute_boundaries(discharge, labels.time_s)))[:, 1]
    fraction = labels.ip_a / labels.ip_a.max()
    assert scipy.stats.iqr(error[fraction == 1], scale='normal') == pytest.approx(0.002, rel=0.25)
    assert np.nanstd(error[fraction < 0.6]) > 0.005
    assert [boundary is None for boundary in labels.boundaries] == list(fraction < 0.08)
