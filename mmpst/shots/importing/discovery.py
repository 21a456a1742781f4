"""Finding movies and equilibria below the paths that the user names."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

from mmpst.errors import InputError
from mmpst.files import PathLike, list_visible_children
from mmpst.formats import (
    LabelOptions,
    get_archive_shot_url,
    holds_equilibria,
    holds_movie,
    is_image,
    is_image_sequence,
    is_remote,
    is_store,
    parse_shot_number,
    read_equilibria_by_shot,
    remove_time_from_name,
)
from mmpst.plasma.labels import Labels
from mmpst.shots.data_directory import WALL_NAME
from mmpst.shots.folder import TIMES_NAME, is_shot_directory
from mmpst.shots.importing.shot_names import ShotNumberParser, normalise_shot_name
from mmpst.shots.importing.sources import CampaignRows, LabelSource, ShotFiles

_MAX_DEPTH = 8


def find_movies(
    source: PathLike, selected_names: Collection[str], output_directory: Path
) -> Iterator[PathLike]:
    if not is_remote(source):
        _check_exists(Path(source))
        yield from _scan_for_movies(Path(source), output_directory.resolve(), _MAX_DEPTH)
    elif is_store(source):
        yield str(source).rstrip('/')
    elif selected_names:
        yield from (get_archive_shot_url(str(source), name) for name in selected_names)
    else:
        raise InputError(f'{source}: is a whole archive; choose shots with `select`.')


def _check_exists(path: Path) -> None:
    if not path.exists():
        raise InputError(f'{path}: no such file or directory; check the path.')


def _scan_for_movies(path: Path, output_directory: Path, depth: int) -> Iterator[Path]:
    if path.is_file() or is_store(path) or is_shot_directory(path):
        yield path
        return
    children = list_visible_children(path)
    if is_image_sequence(path):
        yield path
        children = [child for child in children if not is_image(child)]
    for child in children:
        if child.is_dir() and child.resolve() != output_directory and depth:
            yield from _scan_for_movies(child, output_directory, depth - 1)
        elif child.is_file() and holds_movie(child):
            yield child


def find_label_sources(
    root: Path,
    parser: ShotNumberParser | None,
    known_names: Collection[str],
    ignored_paths: Collection[Path],
    smooth_tips: bool,
    options: LabelOptions,
) -> dict[str | None, LabelSource]:
    """By shot name, with None for files that name no shot.

    Args:
        parser: Without it, only the file names that a format prescribes identify a shot.
        ignored_paths: Resolved files and directories.
    """
    _check_exists(root)
    if campaign := _read_campaign_table(root, smooth_tips, options):
        return campaign
    is_scanned = root.is_dir() and not is_store(root)
    paths_by_shot: dict[str | None, list[PathLike]] = defaultdict(list)
    paths = _scan_for_equilibria(root, ignored_paths, _MAX_DEPTH, options) if is_scanned else [root]
    for path in paths:
        if (number := parse_shot_number(path)) is not None:
            paths_by_shot[str(number)].append(path)
        else:
            untimed_path = remove_time_from_name(path)
            name = parser.parse_path(untimed_path, root, known_names) if parser else None
            paths_by_shot[name].append(path)
    if not paths_by_shot:
        raise InputError(
            f'{root}: holds no g-files, IMAS files or tables of labels; check `labels`.'
        )
    return {name: ShotFiles(paths, options) for name, paths in paths_by_shot.items()}


def _read_campaign_table(
    path: Path, smooth_tips: bool, options: LabelOptions
) -> dict[str | None, LabelSource]:
    """Empty unless `path` is a table with a `shot` column."""
    rows_by_shot = read_equilibria_by_shot(path, smooth_tips, options)
    if rows_by_shot.keys() <= {''}:
        return {}
    if '' in rows_by_shot:
        raise InputError(f'{path}: some rows name no shot; fill in the shot column on every row.')
    tables_by_name = defaultdict(list)
    for text, rows in rows_by_shot.items():
        tables_by_name[normalise_shot_name(text)].append(rows)
    return {
        name: CampaignRows(path, name, _concatenate_rows(tables))
        for name, tables in tables_by_name.items()
    }


def _concatenate_rows(tables: list[Labels]) -> Labels:
    """One file may write a shot both as 30421 and as 30421.0."""
    boundaries = None
    if any(table.boundaries for table in tables):
        boundaries = tuple(
            boundary
            for table in tables
            for boundary in table.boundaries or [None] * len(table.time_s)
        )
    return Labels(
        np.concatenate([table.time_s for table in tables]),
        np.concatenate([table.shape for table in tables]),
        np.concatenate([table.ip_a for table in tables]),
        {key: np.concatenate([table.extra[key] for table in tables]) for key in tables[0].extra},
        boundaries,
    )


def _scan_for_equilibria(
    directory: Path, ignored_paths: Collection[Path], depth: int, options: LabelOptions
) -> Iterator[Path]:
    for child in list_visible_children(directory) if depth else ():
        if child.name in (TIMES_NAME, WALL_NAME) or child.resolve() in ignored_paths:
            continue
        if child.is_dir() and not is_store(child):
            yield from _scan_for_equilibria(child, ignored_paths, depth - 1, options)
        elif holds_equilibria(child, options):
            yield child
