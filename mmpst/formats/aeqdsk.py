"""A-EQDSK files, or a-files: EFIT's scalars for one or more times.

Only the leading blocks are read, which all versions share. eqmdsk needs the later ones, and reads
only the first time.
"""

import re
from dataclasses import dataclass
from itertools import islice

import numpy as np

from mmpst.formats.fortran import parse_numbers

# *time jflag lflag limloc mco2v mco2r. Time is F7.2 in old versions, so 10 s overflows as stars.
_RECORD_PATTERN = re.compile(
    rb'^ ?\* *(?P<time>[-+]?[\d.]+(?:[eE][-+]?\d+)?|\*+) +(?P<jflag>-?\d+) +(?P<lflag>-?\d+) *'
    rb'(?P<limloc>[A-Za-z]*) +(?P<mco2v>\d+) +(?P<mco2r>\d+).*\n',
    re.MULTILINE,
)
_SHOT_LINE_PATTERN = re.compile(rb'[^\n]*\n *(?P<shot>\d+) +(?P<time_count>\d+) *\r?\n')
_END_OF_NUMBERS_PATTERN = re.compile(rb'^(?![ \t]*(?:[-+]?\d*\.\d|[-+]?nan|\*{3}))', re.I | re.M)
_MAX_TIMES, _MAX_LEADING_BYTES = 20_000, 4096
_CURRENT_INDEX, _SHAPE_SLICE = 4, slice(5, 11)
# The X-points are this many numbers after the start, plus two for each interferometer chord.
_X_POINT_OFFSET = 44


@dataclass(frozen=True)
class AFileRecord:
    """One time of an a-file. Lengths are in centimetres.

    Attributes:
        shape: rcntr, zcntr, aminor, elong, utri and ltri.
        x_points: (n, 2), active or not.
    """

    shot: int
    time_ms: float
    has_failed: bool
    error_flag: int
    is_vacuum: bool
    ip_a: float
    shape: np.ndarray
    x_points: np.ndarray


def is_a_file(head: bytes) -> bool:
    return bool(_SHOT_LINE_PATTERN.match(head) and _RECORD_PATTERN.search(head))


def parse_a_file(data: bytes) -> list[AFileRecord]:
    """Raises ValueError for a damaged file."""
    header = _SHOT_LINE_PATTERN.match(data)
    matches = list(islice(_RECORD_PATTERN.finditer(data), _MAX_TIMES + 1))
    if len(matches) > _MAX_TIMES:
        raise ValueError(f'it has over {_MAX_TIMES} times')
    if header is None or not matches:
        raise ValueError('it lacks the line of the shot, or that of the time and flags')
    if len(matches) < int(header['time_count']):
        raise ValueError(f'it declares {int(header["time_count"])} times, but has {len(matches)}')
    ends = [match.start() for match in matches[1:]] + [len(data)]
    blocks = [
        _get_leading_numbers(data[m.end() : end]) for m, end in zip(matches, ends, strict=True)
    ]
    times_ms = np.concatenate([parse_numbers(match['time'][:16]) for match in matches])
    # The header lists the times with more digits, unless several files were concatenated.
    listed_ms = _get_leading_numbers(data[header.end() : matches[0].start()])
    if len(listed_ms) == len(matches):
        times_ms = np.where(np.abs(listed_ms - times_ms) > 1, times_ms, listed_ms)
    if np.isnan(times_ms).any():
        raise ValueError('a time is not a number')
    return [
        _build_record(int(header['shot']), *fields)
        for fields in zip(times_ms.tolist(), matches, blocks, strict=True)
    ]


def _get_leading_numbers(data: bytes) -> np.ndarray:
    if len(data) > _MAX_LEADING_BYTES:
        data = data[:_MAX_LEADING_BYTES].rpartition(b'\n')[0]
    end = _END_OF_NUMBERS_PATTERN.search(data)
    return parse_numbers(data[: end.start() if end else None])


def _build_record(
    shot: int, time_ms: float, flags: re.Match[bytes], numbers: np.ndarray
) -> AFileRecord:
    start = _X_POINT_OFFSET + 2 * (int(flags['mco2v']) + int(flags['mco2r']))
    if len(numbers) < start + 4:
        raise ValueError(f'it is truncated at {time_ms:g} ms, before rseps and zseps')
    shape = numbers[_SHAPE_SLICE]
    return AFileRecord(
        shot,
        time_ms,
        has_failed=int(flags['jflag']) == 0 or int(flags['lflag']) > 0,
        error_flag=int(flags['lflag']),
        is_vacuum=flags['limloc'] == b'VAC' or not shape[2] > 0,
        ip_a=float(numbers[_CURRENT_INDEX]),
        shape=shape,
        x_points=numbers[start : start + 4].reshape(2, 2),
    )
