"""IMAS: the camera_visible, equilibrium and wall IDSs of data dictionaries 3 and 4."""

from collections.abc import Iterator
from itertools import chain, repeat
from pathlib import Path

import numpy as np

from mmpst.errors import InputError
from mmpst.formats.equilibrium import (
    Equilibrium,
    align_with_times,
    build_equilibrium,
    build_wall,
    collect_labels,
    read_optional_wall,
    stack_points,
)
from mmpst.formats.imas_ids import Ids, ImasFile
from mmpst.formats.movie import Movie, MovieSelector
from mmpst.plasma.flux import FluxMap
from mmpst.plasma.labels import Labels
from mmpst.plasma.targets import SHAPE_TARGETS

_RECTANGULAR_GRID_INDEX = 1
type _BoundaryStructure = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The six scalars, the outline and the X-points of one time slice."""


def is_imas_file(path: Path) -> bool:
    """Whether an HDF5 or netCDF file has IDSs, not a lab's own variables."""
    file = ImasFile(path)
    return any(map(file.has_ids, ('equilibrium', 'wall', 'camera_visible')))


def holds_movie(path: Path) -> bool:
    return ImasFile(path).has_ids('camera_visible')


def holds_equilibria(path: Path) -> bool:
    """The back end's other files lead to its equilibrium.h5, which must be counted only once."""
    file = ImasFile(path)
    return file.has_ids('equilibrium') and not file.is_back_end_companion


def open_movie(path: Path, selector: MovieSelector) -> Movie:
    ids = ImasFile(path).open_ids('camera_visible')
    if ids is None:
        raise InputError(
            f'{path}: is no IMAS file with camera_visible; give equilibria as `labels`.'
        )
    channel_index = _find_channel_index(path, ids.read_strings('channel.name'), selector.channel)
    first_frame = next(ids.iterate_frames(channel_index), None)
    if first_frame is None:
        raise InputError(f'{path}: channel {channel_index} has no image_raw; check `channel`.')
    time_s = ids.read_times('channel.detector.frame.time', channel_index, 0)
    time_s = time_s[np.isfinite(time_s)]
    exposures_s = ids.read_numbers('channel.detector.exposure_time', 2)
    return Movie(
        path,
        len(time_s),
        first_frame.shape[::-1],
        first_frame.dtype,
        # In the data dictionary, the first axis of an image is horizontal.
        lambda: (frame.T for frame in ids.iterate_frames(channel_index)),
        time_s=time_s,
        exposure_ms=np.nan if exposures_s is None else 1000 * exposures_s[channel_index, 0],
    )


def _find_channel_index(path: Path, names: list[str], channel: str | None) -> int:
    if channel is None and len(names) < 2:
        return 0
    if channel in names:
        return names.index(channel)
    if channel and channel.isdecimal():
        return int(channel)
    raise InputError(f'{path}: its channels are {names}; give a name or an index as `channel`.')


def read_equilibria(path: Path, smooth_tips: bool) -> Labels:
    file = ImasFile(path)
    wall = read_optional_wall(path, lambda: _read_wall(path, file))
    return collect_labels(_iterate_time_slices(path, file, smooth_tips), wall)


def iterate_equilibria(path: Path) -> Iterator[Equilibrium]:
    return _iterate_time_slices(path, ImasFile(path), smooth_tips=True)


def read_wall(path: Path) -> np.ndarray | None:
    return _read_wall(path, ImasFile(path))


def _read_wall(path: Path, file: ImasFile) -> np.ndarray | None:
    """The limiter of the first description that has one."""
    ids = file.open_ids('wall')
    descriptions = _read_points(ids, 'description_2d.limiter.unit.outline', 3) if ids else None
    if descriptions is None:
        return None
    for units in descriptions:
        contours = [unit[np.isfinite(unit).all(axis=1)] for unit in units]
        if contours := [contour for contour in contours if len(contour)]:
            return build_wall(_join_contours(contours), path)
    return None


def _join_contours(contours: list[np.ndarray]) -> np.ndarray:
    """A limiter may come in open sections, such as first wall and divertor, in either direction."""
    joined, *remaining = contours
    while remaining and not np.array_equal(joined[0], joined[-1]):
        distances = [np.hypot(*(contour[[0, -1]] - joined[-1]).T) for contour in remaining]
        index, is_reversed = divmod(int(np.argmin(distances)), 2)
        contour = remaining.pop(index)
        joined = np.concatenate([joined, contour[::-1] if is_reversed else contour])
    return joined


