import numpy as np
import pytest
import shapely

from mmpst.camera.reduce import Reducer
from mmpst.camera.spec import Camera, Reduction
from mmpst.machine.rays import PoloidalGrid
from mmpst.machine.tomography import Projector
from mmpst.plasma.boundary import Topology
from mmpst.plasma.outline import build_outline, measure_shape, resample_outline
from mmpst.simulation.campaign import Campaign
from mmpst.simulation.plasma_conditions import PlasmaConditions
from mmpst.simulation.renderer import Renderer
from mmpst.simulation.scenarios import SCENARIOS, Scenario, draw_equilibria
from mmpst.simulation.settings import SimulatedMachine
from mmpst.simulation.warping.coordinates import (
    compute_coordinates,
    compute_offset,
    describe_outline,
)
from mmpst.simulation.warping.generator import FrameGenerator, build_chamber
from mmpst.simulation.warping.shapes import draw_boundaries, get_x_point_flags

MACHINE = SimulatedMachine(camera_drift=0.0)
REDUCTION = Reduction.from_camera(Camera(160, 128, 'Mono12'), size=32)


def test_projection_of_a_uniform_field_is_the_chord_length():
    machine, camera = MACHINE.build_geometry(), Camera(64, 64, 'Mono8')
    grid = PoloidalGrid.from_polygon(machine.occluder, 0.1)
    projector = Projector(machine, Reduction.from_camera(camera, size=32), grid)
    image = projector.project_direct(np.ones((np.prod(grid.shape), 5), np.float32))
    expected = machine.trace_camera_rays((192, 192)).lengths.reshape(32, 6, 32, 6).mean(axis=(1, 3))
    np.testing.assert_allclose(image, np.tile(expected.reshape(-1, 1), 5), rtol=1e-3)


def test_coordinates_of_a_circle_are_polar():
    outline = resample_outline(build_outline([2, 0.3, 0.5, 1, 0, 0]))
    rng = np.random.default_rng(0)
    angle, radius = rng.uniform(0.05, 6.2, 200), rng.uniform(0.1, 1.2, 200)
    points = [2, 0.3] + radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)])
    position, distance = compute_coordinates(outline, points).T
    np.testing.assert_allclose(position, angle * 64 / (2 * np.pi), atol=0.15)
    np.testing.assert_allclose(distance, radius - 0.5, atol=0.003)


@pytest.mark.parametrize('seed', range(4))
def test_offsets_invert_coordinates(seed):
    rng = np.random.default_rng(seed)
    shape = [1.8, 0, 0.6, rng.uniform(1, 2.2), *rng.uniform(-0.6, 0.8, 2)]
    outline = resample_outline(build_outline(shape, rng.uniform(0.7, 1.8, 4)))
    points = rng.uniform([1, -1.4], [2.6, 1.4], (300, 2))
    coordinates, (centre, rows) = compute_coordinates(outline, points), describe_outline(outline)
    restored = [centre + compute_offset(rows, *row) for row in coordinates]
    np.testing.assert_allclose(restored, points, atol=0.025)
    is_inside = shapely.contains_xy(shapely.Polygon(outline), points)
    assert np.mean(is_inside == (coordinates[:, 1] < 0)) > 0.99


def test_boundaries_span_the_vessel_and_stay_inside_it():
    chamber = build_chamber(MACHINE.build_geometry())
    known = [item.boundary for item in draw_equilibria(MACHINE.build_chamber(), Scenario(), 4, 0)]
    boundaries = draw_boundaries(chamber, [known, []], 1500, seed=0)
    wall = shapely.Polygon(chamber.wall).buffer(0.005)
    polygons = [shapely.Polygon(boundary.outline) for boundary in boundaries]
    assert all(polygon.is_valid and wall.contains(polygon) for polygon in polygons)
    assert {boundary.topology for boundary in boundaries} == set(Topology)
    shapes = np.array([measure_shape(boundary.outline) for boundary in boundaries])
    low, high = np.quantile(shapes, [0.01, 0.99], axis=0)
    assert np.all(low < [1.5, -0.6, 0.3, 1.1, -0.5, -0.5])
    assert np.all(high > [2.2, 0.6, 0.72, 2.2, 0.75, 0.75])


@pytest.mark.parametrize('name', SCENARIOS)
def test_scenario_equilibria_have_the_requested_shape(name):
    scenario, chamber = SCENARIOS[name], MACHINE.build_chamber()
    equilibria = draw_equilibria(chamber, scenario, 6, seed=0)
    assert {item.boundary.topology for item in equilibria} <= set(scenario.topologies)
    _, _, a, _, delta_u, _ = np.transpose([item.shape for item in equilibria])
    for values, (low, high) in ((a / 0.65, scenario.size), (delta_u, scenario.delta_u)):
        assert low - 0.03 < values.min() and values.max() < high + 0.03


def render_reduced_frame(renderer, equilibrium):
    rng = np.random.default_rng(5)
    conditions = PlasmaConditions(rng, 2.0, 1.0, Campaign().machine.events, (0.3, 1.7))
    frame, _ = renderer.render_frame(equilibrium, 1.0, conditions, 0.01, rng)
    return Reducer(REDUCTION)(frame)


@pytest.mark.parametrize('name', ['vertical excursion', 'upper null', 'negative triangularity'])
def test_warped_frame_resembles_a_rendering_of_the_new_shape(name):
    """The simulator's light shares no code with the inversion or the warp."""
    renderer = Renderer(MACHINE, REDUCTION.camera)
    lower_null = Scenario(topologies=(Topology.LOWER,))
    scenario = SCENARIOS[name]
    scenario = scenario._replace(topologies=scenario.topologies[-1:])
    (source,), (target,) = (
        draw_equilibria(renderer.chamber, s, 1, 0) for s in (lower_null, scenario)
    )
    original, expected = (render_reduced_frame(renderer, item) for item in (source, target))
    generator = FrameGenerator(renderer.geometry, REDUCTION, original[None], [source.boundary], 0)
    outlines = np.tile(resample_outline(target.boundary.outline), (20, 1, 1))
    flags = np.tile(get_x_point_flags(target.boundary), (20, 1))
    frames, _ = generator.render_frames(outlines, flags, np.random.default_rng(0))
    correlations = np.corrcoef([x.ravel() for x in (expected, frames.mean(axis=0), original)])[0]
    # The simulator's light is uneven around the plasma, and a flip moves that pattern too.
    assert 1 - correlations[1] < 0.5 * (1 - correlations[2])
