"""A shot of the FAIR-MAST archive, at level 1 or 2: camera, equilibria and limiter."""

from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np

from mmpst.errors import InputError
from mmpst.formats.arrays import find_time_axis
from mmpst.formats.equilibrium import (
    Equilibrium,
    align_with_times,
    build_equilibrium,
    build_wall,
    collect_labels,
    read_optional_wall,
    stack_points,
)
from mmpst.formats.movie import Movie, MovieSelector, infer_pixel_format
from mmpst.formats.table import is_remote
from mmpst.formats.zarr_store import ZarrStore, get_dimension_names
from mmpst.plasma.flux import FluxMap
from mmpst.plasma.labels import Labels

# Every name that the wide-angle camera has had.
_DEFAULT_CAMERA_NAMES = ('rbb', 'camera_visible_b', 'camera_center')
_VIEW_ATTRIBUTES = ('view', 'lens', 'filter', 'orientation', 'hbin', 'vbin')
_LEVEL_1_GROUP, _LEVEL_2_GROUP = 'efm', 'equilibrium'
# Each signal's name at level 1 and at level 2.
_SHAPE_NAMES = (
    ('geom_axis_rc', 'geometric_axis_r'),
    ('geom_axis_zc', 'geometric_axis_z'),
    ('minor_radius',),
    ('elongation',),
    ('triang_upper', 'triangularity_upper'),
    ('triang_lower', 'triangularity_lower'),
)
_CURRENT_NAMES = ('plasma_current_c', 'ip', 'plasma_current_x', 'ip_measured')
_LIMITER_PREFIXES = ('efm/limiter', 'equilibrium/limiter', 'wall/limiter_')


def holds_equilibria(source: Path | str) -> bool:
    """False for a download that has only other groups. A URL is not accessed."""
    groups = (Path(source, name) for name in (_LEVEL_1_GROUP, _LEVEL_2_GROUP))
    return is_remote(source) or any(map(Path.is_dir, groups))


def open_movie(source: Path | str, selector: MovieSelector) -> Movie:
    store = ZarrStore(str(source), selector.s3_endpoint)
    array = _find_camera(store, selector.channel or _DEFAULT_CAMERA_NAMES[0])
    group_path = array.path.rpartition('/')[0]
    default_names = ['height', 'width', 'time'] if group_path == 'camera_visible' else ['time']
    dimension_names = get_dimension_names(array) or default_names
    time_axis = find_time_axis(dimension_names)
    if time_axis is None or array.ndim < 3:
        raise ValueError(f'{array.path} has axes {dimension_names}, not time, height and width')
    frame_shape = array.shape[:time_axis] + array.shape[time_axis + 1 :]
    group = store.find_group(group_path)
    attributes = {**({} if group is None else group.attrs), **array.attrs}
    bits = 8 if array.dtype == np.uint8 else int(_get_number(attributes, 'depth') or 0)
    # The exposure is in microseconds, with 0 for off. The window's position counts from 1.
    exposure_us = _get_number(attributes, 'exposure') or 0
    left, top = _get_number(attributes, 'left'), _get_number(attributes, 'top')
    origin, offset = 0 if selector.as_stored else 1, None
    if left is not None and top is not None:
        offset = max(int(left) - origin, 0), max(int(top) - origin, 0)
    return Movie(
        Path(source),
        array.shape[time_axis],
        frame_shape,
        array.dtype,
        lambda: store.iterate_slices(array, time_axis),
        infer_pixel_format(frame_shape, bits) if bits else None,
        _read_times(store, f'{group_path}/{dimension_names[time_axis]}'),
        exposure_us / 1000 if exposure_us > 0 else np.nan,
        offset=offset,
        has_corrections=bool(left or top),
        view=_describe_view(attributes),
    )


def _find_camera(store: ZarrStore, channel: str) -> Any:
    names = _DEFAULT_CAMERA_NAMES if channel.lower() in _DEFAULT_CAMERA_NAMES else [channel]
    array = store.find_array(*chain(*((f'{n}/data', f'camera_visible/{n}') for n in names)))
    if array is not None:
        return array
    if store.find_group(_LEVEL_2_GROUP) is not None:
        raise InputError(
            f'{store.location}: has no camera {channel}; level 2 has none, so give level 1.'
        )
    _check_remote_shot_exists(store)
    raise InputError(
        f'{store.location}: has no camera {channel}; copy that group, or name another as `channel`.'
    )


def _check_remote_shot_exists(store: ZarrStore) -> None:
    if is_remote(store.location) and store.find_group('', _LEVEL_1_GROUP) is None:
        raise InputError(
            f'{store.location}: the archive has no such shot; check its number and URL.'
        )


def _describe_view(attributes: dict[str, Any]) -> str:
    """Operators typed these texts, so their letter case and spacing are dropped."""
    texts = {name: str(attributes.get(name) or '') for name in _VIEW_ATTRIBUTES}
    words = {name: ' '.join(text.casefold().split()) for name, text in texts.items()}
    words |= {name: '' for name in ('hbin', 'vbin') if words[name] == '1'}  # Like 0, no binning.
    return '; '.join(f'{name} {text}' for name, text in words.items() if text)


