"""Predictions for a shot or an array of frames: as an xarray.Dataset, or in a file."""

import importlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from mmpst.errors import InputError, require_extra
from mmpst.files import PathLike
from mmpst.formats import Movie
from mmpst.formats.conversion import convert_to_camera
from mmpst.outputs import check_output
from mmpst.parallel import track_progress
from mmpst.realtime import Quality, Shape, ShotPredictor
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.prediction_csv import PREDICTION_CSV_FILE, write_prediction_csv
from mmpst.shots.folder import Shot
from mmpst.shots.recording import match_shot_to_model, open_shot
from mmpst.shots.timing import check_frame_times

if TYPE_CHECKING:
    import xarray as xr

type BundleSource = PathLike | Bundle | ShotPredictor


class PredictionSummary(NamedTuple):
    """The result of `write_predictions`."""

    quality_counts: Counter[Quality]
    backend: str
    """The back end and its precision, as in 'openvino int8'."""
    synthetic_model: bool


def predict_shot(
    bundle: BundleSource,
    shot: PathLike | Shot,
    *,
    backend: str = 'auto',
    precision: str = 'auto',
    **movie_options: Any,
) -> xr.Dataset:
    """Predicts every frame of a shot or movie.

    Args:
        bundle: A directory from `export_bundle`, or a `ShotPredictor`, which saves opening the
            bundle again for each shot.
        shot: A shot directory, a movie, or the result of `open_shot`.
        backend: 'auto', 'openvino', 'onnxruntime', 'tensorrt' or 'cuda'.
        precision: 'auto', or one that the bundle holds: 'fp32', 'bf16', 'fp16' or 'int8'.
        **movie_options: The keyword arguments of `open_shot`, if `shot` is a path.

    Returns:
        A dataset along `time`, in seconds. Each target has a variable in SI units (`R`, `Z`, `a`,
        `kappa`, `delta_u`, `delta_l`, and any extra target) and its standard deviation
        `<name>_sigma`. A target of size over 1 has the second dimension `<name>_index`. Use a
        frame's values only if its `quality` is 'good'. The attribute `synthetic_model` is 'true'
        or 'false'; `bundle_id` and `shot` name the inputs.

        A model of the whole boundary adds `boundary` (time, point, rz), `boundary_sigma` (time,
        point), `topology` as text, `x_lower` and `x_upper` (time, rz), which are NaN where
        inactive, and each `gap_<name>`. X-points and gaps have a `<name>_sigma` too. The attribute
        `boundary_spec` has the wall and the user's gaps as JSON.

    Raises:
        InputError: If an input is unreadable, or the shot is not from the model's camera.
    """
    shot = _resolve_shot(shot, movie_options)
    predictor = _resolve_predictor(bundle, backend, precision)
    return _build_shot_dataset(predictor.bundle, shot, _track_frames(predictor(shot), shot))


def predict_frames(
    bundle: BundleSource,
    frames: ArrayLike,
    time_s: ArrayLike | None = None,
    exposure_ms: ArrayLike | None = None,
    *,
    backend: str = 'auto',
    precision: str = 'auto',
) -> xr.Dataset:
    """Predicts consecutive raw frames of the model's camera.

    Args:
        bundle: As for `predict_shot`, as are `backend` and `precision`.
        frames: Integers of shape (N, height, width), or (N, height, width, 3) for an RGB camera.
            A single frame may omit the first axis.
        time_s: The time of each frame, ascending. Required if the model stacks frames.
        exposure_ms: The exposure of each frame, or one for all. Required if the model uses it.

    Returns:
        The dataset that `predict_shot` describes. Without `time_s`, `time` has no coordinate.

    Raises:
        InputError: If the frames are not of the model's camera, or a required input is missing.
    """
    from mmpst.realtime.prediction_dataset import build_prediction_dataset

    predictor = _resolve_predictor(bundle, backend, precision)
    shot = _wrap_frames(predictor.bundle, np.asarray(frames), time_s, exposure_ms)
    shapes = _track_frames(predictor(shot), shot)
    coordinate = None if time_s is None else shot.time_s
    return build_prediction_dataset(predictor.bundle, shapes, len(shot.time_s), coordinate)


def write_predictions(
    bundle: BundleSource,
    shot: PathLike | Shot,
    output_path: PathLike,
    video_path: PathLike | None = None,
    *,
    imas: bool = False,
    backend: str = 'auto',
    precision: str = 'auto',
    **movie_options: Any,
) -> PredictionSummary:
    """Writes the predictions of `predict_shot`, whose arguments it takes, to a file.

    An existing file is replaced only if it is an earlier output of the same type.

    Args:
        output_path: A .csv file, which is streamed and needs no xarray; or a .nc file, which holds
            the dataset of `predict_shot`.
        video_path: An .mp4 file that shows the boundary on and beside each frame.
        imas: Writes the .nc file as an IMAS `equilibrium`.
    """
    output_path = Path(output_path)
    is_netcdf = output_path.suffix.lower() == '.nc'
    _check_prediction_output(output_path, is_netcdf)
    write_dataset = _import_dataset_writer(output_path, imas) if is_netcdf or imas else None
    shot = _resolve_shot(shot, movie_options)
    predictor = _resolve_predictor(bundle, backend, precision)
    card = predictor.bundle.card
    shot = match_shot_to_model(shot, card, predictor.bundle.path)
    quality_counts: Counter[Quality] = Counter()
    # Closing the generators stops the worker threads and removes a partial video after an error.
    with ExitStack() as stack:
        shapes: Iterable[Shape] = stack.enter_context(closing(predictor(shot)))
        if video_path is not None:
            from mmpst.report.video import OverlayVideoWriter

            _check_name_not_reserved(Path(video_path))
            writer = OverlayVideoWriter(Path(video_path), shot, card, predictor.bundle.path)
            shapes = stack.enter_context(closing(writer.write_frames(shapes)))
        shapes = _count_qualities(_track_frames(shapes, shot), quality_counts)
        if write_dataset:
            write_dataset(output_path, _build_shot_dataset(predictor.bundle, shot, shapes))
        else:
            write_prediction_csv(output_path, card, shot.time_s, shapes)
    return PredictionSummary(quality_counts, str(predictor.backend), card.synthetic)


