"""Numeric CSV tables, as spreadsheets and scripts save them."""

import csv
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from mmpst.atomic import atomic_file
from mmpst.errors import InputError
from mmpst.files import PathLike, read_text
from mmpst.formats.cell_table import MAX_HEADER_LINE, CellTable, HeaderMatch, Rows, find_header
from mmpst.formats.columns import check_table_size
from mmpst.formats.label_options import DEFAULT_LABEL_OPTIONS, LabelOptions

MAX_LINE_LENGTH = 100_000
_DELIMITERS = ',;\t|'
_WHITESPACE = ' '
_WHITESPACE_CELL_PATTERN = re.compile(r'"([^"]*)"|(\S+)')
# A unit in brackets belongs to the title before it.
_WHITESPACE_TITLE_PATTERN = re.compile(r'"([^"]*)"|([^\s\[(]++\s*+[\[(][^\])]{0,40}[\])]|\S+)')


def open_csv_table(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    options: LabelOptions = DEFAULT_LABEL_OPTIONS,
) -> CellTable:
    """The table under the line, and with the delimiter, that best names these columns."""
    hint = 'save it as UTF-8 (in Excel, "CSV UTF-8")'
    if options.is_from_user:
        hint += ', or pass its `encoding`, such as cp1252, gbk or utf-16'
    text = read_text(path, options.encoding, hint)
    lines = list(islice(_iterate_lines(path, text), MAX_HEADER_LINE))
    head = ''.join(lines)
    delimiters = sorted(filter(head.count, _DELIMITERS), key=head.count, reverse=True) or [',']

    def find_header_with(delimiter: str) -> tuple[HeaderMatch, str]:
        rows = (_split_header_line(line, delimiter) for line in lines)
        return find_header(path, rows, required, optional, options), delimiter

    match, delimiter = max(map(find_header_with, delimiters), key=lambda pair: pair[0].score)
    if match.score[0] < len(required):
        spaced_match, _ = find_header_with(_WHITESPACE)
        # A title such as 'Time of flight' must not pass for three columns.
        if spaced_match.score[0] > max(match.score[0], 1):
            match, delimiter = spaced_match, _WHITESPACE
    check_table_size(path, text.count('\n'), len(match.header.titles))
    # Semicolons imply decimal commas, and other delimiters imply decimal points.
    open_rows = partial(_iterate_rows, path, text, delimiter, match)
    return CellTable(match, open_rows, ',' if delimiter == ';' else '.')


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), texts: Sequence[str] = ()
) -> dict[str, np.ndarray]:
    """The named columns, as float64 in the unit that ends each name, or as strings for `texts`.

    Empty cells and absent columns are NaN, or ''.
    """
    table = open_csv_table(path, required, [*optional, *texts])
    table.header.check_columns(required)
    names = [name for name in (*required, *optional) if name not in texts]
    return table.read_columns(names, texts)[0]


def write_table(path: PathLike, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Writes `rows` one at a time. NaN becomes an empty cell."""
    with atomic_file(path) as temporary, temporary.open('w', newline='', encoding='utf-8') as file:
        writer = csv.writer(file, lineterminator='\n')
        writer.writerow(header)
        writer.writerows(['' if _is_nan(cell) else cell for cell in row] for row in rows)


def _is_nan(cell: object) -> bool:
    return isinstance(cell, (float, np.floating)) and math.isnan(cell)


def _iterate_lines(path: Path, text: str) -> Iterator[str]:
    """io.StringIO would copy `text`, at four bytes a character."""
    start = 0
    while start < len(text):
        end = text.find('\n', start, start + MAX_LINE_LENGTH) + 1 or len(text)
        if end - start > MAX_LINE_LENGTH:
            line_number = text.count('\n', 0, start) + 1
            raise InputError(
                f'{path}, line {line_number}: is over {MAX_LINE_LENGTH:,} characters long; '
                'give each row its own line.'
            )
        yield text[start:end]
        start = end


def _split_header_line(line: str, delimiter: str) -> list[str]:
    if delimiter != _WHITESPACE:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    return list(map(''.join, _WHITESPACE_TITLE_PATTERN.findall(line.lstrip('#%! '))))


def _iterate_rows(path: Path, text: str, delimiter: str, match: HeaderMatch) -> Rows:
    """The rows below the header, less comments. A quote in a line above it opens no cell."""
    column_count = len(match.header.titles)
    body = islice(_iterate_lines(path, text), match.last_line, None)
    lines = ('' if line.startswith(('# ', '#\n', '```')) else line for line in body)
    if delimiter == _WHITESPACE:
        for line_number, line in enumerate(lines, match.last_line + 1):
            cells = list(map(''.join, _WHITESPACE_CELL_PATTERN.findall(line)))
            if cells and len(cells) != column_count:
                raise InputError(
                    f'{path}, line {line_number}: has {len(cells)} cells under {column_count} '
                    'titles; write nan in empty cells, or separate the cells by commas.'
                )
            yield line_number, cells
        return
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            line_number = match.last_line + reader.line_num
            if ''.join(cells[column_count:]).strip():
                raise InputError(
                    f'{path}, line {line_number}: has more cells than the header; '
                    'with decimal commas, separate the cells by semicolons.'
                )
            yield line_number, cells
    except csv.Error as error:
        line_number = match.last_line + reader.line_num
        raise InputError(f'{path}, line {line_number}: {error}; save it as CSV.') from None
