import re
import shutil

import numpy as np
import pytest

from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.plasma.boundary import Boundary, Topology
from mmpst.plasma.outline import build_outline
from mmpst.shots.data_directory import read_data_wall, write_data_wall
from mmpst.shots.folder import read_shot, write_shot
from mmpst.shots.labels import checked_labels

WALL = np.array([[1.0, -1.2], [2.5, -1.2], [2.5, 1.2], [1.0, 1.2]])
TOPOLOGIES = [Topology.LIMITED, Topology.LOWER, Topology.LOWER, None, Topology.DOUBLE]


def make_labels():
    """At 0 to 4 s, R is 1.7 m plus 1 cm/s. The row at 3 s has no outline."""
    shape = np.array([[1.7 + 0.01 * index, 0, 0.5, 1.6, 0, 0] for index in range(5)])
    boundaries = []
    for index, (row, topology) in enumerate(zip(shape, TOPOLOGIES, strict=True)):
        x_lower = None if topology == Topology.LIMITED else np.array([row[0], -0.8])
        x_upper = np.array([row[0], 0.8]) if topology == Topology.DOUBLE else None
        outline = build_outline(row, quarter_points=10 + index)
        boundaries.append(topology and Boundary(outline, topology, x_lower, x_upper))
    return checked_labels('test', range(5), shape, boundaries=boundaries)


def write_outlined_shot(directory, seed=0):
    frames = np.random.default_rng(seed).integers(0, 256, (7, 16, 16), np.uint8)
    time_s = [-1, 0, 0.5, 1.25, 2.5, 3, 4]
    write_shot(directory, frames, Camera(16, 16, 'Mono8'), time_s, labels=make_labels())
    return directory


def write_wall(path, wall):
    np.savetxt(path, 100 * wall, delimiter=',', header='R (cm),Z (cm)', comments='')
    return path


def get_topologies(directory):
    return [boundary and boundary.topology for boundary in read_shot(directory).labels.boundaries]


@pytest.fixture
def outlined_data(tmp_path):
    for seed in range(3):
        write_outlined_shot(tmp_path / f'source/{seed + 1}', seed)
    return tmp_path / 'source'


def test_boundaries_round_trip_and_labels_csv_keeps_its_columns(tmp_path):
    shot = read_shot(write_outlined_shot(tmp_path / '1'))
    header = (shot.path / 'labels.csv').read_text().splitlines()[0]
    assert header == 'time_s,R_m,Z_m,a_m,kappa,delta_u,delta_l,Ip_A'
    assert get_topologies(shot.path) == TOPOLOGIES
    for row in (0, 1, 4):
        actual, expected = shot.labels.boundaries[row], make_labels().boundaries[row]
        np.testing.assert_allclose(actual.outline, expected.outline, atol=1e-6)
        assert actual.x_lower == pytest.approx(expected.x_lower, abs=1e-6)
        assert actual.x_upper == pytest.approx(expected.x_upper, abs=1e-6)


def test_frame_boundaries_interpolate_x_points_only_within_a_topology(tmp_path):
    boundaries = read_shot(write_outlined_shot(tmp_path / '1')).get_frame_boundaries()
    assert [index for index, item in enumerate(boundaries) if item is None] == [0, 4, 5]
    across_change, within_lower = boundaries[2:4]
    assert (across_change.topology, across_change.x_lower) == (None, None)
    assert across_change.outline[:, 0].max() == pytest.approx(2.205, abs=1e-3)
    assert within_lower.topology == Topology.LOWER
    assert within_lower.x_lower == pytest.approx([1.7125, -0.8], abs=1e-6)


def test_shot_with_six_numbers_has_no_boundaries(checkout):
    shot = read_shot(checkout / 'tests/data/released/ba873a0/shots/sim00001')
    assert shot.labels.boundaries is None
    assert shot.get_frame_boundaries() == [None] * 10
    assert read_data_wall(shot.path.parent) is None


def test_edited_and_removed_rows_lose_their_outlines(tmp_path, caplog):
    path = write_outlined_shot(tmp_path / '1') / 'labels.csv'
    header, *rows = path.read_text().splitlines()
    path.write_text('\n'.join([header, rows[2], rows[1].replace('1.71', '1.75'), *rows[3:]]))
    assert get_topologies(path.parent) == [None, Topology.LOWER, None, Topology.DOUBLE]
    assert '2 of its 4 outlines are not used' in caplog.text


