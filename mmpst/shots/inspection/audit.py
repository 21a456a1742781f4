"""The checks of a whole data directory."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.parallel import map_with_progress
from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.shots.data_directory import check_same_camera, find_shot_directories
from mmpst.shots.folder import INFO_NAME, LABELS_NAME, TIMES_NAME, Shot, read_shot
from mmpst.shots.identity import find_duplicate_shots
from mmpst.shots.inspection.camera_shift import detect_camera_shifts
from mmpst.shots.inspection.clock_lag import Bounds, ShotLag, bound_shot_lag, combine_shot_lags
from mmpst.shots.inspection.frame_statistics import FrameStatistics, compute_frame_statistics
from mmpst.shots.inspection.mosaic import describe_mosaic
from mmpst.shots.timing import find_millisecond_time_base

_MAX_RADIUS_RATIO = 2.5
_MIN_UNUSED_BITS, _MIN_CLIPPED_FRACTION = 4, 1e-3
_MAX_LAG_S, _MAX_SHOT_LAG_S = 0.005, 0.02


@dataclass(frozen=True)
class Audit:
    shots: list[Shot]
    """Those that can be read, earliest first."""
    problems: list[str]
    """Each names its file, cause and fix."""
    clock_lag: Bounds
    """How far the camera's clock is ahead of the labels'."""


def audit_dataset(data: PathLike, names: list[str] | None = None) -> Audit:
    directories = find_shot_directories(data)
    selected_names = set(directories if names is None else names)
    paths = [path for name, path in directories.items() if name in selected_names]
    results = map_with_progress(_check_shot, paths, 'Checking', 'shot')
    problems = [result for result in results if isinstance(result, str)]
    readable = [result for result in results if not isinstance(result, str)]
    if not readable:
        return Audit([], problems, Bounds())
    camera = Counter(shot.camera for shot, _ in readable).most_common(1)[0][0]
    shots, statistics = [], []
    for shot, shot_statistics in readable:
        try:
            check_same_camera(shot, camera, 'most of the data')
        except InputError as error:
            problems.append(str(error))
        else:
            shots.append(shot)
            statistics.append(shot_statistics)
    problems += _find_duplicates(shots)
    problems += _find_unused_bits(shots, statistics)
    problems += _find_radius_outliers(shots)
    problems += _find_camera_shifts(shots, statistics)
    problems += _find_other_views(shots)
    problems += _find_mosaic(shots, statistics)
    lags = list(map(bound_shot_lag, shots, statistics, strict=True))
    clock_lag = combine_shot_lags(lags)
    problems += _find_clock_lags(data, shots, lags, clock_lag)
    return Audit([shot for shot, _ in readable], problems, clock_lag)


def validate_dataset(data: PathLike, names: list[str]) -> None:
    """Raises InputError with the first problem of the named shots."""
    if problems := audit_dataset(data, names).problems:
        message = problems[0]
        if len(problems) > 1:
            message += f' `mmpst inspect` lists {len(problems) - 1} more.'
        raise InputError(f'{message} If it is intended, turn the checks off with `check_data`.')


def _check_shot(directory: Path) -> tuple[Shot, FrameStatistics] | str:
    """A message if the shot cannot be used."""
    try:
        shot = read_shot(directory)
        _check_time_units(shot)
        shot.get_frame_labels()
        return shot, compute_frame_statistics(shot)
    except InputError as error:
        return str(error)


def _check_time_units(shot: Shot) -> None:
    time_bases = {TIMES_NAME: shot.time_s}
    if shot.labels is not None:
        time_bases[LABELS_NAME] = shot.labels.time_s
    if name := find_millisecond_time_base(time_bases):
        raise InputError(
            f'{shot.path / name}: lasts {np.ptp(time_bases[name]):g} s, so its times look like '
            'milliseconds; name the column time_ms.'
        )


def _find_duplicates(shots: list[Shot]) -> Iterator[str]:
    for index, original_index in find_duplicate_shots(shots).items():
        yield (
            f'{shots[index].path}: has the same frames as {shots[original_index].name}; '
            'remove one of them.'
        )


def _find_unused_bits(shots: list[Shot], statistics: list[FrameStatistics]) -> Iterator[str]:
    """Finds a bit depth that is too high. One that is too low gives values above full scale."""
    peaks = [(item.peak, item.peak_fraction) for item in statistics]
    peak, peak_fraction = max(peaks)
    shot = shots[peaks.index((peak, peak_fraction))]
    pixel_format, used_bits = shot.camera.format, max(peak.bit_length(), 8)
    is_clipped = peak == 2**used_bits - 1 and peak_fraction > _MIN_CLIPPED_FRACTION
    if pixel_format.bits - used_bits >= (1 if is_clipped else _MIN_UNUSED_BITS):
        yield (
            f'{shot.path / INFO_NAME}: says {pixel_format}, but no shot reaches above {peak}; '
            f"give the camera's real bit depth, such as {pixel_format.layout}{used_bits}."
        )


def _find_radius_outliers(shots: list[Shot]) -> Iterator[str]:
    """Finds a shot in other units, or of another machine."""
    radii = {}
    for shot in shots:
        if shot.labels is not None:
            values = shot.labels.shape[:, SHAPE_TARGETS.slices['R']]
            if np.isfinite(values).any():
                radii[shot.path] = np.nanmedian(values)
    median_radius = np.median(list(radii.values()) or [0])
    for path, radius in radii.items():
        if not median_radius / _MAX_RADIUS_RATIO < radius < median_radius * _MAX_RADIUS_RATIO:
            yield (
                f'{path / LABELS_NAME}: has R near {radius:.3g} m, and the other shots '
                f"{median_radius:.3g}; give this machine's labels, in metres."
            )


def _find_camera_shifts(shots: list[Shot], statistics: list[FrameStatistics]) -> Iterator[str]:
    camera, textures = shots[0].camera, [item.texture for item in statistics]
    for index, shift in detect_camera_shifts(textures, camera.width / camera.height):
        yield (
            f'{shots[index].path}: from this shot on, the view has moved by {shift:.1%} of its '
            'width; keep each view in its own data directory.'
        )


def _find_other_views(shots: list[Shot]) -> Iterator[str]:
    views = Counter(shot.view for shot in shots if shot.view)
    usual_view = max(views, key=views.__getitem__, default='')
    for shot in shots:
        if shot.view not in ('', usual_view):
            yield (
                f'{shot.path / INFO_NAME}: has the view {shot.view!r}, but most of the data has '
                f'{usual_view!r}; keep each view in its own data directory.'
            )
    examples = {shot.as_stored: shot for shot in shots}
    if True in examples and False in examples:
        yield (
            f"{examples[False].path}: has its movie's orientation and value mapping applied, but "
            f'the frames of {examples[True].name} are as stored; import all shots again, with '
            'either --as-stored or --no-as-stored.'
        )


def _find_mosaic(shots: list[Shot], statistics: list[FrameStatistics]) -> Iterator[str]:
    """Names only the first shot, since all have one pixel format."""
    for shot, item in zip(shots, statistics, strict=True):
        if item.mosaic_layouts:
            yield (
                f'{shot.path / INFO_NAME}: {describe_mosaic(shot, item.mosaic_layouts)}; correct '
                'it, or import the shots again with --pixel-format.'
            )
            return


def _find_clock_lags(
    data: PathLike, shots: list[Shot], lags: list[ShotLag], common_lag: Bounds
) -> Iterator[str]:
    if common_lag.min_magnitude > _MAX_LAG_S:
        yield _describe_lag_problem(data, common_lag)
        return
    for shot, lag in zip(shots, lags, strict=True):
        # One shot is less certain, so its start and its end must each show the lag.
        bounds = combine_shot_lags([lag])
        if min(item.min_magnitude for item in (*lag, bounds)) > _MAX_SHOT_LAG_S:
            yield _describe_lag_problem(shot.path, bounds)


def _describe_lag_problem(source: PathLike, lag: Bounds) -> str:
    direction = 'ahead of' if lag.low > 0 else 'behind'
    lag_s = lag.centre if lag.is_finite else min(lag, key=abs)
    least_ms, most_ms = sorted(1000 * abs(bound) for bound in lag)
    amount = f'{least_ms:.1f} to {most_ms:.1f} ms' if lag.is_finite else f'over {least_ms:.1f} ms'
    return (
        f"{source}: the camera's clock is {amount} {direction} the labels', judging by when light "
        f'and current begin and end; import again with --time-offset {-lag_s:.4f} added.'
    )
