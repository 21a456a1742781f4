import csv
import shutil
from itertools import groupby

import eqmdsk
import numpy as np
import pytest
from freeqdsk import geqdsk

from mmpst.errors import InputError
from mmpst.formats import read_equilibria, read_flux_equilibria, read_wall
from mmpst.formats.aeqdsk import parse_a_file
from mmpst.formats.efit import read_g_file
from mmpst.plasma.gaps import measure_gaps
from mmpst.plasma.targets import SHAPE_TARGETS


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def check_labels(labels, rows):
    expected = [[float(row[name]) for name in ('time_s', *SHAPE_TARGETS.columns)] for row in rows]
    actual = np.column_stack([labels.time_s, labels.shape])
    np.testing.assert_allclose(actual, expected, atol=1.1e-6, rtol=0)
    np.testing.assert_allclose(labels.ip_a, [float(row['Ip_A']) for row in rows], atol=0.11, rtol=0)


def write_g_file(directory, plasma, shot=7, time_ms=100, outline=None):
    outline = plasma.outline if outline is None else outline
    data = dict.fromkeys(('rcentr', 'rmagx', 'zmagx', 'simagx', 'sibdry', 'bcentr'), 1.0)
    data |= dict.fromkeys(('fpol', 'pres', 'qpsi'), np.ones(len(plasma.r)))
    data |= dict(rleft=plasma.r[0], rdim=np.ptp(plasma.r), zmid=plasma.z.mean())
    data |= dict(zdim=np.ptp(plasma.z), psi=plasma.psi, cpasma=1e6)
    data |= dict(rbdry=outline[:, 0], zbdry=outline[:, 1])
    data |= dict(rlim=plasma.wall[:, 0], zlim=plasma.wall[:, 1])
    path = directory / f'g{shot:06}.{time_ms:05}'
    with path.open('w') as file:
        geqdsk.write(data, file, shot=shot, time=time_ms)
    return path


def test_g_file_gives_x_point_flux_and_wall(lower_null, tmp_path):
    path = write_g_file(tmp_path, lower_null)
    labels = read_equilibria([path])
    lower_null.check_boundary(labels.boundaries[0])
    np.testing.assert_allclose(labels.shape, [lower_null.shape], atol=0.005)
    np.testing.assert_array_equal([labels.wall, read_wall(path)], [lower_null.wall] * 2)
    write_g_file(tmp_path, lower_null, shot=8)
    first, _ = read_flux_equilibria([tmp_path])
    np.testing.assert_allclose(first.flux.psi, lower_null.psi, atol=1e-8)


def test_x_point_between_outline_points(cases_root):
    (equilibrium,) = read_flux_equilibria([cases_root / 'gfile_xpoint_between_points'])
    np.testing.assert_allclose(equilibrium.shape, [1.7, 0, 0.55, 1.818, 0.545, 0.545], atol=0.025)
    assert equilibrium.boundary.topology == 'double'
    np.testing.assert_allclose(equilibrium.boundary.x_lower, [1.4, -1], atol=0.01)
    assert equilibrium.flux is None  # Its flux map is a placeholder.


def test_outline_with_nan_is_refused(cases_root):
    with pytest.raises(InputError, match=r'g012345.00250 at 0.25 s: .* missing points \(NaN'):
        read_equilibria([cases_root / 'gfile_nan_boundary'])


def test_invalid_outline_voids_only_its_slice(lower_null, tmp_path, caplog):
    write_g_file(tmp_path, lower_null)
    write_g_file(tmp_path, lower_null, time_ms=110, outline=lower_null.crossed_outline)
    assert read_equilibria([tmp_path]).has_shape.tolist() == [True, False]
    assert 'g000007.00110 at 0.11 s: its outline crosses itself' in caplog.text
    assert [equilibrium.time_s for equilibrium in read_flux_equilibria([tmp_path])] == [0.1]


