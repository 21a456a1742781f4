import json
import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.formats import Movie
from mmpst.plasma.card import DataCard
from mmpst.shots import frame_hashes, identity
from mmpst.shots.data_directory import find_unseen_shots
from mmpst.shots.folder import Shot, read_shot, write_shot
from mmpst.shots.identity import (
    IdentityIndex,
    are_same_shot,
    compute_identity,
    find_duplicate_shots,
    has_seen,
    matches_identity,
    upgrade_identities,
)
from mmpst.shots.recording import open_shot

CAMERA = Camera(16, 16, 'Mono8')


def make_frames(count, seed):
    return np.random.default_rng(seed).integers(0, 256, (count, 16, 16), np.uint8)


def make_shot(*segments):
    """In memory, with no record of where its frames came from."""
    frames = np.concatenate(segments)
    movie = Movie(Path('movie'), len(frames), (16, 16), frames.dtype, frames.__iter__)
    return Shot(Path('shot'), movie, CAMERA, np.arange(len(frames)) / 100, np.ones(len(frames)))


def compare_shots(first, second):
    """The verdicts of every comparison."""
    first_identity, second_identity = compute_identity(first), compute_identity(second)
    return {
        matches_identity(first, second_identity),
        matches_identity(second, first_identity),
        are_same_shot(first_identity, second_identity),
        bool(find_duplicate_shots([first, second])),
    }


@pytest.fixture
def released(checkout):
    return checkout / 'tests/data/released/ba873a0'


@pytest.fixture
def version_1_card(released):
    def find_card(value):
        if 'train_shots' in value:
            return value
        children = (child for child in value.values() if isinstance(child, dict))
        return next(filter(None, map(find_card, children)), None)

    manifest = json.loads((released / 'bundle/bundle.json').read_text())
    return msgspec.convert(find_card(manifest), DataCard)


@pytest.mark.parametrize(('first_every', 'second_every'), [(1, 2), (1, 97), (11, 12), (500, 3)])
def test_imports_with_any_stride_and_time_offset_are_one_shot(
    first_every, second_every, cli, tmp_path
):
    frames = make_frames(120, seed=0)
    frames[:5] = 0
    np.save(tmp_path / 'movie.npy', frames)
    command = 'import', tmp_path / 'movie.npy', '--out', tmp_path, '--pixel-format', 'Mono8'
    cli(*command, '--shot', 'a', '--fps', 50, '--every', first_every)
    cli(*command, '--shot', 'b', '--fps', 60, '--every', second_every, '--time-offset', 0.3)
    cli('import', tmp_path / 'b', '--out', tmp_path, '--shot', 'c')
    first = read_shot(tmp_path / 'a')
    assert compare_shots(first, read_shot(tmp_path / 'b')) == {True}
    assert compare_shots(first, read_shot(tmp_path / 'c')) == {True}
    movie = open_shot(tmp_path / 'movie.npy', pixel_format='Mono8', fps=1, every=second_every)
    assert compare_shots(first, movie) == {True}


def test_source_hashes_are_ignored_after_frames_are_replaced(original_shots, cli, tmp_path):
    cli('import', original_shots[0].path, '--out', tmp_path, '--shot', 'a', '--every', 2)
    np.save(tmp_path / 'a/frames.npy', list(original_shots[1].frames())[::2])
    assert compare_shots(read_shot(tmp_path / 'a'), original_shots[0]) == {False}
    assert compare_shots(read_shot(tmp_path / 'a'), original_shots[1]) == {True}


def test_container_does_not_matter(original_shots, tmp_path):
    import tifffile

    tifffile.imwrite(tmp_path / 'movie.tif', np.array(list(original_shots[0].frames())))
    movie = open_shot(tmp_path / 'movie.tif', pixel_format='Mono12', fps=7)
    assert compute_identity(movie) == compute_identity(original_shots[0])


