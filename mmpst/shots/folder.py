"""The shot directory: frames, their times, and labels."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from mmpst.atomic import atomic_directory, write_json
from mmpst.camera.pixel_format import Perturbation
from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.files import PathLike, read_settings
from mmpst.formats import Movie, MovieSelector, holds_movie, open_movie
from mmpst.formats.conversion import convert_to_camera
from mmpst.formats.csv_table import read_table, write_table
from mmpst.formats.orientation import IDENTITY
from mmpst.plasma.boundary import Boundary
from mmpst.plasma.boundary_labels import interpolate_boundary_labels
from mmpst.plasma.boundary_targets import BoundarySpec, has_boundary
from mmpst.plasma.labels import Labels
from mmpst.plasma.targets import SHAPE_TARGETS, TargetList
from mmpst.shots.labels import interpolate_extra_targets, read_labels, write_labels
from mmpst.shots.timing import TIME_DECIMALS, check_frame_times, find_millisecond_time_base

FRAMES_NAME, TIMES_NAME = 'frames.npy', 'frames.csv'
INFO_NAME, LABELS_NAME = 'shot.json', 'labels.csv'


class ShotInfo(msgspec.Struct, omit_defaults=True):
    """shot.json.

    Attributes:
        imported: A hash of the files and options from which `import` made the shot.
        imported_labels: A hash of the labels file that `import` wrote.
        start_known: False if `import` started the frames at 0 for lack of a start time. Version 1
            and `write_shot` leave it out, and their times are trusted.
        as_stored: As in `Shot`. Version 1 leaves it out.
    """

    pixel_format: str
    offset: tuple[int, int] = (0, 0)
    binning: int = 1
    synthetic: bool = False
    simulator_version: int = 1
    imported: str = ''
    imported_labels: str = ''
    start_known: bool | None = None
    as_stored: bool | None = None
    view: str = ''

    @property
    def is_version_1_import(self) -> bool:
        return bool(self.imported) and self.start_known is None

    @classmethod
    def from_camera(cls, camera: Camera, synthetic: bool, simulator_version: int) -> ShotInfo:
        return cls(camera.pixel_format, camera.offset, camera.binning, synthetic, simulator_version)


@dataclass(frozen=True)
class Shot:
    """The frames of one discharge, with their times and labels.

    Attributes:
        exposure_ms: For each frame; NaN where unknown.
        has_sensor_window: False for the movie files that do not state their offset on the sensor.
        start_known: False if `time_s` starts at an arbitrary time, so that no label can be paired.
        source: The recording with all its frames and its own times, if this is derived from it.
        as_stored: Whether the movie's own orientation and value mapping were ignored, as version 1
            always did, or applied. None if it has neither.
        reopen_as_stored: Gives the shot to use where frames as stored are expected. None if there
            is none, as for a shot directory.
        view: The source's description of the line of sight and the optics, if it has one.
    """

    path: Path
    movie: Movie
    camera: Camera
    time_s: np.ndarray
    exposure_ms: np.ndarray
    synthetic: bool = False
    has_sensor_window: bool = True
    simulator_version: int = 1
    start_known: bool = True
    source: Shot | None = None
    as_stored: bool | None = None
    reopen_as_stored: Callable[[], Shot] | None = None
    view: str = ''

    @property
    def name(self) -> str:
        return self.path.name

    def frames(self) -> Iterator[np.ndarray]:
        return self.movie.iterate_validated_frames(self.camera.format)

    @cached_property
    def labels(self) -> Labels | None:
        if self.source is not None and self.source.path == self.path:
            return self.source.labels
        path = self.path / LABELS_NAME
        return read_labels(path) if path.exists() else None

    def subsample(self, start: int = 0, step: int = 1) -> Shot:
        """With every `step`-th frame from index `start` on."""
        time_s, exposure_ms = self.time_s[start::step], self.exposure_ms[start::step]
        movie = replace(
            self.movie,
            count=len(time_s),
            time_s=time_s,
            exposure_ms=exposure_ms,
            frames=lambda: islice(self.movie.frames(), start, None, step),
        )
        return replace(self._derive_shot(movie), time_s=time_s, exposure_ms=exposure_ms)

    def perturb(self, perturbation: Perturbation, seed: int) -> Shot:
        """Each frame gets the same random numbers, so that a camera shift is constant in a shot."""

        def iterate_frames() -> Iterator[np.ndarray]:
            for frame in self.movie.frames():
                yield perturbation(frame, self.camera.format, np.random.default_rng(seed))

        return self._derive_shot(replace(self.movie, frames=iterate_frames))

    def _derive_shot(self, movie: Movie) -> Shot:
        return replace(self, movie=movie, source=self.source or self, reopen_as_stored=None)

    def check_start_known(self) -> None:
        if not self.start_known:
            raise InputError(
                f"{self.path}: does not say when it starts on the labels' clock, so they cannot "
                'be paired with its frames; import it again with its start time.'
            )

    def _get_paired_labels(self) -> Labels | None:
        if self.labels is not None:
            self.check_start_known()
            self.labels.check_overlap(self.time_s, self.path / LABELS_NAME)
        return self.labels

    def get_frame_labels(
        self, targets: TargetList = SHAPE_TARGETS, boundary: BoundarySpec | None = None
    ) -> np.ndarray:
        """(frames, targets.size), with NaN where a target is absent from a frame.

        The targets of `boundary`, which is a card's `boundary_spec`, are derived from the outlines.
        Extra targets are read from their columns of labels.csv.
        """
        labels = self._get_paired_labels()
        if labels is None:
            return np.full((len(self.time_s), targets.size), np.nan)
        columns = dict(zip(SHAPE_TARGETS.columns, labels.interpolate(self.time_s).T, strict=True))
        derived_names = SHAPE_TARGETS.names
        if has_boundary(targets):
            if boundary is None:
                raise ValueError('`targets` has boundary targets, but `boundary` is None')
            boundary_targets = TargetList(boundary.targets)
            values = interpolate_boundary_labels(labels, boundary, self.time_s)
            columns.update(zip(boundary_targets.columns, values.T, strict=True))
            derived_names += boundary_targets.names
        if extra := [target for target in targets if target.name not in derived_names]:
            extra_targets = TargetList(extra)
            values = interpolate_extra_targets(
                self.path / LABELS_NAME, labels, extra_targets, self.time_s
            )
            columns.update(zip(extra_targets.columns, values.T, strict=True))
        return np.column_stack([columns[column] for column in targets.columns])

    def get_frame_boundaries(self) -> list[Boundary | None]:
        """For each frame; None where the labels have no outline."""
        labels = self._get_paired_labels()
        if labels is None:
            return [None] * len(self.time_s)
        return labels.interpolate_boundaries(self.time_s)


def subsample_shots(shots: list[Shot], max_frame_count: int) -> list[Shot]:
    """With at most about `max_frame_count` frames in all."""
    step = math.ceil(sum(shot.movie.count for shot in shots) / max_frame_count)
    return [shot.subsample(step=step) for shot in shots]


def get_common_as_stored(shots: Iterable[Shot]) -> bool | None:
    """The `as_stored` of a model that is trained on `shots`."""
    return max({shot.as_stored for shot in shots if shot.as_stored is not None}, default=None)


def is_shot_directory(path: Path) -> bool:
    return (path / INFO_NAME).is_file()


def find_movie_paths(directory: Path) -> list[Path]:
    return sorted(filter(holds_movie, directory.glob('frames.*')))


def read_shot_info(directory: Path) -> ShotInfo:
    return read_settings(
        directory / INFO_NAME, ShotInfo, 'write as in {"pixel_format": "BayerGB8"}'
    )


def read_shot(directory: PathLike, pixel_format: str | None = None) -> Shot:
    """Opens a shot directory. `pixel_format` overrides that of shot.json."""
    directory = Path(directory)
    paths = find_movie_paths(directory)
    if len(paths) != 1:
        raise InputError(
            f'{directory}: has {len(paths)} frame files; a shot directory needs exactly one, '
            f'such as {FRAMES_NAME}.'
        )
    info = read_shot_info(directory)
    table = read_table(directory / TIMES_NAME, ['time_s'], ['exposure_ms'])
    # A movie in a shot directory must give the same frames in every version.
    movie = open_movie(paths[0], MovieSelector(as_stored=True, frame_count=len(table['time_s'])))
    is_uncorrected = movie.has_corrections or movie.orientation != IDENTITY
    movie, camera = convert_to_camera(
        movie, pixel_format or info.pixel_format, info.offset, info.binning
    )
    check_frame_times(directory / TIMES_NAME, table['time_s'], table['exposure_ms'], movie.count)
    return Shot(
        directory,
        movie,
        camera,
        table['time_s'],
        table['exposure_ms'],
        info.synthetic,
        simulator_version=info.simulator_version,
        start_known=info.start_known is not False,
        as_stored=True if is_uncorrected or info.is_version_1_import else info.as_stored,
        view=info.view,
    )


def write_shot(
    directory: PathLike,
    frames: Iterable[np.ndarray],
    camera: Camera,
    time_s: ArrayLike,
    exposure_ms: ArrayLike = np.nan,
    labels: Labels | None = None,
    synthetic: bool = False,
    simulator_version: int = 1,
) -> None:
    """Writes a new shot directory atomically, with one frame in memory at a time.

    Args:
        directory: Must not exist, or be empty.
        frames: Integer images of `camera`.
        time_s: For each frame, on the clock of `labels`.
        exposure_ms: For each frame, or one value for all.
        labels: Stored with their extra columns and boundaries. The wall belongs to the data
            directory: see `mmpst.shots.data_directory.write_data_wall`.
    """
    directory, time_s = Path(directory), np.asarray(time_s, np.float64)
    if labels is not None and time_s.size:
        time_bases = {'time_s': time_s, 'labels.time_s': labels.time_s}
        if name := find_millisecond_time_base(time_bases):
            raise InputError(
                f'{directory}: {name} spans {np.ptp(time_bases[name]):g} s, so it looks like '
                'milliseconds; give seconds.'
            )
    with atomic_directory(directory) as temporary_directory:
        write_frames(temporary_directory, directory, frames, camera, time_s, exposure_ms)
        info = ShotInfo.from_camera(camera, synthetic, simulator_version)
        write_json(temporary_directory / INFO_NAME, info)
        if labels is not None:
            write_labels(temporary_directory / LABELS_NAME, labels)


def write_frames(
    directory: Path,
    source: PathLike,
    frames: Iterable[np.ndarray],
    camera: Camera,
    time_s: np.ndarray,
    exposure_ms: ArrayLike,
) -> None:
    """Writes frames.npy and frames.csv into a temporary directory. Errors name `source`."""
    time_s = time_s.round(TIME_DECIMALS)
    exposures = np.broadcast_to(np.asarray(exposure_ms, np.float64), time_s.shape)
    header = dict(
        descr=camera.format.dtype.str, fortran_order=False, shape=(len(time_s), *camera.frame_shape)
    )
    frame_count = 0
    with (directory / FRAMES_NAME).open('wb') as file:
        np.lib.format.write_array_header_1_0(file, header)
        for frame in frames:
            if not _fits_camera(frame, camera):
                raise InputError(
                    f'{source}: frame {frame_count} is {frame.dtype} of shape {frame.shape}; '
                    f'give frames of {camera}, with integers from 0 to {camera.format.full_scale}.'
                )
            file.write(np.ascontiguousarray(frame, camera.format.dtype).data)
            frame_count += 1
    check_frame_times(source, time_s, exposures, frame_count)
    rows = np.column_stack([time_s, exposures.round(TIME_DECIMALS)]).tolist()
    write_table(directory / TIMES_NAME, ('time_s', 'exposure_ms'), rows)


def _fits_camera(frame: np.ndarray, camera: Camera) -> bool:
    if frame.shape != camera.frame_shape or frame.dtype.kind not in 'ui':
        return False
    if frame.dtype == camera.format.dtype and camera.format.bits == 8 * frame.itemsize:
        return True
    return bool(frame.min() >= 0 and frame.max() <= camera.format.full_scale)
