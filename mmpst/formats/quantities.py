"""The names and units under which users' files store a quantity such as 'R_m' or 'exposure_ms'."""

import difflib
import functools
import logging
import re
from collections.abc import Mapping
from typing import NamedTuple

from mmpst.errors import InputError

_SECONDS_BY_UNIT = {
    **dict.fromkeys(('s', 'sec', 'secs', 'second', 'seconds'), 1.0),
    **dict.fromkeys(('ms', 'msec', 'msecs', 'millisecond', 'milliseconds'), 1e-3),
    **dict.fromkeys(('us', 'usec', 'usecs', 'microsecond', 'microseconds'), 1e-6),
    **dict.fromkeys(('\N{GREEK SMALL LETTER MU}s', '\N{GREEK SMALL LETTER MU}sec'), 1e-6),
    **dict.fromkeys(('ns', 'nsec', 'nsecs', 'nanosecond', 'nanoseconds'), 1e-9),
}
_METRES_BY_UNIT = {
    prefix + spelling: factor
    for prefix, factor in (('', 1.0), ('centi', 1e-2), ('milli', 1e-3))
    for spelling in ('metre', 'metres', 'meter', 'meters')
} | {'m': 1.0, 'cm': 1e-2, 'mm': 1e-3}
_AMPERES_BY_UNIT = {
    prefix + spelling: factor
    for prefix, factor in (('', 1.0), ('k', 1e3), ('kilo', 1e3), ('m', 1e6), ('mega', 1e6))
    for spelling in ('a', 'amp', 'amps', 'ampere', 'amperes')
}
# For each unit that may end a quantity's name, the factor from every other unit to it.
_FACTORS_BY_UNIT = {
    'm': _METRES_BY_UNIT,
    's': _SECONDS_BY_UNIT,
    'ms': {unit: 1000 * factor for unit, factor in _SECONDS_BY_UNIT.items()},
    'A': _AMPERES_BY_UNIT,
}
_HERTZ_BY_UNIT = {'hz': 1.0, 'fps': 1.0, 'khz': 1e3, 'kfps': 1e3}
_DIMENSIONLESS_UNITS = dict.fromkeys(('none', 'dimensionless', 'unitless'), 1.0)
_SYNONYMS = {
    'time': ('t',),
    'exposure': ('exposure time',),
    'start': ('start time',),
    'Ip': ('plasma current',),
    'kappa': ('elongation', '\N{GREEK SMALL LETTER KAPPA}'),
    'delta_u': ('delta upper', 'triangularity upper', '\N{GREEK SMALL LETTER DELTA}u'),
    'delta_l': ('delta lower', 'triangularity lower', '\N{GREEK SMALL LETTER DELTA}l'),
    'fps': ('rate', 'frame rate'),
    'shot': ('shot number', 'pulse'),
}
# The names of EFIT's a-files and MDSplus trees, IMAS and FAIR-MAST, in order of preference. A file
# may have several, such as EFIT's fitted and measured current.
_FALLBACK_SYNONYMS = {
    'time': ('times', 'atime', 'time base'),
    'R': ('rsurf', 'rcntr', 'rgeo', 'rgeom', 'geometric_axis_r', 'geom_axis_rc', 'rout'),
    'Z': ('zsurf', 'zcntr', 'zgeo', 'zgeom', 'geometric_axis_z', 'geom_axis_zc', 'zout'),
    'a': ('aminor', 'minor radius', 'amin', 'aout'),
    'kappa': ('elong', 'eout'),
    'delta_u': ('tritop', 'utri', 'doutu', 'triang_upper', 'upper triangularity', 'delta top'),
    'delta_l': ('tribot', 'ltri', 'doutl', 'triang_lower', 'lower triangularity', 'delta bottom'),
    'Ip': ('ipmhd', 'cpasma', 'ipmeas', 'pasmat'),
    'shot': ('shot no', 'shot nr', 'shot num', 'shot id', 'pulse number'),
    'outline_r': ('rbbbs', 'rbdry', 'lcfs_r', 'r_lcfs', 'boundary_r', 'boundary/outline/r'),
    'outline_z': ('zbbbs', 'zbdry', 'lcfs_z', 'z_lcfs', 'boundary_z', 'boundary/outline/z'),
}
# EFIT's rm and zm must not pass for R_m and Z_m.
_MAGNETIC_AXIS_PATTERN = re.compile(
    r'[rz](?:m|[ _]?(?:m?axis|mag(?:x|axis)?))(?![^\W_])|.*mag(?:netic)?[\W_]?axis', re.IGNORECASE
)
_MAPPABLE_QUANTITIES = (
    'time_s', 'R_m', 'Z_m', 'a_m', 'kappa', 'delta_u', 'delta_l', 'Ip_A', 'outline_r_m',
    'outline_z_m', 'shot', 'start_s', 'fps', 'exposure_ms', 'time_offset_s',
)  # fmt: skip
# Words that suggest a quantity, but do not identify it.
_RELATED_WORDS = {
    'exposure': ('exp', 'expo', 'texp', 'shutter', 'integration'),
    'Ip': ('current', 'ipla', 'iplasma'),
    'start': ('t0', 'tstart', 'begin', 'trigger'),
    'time_offset': ('offset', 'delay'),
    'fps': ('rate', 'framerate', 'frequency', 'hz', 'khz'),
    'shot': ('shotno', 'shotnum', 'discharge'),
}
_MIN_SIMILARITY = 0.8
# '?', U+FFFD and surrogates stand for lost characters: '?s' may have been microseconds.
_PUNCTUATION_PATTERN = re.compile(r'[^\w?\ufffd\ud800-\udfff]|_')
_WORD_PATTERN = re.compile(r'(?:[^\W_]|[?\ufffd\ud800-\udfff])+')
logger = logging.getLogger(__name__)


