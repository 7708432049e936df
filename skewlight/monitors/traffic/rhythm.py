"""Learn how long a model's traffic pauses, so that only a longer pause counts as silence.

A pause is compared with those at the same time of day on earlier days, and on the same weekday.
So nights, weekends and batches are expected, while a stop in the busy hours is not.
"""

from dataclasses import dataclass

import numpy as np

from skewlight.monitors.traffic import constants
from skewlight.monitors.traffic.constants import DAY, HOUR
from skewlight.schema.arrays import Array

_WEEK_DAYS = 7


@dataclass(frozen=True)
class Rhythm:
    """The pauses in a series of times. Its field names are a stored format.

    >>> nightly = Rhythm().after(np.arange(10) * 86_400.0)
    >>> nightly.longest_usual_pause() / 3_600
    27.0
    """

    first: float | None = None
    last: float | None = None
    #: The start and the length of the longest pause that began in each hour, in whole seconds.
    pauses: tuple[tuple[int, int], ...] = ()

    def after(self, times: Array) -> "Rhythm":
        """The rhythm with these times added. Those that are not after `last` are ignored."""
        times = np.sort(times if self.last is None else times[times > self.last])
        if not len(times):
            return self
        first = float(times[0]) if self.first is None else self.first
        last = float(times[-1])
        starts = np.concatenate([[first if self.last is None else self.last], times[:-1]])
        lengths = times - starts
        is_pause = lengths >= constants.SHORTEST_PAUSE_SECONDS
        if not is_pause.any():
            return Rhythm(first, last, self.pauses)
        new = np.column_stack([starts[is_pause], lengths[is_pause]]).astype(int)
        # Only the last known pause can share its hour with a new one.
        known = np.array(self.pauses[-1:], int).reshape(-1, 2)
        pauses = (*self.pauses[:-1], *_longest_of_each_hour(np.concatenate([known, new])))
        forgotten_before = last - constants.RHYTHM_DAYS * DAY
        oldest = next((n for n, pause in enumerate(pauses) if sum(pause) >= forgotten_before), 0)
        return Rhythm(first, last, pauses[oldest:])

    def longest_usual_pause(self) -> float:
        """For how many seconds after `last` the traffic may pause without being late."""
        if self.first is None or self.last is None or not self.pauses:
            return 0.0
        days = np.arange(1, constants.RHYTHM_DAYS + 1)
        days = days[self.last - days * DAY + constants.EARLY_STOP_SECONDS >= self.first]
        if not len(days):
            hours = np.arange(1, constants.FIRST_DAY_HOURS + 1)
            moments = self.last - hours * HOUR
            return _with_margin(self._pauses_at(moments[moments + HOUR > self.first]))
        lengths = self._pauses_at(self.last - days * DAY)
        same_weekday = lengths[days % _WEEK_DAYS == 0]
        return max(_with_margin(lengths), _with_margin(same_weekday), self._by_chance(lengths))

    def _by_chance(self, lengths: Array) -> float:
        """How long a pause may be in thin, random traffic. It is 0 for traffic on a schedule."""
        median, deviation = _median_and_deviation(np.array(self.pauses, float)[:, 1])
        if deviation < constants.RANDOM_PAUSE_SPREAD * median:
            return 0.0
        of_all, of_usual = constants.RANDOM_PAUSE_FACTORS
        return min(of_all * median, of_usual * float(np.median(lengths)))

    def _pauses_at(self, moments: Array) -> Array:
        """For each moment, the longest pause that was under way or was about to begin."""
        starts, lengths = np.array(self.pauses, float).T
        has_begun = starts <= moments[:, None] + constants.EARLY_STOP_SECONDS
        is_over = starts + lengths <= moments[:, None]
        return np.asarray((lengths * (has_begun & ~is_over)).max(axis=1))


def _longest_of_each_hour(pauses: Array) -> list[tuple[int, int]]:
    """`pauses` has shape (pauses, 2): the start and the length of each."""
    hours = pauses[:, 0] // HOUR
    order = np.lexsort((-pauses[:, 1], hours))
    _, firsts = np.unique(hours[order], return_index=True)
    return [(start, length) for start, length in pauses[order[firsts]].tolist()]


def _median_and_deviation(lengths: Array) -> tuple[float, float]:
    """The higher median, and the lower median of the absolute deviations from it."""
    median = float(np.quantile(lengths, 0.5, method="higher"))
    return median, float(np.quantile(np.abs(lengths - median), 0.5, method="lower"))


def _with_margin(lengths: Array) -> float:
    """The longest pause that is still like these."""
    if not len(lengths):
        return 0.0
    usual, deviation = _median_and_deviation(lengths)
    longest = float(lengths[lengths <= constants.PRECEDENT_FACTOR * usual].max())
    scheduled = max(constants.LONG_PAUSE_GROWTH_SECONDS, constants.LONG_PAUSE_GROWTH * usual)
    growth = min(constants.SHORT_PAUSE_GROWTH * usual, scheduled)
    return max(longest + growth, usual + constants.PAUSE_DEVIATIONS * deviation)
