import json
import shutil

import numpy as np
import pytest

from mmpst.cli import main
from mmpst.errors import InputError
from mmpst.files import compute_short_hash
from mmpst.shots.data_directory import read_data_wall
from mmpst.shots.folder import read_shot
from mmpst.shots.importing.shot_names import ShotNumberParser
from mmpst.shots.labels import write_labels


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob('*') if path.is_file()}


def append_column(path, title, cell):
    header, *rows = path.read_text().splitlines()
    path.write_text('\n'.join([f'{header},{title}', *(f'{row},{cell}' for row in rows)]) + '\n')


def test_import_pairs_movies_labels_and_times_by_shot_number(
    import_command, original_shots, cli, tmp_path
):
    before = read_files(tmp_path)
    assert '30422: to import' in cli(*import_command, '--dry-run')
    assert read_files(tmp_path) == before and not (tmp_path / 'data').exists()
    cli(*import_command)
    assert before.items() <= read_files(tmp_path).items()
    for number, original in enumerate(original_shots, 30421):
        shot = read_shot(tmp_path / f'data/{number}')
        np.testing.assert_array_equal(list(shot.frames()), list(original.frames()))
        np.testing.assert_allclose(shot.get_frame_labels(), original.get_frame_labels(), atol=2e-6)
        np.testing.assert_allclose(shot.exposure_ms, original.exposure_ms)
        assert shot.labels.ip_a.max() == pytest.approx(original.labels.ip_a.max())


def test_import_resumes_after_kill_and_needs_overwrite_to_replace(
    import_command, cli, run_cli_expect_error, tmp_path
):
    cli(*import_command)
    (tmp_path / 'data/30423').rename(tmp_path / 'data/.partial-0123abcd-30423')
    assert '2 already there, 1 imported' in cli(*import_command)
    assert not list((tmp_path / 'data').glob('.partial*'))
    before = read_files(tmp_path / 'data/30421')
    assert '--overwrite' in run_cli_expect_error(*import_command, '--every', 2)
    assert read_files(tmp_path / 'data/30421') == before
    assert '3 imported' in cli(*import_command, '--every', 2, '--overwrite')
    assert read_shot(tmp_path / 'data/30421').movie.count == 5


def test_interrupted_import_says_how_to_resume(import_command, monkeypatch, capsys, tmp_path):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr('mmpst.shots.importing.writing.write_labels', interrupt)
    assert main(list(map(str, import_command))) == 130
    assert 'import the remaining shots' in capsys.readouterr().err
    assert not list((tmp_path / 'data').glob('*/'))


def test_overwrite_keeps_labels_and_files_of_the_user(
    import_command, original_shots, cli, tmp_path
):
    without_labels, directory = import_command[:-2], tmp_path / 'data/30421'
    cli(*without_labels)
    cli('labels', original_shots[0].path / 'labels.csv', '--out', directory / 'labels.csv')
    (directory / 'notes').mkdir()
    (directory / 'notes/frames.csv').write_text('a file of the user')
    before = read_files(directory)
    cli(*without_labels, '--every', 2, '--overwrite')
    assert read_shot(directory).movie.count == 5
    for name in ('labels.csv', 'notes/frames.csv'):
        assert (directory / name).read_bytes() == before[directory / name]


def test_overwrite_with_labels_keeps_user_columns_or_skips_the_shot(
    import_command, cli, run_cli_expect_skips, tmp_path
):
    cli(*import_command)
    path = tmp_path / 'data/30421/labels.csv'
    append_column(path, 'note', 'H-mode')
    expected = path.read_text()
    cli(*import_command, '--overwrite')
    assert path.read_text() == expected
    path.write_text(f'{expected}9,,,,,,,,disruption\n')
    assert "'note' would be lost" in run_cli_expect_skips(*import_command, '--overwrite')
    assert 'disruption' in path.read_text()


def test_campaign_table_gives_extra_columns_and_may_spell_a_shot_in_two_ways(
    import_command, original_shots, cli, run_cli_expect_error, tmp_path
):
    cli(*import_command)
    path = tmp_path / 'labels.csv'
    append_column(path, 'q95', 3.5)
    assert '--overwrite' in run_cli_expect_error(*import_command)
    path.write_text(path.read_text().replace('\n30421,', '\n30421.0,', 3))
    cli(*import_command, '--overwrite')
    labels = read_shot(tmp_path / 'data/30421').labels
    np.testing.assert_allclose(labels.time_s, original_shots[0].labels.time_s)
    assert np.nanmax(labels.extra['q95']) == 3.5
    path.write_text(path.read_text().replace('30421.0,', ','))
    assert 'some rows name no shot' in run_cli_expect_error(*import_command)


