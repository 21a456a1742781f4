"""A table of text cells, as in a CSV file or a sheet, with titles and units above the data."""

import functools
import logging
import math
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple, override

import numpy as np

from mmpst.errors import InputError
from mmpst.formats.columns import MAX_COLUMNS, MAX_TEXT_LENGTH, Header, Table, check_table_size
from mmpst.formats.label_options import LabelOptions
from mmpst.formats.quantities import get_unit_factors, normalise_name

type Rows = Iterator[tuple[int, list[str]]]
"""The line number, counted from 1, and the cells of each row."""

MAX_HEADER_LINE = 100
_MISSING_VALUES = {'', '-', 'na', 'n/a', '#n/a', 'null', 'none'}
# Thousands separated by spaces, or by one mark if the other follows as the decimal mark.
_GROUPED_NUMBER = re.compile(
    r'[-+]?\d{1,3}(?:(?P<space>\s)\d{3}(?:(?P=space)\d{3})*(?:[.,]\d+)?'
    r'|(?P<mark>[.,])\d{3}(?:(?P=mark)\d{3})*(?!(?P=mark))[.,]\d+)'
)
_match_number = re.compile(r'[-+]?[\d.,]*\d[\d.,]*(?:[eE][-+]?\d+)?').fullmatch
_match_ambiguous_number = functools.lru_cache(re.compile(r'[-+]?[1-9]\d{0,2}[.,]\d{3}').fullmatch)
logger = logging.getLogger(__name__)


class HeaderMatch(NamedTuple):
    """A row that may be the header.

    Attributes:
        score: How many required and optional columns it names, and how many titles it has.
        last_line: Counted from 1. Units may have a line of their own.
    """

    score: tuple[int, int, int]
    header: Header
    last_line: int


def find_header(
    source: object,
    first_rows: Iterable[list[str]],
    required: Sequence[str],
    optional: Sequence[str],
    options: LabelOptions,
) -> HeaderMatch:
    """The first row with all `required` columns, or else the one with most of them."""
    best = HeaderMatch((0, 0, 0), Header(source, [], options), 0)
    quantities = [*required, *optional]
    for line_number, (cells, next_cells) in enumerate(pairwise([*first_rows, []]), 1):
        titles, units = (
            [cell.strip() for cell in row[:MAX_COLUMNS]] for row in (cells, next_cells)
        )
        title_count = sum(bool(title) and not _match_number(title[:40]) for title in titles)
        if not title_count:
            continue
        while titles and not normalise_name(titles[-1]):
            titles.pop()
        header, last_line = Header(source, titles, options), line_number
        if _is_unit_row(header, units, quantities):
            pairs = zip_longest(titles, units[: len(titles)], fillvalue='')
            header = Header(source, [_append_unit(*pair) for pair in pairs], options)
            last_line += 1
        score = header.count_names(required), header.count_names(optional), title_count
        if score > best.score:
            best = HeaderMatch(score, header, last_line)
        # One name is too little, since a caption such as 'Shot;30421' has it too.
        is_complete = best.score[0] == len(required) and sum(best.score[:2]) > 1
        if is_complete and any(_match_number(cell[:40]) for cell in units):
            break
    return best


def _is_unit_row(header: Header, cells: list[str], quantities: Sequence[str]) -> bool:
    """Whether a quantity has its unit in `cells`, and none has a number. '1' is a unit too."""
    has_unit = False
    for quantity in quantities:
        for position, _ in header.find_candidates(quantity):
            cell = cells[position] if position < len(cells) else ''
            if cell != '1' and _match_number(cell[:40]):
                return False
            has_unit |= cell != '1' and normalise_name(cell) in get_unit_factors(quantity)
    return has_unit


def _append_unit(title: str, unit: str) -> str:
    """A title that already ends in `unit` stays, so that extra columns keep their names."""
    key = normalise_name(unit)
    is_stated = re.search(rf'[\W_]{re.escape(key)}\W*$', title.casefold())
    return title if key in ('', '1') or is_stated or not title else f'{title} {unit}'


