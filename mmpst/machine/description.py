"""The machine: its limiter, its occluding surface and its camera, and their JSON file."""

from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull

from mmpst.atomic import write_json
from mmpst.errors import InputError
from mmpst.files import PathLike, read_json, read_settings
from mmpst.machine.lens import ImageSize
from mmpst.machine.rays import Rays, trace_rays
from mmpst.machine.view import View
from mmpst.outputs import FileType, check_output

MACHINE_FILE = FileType('machine', ('.json',))
FORMAT_VERSION = 1
MAX_VERTEX_COUNT = 10_000
MAX_COORDINATE_M = 50.0
_COLUMN_OFFSET_M = 1e-6

Polygon = tuple[tuple[float, float], ...]


class CalibrationReport(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The origin of a machine's camera, and how well it fits the frames."""

    source: Literal['frames', 'calcam']
    failures: tuple[str, ...]
    """The checks that the camera failed; empty for a good calibration."""
    image_size: tuple[int, int]
    frame_count: int
    explained_fraction: float | None
    """The fraction of the frames' fine structure that the light model explains."""
    limb_uncertainty: float | None
    """In image widths: the limbs' standard error, or Calcam's distance from the fitted limbs."""
    uncertainties: dict[str, float] = {}
    """The standard error of each fitted parameter."""
    undetermined: tuple[str, ...] = ()
    """The parameters that the frames do not determine individually."""
    has_wall: bool = True
    """False if the limiter is only an envelope of the labelled outlines."""
    has_outlines: bool = True
    """False if the labels had only the six shape parameters."""


class Machine(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """An axisymmetric vessel and one camera. Polygons are closed and hold (R, Z) in metres."""

    limiter: Polygon
    """Bounds the plasma and defines the gaps."""
    occluder: Polygon
    """Stops the rays that leave it."""
    camera: View
    calibration: CalibrationReport | None = None

    def __post_init__(self) -> None:
        _check_polygon('limiter', self.limiter)
        _check_polygon('occluder', self.occluder)

    @classmethod
    def from_arrays(
        cls, limiter: ArrayLike, camera: View, occluder: ArrayLike | None = None
    ) -> Machine:
        """The default `occluder` is `build_occluder(limiter)`."""
        occluder = build_occluder(limiter) if occluder is None else occluder
        return cls(_to_polygon(limiter), _to_polygon(occluder), camera)

    def trace_camera_rays(self, image_size: ImageSize) -> Rays:
        """One ray for each pixel, row by row."""
        directions = self.camera.compute_ray_directions(image_size)
        return trace_rays(self.camera.pose.position, directions, self.occluder)


def _to_polygon(points: ArrayLike) -> Polygon:
    return tuple((r, z) for r, z in np.asarray(points, np.float64).tolist())


def _check_polygon(name: str, polygon: Polygon) -> None:
    if not 3 <= len(polygon) <= MAX_VERTEX_COUNT:
        raise InputError(f'{name} has {len(polygon)} points, but needs 3 to {MAX_VERTEX_COUNT}')
    points = np.array(polygon)
    if not (np.all(np.abs(points) <= MAX_COORDINATE_M) and points[:, 0].min() >= 0):
        raise InputError(
            f'{name} must hold [R, Z] in metres, with R from 0 to {MAX_COORDINATE_M:g} '
            f'and Z within {MAX_COORDINATE_M:g} of 0'
        )
    if np.linalg.matrix_rank(points - points[0], tol=1e-6) < 2:
        raise InputError(f'{name} encloses no area')


def build_occluder(limiter: ArrayLike) -> np.ndarray:
    """The limiter's central column, closed by the outboard part of its convex hull.

    An equilibrium code's limiter also goes around coils and other parts that a camera sees past.
    """
    points = np.asarray(limiter, np.float64)
    hull = points[ConvexHull(points).vertices]
    hull = np.roll(hull, -np.lexsort((hull[:, 0], hull[:, 1]))[0], axis=0)
    top_index = np.lexsort((hull[:, 0], -hull[:, 1]))[0]
    # Sampling just above and below each vertex keeps the column's horizontal steps.
    heights = np.unique(points[:, 1, None] + [-_COLUMN_OFFSET_M, _COLUMN_OFFSET_M])[-2:0:-1]
    r, z = points.T
    step_r, step_z = (np.roll(points, -1, axis=0) - points).T
    with np.errstate(divide='ignore', invalid='ignore'):
        fractions = (heights[:, None] - z) / step_z
        crossings = np.where((fractions >= 0) & (fractions <= 1), r + fractions * step_r, np.inf)
    column = np.column_stack([crossings.min(axis=1), heights])
    return _drop_redundant_vertices(np.vstack([hull[: top_index + 1], column]))


def _drop_redundant_vertices(polygon: np.ndarray) -> np.ndarray:
    """Removes near-duplicate and collinear vertices, since ray tracing is linear in their count."""
    tolerance = 100 * _COLUMN_OFFSET_M
    polygon = polygon[np.hypot(*(polygon - np.roll(polygon, 1, axis=0)).T) > tolerance]
    before, after = polygon - np.roll(polygon, 1, axis=0), np.roll(polygon, -1, axis=0) - polygon
    cross = before[:, 0] * after[:, 1] - before[:, 1] * after[:, 0]
    return polygon[np.abs(cross) > 1e-4 * np.hypot(*before.T) * np.hypot(*after.T)]


class _MachineFile(Machine, frozen=True, forbid_unknown_fields=True):
    version: int = FORMAT_VERSION
    generator: str = ''


def read_machine(path: PathLike, allow_failed: bool = False) -> Machine:
    """Reads a machine's JSON. A failed calibration is refused unless `allow_failed` is set."""
    path = Path(path)
    version = read_json(path, dict[str, Any]).get('version', FORMAT_VERSION)
    if version not in (FORMAT_VERSION, str(FORMAT_VERSION)):
        raise InputError(
            f'{path}: has format version {version!r}, but this mmpst reads {FORMAT_VERSION}; '
            'upgrade mmpst, or calibrate again.'
        )
    stored = read_settings(path, _MachineFile, 'correct it as docs/calibration.md describes')
    if stored.calibration and stored.calibration.failures and not allow_failed:
        raise InputError(
            f'{path}: its calibration failed ({stored.calibration.failures[0]}); calibrate again.'
        )
    return Machine(stored.limiter, stored.occluder, stored.camera, stored.calibration)


def write_machine(path: PathLike, machine: Machine) -> None:
    check_output(path, MACHINE_FILE)
    fields = msgspec.structs.asdict(machine)
    # The short entries come first, so that a reader need not scroll past the polygons.
    header = {'generator': MACHINE_FILE.marker, 'version': FORMAT_VERSION}
    write_json(path, header | {key: fields[key] for key in ('camera', 'calibration')} | fields)
