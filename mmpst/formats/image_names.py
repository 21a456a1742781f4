"""The order of numbered image files: by value, with signs, decimals and times of day."""

import logging
import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from statistics import median_low

from mmpst.errors import InputError

_NUMBER_PATTERN = re.compile(r'(\d+(?:[.,p]\d+)?(?:e[-+]\d{1,2}(?!\d))?)', re.ASCII)
_TIME_OF_DAY_PATTERN = re.compile(r'(?<!\d)([0-2]\d)\D?([0-5]\d)\D?([0-5]\d)\D(\d{3,9})(?=\D*$)')
_TIME_UNIT_PATTERN = re.compile(r'[ _]?[mun\u00b5\u03bc]?s(ec)?(?![a-z])')
_MIN_GAP_RATIO = Decimal('1.75')
_RENUMBER_HINT = 'give the frames in a shot directory, with their times in its frames.csv'
logger = logging.getLogger(__name__)


def sort_image_paths(paths: Sequence[Path]) -> list[Path]:
    """Raises InputError unless they are one complete sequence, since times follow from indices."""
    if len(paths) == 1:
        return list(paths)
    names = [path.name.lower().replace('\N{MINUS SIGN}', '-') for path in paths]
    rows = _parse_names(paths, names)
    if not _find_counters(rows):
        rows = _parse_names(paths, [_TIME_OF_DAY_PATTERN.sub(_format_seconds, n) for n in names])
    if not (counters := _find_counters(rows)):
        raise InputError(
            f'{paths[0].parent}: no number in the names of its images increases from each to the '
            f'next, as with two cameras or channels ({rows[0][1].name}, {rows[1][1].name}, ...); '
            'keep one sequence in a directory.'
        )
    sorted_paths = [path for _, path in rows]
    for steps in counters:
        usual_step = median_low(steps)
        is_regular = 2 * sum(abs(step - usual_step) < usual_step / 4 for step in steps) > len(steps)
        # Beside a counter, a host's irregular timestamp says nothing about gaps.
        if is_regular or len(counters) == 1:
            _check_no_gap(sorted_paths, steps)
    return sorted_paths


type _Row = tuple[tuple[Decimal, ...], Path]


def _parse_names(paths: Sequence[Path], names: list[str]) -> list[_Row]:
    """The numbers in each name with its path, sorted."""
    # After the added separator, a leading hyphen is a minus sign.
    parts = [_NUMBER_PATTERN.split(f'_{name}') for name in names]
    patterns = [[text.rstrip('+-') for text in name_parts[::2]] for name_parts in parts]
    usual_pattern = sorted(patterns)[len(paths) // 2]
    for path, pattern in zip(paths, patterns, strict=True):
        if pattern != usual_pattern:
            raise InputError(f'{path}: is not named like the other frames; move it elsewhere.')
    columns = list(zip(*parts, strict=True))
    fields = [
        _parse_field(paths[0], columns[index - 1], columns[index], columns[index + 1][0])
        for index in range(1, len(columns), 2)
    ]
    return sorted((tuple(field[i] for field in fields), path) for i, path in enumerate(paths))


def _parse_field(
    example: Path, prefixes: Sequence[str], texts: Sequence[str], suffix: str
) -> list[Decimal]:
    """The value of one number in every name. `prefixes` and `suffix` are the text around it."""
    values = _parse_magnitudes(texts)
    if len(set(prefixes)) > 1:
        separator_length = min(map(len, prefixes))
        if len(set(map(len, prefixes))) == 1:  # Every number has a sign.
            separator_length -= 1
        return [
            -value if prefix[separator_length:] == '-' else value
            for prefix, value in zip(prefixes, values, strict=True)
        ]
    prefix = prefixes[0]
    if not prefix.endswith('-') or len(set(values)) == 1 or 0 in values:
        return values
    if re.search(r'[\W_]-$', prefix):
        return [-value for value in values]
    if _TIME_UNIT_PATTERN.match(suffix) or any(value % 1 for value in values):
        raise InputError(
            f"{example}: '-' may be a minus sign or a separator, which reverses the order; "
            "write '_-' for a sign and '_' for a separator."
        )
    if min(values) > 1:
        logger.warning(
            "%s: '-' is read as a separator; if it is a minus sign, write '_-' instead.", example
        )
    return values


def _parse_magnitudes(texts: Sequence[str]) -> list[Decimal]:
    texts = [re.sub('[,p]', '.', text) for text in texts]
    wholes, _, fractions = zip(*(text.partition('.') for text in texts), strict=True)
    # In 30421.9 and 30421.10, the dot separates a counter from a constant.
    if len(set(wholes)) == 1 and all(map(str.isdecimal, fractions)):
        counts = sorted(map(int, fractions))
        if counts == list(range(counts[0], counts[0] + len(counts))):
            return list(map(Decimal, fractions))
    return list(map(Decimal, texts))


def _format_seconds(time_of_day: re.Match[str]) -> str:
    hours, minutes, seconds = map(int, time_of_day.groups()[:3])
    return f'{3600 * hours + 60 * minutes + seconds}.{time_of_day[4]}'


def _find_counters(rows: list[_Row]) -> list[list[Decimal]]:
    """The steps of each field that increases from every name to the next."""
    fields = zip(*(numbers for numbers, _ in rows), strict=True)
    steps_by_field = ([after - before for before, after in pairwise(field)] for field in fields)
    return [steps for steps in steps_by_field if min(steps) > 0]


def _check_no_gap(paths: list[Path], steps: list[Decimal]) -> None:
    min_gap = _MIN_GAP_RATIO * min(steps)
    for path, step in zip(paths, steps, strict=False):
        if step >= min_gap:
            raise InputError(f'{path}: the next image is missing; restore it, or {_RENUMBER_HINT}.')
