import copy

import cv2
import numpy as np
import pytest
import shapely

from mmpst.camera.reduce import Reducer
from mmpst.camera.spec import Camera, Reduction
from mmpst.machine.limbs import project_limbs
from mmpst.machine.rays import compute_path_lengths
from mmpst.plasma.flux import FluxMap
from mmpst.plasma.outline import build_outline, measure_shape
from mmpst.simulation.campaign import Campaign, render_campaign
from mmpst.simulation.emission import EmissionModel
from mmpst.simulation.equilibrium import solve_equilibria
from mmpst.simulation.filaments import build_filaments
from mmpst.simulation.legacy.machine import Machine as LegacyMachine
from mmpst.simulation.legacy.sightlines import Fisheye
from mmpst.simulation.line_integrals import RaySamples
from mmpst.simulation.plasma_conditions import EventProbabilities, Events, PlasmaConditions
from mmpst.simulation.plasma_state import PlasmaState
from mmpst.simulation.random_machine import draw_random_machine
from mmpst.simulation.real_equilibria import convert_equilibrium
from mmpst.simulation.renderer import Renderer
from mmpst.simulation.settings import SimulatedMachine
from mmpst.simulation.vessel import Vessel, View

NO_EVENTS = Events(0, 0, 0, 0, 0)
# Before the shot there are no gas puffs or flashes.
QUIET_TIME_S = -1.0


@pytest.fixture(scope='module')
def chamber():
    return SimulatedMachine().build_chamber()


@pytest.fixture(scope='module')
def conditions():
    return PlasmaConditions(np.random.default_rng(0), 2.0)


def solve_lower_null(chamber, upper_strength=0.0):
    a0 = chamber.minor_radius
    outline = build_outline([*chamber.centre, 0.8 * a0, 1.6, 0.3, 0.4], [1, 1, 1.5, 1.5], 8)
    return next(solve_equilibria(chamber, outline[None], np.array([[1, upper_strength]]), 0.5))


def compute_hydrogen_light(chamber, equilibrium, conditions, **events):
    state = PlasmaState(equilibrium, 1.0, conditions, QUIET_TIME_S)
    state.events = NO_EVENTS._replace(**events)
    return EmissionModel(chamber).compute_emissivity(state, conditions)[..., 0]


def test_line_integrals_match_exact_path_lengths(chamber):
    grid, rays = chamber.grid, SimulatedMachine().build_geometry().trace_camera_rays((31, 21))
    r, z = np.meshgrid(grid.r, grid.z)
    field = np.float32(np.dstack([np.exp(-((r - 1.9) ** 2) - 2 * (z - 0.3) ** 2), r]))
    samples = RaySamples.from_rays(rays, chamber.grid_geometry, r > 0, grid.cell_size)
    expected = compute_path_lengths(rays, grid) @ field.reshape(-1, 2)
    np.testing.assert_allclose(samples.integrate(field), expected, rtol=0.01, atol=0.05)


def test_view_keys_mean_what_they_do_in_legacy_simulator():
    view = View(120, 0.2, 20, -10, 30)
    expected = Fisheye(LegacyMachine(Vessel(), view), 40, 30)
    camera = SimulatedMachine(view=view).build_geometry().camera
    np.testing.assert_allclose(
        camera.compute_ray_directions((40, 30)), expected.directions, atol=1e-9
    )
    np.testing.assert_allclose(camera.pose.position, expected.position, atol=0.005)


