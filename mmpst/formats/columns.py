"""Which column of a table holds which quantity, and in what unit."""

import logging
import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mmpst.errors import InputError
from mmpst.formats.label_options import LabelOptions
from mmpst.formats.quantities import (
    MappedColumn,
    get_name_ranks,
    is_magnetic_axis,
    match_title,
    normalise_name,
    parse_column_map,
    resembles_quantity,
    split_title,
    split_unit,
    split_words,
    warn_unused,
)

MAX_COLUMNS, MAX_ROWS, MAX_CELLS = 2_000, 5_000_000, 40_000_000
MAX_TEXT_LENGTH = 200
_MAX_LISTED_TITLES, _MAX_LISTED_TITLE_LENGTH = 30, 40
_FORMATTED_SHOT_PATTERN = re.compile(r'(\d{1,3}(?:[\s,.]\d{3})+|\d+)(?:[.,]00?)?|(\d{4,})[.,]0+')
_FORMULA_PREFIXES = ('=', '+', '-', '@')
logger = logging.getLogger(__name__)


class Column(NamedTuple):
    """`factor` converts to the unit of the quantity, and is None if the unit is unknown."""

    position: int
    factor: float | None


class Header:
    """The titles of a table, each with its unit. A quantity is named as in 'R_m'."""

    def __init__(self, source: object, titles: Sequence[str], options: LabelOptions) -> None:
        self.source = source
        self.titles = [title[:MAX_TEXT_LENGTH] for title in titles]
        self._options = options
        self._time_unit_s = options.time_unit_s
        self._mapped = parse_column_map(options.columns)
        self._candidates: dict[str, list[Column]] = {}

    def has_name(self, quantity: str) -> bool:
        """Whether a column is named like `quantity`, even if it lacks a unit."""
        return bool(self.find_candidates(quantity))

    def count_names(self, quantities: Sequence[str]) -> int:
        return sum(map(self.has_name, quantities))

    def find_candidates(self, quantity: str) -> list[Column]:
        """The columns with the best name, in order."""
        if quantity not in self._candidates:
            mapped = self._mapped.get(quantity)
            columns = self._find_mapped(quantity, mapped) if mapped else []
            # One `columns` serves both labels and shot log, which may name the shot differently.
            if not columns and (mapped is None or quantity == 'shot'):
                columns = self._find_named(quantity)
            if quantity == 'time_s':
                columns = [Column(i, factor or self._time_unit_s) for i, factor in columns]
            self._candidates[quantity] = columns
        return self._candidates[quantity]

    def check_columns(self, required: Sequence[str]) -> None:
        """Raises one InputError that lists all that is missing."""
        missing = [quantity for quantity in required if not self.has_name(quantity)]
        unitless = {
            quantity: self.titles[columns[0].position]
            for quantity in required
            if (columns := self.find_candidates(quantity)) and columns[0].factor is None
        }
        if not missing and not unitless:
            return
        causes = []
        if missing:
            names = [f'{q} ({self._mapped[q].title})' if q in self._mapped else q for q in missing]
            causes.append(f'has no column {", ".join(names)}')
        if unitless:
            causes.append(f'states no unit of {_list_titles(list(unitless.values()))}')
        found = (
            f'its columns are {_list_titles(self.titles)}' if any(self.titles) else 'it is empty'
        )
        axis_titles = list(filter(is_magnetic_axis, self.titles))
        if axis_titles and {'R_m', 'Z_m'} & set(missing):
            found += f', of which {_list_titles(axis_titles)} is the magnetic axis, not the centre'
        examples = [f'{quantity}=NAME' for quantity in missing]
        examples += [f'{split_unit(q)[0]}_UNIT={title!r}' for q, title in unitless.items()]
        hint = f'give the names and units in its header, as in {",".join(required)}'
        if self._options.is_from_user:
            hint += f', or pass `columns` {" ".join(examples)}'
        raise InputError(f'{self.source}: {" and ".join(causes)}; {found}; {hint}.')

    def locate(self, quantity: str) -> Column | None:
        """None if `quantity` is absent, or is optional and has a lab's name but no unit."""
        columns = self.find_candidates(quantity)
        if not columns and quantity in self._mapped and quantity != 'shot':
            self.check_columns([quantity])
        if len(columns) > 1:
            titles = _list_titles([self.titles[column.position] for column in columns])
            raise InputError(
                f'{self.source}: has two columns named {quantity} ({titles}); remove one, or '
                'choose one with `columns`.'
            )
        if columns and columns[0].factor is None:
            if quantity in self._mapped or self.has_own_name(columns[0].position, quantity):
                self.check_columns([quantity])
            return None
        return columns[0] if columns else None

    def has_own_name(self, position: int, quantity: str) -> bool:
        """Whether a title has mmpst's name of `quantity`, not that of another code."""
        match = match_title(self.titles[position], quantity)
        return match is not None and match[0] == 0

    def _find_named(self, quantity: str) -> list[Column]:
        matches = {i: m for i, t in enumerate(self.titles) if t and (m := match_title(t, quantity))}
        # Only beside EFIT's zout is rout the centre. Elsewhere it is the outboard edge.
        if quantity == 'R_m' and not any('zout' in split_words(t) for t in self.titles):
            rout_rank = get_name_ranks(quantity)['rout']
            matches = {index: match for index, match in matches.items() if match[0] != rout_rank}
        # A column with a unit is usable, so it goes before one with a better name and none.
        keys = {index: (factor is None, rank) for index, (rank, factor) in matches.items()}
        best_key = min(keys.values(), default=None)
        return [Column(index, matches[index][1]) for index in keys if keys[index] == best_key]

    def _find_mapped(self, quantity: str, mapped: MappedColumn) -> list[Column]:
        parts = [split_title(title, quantity) for title in self.titles]
        name = normalise_name(mapped.title)
        positions = (
            [index for index, title in enumerate(self.titles) if title == mapped.title]
            or [index for index, t in enumerate(self.titles) if name and normalise_name(t) == name]
            or [index for index, (stem, _) in enumerate(parts) if name and stem == name]
            # The user states the unit of a title such as 'Zeit [Millisekunden]'.
            or [i for i, t in enumerate(self.titles) if _remove_brackets(t) == mapped.title]
        )
        columns = []
        for position in positions:
            stated_factor = parts[position][1]
            # Our own name for a quantity does not claim that the column is in our unit.
            if stated_factor and mapped.factor not in (None, 1.0, stated_factor):
                raise InputError(
                    f'{self.source}: its column {self.titles[position]!r} is not in the unit of '
                    f'{mapped.key} in `columns`; correct one of them.'
                )
            default_factor = None if split_unit(quantity)[1] else 1.0
            columns.append(Column(position, stated_factor or mapped.factor or default_factor))
        return columns


