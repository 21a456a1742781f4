"""Reading the equilibria and the wall of a source of any format."""

import importlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np

from mmpst.errors import InputError, wrap_read_errors
from mmpst.files import PathLike
from mmpst.formats.efit_names import remove_name_time
from mmpst.formats.equilibrium import Equilibrium, select_valid_equilibria
from mmpst.formats.label_options import DEFAULT_LABEL_OPTIONS, LabelOptions
from mmpst.formats.reading import check_source_exists, get_location, holds_movie
from mmpst.formats.table import is_store
from mmpst.formats.tables import (
    ARRAY_SUFFIXES,
    CSV_SUFFIXES,
    TABLE_SUFFIXES,
    TEXT_SUFFIXES,
    UNSUPPORTED_SUFFIXES,
)
from mmpst.plasma.labels import Labels

# The reader modules.
_EFIT, _IMAS, _MAST, _TABLE = 'efit', 'imas', 'mast', 'label_table'
logger = logging.getLogger(__name__)


def holds_equilibria(source: PathLike, options: LabelOptions = DEFAULT_LABEL_OPTIONS) -> bool:
    """Whether a directory scan should treat the file or store `source` as equilibria."""
    path, suffix = Path(source), Path(source).suffix.lower()
    if is_store(source) or path.is_dir():
        return is_store(source)
    if suffix in (*CSV_SUFFIXES, *UNSUPPORTED_SUFFIXES):
        return suffix in CSV_SUFFIXES
    try:
        with wrap_read_errors(source):
            reader_name = _identify_reader(source)
            if reader_name == _EFIT:
                return _import_reader(_EFIT).identify_file(path) is not None
            if reader_name == _IMAS:
                return _import_reader(_IMAS).holds_equilibria(path)
            return suffix not in TEXT_SUFFIXES and _import_reader(_TABLE).holds_equilibria(
                path, options
            )
    except InputError:
        return True  # Its error is reported when it is read.


def is_whole_shot(source: PathLike) -> bool:
    """Whether the movie `source` is of a format that also holds its equilibria, and does."""
    if Path(source).suffix.lower() not in ('.nc', '.json'):
        return is_store(source)
    return holds_movie(source) and holds_equilibria(source)


def parse_shot_number(path: Path) -> int | None:
    """The shot that a g-file or an a-file states in its name or content; None for other files."""
    return _import_reader(_EFIT).read_shot_number(path) if _is_time_slice_file(path) else None


def remove_time_from_name(path: Path) -> Path:
    """`path` without the time in a g-file's name, so that it is not taken for the shot."""
    return path.with_name(remove_name_time(path.name)) if _is_time_slice_file(path) else path


def read_equilibria(
    sources: Sequence[PathLike],
    smooth_tips: bool = True,
    s3_endpoint: str | None = None,
    options: LabelOptions = DEFAULT_LABEL_OPTIONS,
) -> Labels:
    """One shot's labels as stored: neither sorted nor checked for fill values.

    Args:
        sources: g-files, a-files and directories of them, or one source of another format.
        smooth_tips: As in `measure_shape`, where the shape is measured on an outline.
        s3_endpoint: The server of an s3:// source.
        options: What the files do not state.
    """
    for source in sources:
        check_source_exists(source)
    sources = _drop_copies_of_g_files(list(map(_resolve_imas_directory, sources)))
    whole_shots = [source for source in sources if _identify_reader(source) != _EFIT]
    if not whole_shots:
        return _import_reader(_EFIT).read_equilibria(list(map(Path, sources)), smooth_tips, options)
    source = whole_shots[0]
    if len(sources) > 1:
        other_source = sources[1] if source is sources[0] else sources[0]
        raise InputError(f"{source} and {other_source}: both hold a shot's labels; give one.")
    reader_name = _identify_reader(source)
    arguments = (
        [options] if reader_name == _TABLE else _get_store_arguments(reader_name, s3_endpoint)
    )
    with wrap_read_errors(source):
        reader = _import_reader(reader_name)
        labels = reader.read_equilibria(get_location(source), smooth_tips, *arguments)
    if options.time is None:
        return labels
    if len(labels.time_s) > 1:
        raise InputError(
            f'{source}: holds {len(labels.time_s)} equilibria, but `time` is that of one; '
            'leave it out.'
        )
    return replace(labels, time_s=np.full(len(labels.time_s), options.time))


def read_equilibria_by_shot(
    path: Path, smooth_tips: bool = True, options: LabelOptions = DEFAULT_LABEL_OPTIONS
) -> dict[str, Labels]:
    """The labels in a table of a campaign, by shot; empty for any other path."""
    if _identify_reader(path) != _TABLE:
        return {}
    with wrap_read_errors(path):
        return _import_reader(_TABLE).read_campaign(path, smooth_tips, options)


