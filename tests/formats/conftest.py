import numpy as np
import pytest

from mmpst.plasma.labels import Labels


@pytest.fixture(scope='session')
def frames():
    """Ten smooth 12-bit frames of 48x64 pixels, with a ring that moves."""
    y, x = np.mgrid[:48, :64]
    radii = np.array([np.hypot(x - 25 - index, y - 20) for index in range(10)])
    noise = np.random.default_rng(0).integers(0, 16, radii.shape)
    return (4000 * np.exp(-(((radii - 14) / 6) ** 2)) + noise).astype(np.uint16)


@pytest.fixture(scope='session')
def labels():
    """Forty rows, 10 ms apart, in which every shape parameter changes."""
    start, end = [1.7, 0.05, 0.5, 1.5, 0.2, 0.5], [1.8, -0.05, 0.6, 1.8, 0.4, 0.3]
    return Labels(np.arange(40) / 100, np.linspace(start, end, 40), np.linspace(2e5, 8e5, 40))


@pytest.fixture(scope='session')
def cases_root(checkout):
    return checkout / 'tests/data/formats'


class LowerNull:
    """psi = x^2 + y^2 + 2 y^3 / 3, with x = (r - 1.7) / 0.9 and y = z.

    Its saddle is at y = -1. The separatrix, psi = 1 / 3, spans y from -1 to 1 / 2.
    """

    r, z = np.linspace(0.9, 2.5, 33), np.linspace(-1.4, 1.0, 41)
    psi = ((r[:, None] - 1.7) / 0.9) ** 2 + z**2 + 2 * z**3 / 3
    x_point = (1.7, -1.0)
    wall = np.array([[1.0, -1.3], [2.4, -1.3], [2.4, 0.9], [1.0, 0.9]])
    minor_radius = 0.9 / np.sqrt(3)
    shape = np.array([1.7, -0.25, minor_radius, 0.75 / minor_radius, 0, 0])

    # The points step over the X-point, and the lowest is 2 cm above it.
    _y = -0.24 + 0.74 * np.cos(np.linspace(0, np.pi, 30))
    _x = 0.9 * np.sqrt(np.maximum(1 / 3 - _y**2 - 2 * _y**3 / 3, 0))
    outline = np.column_stack([1.7 + np.r_[_x, -_x[:0:-1]], np.r_[_y, _y[:0:-1]]])
    _angle = np.linspace(0.05, 2 * np.pi, 60)
    crossed_outline = np.column_stack([1.7 + 0.5 * np.sin(2 * _angle), np.sin(_angle)])

    def check_boundary(self, boundary):
        assert (boundary.topology, boundary.x_upper) == ('lower', None)
        np.testing.assert_allclose(boundary.x_lower, self.x_point, atol=1e-4)


@pytest.fixture(scope='session')
def lower_null():
    return LowerNull()