class Table(ABC):
    """One table of a file.

    Attributes:
        name: Its sheet or group; empty in a CSV file.
    """

    def __init__(self, header: Header, name: str = '') -> None:
        self.header = header
        self.name = name

    @abstractmethod
    def _read_stored_columns(
        self, number_positions: list[int], text_positions: list[int], extra_positions: list[int]
    ) -> tuple[int, dict[int, np.ndarray]]:
        """The row count and the columns. An extra column is left out unless it is numeric."""

    @property
    def has_outlines(self) -> bool:
        return False

    def read_outlines(self) -> np.ndarray | None:
        """(rows, points, 2) in metres, if the table has a matrix of r and one of z."""
        return None

    def read_columns(
        self, names: Sequence[str], text_names: Sequence[str] = (), include_extra: bool = False
    ) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """The named columns, and with `include_extra` all other numeric columns by title.

        Columns in `names` are float64 in the unit of their name, and NaN where empty or absent.
        Columns in `text_names` are strings, and '' where empty or absent.
        """
        located = {name: self.header.locate(name) for name in (*names, *text_names)}
        present = {name: column for name, column in located.items() if column}
        extra_titles = self._select_extra_titles(located, include_extra)
        row_count, stored = self._read_stored_columns(
            [present[name].position for name in names if name in present],
            [present[name].position for name in text_names if name in present],
            list(extra_titles),
        )
        columns = {name: np.full(row_count, np.nan) for name in names if name not in present}
        columns |= {name: np.full(row_count, '') for name in text_names if name not in present}
        for name, (position, factor) in present.items():
            columns[name] = stored[position] if name in text_names else stored[position] * factor
        if 'shot' in present and 'shot' in text_names:
            columns['shot'] = _normalise_shots(columns['shot'])
        extra = {
            title: stored[position]
            for position, title in extra_titles.items()
            if position in stored and not np.isnan(stored[position]).all()
        }
        return {name: columns[name] for name in located}, extra

    def _select_extra_titles(
        self, located: dict[str, Column | None], include_extra: bool
    ) -> dict[int, str]:
        """By position. Logs each unused column that may be one of `located`."""
        header, extra_titles = self.header, {}
        title_counts = Counter(header.titles)
        names_by_position: dict[int, str] = {}
        for name, column in located.items():
            if column and names_by_position.setdefault(column.position, name) != name:
                raise InputError(
                    f'{header.source}: its column {header.titles[column.position]!r} is both '
                    f'{names_by_position[column.position]} and {name}; correct `columns`.'
                )
        for position, title in enumerate(header.titles):
            if not title or position in names_by_position:
                continue
            for name, column in located.items():
                self._warn_if_similar(title, name, column)
            # A labels file with such a column would have two for one quantity.
            if not include_extra or any(header.has_own_name(position, name) for name in located):
                continue
            if title_counts[title] > 1:
                logger.warning('%s: column %r is unused: its title repeats.', header.source, title)
            else:
                extra_titles[position] = f"'{title}" if title[0] in _FORMULA_PREFIXES else title
        return extra_titles

    def _warn_if_similar(self, title: str, name: str, column: Column | None) -> None:
        source = self.header.source
        if column is None and resembles_quantity(title, name):
            warn_unused(source, title, name)
        elif column and name in ('R_m', 'Z_m') and match_title(title, name):
            used_title = self.header.titles[column.position]
            if used_title != name:
                logger.warning('%s: %s is %r, and %r is unused.', source, name, used_title, title)


