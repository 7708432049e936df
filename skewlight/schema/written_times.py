"""Times as people, spreadsheets and loggers write them, such as 8 Feb 2013 2:05 PM.

dateutil reads the date. The clock and the zone are read here, because dateutil turns the sign of
GMT+1 around and reads a zone's name differently from one host to the next.
"""

import re
import unicodedata
from datetime import UTC, date, datetime, time, timedelta, timezone
from functools import lru_cache

from dateutil import parser

#: No real time is written with more characters. The limit keeps the patterns below quick.
_MAX_CHARACTERS = 100
#: Hours from UTC. Names that several zones share, such as CST, IST and BST, are left out.
_ZONE_HOURS = {
    "Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2,
    "EEST": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12,
    "NZDT": 13, "EDT": -4, "EST": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8,
}  # fmt: skip
#: Each pattern is replaced in turn, which leaves a date and a clock with colons.
_RESPELLINGS = [
    # 2013年2月8日
    (re.compile(r"(\d{4})\s*[年년]\s*(\d+)\s*[月월]\s*(\d+)\s*[日일]"), r"\1-\2-\3 "),
    # A web server's 08/Feb/2013:14:05:00
    (re.compile(r"(\d{4}):(?=\d\d:\d\d)"), r"\1 "),
    # 2013-02-08_14-05-00 and 8.2.2013 14.05
    (re.compile(r"^(\d+[./-]\d+[./-]\d+)[ T_-](\d\d?)[.-](\d\d)[.-](\d\d)"), r"\1 \2:\3:\4"),
    (re.compile(r"^(\d+[./-]\d+[./-]\d+)[ T_-](\d\d?)[.H-](\d\d)(?![:\d])"), r"\1 \2:\3"),
    # 2 PM
    (re.compile(r"(?<=\s)(\d\d?)\s*(?=[AP]\.?M\b)"), r"\1:00 "),
    # The zone's full name after its offset, as JavaScript and Java add it.
    (re.compile(r"(Z|[-+]\d\d:?\d\d)\s*(\(.*\)|\[.*\])$"), r"\1"),
]
#: ISO 8601 without separators, with a week in place of the month, or with only an hour.
_SHORT_ISO = re.compile(
    r"\d{4}-?(W\d\d-?\d|\d\d-?\d\d)([T ]\d\d(\d\d|\d{4}([.,]\d+)?)?(Z|[-+]\d\d(:?\d\d)?)?)?"
)
#: The time of day, with an optional AM or PM, offset from UTC, and name of a zone.
_CLOCK = re.compile(
    r"""(?:(?<=\d)[T_]|\b)
    (?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?
    (?:\s*(?P<half>[AP])\.?M\b\.?)?
    (?:\s*(?:UTC|GMT)?\s*(?P<sign>[-+])(?P<zone_hours>\d\d?)(?::?(?P<zone_minutes>[0-5]\d))?\b)?
    (?:\s*(?!JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)(?P<zone_name>[A-Z]{1,5})\b)?""",
    re.VERBOSE,
)
#: The first two numbers of a date such as 28/2/2013, where either could be the day.
_DAY_AND_MONTH = re.compile(r"(?<![\d./-])(\d\d?)(?:[./-] ?| )(\d\d?)(?:[./-] ?| )\d")
#: dateutil fills in a missing year, month or hour from a default. A text is parsed with two
#: defaults, and a part that differs between the two results was missing.
_DEFAULTS = (datetime(2000, 1, 1, 0, tzinfo=UTC), datetime(2004, 3, 1, 1, tzinfo=UTC))
_UNKNOWN_FORMAT = "is neither ISO 8601 nor an epoch, nor a date such as 8 Feb 2013 14:05"


class UnreadableTime(ValueError):
    """A value is not a time. `cause` is the end of a sentence whose subject is the value."""

    def __init__(self, value: object, cause: str):
        super().__init__(f"The time {repr(value)[:_MAX_CHARACTERS]} {cause}.")
        self.value = value
        self.cause = cause


def parse_written_time(text: str, day_first: bool | None = None) -> datetime:
    """The moment, with a zone. No part of it is taken from today's date or the host's zone."""
    if len(text) > _MAX_CHARACTERS:
        raise UnreadableTime(text, _UNKNOWN_FORMAT)
    spelling = unicodedata.normalize("NFKC", text).strip().upper()
    for pattern, replacement in _RESPELLINGS:
        spelling = pattern.sub(replacement, spelling)
    date_text = spelling
    clock = _CLOCK.search(spelling)
    if clock:
        date_text = f"{spelling[: clock.start()]} {spelling[clock.end() :]}"
    try:
        if _SHORT_ISO.fullmatch(spelling):
            moment = datetime.fromisoformat(spelling)
            return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        day = _read_date(date_text.removesuffix(" UTC"), day_first)
        midnight = datetime.combine(day, time(), _read_zone(clock) if clock else UTC)
        return midnight + _read_clock(clock) if clock else midnight
    except UnreadableTime as error:
        raise UnreadableTime(text, error.cause) from None
    except (ValueError, ArithmeticError):
        raise UnreadableTime(text, _UNKNOWN_FORMAT) from None


def has_day_first(text: str) -> bool | None:
    """True for 28/2/2013 and False for 2/28/2013. It is None where the text does not tell."""
    numbers = _DAY_AND_MONTH.search(_CLOCK.sub(" ", text.upper()))
    if not numbers or (int(numbers[1]) > 12) == (int(numbers[2]) > 12):
        return None
    return int(numbers[1]) > 12


@lru_cache(maxsize=4096)
def _read_date(text: str, day_first: bool | None) -> date:
    numbers = _DAY_AND_MONTH.search(text)
    if day_first is None:
        day_first = has_day_first(text)
    reading, other_reading = (
        parser.parse(text, default=default, ignoretz=True, dayfirst=bool(numbers and day_first))
        for default in _DEFAULTS
    )
    if reading.date() != other_reading.date():
        raise UnreadableTime(text, "lacks a year or a month. Write it as 2013-02-08T14:05:00Z")
    if reading.hour == other_reading.hour:
        # The clock was cut out before, so dateutil has taken some stray number for an hour.
        raise UnreadableTime(text, _UNKNOWN_FORMAT)
    if numbers and day_first is None and reading.day != reading.month:
        raise UnreadableTime(text, "could have the day or the month first. Write it as 2013-02-08")
    return reading.date()


def _read_clock(clock: re.Match[str]) -> timedelta:
    hour = int(clock["hour"])
    minute = int(clock["minute"])
    second = float((clock["second"] or "0").replace(",", "."))
    if clock["half"] and hour <= 12:
        hour = hour % 12 + (12 if clock["half"] == "P" else 0)
    since_midnight = timedelta(hours=hour, minutes=minute, seconds=second)
    # ISO 8601 allows 24:00 and a leap second.
    if minute > 59 or second >= 61 or since_midnight > timedelta(days=1):
        raise UnreadableTime(clock.string, "has an hour, a minute or a second that does not exist")
    return since_midnight


def _read_zone(clock: re.Match[str]) -> timezone:
    if clock["sign"]:
        offset = timedelta(hours=int(clock["zone_hours"]), minutes=int(clock["zone_minutes"] or 0))
        return timezone(offset if clock["sign"] == "+" else -offset)
    name = clock["zone_name"] or "UTC"
    if name not in _ZONE_HOURS:
        raise UnreadableTime(
            clock.string,
            f"has the zone {name}, which is unknown or names several zones. "
            "Write its offset, such as +05:30",
        )
    return timezone(timedelta(hours=_ZONE_HOURS[name]))
