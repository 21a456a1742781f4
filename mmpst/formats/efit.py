"""The labels in g-files and a-files, of EFIT or any other code, under any name."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from mmpst.errors import InputError, summarize_exception
from mmpst.files import read_bytes
from mmpst.formats.aeqdsk import is_a_file, parse_a_file
from mmpst.formats.efit_names import (
    EFIT_NAME_PATTERN,
    parse_name_shot,
    parse_shot,
    resolve_a_file_time_s,
    resolve_time_s,
)
from mmpst.formats.equilibrium import (
    OUTLINE_TOLERANCE,
    Equilibrium,
    build_equilibrium,
    build_wall,
    collect_labels,
    find_disagreement,
    read_optional_wall,
)
from mmpst.formats.geqdsk import GFile, is_g_file, parse_comment, parse_g_file
from mmpst.formats.label_options import DEFAULT_LABEL_OPTIONS, LabelOptions
from mmpst.plasma.labels import Labels
from mmpst.plasma.targets import SHAPE_TARGETS

_HEAD_BYTES, _MAX_FILE_BYTES = 8192, 2**26
_LETTERS_BY_SUFFIX = {'.geqdsk': 'g', '.eqdsk': 'g', '.gfile': 'g', '.aeqdsk': 'a'}
# Two files of one type and time that agree within this hold the same fit, up to rounding.
_SAME_FIT_TOLERANCE = np.array([0.002, 0.002, 0.002, 0.005, 0.005, 0.005])
_NAME_RESOLUTION_S = 0.999e-3
_VACUUM_REJECTION = 'a vacuum run, with no plasma'
logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Fit:
    """One time of one file. `rejection` says why it is not a label, if it is not."""

    path: Path
    is_a_file: bool
    shot: int | None
    equilibrium: Equilibrium
    rejection: str = ''
    x_points: np.ndarray | None = None


def identify_file(path: Path) -> str | None:
    """'g' or 'a', by content. A damaged file is identified by its name, so that it is reported."""
    head = _read_head(path)
    if is_a_file(head):
        return 'a'
    if is_g_file(head):
        return 'g'
    match = EFIT_NAME_PATTERN.fullmatch(path.name)
    if match and not match['rest']:
        return match['letter'].lower()
    return _LETTERS_BY_SUFFIX.get(path.suffix.lower())


def read_shot_number(path: Path) -> int | None:
    """From the start of the file alone. A contradiction is reported when the file is read."""
    head = _read_head(path)
    with suppress(InputError):
        if is_a_file(head):
            return int(head.split(b'\n', 2)[1].split()[0]) or parse_name_shot(path)
        return parse_shot(path, parse_comment(head))
    return parse_name_shot(path)


def read_equilibria(sources: list[Path], smooth_tips: bool, options: LabelOptions) -> Labels:
    """One shot's labels from g-files, a-files and directories of them."""
    fits = _read_fits(sources, smooth_tips, options, is_labels=True)
    first = next((fit for fit in fits if fit.shot is not None), fits[0])
    for fit in fits:
        if fit.shot not in (None, first.shot):
            raise InputError(
                f'{fit.path}: is of shot {fit.shot}, but {first.path} is of shot '
                f'{first.shot}; give the files of one shot.'
            )
    groups = list(_group_usable_fits(replace(fit, shot=first.shot) for fit in fits))
    if not groups:
        raise InputError(
            f'{sources[0]}: holds only failed fits, vacuum runs and files with no boundary; '
            'give fits of a plasma.'
        )
    g_paths = [fit.path for group in groups for fit in group if not fit.is_a_file]
    wall = read_optional_wall(g_paths[0], lambda: read_wall(g_paths[0])) if g_paths else None
    return collect_labels(map(_merge_fits, groups), wall)


def iterate_equilibria(sources: list[Path]) -> Iterator[Equilibrium]:
    """The usable g-files of any shots and runs. An unknown time is NaN."""
    fits = _read_fits(sources, True, DEFAULT_LABEL_OPTIONS, is_labels=False)
    for group in _group_usable_fits(fits):
        yield from (fit.equilibrium for fit in group if not fit.is_a_file)


