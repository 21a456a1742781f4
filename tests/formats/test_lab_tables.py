import h5py
import netCDF4
import numpy as np
import openpyxl
import pytest
import scipy.io

from mmpst.errors import InputError
from mmpst.formats import (
    LabelOptions,
    columns,
    holds_equilibria,
    read_equilibria_by_shot,
    variables,
)
from mmpst.formats.shot_log import read_shot_log
from mmpst.shots.labels import read_labels

TIME_S = np.array([0.1, 0.2, 0.3])
SHAPE = np.array([1.7, 0.05, 0.55, 1.7, 0.2, 0.5]) + np.arange(3)[:, None] / 100
NAMES = 'time', 'rsurf', 'zsurf', 'aminor', 'elong', 'tritop', 'tribot'
UNITS = dict(zip(NAMES, ['ms', 'cm', 'cm', 'cm', '1', '', '-'], strict=True))
STORED = dict(zip(NAMES, [1000 * TIME_S, *(SHAPE * [100, 100, 100, 1, 1, 1]).T], strict=True))
UNIT_COLUMNS = dict(time_ms='time', R_cm='rsurf', Z_cm='zsurf', a_cm='aminor')
OTHER_TITLES = 'a_m,kappa,delta_u,delta_l'


def check_labels(path, **options):
    labels = read_labels(path, options=LabelOptions(**options))
    np.testing.assert_allclose(labels.time_s, TIME_S)
    np.testing.assert_allclose(labels.shape, SHAPE, atol=1e-9)
    return labels


def write_group(group, names=NAMES):
    for name in names:
        group.create_dataset(name, data=STORED[name]).attrs['units'] = UNITS[name]


def write_csv(path, titles, *extra_cells):
    rows = np.column_stack([TIME_S, SHAPE]).round(6).tolist()
    path.write_text('\n'.join([titles, *(','.join(map(str, [*r, *extra_cells])) for r in rows)]))
    return path


def write_workbook(path, rows_by_sheet):
    workbook = openpyxl.Workbook()
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


@pytest.mark.parametrize('layout', ['variables', 'struct_array', 'signals', 'units_struct'])
def test_matlab_layouts(layout, tmp_path):
    content = dict(
        variables=STORED,
        struct_array=dict(fits=np.rec.fromarrays(STORED.values(), names=NAMES)),
        signals={name: dict(data=STORED[name], t=TIME_S, units=UNITS[name]) for name in NAMES[1:]},
        units_struct=dict(efit=dict(STORED, units=UNITS, psi=np.eye(3), grid=np.ones(5))),
    )[layout]
    scipy.io.savemat(tmp_path / 'a.mat', content, do_compression=True, oned_as='column')
    options = dict(signals=dict(time_unit='s'), units_struct={})
    check_labels(tmp_path / 'a.mat', **options.get(layout, dict(columns=UNIT_COLUMNS)))


def test_signals_on_different_times_are_refused(tmp_path):
    signals = {
        n: dict(data=STORED[n], t=TIME_S + (n == 'elong'), units=UNITS[n]) for n in NAMES[1:]
    }
    scipy.io.savemat(tmp_path / 'a.mat', signals)
    with pytest.raises(InputError, match="'elong' has other times"):
        check_labels(tmp_path / 'a.mat', time_unit='s')


def test_matlab_7_3(tmp_path):
    with h5py.File(path := tmp_path / 'a.mat', 'w', userblock_size=512) as file:
        for name in NAMES:
            file[f'efit/{name}'] = STORED[name][None]
        for name in NAMES[:4]:
            file[f'efit/{name}_units'] = np.uint16([[ord(char)] for char in UNITS[name]])
            file[f'efit/{name}_units'].attrs['MATLAB_class'] = np.bytes_('char')
    with path.open('r+b') as file:
        file.write(b'MATLAB 7.3 MAT-file')
    check_labels(path)


@pytest.mark.parametrize('file_format', ['NETCDF3_CLASSIC', 'NETCDF4'])
def test_netcdf_scaling_and_fill_values(file_format, tmp_path):
    with netCDF4.Dataset(path := tmp_path / 'a.nc', 'w', format=file_format) as file:
        file.createDimension('row', 3)
        for name in NAMES:
            variable = file.createVariable(name, 'i4', 'row')
            variable.setncatts(dict(units=UNITS[name], scale_factor=0.01, add_offset=1.0))
            variable[:] = STORED[name]
        current = file.createVariable('ipmhd', 'f4', 'row', fill_value=-1)
        current.units, current[:2] = 'MA', [1, 2]
    np.testing.assert_equal(check_labels(path).ip_a, [1e6, 2e6, np.nan])
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match='cannot be read'):
        check_labels(path)


