"""The shot and the time of a g-file, which only its name and its free-text comment hold."""

import math
import re
from dataclasses import dataclass, replace
from pathlib import Path

from mmpst.errors import InputError

# EFIT's g<shot>.<ms>[_<microseconds>], optionally after a prefix such as the machine's name.
EFIT_NAME_PATTERN = re.compile(
    r'(?:.*[^a-z](?=[ga]\d{3}))?(?P<letter>[ga])(?P<shot>\d+)\.'
    r'(?P<time>-?\d+(?:_\d{1,3}(?!\d))?)(?P<rest>.*)',
    re.IGNORECASE,
)
_NUMBER = r'(?P<time>-?\d+(?:[.p]\d+)?(?:e[-+]\d\d)?)'
_UNIT = r'(?P<unit>[mu]?s(?:ec(?:onds)?)?)(?![a-z])(?!(?<=[_ ]s)\d)'
# A hyphen after a letter or digit separates, and is no sign.
_START = r'(?<!\d)(?<!\d\.)(?!(?<=[a-z\d])-)'
_TIME_WITH_UNIT_PATTERN = re.compile(rf'{_START}{_NUMBER}[ _]*{_UNIT}', re.IGNORECASE)
_MARKED_TIME_PATTERN = re.compile(rf'(?<![a-z])t(?:ime)?[ _=:]*{_NUMBER}', re.IGNORECASE)
_TIME_AFTER_SHOT_PATTERN = re.compile(rf'#\s*\d+[\s,]+{_NUMBER}(?![\w/:.-])')
# A number that touches a letter is part of a word, as in EFIT01, COCOS17 or 129x129.
_LAST_NUMBER_PATTERN = re.compile(
    rf'(?<![a-z]){_START}{_NUMBER}(?![a-z\d])(?!.*(?<![a-z\d])\d+(?![a-z\d]))', re.IGNORECASE
)
_COMMENT_SHOT_PATTERN = re.compile(
    r'(?:#|\b(?:shot|pulse|jpn)[\s#:=]*)\s*(?P<shot>\d++)(?!ms|/)', re.IGNORECASE
)
_NAME_SHOT_PATTERN = re.compile(r'(?<!\d)(?<!\d\.)(?:\d{5,7}|\d{10})(?!\d)')
_SECONDS_BY_INITIAL = {'s': 1.0, 'm': 1e-3, 'u': 1e-6}
_CANDIDATE_UNITS_S = (1.0, 1e-3, 1e-4, 1e-5, 1e-6)
# Longer numbers count milliseconds in some labs, and tenths or hundredths of them in others.
_MAX_EFIT_TIME_DIGITS = 5
_TIME_DECIMALS = 9


@dataclass(frozen=True)
class _Time:
    """A number in a name or comment, with the unit that it states or that is usual for its form."""

    text: str
    stated_unit_s: float | None = None
    usual_unit_s: float | None = None
    is_certain: bool = True
    """False for a number that may be something else, such as the number of a run."""

    @property
    def value(self) -> float:
        whole, _, microseconds = self.text.lower().replace('p', '.').partition('_')
        return float(whole) + math.copysign(int(microseconds or 0) / 1000, float(whole))

    @property
    def resolution(self) -> float:
        match = re.fullmatch(r'-?\d+(?:[.p](\d+))?(?:e(.+))?', self.text.lower())
        return 10.0 ** (int(match[2] or 0) - len(match[1] or '')) if match else 1e-3


def parse_shot(path: Path, comment: str) -> int | None:
    """None if neither names one. 0 is the placeholder of design codes."""
    match = _COMMENT_SHOT_PATTERN.search(comment)
    stated, named = match['shot'].lstrip('0') if match else '', parse_name_shot(path)
    if named is None or not stated:
        return int(stated) if stated else named
    # The comment has six columns for the shot, and a free-form name may hold other numbers.
    if str(named).endswith(stated):
        return named
    if EFIT_NAME_PATTERN.fullmatch(path.name) or len(stated) == len(str(named)):
        raise InputError(
            f'{path}: its first line says shot {stated}, but its name says {named}; rename it.'
        )
    return int(stated)


def parse_name_shot(path: Path) -> int | None:
    if match := EFIT_NAME_PATTERN.fullmatch(path.name):
        return int(match['shot'])
    numbers = _NAME_SHOT_PATTERN.findall(remove_name_time(path.name))
    return int(numbers[0]) if len(numbers) == 1 else None


def remove_name_time(name: str) -> str:
    match = _search_name_time(name)
    return name[: match.start('time')] + '_' + name[match.end('time') :] if match else name