def read_wall(path: Path) -> np.ndarray | None:
    return build_wall(read_g_file(path).limiter, path) if identify_file(path) == 'g' else None


def read_g_file(path: Path) -> GFile:
    return _parse_file(path, parse_g_file)


def _read_head(path: Path) -> bytes:
    if not path.is_file():
        return b''
    with path.open('rb') as file:
        return _normalise_newlines(file.read(_HEAD_BYTES))


def _normalise_newlines(data: bytes) -> bytes:
    return data if b'\n' in data else data.replace(b'\r', b'\n')


def _parse_file[T](path: Path, parse: Callable[[bytes], T]) -> T:
    data = _normalise_newlines(read_bytes(path, _MAX_FILE_BYTES))
    try:
        return parse(data)
    except ValueError as error:
        raise InputError(
            f'{path}: is not a valid EFIT file ({summarize_exception(error)}); '
            'copy it again or leave it out.'
        ) from None


def _get_a_file_path(path: Path) -> Path:
    """The usual name of the a-file that belongs to the g-file `path`."""
    if match := EFIT_NAME_PATTERN.fullmatch(path.name):
        start, end = match.span('letter')
        letter = 'A' if match['letter'].isupper() else 'a'
        path = path.with_name(path.name[:start] + letter + path.name[end:])
    return path.with_suffix('.aeqdsk') if path.suffix == '.geqdsk' else path


def _find_files(sources: list[Path]) -> dict[Path, str]:
    """The result of `identify_file` for each distinct file."""
    files_by_target: dict[Path, tuple[Path, str]] = {}
    for source in sources:
        paths = [source]
        if source.is_dir():
            paths = sorted(path for path in source.rglob('[!.]*') if path.is_file())
        letters = {path: letter for path in paths if (letter := identify_file(path))}
        if not letters:
            raise InputError(
                f'{source}: found no g-file or a-file; unpack compressed files, and name an IMAS '
                'file or a table itself, with its usual suffix.'
            )
        # Only the a-file shows that a fit failed, so it is read even if it was not named.
        for a_path in set(map(_get_a_file_path, letters)) - letters.keys():
            if a_path.is_file() and identify_file(a_path) == 'a':
                letters[a_path] = 'a'
        files_by_target |= {path.resolve(): (path, letter) for path, letter in letters.items()}
    return dict(sorted(files_by_target.values()))


def _read_fits(
    sources: list[Path], smooth_tips: bool, options: LabelOptions, is_labels: bool
) -> list[_Fit]:
    """Labels need a time and a shot, whereas a simulation needs the flux maps."""
    letters = _find_files(sources)
    a_fits = [
        fit for path in letters if letters[path] == 'a' for fit in _read_a_fits(path, options)
    ]
    g_paths = [path for path in letters if letters[path] == 'g']
    if options.time is not None and max(len(a_fits), len(g_paths)) > 1:
        raise InputError(
            f'{sources[0]}: holds {max(len(a_fits), len(g_paths))} equilibria, but `time` is that '
            'of one; put the times into the file names, as in 30421_250ms.geqdsk.'
        )
    a_fits_by_path = defaultdict(list)
    for fit in a_fits:
        a_fits_by_path[fit.path].append(fit)
    g_fits = []
    for path in g_paths:
        partners = a_fits_by_path[_get_a_file_path(path)]
        partner = partners[0] if len(partners) == 1 else None
        g_fits.append(_read_g_fit(path, partner, smooth_tips, options, is_labels))
    return a_fits + g_fits


def _read_a_fits(path: Path, options: LabelOptions) -> Iterator[_Fit]:
    for record in _parse_file(path, parse_a_file):
        rejection = _VACUUM_REJECTION if record.is_vacuum else ''
        if record.has_failed:
            rejection = f'EFIT flagged the fit as failed (lflag {record.error_flag})'
        time_s = resolve_a_file_time_s(path, record.time_ms, options.time_unit_s)
        equilibrium = build_equilibrium(
            path,
            time_s if options.time is None else options.time,
            scalars=record.shape / SHAPE_TARGETS.display_scale,
            ip_a=record.ip_a,
        )
        yield _Fit(path, True, record.shot or None, equilibrium, rejection, record.x_points / 100)


