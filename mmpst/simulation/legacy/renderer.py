"""One camera frame of one plasma."""

import cv2
import numpy as np

from mmpst.camera.spec import Camera
from mmpst.simulation import optics
from mmpst.simulation.legacy.conditions import Conditions
from mmpst.simulation.legacy.discharge import Plasma
from mmpst.simulation.legacy.light import PoloidalGrid, compute_emissivity
from mmpst.simulation.legacy.machine import Machine, compute_wall_normals
from mmpst.simulation.legacy.sightlines import Fisheye, march_rays
from mmpst.simulation.wall_texture import WallTexture

# A line of sight across the shell collects about 1.
_RADIANCE_SCALE = 2000.0


class Renderer:
    def __init__(self, machine: Machine, camera: Camera) -> None:
        self.camera, vessel = camera, machine.vessel
        self._vessel = vessel
        self._columns, self._rows = optics.compute_raster_size(camera)
        self._grid = grid = PoloidalGrid(vessel)
        self._lens = lens = Fisheye(machine, self._columns, self._rows)
        step = 1.5 * grid.cell_size
        self._direct, hit_points = march_rays(vessel, grid, lens.position, lens.directions, step)
        self._wall = WallTexture(vessel, hit_points, vessel.major_radius, vessel.minor_radius)
        normals = compute_wall_normals(vessel, hit_points)
        incidence = (lens.directions * normals).sum(axis=1, keepdims=True)
        mirrored = lens.directions - 2 * incidence * normals
        origins = hit_points + grid.cell_size * normals
        self._reflected, _ = march_rays(vessel, grid, origins, mirrored, 7 * grid.cell_size)
        self._albedo = self._wall.albedo.astype(np.float32)[:, None]
        self._vignetting = optics.compute_vignetting(lens.off_axis.reshape(self._rows, -1))

    def __call__(
        self, plasma: Plasma, conditions: Conditions, time_s: float, rng: np.random.Generator
    ) -> np.ndarray:
        image = self._render_radiance(plasma, conditions, time_s)
        noise = rng.standard_normal(self.camera.frame_shape, np.float32)
        return optics.expose_frame(
            image, self._vignetting, plasma.current_fraction, self.camera, conditions, time_s, noise
        )

    def _render_radiance(self, plasma: Plasma, conditions: Conditions, time_s: float) -> np.ndarray:
        """RGB at the lens, in arbitrary units."""
        vessel = self._vessel
        field, blurred = compute_emissivity(self._grid, vessel, plasma, conditions, time_s)
        ambient = np.array(cv2.mean(blurred)[:2], np.float32) * np.float32(vessel.minor_radius)
        reflected = self._reflected.integrate(blurred) * np.float32(0.6 * conditions.wall_gloss)
        species = self._direct.integrate(field) + self._albedo * (reflected + 2 * ambient)
        colours = optics.SPECIES_RGB.T * np.float32(_RADIANCE_SCALE / vessel.minor_radius)
        image: np.ndarray = cv2.transform(species.reshape(self._rows, self._columns, 2), colours)
        glints = optics.compute_window_glints(self._wall, conditions)
        image += glints.reshape(self._rows, self._columns, 1) * optics.WINDOW_RGB
        flows = conditions.compute_gas_flows(time_s)
        for valve, flow in zip(self._wall.valves, flows, strict=True):
            if flow > 0:
                point = optics.locate_gas_puff(plasma.boundary, *valve)
                pixel, pixels_per_metre = self._lens.project_point(point)
                sigma = 0.22 * vessel.minor_radius * pixels_per_metre
                optics.add_gas_puff_spot(image, pixel, sigma, flow)
        optics.add_flashes(image, conditions, time_s)
        return image
