import numpy as np
import pytest

from mmpst.errors import InputError
from mmpst.formats import read_equilibria, read_equilibria_by_shot, read_flux_equilibria, read_wall

HEADER = 'time_s,R_m,Z_m,a_m,kappa,delta_u,delta_l'
SHAPE_CELLS = '1.7,0.05,0.55,1.7,0.2,0.5'


def test_steady_flat_top_keeps_all_rows(cli, tmp_path):
    rows = [f'{index / 100},{SHAPE_CELLS}' for index in range(100)]
    (tmp_path / 'a.csv').write_text('\n'.join([HEADER, *rows]))
    cli('labels', tmp_path / 'a.csv', '--out', tmp_path / 'b.csv')
    assert read_equilibria([tmp_path / 'b.csv']).count == 100


def test_campaign_keeps_numeric_extra_columns(tmp_path, caplog):
    (path := tmp_path / 'a.csv').write_text(
        f'Shot,{HEADER},li,comment,gap [cm],beta\n'
        f'8,0.2,{SHAPE_CELLS},1.1,good,4,1\n7,0.1,{SHAPE_CELLS},,,5,x\n8,0.1,{SHAPE_CELLS},1.3,,6,\n'
    )
    by_shot = read_equilibria_by_shot(path)
    assert {shot: by_shot[shot].time_s.tolist() for shot in by_shot} == {
        '7': [0.1],
        '8': [0.2, 0.1],
    }
    np.testing.assert_equal(by_shot['8'].extra, {'li': [1.1, 1.3], 'gap [cm]': [4, 6]})
    assert "'x' is not a number" in caplog.text and "'beta' is unused" in caplog.text
    with pytest.raises(InputError, match='holds 2 shots'):
        read_equilibria([path])


@pytest.mark.parametrize('repeats_keys', [True, False])
def test_outline_points_by_shot_and_time(repeats_keys, lower_null, tmp_path, caplog):
    lines = ['shot;t (ms);R [cm];Z [cm]']
    outlines = {
        '7;100': lower_null.outline,
        '7;110': lower_null.outline + np.array([0.1, 0]),
        '8;100': lower_null.crossed_outline,
    }
    for keys, outline in outlines.items():
        for index, (r, z) in enumerate(100 * outline):
            lines.append(f'{keys if repeats_keys or not index else ";"};{r:.2f};{z:.2f}')
    (path := tmp_path / 'a.csv').write_text('\n'.join(lines).replace('.', ','))
    by_shot = read_equilibria_by_shot(path)
    labels = by_shot['7']
    np.testing.assert_allclose(labels.time_s, [0.1, 0.11])
    np.testing.assert_allclose(
        labels.shape[:, :3], [[1.7, -0.25, 0.52], [1.8, -0.25, 0.52]], atol=0.003
    )
    assert [boundary.topology for boundary in labels.boundaries] == ['lower', 'lower']
    assert by_shot['8'].count == 0
    assert 'a.csv, shot 8 at 0.1 s: its outline crosses itself' in caplog.text
    assert len(read_flux_equilibria([tmp_path])) == 2
    with pytest.raises(InputError, match='has times, so it is not a wall'):
        read_wall(path)


def test_position_trace_is_not_read_as_outlines(tmp_path):
    (tmp_path / 'a.csv').write_text('time_s,R_m,Z_m\n' + ''.join(f'{t},1.7,0\n' for t in range(9)))
    with pytest.raises(InputError, match='has no column a_m, kappa, delta_u, delta_l'):
        read_equilibria([tmp_path / 'a.csv'])


def test_points_without_times_are_an_outline_only_if_named(lower_null, tmp_path):
    np.savetxt(tmp_path / 'a.csv', lower_null.outline, delimiter=',', header='R_m,Z_m')
    (equilibrium,) = read_flux_equilibria([tmp_path / 'a.csv'])
    assert (equilibrium.boundary.topology, equilibrium.flux) == ('lower', None)
    with pytest.raises(InputError, match='found no outline'):
        read_flux_equilibria([tmp_path])


def test_wall_in_millimetres(lower_null, tmp_path):
    np.savetxt(tmp_path / 'a.csv', 1000 * lower_null.wall, '%d', ',', header='r (mm),z (mm)')
    np.testing.assert_allclose(read_wall(tmp_path / 'a.csv'), lower_null.wall)


def test_real_walls_keep_their_extent(real_data_root):
    paths = list(real_data_root.glob('machines/*.csv'))
    assert len(paths) == 10
    for path in paths:
        points, wall = np.loadtxt(path, delimiter=',', skiprows=1), read_wall(path)
        np.testing.assert_allclose(np.ptp(wall, axis=0), np.ptp(points, axis=0), atol=1e-3)


def test_empty_cell_in_points_is_refused(tmp_path):
    (path := tmp_path / 'a.csv').write_text('R_m,Z_m\n1,-1\n2,-1\n,0\n2,1\n1,1\n')
    with pytest.raises(InputError, match='point 3 lacks R or Z'):
        read_wall(path)
    path.write_text('time_s,R_m,Z_m\n1,1,-1\n1,2,-1\n,3,0\n1,2,1\n1,1,1\n')
    with pytest.raises(InputError, match='point 3 has no time_s'):
        read_equilibria([path])
