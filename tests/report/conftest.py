import pytest


@pytest.fixture(scope='session')
def lower_null_shot(boundary_data):
    """A test shot that is limited in its ramps, and has a lower X-point in between."""
    return boundary_data / 'sim00023'
