import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.formats.cell_table import CellTable
from mmpst.plasma.labels import Labels
from mmpst.plasma.targets import SHAPE_TARGETS, Target, TargetList
from mmpst.shots.data_directory import check_target_labels
from mmpst.shots.folder import read_shot, write_shot
from mmpst.shots.labels import checked_labels, read_labels

HEADER = 'time_s,R_m,Z_m,a_m,kappa,delta_u,delta_l'
SHAPE = '1.7,0,.6,1.5,.1,.2'
NAN = np.nan


def make_linear_labels(time_s, current=NAN):
    """Every parameter is twice the time."""
    time_s = np.array(time_s, float)
    return Labels(time_s, np.tile(2 * time_s[:, None], 6), np.broadcast_to(current, time_s.shape))


def write_csv(path, *lines):
    path.write_text('\n'.join(lines) + '\n')
    return path


def write_labelled_shot(directory, *lines):
    frames = np.zeros((3, 16, 16), np.uint8)
    write_shot(directory, frames, Camera(16, 16, 'Mono8'), [0, 0.5, 2])
    write_csv(directory / 'labels.csv', *lines)
    return read_shot(directory)


def test_interpolation_is_nan_past_the_ends_beside_nan_and_in_gaps():
    labels = make_linear_labels([0, 1, 2, 3, 4, 7, 10.5, 11.5])
    labels.shape[2, 4] = NAN
    values = labels.interpolate(np.array([-0.1, 0, 0.25, 1, 1.5, 2, 2.5, 3, 5, 7, 9, 10.5, 11.6]))
    np.testing.assert_allclose(
        values[:, 4], [NAN, 0, 0.5, 2, NAN, NAN, NAN, 6, 10, 14, NAN, 21, NAN]
    )
    np.testing.assert_allclose(values[:, 0], [NAN, 0, 0.5, 2, 3, 4, 5, 6, 10, 14, NAN, 21, NAN])


def test_single_label_applies_only_at_its_own_time():
    values = make_linear_labels([1]).interpolate(np.array([0.9, 1, 1.1]))
    np.testing.assert_array_equal(values[:, 0], [NAN, 2, NAN])


@given(st.lists(st.floats(0.5, 1.4), min_size=2, max_size=30), st.integers(0, 1000))
def test_interpolation_without_gaps_matches_numpy(steps, seed):
    rng, time_s = np.random.default_rng(seed), np.cumsum(steps)
    labels = Labels(time_s, rng.random((len(steps), 6)), time_s)
    query_s = rng.uniform(time_s[0], time_s[-1], 20)
    np.testing.assert_allclose(
        labels.interpolate(query_s)[:, 3], np.interp(query_s, time_s, labels.shape[:, 3])
    )


def test_phases_follow_a_current_of_either_sign():
    time_s = np.arange(0, 301) / 100
    labels = make_linear_labels(time_s, np.where((time_s >= 0.5) & (time_s <= 2.5), -3e5, 100))
    assert labels.get_phases(np.array([0.64, 0.66, 2.34, 2.36])).tolist() == [0, 1, 1, 2]


def test_ramps_of_a_short_discharge_are_a_quarter_of_its_span():
    phases = make_linear_labels([1, 1.1, 1.2]).get_phases(np.array([1.04, 1.06, 1.14, 1.16]))
    assert phases.tolist() == [0, 1, 1, 2]


def test_rows_are_sorted_and_only_a_failed_fit_voids_its_row(tmp_path):
    rows = f'3,{SHAPE},7', '0,0,0,0,0,0,0,0', '1,1.7,-999,.6,1.5,.1,.2,5', '2,1.8,0,.6,,.1,.2,6'
    labels = read_labels(write_csv(tmp_path / 'labels.csv', f'{HEADER},beta', *rows, rows[0]))
    np.testing.assert_array_equal(labels.time_s, [0, 1, 2, 3])
    np.testing.assert_array_equal(labels.shape[:, 0], [NAN, NAN, 1.8, 1.7])
    np.testing.assert_array_equal(labels.shape[:, 3], [NAN, NAN, NAN, 1.5])
    np.testing.assert_array_equal(labels.extra['beta'], [NAN, NAN, 6, 7])


