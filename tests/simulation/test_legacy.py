import hashlib
from pathlib import Path

import eqmdsk
import numpy as np
import pytest
from freeqdsk import geqdsk

from mmpst.camera.spec import Camera
from mmpst.plasma.outline import measure_shape
from mmpst.simulation.legacy.campaign import Campaign, simulate_campaign
from mmpst.simulation.legacy.discharge import Discharge
from mmpst.simulation.legacy.equilibrium import scale_into_vessel
from mmpst.simulation.legacy.light import PoloidalGrid
from mmpst.simulation.legacy.machine import Machine, compute_wall_level
from mmpst.simulation.legacy.sightlines import Fisheye, march_rays
from mmpst.simulation.vessel import Vessel


def draw_discharges(vessel, count):
    return [Discharge(vessel, np.random.default_rng(seed)) for seed in range(count)]


def test_line_integrals_of_uniform_field_equal_chords():
    vessel = Vessel()
    grid, start = PoloidalGrid(vessel), 2.5
    angle = np.radians([0, 15, 30, 60])
    directions = np.column_stack([-np.cos(angle), np.sin(angle), 0 * angle])
    samples, hit_points = march_rays(vessel, grid, np.array([start, 0, 0]), directions, 0.01)
    tangency = start * np.sin(angle)
    to_column = -np.sqrt(np.maximum(vessel.column_radius**2 - tangency**2, 0))
    to_wall = np.sqrt(vessel.outer_radius**2 - tangency**2)
    chords = start * np.cos(angle) + np.where(tangency < vessel.column_radius, to_column, to_wall)
    field = np.ones((grid.rows, grid.columns, 2), np.float32) * np.float32([1, 3])
    np.testing.assert_allclose(samples.integrate(field), np.outer(chords, [1, 3]), rtol=0.005)
    lengths = np.linalg.norm(hit_points - [start, 0, 0], axis=1)
    np.testing.assert_allclose(lengths, chords, atol=1e-3)


def test_projection_inverts_ray_directions_and_image_is_upright():
    lens = Fisheye(Machine(), 40, 30)
    pixel, _ = lens.project_point(lens.position + 2 * lens.directions[7 * 40 + 33])
    np.testing.assert_allclose(pixel, [33, 7], atol=1e-9)
    assert lens.directions[20][2] > 0 > lens.directions[-20][2]


@pytest.mark.parametrize('vessel', [Vessel(), Vessel(0.85, 0.6, 2.2, 0.6)])
def test_outline_matches_shape_and_stays_in_vessel(vessel):
    for discharge in draw_discharges(vessel, 40):
        times_s = np.linspace(0, discharge.duration_s, 25)
        for time_s, shape in zip(times_s, discharge.compute_shapes(times_s), strict=True):
            boundary = discharge.plasma(time_s).boundary
            np.testing.assert_allclose(measure_shape(boundary), shape, atol=1e-9)
            assert compute_wall_level(vessel, *boundary.T).max() < 1e-9


def test_shape_parameters_are_not_collinear():
    shapes = np.vstack(
        [
            discharge.compute_shapes(np.linspace(0, discharge.duration_s, 30))
            for discharge in draw_discharges(Vessel(), 200)
        ]
    )
    explained_variance = 1 - 1 / np.diag(np.linalg.inv(np.corrcoef(shapes.T)))
    assert explained_variance.max() < 0.6
    np.testing.assert_allclose(shapes.max(axis=0)[2:], [0.65, 1.8, 0.5, 0.5], rtol=0.03)


def test_label_noise_is_larger_in_ramps():
    (discharge,) = draw_discharges(Vessel(), 1)
    labels = discharge.build_labels(np.random.default_rng(0))
    noise = labels.shape - discharge.compute_shapes(labels.time_s)
    fraction = labels.ip_a / labels.ip_a.max()
    assert np.nanstd(noise[fraction < 0.6]) > 3 * noise[fraction == 1].std()


def test_seed_determines_all_bytes(tmp_path):
    digests = []
    for name, seed in (('a', 1), ('b', 1), ('c', 2)):
        simulate_campaign(tmp_path / name, Campaign(2, 4, seed, Camera(64, 48, 'BayerGB10')))
        paths = sorted((tmp_path / name).glob('sim0*/*'))
        digests.append(hashlib.sha256(b''.join(map(Path.read_bytes, paths))).digest())
    assert digests[0] == digests[1] != digests[2]


def test_scaled_equilibrium_has_efits_topology(real_data_root):
    expected_nulls = {'SNT': (1, 0), 'SNB': (0, 1), 'IN': (0, 0)}
    a_files = [
        *real_data_root.glob('efit/*efit0*/a*'),
        real_data_root / 'geqdsk/VEST_a039915.00319',
    ]
    for a_file in a_files:
        with a_file.with_name(a_file.name.replace('a', 'g')).open() as file:
            g_file = geqdsk.read(file)
        plasma = scale_into_vessel(Machine(), np.column_stack([g_file.rbdry, g_file.zbdry]))
        assert plasma.diverted == expected_nulls[eqmdsk.AFile(a_file)['LIMLOC'].strip()]
