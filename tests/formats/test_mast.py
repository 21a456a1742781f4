import json
import shutil
from functools import partial
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import numpy as np
import pytest
import zarr

from mmpst.cli import main
from mmpst.errors import InputError
from mmpst.formats import read_equilibria, read_flux_equilibria, read_wall
from mmpst.shots.folder import read_shot
from mmpst.shots.inspection.audit import audit_dataset
from mmpst.shots.recording import open_shot

SIGNAL_NAMES = {
    1: 'geom_axis_rc geom_axis_zc minor_radius elongation triang_upper triang_lower '
    'plasma_current_c',
    2: 'geometric_axis_r geometric_axis_z minor_radius elongation triangularity_upper '
    'triangularity_lower ip',
}
GAP_ROWS = slice(10, 21)
FRAME_TIME_S = 0.003 + 0.04 * np.arange(10)


def write_arrays(path, level, arrays):
    root = zarr.open_group(path, mode='a', zarr_format=level + 1)
    for name, values in arrays.items():
        root.create_array(name, data=np.asarray(values, np.float32))


def write_shot_store(path, level, frames, labels):
    """Level 1 marks a gap in the fits by -999, and level 2 holds the last value over it."""
    root = zarr.open_group(path, mode='w', zarr_format=level + 1)
    shape = labels.shape.copy()
    if level == 1:
        shape[GAP_ROWS] = -999
        root.create_array('rbb/data', data=frames, chunks=(4, 16, 16))
        root.create_array('rbb/time', data=FRAME_TIME_S)
        root['rbb'].attrs.update(depth=12, exposure=10.0, left=8, top=4)
    else:
        shape[GAP_ROWS] = shape[GAP_ROWS.start - 1]
        root.create_array(
            'camera_visible/camera_center',
            data=frames.transpose(1, 2, 0),
            dimension_names=('height', 'width', 'time'),
            attributes=dict(depth=12),
        )
        root.create_array('camera_visible/time', data=FRAME_TIME_S)
    group = 'efm' if level == 1 else 'equilibrium'
    names = [f'{group}/{name}' for name in ('time', *SIGNAL_NAMES[level].split())]
    write_arrays(path, level, dict(zip(names, [labels.time_s, *shape.T, labels.ip_a], strict=True)))


def check_imported_shot(directory, frames, labels, step=1):
    shot, time_s = read_shot(directory), FRAME_TIME_S[::step]
    np.testing.assert_array_equal(list(shot.frames()), frames[::step])
    expected = np.column_stack([np.interp(time_s, labels.time_s, c) for c in labels.shape.T])
    start, end = labels.time_s[[GAP_ROWS.start - 1, GAP_ROWS.stop]]
    is_in_gap = (start < time_s) & (time_s < end)
    assert is_in_gap.any()
    expected[is_in_gap] = np.nan
    np.testing.assert_allclose(shot.get_frame_labels(), expected, atol=1e-5)
    return shot


@pytest.mark.parametrize('level', [1, 2])
def test_import_from_disk(level, frames, labels, cli, tmp_path):
    for number in (30420, 30421):
        write_shot_store(tmp_path / f'shots/{number}.zarr', level, frames, labels)
    output = tmp_path / 'data'
    cli('import', tmp_path / 'shots', '--out', output, '--select', '30421', '--every', 2)
    assert [path.name for path in output.glob('[0-9]*')] == ['30421']
    shot = check_imported_shot(output / '30421', frames, labels, step=2)
    assert shot.camera.offset == ((7, 3) if level == 1 else (0, 0))
    np.testing.assert_equal(shot.exposure_ms, 0.01 if level == 1 else np.nan)