def _resolve_predictor(bundle: BundleSource, backend: str, precision: str) -> ShotPredictor:
    if not isinstance(bundle, ShotPredictor):
        return ShotPredictor(bundle, backend, precision)
    if (backend, precision) != ('auto', 'auto'):
        raise InputError(
            f'the ShotPredictor already runs on {bundle.backend}; '
            'pass `backend` and `precision` to its constructor.'
        )
    return bundle


def _resolve_shot(shot: PathLike | Shot, movie_options: dict[str, Any]) -> Shot:
    if not isinstance(shot, Shot):
        return open_shot(shot, **movie_options)
    if movie_options:
        raise InputError(
            f'{shot.path}: is already open; pass {", ".join(movie_options)} to open_shot.'
        )
    return shot


def _wrap_frames(
    bundle: Bundle, frames: np.ndarray, time_s: ArrayLike | None, exposure_ms: ArrayLike | None
) -> Shot:
    """A shot in memory, so that an array gets the validation that a movie gets."""
    reduction = bundle.card.reduction
    source = Path('frames')  # Stands for the file in messages.
    if frames.ndim <= len(reduction.camera.frame_shape):
        frames = frames[np.newaxis]
    if time_s is None:
        if reduction.stack > 1:
            raise InputError(f'{bundle.path}: this model stacks frames; pass `time_s`.')
        time_s = np.arange(len(frames))
    times = np.atleast_1d(np.array(time_s, float))
    exposures = np.array(np.nan if exposure_ms is None else exposure_ms, float)
    movie = Movie(
        source,
        len(frames),
        frames.shape[1:],
        frames.dtype,
        frames.__iter__,
        time_s=times,
        exposure_ms=exposures,
    )
    movie, camera = convert_to_camera(movie, reduction.camera.pixel_format)
    exposures = np.broadcast_to(exposures, len(frames))
    check_frame_times(source, times, exposures, len(frames))
    return Shot(source, movie, camera, times, exposures, has_sensor_window=False)


def _build_shot_dataset(bundle: Bundle, shot: Shot, shapes: Iterable[Shape]) -> xr.Dataset:
    from mmpst.realtime.prediction_dataset import build_prediction_dataset

    dataset = build_prediction_dataset(bundle, shapes, len(shot.time_s), shot.time_s)
    return dataset.assign_attrs(shot=shot.name)


def _track_frames(shapes: Iterable[Shape], shot: Shot) -> Iterable[Shape]:
    return track_progress(shapes, 'Predicting', len(shot.time_s), 'frame')


def _count_qualities(shapes: Iterable[Shape], counts: Counter[Quality]) -> Iterator[Shape]:
    for shape in shapes:
        counts[shape.quality] += 1
        yield shape


def _check_prediction_output(path: Path, is_netcdf: bool) -> None:
    _check_name_not_reserved(path)
    if is_netcdf:
        from mmpst.realtime.prediction_dataset import PREDICTION_NETCDF_FILE

        with require_extra('formats', 'a netCDF file'):
            netcdf = importlib.import_module('netCDF4')
        check_output(path, PREDICTION_NETCDF_FILE)
        if path.exists() and path.stat().st_size:
            with netcdf.Dataset(path) as file:
                added_names = file.groups.keys() - {'equilibrium'}
            if added_names:
                raise InputError(
                    f'{path}: also holds {min(added_names)}, which would be lost; rename it.'
                )
    elif path.suffix.lower() == '.csv':
        check_output(path, PREDICTION_CSV_FILE)
    else:
        raise InputError(f'{path}: is no CSV or netCDF file; end its name in .csv or .nc.')


def _import_dataset_writer(path: Path, imas: bool) -> Callable[[Path, xr.Dataset], None]:
    if not imas:
        from mmpst.realtime.prediction_dataset import write_prediction_netcdf

        return write_prediction_netcdf
    if path.suffix != '.nc':
        raise InputError(f'{path}: `imas` writes netCDF; end its name in .nc.')
    from mmpst.realtime.prediction_imas import write_prediction_imas

    return write_prediction_imas


def _check_name_not_reserved(path: Path) -> None:
    """Even a new file of such a name would be read as a shot's labels or frames."""
    is_in_shot = (path.parent / 'shot.json').exists()
    if path.name.lower() in ('frames.csv', 'labels.csv') or (
        is_in_shot and path.stem.lower() == 'frames'
    ):
        raise InputError(
            f"{path}: has the name of a shot's file; give another, such as shape{path.suffix}."
        )
