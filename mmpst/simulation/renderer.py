"""One camera frame of one equilibrium."""

import math

import cv2
import numba
import numpy as np

from mmpst.camera.spec import Camera
from mmpst.machine.rays import Rays, trace_rays
from mmpst.machine.view import list_pixel_centres
from mmpst.simulation import optics
from mmpst.simulation.emission import EmissionModel
from mmpst.simulation.equilibrium import Equilibrium
from mmpst.simulation.filaments import build_filaments, draw_filaments
from mmpst.simulation.line_integrals import RaySamples
from mmpst.simulation.plasma_conditions import Events, PlasmaConditions
from mmpst.simulation.plasma_state import PlasmaState
from mmpst.simulation.sensor import draw_tabulated_noise
from mmpst.simulation.settings import SimulatedMachine
from mmpst.simulation.wall_texture import WallTexture

# In cells.
_DIRECT_STEP, _REFLECTED_STEP = 2.0, 2.0
# A rough wall blurs its reflections, so one ray in 4 x 4 is reflected, and those are smoothed.
_REFLECTION_STRIDE, _REFLECTION_BLUR = 4, 1.2
# In minor radii.
_GAS_PUFF_SIGMA = 0.22


class Renderer:
    """Traces the rays of `camera` once. Threads may then render at the same time."""

    def __init__(self, machine: SimulatedMachine, camera: Camera) -> None:
        self.camera, self.geometry = camera, machine.build_geometry()
        self.chamber = chamber = machine.build_chamber()
        self._emission = EmissionModel(chamber)
        self._frame_size, self._frame_shape = (camera.width, camera.height), camera.frame_shape
        self._raster_size = columns, rows = optics.compute_raster_size(camera)
        self._raster_scale = np.divide(self._raster_size, self._frame_size)
        self._position = self.geometry.camera.pose.position
        self._focal_length = self.geometry.camera.lens.focal_length * columns

        # A limiter may go around coils that do not stop the rays. There is no light behind it.
        is_lit = chamber.clearance > -chamber.grid.cell_size
        cell_size, grid_geometry = chamber.grid.cell_size, chamber.grid_geometry
        rays = self._trace_raster(self._raster_size)
        self._direct = RaySamples.from_rays(rays, grid_geometry, is_lit, _DIRECT_STEP * cell_size)
        self._depth = rays.lengths.reshape(rows, columns) / chamber.minor_radius
        major_radius, centre_z = chamber.centre
        hit_points = rays.hit_points - [0, 0, centre_z]
        self._wall = WallTexture(machine.vessel, hit_points, major_radius, chamber.minor_radius)
        self._wall.windows *= rays.lengths > 0
        self._albedo = (self._wall.albedo * (rays.lengths > 0)).astype(np.float32)

        self._reflection_shape = -(-rows // _REFLECTION_STRIDE), -(-columns // _REFLECTION_STRIDE)
        rays = self._trace_raster(self._reflection_shape[::-1])
        incidence = (rays.directions * rays.normals).sum(axis=1, keepdims=True)
        mirrored = rays.directions - 2 * incidence * rays.normals
        rays = trace_rays(rays.hit_points, mirrored, self.geometry.occluder)
        step = _REFLECTED_STEP * cell_size
        self._reflected = RaySamples.from_rays(rays, grid_geometry, is_lit, step)

        axis = self.geometry.camera.lens.compute_camera_matrix(self._raster_size)[:2, 2]
        off_axis = np.hypot(*(list_pixel_centres(self._raster_size) - axis).T)
        self._vignetting = optics.compute_vignetting(off_axis.reshape(rows, columns))

    def render_frame(
        self,
        equilibrium: Equilibrium,
        current_fraction: float,
        conditions: PlasmaConditions,
        time_s: float,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, Events]:
        """The raw frame, and the events that it shows. `rng` gives the sensor's noise."""
        state = PlasmaState(equilibrium, current_fraction, conditions, time_s)
        image = self._render_radiance(state, conditions)
        if state.events.gas_puff:
            self._add_gas_puffs(image, state, conditions)
        optics.add_flashes(image, conditions, time_s)
        noise = draw_tabulated_noise(self._frame_shape, rng)
        frame = optics.expose_frame(
            image, self._vignetting, current_fraction, self.camera, conditions, time_s, noise
        )
        return frame, state.events

    def _trace_raster(self, size: tuple[int, int]) -> Rays:
        """Rounding may give `size` another aspect ratio than the frame, which it still covers."""
        view = self.geometry.camera
        pixels = (list_pixel_centres(size) + 0.5) * np.divide(self._frame_size, size) - 0.5
        directions = view.unproject_pixels(pixels, self._frame_size)
        return trace_rays(view.pose.position, directions, self.geometry.occluder)

    def _project_onto_raster(self, points: np.ndarray) -> np.ndarray:
        pixels = self.geometry.camera.project_points(points, self._frame_size)
        return (pixels + 0.5) * self._raster_scale - 0.5

    def _render_radiance(self, state: PlasmaState, conditions: PlasmaConditions) -> np.ndarray:
        """(rows, columns, 3): RGB at the lens, direct and reflected."""
        a0 = self.chamber.minor_radius
        emissivity = self._emission.compute_emissivity(state, conditions)
        direct = self._direct.integrate(emissivity).reshape(*self._depth.shape, 2)
        points, intensities = build_filaments(self.chamber, state, conditions)
        offsets, pixels = (points - self._position) / a0, self._project_onto_raster(points)
        hydrogen = direct[..., 0]
        draw_filaments(hydrogen, self._depth, offsets, pixels, a0 * intensities, self._focal_length)

        glossy = self._reflected.integrate(emissivity).reshape(*self._reflection_shape, 2)
        glossy = cv2.GaussianBlur(glossy, (0, 0), _REFLECTION_BLUR)
        diffuse = 2 * a0 * np.array(cv2.mean(emissivity)[:2], np.float32)
        wall = glossy * np.float32(0.6 * conditions.wall_gloss) + diffuse
        image = _mix_colours(
            direct.reshape(-1, 2),
            cv2.resize(wall, self._raster_size).reshape(-1, 2),
            self._albedo,
            optics.compute_window_glints(self._wall, conditions),
            optics.SPECIES_RGB / np.float32(a0),
            optics.WINDOW_RGB,
        )
        return image.reshape(*self._depth.shape, 3)

    def _add_gas_puffs(
        self, image: np.ndarray, state: PlasmaState, conditions: PlasmaConditions
    ) -> None:
        flows, outline = (
            conditions.compute_gas_flows(state.time_s),
            state.equilibrium.boundary.outline,
        )
        for valve, flow in zip(self._wall.valves[flows > 0], flows[flows > 0], strict=True):
            point = optics.locate_gas_puff(outline, *valve)
            pixel = self._project_onto_raster(point)
            if np.isnan(pixel).any():
                continue
            distance = math.dist(point, self._position) / self.chamber.minor_radius
            column, row = np.clip(pixel, 0, np.subtract(self._raster_size, 1)).astype(int)
            if distance < self._depth[row, column] + _GAS_PUFF_SIGMA:
                sigma = _GAS_PUFF_SIGMA * self._focal_length / max(distance, _GAS_PUFF_SIGMA)
                optics.add_gas_puff_spot(image, pixel, sigma, flow)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _mix_colours(
    direct: np.ndarray,
    wall: np.ndarray,
    albedo: np.ndarray,
    glints: np.ndarray,
    species_rgb: np.ndarray,
    glint_rgb: np.ndarray,
) -> np.ndarray:
    """(rays, 3) from the (rays, 2) light of each species that comes directly, and onto the wall."""
    image = np.empty((len(direct), 3), np.float32)
    # With flat arrays and the colours in registers, the loop is vectorised.
    flat_direct, flat_wall, flat_image = direct.ravel(), wall.ravel(), image.ravel()
    hydrogen_rgb = species_rgb[0, 0], species_rgb[0, 1], species_rgb[0, 2]
    impurity_rgb = species_rgb[1, 0], species_rgb[1, 1], species_rgb[1, 2]
    window_rgb = glint_rgb[0], glint_rgb[1], glint_rgb[2]
    for ray in range(len(direct)):
        hydrogen = flat_direct[2 * ray] + albedo[ray] * flat_wall[2 * ray]
        impurity = flat_direct[2 * ray + 1] + albedo[ray] * flat_wall[2 * ray + 1]
        glint = glints[ray]
        for colour in range(3):
            light = hydrogen * hydrogen_rgb[colour] + impurity * impurity_rgb[colour]
            flat_image[3 * ray + colour] = light + glint * window_rgb[colour]
    return image
