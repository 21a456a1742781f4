import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mmpst.plasma.outline import build_outline, measure_shape

shapes = st.tuples(
    *(
        st.floats(*bounds)
        for bounds in [(1, 6), (-1, 1), (0.1, 0.9), (0.7, 2.8), *[(-0.7, 0.9)] * 2]
    )
)


def test_measure_shape_of_kite():
    kite = [(3.0, 0.2), (1.5, 2.5), (1.0, 0.0), (2.25, -1.5)]
    np.testing.assert_allclose(measure_shape(kite), [2, 0.5, 1, 2, 0.5, -0.25])


@given(shapes, st.tuples(*[st.floats(0.6, 2)] * 4), st.tuples(*[st.floats(-0.6, 0.6)] * 2))
def test_build_outline_round_trips_through_measure_shape(shape, pointedness, waist):
    boundary = build_outline(shape, pointedness, waist=waist)
    np.testing.assert_allclose(measure_shape(boundary), shape, atol=1e-9)
    (r, z), (_, centre_z, a, kappa, *_) = boundary.T, shape
    extreme_z = z[[r.argmax(), r.argmin()]]
    np.testing.assert_allclose(extreme_z, centre_z + np.multiply(waist, kappa * a), atol=1e-9)


@given(shapes)
def test_quarter_ellipses_have_ellipse_area(shape):
    r, z = build_outline(shape, quarter_points=400).T
    area = (r @ np.roll(z, -1) - z @ np.roll(r, -1)) / 2
    np.testing.assert_allclose(area, np.pi * shape[2] ** 2 * shape[3], rtol=1e-4)
