"""Calibrates the camera of a data directory."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from mmpst.camera.reduce import Reducer
from mmpst.camera.spec import Reduction
from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.formats import read_wall
from mmpst.formats.calcam import read_calcam
from mmpst.machine.calibration.arcs import build_arcs
from mmpst.machine.calibration.fitting import MIN_FRAME_COUNT, check_view, fit_machine
from mmpst.machine.calibration.parameters import Constraints
from mmpst.machine.calibration.scene import LabelledFrame, Scene
from mmpst.machine.calibration.selection import MAX_FRAME_COUNT, select_frames
from mmpst.machine.description import MACHINE_FILE, CalibrationReport, Machine, write_machine
from mmpst.machine.lens import LensModel
from mmpst.machine.overlay import draw_overlay
from mmpst.machine.view import View
from mmpst.outputs import FIGURE_FILE, check_output, save_figure
from mmpst.plasma.boundary import Boundary
from mmpst.shots.data_directory import (
    WALL_NAME,
    find_shot_directories,
    read_data_wall,
    read_reduction,
    read_shots,
)
from mmpst.shots.folder import LABELS_NAME, Shot
from mmpst.shots.wall import check_wall_holds_labels

_CANDIDATE_FRAME_COUNT = 3 * MAX_FRAME_COUNT
_MAX_REDUCED_SIZE = 384
# In pixels of the crop. A smaller image is coarser than the coarsest fit.
MIN_IMAGE_SIZE = 32


class CalibrationError(InputError):
    """The data give no reliable camera. `machine` is the rejected fit, if there was one."""

    def __init__(self, message: str, machine: Machine | None = None) -> None:
        super().__init__(message)
        self.machine = machine


def get_overlay_path(output_path: PathLike, has_failed: bool = False) -> Path:
    """A failed calibration has a name of its own, so an earlier good result stays whole."""
    return Path(output_path).with_suffix('.failed.png' if has_failed else '.png')


def calibrate_camera(
    data: PathLike,
    output_path: PathLike | None = None,
    *,
    wall: PathLike | None = None,
    calcam: PathLike | None = None,
    known: Mapping[str, float | tuple[float, float]] | None = None,
    lens_model: LensModel | None = None,
    mirrored: bool = False,
    shot_names: Sequence[str] | None = None,
) -> Machine:
    """Finds the camera's pose and lens from labelled frames, or reads them from a Calcam file.

    Args:
        data: A directory of shots. Only the crop of its camera.json is fitted, if it has one.
        output_path: The machine's JSON. An overlay image is written beside it, as a .png.
        wall: A CSV file, g-file, IMAS file or FAIR-MAST shot. The default is the wall of `data`;
            without any, the column's radius is fitted too.
        calcam: A .ccc file. Its camera is kept unchanged, and checked against the frames.
        known: A value or a range (low, high) for any of r, z, yaw_deg, pitch_deg, roll_deg,
            focal_length, principal_x, principal_y, k1, k2 and column_radius.
        lens_model: 'pinhole' or 'fisheye'. By default the frames decide.
        mirrored: Whether the image is mirrored, which no axisymmetric light can show.
        shot_names: The shots to use. The default is all labelled ones.

    Returns:
        The machine. Its `calibration` says how well the camera fits.

    Raises:
        CalibrationError: The data cannot be calibrated, or the camera fails a check. No JSON is
            written, and the name of a rejected camera's overlay ends in .failed.png.
    """
    constraints = Constraints(known or {}, lens_model, mirrored)
    if calcam is not None and constraints != Constraints():
        raise InputError(
            '`calcam` gives the whole camera; leave out `known`, `lens_model` and `mirrored`.'
        )
    if output_path is not None:
        check_output(output_path, MACHINE_FILE)
        for has_failed in (False, True):
            check_output(get_overlay_path(output_path, has_failed), FIGURE_FILE)
    shots = _read_shots(data, shot_names)
    view = None if calcam is None else read_calcam(calcam, shots[0].camera)
    scene = _read_scene(data, shots, wall)
    if len(scene.frames) >= MIN_FRAME_COUNT:
        machine = fit_machine(scene, constraints) if view is None else check_view(scene, view)
    else:
        machine = _build_unchecked_machine(data, scene, view)
    assert machine.calibration is not None
    failures = machine.calibration.failures
    hint = 'check the labels, their times and the wall, add shots of other shapes, or give `known`'
    if calcam is not None:
        hint = (
            "check that `calcam` is this camera's, and that the frames are not flipped or rotated"
        )
    if output_path is not None:
        overlay_path = get_overlay_path(output_path, bool(failures))
        _save_overlay(overlay_path, machine, scene, shots[0])
        hint = f'see {overlay_path}, and {hint}'
    if failures:
        message = f'{data}: the calibration failed: {"; ".join(failures)}; {hint}.'
        raise CalibrationError(message, machine)
    if output_path is not None:
        write_machine(output_path, machine)
    return machine


def _sample_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    count = min(len(items), max_count)
    return [items[int((index + 0.5) * len(items) / count)] for index in range(count)]


def _read_shots(data: PathLike, shot_names: Sequence[str] | None) -> list[Shot]:
    """Labelled shots from across the campaign, or one shot if none has labels."""
    directories = find_shot_directories(data)
    names = list(directories if shot_names is None else shot_names)
    if not names or not directories.keys() >= set(names):
        unknown = [name for name in names if name not in directories]
        raise InputError(f'{data}: has no shots {unknown}; name its shots in `shot_names`.')
    labelled = [name for name in names if (directories[name] / LABELS_NAME).exists()]
    return read_shots(data, _sample_evenly(labelled, MAX_FRAME_COUNT) or names[:1])


def _read_scene(data: PathLike, shots: list[Shot], wall_path: PathLike | None) -> Scene:
    wall = read_data_wall(data) if wall_path is None else read_wall(wall_path)
    camera = shots[0].camera
    reduction = read_reduction(data, camera, None, 'area', _MAX_REDUCED_SIZE, 1)
    if min(reduction.crop[2:]) < MIN_IMAGE_SIZE:
        raise CalibrationError(
            f'{data}: its images are {reduction.crop[2]}x{reduction.crop[3]} pixels, and a '
            f'calibration needs {MIN_IMAGE_SIZE} on each side; use larger frames or a larger crop.'
        )
    reduction = _limit_size(reduction)
    reducer, frames = Reducer(reduction), []
    for shot_index, shot in enumerate(shots):
        if wall is not None and shot.labels is not None:
            wall_source = wall_path or Path(data) / WALL_NAME
            try:
                check_wall_holds_labels(wall, shot.labels, wall_source, shot.path / LABELS_NAME)
            except InputError as error:
                raise CalibrationError(str(error)) from None
        frames += _read_frames(shot, shot_index, reducer, _CANDIDATE_FRAME_COUNT // len(shots))
    with_outline = [frame for frame in frames if frame.has_outline]
    if len(with_outline) >= MAX_FRAME_COUNT // 2:
        frames = with_outline
    return Scene(select_frames(frames), wall, (camera.width, camera.height), reduction.crop)


def _limit_size(reduction: Reduction) -> Reduction:
    return msgspec.structs.replace(reduction, size=min(reduction.size, max(reduction.crop[2:])))


def _read_frames(
    shot: Shot, shot_index: int, reducer: Reducer, max_count: int
) -> list[LabelledFrame]:
    shapes = shot.get_frame_labels()
    labelled = np.flatnonzero(np.isfinite(shapes).all(axis=1)).tolist()
    indices = set(_sample_evenly(labelled, max_count))
    if not indices:
        return []
    assert shot.labels is not None
    boundaries = iter(shot.labels.interpolate_boundaries(shot.time_s[sorted(indices)]))
    frames = []
    for index, frame in enumerate(islice(shot.movie.frames(), max(indices) + 1)):
        if index not in indices:
            continue
        shot.movie.check_bit_depth(frame, index, shot.camera.format)
        boundary = next(boundaries)
        frames.append(
            LabelledFrame.from_channels(
                reducer(frame),
                boundary or Boundary(build_arcs(shapes[index]), None),
                shot_index,
                has_outline=boundary is not None,
                caption=f'{shot.name}, {shot.time_s[index]:.3f} s',
            )
        )
    return frames


def _build_unchecked_machine(data: PathLike, scene: Scene, view: View | None) -> Machine:
    """A Calcam view and a wall describe a machine that has had no plasma yet."""
    if view is None or scene.wall is None:
        alternative = 'give `calcam` and `wall`' if view is None else 'give `wall`'
        raise CalibrationError(
            f'{data}: has {len(scene.frames)} labelled frames that are neither dark nor '
            f'overexposed, and a calibration needs {MIN_FRAME_COUNT}; add labels, or {alternative}.'
        )
    report = CalibrationReport('calcam', (), scene.frame_size, 0, None, None)
    return msgspec.structs.replace(Machine.from_arrays(scene.wall, view), calibration=report)


def _save_overlay(path: Path, machine: Machine, scene: Scene, first_shot: Shot) -> None:
    assert machine.calibration is not None
    images = [frame.image for frame in scene.frames]
    outlines: list[np.ndarray | None] = [frame.boundary.outline for frame in scene.frames]
    captions = [frame.caption for frame in scene.frames]
    if not images:
        reduction = Reduction(first_shot.camera, scene.crop, size=_MAX_REDUCED_SIZE)
        frame = next(first_shot.subsample(first_shot.movie.count // 2).frames())
        images = [Reducer(_limit_size(reduction))(frame).mean(axis=0)]
        outlines, captions = [None], [first_shot.name]
    title = 'FAILED calibration' if machine.calibration.failures else 'Calibration'
    cropped = msgspec.structs.replace(machine, camera=scene.crop_view(machine.camera))
    save_figure(draw_overlay(cropped, images, outlines, captions, scene.image_size, title), path)
