"""Numbers, values and times as people read them."""

import math
from typing import Any

from skewlight.schema.clock import SYSTEM_CLOCK, Clock
from skewlight.schema.times import format_time, parse_time

_MINUS = "\u2212"


def number(value: float | None, digits: int = 3) -> str:
    """About `digits` significant ones, without an exponent for everyday sizes."""
    if value is None or math.isnan(value):
        return "\u2013"
    whole = 10**digits <= abs(value) + 0.5 < 1e15
    return (f"{value:,.0f}" if whole else f"{value + 0.0:.{digits}g}").replace("-", _MINUS)


def signed(value: float) -> str:
    return "+" * (value > 0) + number(value)


def percent(share: float) -> str:
    if 0 < share < 0.0005:
        return "<0.1%"
    if 0.9995 <= share < 1:
        return ">99.9%"
    return f"{share:.1%}".replace(".0%", "%").replace("-", _MINUS)


def shown(value: Any) -> str:
    """A feature's value. Whole numbers keep every digit, since they may be codes."""
    if value is None:
        return "missing"
    if isinstance(value, dict) and list(value) == ["sha256"]:
        return f"#{str(value['sha256'])[:8]}"
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else f"{value:.7g}"
    return str(value)


def moment(when: float | str) -> str:
    """To the minute, in UTC; from seconds, or from what `format_time` gave."""
    return (when if isinstance(when, str) else format_time(when))[:16].replace("T", " ")


def ago(when: str, clock: Clock = SYSTEM_CLOCK) -> str:
    """How long before now a time that `format_time` gave was, such as "3 minutes ago"."""
    seconds = max(clock.now() - parse_time(when), 0)
    for unit, length in ("day", 86_400), ("hour", 3_600), ("minute", 60), ("second", 1):
        if seconds >= 2 * length:
            return f"{seconds // length:,.0f} {unit}s ago"
    return "just now"
