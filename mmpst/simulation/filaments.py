"""Filaments: short-lived bright tubes along the field lines at the outboard edge."""

import math

import numba
import numpy as np

from mmpst.simulation.chamber import Chamber
from mmpst.simulation.fields import GridGeometry
from mmpst.simulation.plasma_conditions import PlasmaConditions
from mmpst.simulation.plasma_state import POLOIDAL_ANGLES, PlasmaState

# Only an exposure shorter than their lifetime resolves the many weak filaments.
_RESOLVED_COUNT, _UNRESOLVED_COUNT = 160, 16
_LIFETIME_MS = 0.1
# In square minor radii, times the filament's emissivity in the units of `emission`.
_CROSS_SECTION = 0.02
_MIN_FLUX_SLOPE = 0.2
_MAX_SEGMENT_PIXELS = 40
_COSINES, _SINES = np.cos(POLOIDAL_ANGLES), np.sin(POLOIDAL_ANGLES)


def build_filaments(
    chamber: Chamber, state: PlasmaState, conditions: PlasmaConditions
) -> tuple[np.ndarray, np.ndarray]:
    """(filaments, points, 3) world points, and each filament's light per unit length.

    They run from the bottom of the outline to its top.
    """
    generation = int(abs(state.time_s) * 1000 / _LIFETIME_MS)
    count = _RESOLVED_COUNT if conditions.exposure_ms < _LIFETIME_MS else _UNRESOLVED_COUNT
    phases, offsets, intensities = conditions.get_filaments(generation, count)
    events, heights = state.events, state.radii * _SINES
    # An ELM ejects its filaments far into the scrape-off layer.
    mean_offset = chamber.minor_radius * (0.025 + 0.08 * min(events.elm, 1))
    points = _trace_field_lines(
        state.flux,
        chamber.grid_geometry,
        state.centre,
        state.radii,
        int(heights.argmin()),
        int(heights.argmax()),
        conditions.safety_factor,
        phases,
        mean_offset * offsets,
    )
    # An exposure of many lifetimes averages the filaments into the halo.
    contrast = conditions.filament_contrast / math.sqrt(1 + conditions.exposure_ms / _LIFETIME_MS)
    contrast *= 1 - 0.8 * events.h_mode + 4 * events.elm
    return points, _CROSS_SECTION * contrast * intensities


@numba.njit(cache=True, nogil=True, error_model='numpy')
def _trace_field_lines(
    flux: np.ndarray,
    geometry: GridGeometry,
    centre: np.ndarray,
    radii: np.ndarray,
    first_index: int,
    last_index: int,
    safety_factor: float,
    phases: np.ndarray,
    offsets: np.ndarray,
) -> np.ndarray:
    """Points at every second poloidal angle, for each toroidal phase and radial offset.

    Along a field line, the toroidal angle advances in proportion to dl / (R |grad psi|).
    """
    first_r, first_z, cell_size = geometry
    toroidal = np.zeros(len(radii))
    for index in range(1, len(radii)):
        dr, dz = radii[index] * _COSINES[index], radii[index] * _SINES[index]
        length = math.hypot(
            dr - radii[index - 1] * _COSINES[index - 1], dz - radii[index - 1] * _SINES[index - 1]
        )
        column = min(max(int((centre[0] + dr - first_r) / cell_size), 0), flux.shape[1] - 2)
        row = min(max(int((centre[1] + dz - first_z) / cell_size), 0), flux.shape[0] - 2)
        value = flux[row, column]
        slope = math.hypot(flux[row, column + 1] - value, flux[row + 1, column] - value) / cell_size
        advance = length / ((centre[0] + dr) * max(slope, _MIN_FLUX_SLOPE))
        toroidal[index] = toroidal[index - 1] + advance
    scale = 2 * math.pi * safety_factor / toroidal[-1]

    point_count = (last_index - first_index) // 2 + 1
    points = np.empty((len(phases), point_count, 3))
    for point in range(point_count):
        index, envelope = first_index + 2 * point, math.sin(math.pi * point / (point_count - 1))
        for line in range(len(phases)):
            radius = radii[index] + envelope * offsets[line]
            r, angle = centre[0] + radius * _COSINES[index], phases[line] + scale * toroidal[index]
            points[line, point, 0], points[line, point, 1] = (
                r * math.cos(angle),
                r * math.sin(angle),
            )
            points[line, point, 2] = centre[1] + radius * _SINES[index]
    return points


@numba.njit(cache=True, nogil=True, error_model='numpy')
def draw_filaments(
    image: np.ndarray,
    depth: np.ndarray,
    offsets: np.ndarray,
    pixels: np.ndarray,
    intensities: np.ndarray,
    focal_length: float,
) -> None:
    """Adds the filaments to the (rows, columns) `image`, where they are nearer than `depth`.

    Args:
        offsets: The points relative to the camera; in minor radii, as is `depth`.
        pixels: Their projections; NaN outside the lens's field.
        focal_length: In pixels.
    """
    rows, columns = image.shape
    for filament in range(len(offsets)):
        for point in range(1, offsets.shape[1]):
            x, y = pixels[filament, point - 1, 0], pixels[filament, point - 1, 1]
            dx, dy = pixels[filament, point, 0] - x, pixels[filament, point, 1] - y
            pixel_length = np.sqrt(dx * dx + dy * dy)
            if not pixel_length < _MAX_SEGMENT_PIXELS:
                continue
            length_square = distance_square = 0.0
            for axis in range(3):
                start, end = offsets[filament, point - 1, axis], offsets[filament, point, axis]
                length_square += (end - start) ** 2
                distance_square += (end + start) ** 2 / 4
            distance, step_count = np.sqrt(distance_square), int(pixel_length) + 1
            # A near filament is wider than the line drawn for it, so its light is not all drawn.
            solid_angle = min(distance / 3, 1) ** 2 / max(distance_square, 1e-6)
            envelope = math.sin(math.pi * (point - 0.5) / (offsets.shape[1] - 1))
            light = envelope * intensities[filament] * np.sqrt(length_square) / step_count
            light *= solid_angle * focal_length**2
            for step in range(step_count):
                column = x + dx * (step + 0.5) / step_count
                row = y + dy * (step + 0.5) / step_count
                if not (0 <= column < columns - 1 and 0 <= row < rows - 1):
                    continue
                left, top = int(column), int(row)
                if distance < depth[top, left]:
                    right_weight, lower_weight = column - left, row - top
                    image[top, left] += light * (1 - right_weight) * (1 - lower_weight)
                    image[top, left + 1] += light * right_weight * (1 - lower_weight)
                    image[top + 1, left] += light * (1 - right_weight) * lower_weight
                    image[top + 1, left + 1] += light * right_weight * lower_weight
