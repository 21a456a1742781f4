"""Keeping one camera window and view to a data directory, for archives that mix them."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from mmpst.camera.spec import Camera
from mmpst.errors import InputError
from mmpst.files import list_visible_children
from mmpst.formats import is_store
from mmpst.parallel import map_with_progress
from mmpst.shots.folder import Shot, is_shot_directory, read_shot
from mmpst.shots.importing.plan import ImportJob, ImportRequest
from mmpst.shots.recording import match_as_stored, open_shot

_MAX_LISTED_RANGES = 50


class _View(NamedTuple):
    camera: Camera
    description: str

    def __str__(self) -> str:
        return f'{self.camera} with {self.description!r}' if self.description else str(self.camera)


def read_existing_shot(data: Path, ignored_names: Collection[str] = ()) -> Shot | None:
    """The first readable shot in `data`, whose frames later imports must match."""
    for directory in list_visible_children(data) if data.is_dir() else ():
        if directory.name not in ignored_names and is_shot_directory(directory):
            try:
                return read_shot(directory)
            except InputError:
                continue
    return None


def select_one_view(
    request: ImportRequest, jobs: list[ImportJob], as_stored: bool | None
) -> list[ImportJob]:
    """`jobs`, with an error for each store whose view is not that of the output directory.

    In an empty directory, that is the view of most stores.
    """
    data = request.output_directory
    pending_jobs = [
        job
        for job in jobs
        if is_store(job.movie)
        and not job.error_message
        and (request.overwrite or not is_shot_directory(data / job.name))
    ]
    views = map_with_progress(partial(_read_view, as_stored), pending_jobs, 'Grouping', 'shot')
    names_by_view = defaultdict(list)
    for job, view in zip(pending_jobs, views, strict=True):
        if view is not None:
            names_by_view[view].append(job.name)
    if not names_by_view:
        return jobs
    kept_shot = read_existing_shot(data, {job.name for job in pending_jobs})
    existing_shot = kept_shot or read_existing_shot(data)
    candidates = [view for view in names_by_view if _matches_shot(view, existing_shot)]
    if kept_shot and not candidates:
        selected = _View(kept_shot.camera, kept_shot.view)
    else:  # If every shot is overwritten, other options may change the view.
        selected = max(
            candidates or names_by_view,
            key=lambda view: (len(names_by_view[view]), view.camera.frame_bytes),
        )
    names_by_view.pop(selected, None)
    messages: dict[str, str] = {}
    for view, names in names_by_view.items():
        message = (
            f'its view is {view}, but that of {data} is {selected}; import the shots of this view '
            f'into another directory, with `select` {_format_selection(names)}.'
        )
        messages |= dict.fromkeys(names, message)
    return [
        replace(job, error_message=f'{job.movie}: {messages[job.name]}')
        if job.name in messages
        else job
        for job in jobs
    ]


def _read_view(as_stored: bool | None, job: ImportJob) -> _View | None:
    """None if the store is unreadable, which its import reports."""
    try:
        shot, _ = match_as_stored(open_shot(job.movie, **vars(job.options)), as_stored, '')
    except InputError:
        return None
    return _View(shot.camera, shot.view)


def _matches_shot(view: _View, shot: Shot | None) -> bool:
    """A shot without a description may be of any view of its window."""
    return shot is None or (shot.camera == view.camera and shot.view in ('', view.description))


def _format_selection(names: list[str]) -> str:
    """As in 30420-30425,30471."""
    numbers = sorted(int(name) for name in names if name.isdecimal())
    ranges = []
    for _, run in groupby(enumerate(numbers), lambda item: item[1] - item[0]):
        first, *others = (number for _, number in run)
        ranges.append(f'{first}-{others[-1]}' if others else str(first))
    suffix = ',...' if len(ranges) > _MAX_LISTED_RANGES else ''
    return ','.join(ranges[:_MAX_LISTED_RANGES]) + suffix
