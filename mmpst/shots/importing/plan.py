"""Which movie and which equilibria make each shot."""

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from mmpst.errors import InputError
from mmpst.files import PathLike, get_natural_sort_key
from mmpst.formats import LabelOptions, is_store, is_whole_shot
from mmpst.formats.label_options import DEFAULT_LABEL_OPTIONS
from mmpst.formats.shot_log import read_shot_log
from mmpst.formats.table import MAST
from mmpst.shots.folder import LABELS_NAME
from mmpst.shots.importing.discovery import find_label_sources, find_movies
from mmpst.shots.importing.shot_names import ShotNumberParser, normalise_shot_name, parse_selection
from mmpst.shots.importing.sources import LabelSource, ShotFiles
from mmpst.shots.recording import MovieOptions

_OPTIONS_BY_COLUMN = dict(
    start_s='start', fps='fps', exposure_ms='exposure_ms', time_offset_s='time_offset'
)


@dataclass(frozen=True)
class ImportRequest:
    """The options of `mmpst import`, less those of the movies."""

    sources: Sequence[PathLike]
    output_directory: Path
    labels: Path | None = None
    wall: Path | None = None
    shot_name: str | None = None
    shots_table: Path | None = None
    shot_pattern: str | None = None
    select: str | None = None
    plateau: bool = False
    vertex_tips: bool = False
    overwrite: bool = False
    dry_run: bool = False
    label_options: LabelOptions = DEFAULT_LABEL_OPTIONS


@dataclass(frozen=True)
class ImportJob:
    name: str
    movie: PathLike
    options: MovieOptions
    label_source: LabelSource | None = None
    error_message: str = ''
    """Why it will be skipped, if planning has found a reason."""


def plan_import(request: ImportRequest, options: MovieOptions) -> list[ImportJob]:
    selection = parse_selection(request.select)
    roots_by_movie = {
        movie: root
        for root in request.sources
        for movie in find_movies(root, selection.names, request.output_directory)
    }
    movie_count = len(roots_by_movie)
    if not movie_count:
        raise InputError(f'{request.sources[0]}: holds no movies; check the path.')
    if request.shot_name is not None and movie_count > 1:
        raise InputError(f'`shot_name` names one shot, but there are {movie_count}; leave it out.')
    parser = ShotNumberParser(request.shot_pattern)
    options_by_shot = _read_shots_table(request, options)
    label_sources = _find_label_sources(request, parser, roots_by_movie)
    known_names = {*filter(None, label_sources), *options_by_shot, *selection.names}
    jobs = []
    for movie, root in roots_by_movie.items():
        name = Path(movie).name
        try:
            number = request.shot_name or parser.parse_path(movie, root, known_names)
            if number is None and movie_count > 1:
                raise InputError(f'{movie}: has no shot number in its name; pass `shot_pattern`.')
            name = _validate_directory_name(number or Path(movie).absolute().stem, movie)
            key = normalise_shot_name(name)
            if selection.names and key not in selection.names:
                continue
            if request.shots_table and key not in options_by_shot:
                raise InputError(f'{request.shots_table}: has no row for shot {key}; add one.')
            label_source = _choose_label_source(request, key, movie, label_sources, movie_count)
            jobs.append(ImportJob(name, movie, options_by_shot.get(key, options), label_source))
        except InputError as error:
            jobs.append(ImportJob(name, movie, options, error_message=str(error)))
    for name in set(selection.required) - {normalise_shot_name(job.name) for job in jobs}:
        message = f'{request.sources[0]}: has no movie of shot {name}; check `select`.'
        jobs.append(ImportJob(name, request.sources[0], options, error_message=message))
    return sorted(_reject_duplicate_shots(jobs), key=lambda job: get_natural_sort_key(job.name))


def _find_label_sources(
    request: ImportRequest, parser: ShotNumberParser, movies: Collection[PathLike]
) -> dict[str | None, LabelSource]:
    if request.labels is None:
        return {}
    movie_numbers = {
        normalise_shot_name(number)
        for movie in movies
        for number in re.findall(r'\d+', '/'.join(Path(movie).parts[-2:]))
    }
    other_paths = (request.output_directory, request.shots_table, request.wall)
    # One movie and one labels file are a pair, whatever their names.
    is_single_pair = len(movies) == 1 and request.labels.is_file()
    return find_label_sources(
        request.labels,
        None if is_single_pair else parser,
        movie_numbers,
        {path.resolve() for path in other_paths if path},
        smooth_tips=not request.vertex_tips,
        options=request.label_options,
    )


def _validate_directory_name(name: str, movie: PathLike) -> str:
    if not (re.fullmatch(r'[^./\\:][^/\\:]{0,199}', name) and name.isprintable()):
        raise InputError(f'{movie}: {name!r} cannot name a directory; give another `shot_name`.')
    return name


def _choose_label_source(
    request: ImportRequest,
    shot_name: str,
    movie: PathLike,
    label_sources: dict[str | None, LabelSource],
    movie_count: int,
) -> LabelSource | None:
    if request.labels is None:
        if (path := Path(movie) / LABELS_NAME).is_file():
            return ShotFiles([path])
        if is_store(movie):
            return ShotFiles([movie]) if MAST.import_reader().holds_equilibria(movie) else None
        return ShotFiles([movie]) if is_whole_shot(Path(movie)) else None
    if shot_name in label_sources:
        return label_sources[shot_name]
    if movie_count == len(label_sources) == 1:
        ((labels_name, source),) = label_sources.items()
        # A different number means another shot, unless the user has named this one.
        if labels_name is None or request.shot_name or not shot_name.isdecimal():
            return source
    raise InputError(f'{request.labels}: has no labels of shot {shot_name}; add them.')


def _reject_duplicate_shots(jobs: list[ImportJob]) -> list[ImportJob]:
    movie_counts = Counter(job.name.casefold() for job in jobs)
    checked_jobs = []
    for job in jobs:
        movie_count = movie_counts[job.name.casefold()]
        if movie_count > 1 and not job.error_message:
            message = (
                f'{job.movie}: is one of {movie_count} movies of shot {job.name}; '
                'give those of one camera, one for each shot.'
            )
            checked_jobs.append(replace(job, error_message=message))
        else:
            checked_jobs.append(job)
    return checked_jobs


def _read_shots_table(request: ImportRequest, options: MovieOptions) -> dict[str, MovieOptions]:
    """Each shot's options: its own cells, and `options` where they are empty."""
    if (path := request.shots_table) is None:
        return {}
    table = read_shot_log(path, list(_OPTIONS_BY_COLUMN), request.label_options)
    if not any(np.isfinite(table[column]).any() for column in _OPTIONS_BY_COLUMN):
        raise InputError(
            f'{path}: gives no values; add any of the columns {", ".join(_OPTIONS_BY_COLUMN)}.'
        )
    options_by_shot: dict[str, MovieOptions] = {}
    for row, name in enumerate(map(normalise_shot_name, table['shot'])):
        overrides: dict[str, Any] = {
            option: float(table[column][row])
            for column, option in _OPTIONS_BY_COLUMN.items()
            if not math.isnan(table[column][row])
        }
        try:
            shot_options = replace(options, **overrides)
        except InputError as error:
            raise InputError(f'{path}, shot {name}: {error}') from None
        if options_by_shot.setdefault(name, shot_options) != shot_options:
            raise InputError(f'{path}: its rows for shot {name} disagree; keep one.')
    return options_by_shot