def test_labels_of_the_source_replace_only_those_that_import_wrote(
    original_shots, cli, tmp_path, caplog
):
    source = shutil.copytree(original_shots[0].path, tmp_path / '7')
    command = 'import', source, '--out', tmp_path / 'data', '--overwrite'
    path = tmp_path / 'data/7/labels.csv'
    cli(*command)
    shutil.copy(original_shots[1].path / 'labels.csv', source)
    cli(*command)
    assert path.read_text() == (source / 'labels.csv').read_text()
    cli('labels', original_shots[2].path / 'labels.csv', '--out', path)
    cli(*command)
    assert path.read_text() == (original_shots[2].path / 'labels.csv').read_text()
    assert 'labels.csv: is kept' in caplog.text


def test_overwrite_never_replaces_a_shot_that_import_did_not_write(
    import_command, original_shots, run_cli_expect_skips, tmp_path
):
    shutil.copytree(original_shots[2].path, tmp_path / 'data/30421')
    (tmp_path / 'data/30422').mkdir()
    (tmp_path / 'data/30422/frames.npy').write_text('a file of the user')
    before = read_files(tmp_path / 'data')
    assert '2 skipped, 1 imported' in run_cli_expect_skips(*import_command, '--overwrite')
    assert before.items() <= read_files(tmp_path / 'data').items()


def test_import_in_processes_reports_each_skipped_shot(
    original_shots, run_cli_expect_skips, tmp_path
):
    for number in range(100, 114):
        (directory := tmp_path / f'raw/{number}').mkdir(parents=True)
        np.save(directory / 'cam1.npy', list(original_shots[0].frames()))
        shutil.copy(original_shots[0].path / 'labels.csv', directory / 'shape.csv')
    (tmp_path / 'raw/101/cam1.npy').write_text('broken')
    (tmp_path / 'raw/102/shape.csv').unlink()
    shutil.copy(tmp_path / 'raw/103/cam1.npy', tmp_path / 'raw/103/cam2.npy')
    output = run_cli_expect_skips(
        *('import', tmp_path / 'raw', '--labels', tmp_path / 'raw', '--out', tmp_path / 'data'),
        *('--pixel-format', 'Mono12', '--fps', 10, '--start', 0),
    )
    assert 'cam1.npy: cannot be read' in output
    assert 'no labels of shot 102' in output
    assert 'one of 2 movies of shot 103' in output
    assert len(list((tmp_path / 'data').glob('1*/labels.csv'))) == 11


def test_select_fails_only_for_a_listed_shot_that_is_absent(
    import_command, cli, run_cli_expect_skips
):
    assert '2 imported' in cli(*import_command, '--select', '30400-30422')
    output = run_cli_expect_skips(*import_command, '--select', '30423,30424')
    assert '30424: skipped' in output and '1 imported, 1 skipped' in output


@pytest.mark.parametrize(
    ('options', 'cause'),
    [
        (['--pixel-format', 'Mono12', '--fps', 10], 'pass --start, or a start_s column in --shots'),
        (['--pixel-format', 'Mono12', '--start', 0], '--fps'),
        (['--fps', 10, '--start', 0], '--pixel-format'),
        (['--pixel-format', 'Mono9', '--fps', 10, '--start', 0], 'bit depth'),
        (['--pixel-format', 'Mono12', '--fps', 10, '--start', 500], 'do not overlap'),
        (['--pixel-format', 'Mono12', '--fps', 1e10, '--start', 1], '1 ns apart'),
        (['--every', 0], '--every is 0'),
        (['--every', 10**30], 'give at most'),
        (['--fps', 1e-320], 'give at least'),
        (['--shot', '../up'], 'cannot name a directory'),
        (['--shot', 'a\nb'], 'cannot name a directory'),
    ],
)
def test_import_refuses_missing_or_invalid_options(
    options, cause, original_shots, run_cli_expect_error, tmp_path
):
    directory = original_shots[0].path
    sources = directory / 'frames.npy', '--labels', directory / 'labels.csv'
    assert cause in run_cli_expect_error('import', *sources, '--out', tmp_path / 'data', *options)
    assert not list((tmp_path / 'data').glob('*/'))


@pytest.mark.parametrize('has_shots_table', [False, True])
def test_unknown_start_is_recorded_and_never_paired_with_labels(
    has_shots_table, original_shots, cli, run_cli_expect_error, tmp_path
):
    source, data = original_shots[0].path, tmp_path / 'data'
    command = ['import', source / 'frames.npy', '--out', data, '--shot', 7]
    command += ['--pixel-format', 'Mono12', '--fps', 2.5]
    if has_shots_table:
        (tmp_path / 'shots.csv').write_text('shot,start_s\n7,\n8,0.1\n')
        command += ['--shots', tmp_path / 'shots.csv']
    cli(*command)
    cli('import', data / '7', '--out', tmp_path / 'copy', '--time-offset', 1)
    cause = 'does not say when it starts'
    for directory in (data, tmp_path / 'copy'):
        path = directory / '7/labels.csv'
        assert cause in run_cli_expect_error('labels', source / 'labels.csv', '--out', path)
        assert not path.exists()
    shutil.copy(source / 'labels.csv', data / '7')
    assert cause in run_cli_expect_error('inspect', data, '--picture', tmp_path / 'sheet.png')
    assert cause in run_cli_expect_error(*command, '--overwrite')
    with pytest.raises(InputError, match=cause):  # Training and scoring read labels this way.
        read_shot(data / '7').get_frame_labels()
    cli(*command, '--overwrite', '--start', original_shots[0].time_s[0])
    np.testing.assert_allclose(
        read_shot(data / '7').get_frame_labels(), original_shots[0].get_frame_labels(), atol=1e-6
    )


