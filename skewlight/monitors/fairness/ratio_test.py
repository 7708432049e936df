"""Following one protected column's decision rates, a few hundred predictions at a time.

Every look tests every pair of groups, over windows that begin at several earlier looks. So a
disparity that begins after a fair year is not diluted by that year. Each pair and each beginning
has its own share of `FALSE_ALARM_CHANCE`, and the shares add up to less than one.
"""

import math

import msgspec
import numpy as np

from skewlight.monitors.fairness.evidence import log_evidence
from skewlight.monitors.history import lifetime
from skewlight.quality.fairness.groups import LEFTOVERS, MIN_GROUP_EVENTS
from skewlight.schema.arrays import Array

#: The chance of any false alarm on one column of one version, however long it runs.
FALSE_ALARM_CHANCE = 0.01
#: About this many windows are kept for each doubling of their length.
_DENSITY = 3


class Checkpoint(msgspec.Struct):
    look: int
    #: The time of the first prediction after it. None until there is one.
    time: float | None
    #: For each group, the predictions and the positive decisions up to here.
    totals: list[tuple[int, int]]


class Violation(msgspec.Struct):
    """Two groups whose ratio was shown to be below the limit."""

    lower_group: int
    higher_group: int
    #: The looks at which its window began and ended.
    first_look: int
    last_look: int
    since: float | None
    #: The predictions and the positive decisions of each group in that window.
    lower: tuple[int, int]
    higher: tuple[int, int]


class RatioState(msgspec.Struct):
    checkpoints: list[Checkpoint] = msgspec.field(default_factory=lambda: [Checkpoint(0, None, [])])
    violation: Violation | None = None


class RatioTest:
    def __init__(self, state: RatioState, limit: float):
        self._limit = limit
        self._looks = [checkpoint.look for checkpoint in state.checkpoints]
        self._times = [checkpoint.time for checkpoint in state.checkpoints]
        #: Shape (checkpoints, groups, 2).
        self._totals = np.array([checkpoint.totals for checkpoint in state.checkpoints], np.int64)
        self._totals = self._totals.reshape(len(self._looks), len(state.checkpoints[0].totals), 2)
        self.violation = state.violation

    def state(self) -> RatioState:
        columns = self._looks, self._times, self._totals.tolist()
        return RatioState(list(map(Checkpoint, *columns)), self.violation)

    def look(self, groups: Array, is_decided: Array, time: float) -> None:
        """Take in the next predictions, the first of which is of this time."""
        self._add(groups, is_decided, time)
        if self.violation:
            self._end_violation_if_over(self.violation)
        if not self.violation:
            self.violation = self._find_violation()

    def _add(self, groups: Array, is_decided: Array, time: float) -> None:
        if (new_groups := int(groups.max()) + 1 - self._totals.shape[1]) > 0:
            self._totals = np.pad(self._totals, [(0, 0), (0, new_groups), (0, 0)])
        group_count = self._totals.shape[1]
        counts = [np.bincount(part, None, group_count) for part in (groups, groups[is_decided])]
        latest = self._totals[-1] + np.column_stack(counts)
        self._times[-1] = time
        now = self._looks[-1] + 1
        self._keep([now - look <= lifetime(look, _DENSITY) for look in self._looks])
        self._looks.append(now)
        self._times.append(None)
        self._totals = np.concatenate([self._totals, latest[None]])

    def _keep(self, is_kept: list[bool]) -> None:
        self._looks = [look for look, kept in zip(self._looks, is_kept, strict=True) if kept]
        self._times = [time for time, kept in zip(self._times, is_kept, strict=True) if kept]
        self._totals = self._totals[is_kept]

    def _windows(self) -> Array:
        """The counts since each earlier checkpoint, of shape (windows, groups, 2)."""
        return np.asarray(self._totals[-1] - self._totals[:-1])

    def _find_violation(self) -> Violation | None:
        windows = self._windows()
        is_judged = windows[:, :, 0] >= MIN_GROUP_EVENTS
        is_judged[:, : len(LEFTOVERS)] = False
        rates = np.where(is_judged, windows[:, :, 1] / np.maximum(windows[:, :, 0], 1), np.nan)
        starts, lower, higher = np.nonzero(rates[:, :, None] < self._limit * rates[:, None, :])
        if not len(starts):
            return None
        evidence = log_evidence(windows[starts, lower], windows[starts, higher], self._limit)
        evidence += _log_share(np.take(self._looks, starts))
        evidence += _log_share(lower - len(LEFTOVERS)) + _log_share(higher - len(LEFTOVERS))
        best = int(evidence.argmax())
        if evidence[best] < -math.log(FALSE_ALARM_CHANCE):
            return None
        start = starts[best]
        return Violation(
            lower_group=int(lower[best]),
            higher_group=int(higher[best]),
            first_look=self._looks[start],
            last_look=self._looks[-1],
            since=self._times[start],
            lower=tuple(windows[start, lower[best]].tolist()),
            higher=tuple(windows[start, higher[best]].tolist()),
        )

    def _end_violation_if_over(self, violation: Violation) -> None:
        """It is over when later predictions meet the limit: clearly, or for as long as it took."""
        windows = self._windows()
        starts = np.array(self._looks[:-1])
        lower = windows[:, violation.lower_group]
        higher = windows[:, violation.higher_group]
        meets_limit = lower[:, 1] * higher[:, 0] >= self._limit * higher[:, 1] * lower[:, 0]
        is_long = self._looks[-1] - starts >= violation.last_look - violation.first_look
        evidence = log_evidence(higher, lower, 1 / self._limit) + _log_share(starts)
        is_clear = evidence >= -math.log(FALSE_ALARM_CHANCE)
        is_over = (starts >= violation.last_look) & ((meets_limit & is_long) | is_clear)
        if is_over.any():
            # The earlier predictions must not raise it again.
            self._keep([look >= starts[is_over].max() for look in self._looks])
            self.violation = None


def _log_share(numbers: Array) -> Array:
    """The shares of the numbers 0, 1, 2 and so on add up to one."""
    return np.asarray(-np.log(numbers + 1.0) - np.log(numbers + 2.0))
