"""Opening a shot directory or a movie, with options that override what the files state."""

import logging
import math
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from mmpst.camera.packing import split_packing
from mmpst.camera.pixel_format import PixelFormat
from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.formats import Movie, MovieSelector, open_movie
from mmpst.formats.conversion import convert_to_camera, orient_movie
from mmpst.formats.frame_numbers import infer_frame_numbers
from mmpst.formats.movie import MAX_FRAMES
from mmpst.formats.orientation import IDENTITY, Orientation
from mmpst.plasma.card import DataCard
from mmpst.shots.folder import Shot, is_shot_directory, read_shot
from mmpst.shots.timing import TIME_DECIMALS, check_frame_times

type Flip = Literal['vertical', 'horizontal', 'both']
_ORIENTATIONS_BY_FLIP = {
    None: IDENTITY,
    'vertical': Orientation(flip_vertical=True),
    'horizontal': Orientation(flip_horizontal=True),
    'both': Orientation(flip_vertical=True, flip_horizontal=True),
}
_MIN_FPS = 1e-3
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class MovieOptions:
    """The keyword arguments of `open_shot`."""

    pixel_format: str | None = None
    fps: float | Literal['file'] | None = None
    start: float | None = None
    time_offset: float = 0.0
    exposure_ms: float | None = None
    every: int = 1
    transpose: bool = False
    channel: str | None = None
    s3_endpoint: str | None = None
    flip: Flip | None = None
    as_stored: bool | None = None

    def get_state(self) -> dict[str, Any]:
        """Imported shots store its hash, so it omits unset fields that version 1 lacks."""
        unset_names = {name for name in ('flip', 'as_stored') if getattr(self, name) is None}
        return {name: value for name, value in asdict(self).items() if name not in unset_names}

    def __post_init__(self) -> None:
        if self.flip not in _ORIENTATIONS_BY_FLIP:
            raise InputError(f'`flip` is {self.flip!r}; give vertical, horizontal or both.')
        fps = None if self.fps == 'file' else self.fps
        for name, value in dict(fps=fps, exposure_ms=self.exposure_ms, every=self.every).items():
            if value is not None and not 0 < value < math.inf:
                raise InputError(f'`{name}` is {value:g}; give a positive number.')
        if self.every > MAX_FRAMES:
            raise InputError(f'`every` is {self.every}; give at most {MAX_FRAMES}.')
        if fps is not None and fps < _MIN_FPS:
            raise InputError(f'`fps` is {fps:g}; give at least {_MIN_FPS:g}.')
        for name, value in dict(start=self.start, time_offset=self.time_offset).items():
            if value is not None and not math.isfinite(value):
                raise InputError(f'`{name}` is {value:g}; give a finite number.')


def open_shot(
    source: PathLike,
    *,
    pixel_format: str | None = None,
    fps: float | Literal['file'] | None = None,
    start: float | None = None,
    time_offset: float = 0.0,
    exposure_ms: float | None = None,
    every: int = 1,
    transpose: bool = False,
    channel: str | None = None,
    s3_endpoint: str | None = None,
    flip: Flip | None = None,
    as_stored: bool | None = None,
) -> Shot:
    """Opens a shot directory or a movie. Frames are read only when they are iterated.

    The keyword arguments override what the files state.

    Args:
        source: A shot directory, a movie file, a directory of images, or a Zarr store or its URL.
        pixel_format: GenICam's name, such as 'BayerGB10', of the frames as they are stored.
        fps: The camera's frame rate in Hz, or 'file' for the playback rate of a video or GIF.
        start: The time of the first frame, in seconds.
        time_offset: Seconds that are added to every frame's time.
        exposure_ms: The exposure of every frame.
        every: Takes every n-th frame.
        transpose: Swaps the rows and columns of a movie.
        channel: MAST's camera, IMAS's channel, HDF5's dataset, or the index of a TIFF's channel
            or a video's stream, where a file has several.
        s3_endpoint: The server of an s3:// source.
        flip: Flips a movie, after `transpose`.
        as_stored: True ignores a movie's own rotation, flips, palette and 10-bit curve. By default
            they are applied, except for a model that was trained without them.

    Returns:
        A Shot, with `camera`, `time_s`, `exposure_ms`, `frames()`, and for a labelled shot
        directory `labels`, `get_frame_labels()` and `get_frame_boundaries()`.

    Raises:
        InputError: If the source is unreadable, or its pixel format or frame times are unknown.
    """
    options = MovieOptions(
        *(pixel_format, fps, start, time_offset, exposure_ms, every, transpose, channel),
        *(s3_endpoint, flip, as_stored),
    )
    if is_shot_directory(Path(source)):
        if transpose or flip:
            raise InputError(
                f'{source}: is a shot directory, so `transpose` and `flip` do not apply; '
                'import its movie again.'
            )
        original = read_shot(source, pixel_format)
        movie = replace(original.movie, time_s=original.time_s, exposure_ms=original.exposure_ms)
        time_s = _compute_frame_times(movie, options, np.arange(movie.count))
    else:
        original = _open_movie_as_shot(source, options)
        movie, time_s = original.movie, original.time_s
    shot = replace(
        original,
        time_s=time_s + time_offset,
        exposure_ms=np.full(movie.count, exposure_ms or movie.exposure_ms, float),
        start_known=original.start_known or start is not None,
        source=original,
    )
    check_frame_times(source, shot.time_s.round(TIME_DECIMALS), shot.exposure_ms, movie.count)
    shot = shot.subsample(step=every)
    if as_stored is not None:  # The user's choice holds for any model and data directory.
        return replace(shot, reopen_as_stored=lambda: shot)
    if is_shot_directory(Path(source)):
        return shot
    arguments = asdict(replace(options, as_stored=True))
    return replace(shot, reopen_as_stored=lambda: open_shot(source, **arguments))


