"""What the user states about files of labels, where the files do not."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from mmpst.errors import InputError
from mmpst.formats.quantities import parse_column_map, parse_time_unit_s


@dataclass(frozen=True)
class LabelOptions:
    """Imported shots store a hash of these fields, unless all have their defaults.

    Attributes:
        time: The time in seconds of a source that holds one equilibrium.
        time_unit: The unit of times that state none, as in 'ms' or '10us'.
        columns: A table's name for each quantity, as in {'R_cm': 'rsurf'}.
        table: The sheet or group to read, where a file has several tables.
        encoding: The encoding of CSV files.
    """

    time: float | None = None
    time_unit: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    table: str | None = None
    encoding: str = 'utf-8-sig'

    def __post_init__(self) -> None:
        if self.time is not None and not math.isfinite(self.time):
            raise InputError(f'`time` is {self.time:g}; give a finite number.')
        try:
            ''.encode(self.encoding)
        except LookupError:
            raise InputError(
                f'`encoding` is {self.encoding!r}; give a name such as cp1252, gbk or utf-16.'
            ) from None
        parse_column_map(self.columns)
        parse_time_unit_s(self.time_unit)

    @property
    def is_from_user(self) -> bool:
        """False where a caller takes no options, so that a message must not suggest one."""
        return self is not DEFAULT_LABEL_OPTIONS

    @property
    def time_unit_s(self) -> float | None:
        return parse_time_unit_s(self.time_unit)


DEFAULT_LABEL_OPTIONS = LabelOptions()