def test_hdf5_groups_are_chosen_by_table_or_by_shot(tmp_path):
    with h5py.File(path := tmp_path / 'a.h5', 'w') as file:
        write_group(file, ['time'])
        for name in ('efit01', 'efit02'):
            write_group(file.create_group(name), NAMES[1:])
        file['efit01/rsurf'][:] = 100
    with pytest.raises(InputError, match=r"2 tables of labels \('efit01', 'efit02'\)"):
        check_labels(path)
    with pytest.raises(InputError, match="has no table 'efit03'"):
        check_labels(path, table='efit03')
    check_labels(path, table='efit02')
    with h5py.File(path, 'a') as file:
        file.move('efit01', 'equilibrium/41200')
        file.move('efit02', 'equilibrium/41201')
    by_shot = read_equilibria_by_shot(path)
    assert {shot: by_shot[shot].shape[0, 0] for shot in by_shot} == {'41200': 1, '41201': 1.7}


def test_hdf5_compound_dataset_and_unwritten_data(tmp_path):
    with h5py.File(path := tmp_path / 'a.h5', 'w') as file:
        file['fits'] = np.rec.fromarrays(STORED.values(), names=NAMES)
    check_labels(path, columns=UNIT_COLUMNS)
    with h5py.File(path, 'w') as file:
        write_group(file, NAMES[:-1])
        file.create_dataset('tribot', 3, 'f8', chunks=1)[0] = 0.5
    with pytest.raises(InputError, match='never written'):
        check_labels(path)


def test_outline_matrices(lower_null, tmp_path):
    r, z = (np.tile(axis, (3, 1)) for axis in 100 * lower_null.outline.T)
    scipy.io.savemat(path := tmp_path / 'a.mat', dict(time_s=TIME_S, rbbbs=r.T, zbbbs=z.T))
    options = LabelOptions(columns=dict(outline_r_cm='rbbbs', outline_z_cm='zbbbs'))
    assert holds_equilibria(path, options)
    labels = read_labels(path, options=options)
    np.testing.assert_allclose(labels.shape, [lower_null.shape] * 3, atol=0.005)
    assert [boundary.topology for boundary in labels.boundaries] == ['lower'] * 3


def test_workbook_with_caption_and_units_row(tmp_path):
    rows = [['Shot', 41200], [], NAMES, list(UNITS.values()), *zip(*STORED.values(), strict=True)]
    path = write_workbook(tmp_path / 'a.xlsx', {'Notes': [['time', 'who']], 'EFIT': rows})
    check_labels(path)
    write_workbook(path, {'#41200': rows, '#41201': rows})
    assert read_equilibria_by_shot(path).keys() == {'41200', '41201'}


def test_shot_log_joins_sheets(tmp_path):
    sheets = {
        '2025': [['Shot log', 2025], ['Shot No.', 'Frame rate (kHz)'], [7, 2]],
        '2026': [['fps', 'shot'], [500, 8]],
        'Gas': [['shot', 'species'], [7, 'D']],
    }
    log = read_shot_log(write_workbook(tmp_path / 'a.xlsx', sheets), ['fps'], LabelOptions())
    assert (log['shot'].tolist(), log['fps'].tolist()) == (['7', '8'], [2000, 500])


@pytest.mark.parametrize(
    'titles', ['rmag [m],zmag [m]', 'rm,zm', 'rm [m],zm [m]', 'R_axis_m,Z_axis_m']
)
def test_magnetic_axis_is_never_the_centre(titles, tmp_path):
    path = write_csv(tmp_path / 'a.csv', f'time_s,{titles},{OTHER_TITLES}')
    with pytest.raises(InputError, match=r'no column R_m, Z_m; .* is the magnetic axis'):
        check_labels(path)
    with pytest.raises(InputError, match='which is the magnetic axis'):
        check_labels(path, columns=dict(R_m=titles.partition(',')[0]))


def test_variable_described_as_magnetic_axis_is_not_the_centre(tmp_path):
    with h5py.File(path := tmp_path / 'a.h5', 'w') as file:
        write_group(file)
        file.move('rsurf', 'R')
        file['R'].attrs['long_name'] = 'Major radius of the magnetic axis'
    with pytest.raises(InputError, match='has no column R_m;'):
        check_labels(path)


@pytest.mark.parametrize(
    'titles',
    [
        f'time_s (s),R_m [m],Z in m,{OTHER_TITLES}',
        'atime [s],rout [m],zout [m],aout [m],eout [1],doutu [-],doutl',
        't/s,rcntr/m,zcntr/m,minor radius/m,elongation,utri,ltri',
    ],
)
def test_usual_names(titles, tmp_path):
    check_labels(write_csv(tmp_path / 'a.csv', titles))


