"""The axes of charts: their ranges, and tick marks at round numbers or round times."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from skewlight.drawing.formats import number

_MINUTE_SECONDS = 60
_HOUR_SECONDS = 3_600
_DAY_SECONDS = 86_400
#: The distances between ticks that a time axis may use. Longer periods get ticks at months.
_TIME_STEPS_SECONDS = (
    *(1, 5, 15),
    *(minutes * _MINUTE_SECONDS for minutes in (1, 5, 15)),
    *(hours * _HOUR_SECONDS for hours in (1, 3, 6)),
    *(days * _DAY_SECONDS for days in (1, 2, 7, 14)),
)
#: An axis has about this many steps, so that its labels do not overlap in a narrow chart.
_TARGET_STEPS = 5
#: A relative difference below this is taken for floating-point error.
_ROUNDING_ERROR = 1e-9

#: A tick's value and its label.
Tick = tuple[float, str]


@dataclass(frozen=True)
class Axis:
    """A linear scale from `low` to `high`."""

    low: float
    high: float
    ticks: list[Tick]

    def place(self, value: float) -> float:
        """Return the position of a value as a percentage: 0 at `low` and 100 at `high`."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)


def number_axis(values: Iterable[float], widen: bool = True) -> Axis:
    """Return an axis that covers the values, with a step of 1, 2 or 5 times a power of ten.

    With `widen`, both ends of the axis move outwards to the next tick.

    >>> [label for _, label in number_axis([3, 42]).ticks]
    ['0', '10', '20', '30', '40', '50']
    """
    low, high = _value_range(values)
    power_of_ten = 10.0 ** math.floor(math.log10((high - low) / _TARGET_STEPS))
    round_steps = [power_of_ten * factor for factor in (1, 2, 5, 10)]
    step = next(step for step in round_steps if (high - low) / step <= _TARGET_STEPS)
    first_multiple = math.floor(low / step)
    last_multiple = math.ceil(high / step - _ROUNDING_ERROR)
    positions = [step * multiple for multiple in range(first_multiple, last_multiple + 1)]
    if widen:
        low = positions[0]
        high = positions[-1]
    # The labels need enough digits for neighbouring ticks to differ.
    digits = max(3, math.ceil(math.log10(max(-low, high) / step)) + 1)
    ticks = [(value, number(value, digits)) for value in positions if low <= value <= high]
    return Axis(low, high, ticks)


def time_axis(values: Iterable[float]) -> Axis:
    """Return an axis for times in seconds since 1970. Its labels are in UTC.

    >>> [label for _, label in time_axis([0, 7_200]).ticks]
    ['00:00', '01:00', '02:00']
    """
    low, high = _value_range(values, single_value_width=_HOUR_SECONDS)
    for step in _TIME_STEPS_SECONDS:
        if (high - low) / step <= _TARGET_STEPS + 1:
            return Axis(low, high, _evenly_spaced_time_ticks(low, high, step))
    return Axis(low, high, _month_ticks(low, high))


def _value_range(values: Iterable[float], single_value_width: float = 0) -> tuple[float, float]:
    """Return the lowest and the highest finite value, moved apart if they are equal."""
    finite = [float(value) for value in values if math.isfinite(value)] or [0.0]
    low = min(finite)
    high = max(finite)
    if high - low > _ROUNDING_ERROR * abs(high):
        return low, high
    width = single_value_width or abs(low) or 1
    return low, low + width


def _evenly_spaced_time_ticks(low: float, high: float, step_seconds: int) -> list[Tick]:
    if step_seconds >= _DAY_SECONDS:
        label_format = "%d %b"
    elif step_seconds >= _MINUTE_SECONDS:
        label_format = "%H:%M"
    else:
        label_format = "%H:%M:%S"
    multiples = range(math.ceil(low / step_seconds), math.floor(high / step_seconds) + 1)
    times = [step_seconds * multiple for multiple in multiples]
    return [(time, datetime.fromtimestamp(time, UTC).strftime(label_format)) for time in times]


def _month_ticks(low: float, high: float) -> list[Tick]:
    """Return ticks at the starts of months, skipping months if there are too many."""
    first = datetime.fromtimestamp(low, UTC)
    last = datetime.fromtimestamp(high, UTC)
    # Months are numbered from January of the year 0. The range begins after `first`'s month.
    months = range(12 * first.year + first.month, 12 * last.year + last.month)
    starts = [datetime(month // 12, month % 12 + 1, 1, tzinfo=UTC) for month in months]
    stride = math.ceil(len(starts) / (_TARGET_STEPS + 1))
    return [(start.timestamp(), f"{start:%b %Y}") for start in starts[::stride]]