class CellTable(Table):
    """`open_rows` reads the file from its start. `decimal_mark` is the expected one."""

    def __init__(
        self, match: HeaderMatch, open_rows: Callable[[], Rows], decimal_mark: str, name: str = ''
    ) -> None:
        super().__init__(match.header, name)
        self._last_header_line = match.last_line
        self._open_rows = open_rows
        self._decimal_mark = decimal_mark

    def iterate_rows(self) -> Rows:
        """Each non-empty row below the header, padded to its length."""
        column_count, source = len(self.header.titles), self.header.source
        for line_number, cells in self._open_rows():
            if line_number <= self._last_header_line or not ''.join(cells).strip():
                continue
            if len(cells) != column_count:
                check_table_size(source, 0, len(cells))
                cells += [''] * (column_count - len(cells))
            yield line_number, cells

    @override
    def _read_stored_columns(
        self, number_positions: list[int], text_positions: list[int], extra_positions: list[int]
    ) -> tuple[int, dict[int, np.ndarray]]:
        source, titles = self.header.source, self.header.titles
        parser = NumberParser(source, self._decimal_mark)
        numbers = {position: array('d') for position in number_positions}
        texts: dict[int, list[str]] = {position: [] for position in text_positions}
        extras = {position: _ExtraColumn(parser, titles[position]) for position in extra_positions}
        row_count = 0
        for line_number, cells in self.iterate_rows():
            row_count += 1
            for position, values in numbers.items():
                values.append(parser.parse(cells[position], line_number))
            for position, strings in texts.items():
                strings.append(cells[position].strip()[:MAX_TEXT_LENGTH])
            for position, extra in extras.items():
                extra.append(cells[position], line_number)
        parser.check_unambiguous()
        columns = {position: np.array(values) for position, values in numbers.items()}
        columns |= {position: np.array(strings, 'T') for position, strings in texts.items()}
        for position, extra in extras.items():
            if (extra_values := extra.get_values()) is not None:
                columns[position] = extra_values
        return row_count, columns


class _ExtraColumn:
    """A column that may not be numeric, which must not fail the whole file."""

    def __init__(self, main_parser: NumberParser, title: str) -> None:
        self._main_parser = main_parser
        self._parser = NumberParser(main_parser.source, main_parser.expected_mark)
        self._title = title
        self._values = array('d')
        self._error: InputError | None = None
        self._has_number = False

    def append(self, cell: str, line_number: int) -> None:
        if self._error is None:
            try:
                self._values.append(self._parser.parse(cell, line_number))
                return
            except InputError as error:
                self._error = error
        self._has_number = self._has_number or bool(_match_number(cell.strip()[:40]))

    def get_values(self) -> np.ndarray | None:
        """None if a cell is not a number, which is logged if another cell is."""
        values = np.array(self._values)
        try:
            if self._error:
                raise self._error
            for example in self._main_parser.examples_by_mark.values():
                self._parser.parse(example)
            self._parser.check_unambiguous()
        except InputError as error:
            if self._has_number or np.isfinite(values).any():
                logger.warning('%s Column %r is unused.', error, self._title)
            return None
        return values


class NumberParser:
    """Parses the cells of one file, which must all use the same decimal mark."""

    def __init__(self, source: object, expected_mark: str) -> None:
        self.source = source
        self.expected_mark = expected_mark
        self.examples_by_mark: dict[str, str] = {}

    def parse(self, cell: str, line_number: int | None = None) -> float:
        examples = self.examples_by_mark
        if ',' not in examples:  # The fast path, for nearly all files.
            try:
                number = float(cell)
            except ValueError:
                pass
            else:
                if '.' in cell:
                    self._record_example('.', cell)
                return number
        cell = cell.strip()
        if cell.lower() in _MISSING_VALUES:
            return math.nan
        if grouped := _GROUPED_NUMBER.fullmatch(cell):
            cell = cell.replace(grouped['space'] or grouped['mark'], '')
        location = f'{self.source}, line {line_number}' if line_number else self.source
        for mark in set('.,') & set(cell):
            self._record_example(mark, cell)
        if len(examples) > 1:
            raise InputError(
                f'{location}: {examples["."]!r} and {examples[","]!r} make the decimal mark '
                'ambiguous; use one mark, and no thousands separators.'
            )
        try:
            return float(cell.replace(',', '.').replace('\N{MINUS SIGN}', '-'))
        except ValueError:
            raise InputError(
                f'{location}: {cell[:40]!r} is not a number; write it as in 1234.5.'
            ) from None

    def check_unambiguous(self) -> None:
        unexpected_mark = '.' if self.expected_mark == ',' else ','
        example = self.examples_by_mark.get(unexpected_mark, '')
        if _match_ambiguous_number(example):
            raise InputError(
                f'{self.source}: {example!r} may be thousands or decimals; write it as in 1234.5.'
            )

    def _record_example(self, mark: str, cell: str) -> None:
        """Prefers an example in which `mark` cannot be a thousands separator."""
        examples = self.examples_by_mark
        if mark not in examples or _match_ambiguous_number(examples[mark]):
            examples[mark] = cell.strip()[:40]