@pytest.mark.parametrize(
    ('titles', 'cause'),
    [
        ('time_s,R_c [m],Z_m', 'has no column R_m;'),
        ('time_s,R_out [m],Z_m', 'has no column R_m;'),
        ('times,R_m,Z_m', "states no unit of 'times'"),
    ],
)
def test_similar_names_are_not_guessed(titles, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        check_labels(write_csv(tmp_path / 'a.csv', f'{titles},{OTHER_TITLES}'))


@pytest.mark.parametrize(
    ('mapping', 'cause'),
    [
        (dict(radius='R'), "unknown quantity 'radius'"),
        (dict(R_m='x', R_cm='y'), "repeated quantity 'R_cm'"),
        (dict(Ip_kA='Strom'), r'has no column Ip_A \(Strom\)'),
        (dict(R_cm='R'), 'is not in the unit of R_cm'),
        (dict(delta_u='delta_l'), 'is both delta_u and delta_l'),
    ],
)
def test_invalid_column_map_is_refused(mapping, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        check_labels(write_csv(tmp_path / 'a.csv', f't_s,R_m,Z_m,{OTHER_TITLES}'), columns=mapping)


def test_labels_file_with_extra_columns_reads_back(cli, tmp_path, caplog):
    titles = f't_s,Rc [m],Z_m,{OTHER_TITLES},R [cm],=1+1,Strom (kA)'
    source = write_csv(tmp_path / 'a.csv', titles, 180, 2, 3)
    for _ in range(2):
        cli('labels', source, '--out', tmp_path / 'b.csv', '--columns', 'R=Rc')
    assert "'R [cm]' is unused" in caplog.text and "'Strom (kA)' is unused" in caplog.text
    assert list(check_labels(tmp_path / 'b.csv').extra) == ["'=1+1", 'Strom (kA)']


def test_whitespace_table_from_savetxt(tmp_path):
    header = 'Time of fit and R\ntime [s] R [m] Z_m a_m kappa delta_u delta_l'
    np.savetxt(tmp_path / 'a.dat', np.column_stack([TIME_S, SHAPE]), header=header)
    check_labels(tmp_path / 'a.dat')


def test_empty_shot_cell_among_named_rows_is_not_filled(tmp_path):
    rows = [f'{shot},{time},1.7,0,0.5,1,0,0' for time, shot in enumerate(['7', '7', '', '8'])]
    (path := tmp_path / 'a.csv').write_text('\n'.join([f'shot,t_s,R_m,Z_m,{OTHER_TITLES}', *rows]))
    assert read_equilibria_by_shot(path).keys() == {'', '7', '8'}


def test_limits(tmp_path, monkeypatch):
    (path := tmp_path / 'a.csv').write_text(f'time_s,R_m,Z_m,{OTHER_TITLES}\n' + '1,' * 60_000)
    with pytest.raises(InputError, match='line 2: is over 100,000 characters'):
        read_labels(path)
    (path := tmp_path / 'a.json').write_text('{"a": "\\"]]", "b": ' + '[' * 64 + ']' * 64 + '}')
    with pytest.raises(InputError, match='nested over 64 levels'):
        read_labels(path)
    with h5py.File(path := tmp_path / 'a.h5', 'w') as file:
        for name in NAMES:
            file.create_dataset(name, columns.MAX_ROWS + 1, 'f8').attrs['units'] = UNITS[name]
    with pytest.raises(InputError, match='has over 5,000,000 rows'):
        read_labels(path)
    with h5py.File(path, 'w') as file:
        file['loop'] = file['/']
    with pytest.raises(InputError, match='nested over 16 levels'):
        read_labels(path)
    monkeypatch.setattr(variables, 'MAX_MATLAB_BYTES', 2**20)
    scipy.io.savemat(
        path := tmp_path / 'a.mat', dict(a=dict(b=np.zeros(2**18))), do_compression=True
    )
    with pytest.raises(InputError, match='unpacks to over 1 MB'):
        read_labels(path)


def test_formatted_shot_numbers(tmp_path):
    cells = '30421.0', '30\xa0421', '"30,421"', '30421.000', 'A7.0'
    (path := tmp_path / 'a.csv').write_text('\n'.join(['shot,fps', *cells]), 'utf-8')
    assert read_shot_log(path, ['fps'], LabelOptions())['shot'].tolist() == ['30421'] * 4 + ['A7.0']


def test_time_of_a_subgroup_is_not_the_time_of_the_table(tmp_path):
    with h5py.File(path := tmp_path / 'a.h5', 'w') as file:
        write_group(file, NAMES[1:])
        write_group(file.create_group('camera'), ['time'])
    with pytest.raises(InputError, match='has no column time_s;'):
        check_labels(path)
    check_labels(path, columns=dict(time='camera/time'))
