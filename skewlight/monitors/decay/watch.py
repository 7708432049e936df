"""`DecayWatch`: takes one version's new rows through the tests, from where it last stopped."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from skewlight.monitors.decay import constants, reports
from skewlight.monitors.decay.detectors import (
    Detectors,
    Norm,
    Tests,
    block_rows,
    is_partly_labelled,
)
from skewlight.monitors.decay.episodes import Circumstances, Episode, Test, findings_of
from skewlight.monitors.decay.meaning import meaning_report
from skewlight.monitors.decay.period import read_period
from skewlight.monitors.decay.reports import Report
from skewlight.monitors.decay.rows import (
    BEGINNING,
    JudgedRows,
    Position,
    RowReader,
    WatchedFeatures,
    joined,
)
from skewlight.monitors.decay.signals import Outcomes
from skewlight.monitors.findings import Finding
from skewlight.quality.history import QualityHistory
from skewlight.schema.arrays import Array
from skewlight.store import quality


@dataclass
class Cursor:
    position: Position = BEGINNING
    blocks: int = 0
    rows: int = 0
    #: The first times of the latest blocks.
    starts: list[float] = field(default_factory=list)

    def move_past(self, block: JudgedRows) -> None:
        self.position = block.end
        self.blocks += 1
        self.rows += len(block)
        kept = constants.REPORTED_BLOCKS + constants.BREAK_BLOCKS
        self.starts = [*self.starts[-kept:], float(block.times[0])]

    def start_before(self, time: float, blocks: int) -> float:
        """When the block began that lies so many before this time's; -inf if that is unknown."""
        place = int(np.searchsorted(self.starts, time)) - blocks
        return self.starts[place] if place >= 0 else -math.inf


@dataclass
class WatchState:
    """Its fields are a stored format. It holds no id and no row."""

    tests: Tests
    labelled: Cursor
    estimated: Cursor
    default_label: str | None
    episodes: dict[Test, Episode] = field(default_factory=dict)
    #: After a new start, what happened up to this time has been reported before.
    reported_until: float = -math.inf


