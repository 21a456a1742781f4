"""`mmpst inspect`: what training will see."""

import math
from pathlib import Path

import numpy as np
from tabulate import tabulate

from mmpst.camera.reduce import Reducer
from mmpst.camera.spec import Crop, Reduction
from mmpst.errors import InputError
from mmpst.outputs import FIGURE_FILE, check_output, save_figure
from mmpst.plasma.targets import SHAPE_TARGETS
from mmpst.shots.data_directory import CROP_FILE, CROP_NAME, read_reduction, read_split, write_crop
from mmpst.shots.folder import Shot
from mmpst.shots.inspection.audit import audit_dataset
from mmpst.shots.inspection.clock_lag import Bounds
from mmpst.shots.inspection.contact_sheet import plot_contact_sheet
from mmpst.shots.inspection.geometry import inspect_geometry

_MAX_SHEET_SHOTS, _MAX_LISTED_SHOTS = 24, 10
_SHEET_IMAGE_SIZE = 192


def inspect_dataset(
    data: Path, contact_sheet_path: Path, crop: Crop | None = None
) -> tuple[str, list[str]]:
    """A description of the shots, and their problems. A `crop` is saved for training."""
    check_output(contact_sheet_path, FIGURE_FILE)
    if crop:
        check_output(data / CROP_NAME, CROP_FILE)
    audit = audit_dataset(data)
    shots, problems = audit.shots, list(audit.problems)
    if not shots:
        return f'{data}: no shot can be read.', problems
    reduction = read_reduction(data, shots[0].camera, crop, 'area', _SHEET_IMAGE_SIZE, 1)
    try:
        split = read_split(data)
    except InputError as error:
        split = {'all': [shot.name for shot in shots]}
        problems.append(str(error))
    geometry, geometry_problems = inspect_geometry(data, shots)
    _save_contact_sheet(shots, reduction, contact_sheet_path)
    if crop:
        write_crop(data, crop)
    noun = 'SYNTHETIC shots' if any(shot.synthetic for shot in shots) else 'shots'
    paragraphs = [
        f'{data}: {len(shots)} {noun} of {reduction.camera}, crop {reduction.crop}.',
        _describe_split(shots, split),
        _describe_ranges(shots),
        geometry,
        _describe_clock_lag(audit.clock_lag),
        _describe_as_stored(shots),
        f'{contact_sheet_path}: a frame of some shots, with the crop.',
    ]
    return '\n\n'.join(filter(None, paragraphs)), problems + geometry_problems


def _sample_shots(shots: list[Shot], max_count: int) -> list[Shot]:
    return shots[:: math.ceil(len(shots) / max_count)]


def _find_labelled_frames(shot: Shot) -> np.ndarray:
    return np.flatnonzero(np.isfinite(shot.get_frame_labels()).any(axis=1))


def _escape_name(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _describe_split(shots: list[Shot], split: dict[str, list[str]]) -> str:
    shots_by_name = {shot.name: shot for shot in shots}
    used_names = {name for names in split.values() for name in names}
    unused_names = [name for name in shots_by_name if name not in used_names]
    rows, unlabelled_names = [], []
    for split_name, names in (split | {'unused': unused_names}).items():
        members = [shots_by_name[name] for name in names if name in shots_by_name]
        if not members:
            continue
        counts = {_escape_name(shot.name): len(_find_labelled_frames(shot)) for shot in members}
        unlabelled_names += [name for name, count in counts.items() if not count]
        labelled_count = sum(counts.values())
        frame_count = sum(shot.movie.count for shot in members)
        span = f'{_escape_name(members[0].name)} to {_escape_name(members[-1].name)}'
        fraction = labelled_count / frame_count
        rows.append((split_name, len(members), span, frame_count, labelled_count, fraction))
    table = tabulate(rows, ('Split', 'Shots', '', 'Frames', 'Labelled', ''), floatfmt='.0%')
    if not unlabelled_names:
        return table
    listed_names = ', '.join(unlabelled_names[:_MAX_LISTED_SHOTS])
    return f'{table}\nNo frame has a label in {len(unlabelled_names)} shots: {listed_names}.'


def _describe_ranges(shots: list[Shot]) -> str:
    labels = np.concatenate([shot.get_frame_labels() for shot in shots]).round(9)
    columns = dict(zip(SHAPE_TARGETS.columns, labels.T, strict=True))
    columns['exposure_ms'] = np.concatenate([shot.exposure_ms for shot in shots])
    rows = []
    for name, values in columns.items():
        if np.isfinite(values).any():
            minimum, median, maximum = np.nanquantile(values, [0, 0.5, 1])
            rows.append((name, minimum, median, maximum, 'constant' if minimum == maximum else ''))
    return tabulate(rows, ('', 'Minimum', 'Median', 'Maximum', ''), floatfmt='.4g') if rows else ''


def _describe_clock_lag(lag: Bounds) -> str:
    if not lag.is_finite:
        return (
            'The lag between the clocks is unknown: that needs Ip_A, and frames and labels that '
            'span the start or the end of a plasma.'
        )
    return (
        f"The camera's clock is {1000 * lag.centre:+.1f} ms ahead of the labels' (between "
        f'{1000 * lag.low:+.1f} and {1000 * lag.high:+.1f}).'
    )


def _describe_as_stored(shots: list[Shot]) -> str:
    names = [_escape_name(shot.name) for shot in shots if shot.as_stored]
    if not names:
        return ''
    return (
        f'{len(names)} shots, such as {names[0]}, have frames as stored, without any orientation '
        'or value mapping that their movies state.'
    )


def _save_contact_sheet(shots: list[Shot], reduction: Reduction, path: Path) -> None:
    reducer = Reducer(Reduction.from_camera(reduction.camera, size=_SHEET_IMAGE_SIZE))
    matching_shots = [shot for shot in shots if shot.camera == reduction.camera]
    images = {}
    for shot in _sample_shots(matching_shots, _MAX_SHEET_SHOTS):
        labelled_indices = _find_labelled_frames(shot)
        index = int(np.median(labelled_indices)) if labelled_indices.size else shot.movie.count // 2
        caption = f'{_escape_name(shot.name)}, {shot.time_s[index]:.3f} s'
        images[caption] = reducer(next(shot.subsample(index).movie.frames()))
    save_figure(plot_contact_sheet(images, reduction), path)