def _read_g_fit(
    path: Path, a_fit: _Fit | None, smooth_tips: bool, options: LabelOptions, is_labels: bool
) -> _Fit:
    file = read_g_file(path)
    shot, time_s = None, math.nan
    with suppress(*() if is_labels else (InputError,)):
        shot = parse_shot(path, file.comment)
        time_s = _get_g_file_time_s(path, file.comment, a_fit, options)
    equilibrium = build_equilibrium(
        path,
        time_s,
        smooth_tips=smooth_tips,
        ip_a=file.ip_a,
        outline=file.outline,
        flux=file.flux,
        x_points=a_fit.x_points if a_fit else None,
    )
    rejection = ''
    if not (equilibrium.boundary or equilibrium.problem):
        rejection = 'it lists no boundary, as in a vacuum run'
    if is_labels:
        equilibrium = replace(equilibrium, flux=None)
    return _Fit(path, False, shot or (a_fit.shot if a_fit else None), equilibrium, rejection)


def _get_g_file_time_s(
    path: Path, comment: str, a_fit: _Fit | None, options: LabelOptions
) -> float:
    """The a-file's time has more digits, and must be the same for the two to be merged."""
    if options.time is not None:
        return options.time
    a_time_s = a_fit.equilibrium.time_s if a_fit else math.nan
    if a_fit and not EFIT_NAME_PATTERN.fullmatch(path.name):
        return a_time_s
    time_s = resolve_time_s(path, comment, options.time_unit_s)
    return a_time_s if abs(a_time_s - time_s) < _NAME_RESOLUTION_S else time_s


def _group_usable_fits(fits: Iterable[_Fit]) -> Iterator[list[_Fit]]:
    """For each shot and time in order, the fits that are labels, if there are any."""
    groups = defaultdict(list)
    for fit in fits:
        groups[fit.shot or 0, np.nan_to_num(fit.equilibrium.time_s, nan=math.inf)].append(fit)
    for key in sorted(groups):
        a_fits = [fit for fit in groups[key] if fit.is_a_file]
        has_failure = any(fit.rejection for fit in a_fits)
        valid_directories = {fit.path.parent for fit in a_fits if not fit.rejection}
        usable = []
        for fit in groups[key]:
            # A g-file shares an a-file's failure, unless a valid a-file lies beside it.
            if not fit.is_a_file and has_failure and fit.path.parent not in valid_directories:
                continue
            if fit.rejection:
                logger.info('%s: left out: %s.', fit.path, fit.rejection)
            else:
                usable.append(fit)
        if usable:
            yield usable


def _merge_fits(fits: list[_Fit]) -> Equilibrium:
    """The scalars of one time's a-file, with the boundary of its g-file."""
    firsts = {fit.is_a_file: fit for fit in reversed(fits)}
    for first, second in product(firsts.values(), fits):
        shapes = first.equilibrium.shape, second.equilibrium.shape
        is_same_type = first.is_a_file == second.is_a_file
        index = find_disagreement(
            *shapes, _SAME_FIT_TOLERANCE if is_same_type else OUTLINE_TOLERANCE
        )
        if index is not None:
            raise InputError(
                f'{first.path} and {second.path}: two fits at {first.equilibrium.time_s:g} s '
                f'disagree ({SHAPE_TARGETS.columns[index]} is {shapes[0][index]:.3f} and '
                f'{shapes[1][index]:.3f}); give the files of one run.'
            )
    if len(firsts) == 1:
        return fits[0].equilibrium
    from_a_file, from_g_file = firsts[True].equilibrium, firsts[False].equilibrium
    return replace(from_g_file, shape=from_a_file.shape, ip_a=from_a_file.ip_a)
