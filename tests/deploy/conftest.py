import pytest


@pytest.fixture(scope='session')
def released_root(checkout):
    """Read-only. Its `run` is a small trained pst_nano, with its data in `shots`."""
    return checkout / 'tests/data/released/ba873a0'
