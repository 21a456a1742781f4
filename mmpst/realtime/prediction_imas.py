"""Predictions as the `equilibrium` IDS of an IMAS netCDF file."""

import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from mmpst import __version__
from mmpst.errors import require_extra
from mmpst.files import PathLike
from mmpst.plasma.boundary import Topology
from mmpst.plasma.boundary_targets import BOUNDARY, GAP_PREFIX, TOPOLOGY, X_POINT_NAMES
from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.realtime.prediction_dataset import PREDICTION_NETCDF_FILE, atomic_netcdf_file
from mmpst.realtime.shape import Quality

with require_extra('formats', 'an IMAS file'):
    import imas
    import netCDF4
    import xarray as xr

DATA_DICTIONARY_VERSION = '4.1.1'
_UNUSABLE_OUTPUT_FLAG, _SADDLE_TYPE = -1, 1
logging.getLogger('imas').setLevel(logging.WARNING)


def write_prediction_imas(path: PathLike, dataset: xr.Dataset) -> None:
    """`dataset` is that of `predict_shot`. The library validates the IDS before it is written."""
    equilibrium = _build_equilibrium(dataset)
    with atomic_netcdf_file(Path(path)) as temporary_path:
        with imas.DBEntry(str(temporary_path), 'w', dd_version=DATA_DICTIONARY_VERSION) as entry:
            entry.put(equilibrium)
        with netCDF4.Dataset(temporary_path, 'a') as file:
            file.generator = PREDICTION_NETCDF_FILE.marker


def _build_equilibrium(dataset: xr.Dataset) -> Any:
    equilibrium = imas.IDSFactory(DATA_DICTIONARY_VERSION).equilibrium()
    model = 'SYNTHETIC model' if dataset.attrs['synthetic_model'] == 'true' else 'model'
    properties = equilibrium.ids_properties
    properties.homogeneous_time = imas.ids_defs.IDS_TIME_MODE_HOMOGENEOUS
    properties.comment = (
        f'The boundary in the camera frames of shot {dataset.attrs["shot"]}, '
        f'by the {model} {dataset.attrs["bundle_id"]}'
    )
    properties.creation_date = datetime.now(UTC).isoformat(timespec='seconds')
    equilibrium.code.name, equilibrium.code.version = 'mmpst', __version__
    arrays = {str(name): variable.to_numpy() for name, variable in dataset.variables.items()}
    is_good = arrays['quality'] == Quality.GOOD.value
    equilibrium.time = arrays['time']
    equilibrium.code.output_flag = np.where(is_good, 0, _UNUSABLE_OUTPUT_FLAG).astype(np.int32)
    equilibrium.time_slice.resize(len(is_good))
    for index, time_slice in enumerate(equilibrium.time_slice):
        time_slice.time = arrays['time'][index]
        # Few codes read output_flag, so a frame that is not good gets no values.
        if is_good[index]:
            row = {name: values[index] for name, values in arrays.items() if name != 'rz'}
            _fill_time_slice(time_slice, row)
    return equilibrium


def _fill_time_slice(time_slice: Any, row: dict[str, Any]) -> None:
    boundary = time_slice.boundary
    for target in SHAPE_TARGETS:
        _set_measurement(boundary, target.imas_path, row[target.name], row[f'{target.name}_sigma'])
    if BOUNDARY not in row:
        return
    boundary.outline.r, boundary.outline.z = row[BOUNDARY].T
    boundary.type = int(row[TOPOLOGY] != Topology.LIMITED)
    if active_names := [name for name in X_POINT_NAMES if np.isfinite(row[name]).all()]:
        # The first node is reserved for the magnetic axis, which a camera does not see.
        time_slice.contour_tree.node.resize(1 + len(active_names))
        for node, name in zip(list(time_slice.contour_tree.node)[1:], active_names, strict=True):
            node.critical_type = _SADDLE_TYPE
            for axis, value, sigma in zip('rz', row[name], row[f'{name}_sigma'], strict=True):
                _set_measurement(node, axis, value, sigma)
    gap_names = [name for name in row if name.startswith(GAP_PREFIX) and f'{name}_sigma' in row]
    boundary.gap.resize(len(gap_names))
    for gap, name in zip(boundary.gap, gap_names, strict=True):
        gap.name = name.removeprefix(GAP_PREFIX)
        _set_measurement(gap, 'value', row[name], row[f'{name}_sigma'])


def _set_measurement(parent: Any, node_path: str, value: float, sigma: float) -> None:
    """An upper error without a lower one is a symmetric standard deviation."""
    *parent_names, name = node_path.split('/')
    for parent_name in parent_names:
        parent = getattr(parent, parent_name)
    setattr(parent, name, float(value))
    setattr(parent, f'{name}_error_upper', float(sigma))
