import contourpy
import numpy as np
import pytest
import shapely

from mmpst.plasma.boundary import build_boundary
from mmpst.plasma.flux import FluxMap
from mmpst.plasma.outline import build_outline, measure_shape
from mmpst.simulation.chamber import Chamber
from mmpst.simulation.equilibrium import solve_equilibria
from mmpst.simulation.solovev import evaluate_flux, evaluate_flux_on_grid, fit_flux
from mmpst.simulation.vessel import Vessel

X_POINT_STRENGTHS = {'limited': (0, 0), 'lower': (1, 0), 'upper': (0, 1), 'double': (1, 1)}
CONVENTIONAL, SPHERICAL = Vessel(), Vessel(0.85, 0.65)


def build_request(shape, topology):
    lower, upper = X_POINT_STRENGTHS[topology]
    arc_delta = np.repeat(shape[4:], 2) * [1, -1, -1, 1]
    pointedness = np.where([upper, upper, lower, lower], 1.55, np.exp(0.4 * arc_delta))
    return build_outline(shape, pointedness, 8)[None], np.array([[lower, upper]], float)


@pytest.mark.parametrize('a_constant', [0.1, 0.8])
@pytest.mark.parametrize('topology', X_POINT_STRENGTHS)
def test_flux_solves_grad_shafranov_equation(topology, a_constant):
    r0, h = 1.78, 1e-3
    request = build_request([1.7, 0.2, 0.5, 1.7, -0.3, 0.5], topology)
    (coefficients,) = fit_flux(*request, r0, a_constant)

    def compute_flux(r, z):
        return evaluate_flux(coefficients, r0, r, z)

    for r, z in np.random.default_rng(0).uniform([1.2, -0.7], [2.2, 1.1], (30, 2)):
        outside, inside = compute_flux(r + h, z), compute_flux(r - h, z)
        neighbours = outside + inside + compute_flux(r, z + h) + compute_flux(r, z - h)
        operator = (neighbours - 4 * compute_flux(r, z)) / h**2 - (outside - inside) / (2 * h * r)
        expected = (1 - a_constant) * (r / r0) ** 2 + a_constant
        assert r0**2 * operator == pytest.approx(expected, rel=1e-3)

    grid = Chamber.from_vessel(CONVENTIONAL).grid
    expected = [[compute_flux(r, z) for r in grid.r[::9]] for z in grid.z[::9]]
    on_grid = evaluate_flux_on_grid(coefficients, r0, grid)
    np.testing.assert_allclose(on_grid[::9, ::9], expected, atol=1e-9)


@pytest.mark.parametrize('vessel', [CONVENTIONAL, SPHERICAL], ids=['conventional', 'spherical'])
@pytest.mark.parametrize('topology', X_POINT_STRENGTHS)
def test_boundary_has_requested_shape_and_topology(vessel, topology):
    chamber = Chamber.from_vessel(vessel)
    for delta_u, delta_l, z, a in [
        (-0.6, -0.6, 0.0, 0.5),
        (0.8, 0.8, 0.0, 0.6),
        (0.0, 0.0, 0.7, 0.3),
        (-0.4, 0.6, -0.5, 0.4),
    ]:
        r = vessel.column_radius + a + (0 if topology == 'limited' else 0.2)
        shape = [r, z, a, 1.7, delta_u, delta_l]
        # A rounded end of triangularity 0.8 has its X-point within 5 mm, which is a double null.
        if topology in ('lower', 'upper'):
            rounded_index = 4 if topology == 'lower' else 5
            shape[rounded_index] = min(shape[rounded_index], 0.6)
        (equilibrium,) = solve_equilibria(chamber, *build_request(shape, topology), 0.5)
        boundary, flux = equilibrium.boundary, equilibrium.compute_flux()
        np.testing.assert_allclose(measure_shape(boundary.outline), shape, atol=2e-3)
        assert boundary.topology == topology

        # An independent contour of the flux map, just inside, must coincide with the outline.
        contours = contourpy.contour_generator(chamber.grid.r, chamber.grid.z, flux).lines(-1e-3)
        (contour,) = (
            line
            for line in contours
            if (line[0] == line[-1]).all() and shapely.Polygon(line).contains(shapely.Point(r, z))
        )
        distances = shapely.distance(shapely.LinearRing(boundary.outline), shapely.points(contour))
        assert np.median(distances) < 0.005

        expected = build_boundary(boundary.outline, FluxMap(chamber.grid.r, chamber.grid.z, flux.T))
        assert expected.topology == topology
        for name in ('x_lower', 'x_upper'):
            if getattr(expected, name) is not None:
                np.testing.assert_allclose(
                    getattr(boundary, name), getattr(expected, name), atol=1e-4
                )


def test_wall_cuts_off_an_overlapping_request():
    chamber = Chamber.from_vessel(CONVENTIONAL)
    request = build_request([CONVENTIONAL.column_radius + 0.47, 0, 0.5, 1.7, 0.3, 0.3], 'lower')
    (equilibrium,) = solve_equilibria(chamber, *request, 0.5)
    boundary = equilibrium.boundary
    assert (boundary.topology, boundary.x_lower) == ('limited', None)
    assert boundary.outline[:, 0].min() == pytest.approx(CONVENTIONAL.column_radius, abs=2e-4)
    assert equilibrium.nulls[0, 2] > 0.005
