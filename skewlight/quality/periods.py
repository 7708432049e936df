"""How `--every` cuts a version's predictions into periods: by time, or by their number."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np

from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.store.ledger.parts import DAY_SECONDS

#: One question may ask for this many periods of one version.
MAX_PERIODS = 100_000
_WEEK_SECONDS = 7 * DAY_SECONDS
_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3_600, "d": DAY_SECONDS, "w": _WEEK_SECONDS}
_MONTHS_BY_UNIT = {"mo": 1, "y": 12}
#: 1970 began on a Thursday, and weeks begin on Mondays.
_FIRST_MONDAY = 4 * DAY_SECONDS


@dataclass(frozen=True)
class Every:
    count: int
    unit: Literal["events", "seconds", "months"]

    @staticmethod
    def parse(text: str | int) -> "Every":
        """Read a number of events, or a length of time.

        >>> Every.parse("2000"), Every.parse("1mo")
        (Every(count=2000, unit='events'), Every(count=1, unit='months'))
        """
        match = re.fullmatch(r"([1-9][0-9]{0,11}) ?(mo|[smhdwy])?", str(text).strip())
        if not match or (match[2] and len(match[1]) > 4):
            raise SkewlightError(
                f"--every takes a number of events such as 2000, or a time such as 6h, 1d, 1w or "
                f"1mo; not {text!r}."
            )
        count = int(match[1])
        if match[2] in _MONTHS_BY_UNIT:
            return Every(count * _MONTHS_BY_UNIT[match[2]], "months")
        if match[2]:
            return Every(count * _SECONDS_BY_UNIT[match[2]], "seconds")
        return Every(count, "events")

    def edges(self, first: float, last: float) -> Array:
        """The starts of the periods that hold `first` to `last`, and the end of the last period.

        They are times in UTC, or for a number of events the serials in the ledger.

        >>> Every.parse(2000).edges(1, 4500).tolist()
        [1.0, 2001.0, 4001.0, 6001.0]
        """
        if self.unit == "months":
            times = np.floor([first, last]).astype("datetime64[s]")
            first, last = times.astype("datetime64[M]").astype(int).tolist()
        origin = 1 if self.unit == "events" else 0
        if self.unit == "seconds" and self.count % _WEEK_SECONDS == 0:
            origin = _FIRST_MONDAY
        first_period = int((first - origin) // self.count)
        last_period = int((last - origin) // self.count)
        if last_period - first_period >= MAX_PERIODS:
            raise SkewlightError(
                f"That makes {last_period - first_period + 1:,} periods, and the limit is "
                f"{MAX_PERIODS:,}. Give a longer --every, or --since and --until."
            )
        edges = origin + np.arange(first_period, last_period + 2) * self.count
        if self.unit == "months":
            edges = edges.astype("datetime64[M]").astype("datetime64[s]").astype(int)
        return edges.astype(float)
