"""Real numbers as Fortran and its imitators write them: in fixed-width fields or free format."""

import re
from contextlib import suppress

import fastnumbers
import numpy as np

_FIELD_WIDTH = 16
# Fields may touch, so an exponent leaves a digit to the next number if a point follows it.
# Fortran may write D for E, omits the letter before three digits, and writes an overflow as stars.
_NUMBER_PATTERN = re.compile(
    rb'([-+]?(?:\d++\.?\d*+|\.\d++))(?:[ed]([-+]?\d{1,3})(?!\.)|([-+]\d{3})(?![\d.]))?'
    rb'|([-+]?(?:nan|inf(?:inity)?)|\*{1,%d})|([^\s,].{0,19})' % _FIELD_WIDTH,
    re.IGNORECASE,
)


def parse_numbers(data: bytes) -> np.ndarray:
    """All numbers in `data`, with NaN for any that is not finite. Other text is a ValueError."""
    joined_lines = data.replace(b'\n', b'').replace(b'\r', b'')
    points = joined_lines[max(joined_lines.find(b'.'), 0) :: _FIELD_WIDTH]
    if len(joined_lines) == _FIELD_WIDTH * points.count(b'.'):
        with suppress(ValueError):
            return _convert_fields(np.frombuffer(joined_lines, f'S{_FIELD_WIDTH}').tolist())
    with suppress(ValueError):
        return _convert_fields(data.split())
    return _convert_fields(list(map(_normalise_field, _NUMBER_PATTERN.finditer(data))))


def _convert_fields(fields: list[bytes]) -> np.ndarray:
    """float() would take most of the time of reading a g-file."""
    return fastnumbers.try_array(fields, inf=np.nan)


def _normalise_field(match: re.Match[bytes]) -> bytes:
    mantissa, exponent, bare_exponent, non_finite, other = match.groups()
    if other:
        raise ValueError(f'{other.strip().decode("latin-1")!r} is not a number')
    return b'nan' if non_finite else b'%se%s' % (mantissa, exponent or bare_exponent or b'0')