def resolve_time_s(path: Path, comment: str, unit_s: float | None) -> float:
    """Raises InputError if the time is absent, ambiguous or contradicted.

    Args:
        unit_s: The user's unit for numbers that state none.
    """
    named, commented = _parse_name_time(path.name), _parse_comment_time(comment)
    if named and not named.is_certain and _is_shot(named, comment):
        named = None
    times = [time for time in (commented, named) if time]
    if not times:
        raise InputError(f'{path}: neither its name nor its first line has a time; pass `time`.')
    # The best evidence fixes the time, and the other number may only add digits to it.
    reference = max(
        times, key=lambda t: (bool(t.stated_unit_s), t.is_certain, bool(t.usual_unit_s))
    )
    reference_unit_s = reference.stated_unit_s or unit_s or reference.usual_unit_s
    if reference_unit_s is None:
        raise InputError(
            f'{path}: states no time with a unit; if {reference.text} is the time, pass its '
            '`time_unit`, such as s, ms or 10us, or else pass `time`.'
        )
    time_s = reference.value * reference_unit_s
    for other in times:
        if other is not reference:
            time_s = _refine_time_s(path, reference, reference_unit_s, other, unit_s)
    return round(time_s, _TIME_DECIMALS)


def resolve_a_file_time_s(path: Path, time_ms: float, unit_s: float | None) -> float:
    """The format prescribes milliseconds, but a code with another unit in its names uses that."""
    named = _parse_name_time(path.name)
    has_name_unit = named and not named.stated_unit_s and abs(named.value - time_ms) < 1e-3
    return round(time_ms * ((has_name_unit and unit_s) or 1e-3), _TIME_DECIMALS)


def _refine_time_s(
    path: Path, reference: _Time, reference_unit_s: float, other: _Time, user_unit_s: float | None
) -> float:
    time_s, step_s = reference.value * reference_unit_s, reference.resolution * reference_unit_s
    known_unit_s = other.stated_unit_s or other.usual_unit_s
    units_s = [unit for unit in (user_unit_s, known_unit_s) if unit]
    if other.stated_unit_s:
        units_s = [other.stated_unit_s]
    elif not known_unit_s:
        units_s += _CANDIDATE_UNITS_S
    for unit_s in units_s:
        other_step_s = other.resolution * unit_s
        # Without a known unit, a coarse number would agree with any time.
        tolerance_s = max(step_s, other_step_s) if known_unit_s else step_s
        if abs(other.value * unit_s - time_s) < tolerance_s * (1 - 1e-6):
            is_finer = other_step_s < step_s and (other.is_certain or time_s)
            return other.value * unit_s if is_finer else time_s
    if not other.is_certain:
        return time_s
    raise InputError(
        f'{path}: its name and its first line disagree on the time ({reference.text}, which is '
        f'{time_s:g} s, and {other.text}); rename it, or pass `time_unit` or `time`.'
    )


def _is_shot(time: _Time, comment: str) -> bool:
    match = _COMMENT_SHOT_PATTERN.search(comment)
    return match is not None and time.value == int(match['shot'])


def _search_name_time(name: str) -> re.Match[str] | None:
    match = EFIT_NAME_PATTERN.fullmatch(name)
    # g12345.0.25 and g12345.250us are not EFIT's form.
    if match and not re.match(rf'\.\d|{_UNIT}', match['rest'], re.IGNORECASE):
        return match
    start = match.start('time') if match else 0
    text = '_' * start + name[start:]
    for pattern in (_TIME_WITH_UNIT_PATTERN, _MARKED_TIME_PATTERN, _LAST_NUMBER_PATTERN):
        if match := pattern.search(text):
            return match
    return None


def _parse_name_time(name: str) -> _Time | None:
    match = _search_name_time(name)
    if match is None or match.re is not EFIT_NAME_PATTERN:
        return match and _build_time(match)
    time = _Time(match['time'])
    is_usual = len(time.text.lstrip('-').partition('_')[0]) <= _MAX_EFIT_TIME_DIGITS
    return replace(time, usual_unit_s=1e-3) if is_usual else time


def _parse_comment_time(comment: str) -> _Time | None:
    shot = _COMMENT_SHOT_PATTERN.search(comment)
    text = re.sub(r'#\d{7,}ms', '', comment)  # The shot and the time touch.
    for pattern in (_TIME_WITH_UNIT_PATTERN, _MARKED_TIME_PATTERN, _TIME_AFTER_SHOT_PATTERN):
        if match := pattern.search(text):
            time = _build_time(match)
            is_placeholder = not time.value and not (shot and int(shot['shot']))
            return None if is_placeholder else time
    return None


def _build_time(match: re.Match[str]) -> _Time:
    if match.re is _TIME_WITH_UNIT_PATTERN:
        return _Time(match['time'], _SECONDS_BY_INITIAL[match['unit'][0].lower()])
    time = _Time(match['time'], is_certain=match.re is _MARKED_TIME_PATTERN)
    # LIUQE and EFIT++ write seconds, as in t1.0000. In milliseconds, it would precede any plasma.
    magnitude = abs(time.value)
    is_seconds = time.resolution < 1 if magnitude < 1 else magnitude < 10 and time.resolution < 0.1
    return replace(time, usual_unit_s=1.0) if time.is_certain and is_seconds else time