class MappedColumn(NamedTuple):
    """One entry of the user's `columns`."""

    key: str
    title: str
    factor: float | None
    """From the unit in `key`, if it has one, to that of the quantity."""


def normalise_name(name: str) -> str:
    """Drops punctuation and letter case. Case folding also maps the micro sign to Greek mu."""
    return _PUNCTUATION_PATTERN.sub('', name).casefold()


def split_unit(quantity: str) -> tuple[str, str]:
    """('R', 'm') for 'R_m', and ('delta_u', '') for 'delta_u'."""
    stem, _, unit = quantity.rpartition('_')
    return (stem, unit) if unit in _FACTORS_BY_UNIT else (quantity, '')


@functools.cache
def get_aliases(quantity: str) -> dict[str, float]:
    """The normalised names of `quantity`, each with the factor to the unit of `quantity`."""
    stem, unit = split_unit(quantity)
    return _append_units((stem, *_SYNONYMS.get(stem, ())), unit)


@functools.cache
def get_name_ranks(quantity: str) -> dict[str, int]:
    """The normalised names of `quantity` without a unit. A lower rank takes precedence."""
    stem, _ = split_unit(quantity)
    fallbacks = enumerate(_FALLBACK_SYNONYMS.get(stem, ()), 1)
    primary = dict.fromkeys(map(normalise_name, (stem, *_SYNONYMS.get(stem, ()))), 0)
    return {normalise_name(name): rank for rank, name in fallbacks} | primary


def get_unit_factors(quantity: str) -> dict[str, float]:
    """From each normalised unit to that of `quantity`."""
    if quantity == 'fps':
        return _HERTZ_BY_UNIT
    return _FACTORS_BY_UNIT.get(split_unit(quantity)[1], _DIMENSIONLESS_UNITS)


@functools.lru_cache(4096)
def split_words(title: str) -> tuple[str, ...]:
    """Without the dimensionless unit, as in 'kappa [1]'."""
    return tuple(_WORD_PATTERN.findall(re.sub(r'[\[(]1[\])]', '', title.casefold())))


