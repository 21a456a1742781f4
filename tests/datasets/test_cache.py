import json
import os
import time

import numpy as np
import pytest

from mmpst.datasets import CCDDataset
from mmpst.datasets.synthetic import get_synthetic_data

TINY_CAMPAIGN = dict(shots=3, frames=2, camera=dict(width=48, height=32, pixel_format='Mono8'))
# The name that version 1 gave an unfinished file. No process owns it.
STALE_PARTIAL = '.partial-0123abcd-entry'


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv('MMPST_CACHE', str(tmp_path / 'cache'))
    return tmp_path / 'cache'


def get_entry_times(cache):
    return {path: path.stat().st_mtime_ns for path in cache.glob('frames/*/*.npy')}


def load_first_input(data, **settings):
    return CCDDataset(data, 'test', **settings).load_inputs(0).numpy()


def expire_directories(cache):
    for directory in cache.glob('frames/*'):
        os.utime(directory, (time.time() - 31 * 86400,) * 2)


def test_entry_is_reused_until_the_shot_crop_or_method_changes(writable_data, cache):
    original, entry_times = load_first_input(writable_data), get_entry_times(cache)
    np.testing.assert_array_equal(load_first_input(writable_data), original)
    assert get_entry_times(cache) == entry_times
    assert not np.array_equal(load_first_input(writable_data, reduce='linear'), original)

    (writable_data / 'camera.json').write_text(json.dumps(dict(crop=[10, 10, 80, 60])))
    assert not np.array_equal(load_first_input(writable_data), original)
    (writable_data / 'camera.json').unlink()

    entry_count = len(get_entry_times(cache))
    for path in writable_data.glob('*/frames.npy'):
        stat = path.stat()
        np.save(path, 255 - np.load(path))
        os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    np.testing.assert_allclose(load_first_input(writable_data), 1 - original, atol=1e-3)
    assert len(get_entry_times(cache)) == entry_count


def test_entries_unused_for_a_month_are_evicted(small_data, cache):
    load_first_input(small_data, size=32)
    (unused,) = get_entry_times(cache)
    load_first_input(small_data, size=40)
    (used,) = get_entry_times(cache).keys() - {unused}
    expire_directories(cache)
    load_first_input(small_data, size=40)
    load_first_input(small_data, size=48)
    assert used.exists()
    assert not unused.parent.exists()


def test_eviction_removes_only_the_files_of_the_cache(small_data, cache):
    load_first_input(small_data, size=32)
    (entry,) = get_entry_times(cache)
    users_files = [cache / 'frames/30421/frames.npy', entry.parent / 'mine.npy']
    for path in [*users_files, entry.parent / STALE_PARTIAL]:
        path.parent.mkdir(exist_ok=True)
        path.write_text('content')
    expire_directories(cache)
    load_first_input(small_data, size=40)
    assert [path.read_text() for path in users_files] == ['content', 'content']
    assert [path.name for path in entry.parent.iterdir()] == ['mine.npy']


@pytest.mark.parametrize('kept_bytes', [0, 50, 1000, -1])
def test_truncated_entry_is_rebuilt(kept_bytes, small_data, cache):
    load_first_input(small_data, size=32)
    (entry,) = get_entry_times(cache)
    expected = entry.read_bytes()
    entry.write_bytes(expected[:kept_bytes])
    load_first_input(small_data, size=32)
    assert entry.read_bytes() == expected


def test_damaged_synthetic_data_is_rebuilt_and_other_files_are_kept(cache):
    directory = get_synthetic_data(TINY_CAMPAIGN)
    truncated, deleted = sorted(directory.glob('*/frames.npy'))[:2]
    expected = [truncated.read_bytes(), deleted.read_bytes()]
    modified_ns = truncated.stat().st_mtime_ns
    assert get_synthetic_data(TINY_CAMPAIGN) == directory
    assert truncated.stat().st_mtime_ns == modified_ns

    truncated.write_bytes(expected[0][:-1])
    deleted.unlink()
    (directory / 'notes.txt').write_text('content')
    (directory.parent / STALE_PARTIAL).mkdir()
    get_synthetic_data(TINY_CAMPAIGN)
    assert [truncated.read_bytes(), deleted.read_bytes()] == expected
    assert (directory / 'notes.txt').read_text() == 'content'
    assert not (directory.parent / STALE_PARTIAL).exists()
