"""Predictions as an xarray.Dataset, and its netCDF file."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np

from mmpst import __version__
from mmpst.atomic import atomic_file
from mmpst.errors import InputError, require_extra, summarize_exception
from mmpst.files import PathLike
from mmpst.outputs import FileType
from mmpst.plasma.boundary_targets import TOPOLOGY, X_POINT_NAMES, get_outline, get_outline_sigma
from mmpst.plasma.targets import Target
from mmpst.realtime.bundle import Bundle
from mmpst.realtime.shape import Shape

with require_extra('formats', 'a dataset of predictions'):
    import xarray as xr

PREDICTION_NETCDF_FILE = FileType('prediction', ('.nc',))
_POINT_DIMENSION, _AXIS_DIMENSION = 'point', 'rz'
_TIME_ATTRIBUTES = dict(units='s', long_name="time on the shot's clock", axis='T')


def build_prediction_dataset(
    bundle: Bundle, shapes: Iterable[Shape], frame_count: int, time_s: np.ndarray | None
) -> xr.Dataset:
    """`mmpst.apis.predict_shot` describes the result. Without `time_s` it has no coordinate."""
    targets = bundle.card.target_list
    values = np.empty((frame_count, targets.size))
    sigmas = np.empty_like(values)
    qualities, topologies = [], []
    for row, shape in zip(range(frame_count), shapes, strict=True):
        values[row] = shape.value_vector
        sigmas[row] = shape.sigma_vector
        qualities.append(shape.quality.value)
        topologies.append(str(shape.topology))

    variables = {}
    for suffix, long_name, array in (
        ('', '{}', values),
        ('_sigma', 'standard deviation of {}', sigmas),
    ):
        for target in targets:
            if target.kind == 'class':
                continue
            attributes = dict(
                units=target.unit or '1',  # The CF conventions' unit of a dimensionless quantity.
                long_name=long_name.format(target.name),
                symbol=target.symbol or target.name,
            )
            dimensions, data = _select_target(bundle, target, array, is_sigma=array is sigmas)
            variables[target.name + suffix] = xr.Variable(('time', *dimensions), data, attributes)
    coordinates = {} if time_s is None else dict(time=xr.Variable('time', time_s, _TIME_ATTRIBUTES))
    if bundle.boundary_layout:
        variables[TOPOLOGY] = xr.Variable('time', np.array(topologies, str))
        coordinates[_AXIS_DIMENSION] = xr.Variable(_AXIS_DIMENSION, ['r', 'z'])
    variables['quality'] = xr.Variable(
        'time', np.array(qualities), dict(comment="Use a frame's values only if this is 'good'.")
    )
    attributes = dict(
        synthetic_model='true' if bundle.card.synthetic else 'false',
        bundle_id=bundle.id,
        mmpst_version=__version__,
    )
    if spec := bundle.card.boundary_spec:
        attributes['boundary_spec'] = msgspec.json.encode(spec).decode()
    return xr.Dataset(variables, coordinates, attributes)


def _select_target(
    bundle: Bundle, target: Target, array: np.ndarray, is_sigma: bool
) -> tuple[tuple[str, ...], np.ndarray]:
    """The dimensions after `time`, and the data, of one target in (frames, values) `array`."""
    targets = bundle.card.target_list
    if target.kind == 'curve':
        if is_sigma:
            return (_POINT_DIMENSION,), get_outline_sigma(targets, array)
        return (_POINT_DIMENSION, _AXIS_DIMENSION), get_outline(targets, array)
    columns = array[:, targets.slices[target.name]]
    if bundle.boundary_layout and target.name in X_POINT_NAMES:
        return (_AXIS_DIMENSION,), columns
    return ((), columns[:, 0]) if target.size == 1 else ((f'{target.name}_index',), columns)


def write_prediction_netcdf(path: PathLike, dataset: xr.Dataset) -> None:
    """Only this file gets the marker, so that one that a user saves is never replaced."""
    marked_dataset = dataset.assign_attrs(generator=PREDICTION_NETCDF_FILE.marker)
    # The CF conventions allow no fill value on a coordinate.
    encoding = {'time': {'_FillValue': None}} if 'time' in dataset.coords else {}
    with atomic_netcdf_file(Path(path)) as temporary_path:
        marked_dataset.to_netcdf(temporary_path, engine='netcdf4', encoding=encoding)


@contextmanager
def atomic_netcdf_file(path: Path) -> Iterator[Path]:
    with atomic_file(path) as temporary_path:
        try:
            yield temporary_path
        except RuntimeError as error:  # The library reports a failed write without its errno.
            raise InputError(
                f'{path}: cannot be written ({summarize_exception(error)}); '
                'check that its disk has free space.'
            ) from error