@given(st.integers(16, 600), st.floats(0, 0.8), st.integers(0, 1000))
def test_excerpt_of_a_fifth_is_recognised(count, start_fraction, seed):
    frames = make_frames(count, seed)
    start = int(start_fraction * count)
    excerpt, whole = make_shot(frames[start : start + count // 5]), make_shot(frames)
    assert matches_identity(excerpt, compute_identity(whole))
    assert matches_identity(whole, compute_identity(excerpt))


@given(st.integers(120, 600), st.integers(1, 8), st.integers(0, 1000))
def test_copy_that_was_subsampled_elsewhere_is_recognised(count, step, seed):
    frames = make_frames(count, seed)
    copy, whole = make_shot(frames[::step]), make_shot(frames)
    assert matches_identity(copy, compute_identity(whole))
    assert matches_identity(whole, compute_identity(copy))


def test_overlapping_excerpts_and_an_edited_copy_are_one_shot():
    frames = make_frames(300, seed=1)
    assert compare_shots(make_shot(frames[:200]), make_shot(frames[51:])) == {True}
    assert compare_shots(make_shot(frames[::2]), make_shot(frames[::3])) == {True}
    edited = make_shot(make_frames(1, seed=2), frames[1:100], frames[103:])
    assert matches_identity(edited, compute_identity(make_shot(frames)))


@pytest.mark.parametrize('lengths', [(3, 3), (20, 20), (20, 33), (150, 150), (150, 400)])
@pytest.mark.parametrize(
    'shared',
    [
        np.zeros((40, 16, 16), np.uint8),
        np.full((40, 16, 16), 255, np.uint8),
        make_frames(1, seed=9),
        make_frames(1, seed=9).repeat(900, axis=0),
        make_frames(4, seed=9),
    ],
    ids=['blank', 'saturated', 'test_pattern', 'held_test_pattern', 'moving_test_pattern'],
)
def test_shots_that_share_frames_at_both_ends_differ(shared, lengths):
    first, second = (
        make_shot(shared, make_frames(length, seed), shared[::-1] // 2)
        for seed, length in enumerate(lengths)
    )
    assert compare_shots(first, second) == {False}


@pytest.mark.parametrize('flat_top_lengths', [(10, 10), (10, 14), (300, 300)])
def test_noise_free_shots_with_equal_ramps_differ(flat_top_lengths):
    ramp_up, ramp_down = make_frames(20, seed=8), make_frames(20, seed=9)
    first, second = (
        make_shot(ramp_up, make_frames(1, seed).repeat(length, axis=0), ramp_down)
        for seed, length in enumerate(flat_top_lengths)
    )
    assert compare_shots(first, second) == {False}


def test_static_and_blank_shots_match_only_themselves():
    pattern = make_frames(1, seed=0)
    static, blank = make_shot(pattern.repeat(9, axis=0)), make_shot(0 * make_frames(9, seed=0))
    assert compare_shots(static, make_shot(pattern.repeat(4, axis=0))) == {True}
    assert compare_shots(blank, blank) == {True}
    other = make_shot(pattern, 0 * pattern, make_frames(9, seed=1))
    assert compare_shots(static, other) == compare_shots(blank, other) == {False}


def test_identity_is_compact_and_validated():
    assert len(compute_identity(make_shot(make_frames(5000, seed=0)))) <= 586
    with pytest.raises(InputError, match='is damaged'):
        IdentityIndex(['2:?'])


def test_comparison_count_is_independent_of_shot_count(monkeypatch):
    shots = [make_shot(make_frames(1, seed=999), make_frames(5, seed)) for seed in range(200)]
    index = IdentityIndex(map(compute_identity, shots[:100]))
    comparisons, compare = [], identity._are_same_recording
    monkeypatch.setattr(
        identity, '_are_same_recording', lambda *pair: comparisons.append(1) or compare(*pair)
    )
    assert list(map(index.contains_shot, shots)) == [True] * 100 + [False] * 100
    assert len(comparisons) <= 5 * len(shots)


def test_hash_cache_is_used_rebuilt_and_invalidated(monkeypatch, tmp_path):
    monkeypatch.setenv('MMPST_CACHE', str(tmp_path / 'cache'))
    monkeypatch.setattr(frame_hashes, '_MIN_CACHED_BYTES', 0)
    write_shot(tmp_path / 'shot', make_frames(9, seed=0), CAMERA, np.arange(9))
    shot = read_shot(tmp_path / 'shot')
    expected = compute_identity(shot)
    assert compute_identity(replace(shot, movie=replace(shot.movie, frames=None))) == expected
    (entry,) = (tmp_path / 'cache').rglob('*.npz')
    entry.write_bytes(entry.read_bytes()[:50])
    assert compute_identity(shot) == expected
    (tmp_path / 'shot/frames.npy').unlink()
    np.save(tmp_path / 'shot/frames.npy', make_frames(9, seed=1))
    assert compute_identity(read_shot(tmp_path / 'shot')) != expected


@pytest.mark.parametrize(
    'options', [[], ['--time-offset', 0.0123], ['--every', 3], ['--start', 0.1, '--every', 2]]
)
def test_version_1_card_recognises_new_imports(options, released, version_1_card, cli, tmp_path):
    sources = released / 'shots/sim00001', released / 'shots/sim00010'
    cli('import', *sources, '--out', tmp_path, *options)
    assert [shot.name for shot in find_unseen_shots(version_1_card, tmp_path)] == ['10']


def test_version_1_card_recognises_an_excerpt_if_its_shot_is_present(
    released, version_1_card, tmp_path
):
    shot = read_shot(shutil.copytree(released / 'shots/sim00001', tmp_path / 'sim00001'))
    frames = list(shot.frames())[3:8]
    write_shot(tmp_path / 'excerpt', frames, shot.camera, shot.time_s[3:8] + 0.01, 1, shot.labels)
    excerpt = read_shot(tmp_path / 'excerpt')
    assert has_seen(upgrade_identities(version_1_card, tmp_path), excerpt)
    with pytest.raises(InputError, match='no labelled test shot'):
        find_unseen_shots(version_1_card, tmp_path)


def test_training_shot_under_another_name_is_no_test_shot(version_1_card, original_shots, tmp_path):
    for name, index in dict(a=0, b=1, c=0, d=2).items():
        shutil.copytree(original_shots[index].path, tmp_path / name)
    (tmp_path / 'split.json').write_text('{"train": ["a"], "val": ["b"], "test": ["c", "d"]}')
    card = msgspec.structs.replace(
        version_1_card, train_shots=dict(a=compute_identity(original_shots[0])), val_shots={}
    )
    assert [shot.name for shot in find_unseen_shots(card, tmp_path)] == ['d']