def match_shot_to_model(shot: Shot, card: DataCard, model_name: object) -> Shot:
    """`shot`, with its movie read as stored if that is how the model's training shots were read."""
    matched_shot, warning = match_as_stored(shot, card.as_stored and not card.synthetic, model_name)
    if card.as_stored is False and shot.as_stored:
        warning = (
            f'{shot.path}: its frames are as stored, but {model_name} was trained with the '
            'orientation and value mapping of its movies applied; check that they look alike.'
        )
    if warning:
        logger.warning('%s', warning)
    return matched_shot


def match_as_stored(shot: Shot, as_stored: bool | None, owner: object) -> tuple[Shot, str]:
    """The shot to use with `owner`, whose frames have this `as_stored`, and any warning."""
    if not (as_stored and shot.as_stored is False):
        return shot, ''
    if shot.reopen_as_stored is None:
        raise InputError(
            f"{shot.path}: has its movie's orientation and value mapping applied, but the frames "
            f'of {owner} are as stored; import it again with --as-stored.'
        )
    matched_shot = shot.reopen_as_stored()
    warning = (
        f'{shot.path}: is read as stored, without its own orientation and value mapping, to match '
        f'{owner}; --no-as-stored applies them.'
    )
    return matched_shot, warning if matched_shot.as_stored else ''


def _open_movie_as_shot(source: PathLike, options: MovieOptions) -> Shot:
    selector = MovieSelector(options.channel, options.s3_endpoint, bool(options.as_stored))
    movie = open_movie(source, selector)
    if options.as_stored is None and _names_code_bits(options.pixel_format, movie):
        logger.warning(
            '%s: with the pixel format %s its codes are read as stored, and are not linear in '
            'light; leave that option out to make them linear.',
            source,
            options.pixel_format,
        )
        return _open_movie_as_shot(source, replace(options, as_stored=True))
    pixel_format = options.pixel_format or movie.pixel_format
    if pixel_format is None:
        raise InputError(
            f'{source}: does not say its pixel format; pass `pixel_format`, as in Mono12.'
        )
    movie, stored_camera = convert_to_camera(movie, pixel_format, movie.offset or (0, 0))
    movie, camera = _orient_frames(movie, stored_camera, options)
    is_pattern_transposed = options.transpose and stored_camera.format.layout in (
        'BayerGB',
        'BayerGR',
    )
    is_correctable = movie.has_corrections or movie.orientation != IDENTITY or is_pattern_transposed
    return Shot(
        Path(source),
        movie,
        camera,
        _compute_frame_times(movie, options, _get_frame_numbers(movie, options)),
        np.full(movie.count, movie.exposure_ms, float),
        has_sensor_window=movie.offset is not None,
        start_known=movie.time_s is not None and not movie.has_absolute_times,
        as_stored=selector.as_stored if is_correctable else None,
        view=movie.view,
    )


def _names_code_bits(pixel_format: str | None, movie: Movie) -> bool:
    if pixel_format is None or movie.code_bits is None:
        return False
    return PixelFormat.parse(split_packing(pixel_format)[0]).bits == movie.code_bits


def _orient_frames(movie: Movie, camera: Camera, options: MovieOptions) -> tuple[Movie, Camera]:
    """The file's own orientation, then `transpose`, then `flip`."""
    if not options.as_stored:
        if movie.orientation is None:
            raise InputError(
                f'{movie.path}: its rotation is not supported; pass `as_stored`, with any of '
                '`transpose` and `flip`.'
            )
        movie, camera = orient_movie(movie, camera, movie.orientation)
    stored_format = camera.pixel_format
    movie, camera = orient_movie(movie, camera, Orientation(options.transpose))
    if options.as_stored:
        camera = Camera(camera.width, camera.height, stored_format, camera.offset)
    return orient_movie(movie, camera, _ORIENTATIONS_BY_FLIP[options.flip])


def _get_frame_numbers(movie: Movie, options: MovieOptions) -> np.ndarray:
    """What a numeric `fps` divides, so that the frames after a dropped one keep their times."""
    consecutive = np.arange(movie.count)
    if options.fps in (None, 'file'):
        return consecutive
    if movie.playback_s is not None:
        if movie.frame_numbers is None:
            raise InputError(
                f'{movie.path}: its timestamps do not give each frame a whole number, so dropped '
                'frames cannot be counted; pass `fps` file if they are the true times, or list the '
                'times in the frames.csv of a shot directory.'
            )
        return movie.frame_numbers
    if movie.time_s is None:
        return consecutive
    numbers = infer_frame_numbers(movie.time_s)
    if numbers is None:
        logger.warning('%s: its own times are uneven, and are replaced by even ones.', movie.path)
    return consecutive if numbers is None else numbers


def _compute_frame_times(
    movie: Movie, options: MovieOptions, frame_numbers: np.ndarray
) -> np.ndarray:
    """With `fps` and `start` applied, and not yet `time_offset`."""
    if options.fps == 'file':
        time_s = movie.time_s if movie.playback_s is None else movie.playback_s
    elif options.fps is None:
        time_s = movie.time_s
    else:
        time_s = frame_numbers / options.fps
    if time_s is None:
        hint = "pass the camera's `fps`"
        if movie.playback_s is not None:
            hint += ', or `fps` file if the movie plays at that rate'
        raise InputError(f'{movie.path}: has no times of its frames; {hint}.')
    if options.start is not None or movie.has_absolute_times:
        return time_s - time_s[0] + (options.start or 0)
    if movie.time_s is None or time_s is movie.time_s:
        return time_s
    return time_s - time_s[0] + movie.time_s[0]