def test_import_from_local_s3_server(frames, labels, cli, run_cli_expect_error, tmp_path):
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer('127.0.0.1', 0, verbose=False)
    server.start()
    host, port = server.get_host_and_port()

    def put_object(key, body=b''):
        headers = {'x-amz-acl': 'public-read', 'Content-Type': 'application/octet-stream'}
        connection = HTTPConnection(host, port)
        connection.request('PUT', key, body, headers)
        assert connection.getresponse().status == 200

    try:
        put_object('/mast')
        write_shot_store(tmp_path / '30420.zarr', 1, frames, labels)
        for path in filter(lambda path: path.is_file(), (tmp_path / '30420.zarr').rglob('*')):
            key = f'/mast/level1/shots/{path.relative_to(tmp_path).as_posix()}'
            put_object(key, path.read_bytes())
        command = 'import', 's3://mast/level1/shots', '--out', tmp_path / 'data'
        assert '--select' in run_cli_expect_error(*command)
        assert '--s3-endpoint' in run_cli_expect_error(*command, '--select', 30420)
        command += '--s3-endpoint', f'http://{host}:{port}'
        assert '30421.zarr: the archive has no such shot' in run_cli_expect_error(
            *command, '--select', 30421
        )
        cli(*command, '--select', 30420)
    finally:
        server.stop()
    check_imported_shot(tmp_path / 'data/30420', frames, labels)


@pytest.mark.parametrize(('level', 'group', 'row_count'), [(1, 'efm', 5), (2, 'equilibrium', 1)])
def test_only_level_2_drops_equal_rows(level, group, row_count, labels, tmp_path):
    signals = zip(SIGNAL_NAMES[level].split(), labels.shape[0], strict=False)
    arrays = {f'{group}/{name}': [value] * 5 for name, value in signals}
    write_arrays(tmp_path / '1.zarr', level, arrays | {f'{group}/time': range(5)})
    assert read_equilibria([tmp_path / '1.zarr']).count == row_count


@pytest.mark.parametrize('level', [1, 2])
def test_outline_flux_and_limiter(level, lower_null, tmp_path, caplog):
    """The second slice's scalar contradicts its outline."""
    padded = np.pad(lower_null.outline, [(0, 5), (0, 0)], constant_values=9.98876992e8)
    outlines = np.stack([padded, padded + np.array([1e-5, 0])])
    psi = np.stack([lower_null.psi.T] * 2)
    if level == 1:
        arrays = {
            'efm/time': [0.1, 0.2],
            'efm/minor_radius': [0.51, 0.4],
            'efm/lcfs_r': outlines[..., 0],
            'efm/lcfs_z': outlines[..., 1],
            'efm/psirz': np.insert(psi, range(1, 20), np.nan, axis=2),
            'efm/gridr': lower_null.r,
            'efm/gridz': lower_null.z,
            'efm/limiterr': lower_null.wall[:, 0],
            'efm/limiterz': lower_null.wall[:, 1],
        }
    else:
        arrays = {
            'equilibrium/time': [0.1, 0.2],
            'equilibrium/minor_radius': [0.51, 0.4],
            'equilibrium/lcfs_r': outlines[..., 0].T,
            'equilibrium/lcfs_z': outlines[..., 1].T,
            'equilibrium/psi': psi.transpose(1, 2, 0),
            'equilibrium/major_radius': lower_null.r,
            'equilibrium/z': lower_null.z,
            'wall/limiter_r': lower_null.wall[:, 0],
            'wall/limiter_z': lower_null.wall[:, 1],
        }
    write_arrays(path := tmp_path / '1.zarr', level, arrays)
    labels = read_equilibria([path])
    lower_null.check_boundary(labels.boundaries[0])
    np.testing.assert_allclose(labels.shape[:, 2], [0.51, lower_null.minor_radius], atol=1e-3)
    assert 'at 0.2 s: its scalar a_m is 0.400, but its outline gives 0.5' in caplog.text
    np.testing.assert_allclose([labels.wall, read_wall(path)], [lower_null.wall] * 2, atol=1e-6)
    first, _ = read_flux_equilibria([tmp_path])
    np.testing.assert_allclose(first.flux.psi, lower_null.psi, atol=1e-6)


