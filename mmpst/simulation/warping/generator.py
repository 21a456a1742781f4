"""Reduced frames of any boundary, as a calibrated camera would see it."""

from collections.abc import Sequence

import cv2
import numpy as np

from mmpst.camera.spec import Reduction
from mmpst.machine.description import Machine
from mmpst.machine.rays import PoloidalGrid
from mmpst.machine.tomography import Projector
from mmpst.plasma.boundary import Boundary
from mmpst.plasma.wall import clean_wall
from mmpst.simulation.chamber import Chamber
from mmpst.simulation.fields import compute_signed_distance
from mmpst.simulation.warping.coordinates import compute_coordinates
from mmpst.simulation.warping.measured_light import MeasuredLight
from mmpst.simulation.warping.random_light import add_divertor_light, add_edge_light

_CELLS_PER_MINOR_RADIUS, _MAX_CELL_COUNT = 26, 12_000
# In minor radii: the decay length of the recycling light at the wall.
_RECYCLING_LENGTH = 0.07
_TEXTURE_SIZES = (3, 6, 12, 24, 48)
# Hydrogen's Balmer light is pink, and impurities make it whiter.
_TYPICAL_RGB = np.array([1, 0.6, 0.7])
_EARLIER_FRACTION = 0.6
_BATCH_SIZE = 16
_EPSILON = 1e-9


def build_chamber(machine: Machine) -> Chamber:
    """Without a wall, the limiter only envelops the campaign, and the occluder gives more room."""
    has_wall = machine.calibration is None or machine.calibration.has_wall
    wall = machine.limiter if has_wall else machine.occluder
    return Chamber.from_wall(clean_wall(wall, '`machine`'))


