"""Shot directories from a lab's movies, equilibria and shot log."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.formats import LabelOptions
from mmpst.formats.label_options import DEFAULT_LABEL_OPTIONS
from mmpst.shots.importing import run
from mmpst.shots.importing.plan import ImportRequest
from mmpst.shots.importing.run import ImportState
from mmpst.shots.recording import MovieOptions

logger = logging.getLogger(__name__)


def import_shots(
    sources: PathLike | Sequence[PathLike],
    output_directory: PathLike,
    *,
    labels: PathLike | None = None,
    wall: PathLike | None = None,
    shots_table: PathLike | None = None,
    shot_pattern: str | None = None,
    select: str | None = None,
    overwrite: bool = False,
    columns: Mapping[str, str] | None = None,
    table: str | None = None,
    encoding: str = DEFAULT_LABEL_OPTIONS.encoding,
    time_unit: str | None = None,
    **movie_options: Any,
) -> list[Path]:
    """Makes a shot directory in `output_directory` for each movie, as `mmpst import` does.

    With twelve shots or more it starts processes, so call it under `if __name__ == '__main__':`.

    Args:
        sources: Movies, or directories of them.
        labels: g-files, IMAS files or tables: a file or a directory.
        wall: The limiter; by default, that of the labels.
        shots_table: A shot log with `shot` and any of start_s, fps, exposure_ms and time_offset_s.
        shot_pattern: A regular expression whose first group is the shot in a file's name.
        select: Shots, as in '30420-30425,30471'.
        overwrite: Replaces shots that were imported from other files or with other options.
        columns: A table's names and units, as in {'R_cm': 'rsurf', 'time_ms': 't'}.
        table: The sheet or group of the labels, where a file has several.
        encoding: That of CSV files.
        time_unit: The unit of times that state none, as in 'ms' or '10us'.
        **movie_options: The keyword arguments of `open_shot`.

    Returns:
        The directory of each shot that is imported or up to date. A skipped shot is logged.

    Raises:
        InputError: If no shot could be imported.
    """
    request = ImportRequest(
        [sources] if isinstance(sources, str | os.PathLike) else sources,
        Path(output_directory),
        labels=_to_optional_path(labels),
        wall=_to_optional_path(wall),
        shots_table=_to_optional_path(shots_table),
        shot_pattern=shot_pattern,
        select=select,
        overwrite=overwrite,
        label_options=LabelOptions(None, time_unit, columns or {}, table, encoding),
    )
    directories, causes = [], []
    for result in run.import_shots(request, MovieOptions(**movie_options)):
        if result.state in (ImportState.IMPORTED, ImportState.UP_TO_DATE):
            directories.append(request.output_directory / result.name)
        else:
            logger.warning('%s: %s: %s', result.name, result.state, result.detail)
            causes.append(result.detail)
    if not directories:
        cause = causes[0] if causes else 'no movie is of a selected shot; check `select`.'
        raise InputError(f'nothing was imported: {cause}')
    return directories


def _to_optional_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path)