def check_table_size(source: object, row_count: int, column_count: int) -> None:
    if row_count > MAX_ROWS or column_count > MAX_COLUMNS or row_count * column_count > MAX_CELLS:
        raise InputError(
            f'{source}: has over {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns or {MAX_CELLS:,} '
            'cells; split it, or remove columns.'
        )


def _normalise_shots(shots: np.ndarray) -> np.ndarray:
    """A spreadsheet may write one shot as 30421, 30421.0 and 30,421."""
    distinct, indices = np.unique(shots, return_inverse=True)
    names = distinct.tolist()
    for index, match in enumerate(map(_FORMATTED_SHOT_PATTERN.fullmatch, names)):
        if match:
            names[index] = re.sub(r'\D', '', match[1] or match[2])
    return np.array(names, 'T')[indices]


def _remove_brackets(title: str) -> str:
    return title.replace('(', '[').partition('[')[0].strip()


def _list_titles(titles: Sequence[str]) -> str:
    """As Python literals, so that control characters are escaped."""
    titles = [title for title in titles if title]
    listed = [repr(title[:_MAX_LISTED_TITLE_LENGTH]) for title in titles[:_MAX_LISTED_TITLES]]
    remaining_count = len(titles) - len(listed)
    return ', '.join(listed) + (f' and {remaining_count} more' if remaining_count else '')