class FrameGenerator:
    """Projects measured or random light around an outline, and adds the wall.

    Args:
        frames: (n, 3, size, size) real reduced frames; with none, the wall is random too.
        boundaries: The label of each.
        synthetic_fraction: The probability of random light where measured light would do.
    """

    def __init__(
        self,
        machine: Machine,
        reduction: Reduction,
        frames: np.ndarray | None = None,
        boundaries: Sequence[Boundary] = (),
        synthetic_fraction: float = 0.25,
    ) -> None:
        self.chamber, self._synthetic_fraction = build_chamber(machine), synthetic_fraction
        self._channel_count = 1 if reduction.camera.format.layout == 'Mono' else 3
        occluder, a0 = np.array(machine.occluder), self.chamber.minor_radius
        min_cell_size = float(np.sqrt(np.ptp(occluder, axis=0).prod() / _MAX_CELL_COUNT))
        cell_size = max(a0 / _CELLS_PER_MINOR_RADIUS, min_cell_size)
        grid = PoloidalGrid.from_polygon(occluder, cell_size)
        self._points = np.stack(np.meshgrid(grid.r, grid.z), axis=-1).reshape(-1, 2)
        self._scaled_points = self._points / a0
        self._projector = Projector(machine, reduction, grid)
        clearance = np.abs(compute_signed_distance(grid, self.chamber.wall)).ravel()
        self._wall_proximity = np.exp(-clearance / (_RECYCLING_LENGTH * a0)).astype(np.float32)
        self._measured: MeasuredLight | None = None
        self._earlier: MeasuredLight | None = None
        if frames is not None and len(frames):
            pixels = frames[:, : self._channel_count].reshape(len(frames), self._channel_count, -1)
            self._measured = MeasuredLight(
                self._projector,
                grid,
                self._points,
                a0,
                pixels.transpose(0, 2, 1).astype(np.float32),
                boundaries,
            )

    def adopt_light(self, earlier: FrameGenerator) -> None:
        """Also warps the plasma light of `earlier`, whose camera may have moved since."""
        self._earlier = earlier._measured

    def render_frames(
        self, outlines: np.ndarray, x_point_flags: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """(n, 3, size, size) float32 frames, and the real frame whose brightness each has.

        Args:
            outlines: (n, BOUNDARY_POINT_COUNT, 2), as `resample_outline` gives them.
            x_point_flags: (n, 2): whether the lower and the upper tip is an X-point.
        """
        # Projecting many frames at once is faster, until they no longer fit the CPU's cache.
        batches = [
            self._render_batch(outlines[rows], x_point_flags[rows], rng)
            for start in range(0, len(outlines), _BATCH_SIZE)
            for rows in [slice(start, start + _BATCH_SIZE)]
        ]
        frames, sources = map(np.concatenate, zip(*batches, strict=True))
        return frames, sources

    def _render_batch(
        self, outlines: np.ndarray, x_point_flags: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        count, channel_count, size = len(outlines), self._channel_count, self._projector.size
        fields = np.zeros((count, len(self._points), channel_count), np.float32)
        sources = np.array([
            self._draw_emissivity(field, outline, (lower, upper), rng)
            for field, outline, (lower, upper) in zip(
                fields, outlines, x_point_flags.tolist(), strict=True
            )
        ])  # fmt: skip
        columns = fields.transpose(1, 0, 2).reshape(len(self._points), -1)
        direct, reflected = (
            np.ascontiguousarray(project(columns).T).reshape(count, channel_count, -1)
            for project in (self._projector.project_direct, self._projector.project_reflected)
        )
        if self._measured:
            frames = self._add_measured_wall(self._measured, direct, reflected, sources, rng)
        else:
            frames = self._add_random_wall(direct, reflected, rng)
        frames = frames.clip(0, 1).reshape(count, channel_count, size, size)
        return np.repeat(frames, 3 // channel_count, axis=1), sources

    def _draw_emissivity(
        self,
        field: np.ndarray,
        outline: np.ndarray,
        flags: tuple[bool, bool],
        rng: np.random.Generator,
    ) -> int:
        """Fills `field`, and returns the index of the real frame that gave its light or colour."""
        a0, measured, source = self.chamber.minor_radius, self._measured, None
        coordinates = compute_coordinates(outline, self._points)
        if measured and rng.random() >= self._synthetic_fraction:
            source = self._add_warped_light(measured, field, coordinates, flags, rng)
        divertor = self._scaled_points, outline / a0, flags, self._wall_proximity
        if source is None:
            source, count = 0, self._channel_count
            colour = _TYPICAL_RGB[:count] * np.exp(rng.normal(0, 0.3, count))
            if measured:
                source = int(rng.integers(len(measured.inversion.direct_mean)))
                colour = measured.inversion.direct_mean[source] + _EPSILON
            coordinates[:, 1] /= a0
            add_edge_light(field, coordinates, flags, colour, rng)
            add_divertor_light(field, *divertor, colour, rng)
        elif rng.random() < 0.3:  # Warped legs end in mid-air, but real ones reach the wall.
            assert measured
            colour = measured.inversion.direct_mean[source] * (0.15 * rng.random() / a0)
            add_divertor_light(field, *divertor, colour, rng)
        if rng.random() < 0.5:
            field *= 1 + np.float32(3 * rng.random() ** 2) * self._wall_proximity[:, None]
        return source

    def _add_warped_light(
        self,
        measured: MeasuredLight,
        field: np.ndarray,
        coordinates: np.ndarray,
        flags: tuple[bool, bool],
        rng: np.random.Generator,
    ) -> int | None:
        earlier = self._earlier if rng.random() < _EARLIER_FRACTION else None
        if earlier is None or earlier.add_warped_light(field, coordinates, flags, rng) is None:
            return measured.add_warped_light(field, coordinates, flags, rng)
        # The window's transmission and tint are today's.
        new, old = (light.inversion.direct_mean.mean(axis=0) for light in (measured, earlier))
        field *= new / (old + _EPSILON)
        return int(rng.integers(len(measured.inversion.direct_mean)))

    def _add_measured_wall(
        self,
        measured: MeasuredLight,
        direct: np.ndarray,
        reflected: np.ndarray,
        sources: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """The wall is that of another frame, so that it says nothing about the shape."""
        inversion, count = measured.inversion, len(direct)
        brightness = inversion.direct_mean.mean(axis=1) + _EPSILON
        direct += _to_frame_factors(rng.uniform(0, 0.25, count) * rng.random(count)) * reflected
        direct *= _to_frame_factors(brightness[sources] / (direct.mean(axis=(1, 2)) + _EPSILON))
        others = rng.integers(len(brightness), size=count)
        # Amplifying the wall of a dim frame would amplify its noise.
        gain = np.minimum(brightness[sources] / brightness[others], 2)
        gain *= np.exp(rng.normal(0, 0.2, count))
        direct += _to_frame_factors(gain) * inversion.background[others].transpose(0, 2, 1)
        return direct + _to_frame_factors(inversion.black_level[sources])

    def _add_random_wall(
        self, direct: np.ndarray, reflected: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Also the vignetting, blur and noise that measured light brings with it."""
        size = self._projector.size
        radius_squared = np.add.outer(*[np.linspace(-1, 1, size) ** 2 / 2] * 2).ravel()
        for image, reflection in zip(direct, reflected, strict=True):
            diffuse = image.mean(axis=1, keepdims=True) * rng.uniform(0.05, 0.7)
            albedo = _draw_texture(size, rng) * self._projector.has_ray
            image += albedo * (diffuse + reflection * rng.uniform(0, 0.35))
            image *= (1 - rng.uniform(0, 0.7) * radius_squared) / (image.mean() + _EPSILON)
            for channel in image.reshape(-1, size, size):
                cv2.GaussianBlur(channel, (3, 3), rng.uniform(0.2, 0.6), channel)
            level = np.exp(rng.uniform(np.log(0.03), np.log(0.3)))
            image *= level
            noise = rng.uniform(0, 0.006) * rng.standard_normal(image.shape, np.float32)
            image += noise * np.sqrt(image + 0.02) + rng.uniform(0, 0.04)
        return direct


def _to_frame_factors(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float32)[:, None, None]


def _draw_texture(size: int, rng: np.random.Generator) -> np.ndarray:
    """(size ** 2,): a positive image with structure at several scales."""
    log_texture = np.zeros((size, size), np.float32)
    for knot_count in _TEXTURE_SIZES:
        knots = rng.standard_normal((knot_count, knot_count), np.float32) * rng.uniform(0, 0.35)
        log_texture += cv2.resize(knots, (size, size), interpolation=cv2.INTER_LINEAR)
    return np.exp(log_texture).ravel()
