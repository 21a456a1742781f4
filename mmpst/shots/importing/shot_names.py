"""Shot names and numbers, in file names, tables and selections."""

import re
from collections.abc import Collection
from itertools import product
from pathlib import Path
from typing import NamedTuple

from mmpst.errors import InputError
from mmpst.files import PathLike
from mmpst.formats import is_remote

_MAX_SELECTED_SHOTS = 100_000


def normalise_shot_name(text: str) -> str:
    """007, 7 and a spreadsheet's 7.0 are one shot."""
    number = re.fullmatch(r'(\d+)(?:[.,]0+)?', text.strip())
    return str(int(number[1])) if number else text.strip()


class Selection(NamedTuple):
    """Normalised shot names. Those listed outside any range are `required` to exist."""

    names: dict[str, None]
    required: list[str]


def parse_selection(text: str | None) -> Selection:
    selection = Selection({}, [])
    for part in text.split(',') if text else ():
        ends = re.fullmatch(r'\s*(\d{1,18})\s*(?:-\s*(\d{1,18})\s*)?', part)
        numbers = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
        if not 0 < len(numbers) <= _MAX_SELECTED_SHOTS - len(selection.names):
            raise InputError(
                f'`select` is {text!r}; write up to {_MAX_SELECTED_SHOTS} shots as in '
                '30420-30425,30471.'
            )
        selection.names.update(dict.fromkeys(map(str, numbers)))
        if len(numbers) == 1:
            selection.required.append(str(numbers[0]))
    return selection


class ShotNumberParser:
    """Finds a shot's number in a file's name, or else in the names of its directories."""

    def __init__(self, pattern: str | None) -> None:
        try:
            self._pattern = re.compile(pattern) if pattern else None
        except re.error as error:
            raise InputError(f'`shot_pattern` {pattern}: {error}; correct it.') from None

    def parse_path(
        self, source: PathLike, root: PathLike, known_names: Collection[str] = ()
    ) -> str | None:
        """Of several numbers in a name, the one in `known_names`. None if there is no number."""
        path = Path(source) if is_remote(source) else Path(source).absolute()
        depth = len(Path(source).parts) - len(Path(root).parts)
        directory_names = [parent.name for parent in path.parents][: max(depth, 1)]
        if self._pattern:
            for name in (path.name, *directory_names):
                if match := self._pattern.search(name):
                    return normalise_shot_name(match[min(self._pattern.groups, 1)] or '')
            return None
        names = (path.name if path.is_dir() else path.stem, *directory_names)
        # A camera's number is short, so a long number in a directory's name takes precedence.
        for pattern, name in product((r'\d{3,}', r'\d+'), names):
            numbers = set(map(normalise_shot_name, re.findall(pattern, name)))
            if len(numbers) > 1:
                numbers = {number for number in numbers if number in known_names}
                if len(numbers) != 1:
                    raise InputError(
                        f'{source}: has several numbers in its name; say which is the shot with '
                        r"`shot_pattern`, as in 'shot(\d+)'."
                    )
            if numbers:
                return numbers.pop()
        return None
