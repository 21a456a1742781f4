"""Which boundary targets a data directory supports."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from mmpst.datasets.synthetic import get_simulate_settings, get_synthetic_data
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.plasma.boundary_targets import (
    BOUNDARY,
    GAP_PREFIX,
    X_LOWER,
    X_UPPER,
    BoundarySpec,
    get_outline,
)
from mmpst.plasma.outline import BOUNDARY_POINT_COUNT
from mmpst.plasma.targets import TargetList
from mmpst.shots.data_directory import read_data_wall, read_shots, read_split

_TIP_INDICES = {X_LOWER: 3 * BOUNDARY_POINT_COUNT // 4, X_UPPER: BOUNDARY_POINT_COUNT // 4}


def read_boundary_spec(data_root: PathLike, settings: Mapping[str, Any]) -> BoundarySpec:
    """From a config's `boundary`, with the wall of `data_root` unless that states one."""
    spec = _parse_settings(settings)
    if 'wall' in settings:
        return spec
    return BoundarySpec.from_wall(read_data_wall(data_root), spec.gaps)


def _parse_settings(settings: Mapping[str, Any]) -> BoundarySpec:
    try:
        return msgspec.convert(settings, BoundarySpec)
    except msgspec.ValidationError as error:
        cause = str(error).replace('`', '').replace('$.', '')
        raise InputError(
            f"the config's boundary is invalid ({cause}); write as in "
            "boundary = dict(gaps=[dict(name='baffle', point=(2.2, -0.9), direction=(-1, 1))])."
        ) from None


def resolve_boundary_spec(
    dataset_cfg: Mapping[str, Any], settings: Mapping[str, Any]
) -> BoundarySpec | None:
    """For the shots of a CCDDataset's config. None if none of their labels has an outline."""
    has_user_gaps = bool(_parse_settings(settings).gaps)
    data_root = dataset_cfg.get('data_root')
    if data_root is None:
        data_root = get_synthetic_data(get_simulate_settings(dataset_cfg))
    split = dataset_cfg.get('split', 'train')
    for name in dataset_cfg.get('shots') or read_split(data_root).get(split, []):
        (shot,) = read_shots(data_root, [str(name)])
        if shot.labels and any(shot.labels.boundaries or ()):
            return read_boundary_spec(data_root, settings)
    if has_user_gaps:
        raise InputError(
            f'{data_root}: no training shot has outlines, which boundary.gaps needs; '
            'label the shots with equilibria, or remove the gaps.'
        )
    return None


def complete_boundary_labels(
    data_root: PathLike, targets: TargetList, spec: BoundarySpec, labels: np.ndarray
) -> np.ndarray:
    """A copy for the label statistics, in which an X-point that no frame has is at its tip.

    Raises InputError if no frame has an outline, or if one of the user's gaps never meets it.
    """
    is_empty = {
        name: np.isnan(labels[:, columns]).all() for name, columns in targets.slices.items()
    }
    if is_empty[BOUNDARY]:
        raise InputError(f'{data_root}: no frame has an outline; set boundary = None.')
    for gap in spec.gaps:
        if is_empty[GAP_PREFIX + gap.name]:
            raise InputError(
                f'{data_root}: gap {gap.name} meets the plasma in no training frame, from point '
                f'{gap.point} in direction {gap.direction}; aim it at the plasma, in metres.'
            )
    completed = labels.copy()
    for name, index in _TIP_INDICES.items():
        if is_empty[name]:
            completed[:, targets.slices[name]] = get_outline(targets, labels)[:, index]
    return completed