@pytest.mark.parametrize('has_flux_map', [True, False])
def test_light_follows_boundary_and_legs(chamber, conditions, has_flux_map):
    equilibrium = solve_lower_null(chamber)
    boundary, grid = equilibrium.boundary, chamber.grid
    if not has_flux_map:
        equilibrium = convert_equilibrium(chamber, measure_shape(boundary.outline), boundary, None)
    light = compute_hydrogen_light(chamber, equilibrium, conditions)
    ring = shapely.LinearRing(boundary.outline)
    for z in (-0.4, 0.0, 0.4):
        row = light[np.abs(grid.z - z).argmin()]
        for half in (grid.r < chamber.centre[0], grid.r > chamber.centre[0]):
            assert ring.distance(shapely.Point(grid.r[half][row[half].argmax()], z)) < 0.04
    # Below the X-point there is a leg to each side of a darker private region.
    x_r, x_z = boundary.x_lower
    row = light[np.abs(grid.z - (x_z - 0.3)).argmin()]
    private = row[np.abs(grid.r - x_r + 0.05).argmin()]
    assert min(row[grid.r < x_r - 0.1].max(), row[grid.r > x_r].max()) > 3 * private


def test_edge_of_flux_map_emits_no_light(chamber, conditions):
    equilibrium, grid = solve_lower_null(chamber), chamber.grid
    boundary, is_mapped = equilibrium.boundary, grid.z > -1.1
    flux = FluxMap(grid.r, grid.z[is_mapped], -3 * equilibrium.compute_flux()[is_mapped].T)
    cropped = convert_equilibrium(chamber, measure_shape(boundary.outline), boundary, flux)
    light, expected = (
        compute_hydrogen_light(chamber, e, conditions) for e in (cropped, equilibrium)
    )
    expected[: is_mapped.argmax() + 1] = 0
    np.testing.assert_allclose(light, expected, atol=0.1 * expected.max())


def test_second_x_point_has_legs_that_brighten_as_it_approaches(chamber, conditions):
    powers = []
    for strength in (0.0, 0.7):
        equilibrium = solve_lower_null(chamber, strength)
        assert equilibrium.boundary.topology == 'lower'
        light = compute_hydrogen_light(chamber, equilibrium, conditions)
        (_, lower_z, _), (_, upper_z, _) = equilibrium.nulls
        powers.append(light[chamber.grid.z > upper_z].sum() / light[chamber.grid.z < lower_z].sum())
    assert 0.05 < powers[0] < powers[1] < 1


def test_events_move_light_to_their_regions(chamber, conditions):
    equilibrium = solve_lower_null(chamber)
    r, z = np.meshgrid(chamber.grid.r, chamber.grid.z)
    flux, (x_r, x_z) = equilibrium.compute_flux(), equilibrium.boundary.x_lower
    quiet = compute_hydrogen_light(chamber, equilibrium, conditions)

    def compute_gain(region, **events):
        light = compute_hydrogen_light(chamber, equilibrium, conditions, **events)
        return light[region].sum() / quiet[region].sum()

    targets = (chamber.clearance < 0.04) & (z < x_z - 0.1)
    assert compute_gain(targets, elm=1) > 3
    assert compute_gain((flux > 0.06) & (r > 2.2), elm=1) > 3
    assert compute_gain(targets, detachment=1) < 0.3
    assert compute_gain(np.hypot(r - x_r, z - x_z) < 0.15, detachment=1) > 2
    assert compute_gain((flux < 0) & (r < 1.5) & (z > x_z), marfe=1) > 2
    assert compute_gain(r > 2.1, marfe=1) == pytest.approx(1, abs=0.01)


def test_events_change_only_recorded_frames_and_never_boundary():
    campaigns = [
        Campaign(2, 40, 0, Camera(32, 18, 'Mono12'), machine=SimulatedMachine(events=events))
        for events in (EventProbabilities(0, 0, 0), EventProbabilities(1, 1, 1))
    ]
    seen = np.zeros(len(Events._fields), bool)
    for quiet, frame in zip(*map(render_campaign, campaigns), strict=True):
        np.testing.assert_array_equal(frame.boundary.outline, quiet.boundary.outline)
        if not np.array_equal(frame.image, quiet.image):
            assert frame.events != quiet.events
        elif np.abs(np.subtract(frame.events, quiet.events)).max() > 0.05:
            pytest.fail(f'{frame.events} left the frame unchanged')
        seen |= np.array(frame.events) > 0
    assert seen.all()