@pytest.mark.parametrize(
    ('field', 'expected'), [('0.25D+06', 2.5e5), ('-0.250-100', -2.5e-101), ('*' * 16, np.nan)]
)
def test_fortran_number_formats_and_latin_1_header(field, expected, lower_null, tmp_path):
    path = write_g_file(tmp_path, lower_null)
    lines = path.read_text().splitlines()
    lines[0] = '\xb5\x85' + lines[0]
    lines[3] = field.rjust(16) + lines[3][16:]
    path.write_bytes('\r\n'.join(lines).encode('latin-1'))
    np.testing.assert_equal(read_g_file(path).ip_a, expected)


def test_real_g_files_match_freeqdsk(real_data_root):
    paths = [*real_data_root.glob('efit/*/g*'), *real_data_root.glob('geqdsk/*_g*')]
    assert len(paths) == 14
    for path in paths:
        actual = read_g_file(path)
        with path.open(encoding='latin-1') as file:
            expected = geqdsk.read(file)
        np.testing.assert_array_equal(actual.flux.psi, expected.psi)
        np.testing.assert_allclose(actual.flux.r, expected.r_grid[:, 0], atol=1e-12)
        np.testing.assert_allclose(actual.flux.z, expected.z_grid[0], atol=1e-12)
        np.testing.assert_array_equal(actual.limiter.T, [expected.rlim, expected.zlim])
        assert (len(actual.outline), actual.ip_a) == (expected.nbdry, expected.cpasma)


def test_real_directories_give_a_file_scalars(real_data_root):
    rows = read_rows(real_data_root / 'efit/expected.csv')
    labelled_count = 0
    for name, group in groupby(rows, lambda row: row['folder']):
        sources = [real_data_root / 'efit' / name]
        if expected := [row for row in group if row['status'] == 'ok']:
            check_labels(read_equilibria(sources), expected)
            labelled_count += 1
        else:
            with pytest.raises(InputError, match='vacuum'):
                read_equilibria(sources)
    assert labelled_count == 7


def test_real_x_points_topology_and_gaps_match_a_files(real_data_root):
    rows = [row for row in read_rows(real_data_root / 'efit/expected.csv') if row['status'] == 'ok']
    assert len(read_flux_equilibria([real_data_root / 'efit'])) == len(rows) == 8
    for row in rows:
        directory = real_data_root / 'efit' / row['folder']
        labels = read_equilibria([directory / row['g_file']])
        a_file, boundary = eqmdsk.AFile(directory / row['a_file']), labels.boundaries[0]
        is_double = abs(a_file['DRSEP']) < 0.5  # In centimetres.
        expected_topology = (
            'double' if is_double else dict(SNT='upper', SNB='lower')[a_file['LIMLOC']]
        )
        assert boundary.topology == expected_topology
        listed = np.column_stack([a_file['RSEPS'], a_file['ZSEPS']]) / 100
        for x_point in (boundary.x_lower, boundary.x_upper):
            if x_point is not None:
                assert np.hypot(*(listed - x_point).T).min() < 1e-6
        gaps = measure_gaps(labels.wall, boundary.outline)
        assert gaps['inner'] == pytest.approx(a_file['GAPIN'] / 100, abs=1e-3)
        # EFIT applies DIII-D's wall sections to NSTX-U too, where only the inner one fits.
        if row['folder'].startswith('DIIID'):
            expected = [a_file[key] / 100 for key in ('GAPOUT', 'GAPTOP', 'GAPBOT')]
            actual = [gaps[name] for name in ('outer', 'top', 'bottom')]
            np.testing.assert_allclose(actual, expected, atol=0.005)


def test_real_g_file_alone_matches_bounding_box_formula(real_data_root, tmp_path):
    for row in read_rows(real_data_root / 'geqdsk/expected.csv'):
        path = shutil.copy(real_data_root / 'geqdsk' / row['g_file'], tmp_path)
        check_labels(read_equilibria([path], smooth_tips=False), [row])


