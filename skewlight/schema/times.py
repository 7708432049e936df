"""Reading and writing times. Inside Skewlight, a time is the seconds since 1970 in UTC.

A time that is written without a zone is read as UTC, whatever the host's zone is.
"""

import math
import re
from datetime import UTC, datetime

from skewlight.schema.written_times import UnreadableTime, parse_written_time

#: The last second of the year 9999, which is the latest time that Python can write.
_LAST_SECOND = 253_402_300_799
#: Epoch seconds reach this in the year 5138, so a larger number must count a finer unit.
_FINER_THAN_SECONDS = 1e11
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?\s*", re.IGNORECASE)
#: A date, and perhaps minutes and seconds, without separators. As epochs, these numbers would be
#: in 1970, in 1976, or after 2570.
_COMPACT_TIME = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:(\d\d)(\d\d)(\d\d)?)?")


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
    # fromisoformat is quick, but accepts too much: it reads 1769072601545 as a day in 1769, and the
    # clock 14.05 as a moment after 14:00. So it gets only texts that have their separators where
    # 2013-02-08T14:05 or 2013-02-08 has them.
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
    # Most times are recent epochs, in seconds or in milliseconds, so those are tried first.
    if 1e9 <= number < 1e10:
        return number
    if 1e12 <= number < 1e13:
        return number / 1000
    seconds = compact_time(number)
    return epoch_seconds(number) if seconds is None else seconds


def compact_time(number: float) -> float | None:
    """The time that a number such as 20130208 or 20130208140500 spells, if it spells one."""
    if not (1e7 < number < 1e14 and number % 1 == 0):
        return None
    match = _COMPACT_TIME.fullmatch(str(int(number)))
    if not match:
        return None
    year, month, day, hour, minute, second = map(int, match.groups(default="0"))
    try:
        return datetime(year, month, day, hour, minute, second, tzinfo=UTC).timestamp()
    except ValueError:
        return None


def epoch_seconds(number: float) -> float:
    """Seconds from an epoch in any unit. A number too large even for nanoseconds gives infinity."""
    if number >= _FINER_THAN_SECONDS * 1e9:
        return math.inf
    while number >= _FINER_THAN_SECONDS:
        number /= 1000
    return number


def format_time(seconds: float) -> str:
    """The time in ISO 8601, such as 2013-02-08T14:05:00Z."""
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
