"""G-EQDSK files, or g-files, of any equilibrium code.

freeqdsk needs 17 ms for a 65x65 grid, and eqmdsk fails on the trailers of NSTX-U. Both read only
EFIT's column widths.
"""

import io
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from mmpst.formats.fortran import parse_numbers
from mmpst.plasma.flux import FluxMap
from mmpst.plasma.outline import MAX_OUTLINE_POINTS

_SCALAR_COUNT, _PROFILE_COUNT, _FIELDS_PER_LINE = 20, 5, 5
_MAX_HEADER_LENGTH, _MAX_FIELD_WIDTH = 500, 40
_MAX_COUNT_LINE_CANDIDATES = 100
# The sizes have four columns each, so one of four digits touches its neighbour.
_GRID_SIZE_PATTERNS = (
    re.compile(r'(?<![\d.])(\d{1,4})[\s,]+(\d{1,4})$'),
    re.compile(r'(?=.{8}$) *(\d{1,4}) *(?=.{4}$) *(\d{1,4})$'),
    re.compile(r'(?<![\d.])(\d{1,4})[\s,]+(\d{1,4})[\s,]+(?:[-+.\deE]+|[^\d\s,].*)$'),
)
# nbbbs and limitr. They touch if the second has five digits.
_COUNT_LINE_PATTERN = re.compile(
    rb'\n[ \t]*+(?!.\.)(\d{1,6}?)(?:[ \t,]++(\d{1,6})|(\d{5}))[ \t,]*+\r?$', re.MULTILINE
)


@dataclass(frozen=True)
class GFile:
    """Lengths are in metres. `outline` and `limiter` are (n, 2), as stored."""

    comment: str
    """The free text of the first line."""
    ip_a: float
    flux: FluxMap
    outline: np.ndarray
    limiter: np.ndarray


def is_g_file(head: bytes) -> bool:
    """Whether `head` starts with a grid size, and then with a grid's positive width and height."""
    header, *lines = head.split(b'\n', 5)[:5]
    if len(lines) < 4 or len(header) > _MAX_HEADER_LENGTH or not _find_grid_sizes(head):
        return False
    try:
        first_line, *_ = numbers = list(map(parse_numbers, lines))
    except ValueError:
        return False
    return min(map(len, numbers)) > 2 and b'.' in lines[0] and bool((first_line[:2] > 0).all())


def parse_comment(data: bytes) -> str:
    """The first line, less the grid size and the unused integer before it."""
    sizes = _find_grid_sizes(data)
    return re.sub(r'(?:^|\s)-?\d+[\s,]*$', '', _get_header(data)[: sizes[0][2] if sizes else None])


def parse_g_file(data: bytes) -> GFile:
    """Raises ValueError for a damaged file. Whatever follows the limiter is ignored."""
    numbers, counts, (r_count, z_count, psi_start) = _parse_up_to_counts(data)
    outline_count, limiter_count = int(counts[1]), int(counts[2] or counts[3])
    if max(outline_count, limiter_count) > MAX_OUTLINE_POINTS:
        raise ValueError(f'its boundary or limiter has over {MAX_OUTLINE_POINTS} points')
    end = counts.end() + _estimate_max_bytes(2 * (outline_count + limiter_count))
    lines = filter(bytes.strip, io.BytesIO(data[counts.end() : end]))
    outline, rest = _read_points(lines, outline_count, np.empty(0), 'the boundary')
    # The limiter may start on the boundary's last line, which may also be padded with zeros.
    rest = rest if rest.any() else rest[:0]
    limiter, _ = _read_points(lines, limiter_count, rest, 'the limiter')
    width, height, _, r_min, z_centre = numbers[:5]
    flux = FluxMap(
        r_min + width * np.linspace(0, 1, r_count),
        z_centre + height * np.linspace(-0.5, 0.5, z_count),
        numbers[psi_start:][: r_count * z_count].reshape(z_count, r_count).T,
    )
    return GFile(parse_comment(data), float(numbers[10]), flux, outline, limiter)


def _estimate_max_bytes(number_count: int) -> int:
    """Bounds the work by what the file declares."""
    return _MAX_FIELD_WIDTH * number_count + 2 * _MAX_HEADER_LENGTH


def _get_header(data: bytes) -> str:
    """Latin-1 decodes any byte of the free text."""
    line = data[:_MAX_HEADER_LENGTH].partition(b'\n')[0]
    return line.replace(b'\0', b' ').decode('latin-1').rstrip()


def _find_grid_sizes(data: bytes) -> list[tuple[int, int, int]]:
    """Each reading of the first line, most likely first: nw, nh, and their position in it."""
    header = _get_header(data)
    matches = (pattern.search(header) for pattern in _GRID_SIZE_PATTERNS)
    return [(int(match[1]), int(match[2]), match.start(1)) for match in matches if match]


def _parse_up_to_counts(data: bytes) -> tuple[np.ndarray, re.Match[bytes], tuple[int, int, int]]:
    """The numbers before the line of point counts, that line, and nw, nh and the index of psirz.

    How many numbers there are shows which reading of the first line is right.
    """
    layouts: dict[int, tuple[int, int, int]] = {}
    for r_count, z_count, _ in _find_grid_sizes(data):
        for multiple in (1, _FIELDS_PER_LINE):  # Some codes fill each block's last line.
            profile_size, psi_size = (
                multiple * math.ceil(size / multiple) for size in (r_count, r_count * z_count)
            )
            total = _SCALAR_COUNT + _PROFILE_COUNT * profile_size + psi_size
            layouts.setdefault(total, (r_count, z_count, total - psi_size - profile_size))
    if not layouts:
        raise ValueError('its first line does not end with the size of the grid')
    blocks, start, found_counts = [], max(data.find(b'\n'), 0), []
    # In free format, a line of two whole numbers looks like the counts too.
    matches = _COUNT_LINE_PATTERN.finditer(data, start, _estimate_max_bytes(max(layouts)))
    for match in islice(matches, _MAX_COUNT_LINE_CANDIDATES):
        blocks.append(parse_numbers(data[start : match.start()]))
        start = match.start()
        found_counts.append(sum(map(len, blocks)))
        if found_counts[-1] in layouts:
            return np.concatenate(blocks), match, layouts[found_counts[-1]]
        if found_counts[-1] > max(layouts):
            break
    if not found_counts:
        raise ValueError('nbbbs and limitr do not follow its grid')
    expected_count, (r_count, z_count, _) = next(iter(layouts.items()))
    found_count = min(found_counts, key=lambda count: abs(count - expected_count))
    raise ValueError(
        f'it has {found_count} numbers before nbbbs, but its {r_count}x{z_count} grid '
        f'needs {expected_count}'
    )


def _read_points(
    lines: Iterator[bytes], point_count: int, leading: np.ndarray, block_name: str
) -> tuple[np.ndarray, np.ndarray]:
    """(point_count, 2) from `leading` and then `lines`, and the rest of their last line."""
    blocks, missing_count = [leading], 2 * point_count - len(leading)
    while missing_count > 0:
        if not (line := next(lines, b'')):
            raise ValueError(f'it is truncated in {block_name}')
        blocks.append(parse_numbers(line))
        missing_count -= len(blocks[-1])
    numbers = np.concatenate(blocks)
    return numbers[: 2 * point_count].reshape(-1, 2), numbers[2 * point_count :]