def test_failed_fit_is_excluded_even_if_only_g_files_are_named(real_data_root, caplog):
    caplog.set_level('INFO')
    labels = read_equilibria(list((real_data_root / 'efit/DIIID_efit02').glob('g*')))
    assert labels.time_s.tolist() == [2.7]
    assert 'a186610.02600: left out: EFIT flagged the fit as failed (lflag 21)' in caplog.text


@pytest.mark.parametrize(
    ('other_source', 'cause'),
    [('DIIID_ece', 'two fits at 2.4 s disagree'), ('NSTX_efit01', 'one shot')],
)
def test_files_of_other_runs_or_shots_are_refused(other_source, cause, real_data_root):
    sources = [real_data_root / 'efit' / name for name in ('DIIID_efit01', other_source)]
    with pytest.raises(InputError, match=cause):
        read_equilibria(sources)


def test_a_file_that_contradicts_its_g_file_is_refused(real_data_root, tmp_path):
    shutil.copy(real_data_root / 'efit/DIIID_efit01/g186610.02400', tmp_path)
    shutil.copy(real_data_root / 'efit/DIIID_ece/a186610.02400', tmp_path)
    with pytest.raises(InputError, match=r'disagree \(R_m is 1.729 and 1.620\)'):
        read_equilibria([tmp_path])


@pytest.mark.parametrize('name', ['g186610.02400', 'a186610.02400'])
@pytest.mark.parametrize('byte_count', [0, 70, 700])
def test_truncated_file_is_refused(name, byte_count, real_data_root, tmp_path):
    content = (real_data_root / 'efit/DIIID_efit01' / name).read_bytes()
    (tmp_path / name).write_bytes(content[:byte_count])
    with pytest.raises(InputError, match=f'{name}: is not a valid EFIT file'):
        read_equilibria([tmp_path])


def test_file_name_adds_microseconds_but_must_match_header(lower_null, tmp_path):
    path = write_g_file(tmp_path, lower_null).rename(tmp_path / 'g7.00100_250')
    assert read_equilibria([path]).time_s.tolist() == [0.10025]
    with pytest.raises(InputError, match=r'disagree on the time \(100, which is 0.1 s, and 00200'):
        read_equilibria([path.rename(tmp_path / 'g7.00200')])


def test_smooth_tips_are_closer_to_efit_triangularity(real_data_root, tmp_path):
    errors = {True: [], False: []}
    for row in read_rows(real_data_root / 'efit/expected.csv'):
        if row['status'] == 'no_plasma':
            continue
        path = tmp_path / row['g_file']
        shutil.copyfile(real_data_root / 'efit' / row['folder'] / row['g_file'], path)
        expected = [float(row['delta_u']), float(row['delta_l'])]
        for smooth_tips, values in errors.items():
            values.append(np.abs(read_equilibria([path], smooth_tips).shape[0, 4:] - expected))
    smooth, vertex = np.array(errors[True]), np.array(errors[False])
    assert smooth.max() < 0.025 < 0.05 < vertex.max()
    assert smooth.mean() < vertex.mean() / 2


def format_g_file(plasma, header, field_format, fields_per_line, layout):
    """`layout` is 'blocks' as EFIT writes it, 'stream', 'padded' with zeros, or psi in 'rows'."""
    r, z = plasma.r, plasma.z
    scalars = [np.ptp(r), np.ptp(z), 1.7, r[0], z.mean(), 1.7, 0, 0, 1 / 3, 2, 1e6, *[0] * 9]
    psi_blocks = list(plasma.psi.T) if layout == 'rows' else [plasma.psi.T.ravel()]
    profiles = [scalars, *[np.zeros(len(r))] * 4, *psi_blocks, np.ones(len(r))]
    points = [plasma.outline.ravel(), plasma.wall.ravel()]

    def format_blocks(blocks):
        for block in [np.concatenate(blocks)] if layout == 'stream' else blocks:
            block = np.pad(block, (0, -len(block) % 5 if layout == 'padded' else 0))
            for start in range(0, len(block), fields_per_line):
                yield ''.join(field_format % x for x in block[start : start + fields_per_line])

    counts = f'{len(plasma.outline)} {len(plasma.wall)}'
    return '\n'.join([header, *format_blocks(profiles), counts, *format_blocks(points), 'END 1 2'])