@pytest.mark.parametrize(
    ('rows', 'cause'),
    [
        (['0,178,0,65,1.5,.1,.2'], 'R_m is about 178.*metres'),
        ([f'0,{SHAPE}', '0,1.8,0,.6,1.5,.1,.2'], 'at 0 s disagree'),
        ([f',{SHAPE}'], 'no time_s'),
        ([], 'no rows'),
    ],
)
def test_impossible_labels_are_refused(rows, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        read_labels(write_csv(tmp_path / 'labels.csv', HEADER, *rows))


def test_checked_labels_refuses_transposed_arrays():
    with pytest.raises(InputError, match=r'EFIT: shape has shape \(6, 2\); give \(2, 6\)'):
        checked_labels('EFIT', [0, 1], np.full((6, 2), 0.5), [0, 0])


def test_without_held_values_drops_repeats_from_every_column():
    shape = np.full((4, 6), 0.5)
    shape[:, 5], shape[3, 0] = NAN, 0.6
    labels = checked_labels('EFIT', range(4), shape, extra=dict(beta=[4, 5, 6, 7]))
    assert labels.without_held_values().extra['beta'].tolist() == [4, 7]


def test_extra_targets_are_read_by_column_with_units_and_valid_range(tmp_path):
    shot = write_labelled_shot(
        tmp_path / '1',
        f'{HEADER},Gap (cm),beta,flux_0,flux_1',
        f'0,{SHAPE},10,1,1,2',
        f'1,{SHAPE},20,-999,3,4',
        '2,,,,,,,900,3,5,',
    )
    gap = Target('gap', 'm', valid_range=(0, 1))
    targets = TargetList([*SHAPE_TARGETS, gap, Target('beta'), Target('flux', size=2), Target('q')])
    values = shot.get_frame_labels(targets)
    np.testing.assert_allclose(values[:, 0], [1.7, 1.7, NAN])
    expected = [[0.1, 1, 1, 2, NAN], [0.15, NAN, 2, 3, NAN], [NAN, 3, NAN, NAN, NAN]]
    np.testing.assert_allclose(values[:, 6:], expected)
    with pytest.raises(InputError, match='no frame has a label for q;'):
        check_target_labels(tmp_path, targets, values)
    with pytest.raises(InputError, match=r'no value of beta is in its valid_range \(5, 6\)'):
        shot.get_frame_labels(TargetList([*SHAPE_TARGETS, Target('beta', valid_range=(5, 6))]))


def test_rounded_spreadsheet_keeps_its_flat_top(cli, tmp_path):
    source = write_csv(tmp_path / 'in.csv', HEADER, *(f'{n / 100},{SHAPE}' for n in range(100)))
    assert '100 labels from 0 to 0.99 s' in cli('labels', source, '--out', tmp_path / 'out.csv')


@pytest.mark.parametrize(
    'header',
    ['time_s,exposure_ms', f'{HEADER},R_m_sigma', f'{HEADER},Ip_A,R_m_sigma', HEADER],
    ids=['frame_times', 'predictions', 'predictions_with_current', 'user_table'],
)
def test_labels_command_replaces_no_other_csv(header, run_cli_expect_error, tmp_path):
    source = write_csv(tmp_path / 'in.csv', HEADER, f'0,{SHAPE}')
    path = write_csv(tmp_path / 'out.csv', header)
    assert 'would be lost' in run_cli_expect_error('labels', source, '--out', path)
    assert path.read_text() == f'{header}\n'


def test_labels_command_keeps_user_columns_or_refuses(cli, run_cli_expect_error, tmp_path):
    path = write_csv(
        tmp_path / 'out.csv',
        f'\N{BYTE ORDER MARK}{HEADER},Ip_A,note,q95',
        f'0,{SHAPE},,"ELM, large",007',
        '1,0,0,0,0,0,0,,,3.5',
        f'5,{SHAPE},,,',
    )
    rows = [f'{time_s},1.8,0,.6,1.5,.1,.2,{time_s}' for time_s in (0, 0.5, 1)]
    (tmp_path / '.partial-0123abcd-out.csv').touch()
    cli('labels', write_csv(tmp_path / 'in.csv', f'{HEADER},beta', *rows), '--out', path)
    expected = [
        f'{HEADER},Ip_A,beta,note,q95',
        '0.0,1.8,0.0,0.6,1.5,0.1,0.2,,0.0,"ELM, large",007',
        '0.5,1.8,0.0,0.6,1.5,0.1,0.2,,0.5,,',
        '1.0,1.8,0.0,0.6,1.5,0.1,0.2,,1.0,,3.5',
    ]
    assert path.read_text().splitlines() == expected
    assert not list(tmp_path.glob('.partial*'))
    source = write_csv(tmp_path / 'in.csv', f'{HEADER},beta', *rows[:2])
    assert "line 4: its column 'q95' would" in run_cli_expect_error('labels', source, '--out', path)
    assert path.read_text().splitlines() == expected


def test_labels_file_is_parsed_once(tmp_path, monkeypatch):
    lines = f'{HEADER},beta', f'0,{SHAPE},1', f'1,{SHAPE},3'
    shot = write_labelled_shot(tmp_path / '1', *lines)
    tables, iterate_rows = [], CellTable.iterate_rows
    monkeypatch.setattr(CellTable, 'iterate_rows', lambda t: tables.append(t) or iterate_rows(t))
    targets = TargetList([*SHAPE_TARGETS, Target('beta'), Target('absent')])
    for view in (shot.subsample(step=2), shot, shot.subsample()):
        assert view.get_frame_labels(targets)[0, 6] == 1
    assert len(tables) == 1


def test_text_in_extra_target_column_is_refused(tmp_path):
    shot = write_labelled_shot(tmp_path / '1', f'{HEADER},beta', f'0,{SHAPE},1', f'1,{SHAPE},x')
    with pytest.raises(InputError, match="line 3: 'x' is not a number"):
        shot.get_frame_labels(TargetList([*SHAPE_TARGETS, Target('beta')]))