class DecayWatch:
    """It reads the ledger, and stores nothing."""

    def __init__(
        self,
        history: QualityHistory,
        features: WatchedFeatures,
        tolerance: float,
        stored: tuple[Norm, WatchState] | None,
        retirement: str | None,
    ):
        self._history = history
        self._features = features
        self._tolerance = tolerance
        self._retirement = retirement
        self._reader = RowReader(history, features)
        self._stored = stored
        with history.database.read() as transaction:
            alerts = quality.read_alert_times(transaction, history.version.id)
        paged = {alert["id"] for alert in alerts if alert["severity"] == "page"}
        #: A break that was only a notice woke nobody, and was thought to do no harm.
        self._breaks = [one for one in history.breaks if one.alert_id in paged]
        self.state: WatchState
        self.detectors: Detectors

    def prepare(self) -> bool:
        """Return whether there is a reference to judge by. Call this first."""
        reported_until = -math.inf
        if self._stored:
            norm, self.state = self._stored
            self.detectors = Detectors(self._features, norm, self.state.tests, self._tolerance)
            if self.state.episodes or not self._has_missed_labels():
                return True
            reported_until = self.state.reported_until
        validation = self._features.of_validation()
        reference = validation or self._first_labelled()
        if reference is None:
            return self._stored is not None
        self.detectors = Detectors.from_reference(
            self._features, self._history.yardstick, reference, bool(validation), self._tolerance
        )
        start = Cursor() if validation else Cursor(reference.end, rows=len(reference))
        default_label = self._history.policy.default_label
        self.state = WatchState(self.detectors.tests, start, replace(start), default_label)
        self.state.reported_until = reported_until
        return True

    def advance(self, until: float) -> Iterator[Position]:
        """Judge the new rows up to a time. Pause when the findings change, and after each chunk."""
        state = self.state
        yield from self._follow(state.labelled, min(until, self._mature_until()), labelled=True)
        if self._retirement:
            # It makes no more predictions, so only its labels have anything to add.
            state.episodes.pop("estimated", None)
        elif self.detectors.norm.calibration:
            yield from self._follow(state.estimated, until, labelled=False)

    def findings(self) -> list[Finding]:
        cursor = self.state.labelled if self.state.labelled.starts else self.state.estimated
        recent_time = cursor.start_before(math.inf, constants.SETTLING_BLOCKS)
        circumstances = Circumstances(self._breaks, recent_time, self._retirement)
        return findings_of(self.state.episodes, circumstances)

    def _follow(self, cursor: Cursor, until: float, labelled: bool) -> Iterator[Position]:
        findings = self.findings()
        left: list[JudgedRows] = []
        for chunk, day_rows in self._reader.in_order(cursor.position, until, labelled):
            rows = joined([*left, chunk])
            factor = min(1 + day_rows // constants.DENSE_DAY_ROWS, constants.MOST_BLOCK_FACTOR)
            size = factor * self.detectors.norm.block_rows
            end = len(rows) - len(rows) % size
            left = [rows[end:]]
            if not end:
                continue
            outcomes = self.detectors.outcomes(rows[:end])
            for start in range(0, end, size):
                block = slice(start, start + size)
                cursor.move_past(rows[block])
                self._judge(rows[block], outcomes[block], labelled)
                if findings != (findings := self.findings()):
                    yield cursor.position
            yield cursor.position

    def _judge(self, block: JudgedRows, outcomes: Outcomes, labelled: bool) -> None:
        tests = self.state.tests
        if not labelled:
            self.detectors.look_at_estimate(block, outcomes)
            self._update_episode("estimated", block)
            return
        self.detectors.look_at_labels(block, outcomes)
        self._update_episode("meaning", block)
        self._update_episode("measured", block)
        if not is_partly_labelled(block) and block.end > self.state.estimated.position:
            # What labels have measured needs no estimate.
            self.state.estimated.position = block.end
            tests.estimated.forget(True)
            self._update_episode("estimated", None)

    def _update_episode(self, test: Test, block: JudgedRows | None) -> None:
        """Begin, end or report anew, as the test's alarms now are. Without a block, only end."""
        state = self.state
        alarmed = getattr(state.tests, test).is_alarmed
        cursor = state.estimated if test == "estimated" else state.labelled
        episode = state.episodes.get(test)
        if episode and not alarmed.any():
            del state.episodes[test]
            state.reported_until = max(state.reported_until, cursor.position[0])
        if block is None or not alarmed.any() or block.end[0] < state.reported_until:
            return
        if episode is None:
            self._begin_episode(test, cursor, alarmed, block)
        elif not episode.pages and (alarmed & ~episode.signals).any():
            # Something else has begun, and it may be graver.
            self._begin_episode(test, cursor, alarmed & ~episode.signals, block)
            if not state.episodes[test].pages:
                state.episodes[test] = episode
            state.episodes[test].signals = episode.signals | alarmed
        elif cursor.blocks - episode.block in constants.REVIEW_BLOCKS and not episode.pages:
            # More rows may show what the first report could not.
            report = self._report(test, episode.report.since, alarmed, block)
            episode.report = report or episode.report

    def _begin_episode(self, test: Test, cursor: Cursor, alarmed: Array, block: JudgedRows) -> None:
        onset = getattr(self.state.tests, test).onset(alarmed)
        since = max(
            onset if test == "estimated" else cursor.start_before(onset, constants.ONSET_BLOCKS),
            cursor.starts[-constants.REPORTED_BLOCKS :][0],
        )
        if report := self._report(test, since, alarmed, block):
            breaks_since = cursor.start_before(report.since, constants.BREAK_BLOCKS)
            episode = Episode(report, cursor.blocks, block.end[0], breaks_since, alarmed)
            self.state.episodes[test] = episode

    def _report(self, test: Test, since: float, alarmed: Array, block: JudgedRows) -> Report | None:
        detectors = self.detectors
        period = read_period(self._reader, detectors, since, block, test != "estimated")
        if period is None:
            return None
        if test == "meaning":
            return meaning_report(detectors, period, alarmed)
        if test == "estimated":
            signal = detectors.estimated_signals[int(alarmed.argmax())]
            return reports.estimated_report(detectors, period, signal)
        signals = [detectors.measured_signals[index] for index in np.flatnonzero(alarmed)]
        return reports.measured_report(detectors, period, signals, len(block) / block.covered.sum())

    def _mature_until(self) -> float:
        """The time of the last prediction whose label is final; -inf if there is none."""
        history = self._history
        maturity = history.maturity
        if maturity.is_one_sided:
            return -math.inf
        until = maturity.until
        latest_labelled = -math.inf
        is_unbroken = True
        for day in history.days.values():
            if day.tally.summary.rows:
                has_default = day.tally.summary.rows > day.tally.labelled
                latest_labelled = (
                    day.tally.latest
                    if has_default
                    else max(day.arrivals.latest_labelled, latest_labelled)
                )
            if day.tally.latest > until and is_unbroken:
                is_unbroken = history.is_complete(day.tally)
                until = day.tally.latest if is_unbroken else until
        return min(until, latest_labelled)

    def _first_labelled(self) -> JudgedRows | None:
        """The first mature labels, once there are enough."""
        pieces = []
        for rows, _ in self._reader.in_order(BEGINNING, self._mature_until(), labelled=True):
            pieces.append(rows)
            gathered = joined(pieces)
            size = constants.REFERENCE_BLOCKS * constants.BLOCK_ROWS
            while size <= len(gathered):
                output = self._features.bundle.output
                needed = constants.REFERENCE_BLOCKS * block_rows(output, gathered.labels[:size])
                if needed <= size:
                    return gathered[:size]
                size += size // 4
        return None

    def _has_missed_labels(self) -> bool:
        """Whether rows that were passed have got many labels since, or another default label."""
        cursor = self.state.labelled
        tallies = (day.tally for day in self._history.days.values())
        passed = sum(tally.summary.rows for tally in tallies if tally.latest <= cursor.position[0])
        has_new_default = self._history.policy.default_label != self.state.default_label
        return has_new_default or passed > constants.MISSED_LABELS_FACTOR * cursor.rows