@pytest.mark.parametrize(
    ('header', 'field_format', 'fields_per_line', 'layout'),
    [
        ('FIESTA v8 0 33 41', '%16.9E', 5, 'rows'),
        ('tMaker: 2024-03-01   0  33  41  33', '%16.9e', 5, 'padded'),
        ('LIUQE'.ljust(48) + '   3  33  41 COCOS=17', '%17.9e', 5, 'stream'),
        ('33, 41', ' %.10g', 4, 'blocks'),
        ('list-directed           3          33          41', '%26.16E', 3, 'blocks'),
    ],
)
def test_g_file_dialects(header, field_format, fields_per_line, layout, lower_null, tmp_path):
    path = tmp_path / 'design.txt'
    path.write_text(format_g_file(lower_null, header, field_format, fields_per_line, layout))
    (equilibrium,) = read_flux_equilibria([tmp_path])
    assert np.isnan(equilibrium.time_s) and equilibrium.ip_a == 1e6
    lower_null.check_boundary(equilibrium.boundary)
    np.testing.assert_allclose(equilibrium.flux.psi, lower_null.psi, atol=1e-8)
    np.testing.assert_allclose(read_wall(path), lower_null.wall)


def test_g_file_with_a_lost_line_is_refused(lower_null, tmp_path):
    path = write_g_file(tmp_path, lower_null)
    lines = path.read_text().splitlines()
    path.write_text('\n'.join(lines[:50] + lines[51:]))
    with pytest.raises(
        InputError, match='1533 numbers before nbbbs, but its 33x41 grid needs 1538'
    ):
        read_equilibria([path])


def test_import_finds_g_files_under_any_name(lower_null, cli, tmp_path):
    names = {
        '30421': ['30421/eq_0100.txt', '30421/eq_0110.txt'],
        '30422': ['EQDSK_30422_100', 'EQDSK_30422_110'],
    }
    (tmp_path / 'efit/30421').mkdir(parents=True)
    (tmp_path / 'efit/30421/notes.txt').write_text('Run 1 2\n')
    for shot in names:
        np.save(tmp_path / f'{shot}.npy', np.zeros((3, 16, 16), np.uint8))
        for name in names[shot]:
            write_g_file(tmp_path, lower_null, 0, 0).rename(tmp_path / 'efit' / name)
    options = ['--pixel-format', 'Mono8', '--fps', '200', '--start', '0.1', '--time-unit', 'ms']
    cli('import', tmp_path, '--labels', tmp_path / 'efit', '--out', tmp_path / 'data', *options)
    for shot in names:
        labels = read_equilibria([tmp_path / 'data' / shot / 'labels.csv'])
        assert labels.time_s.tolist() == [0.1, 0.11]


def test_real_a_files_match_eqmdsk(real_data_root):
    paths = [*real_data_root.glob('efit/*/a*'), *real_data_root.glob('geqdsk/*_a*')]
    assert len(paths) == 11
    for path in paths:
        (actual,), expected = parse_a_file(path.read_bytes()), eqmdsk.AFile(path)
        assert [actual.shot, actual.time_ms, actual.ip_a, *actual.shape] == [
            expected[key]
            for key in [
                'SHOT',
                'TIME',
                'IPMHD',
                'RCNTR',
                'ZCNTR',
                'AMINOR',
                'ELONG',
                'UTRI',
                'LTRI',
            ]
        ]
        np.testing.assert_array_equal(actual.x_points.T, [expected['RSEPS'], expected['ZSEPS']])


def test_g_files_take_precedence_over_a_binary_copy(lower_null, tmp_path, caplog):
    (tmp_path / '7.mat').touch()
    assert read_equilibria([tmp_path / '7.mat', write_g_file(tmp_path, lower_null)]).count == 1
    assert '7.mat: is not read' in caplog.text