def split_title(title: str, quantity: str) -> tuple[str, float | None]:
    """The normalised name in `title`, and the factor from its unit; None if it states none.

    The unit is matched as a word, since 'R_m [m]' and 'R_c [m]' are not in mm and cm.
    """
    words, factors = list(split_words(title)), get_unit_factors(quantity)
    factor = factors.get(words[-1]) if len(words) > 1 else None
    while len(words) > 1 and factor is not None and factors.get(words[-1]) == factor:
        words.pop()
    if factor is not None and len(words) > 1 and words[-1] == 'in':
        words.pop()
    return ''.join(words), factor


def match_title(title: str, quantity: str) -> tuple[int, float | None] | None:
    """The rank of `title` as a name of `quantity`, and the factor as in `split_title`."""
    if title == quantity:
        return 0, 1.0
    if quantity in ('R_m', 'Z_m') and is_magnetic_axis(title):
        return None
    ranks, (name, factor) = get_name_ranks(quantity), split_title(title, quantity)
    if name in ranks:
        needs_unit = split_unit(quantity)[1] or (quantity == 'fps' and name != 'fps')
        return ranks[name], factor if needs_unit else factor or 1.0
    # A unit may touch its name, as in timeMs. 'ts' is more likely a timestamp.
    if factor is None and name != 'ts' and name in get_aliases(quantity):
        return 0, get_aliases(quantity)[name]
    return None


def is_magnetic_axis(title: str) -> bool:
    return _MAGNETIC_AXIS_PATTERN.match(title) is not None


def parse_time_unit_s(text: str | None) -> float | None:
    """'ms' is 1e-3, and '10us' is 1e-5."""
    if text is None:
        return None
    match = re.fullmatch(r'(\d+(?:\.\d+)?(?:e-?\d{1,2})?)?\s*(\D+)', text.strip().casefold())
    if not match or match[2] not in _SECONDS_BY_UNIT or not float(match[1] or 1):
        raise InputError(f'`time_unit` is {text!r}; give s, ms, us, ns or a multiple, as in 10us.')
    return float(match[1] or 1) * _SECONDS_BY_UNIT[match[2]]


def parse_column_map(columns: Mapping[str, str]) -> dict[str, MappedColumn]:
    """By quantity, as 'R_m' for the key 'R_cm'."""
    mapped: dict[str, MappedColumn] = {}
    for key, title in columns.items():
        quantity = next((name for name in _MAPPABLE_QUANTITIES if match_title(key, name)), None)
        if quantity is None or quantity in mapped:
            raise InputError(
                f'`columns` has the {"repeated" if quantity else "unknown"} quantity {key!r}; use '
                f'each of {", ".join(_MAPPABLE_QUANTITIES)} at most once, with any unit.'
            )
        if quantity in ('R_m', 'Z_m') and any(map(is_magnetic_axis, title.split('/'))):
            raise InputError(
                f'`columns` has {key}={title}, which is the magnetic axis; name the centre of the '
                "boundary, such as EFIT's rsurf and zsurf."
            )
        mapped[quantity] = MappedColumn(key, title, split_title(key, quantity)[1])
    return mapped


def resembles_quantity(name: str, quantity: str) -> bool:
    """Whether `name` may be `quantity` in an unknown spelling or unit."""
    stem, unit = split_unit(quantity)
    keys = [*get_name_ranks(quantity), *_RELATED_WORDS.get(stem, ())]
    words = re.findall(r'[^\W_]+', name.casefold())
    # No other quantity is a current, so that unit is enough. A final 'a' is often an index.
    if unit == 'A' and len(words) > 1 and words[-1] in _AMPERES_BY_UNIT.keys() - {'a'}:
        return True
    if any(difflib.get_close_matches(word, keys, 1, _MIN_SIMILARITY) for word in words):
        return True
    return any(len(key) > 3 and key in normalise_name(name) for key in keys)


def warn_unused(source: object, name: str, quantity: str) -> None:
    logger.warning(
        '%s: %r is unused, since its name or unit is unknown; if it is %s, name it so.',
        source,
        name,
        quantity,
    )


def _append_units(stems: tuple[str, ...], unit: str) -> dict[str, float]:
    factors = _FACTORS_BY_UNIT.get(unit, {'': 1.0})
    return {normalise_name(s + suffix): factors[suffix] for s in stems for suffix in factors}
