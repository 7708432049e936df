"""Round tick marks for numbers and for times."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime

from skewlight.drawing.formats import number

_DAY = 86_400
_TIME_STEPS = (1, 5, 15, 60, 300, 900, 3_600, 10_800, 21_600, _DAY, 2 * _DAY, 7 * _DAY, 14 * _DAY)
_TICKS = 5


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: list[tuple[float, str]]

    def place(self, value: float) -> float:
        """From 0 to 100."""
        return round(100 * (value - self.low) / (self.high - self.low), 2)


def _span(values: Iterable[float], width_of_one: float = 0) -> tuple[float, float]:
    """The lowest and the highest. A single value gets `width_of_one`, or else its own size."""
    finite = [float(value) for value in values if math.isfinite(value)] or [0.0]
    low, high = min(finite), max(finite)
    return (
        (low, high)
        if high - low > 1e-9 * abs(high)
        else (low, low + (width_of_one or abs(low) or 1))
    )


def number_axis(values: Iterable[float], widen: bool = True) -> Axis:
    """`widen` moves the ends out to the next ticks."""
    low, high = _span(values)
    power = 10.0 ** math.floor(math.log10((high - low) / _TICKS))
    step = next(power * m for m in (1, 2, 5, 10) if (high - low) / (power * m) <= _TICKS)
    marks = [step * n for n in range(math.floor(low / step), math.ceil(high / step - 1e-9) + 1)]
    if widen:
        low, high = marks[0], marks[-1]
    digits = max(3, math.ceil(math.log10(max(-low, high) / step)) + 1)
    return Axis(low, high, [(m, number(m, digits)) for m in marks if low <= m <= high])


def time_axis(values: Iterable[float]) -> Axis:
    low, high = _span(values, width_of_one=3_600)
    step = next((own for own in _TIME_STEPS if (high - low) / own <= _TICKS + 1), None)
    if step is None:
        first, last = (datetime.fromtimestamp(own, UTC) for own in (low, high))
        months = range(12 * first.year + first.month, 12 * last.year + last.month)
        starts = [datetime(m // 12, m % 12 + 1, 1, tzinfo=UTC) for m in months]
        kept = starts[:: math.ceil(len(starts) / (_TICKS + 1))]
        return Axis(low, high, [(own.timestamp(), f"{own:%b %Y}") for own in kept])
    layout = "%d %b" if step >= _DAY else "%H:%M" if step >= 60 else "%H:%M:%S"
    marks = [step * n for n in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Axis(low, high, [(m, datetime.fromtimestamp(m, UTC).strftime(layout)) for m in marks])
