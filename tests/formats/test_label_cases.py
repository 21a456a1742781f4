"""Small files with the faults of real ones, each against the values that it was made from."""

import numpy as np
import pytest

from mmpst.formats import LabelOptions, read_equilibria_by_shot
from mmpst.formats.shot_log import read_shot_log
from mmpst.shots.labels import read_labels

SHAPE = [1.7, 0.05, 0.55, 1.7, 0.2, 0.5]
MATLAB_COLUMNS = 'time_ms=time', 'R_cm=rsurf', 'Z_cm=zsurf', 'a_cm=aminor', 'Ip_kA=ipmhd'
LOG_COLUMNS = dict(shot='Schuss', start='t0 Kamera', fps='Bildrate', exposure_ms='Belichtung')


@pytest.fixture
def run_labels(cases_root, cli, tmp_path):
    def run(source, *options):
        cli('labels', cases_root / source, '--out', tmp_path / 'out.csv', *options)
        return read_labels(tmp_path / 'out.csv')

    return run


@pytest.fixture
def get_labels_error(cases_root, run_cli_expect_error, tmp_path):
    return lambda source, *options: run_cli_expect_error(
        'labels', cases_root / source, '--out', tmp_path / 'out.csv', *options
    )


@pytest.mark.parametrize(
    'source',
    [
        'afile_no_extended_block/g012345.00250',
        'gfile_counts_free_format',
        'gfile_counts_list_directed',
        'gfile_counts_shifted',
        'gfile_header_sizes_only',
        'gfile_nul_in_trailer',
        'gfile_other_name/12345_t0.25.eqdsk',
        'imas_hdf5',
        'imas_hdf5/equilibrium.h5',
        'imas_hdf5/omas.h5',
        'picture_beside_gfile/efit',
    ],
)
def test_single_equilibrium(source, run_labels):
    labels = run_labels(source)
    assert labels.time_s.tolist() == [0.25] and all(labels.boundaries)
    np.testing.assert_allclose(labels.shape[0, :4], SHAPE[:4], atol=1e-4)
    np.testing.assert_allclose(labels.shape[0, 4:], SHAPE[4:], atol=0.01)


@pytest.mark.parametrize('source', ['afile_two_times', 'omas_json_nan/eq.json'])
def test_two_times(source, run_labels):
    labels = run_labels(source)
    assert labels.time_s.tolist() == [0.25, 0.26]
    np.testing.assert_allclose(labels.shape, [SHAPE, [1.71, *SHAPE[1:]]])


def test_g_file_in_centimetres_is_refused(get_labels_error):
    assert 'give lengths in metres' in get_labels_error('gfile_centimetres')


def test_time_without_unit_needs_an_option(run_labels, get_labels_error):
    assert 'if 025080 is the time, pass its --time-unit' in get_labels_error('gfile_time_not_ms')
    assert run_labels('gfile_time_not_ms', '--time-unit', '10us').time_s.tolist() == [0.2508]
    assert run_labels('gfile_time_not_ms', '--time', '0.3').time_s.tolist() == [0.3]


@pytest.mark.parametrize('source', ['afile_two_times', 'omas_json_nan/eq.json'])
def test_time_option_is_refused_for_several_equilibria(source, get_labels_error):
    assert '2 equilibria, but --time is that of one' in get_labels_error(source, '--time', '1')


def test_classic_netcdf_is_not_called_damaged(get_labels_error):
    message = get_labels_error('netcdf3_called_damaged/eq.nc')
    assert 'is no IMAS file' in message and "its columns are 'r', 'z'" in message


@pytest.mark.parametrize(
    'case', ['csv_units_row', 'sheet_shot_as_float', 'sheet_shot_on_first_row']
)
def test_spreadsheet_keeps_all_rows(case, cases_root):
    (path,) = (cases_root / case).glob('*.csv')
    labels = read_equilibria_by_shot(path).get('30421') or read_labels(path)
    np.testing.assert_allclose(labels.time_s, 0.1 + np.arange(8) / 1000)
    np.testing.assert_allclose(labels.shape[:, 0], 1.7 + np.arange(8) / 1000)


@pytest.mark.parametrize('suffix', ['csv', 'h5', 'nc', 'mat'])
def test_lab_formats_give_the_same_labels(suffix, cases_root, run_labels):
    options = ('--columns', *MATLAB_COLUMNS) if suffix == 'mat' else ()
    labels = run_labels(f'lab_formats/efit_41200.{suffix}', *options)
    lines = (cases_root / 'lab_formats/efit_41200.csv').read_text().replace(',', '.').splitlines()
    stored = np.genfromtxt(lines[1:], delimiter=';')
    np.testing.assert_allclose(labels.time_s, stored[:, 0] / 1000)
    np.testing.assert_allclose(labels.shape, stored[:, 3:9] / [100, 100, 100, 1, 1, 1], atol=1e-6)
    np.testing.assert_allclose(labels.ip_a, stored[:, 9] * 1000, atol=0.06)


def test_matlab_file_without_units_lists_them_in_one_message(get_labels_error):
    message = get_labels_error('lab_formats/efit_41200.mat')
    assert "states no unit of 'time', 'rsurf', 'zsurf', 'aminor'; its columns are" in message
    assert "--columns time_UNIT='time' R_UNIT='rsurf'" in message


@pytest.mark.parametrize('name', ['Schussbuch.csv', 'Schussbuch.xlsx'])
def test_shot_log(name, cases_root):
    options = LabelOptions(columns=LOG_COLUMNS, encoding='cp1252')
    log = read_shot_log(
        cases_root / 'lab_formats' / name, ['start_s', 'fps', 'exposure_ms'], options
    )
    assert (log['shot'][0], len(log['shot'])) == ('41200', 24)
    np.testing.assert_allclose([log[name][0] for name in list(log)[1:]], [0.04692, 20, 0.321])


def test_import_with_lab_tables(cases_root, cli, run_cli_expect_error, tmp_path):
    np.save(tmp_path / 'cam_41200.npy', np.zeros((3, 16, 16), np.uint8))
    directory = cases_root / 'lab_formats'
    command = ['import', tmp_path / 'cam_41200.npy', '--pixel-format', 'Mono8']
    command += ['--out', tmp_path / 'data', '--labels', directory / 'efit_41200.mat']
    command += ['--shots', directory / 'Schussbuch.csv']
    assert 'or pass its --encoding' in run_cli_expect_error(*command)
    command += ['--encoding', 'cp1252']
    assert "its columns are 'Schuss', 'Datum'" in run_cli_expect_error(*command)
    command += ['--columns', *map('='.join, LOG_COLUMNS.items()), *MATLAB_COLUMNS]
    assert '1 imported' in cli(*command)
    assert (tmp_path / 'data/41200/frames.csv').read_text().split()[1] == '0.04692,0.321'
    assert read_labels(tmp_path / 'data/41200/labels.csv').shape[3, 0] == 0.73486
    assert '1 already there' in cli(*command)
    assert 'other files or options' in run_cli_expect_error(*command[:-1], 'Ip_A=ipmhd')