@pytest.mark.parametrize('level', [1, 2])
def test_listed_x_points_are_used_without_flux(level, lower_null, tmp_path):
    arrays = dict(time=[0.1], lcfs_r=lower_null.outline[:, :1], lcfs_z=lower_null.outline[:, 1:])
    if level == 1:
        arrays |= dict(xpoint1_rc=[1.5], xpoint1_zc=[1.2], xpoint2_rc=[1.71], xpoint2_zc=[-1.01])
    else:
        arrays |= dict(x_point_r=[[1.5], [1.71]], x_point_z=[[1.2], [-1.01]])
    group = 'efm' if level == 1 else 'equilibrium'
    write_arrays(tmp_path / '1.zarr', level, {f'{group}/{k}': v for k, v in arrays.items()})
    (boundary,) = read_equilibria([tmp_path / '1.zarr']).boundaries
    assert boundary.topology == 'lower'
    np.testing.assert_allclose(boundary.x_lower, [1.71, -1.01], atol=1e-6)


def test_pickled_array_is_not_decoded(tmp_path):
    write_arrays(tmp_path / '1.zarr', 1, {'efm/time': [0.1]})
    header = tmp_path / '1.zarr/efm/time/.zarray'
    metadata = json.loads(header.read_text()) | dict(dtype='|O', filters=[dict(id='pickle')])
    header.write_text(json.dumps(metadata))
    with pytest.raises(InputError, match='pickle'):
        read_equilibria([tmp_path / '1.zarr'])


@pytest.mark.parametrize(
    ('arrays', 'cause'),
    [
        ({'efm/elongation': [1]}, 'no one-dimensional array efm/time'),
        ({'efm/time': [1, 2], 'efm/elongation': [1]}, r'elongation has shape \(1,\) for 2 times'),
        ({'efm/time': [1], 'efm/lcfs_r': [1], 'efm/lcfs_z': [1]}, 'lcfs has shape'),
        ({'efm': [1]}, 'has no equilibrium'),
    ],
)
def test_incomplete_store_names_the_cause(arrays, cause, tmp_path):
    write_arrays(tmp_path / '1.zarr', 1, arrays)
    with pytest.raises(InputError, match=f'1.zarr: .*{cause}'):
        read_equilibria([tmp_path / '1.zarr'])


