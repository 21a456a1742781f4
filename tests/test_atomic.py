import shutil
import subprocess
import sys

import pytest

from mmpst.atomic import atomic_directory, atomic_file, check_disk_space, remove_stale_partials
from mmpst.errors import InputError

KILLED_WRITER = """
import os, pathlib, sys
from mmpst.atomic import atomic_directory, atomic_file

with atomic_file('shape.csv'), atomic_directory('data') as directory:
    (directory / 'frames.npy').touch()
    os._exit(9)
"""
KILLED_DURING_SWAP = """
import os, pathlib
from mmpst.atomic import atomic_directory

rename = pathlib.Path.rename
pathlib.Path.rename = lambda source, target: (rename(source, target), os._exit(9))
with atomic_directory('shot', replace=True):
    pass
"""


def list_names(directory):
    return {path.name for path in directory.iterdir()}


def test_only_partials_of_dead_processes_are_removed(tmp_path):
    subprocess.run([sys.executable, '-c', KILLED_WRITER], cwd=tmp_path)
    (tmp_path / '.partial-0123abcd-version1.csv').touch()
    (tmp_path / '.partial-notes').touch()
    assert len(list_names(tmp_path)) == 4
    with atomic_file(tmp_path / 'running.csv') as temporary_path:
        remove_stale_partials(tmp_path)
        assert list_names(tmp_path) == {'.partial-notes', temporary_path.name}


def test_directory_is_restored_after_kill_during_replacement(tmp_path):
    (tmp_path / 'shot').mkdir()
    (tmp_path / 'shot/labels.csv').write_text('labels')
    subprocess.run([sys.executable, '-c', KILLED_DURING_SWAP], cwd=tmp_path)
    assert not (tmp_path / 'shot').exists()
    remove_stale_partials(tmp_path)
    assert list_names(tmp_path) == {'shot'}
    assert (tmp_path / 'shot/labels.csv').read_text() == 'labels'


def test_failed_block_keeps_destination(tmp_path):
    (tmp_path / 'bundle').mkdir()
    (tmp_path / 'bundle/file').write_text('old')
    for writer in (
        atomic_directory(tmp_path / 'bundle', replace=True),
        atomic_file(tmp_path / 'bundle/file'),
    ):
        with pytest.raises(ZeroDivisionError), writer:
            raise ZeroDivisionError
    assert [path.name for path in sorted(tmp_path.rglob('*'))] == ['bundle', 'file']
    assert (tmp_path / 'bundle/file').read_text() == 'old'


def test_disk_space_message_has_a_useful_unit(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=4096)
    monkeypatch.setattr(shutil, 'disk_usage', lambda _: usage)
    with pytest.raises(InputError, match=r'data: needs 6\.2 MB, but its disk has 4\.1 kB free'):
        check_disk_space(tmp_path / 'data', 6_220_800)
