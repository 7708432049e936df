"""Formats numbers, feature values and times for people to read."""

import json
import math
import struct
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from skewlight.schema.clock import SYSTEM_CLOCK, Clock
from skewlight.schema.times import format_time, parse_time

_MINUS = "\N{MINUS SIGN}"
#: Below this size a float holds every whole number exactly, so all its digits are worth showing.
_EXACT_INTEGER_LIMIT = 1e15
#: A smaller number would be a long row of zeros without an exponent.
_SMALLEST_PLAIN_NUMBER = 1e-9
#: Nobody sends this many digits of a number that fits into 32 bits. They come from widening it.
_WIDENED_DIGITS = 14
_SECONDS_BY_UNIT = {"day": 86_400, "hour": 3_600, "minute": 60, "second": 1}


def number(value: float | None, digits: int = 3) -> str:
    """Format a number with `digits` significant digits, or a large one as a whole number.

    >>> number(0.12345), number(12345.6)
    ('0.123', '12,346')
    """
    if value is None or math.isnan(value):
        return "\N{EN DASH}"
    is_large = 10**digits <= abs(value) + 0.5 < _EXACT_INTEGER_LIMIT
    # Adding 0.0 turns a negative zero into zero.
    text = f"{value:,.0f}" if is_large else f"{value + 0.0:.{digits}g}"
    return text.replace("-", _MINUS)


def signed(value: float) -> str:
    """Format a number, with a plus sign if it is positive."""
    return f"+{number(value)}" if value > 0 else number(value)


def percent(share: float) -> str:
    """Format a share as a percentage. A share between 0 and 1 is never rounded to 0% or 100%.

    >>> percent(0.25), percent(0.0001)
    ('25%', '<0.1%')
    """
    if 0 < share < 0.0005:
        return "<0.1%"
    if 0.9995 <= share < 1:
        return ">99.9%"
    return f"{share:.1%}".replace(".0%", "%").replace("-", _MINUS)


def shown(value: Any) -> str:
    """Format a value as it came: a number with all its digits, and a nested value as JSON.

    >>> shown(90210.0), shown(12345678.9), shown(0.00001), shown(None)
    ('90210', '12345678.9', '0.00001', 'missing')
    >>> shown({"city": "Zürich", "new": True, "tags": [1.5, None]})
    '{"city": "Zürich", "new": true, "tags": [1.5, null]}'
    """
    if value is None:
        return "missing"
    # A record refers to a stored image by the image's digest.
    if isinstance(value, dict) and list(value) == ["sha256"]:
        return f"#{str(value['sha256'])[:8]}"
    if isinstance(value, bool | dict | list | tuple):
        return json.dumps(value, ensure_ascii=False, default=str)
    if not isinstance(value, float):
        return str(value)
    if value and not _SMALLEST_PLAIN_NUMBER <= abs(value) < _EXACT_INTEGER_LIMIT:
        return repr(float(value))
    return f"{Decimal(_digits(value + 0.0)).normalize():f}"


def _digits(value: float) -> str:
    """The shortest digits of a number, without those that arithmetic or widening has added.

    >>> _digits(0.1 + 0.2), _digits(0.10000000149011612), _digits(0.1234567890123456)
    ('0.3', '0.1', '0.1234567890123456')
    """
    exact = repr(float(value))
    if value.is_integer() or len(Decimal(exact).as_tuple().digits) < _WIDENED_DIGITS:
        return exact
    if math.isclose(float(short := f"{value:.12g}"), value, rel_tol=5e-16):
        return short
    narrow = struct.pack("f", value)
    if struct.unpack("f", narrow)[0] != value:
        return exact
    candidates = (f"{value:.{digits}g}" for digits in range(1, 10))
    return next(text for text in candidates if struct.pack("f", float(text)) == narrow)


def rounded(value: Any, digits: int = 7) -> str:
    """Format a value that was computed, such as a bin's edge. Its whole part keeps every digit.

    >>> rounded(2 / 3), rounded(123456789.123)
    ('0.6666667', '123456789')
    """
    if not (isinstance(value, float) and math.isfinite(value)):
        return shown(value)
    return shown(float(round(value) if abs(value) >= 10**digits else f"{value:.{digits}g}"))


def listed(phrases: Sequence[str]) -> str:
    """Join phrases as a sentence lists them.

    >>> listed(["a", "b", "c"]), listed(["a"])
    ('a, b and c', 'a')
    """
    return " and ".join(filter(None, [", ".join(phrases[:-1]), *phrases[-1:]]))


def moment(when: float | str) -> str:
    """Format a time to the minute, in UTC. It takes seconds since 1970 or `format_time`'s text.

    >>> moment(90)
    '1970-01-01 00:01'
    """
    timestamp = when if isinstance(when, str) else format_time(when)
    return timestamp[: len("2013-02-08T14:05")].replace("T", " ")


def ago(when: str, clock: Clock = SYSTEM_CLOCK) -> str:
    """Say how long ago an ISO 8601 time was, for example "3 minutes ago"."""
    elapsed_seconds = clock.now() - parse_time(when)
    return f"{duration(elapsed_seconds)} ago" if elapsed_seconds >= 2 else "just now"


def duration(seconds: float) -> str:
    """Say a length of time in whole units, rounded down.

    >>> duration(100), duration(200_000)
    ('100 seconds', '2 days')
    """
    for unit, unit_seconds in _SECONDS_BY_UNIT.items():
        # A unit is used only from two upwards, so its name is always plural.
        if seconds >= 2 * unit_seconds:
            return f"{seconds // unit_seconds:,.0f} {unit}s"
    return "a second"
