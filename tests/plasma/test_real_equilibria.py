"""X-points, topology and gaps against EFIT's own output."""

import json

import eqmdsk
import numpy as np
import pytest
from freeqdsk import geqdsk

from mmpst.plasma.boundary import build_boundary
from mmpst.plasma.flux import FluxMap, find_saddles
from mmpst.plasma.gaps import measure_gaps
from mmpst.plasma.outline import validate_outline
from mmpst.plasma.wall import check_wall_contains, clean_wall


@pytest.fixture(scope='module')
def efit_cases(real_data_root):
    cases = []
    for path in sorted(real_data_root.glob('efit/*/g*')):
        with path.open(encoding='latin-1') as file:
            g_file = geqdsk.read(file)
        if g_file.nbdry:
            outline = validate_outline(np.column_stack([g_file.rbdry, g_file.zbdry]), path)
            flux = FluxMap(g_file.r_grid[:, 0], g_file.z_grid[0], g_file.psi)
            wall = clean_wall(np.column_stack([g_file.rlim, g_file.zlim]), path)
            a_file = eqmdsk.AFile(path.with_name(f'a{path.name[1:]}'))
            cases.append((path.parent.name, outline, flux, wall, a_file))
    assert len(cases) == 9
    return cases


def test_x_points_and_topology_match_a_files(efit_cases):
    for _, outline, flux, _, a_file in efit_cases:
        lower, upper = np.column_stack([a_file['RSEPS'], a_file['ZSEPS']]) / 100
        for x_point in (lower, upper):
            assert np.hypot(*(find_saddles(flux) - x_point).T).min() < 0.001
        boundary = build_boundary(outline, flux)
        np.testing.assert_allclose(boundary.x_upper, upper, atol=0.001)
        if abs(a_file['DRSEP']) < 0.5:
            assert boundary.topology == 'double'
            np.testing.assert_allclose(boundary.x_lower, lower, atol=0.001)
        else:
            assert (boundary.topology, boundary.x_lower) == ('upper', None)
        assert build_boundary(outline).topology == dict(SNT='upper', SNB='lower')[a_file['LIMLOC']]


def test_gaps_match_a_files(efit_cases):
    keys = dict(inner='GAPIN', outer='GAPOUT', top='GAPTOP', bottom='GAPBOT')
    errors = []
    for name, outline, _, wall, a_file in efit_cases:
        check_wall_contains(wall, outline, 'wall', name)
        gaps = measure_gaps(wall, outline)
        # EFIT applies DIII-D's sections to NSTX too, where only the inner one makes sense.
        for gap in keys if name.startswith('DIIID') else ['inner']:
            errors.append(abs(gaps[gap] - a_file[keys[gap]] / 100))
    second_largest, largest = np.sort(errors)[-2:]
    assert len(errors) == 30 and second_largest < 0.001 and largest < 0.005


def read_mast_slices(real_data_root, shot):
    tree = json.loads((real_data_root / f'mast/equilibrium_{shot}.json').read_text())
    for time_slice in tree['equilibrium']['time_slice']:
        points = time_slice['boundary']['outline']
        yield time_slice, validate_outline(np.column_stack([points['r'], points['z']]), shot)


def test_mast_x_points_match_efit_nulls(real_data_root):
    diverted_count = 0
    for shot in (23341, 30430, 30462):
        for time_slice, outline in read_mast_slices(real_data_root, shot):
            (profiles,) = time_slice['profiles_2d']
            arrays = profiles['grid']['dim1'], profiles['grid']['dim2'], profiles['psi']
            boundary = build_boundary(outline, FluxMap(*map(np.array, arrays)))
            nulls = np.array([(x['r'], x['z']) for x in time_slice['boundary'].get('x_point', [])])
            for x_point in (boundary.x_lower, boundary.x_upper):
                assert x_point is None or np.hypot(*(nulls - x_point).T).min() < 0.004
            is_diverted = boundary.topology != 'limited'
            assert (build_boundary(outline).topology != 'limited') == is_diverted
            diverted_count += is_diverted
    assert diverted_count == 63  # SOURCES.md


def test_noisy_mast_outlines_change_topology_once(real_data_root):
    topologies = [build_boundary(o).topology for _, o in read_mast_slices(real_data_root, 30420)]
    limited_count = topologies.count('limited')
    assert 10 < limited_count < 20
    assert set(topologies[:limited_count]) == {'limited'}


def test_real_walls_keep_their_extent(real_data_root):
    paths = list(real_data_root.glob('machines/*.csv'))
    assert len(paths) == 10
    for path in paths:
        points = np.loadtxt(path, delimiter=',', skiprows=1)
        wall = clean_wall(points, path)
        np.testing.assert_allclose(np.ptp(wall, axis=0), np.ptp(points, axis=0))
