"""Times, as seconds since 1970 in UTC. A time without a zone is in UTC on every host."""

import math
from datetime import UTC, datetime

_LAST_SECOND = 253_402_300_799  # of the year 9999
#: Epoch seconds reach this in the year 5138, so a larger number counts finer units.
_FINER_THAN_SECONDS = 1e11


def parse_time(value: str | float) -> float:
    """ISO 8601, or epoch seconds, milliseconds, microseconds or nanoseconds."""
    if isinstance(value, str):
        try:
            moment = datetime.fromisoformat(value if value[-1:] == "Z" else _tidied(value))
            seconds = (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
        except ValueError:
            seconds = _epoch(float(value))
    else:
        seconds = _epoch(value)
    if not -_FINER_THAN_SECONDS / 2 < seconds <= _LAST_SECOND:
        raise ValueError(value)
    return seconds


def _tidied(text: str) -> str:
    return text.strip().upper().removesuffix(" UTC")


def _epoch(number: float) -> float:
    while _FINER_THAN_SECONDS <= number < math.inf:
        number /= 1000
    return number


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")
