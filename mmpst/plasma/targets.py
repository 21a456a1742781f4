"""The targets of a model. Head, loss, metrics, graph, checks, CSV and plots follow this list."""

import math
import re
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Literal

import msgspec
import numpy as np

from mmpst.errors import InputError

MAX_TARGET_SIZE = 4096
# The other columns and variables of labels and predictions.
_RESERVED_NAME = re.compile(
    r'time(_s)?|ip(_a)?|shot|quality|synthetic_model|in_distribution_score|point|rz'
    r'|.*_sigma|.*_index',
    re.IGNORECASE,
)


class Target(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """One quantity that a model predicts. NaN in a label means that it is absent from the frame.

    Args:
        name: A letter followed by letters, digits and underscores.
        unit: The SI unit, such as 'm'; empty for a dimensionless target.
        size: The number of values.
        valid_range: The open interval of physically possible values; None for unbounded.
        flip_sign: The factor that a vertical flip of the machine applies, 1 or -1.
        flip_source: The target whose values it takes in a vertical flip; by default, itself.
        symbol: Its label in plots; by default, the name.
        imas_path: Its path below equilibrium/time_slice[k]/boundary, if IMAS has it.
        kind: 'curve' for the (r, z) points of the boundary, and 'class' for the probabilities of
            the topologies. Both are scored as a whole, and a 'value' number by number.
    """

    name: str
    unit: str = ''
    size: int = 1
    valid_range: tuple[float, float] | None = None
    flip_sign: int = 1
    flip_source: str | None = None
    symbol: str = ''
    imas_path: str = ''
    kind: Literal['value', 'curve', 'class'] = 'value'

    def __post_init__(self) -> None:
        # Names become CSV headers, which a spreadsheet must not evaluate.
        if not re.fullmatch(r'[A-Za-z]\w{0,63}', self.name, re.ASCII):
            raise InputError(
                f'target name {self.name!r} is invalid; '
                'use a letter followed by letters, digits and underscores.'
            )
        prefix = f'target {self.name}:'
        if _RESERVED_NAME.fullmatch(self.name):
            raise InputError(f'{prefix} this name is reserved; choose another.')
        if not re.fullmatch(r'[\w/^*.%-]{0,16}', self.unit):
            raise InputError(f'{prefix} unit {self.unit!r} is invalid; write it as in m/s.')
        if not 1 <= self.size <= MAX_TARGET_SIZE:
            raise InputError(f'{prefix} size is {self.size}; use 1 to {MAX_TARGET_SIZE}.')
        if self.flip_sign not in (1, -1):
            raise InputError(f'{prefix} flip_sign is {self.flip_sign}; use 1 or -1.')
        bounds = self.valid_range
        if bounds and not -math.inf < bounds[0] < bounds[1] < math.inf:
            raise InputError(
                f'{prefix} valid_range is {bounds}; give two finite numbers in ascending order.'
            )

    @property
    def display_unit(self) -> str:
        """The unit of reported errors: lengths are in centimetres."""
        return 'cm' if self.unit == 'm' else self.unit

    def get_column_names(self, unit: str) -> list[str]:
        """As in 'R_m', or 'gap_0_m' and 'gap_1_m' for a target of size 2."""
        indices = [''] if self.size == 1 else [f'_{index}' for index in range(self.size)]
        suffix = f'_{unit}' if unit else ''
        return [f'{self.name}{index}{suffix}' for index in indices]


class TargetList:
    """Targets, and their layout in a flat vector of `size` values.

    Attributes:
        slices: The position of each target in the vector, by name.
        columns: The CSV column of each value.
        display_names: The same in display units, and `display_scale` the factor to those.
        valid_min: The exclusive lower bound of each value, and `valid_max` the upper bound.
        flip_indices: A vertical flip maps a vector to `vector[flip_indices] * flip_signs`.
    """

    def __init__(self, targets: Iterable[Target]) -> None:
        self._targets = tuple(targets)
        self.names = tuple(target.name for target in self)
        offsets = [0, *accumulate(target.size for target in self)]
        self.size = offsets[-1]
        self.slices = {
            name: slice(*bounds) for name, bounds in zip(self.names, pairwise(offsets), strict=True)
        }
        self.columns = tuple(name for t in self for name in t.get_column_names(t.unit))
        self.display_names = tuple(
            name for t in self for name in t.get_column_names(t.display_unit)
        )
        self._validate()
        self.display_scale = self._broadcast(100.0 if t.unit == 'm' else 1.0 for t in self)
        ranges = [target.valid_range or (-math.inf, math.inf) for target in self]
        self.valid_min = self._broadcast(low for low, _ in ranges)
        self.valid_max = self._broadcast(high for _, high in ranges)
        self.flip_signs = self._broadcast(target.flip_sign for target in self)
        self.flip_indices = np.r_[tuple(self.slices[t.flip_source or t.name] for t in self)]

    def __iter__(self) -> Iterator[Target]:
        return iter(self._targets)

    def __len__(self) -> int:
        return len(self._targets)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TargetList) and self._targets == other._targets

    def __hash__(self) -> int:
        return hash(self._targets)

    def _broadcast(self, per_target: Iterable[float]) -> np.ndarray:
        return np.repeat(np.fromiter(per_target, float), [target.size for target in self])

    def _validate(self) -> None:
        # CSV headers are matched without letter case.
        for names in (self.names, self.columns):
            if len({name.casefold() for name in names}) < len(names):
                raise InputError(f'targets {", ".join(self.names)} repeat a name; rename one.')
        by_name = dict(zip(self.names, self, strict=True))
        for target in self:
            source = by_name.get(target.flip_source or target.name)
            if (
                source is None
                or source.size != target.size
                or (source.flip_source or source.name) != target.name
            ):
                raise InputError(
                    f'target {target.name}: flip_source is {target.flip_source!r}; '
                    f'name a target of size {target.size} whose flip_source is {target.name!r}.'
                )


SHAPE_TARGETS = TargetList([
    Target('R', 'm', valid_range=(0.0, 15.0), symbol='$R$', imas_path='geometric_axis/r'),
    Target(
        'Z', 'm', valid_range=(-5.0, 5.0), flip_sign=-1, symbol='$Z$', imas_path='geometric_axis/z'
    ),
    Target('a', 'm', valid_range=(0.0, 5.0), symbol='$a$', imas_path='minor_radius'),
    Target('kappa', valid_range=(0.0, 5.0), symbol=r'$\kappa$', imas_path='elongation'),
    Target(
        'delta_u', valid_range=(-1.001, 1.001), flip_source='delta_l',
        symbol=r'$\delta_u$', imas_path='triangularity_upper',
    ),
    Target(
        'delta_l', valid_range=(-1.001, 1.001), flip_source='delta_u',
        symbol=r'$\delta_l$', imas_path='triangularity_lower',
    ),
])  # fmt: skip
"""The six shape parameters. Every model's targets start with them, since the record holds them."""

SHAPE_SLICE = slice(0, SHAPE_TARGETS.size)
"""Their position in any model's vector of values."""