def test_labels_command_replaces_outlines_together_with_labels(cli, outlined_data, tmp_path):
    path = outlined_data / '1/labels.csv'
    cli('labels', shutil.copy(path, tmp_path / 'six_numbers.csv'), '--out', path)
    assert read_shot(path.parent).labels.boundaries is None
    cli('labels', outlined_data / '2/labels.csv', '--out', path)
    assert get_topologies(path.parent) == TOPOLOGIES


@pytest.mark.parametrize('damage', ['truncated', 'pickled'])
def test_damaged_boundaries_file_is_named(damage, tmp_path):
    path = write_outlined_shot(tmp_path / '1') / 'labels.boundaries.npz'
    if damage == 'truncated':
        path.write_bytes(path.read_bytes()[:500])
    else:
        np.savez(path, time_s=np.array([print], object))
    with pytest.raises(InputError, match=r'labels\.boundaries\.npz: cannot be read'):
        read_shot(path.parent).get_frame_boundaries()


def test_data_wall_is_never_replaced(tmp_path):
    write_data_wall(tmp_path, WALL)
    write_data_wall(tmp_path, np.roll(WALL, 1, axis=0) + 1e-4)
    with pytest.raises(InputError, match=r'wall\.csv: differs by up to 5\.0 cm'):
        write_data_wall(tmp_path, WALL + np.array([0.05, 0]))
    assert sorted(read_data_wall(tmp_path).tolist()) == sorted(WALL.tolist())


def test_import_copies_outlines_and_wall_and_keeps_a_different_wall(
    outlined_data, cli, tmp_path, caplog
):
    write_data_wall(outlined_data, WALL)
    cli('import', outlined_data, '--out', tmp_path / 'data')
    assert get_topologies(tmp_path / 'data/2') == TOPOLOGIES
    np.testing.assert_array_equal(read_data_wall(tmp_path / 'data'), read_data_wall(outlined_data))
    write_data_wall(tmp_path / 'other', WALL * [1, 1.1])
    cli('import', outlined_data, '--out', tmp_path / 'other')
    assert caplog.text.count('wall.csv: differs by up to 12.0 cm') == 1
    assert read_data_wall(tmp_path / 'other').max(axis=0) == pytest.approx([2.5, 1.32])


def test_import_checks_the_wall_option(outlined_data, cli, run_cli_expect_error, tmp_path):
    command = 'import', outlined_data, '--out', tmp_path / 'data'
    small_path = write_wall(tmp_path / 'small.csv', WALL * [1, 0.5])
    cause = 'small.csv: this wall does not hold the plasma of shot 1 at 0 s'
    assert cause in run_cli_expect_error(*command, '--wall', small_path)
    cli(*command)
    assert cause in run_cli_expect_error(*command, '--wall', small_path)
    assert read_data_wall(tmp_path / 'data') is None
    assert '3 already there' in cli(*command, '--wall', write_wall(tmp_path / 'right.csv', WALL))
    larger_path = write_wall(tmp_path / 'larger.csv', WALL * [1, 2])
    assert 'is kept' in run_cli_expect_error(*command, '--overwrite', '--wall', larger_path)
    assert read_data_wall(tmp_path / 'data').max(axis=0) == pytest.approx([2.5, 1.2])


def test_inspect_reports_topologies_gaps_and_a_wall_that_is_too_small(
    outlined_data, cli, run_cli_expect_error, tmp_path
):
    (outlined_data / '1/labels.boundaries.npz').unlink()
    write_wall(outlined_data / 'wall.csv', WALL)
    command = 'inspect', outlined_data, '--picture', tmp_path / 'sheet.png'
    output = cli(*command)
    assert '2 of 3 shots have outlines: 4 lower, 2 limited, 2 double.' in output
    assert 'inner 20.0 to 24.0, outer 26.0 to 30.0' in output
    write_wall(outlined_data / 'wall.csv', WALL * [1, 0.5])
    message = run_cli_expect_error(*command)
    assert re.search(
        r'wall.csv: .* not hold the plasma of shot 1 .* 20.0 cm .* 3 problems', message
    )
