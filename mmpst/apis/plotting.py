"""Plots of the datasets that `predict_shot` returns."""

from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec
import numpy as np
from matplotlib.figure import Figure

from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.plasma.boundary_targets import TOPOLOGIES, BoundarySpec
from mmpst.plasma.targets import SHAPE_TARGETS, Target, TargetList
from mmpst.report.figures.traces import plot_traces
from mmpst.shots.folder import Shot
from mmpst.shots.recording import open_shot

if TYPE_CHECKING:
    import xarray


def plot_predictions(predictions: xarray.Dataset, shot: Shot | PathLike | None = None) -> Figure:
    """Plots each target against time, with its 90% interval.

    A frame whose quality is not good gets a red tick mark instead of a value. A predicted boundary
    is drawn at three times, inside the wall.

    Args:
        predictions: The result of `predict_shot`, or a selection of its times or targets. A target
            is plotted if the dataset holds both `<name>` and `<name>_sigma`; `topology`
            has no sigma.
        shot: A shot, or its directory. Its labels are drawn at the times of `predictions`.

    Returns:
        A figure with one panel per target. It needs no display; call `savefig` to save it.

    Raises:
        InputError: If `predictions` has no time dimension, quality or target.
    """
    spec = None
    if 'boundary_spec' in predictions.attrs:
        spec = msgspec.json.decode(predictions.attrs['boundary_spec'], type=BoundarySpec)
    boundary_targets = {target.name: target for target in spec.targets} if spec else {}
    names = [
        name
        for name in map(str, predictions.data_vars)
        if f'{name}_sigma' in predictions
        or (name in boundary_targets and boundary_targets[name].kind == 'class')
    ]
    if not (names and predictions.sizes.get('time') and 'quality' in predictions):
        raise InputError(
            '`predictions` needs a time dimension, quality, and a target with its sigma; '
            'pass the dataset from predict_shot.'
        )
    predictions = predictions.transpose('time', ...)
    time_s = predictions['time'].to_numpy()
    targets = TargetList(
        boundary_targets.get(name) or _describe_target(predictions[name]) for name in names
    )
    labels = None
    if shot is not None:
        shot = shot if isinstance(shot, Shot) else open_shot(shot)
        labels = _read_labels(
            replace(shot, time_s=time_s, source=shot.source or shot), targets, spec
        )
    values, sigmas = zip(*(_get_columns(predictions, target) for target in targets), strict=True)
    return plot_traces(
        time_s,
        labels,
        np.column_stack(values),
        _build_title(predictions),
        np.column_stack(sigmas),
        predictions['quality'].to_numpy() == 'good',
        targets=targets,
        wall=spec.wall if spec else None,
    )


def _get_columns(predictions: xarray.Dataset, target: Target) -> tuple[np.ndarray, np.ndarray]:
    """The values and the sigmas of `target`, each as (frames, target.size)."""
    values = predictions[target.name].to_numpy()
    if target.kind == 'class':
        one_hot = values[:, None] == [topology.value for topology in TOPOLOGIES]
        return one_hot, np.zeros(one_hot.shape)
    sigmas = predictions[f'{target.name}_sigma'].to_numpy()
    if target.kind == 'curve':
        sigmas = sigmas.repeat(2, axis=1)
    return values.reshape(len(values), -1), sigmas.reshape(len(values), -1)


def _read_labels(shot: Shot, targets: TargetList, spec: BoundarySpec | None) -> np.ndarray:
    """`targets` may be any selection, but a shot gives the targets of `spec` only together."""
    leading_targets = TargetList([*SHAPE_TARGETS, *(spec.targets if spec else ())])
    extra_targets = (target for target in targets if target.name not in leading_targets.names)
    all_targets = TargetList([*leading_targets, *extra_targets])
    labels = shot.get_frame_labels(all_targets, spec)
    return np.column_stack([labels[:, all_targets.slices[name]] for name in targets.names])


def _describe_target(variable: xarray.DataArray) -> Target:
    unit = variable.attrs.get('units', '')
    return Target(
        str(variable.name),
        '' if unit == '1' else unit,  # The CF conventions write a dimensionless unit as 1.
        size=variable.size // variable.sizes['time'],
        symbol=variable.attrs.get('symbol', ''),
    )


def _build_title(predictions: xarray.Dataset) -> str:
    shot_name = predictions.attrs.get('shot')
    title = f'Shot {shot_name}' if shot_name else 'Predictions'
    if predictions.attrs.get('synthetic_model') == 'true':
        return f'{title}, SYNTHETIC model'
    return title
