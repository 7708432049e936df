"""Times, as seconds since 1970 in UTC. A time without a zone is in UTC on every host."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime

from skewlight.schema.written_times import UnreadableTime, parse_written_time

_LAST_SECOND = 253_402_300_799  # of the year 9999
#: Epoch seconds reach this in the year 5138, so a larger number counts finer units.
_FINER_THAN_SECONDS = 1e11
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)
#: A date, and perhaps minutes and seconds, without separators. As epochs, these numbers would be
#: in 1970, in 1976, or after 2570.
_COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:(\d\d)(\d\d)(\d\d)?)?")


def parse_time(value: str | float, day_first: bool | None = None) -> float:
    """Read ISO 8601, an epoch in seconds down to nanoseconds, or a time as people write it.

    `day_first` says how to read 01/02/2013, which is refused without it. The message of the
    `ValueError` names the value and the cause.

    >>> parse_time("2013/02/08 14:05") == parse_time("1360332300000") == 1360332300
    True
    """
    seconds = _from_text(value, day_first) if isinstance(value, str) else _from_number(value)
    if not -_FINER_THAN_SECONDS / 2 < seconds <= _LAST_SECOND:
        raise UnreadableTime(value, "is too far in the past or the future")
    return seconds


def _from_text(text: str, day_first: bool | None) -> float:
    # Only the usual shape takes the quick way, since fromisoformat accepts too much: it reads
    # 1769072601545 as a day in 1769, and the clock 14.05 as a moment after 14:00.
    if (text[13:14] == ":" and text[10] in "T ") or (len(text) == 10 and text[4:8:3] == "--"):
        try:
            moment = datetime.fromisoformat(text)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        except ValueError:
            pass
    if text.isdecimal() or _NUMBER.fullmatch(text):
        return _from_number(float(text))
    return parse_written_time(text, day_first).timestamp()


def _from_number(number: float) -> float:
    if 1e9 <= number < 1e10:
        return number
    if 1e12 <= number < 1e13:
        return number / 1000
    seconds = compact_time(number)
    return epoch_seconds(number) if seconds is None else seconds


def compact_time(number: float) -> float | None:
    """The time that a number such as 20130208 or 20130208140500 spells, if it spells one."""
    if 1e7 < number < 1e14 and number % 1 == 0 and (parts := _COMPACT.fullmatch(str(int(number)))):
        year, month, day, hour, minute, second = map(int, parts.groups("0"))
        with suppress(ValueError):
            return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    return None


def epoch_seconds(number: float) -> float:
    """Seconds from an epoch in any unit. What is too large even for nanoseconds is infinite."""
    if number >= _FINER_THAN_SECONDS * 1e9:
        return math.inf
    while number >= _FINER_THAN_SECONDS:
        number /= 1000
    return number


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
