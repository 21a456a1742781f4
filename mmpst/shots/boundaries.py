"""The file beside a labels file that holds each row's outline, X-points and topology.

Each entry also holds the time and shape of its row. It is used only while the row still has them,
so the two files cannot disagree after an edit or an interrupted write.
"""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmpst.atomic import atomic_file
from mmpst.errors import wrap_read_errors
from mmpst.outputs import FileType
from mmpst.plasma.boundary import Boundary, Topology
from mmpst.plasma.labels import SAME_TIME_S, Labels

# A zip archive lists the names of its arrays at its end.
BOUNDARIES_FILE = FileType('boundaries', ('.npz',), rb'outline_point_counts\.npy')
# Covers the rounding of labels.csv.
_SHAPE_TOLERANCE = 2e-6
_ABSENT_POINT = (np.nan, np.nan)
logger = logging.getLogger(__name__)


def get_boundaries_path(labels_path: Path) -> Path:
    return labels_path.with_suffix('.boundaries.npz')


def write_boundaries(path: Path, labels: Labels) -> None:
    """Removes an earlier file if `labels` has no boundary."""
    by_row = {row: item for row, item in enumerate(labels.boundaries or ()) if item is not None}
    if not by_row:
        path.unlink(missing_ok=True)
        return
    rows, boundaries = list(by_row), by_row.values()
    x_points = [
        [_ABSENT_POINT if point is None else point for point in (item.x_lower, item.x_upper)]
        for item in boundaries
    ]
    with atomic_file(path) as temporary_path:
        np.savez(
            temporary_path,
            time_s=labels.time_s[rows],
            shape=labels.shape[rows],
            topology=np.array([str(item.topology or '') for item in boundaries]),
            x_points=np.array(x_points, np.float32),
            outline_point_counts=np.array([len(item.outline) for item in boundaries], np.int32),
            outline_points=np.concatenate([item.outline for item in boundaries], dtype=np.float32),
        )


class StoredBoundaries(Sequence[Boundary | None]):
    """A Boundary or None for each row of `labels`, read from `path` only when it is used.

    Iteration keeps nothing in memory, since the outlines of a campaign take gigabytes.
    """

    def __init__(self, path: Path, labels: Labels) -> None:
        self._path = path
        self._labels = labels

    def __len__(self) -> int:
        return len(self._labels.time_s)

    def __iter__(self) -> Iterator[Boundary | None]:
        return iter(self._read_boundaries())

    def __getitem__(self, index: Any) -> Any:
        return self._cached_boundaries[index]

    @cached_property
    def _cached_boundaries(self) -> tuple[Boundary | None, ...]:
        return self._read_boundaries()

    def _read_boundaries(self) -> tuple[Boundary | None, ...]:
        with wrap_read_errors(self._path), np.load(self._path) as arrays:
            rows, is_current = self._match_rows(arrays['time_s'], arrays['shape'])
            points, point_counts = arrays['outline_points'], arrays['outline_point_counts']
            if points.shape != (point_counts.sum(), 2) or not np.isfinite(points).all():
                raise ValueError('outline_points does not match outline_point_counts')
            outlines = np.split(points.astype(float), point_counts.cumsum()[:-1])
            x_points = arrays['x_points'].astype(float)
            has_x_point = np.isfinite(x_points).all(axis=2).tolist()
            topologies = [Topology(name) if name else None for name in arrays['topology'].tolist()]
        boundaries: list[Boundary | None] = [None] * len(self)
        for entry in np.flatnonzero(is_current).tolist():
            x_lower, x_upper = (
                point if is_present else None
                for point, is_present in zip(x_points[entry], has_x_point[entry], strict=True)
            )
            boundaries[rows[entry]] = Boundary(outlines[entry], topologies[entry], x_lower, x_upper)
        if not is_current.all():
            logger.warning(
                '%s: %d of its %d outlines are not used, since their rows of the labels file were '
                'changed or removed.',
                self._path,
                np.count_nonzero(~is_current),
                len(is_current),
            )
        return tuple(boundaries)

    def _match_rows(self, time_s: np.ndarray, shape: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's row of the labels, and whether that row has the entry's time and shape."""
        labels = self._labels
        rows = np.searchsorted(labels.time_s, time_s - SAME_TIME_S).clip(max=len(self) - 1)
        has_time = np.abs(labels.time_s[rows] - time_s) <= SAME_TIME_S
        is_close = np.isclose(labels.shape[rows], shape, 0, _SHAPE_TOLERANCE, equal_nan=True)
        return rows, has_time & is_close.all(axis=1)
