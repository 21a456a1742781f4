import shutil

import pytest


@pytest.fixture
def released(checkout, tmp_path, monkeypatch):
    """A copy of the version 1 files, as the working directory."""
    directory = shutil.copytree(checkout / 'tests/data/released/ba873a0', tmp_path / 'released')
    monkeypatch.chdir(directory)
    return directory