def read_equilibria(source: Path | str, smooth_tips: bool, s3_endpoint: str | None) -> Labels:
    store = ZarrStore(str(source), s3_endpoint)
    group = _EquilibriumGroup(store)
    wall = read_optional_wall(source, lambda: _read_limiter(store))
    labels = collect_labels(group.iterate_time_slices(smooth_tips), wall)
    # Level 2 resamples the fits by a zero-order hold, which repeats the last one over a gap.
    return labels.without_held_values() if group.path == _LEVEL_2_GROUP else labels


def iterate_equilibria(source: Path | str, s3_endpoint: str | None) -> Iterator[Equilibrium]:
    return _EquilibriumGroup(ZarrStore(str(source), s3_endpoint)).iterate_time_slices(True)


def read_wall(source: Path | str, s3_endpoint: str | None) -> np.ndarray | None:
    return _read_limiter(ZarrStore(str(source), s3_endpoint))


def _read_limiter(store: ZarrStore) -> np.ndarray | None:
    r, z = (store.read_numbers(*(prefix + axis for prefix in _LIMITER_PREFIXES)) for axis in 'rz')
    return build_wall(stack_points(r, z, 'the limiter'), store.location)


def _get_number(attributes: dict[str, Any], name: str) -> float | None:
    value = attributes.get(name)
    try:
        return None if value is None else float(value)
    except TypeError, ValueError:
        raise ValueError(f'its attribute {name} is {value!r:.40}, not a number') from None


def _read_times(store: ZarrStore, path: str) -> np.ndarray:
    time_s = store.read_numbers(path)
    if time_s is None or time_s.ndim != 1:
        raise ValueError(f'it has no one-dimensional array {path}')
    return time_s


class _EquilibriumGroup:
    def __init__(self, store: ZarrStore) -> None:
        group = store.find_group(_LEVEL_1_GROUP, _LEVEL_2_GROUP)
        if group is None:
            _check_remote_shot_exists(store)
            raise InputError(f'{store.location}: has no equilibrium; leave this shot out.')
        self.path: str = group.path
        self._store = store
        self._time_s = _read_times(store, f'{self.path}/time')

    def iterate_time_slices(self, smooth_tips: bool) -> Iterator[Equilibrium]:
        scalars = np.column_stack([self._read_signal(*names) for names in _SHAPE_NAMES])
        ip_a = self._read_signal(*_CURRENT_NAMES)
        outlines, x_points = self._read_points('lcfs'), self._read_x_points()
        fluxes = chain(self._iterate_flux_maps(), repeat(None))
        for index, (time_s, flux) in enumerate(zip(self._time_s, fluxes, strict=False)):
            yield build_equilibrium(
                self._store.location,
                time_s,
                smooth_tips=smooth_tips,
                scalars=scalars[index],
                ip_a=ip_a[index],
                outline=outlines[index],
                flux=flux,
                x_points=x_points[index],
            )

    def _find_array(self, *names: str) -> Any:
        return self._store.find_array(*(f'{self.path}/{name}' for name in names))

    def _get_time_axis(self, array: Any) -> int:
        """Time is the first axis at level 1, and the last at level 2."""
        axis = find_time_axis(get_dimension_names(array))
        if axis is not None:
            return axis
        return 0 if array.ndim < 2 or array.shape[0] == len(self._time_s) else array.ndim - 1

    def _read_with_time_first(self, *names: str) -> np.ndarray | None:
        array = self._find_array(*names)
        if array is None:
            return None
        values = np.atleast_1d(self._store.read_with_gaps(array))
        return np.moveaxis(values, self._get_time_axis(array), 0)

    def _read_signal(self, *names: str) -> np.ndarray:
        """The first of `names` that has a value. The archive may store an absent one as a NaN."""
        for name in names:
            values = self._read_with_time_first(name)
            if values is not None and not np.isnan(values).all():
                return align_with_times(values, name, len(self._time_s))
        return np.full(len(self._time_s), np.nan)

    def _read_points(self, name: str) -> np.ndarray:
        """(times, points, 2), with any padding."""
        r, z = (self._read_with_time_first(f'{name}_{axis}') for axis in 'rz')
        is_absent = r is not None and np.isnan(r).all()
        points = None if is_absent else stack_points(r, z, name)
        points = align_with_times(points, name, len(self._time_s), (0, 2))
        if name == 'lcfs':  # With a chunk of r or z missing, the rest would pass for an outline.
            points[(np.isnan(points).sum(axis=2) == 1).any(axis=1)] = np.nan
        return points

    def _read_x_points(self) -> np.ndarray:
        if (points := self._read_points('x_point')).size:
            return points
        signals = [[self._read_signal(f'xpoint{n}_{axis}c') for n in (1, 2)] for axis in 'rz']
        return np.transpose(signals)

    def _iterate_flux_maps(self) -> Iterator[FluxMap | None]:
        array = self._find_array('psirz', 'psi')
        r_array, z_array = self._find_array('gridr', 'major_radius'), self._find_array('gridz', 'z')
        if array is None or r_array is None or z_array is None or array.ndim != 3:
            return
        r, z, maps = map(self._store.read_with_gaps, (r_array, z_array, array))
        r, z = r.ravel(), z.ravel()
        for psi in np.moveaxis(maps, self._get_time_axis(array), 0):
            # The axes are (z, r). Level 1 merges this grid with another, whose points are NaN.
            is_finite = np.isfinite(psi)
            psi = psi[is_finite.any(axis=1)][:, is_finite.any(axis=0)]
            is_complete = psi.shape == (len(z), len(r)) and np.isfinite([*r, *z]).all()
            yield FluxMap(r, z, psi.T) if is_complete else None