def _read_points(ids: Ids, node_path: str, axis_count: int) -> np.ndarray | None:
    r, z = (ids.read_numbers(f'{node_path}.{axis}', axis_count) for axis in 'rz')
    return stack_points(r, z, node_path)


def _iterate_time_slices(path: Path, file: ImasFile, smooth_tips: bool) -> Iterator[Equilibrium]:
    ids = file.open_ids('equilibrium')
    if ids is None:
        raise InputError(f'{path}: has no equilibrium; give a file that has one.')
    time_s = ids.read_times('time_slice.time')
    count = len(time_s)
    # In data dictionary 3, `boundary` may be a flux surface just inside the separatrix.
    separatrix, boundary = (
        _read_boundary_structure(ids, f'time_slice.{name}', count)
        for name in ('boundary_separatrix', 'boundary')
    )
    # Data dictionary 4 lists the X-points among the critical points.
    nodes_path = 'time_slice.contour_tree.node'
    nodes = align_with_times(_read_points(ids, nodes_path, 2), nodes_path, count, (0, 2))
    ip_a = _read_signal(ids, 'time_slice.global_quantities.ip', count)
    is_failed = _read_signal(ids, 'code.output_flag', count) < 0
    fluxes = chain(_iterate_flux_maps(ids), repeat(None))
    for index, flux in zip(range(count), fluxes, strict=False):
        if is_failed[index]:
            yield build_equilibrium(path, time_s[index], ip_a=ip_a[index])
            continue
        scalars, outline, x_points = max(
            separatrix[index], boundary[index], key=_rank_boundary_structure
        )
        yield build_equilibrium(
            path,
            time_s[index],
            smooth_tips=smooth_tips,
            scalars=scalars,
            ip_a=ip_a[index],
            outline=outline,
            flux=flux,
            x_points=np.concatenate([x_points, nodes[index]]),
        )


def _read_signal(ids: Ids, node_path: str, time_count: int) -> np.ndarray:
    return align_with_times(ids.read_numbers(node_path, 1), node_path, time_count)


def _read_boundary_structure(ids: Ids, node_path: str, time_count: int) -> list[_BoundaryStructure]:
    scalar_paths = [f'{node_path}.{t.imas_path.replace("/", ".")}' for t in SHAPE_TARGETS]
    scalars = np.column_stack([_read_signal(ids, name, time_count) for name in scalar_paths])
    outlines, x_points = (
        align_with_times(_read_points(ids, name, 2), name, time_count, (0, 2))
        for name in (f'{node_path}.outline', f'{node_path}.x_point')
    )
    return list(zip(scalars, outlines, x_points, strict=True))


def _rank_boundary_structure(structure: _BoundaryStructure) -> tuple[bool, int]:
    """An outline ranks first, and else the number of scalars."""
    scalars, outline, _ = structure
    has_outline = bool((outline[:, 0] > 0).any())
    return has_outline, 0 if has_outline else int(np.isfinite(scalars).sum())


def _iterate_flux_maps(ids: Ids) -> Iterator[FluxMap | None]:
    """For each time slice, its first flux map on a rectangular grid."""
    r_grids, z_grids = (ids.read_numbers(f'time_slice.profiles_2d.grid.dim{n}', 3) for n in (1, 2))
    if r_grids is None or z_grids is None:
        return
    grid_types = ids.read_numbers('time_slice.profiles_2d.grid_type.index', 2)
    if grid_types is None:
        grid_types = np.full(r_grids.shape[:2], np.nan)
    is_rectangular = np.isnan(grid_types) | (grid_types == _RECTANGULAR_GRID_INDEX)
    psi_values = ids.iterate_numbers('time_slice.profiles_2d.psi', 4)
    for profiles in zip(r_grids, z_grids, psi_values, is_rectangular, strict=False):
        flux = None
        for r, z, psi, is_usable in zip(*profiles, strict=False):
            r, z = r[np.isfinite(r)], z[np.isfinite(z)]
            candidate = FluxMap(r, z, psi[: len(r), : len(z)])
            if is_usable and candidate.is_valid:
                flux = candidate
                break
        yield flux
