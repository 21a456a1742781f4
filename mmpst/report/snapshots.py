"""The viewer's snapshot of one frame: its image, and the curves on it and in the cross-section."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import shapely

from mmpst.camera.spec import MIN_SIDE, Camera
from mmpst.plasma.boundary_targets import get_outline_sigma
from mmpst.plasma.card import DataCard
from mmpst.report.encoding import compress_json, encode_deltas, encode_image, quantise_values
from mmpst.report.frame_images import FrameToneMapper
from mmpst.report.geometry import compute_gap_segments, extract_geometry
from mmpst.report.metrics import get_z_score
from mmpst.report.shot_result import ShotResult

if TYPE_CHECKING:
    from mmpst.report.limb_projection import LimbProjector

POINT_DECIMALS = 3
"""Of points in metres, and of points in fractions of the image."""
_LIMB_TOLERANCE = 7e-4


class Snapshot(msgspec.Struct):
    row: int
    image: str | None
    """None for a served record without a frame in the movie."""
    geometry: str

    @property
    def byte_count(self) -> int:
        """In the page, with its JSON keys."""
        return len(self.image or '') + len(self.geometry) + 50


def compute_image_size(camera: Camera, pixel_count: int) -> tuple[int, int]:
    """With the camera's aspect ratio and about `pixel_count` pixels, but no more than it has."""
    scale = min((pixel_count / (camera.width * camera.height)) ** 0.5, 1)
    return max(round(camera.width * scale), 1), max(round(camera.height * scale), 1)


def build_snapshots(
    result: ShotResult,
    rows: np.ndarray,
    card: DataCard,
    projector: LimbProjector | None,
    image_size: tuple[int, int],
) -> list[Snapshot]:
    """`rows` must be in ascending order."""
    images = dict(_encode_frames(result, set(result.frame_indices[rows].tolist()), image_size))
    return [
        Snapshot(
            row,
            images.get(result.frame_indices[row]),
            _encode_geometry(result, row, card, projector),
        )
        for row in rows.tolist()
    ]


def _encode_frames(
    result: ShotResult, frame_indices: set[int], image_size: tuple[int, int]
) -> Iterator[tuple[int, str]]:
    reduced_size = max(round((image_size[0] * image_size[1]) ** 0.5), MIN_SIDE)
    tone_map = FrameToneMapper(result.shot.camera, reduced_size)
    frames = islice(result.shot.movie.frames(), max(frame_indices, default=-1) + 1)
    for index, frame in enumerate(frames):
        if index in frame_indices:
            yield index, encode_image(tone_map(frame), image_size)


def _encode_geometry(
    result: ShotResult, row: int, card: DataCard, projector: LimbProjector | None
) -> str:
    predictions, targets = result.predictions, result.predictions.targets
    values = np.full(targets.size, np.nan) if result.is_dark[row] else predictions.values[row]
    predicted, labelled = (extract_geometry(targets, v) for v in (values, predictions.labels[row]))
    limbs = [np.empty((0, 2))] * 2
    if projector:
        limbs = projector.project_outlines([predicted.outline, labelled.outline])
    half_widths, gap_segments = np.empty(0), np.empty((0, 2, 2))
    if (spec := card.boundary_spec) and len(predicted.outline):
        half_widths = get_z_score() * get_outline_sigma(targets, predictions.sigmas[row])
        gap_segments = compute_gap_segments(spec, predicted.outline)
    prediction, label = (
        dict(
            outline=encode_points(geometry.outline),
            xPoints=encode_points(geometry.x_points),
            limbs=encode_points(_simplify_polylines(polylines)),
        )
        for geometry, polylines in zip((predicted, labelled), limbs, strict=True)
    )
    return compress_json(
        dict(
            prediction=prediction,
            label=label,
            halfWidths=encode_deltas(quantise_values(half_widths, POINT_DECIMALS)),
            gapEnds=encode_points(gap_segments.reshape(-1, 2)),
        )
    )


def _simplify_polylines(points: np.ndarray) -> np.ndarray:
    """Polylines are separated by NaN, in `points` and in the result."""
    is_present = ~np.isnan(points[:, 0])
    is_present &= np.roll(is_present, 1) | np.roll(is_present, -1)
    if not is_present.any():
        return np.empty((0, 2))
    line_indices = np.unique(np.cumsum(~is_present)[is_present], return_inverse=True)[1]
    lines = shapely.linestrings(points[is_present], indices=line_indices)
    lines = shapely.simplify(lines, _LIMB_TOLERANCE, preserve_topology=False)
    points, line_indices = shapely.get_coordinates(lines, return_index=True)
    return np.insert(points, np.flatnonzero(np.diff(line_indices)) + 1, np.nan, axis=0)


def encode_points(points: np.ndarray) -> list[list[int | None]]:
    return [encode_deltas(axis) for axis in quantise_values(points, POINT_DECIMALS).T]