def read_flux_equilibria(
    sources: Sequence[PathLike], s3_endpoint: str | None = None
) -> list[Equilibrium]:
    """Every time slice with a valid outline, from files and directories of any shots.

    Each has a `boundary`. Its `flux` is None unless the outline is a closed surface of a stored
    flux map. Invalid outlines are logged; it is an error if no valid one remains.
    """
    locations = [location for source in sources for location in _find_equilibrium_sources(source)]
    efit_paths, equilibria = [], []
    for location in dict.fromkeys(locations):
        reader_name = _identify_reader(location)
        if reader_name == _EFIT:
            efit_paths.append(location)
            continue
        with wrap_read_errors(location):
            equilibria += _import_reader(reader_name).iterate_equilibria(
                location, *_get_store_arguments(reader_name, s3_endpoint)
            )
    if efit_paths:
        equilibria += _import_reader(_EFIT).iterate_equilibria(efit_paths)
    usable = select_valid_equilibria(equilibria)
    if not usable:
        raise InputError(
            f'{", ".join(map(str, sources[:3]))}: found no outline of a plasma; give g-files, IMAS '
            'files, FAIR-MAST shots, or a table with time_s, R_m and Z_m.'
        )
    return usable


def read_wall(source: PathLike, s3_endpoint: str | None = None) -> np.ndarray:
    """The limiter in a table, g-file, IMAS file or FAIR-MAST shot, as `clean_wall` gives it."""
    check_source_exists(source)
    reader_name, wall = _identify_reader(source), None
    if holds_equilibria(source) or reader_name != _EFIT:
        with wrap_read_errors(source):
            wall = _import_reader(reader_name).read_wall(
                get_location(source), *_get_store_arguments(reader_name, s3_endpoint)
            )
    if wall is None:
        raise InputError(
            f'{source}: holds no wall; give a table with R_m and Z_m, or a g-file, IMAS file or '
            'FAIR-MAST shot with a limiter.'
        )
    return wall


def _find_equilibrium_sources(source: PathLike) -> Iterator[Path | str]:
    check_source_exists(source)
    if is_store(source) or not Path(source).is_dir():
        yield get_location(source)
        return
    for directory, directory_names, file_names in Path(source).walk():
        for name in sorted([*directory_names, *file_names]):
            path = directory / name
            if name.startswith('.') or not holds_equilibria(path):
                continue
            if _identify_reader(path) != _TABLE or _import_reader(_TABLE).holds_outlines(path):
                yield path
        directory_names[:] = sorted(
            name for name in directory_names if not (name.startswith('.') or is_store(name))
        )


def _identify_reader(source: PathLike) -> str:
    """EFIT is the default: it searches directories, and identifies files by their content."""
    path, suffix = Path(source), Path(source).suffix.lower()
    if is_store(source):
        return _MAST
    if path.is_dir():
        return _EFIT
    if suffix == '.json':
        return _IMAS
    if suffix in ARRAY_SUFFIXES and suffix != '.mat':
        with wrap_read_errors(path):
            return _IMAS if _import_reader(_IMAS).is_imas_file(path) else _TABLE
    if suffix in TEXT_SUFFIXES:
        return _EFIT if _import_reader(_EFIT).identify_file(path) else _TABLE
    return _TABLE if suffix in TABLE_SUFFIXES else _EFIT


def _is_time_slice_file(path: Path) -> bool:
    if is_store(path) or path.suffix.lower() in ('.json', *TABLE_SUFFIXES):
        return False
    return _import_reader(_EFIT).identify_file(path) is not None


def _drop_copies_of_g_files(sources: list[PathLike]) -> list[PathLike]:
    """Codes write their results in binary formats too, beside the g-files."""
    copies = [source for source in sources if Path(source).suffix.lower() in ARRAY_SUFFIXES]
    if not copies or not any(_is_time_slice_file(Path(source)) for source in sources):
        return sources
    for source in copies:
        logger.warning("%s: is not read, since g-files or a-files hold this shot's labels.", source)
    return [source for source in sources if source not in copies]


def _resolve_imas_directory(source: PathLike) -> PathLike:
    """IMAS's HDF5 back end stores a shot as a directory."""
    path = Path(source) / 'equilibrium.h5'
    is_back_end = path.is_file() and not any(map(_is_time_slice_file, path.parent.iterdir()))
    return path if is_back_end else source


def _get_store_arguments(reader_name: str, s3_endpoint: str | None) -> list[str | None]:
    return [s3_endpoint] if reader_name == _MAST else []


def _import_reader(module_name: str) -> ModuleType:
    """A reader is imported on first use, and its libraries with it."""
    return importlib.import_module(f'{__package__}.{module_name}')