def test_shot_imported_by_version_1_is_up_to_date_and_unchanged(
    original_shots, cli, tmp_path, caplog
):
    movie = shutil.copy(original_shots[0].path / 'frames.npy', tmp_path / '7.npy')
    command = 'import', movie, '--out', tmp_path / 'data', '--pixel-format', 'Mono12', '--fps', 2.5
    cli(*command)
    options = dict(pixel_format='Mono12', fps=2.5, start=None, time_offset=0.0, exposure_ms=None)
    options |= dict(every=1, transpose=False, channel=None, s3_endpoint=None)
    movie_state = str(movie.resolve()), (movie.stat().st_size, movie.stat().st_mtime_ns)
    origin_hash = compute_short_hash((movie_state, [], options, False))
    directory = tmp_path / 'data/7'
    (directory / 'shot.json').write_text(
        json.dumps(dict(pixel_format='Mono12', imported=origin_hash))
    )
    before = read_files(directory)
    assert '1 already there' in cli(*command)
    assert read_files(directory) == before
    cli('labels', original_shots[0].path / 'labels.csv', '--out', directory / 'labels.csv')
    assert 'did not record whether its start at 0 s was given' in caplog.text


@pytest.mark.parametrize(
    ('current_a', 'length_s', 'is_selected'),
    [(-1.2e5, 0.52, True), (1.2e5, 0.48, False), (9e4, 0.8, False)],
)
def test_plateau_selects_the_papers_shots(
    current_a, length_s, is_selected, original_shots, cli, tmp_path
):
    for name, current, length in (('416', 2e5, 0.8), ('417', current_a, length_s)):
        directory = shutil.copytree(original_shots[0].path, tmp_path / 'raw' / name)
        labels = read_shot(directory).labels
        labels.ip_a[:] = current * ((labels.time_s > 0.2) & (labels.time_s < 0.2 + length))
        write_labels(directory / 'labels.csv', labels)
    output = cli('import', tmp_path / 'raw', '--out', tmp_path / 'data', '--plateau')
    assert ('2 imported' if is_selected else 'under the 0.5 s of --plateau') in output
    assert (tmp_path / 'data/417').exists() == is_selected


def test_real_efit_files_pair_only_with_their_own_movie(
    real_data_root, run_cli_expect_skips, run_cli_expect_error, tmp_path
):
    for name in ('204202', '204203'):
        np.save(tmp_path / f'nstx_{name}.npy', np.zeros((3, 16, 16), np.uint8))
    options = '--labels', real_data_root / 'efit/NSTX_efit01', '--out', tmp_path / 'data'
    options += '--pixel-format', 'Mono8', '--fps', 1 / 0.03, '--start', 0.369
    assert 'no labels of shot 204203' in run_cli_expect_error(
        'import', tmp_path / 'nstx_204203.npy', *options
    )
    run_cli_expect_skips('import', tmp_path, *options)
    expected = [0.924756, (0.924756 + 0.943272) / 2, 0.943272]
    shot = read_shot(tmp_path / 'data/204202')
    np.testing.assert_allclose(shot.get_frame_labels()[:, 0], expected)
    outlines_r = [boundary.outline[:, 0] for boundary in shot.get_frame_boundaries()]
    np.testing.assert_allclose([(r.min() + r.max()) / 2 for r in outlines_r], expected, atol=2e-3)
    assert read_data_wall(tmp_path / 'data')[:, 0].min() == pytest.approx(0.315, abs=0.002)


@pytest.mark.parametrize(
    ('path', 'pattern', 'expected'),
    [
        ('in/cam2_06227.mp4', None, '6227'),
        ('in/6227/cam2.avi', None, '6227'),
        ('in/shot7.cine', None, '7'),
        ('in/20270104_s6227_1000fps.cine', r's(\d+)', '6227'),
    ],
)
def test_shot_number_is_parsed_from_path(path, pattern, expected):
    assert ShotNumberParser(pattern).parse_path(path, 'in') == expected


def test_name_with_two_numbers_is_refused():
    with pytest.raises(InputError, match='`shot_pattern`'):
        ShotNumberParser(None).parse_path('in/20270104_6227.mp4', 'in')