def test_import_from_local_http_server(frames, labels, cli, run_cli_expect_error, tmp_path):
    write_shot_store(tmp_path / 'shots/30420.zarr', 1, frames, labels)
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(('127.0.0.1', 0), handler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        url, options = f'http://127.0.0.1:{server.server_port}/shots', ('--out', tmp_path / 'data')
        try:
            cli('import', f'{url}/30420.zarr/', *options)
            assert 'no such shot' in run_cli_expect_error('import', url, '--select', 9, *options)
        finally:
            server.shutdown()
    check_imported_shot(tmp_path / 'data/30420', frames, labels)


def test_download_of_single_groups(frames, labels, cli, tmp_path):
    write_shot_store(tmp_path / 'archive.zarr', 1, frames, labels)
    for group in ('1.zarr/rbb', '1.zarr/efm', '2.zarr/rbb'):
        shutil.copytree(tmp_path / 'archive.zarr' / group[-3:], tmp_path / 'shots' / group)
    cli('import', tmp_path / 'shots', '--out', tmp_path / 'data')
    check_imported_shot(tmp_path / 'data/1', frames, labels)
    assert read_shot(tmp_path / 'data/2').labels is None


def test_level_2_without_camera_names_level_1(tmp_path):
    write_arrays(tmp_path / '1.zarr', 2, {'equilibrium/time': [0.1]})
    with pytest.raises(InputError, match='give level 1'):
        open_shot(tmp_path / '1.zarr')


def test_import_groups_shots_by_window_and_view(frames, labels, cli, capsys, tmp_path):
    write_shot_store(tmp_path / 'archive.zarr', 1, frames, labels)
    changes = {1: dict(top=20), 2: {}, 3: dict(view='hm10  NORMAL'), 4: dict(view='upside down')}
    for number, change in (changes | {5: changes[4], 6: {}}).items():
        path = shutil.copytree(tmp_path / 'archive.zarr', tmp_path / f'shots/{number}.zarr')
        zarr.open_group(path / 'rbb').attrs.update(dict(view='HM10 normal') | change)
    command = ['import', str(tmp_path / 'shots'), '--out']
    for _ in range(2):  # The second run has only the other views left.
        assert main([*command, str(tmp_path / 'data')]) == 3
        output = capsys.readouterr().out
        assert '--select 4-5.' in output and '--select 1.' in output
        assert sorted(path.name for path in tmp_path.glob('data/[0-9]')) == ['2', '3', '6']
    cli(*command, tmp_path / 'other', '--select', '4-5')
    cli(*command, tmp_path / 'other', '--select', '4-5', '--overwrite', '--transpose')
    cli(*command, tmp_path / 'other', '--select', '4-5', '--overwrite')
    (tmp_path / 'other/4').rename(tmp_path / 'data/4')
    problems = audit_dataset(tmp_path / 'data').problems
    assert any("4/shot.json: has the view 'view upside down'" in text for text in problems)


def test_import_beside_version_1_shots_keeps_their_window_offset(frames, labels, cli, tmp_path):
    for number in (1, 2):
        write_shot_store(tmp_path / f'{number}.zarr', 1, frames, labels)
    cli('import', tmp_path / '1.zarr', '--out', tmp_path / 'data')
    info = dict(pixel_format='Mono12', offset=[8, 4], imported='0' * 20)
    (tmp_path / 'data/1/shot.json').write_text(json.dumps(info))
    cli('import', tmp_path / '2.zarr', '--out', tmp_path / 'data')
    assert read_shot(tmp_path / 'data/2').camera.offset == (8, 4)


@pytest.mark.parametrize('chunk', ['rbb/data/1.1.2', 'rbb/time/0', 'efm/time/0'])
def test_missing_chunk_of_frames_or_times_is_refused(
    chunk, frames, labels, run_cli_expect_error, tmp_path
):
    write_shot_store(tmp_path / '1.zarr', 1, frames, labels)
    (tmp_path / '1.zarr' / chunk).unlink()
    message = run_cli_expect_error('import', tmp_path / '1.zarr', '--out', tmp_path / 'data')
    assert f'the chunk {chunk} is missing' in message
    assert not list(tmp_path.glob('data/*/'))


def test_missing_label_chunk_gives_no_label(cases_root, caplog):
    labels = read_equilibria([cases_root / 'zarr_missing_label_chunk/7.zarr'])
    is_missing = np.isnan(labels.shape[:, 4])
    np.testing.assert_allclose(labels.time_s[is_missing], np.arange(35, 70, 5) / 1000)
    assert np.nanmin(labels.shape[:, 4]) > 0.29
    assert 'efm/triang_upper/c/1 is missing' in caplog.text


def test_outline_with_missing_chunk_is_not_used(lower_null, tmp_path):
    write_arrays(path := tmp_path / '1.zarr', 1, {'efm/time': [1, 2]})
    for axis, values in zip('rz', lower_null.outline.T, strict=True):
        group = zarr.open_group(path / 'efm')
        group.create_array(f'lcfs_{axis}', data=np.stack([values] * 2), chunks=(1, 40))
    (path / 'efm/lcfs_r/1.1').unlink()
    assert read_equilibria([path]).has_shape.tolist() == [True, False]


def test_current_stored_as_single_nan_is_absent(cases_root):
    labels = read_equilibria([cases_root / 'zarr_single_nan_current/7.zarr'])
    assert labels.count == 21 and np.isnan(labels.ip_a).all()
    assert labels.shape[0, 0] == pytest.approx(0.85)