def test_filaments_follow_field_lines_and_last_one_lifetime(chamber, conditions):
    equilibrium = solve_lower_null(chamber)
    first, same, later = (
        build_filaments(chamber, PlasmaState(equilibrium, 1.0, conditions, time_s), conditions)[0]
        for time_s in (-1.00002, -1.00007, -1.00017)
    )
    np.testing.assert_array_equal(first, same)
    assert np.abs(first - later).max() > 1
    poloidal = np.dstack([np.hypot(first[..., 0], first[..., 1]), first[..., 2]])
    ring = shapely.LinearRing(equilibrium.boundary.outline)
    assert np.median(shapely.distance(ring, shapely.points(poloidal))) < 0.02
    # Over the outboard half, a field line makes under half of its q toroidal turns.
    turns = np.ptp(np.unwrap(np.arctan2(first[0, :, 1], first[0, :, 0]))) / (2 * np.pi)
    assert 0.2 < turns / abs(conditions.safety_factor) < 0.5


@pytest.mark.parametrize('seed', [0, 2, 6, 10, 15, 16])
def test_light_ends_at_projected_outboard_limb(conditions, seed):
    machine, camera = draw_random_machine(seed)
    size = camera.width, camera.height
    renderer = Renderer(machine, Camera(*size, 'Mono16'))
    equilibrium, conditions = solve_lower_null(renderer.chamber), copy.copy(conditions)
    conditions.misalignment, conditions.window_glints = np.zeros(3), np.zeros(5)
    rng = np.random.default_rng(0)
    frame = np.float32(renderer.render_frame(equilibrium, 1.0, conditions, QUIET_TIME_S, rng)[0])

    outline, geometry = equilibrium.boundary.outline, renderer.geometry
    centre, scales = renderer.chamber.centre, np.arange(0.9, 1.11, 0.01)
    is_outboard = outline[:, 0] > centre[0] + 0.4 * renderer.chamber.minor_radius
    limbs = np.array(
        [
            project_limbs(
                centre + scale * (outline - centre), geometry.camera, geometry.occluder, size
            )
            for scale in scales
        ]
    )[:, :, is_outboard].reshape(len(scales), -1, 2)
    limbs = limbs[:, np.isfinite(limbs).all(axis=(0, 2))]
    profile = cv2.remap(frame, np.float32(limbs), None, cv2.INTER_LINEAR).mean(axis=1)
    assert scales[np.gradient(profile).argmin()] == pytest.approx(1, abs=0.025)


def test_random_machines_cover_all_view_types():
    views = [draw_random_machine(seed)[0].geometry.camera for seed in range(40)]
    assert views[0] == draw_random_machine(0)[0].geometry.camera
    assert {view.lens.model for view in views} == {'pinhole', 'fisheye'}
    assert {view.lens.mirrored for view in views} == {True, False}
    assert {abs(view.pose.yaw_deg) > 15 for view in views} == {True, False}
    assert {abs(view.pose.roll_deg) > 45 for view in views} == {True, False}
    assert {np.hypot(*view.lens.principal_point) > 0.05 for view in views} == {True, False}
    for seed in range(40):
        machine, camera = draw_random_machine(seed)
        size = 16, round(16 * camera.height / camera.width)
        assert np.isfinite(machine.geometry.camera.compute_ray_directions(size)).all()


def test_view_is_the_same_at_every_size_and_format():
    images = []
    for name in ('480x270:BayerGB8', '1920x1080:BayerGB10', '640x360:RGB8'):
        camera = Camera.parse(name)
        _, frame, _ = render_campaign(Campaign(1, 3, 5, camera))
        images.append(Reducer(Reduction.from_camera(camera, size=30))(frame.image))
    for image in images[1:]:
        assert np.abs(image - images[0]).mean() < 0.03 * images[0].mean()
