"""Cutting a version's predictions into cohorts: one for each period and segment."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from skewlight.quality import constants
from skewlight.quality.history import QualityHistory
from skewlight.quality.periods import Every
from skewlight.quality.segments import MAX_SEGMENTS, Segmenter
from skewlight.quality.tally import LedgerRows, Tally, groups_of, merge_tallies
from skewlight.schema.arrays import Array
from skewlight.store.ledger import parts
from skewlight.store.ledger.parts import MICROSECONDS

#: To bound memory, one pass over the ledger fills this many periods; fewer if they have segments.
_PERIODS_PER_PASS = 500
_SEGMENTED_PERIODS_PER_PASS = 16
#: A cohort's tallies are merged whenever it has this many.
_MOST_PIECES = 32
#: With more rows than this, a scan reads features only from the time at which labels run out.
_ALWAYS_ESTIMATED_ROWS = 1_000_000
_SEGMENT_PLACES = MAX_SEGMENTS + 2


@dataclass(frozen=True)
class Cohort:
    """The predictions from `start` to just before `end`, or those of one segment among them."""

    start: float
    end: float
    segment: str | None
    tally: Tally
    #: Those of its rows whose labels are complete, if there are any.
    mature: Tally | None


def cohorts(
    history: QualityHistory,
    every: Every | None = None,
    column: str | None = None,
    since: float | None = None,
    until: float | None = None,
    must_estimate: bool = False,
) -> Iterator[Cohort]:
    """The cohorts that have rows, by period and then by segment. `column` is the ledger's.

    Without `every` there is one period. It is cut where the labels run out, and at both ends of the
    latest request for labels. With `must_estimate`, every cohort has its expectation.
    """
    since = -math.inf if since is None else since
    until = math.inf if until is None else until
    days = [day.tally for day in history.days.values()]
    days = [tally for tally in days if tally.latest >= since and tally.earliest < until]
    if not days or since >= until:
        return
    first = max(since, days[0].earliest)
    end = min(until, just_after(days[-1].latest))
    reader = _CohortReader(history, days, column, must_estimate)
    if every and every.unit == "events":
        yield from reader.by_serial(every, first, end)
    elif every:
        edges = every.edges(first, max(first, end - 1 / MICROSECONDS))
        yield from reader.by_time(np.unique(edges.clip(since, until)))
    else:
        yield from reader.by_time(_natural_edges(history, days, first, end))


def just_after(time: float) -> float:
    """The first time that the ledger can tell from this one."""
    return (math.floor(time * MICROSECONDS + 0.5) + 1) / MICROSECONDS


def _natural_edges(history: QualityHistory, days: list[Tally], first: float, end: float) -> Array:
    def lack_labels(since: float, until: float) -> bool:
        within = [tally for tally in days if tally.latest >= since and tally.earliest < until]
        return not all(map(history.is_complete, within))

    edges = [first, end]
    mature_until = history.maturity.until
    if first <= mature_until < days[-1].latest and lack_labels(mature_until, end):
        edges.append(math.floor(mature_until * MICROSECONDS + 1) / MICROSECONDS)
    for request in history.requests[-1:]:
        if lack_labels(request.since, request.until):
            edges = [edge for edge in edges if not request.since < edge < request.until]
            edges += [first, end, request.since, request.until]
    return np.unique(np.clip(edges, first, end))


class _CohortReader:
    def __init__(
        self, history: QualityHistory, days: list[Tally], column: str | None, must_estimate: bool
    ):
        self._history = history
        self._days = days
        self._tallier = history.tallier
        self._segmenter = Segmenter(column) if column else None
        self._mature_until = history.maturity.until
        self._periods_per_pass = _SEGMENTED_PERIODS_PER_PASS if column else _PERIODS_PER_PASS
        is_small = sum(tally.events for tally in days) <= _ALWAYS_ESTIMATED_ROWS
        self._estimated_since = -math.inf
        if not (must_estimate or is_small):
            needy = (tally.earliest for tally in days if not self._is_well_labelled(tally))
            self._estimated_since = next(needy, math.inf)
        #: The tallies of the periods in hand, by period, segment, and whether they are mature.
        self._pieces: defaultdict[tuple[int, int, bool], list[Tally]] = defaultdict(list)

    def by_time(self, edges: Array) -> Iterator[Cohort]:
        day_seconds = self._history.day_seconds
        for window in self._windows(edges):
            to_scan = []
            keys_by_day = {}
            for tally in self._days:
                if tally.latest < window[0] or tally.earliest >= window[-1]:
                    continue
                first, last = np.searchsorted(window, [tally.earliest, tally.latest], "right") - 1
                day = int(tally.earliest // day_seconds)
                if self._segmenter or first != last or self._must_be_split(tally):
                    to_scan.append(day)
                else:
                    keys_by_day[day] = (int(first), 0, tally.latest <= self._mature_until)
            for day, tally in self._history.tallies(list(keys_by_day)):
                self._add(keys_by_day[day], tally)
            for first_day, last_day in self._history.runs(to_scan):
                since = max(first_day * day_seconds, window[0])
                until = min((last_day + 1) * day_seconds, window[-1])
                for rows, is_estimated in self._scan(since, until):
                    self._add_rows(rows, _places(window, rows.times), is_estimated)
            yield from self._finish(window)

    def by_serial(self, every: Every, since: float, until: float) -> Iterator[Cohort]:
        with self._history.database.read() as transaction:
            model_ids = [self._history.version.id]
            listed = parts.overlapping(transaction, model_ids, "predictions", since, until)
        if not listed:
            return
        first = min(part.first_serial for part in listed)
        for window in self._windows(every.edges(first, max(part.last_serial for part in listed))):
            within = [
                p for p in listed if p.last_serial >= window[0] and p.first_serial < window[-1]
            ]
            if not within:
                continue
            earliest = max(since, min(part.earliest for part in within))
            end = min(until, just_after(max(part.latest for part in within)))
            for rows, is_estimated in self._scan(earliest, end, int(window[0]) - 1):
                periods = np.minimum(
                    (rows.serials - int(window[0])) // every.count, len(window) - 1
                )
                self._add_rows(rows, periods, is_estimated, beyond=len(window) - 1)
            yield from self._finish(None)

    def _windows(self, edges: Array) -> Iterator[Array]:
        for start in range(0, len(edges) - 1, self._periods_per_pass):
            yield edges[start : start + self._periods_per_pass + 1]

    def _is_well_labelled(self, tally: Tally) -> bool:
        if self._history.is_complete(tally):
            return True
        is_mature = tally.latest <= self._mature_until and not self._history.maturity.is_one_sided
        has_enough = tally.summary.rows >= min(constants.MIN_MEASURED_LABELS, tally.events / 2)
        return is_mature and has_enough and not len(tally.drawn.serials)

    def _must_be_split(self, tally: Tally) -> bool:
        """Whether a day has both mature and other rows, and is small enough to be read again."""
        is_mixed = tally.earliest <= self._mature_until < tally.latest
        is_affordable = tally.events <= self._history.fresh_rows
        return is_mixed and is_affordable and not self._history.is_complete(tally)

    def _scan(
        self, since: float, until: float, after_serial: int = 0
    ) -> Iterable[tuple[LedgerRows, bool]]:
        """Chunks of rows, each with whether it has the features that an estimate needs."""
        turn = min(max(self._estimated_since, since), until)
        for start, end, is_estimated in ((since, turn, False), (turn, until, True)):
            names = self._tallier.columns(is_estimated and self._tallier.has_use_for_expectations)
            names += [self._segmenter.column] if self._segmenter else []
            if start < end:
                for rows in self._history.scan(names, start, end, after_serial):
                    yield rows, is_estimated

    def _add_rows(
        self, rows: LedgerRows, periods: Array, is_estimated: bool, beyond: int | None = None
    ) -> None:
        """Rows of the period `beyond` belong to a later pass."""
        keys = periods * _SEGMENT_PLACES
        if self._segmenter:
            keys += self._segmenter.segments_of(rows.table)
        for key, chosen in groups_of(2 * keys + (rows.times <= self._mature_until)):
            period, segment = divmod(key // 2, _SEGMENT_PLACES)
            if period != beyond:
                tally = self._tallier.tally(rows, chosen, is_estimated)
                self._add((period, segment, bool(key % 2)), tally)

    def _add(self, key: tuple[int, int, bool], tally: Tally) -> None:
        self._pieces[key].append(tally)
        if len(self._pieces[key]) >= _MOST_PIECES:
            self._pieces[key] = [merge_tallies(self._pieces[key])]

    def _finish(self, edges: Array | None) -> Iterator[Cohort]:
        """Yield the cohorts in hand. Without `edges`, a period lasts as long as its rows do."""
        tallies = {key: merge_tallies(self._pieces.pop(key)) for key in list(self._pieces)}
        keys_by_period = defaultdict(list)
        for key in sorted(tallies):
            keys_by_period[key[0]].append(key)
        segmenter = self._segmenter
        for period, keys in keys_by_period.items():
            if edges is None:
                start = min(tallies[key].earliest for key in keys)
                end = just_after(max(tallies[key].latest for key in keys))
            else:
                start, end = edges[period : period + 2].tolist()
            segments = {segment for _, segment, _ in keys}
            for segment in sorted(segments, key=segmenter.order) if segmenter else segments:
                mature = tallies.get((period, segment, True))
                halves = (mature, tallies.get((period, segment, False)))
                tally = merge_tallies([half for half in halves if half])
                name = segmenter.names[segment] if segmenter else None
                is_complete = self._history.is_complete(tally)
                yield Cohort(start, end, name, tally, tally if is_complete else mature)


def _places(edges: Array, times: Array) -> Array:
    """The period of each time. Most chunks lie within one period."""
    first, last = np.searchsorted(edges, [times.min(), times.max()], "right") - 1
    if first == last:
        return np.full(len(times), first)
    return first + np.searchsorted(edges[first + 1 : last + 1], times, "right")
