"""One version's daily tallies. They come from the database where they are up to date.

Where traffic is thin, a tally holds several days, since a tally costs far more than a few rows. In
this package such a run of days is called a day too, and `day_seconds` is its length.
"""

import hashlib
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.quality import constants, maturity, yardstick
from skewlight.quality.breaks import read_breaks
from skewlight.quality.calibration import ScoredRows
from skewlight.quality.chunks import read_ahead, stacked
from skewlight.quality.label_policy import LabelPolicy
from skewlight.quality.maturity import Arrivals, Maturity
from skewlight.quality.packing import PACKING_FORMAT, unpack
from skewlight.quality.tally import LedgerRows, Tallier, Tally, groups_of, merge_tallies
from skewlight.quality.yardstick import Yardstick
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.store import model_versions, quality
from skewlight.store.catalog import open_bundle
from skewlight.store.database import Database
from skewlight.store.ledger import columns, parts
from skewlight.store.ledger.parts import DAY_SECONDS
from skewlight.store.ledger.reading import Ledger
from skewlight.store.model_versions import StoredVersion
from skewlight.store.quality import DayStamp

_DAYS_PER_READ = 32
#: Days are taken together until there is at most one tally for this many rows, or this many in all.
_ROWS_PER_TALLY = 2_000
_FEW_TALLIES = 40
#: A stream is live if its last event came within this many seconds of its own time.
_LIVE_SECONDS = 3_600


@dataclass(frozen=True)
class Day:
    tally: Tally
    arrivals: Arrivals

    def outline(self) -> "Day":
        """The day without its large parts, so that years of days fit in little memory."""
        summary = replace(self.tally.summary, confusion=np.zeros((0, 0)), digests=())
        return replace(self, tally=replace(self.tally, summary=summary, sound=None, broken=None))


class QualityHistory:
    """A view of one version at one moment. It reads, and stores nothing.

    `policy` overrides the one that the monitor stored. With `fresh_rows`, at most about that many
    rows are read to bring stored days up to date, the latest first. The other days stay as stored.
    """

    def __init__(
        self,
        database: Database,
        version: StoredVersion,
        policy: LabelPolicy | None = None,
        bundle: Bundle | Path | None = None,
        fresh_rows: float = math.inf,
    ):
        """`bundle` is the version's bundle, or a shared folder in which to look for it."""
        self.database = database
        self.version = version
        self.ledger = Ledger(database)
        self._bundle = bundle
        self.fresh_rows = fresh_rows
        revisions = self.ledger.day_revisions(version.id)
        with database.read() as transaction:
            self.state = quality.read_state(transaction, version.id)
            self.breaks = read_breaks(transaction, version.id)
            written = parts.head(transaction, version.id, "predictions")
            self.requests = quality.read_requests(transaction, version.id)
            versions = model_versions.read(transaction, name=version.name)
            ids = [row.id for row in versions]
            spans = [span for id, span in parts.spans(transaction).items() if id in ids]
            ids.remove(version.id)
            self.other_delays = tuple(quality.read_delays(transaction, ids))
        days_per_tally = _days_per_tally(list(revisions), written)
        self.day_seconds = days_per_tally * DAY_SECONDS
        #: For each day with predictions, tokens that change when they or their labels do.
        self.revisions: dict[int, list[str]] = {}
        for day, revision in revisions.items():
            self.revisions.setdefault(day // days_per_tally, []).append(revision)
        #: The times of the model's first and last prediction, in any version.
        self.span = (
            min((first for first, _ in spans), default=0.0),
            max((last for _, last in spans), default=0.0),
        )
        is_live = abs(max(row.heard_at for row in versions) - self.span[1]) < _LIVE_SECONDS
        #: The clock's time if the model's events come as they happen, and otherwise -inf.
        self.live_time = database.clock.now() if is_live else -math.inf
        stored = LabelPolicy(self.state.maturity, self.state.default_label) if self.state else None
        self.policy = policy or stored or LabelPolicy()
        self.yardstick = self._yardstick(self.state and unpack(self.state.yardstick, Yardstick))
        #: The days that had to be read from the ledger.
        self._unstored: dict[int, Day] = {}
        #: How many days are shown as they were stored, though they have changed since.
        self.stale_days = 0

    @property
    def tallier(self) -> Tallier:
        serials = [np.zeros(0, int), *(request.serials for request in self.requests)]
        return Tallier(self.yardstick, self._default_label(), self.breaks, np.concatenate(serials))

    def stamps(self) -> dict[int, DayStamp]:
        """For each day with predictions, the stamp that an up-to-date tally has."""
        calibration = self.yardstick.calibration
        calibrated_on = calibration and calibration.labelled
        references = len(self.yardstick.score_references)
        settings = _digest(
            PACKING_FORMAT, self.day_seconds, calibrated_on, references, self._default_label()
        )
        stamps = {}
        for day, revision in self.revisions.items():
            start = day * self.day_seconds
            end = start + self.day_seconds
            breaks = [
                (max(since, start), min(until, end))
                for _, since, until in self.breaks
                if since < end and until >= start
            ]
            requests = [one.id for one in self.requests if one.since < end and one.until > start]
            stamps[day] = DayStamp(settings, _digest(revision, breaks, requests))
        return stamps

    @cached_property
    def days(self) -> dict[int, Day]:
        """The days' outlines, by their numbers since 1970, in ascending order."""
        stamps = self.stamps()
        with self.database.read() as transaction:
            stored = quality.read_days(transaction, self.version.id, list(stamps), "outline")
        days = {}
        for number in sorted(stored, reverse=True):
            stamp, packed = stored.pop(number)
            day = unpack(packed, Day) if stamp.settings == stamps[number].settings else None
            if day is None:
                continue
            if stamp != stamps[number]:
                if day.tally.events <= self.fresh_rows:
                    self.fresh_rows -= day.tally.events
                    continue
                self.stale_days += 1
            days[number] = day
        self._unstored = self.tally_days([number for number in stamps if number not in days])
        return dict(sorted((days | self._unstored).items()))

    def tallies(self, numbers: Sequence[int]) -> Iterator[tuple[int, Tally]]:
        """The whole tallies of some of the `days`, a few at a time."""
        stamps = self.stamps()
        for start in range(0, len(numbers), _DAYS_PER_READ):
            some = numbers[start : start + _DAYS_PER_READ]
            with self.database.read() as transaction:
                stored = quality.read_days(transaction, self.version.id, some, "tally")
            for number in some:
                tally = self._unstored[number].tally if number in self._unstored else None
                stamp, packed = stored.get(number, (None, b""))
                if tally is None and stamp and stamp.settings == stamps[number].settings:
                    tally = unpack(packed, Tally)
                # A monitor may have stored the day anew, with another calibration.
                days = {} if tally else self.tally_days([number])
                if tally or days:
                    yield number, tally or days[number].tally

    @cached_property
    def maturity(self) -> Maturity:
        others = [unpack(packed, np.ndarray) for packed in self.other_delays]
        other_delays = [delays for delays in others if delays is not None]
        return maturity.find_maturity(
            self.policy, self.arrivals(), other_delays, self.span, self.live_time
        )

    def arrivals(self) -> dict[int, Arrivals]:
        return {number: day.arrivals for number, day in self.days.items()}

    def scan(
        self, names: Sequence[str], since: float, until: float, after_serial: int = 0
    ) -> Iterator[LedgerRows]:
        """The rows from `since` to just before `until`, with their labels, in large chunks."""
        tables = self.ledger.scan(self.version.id, names, since, until, after_serial, True)
        return read_ahead(LedgerRows(table, self.yardstick.output) for table in stacked(tables))

    def tally_days(self, numbers: Sequence[int]) -> dict[int, Day]:
        """Read these days from the ledger."""
        tallier = self.tallier
        names = tallier.columns(tallier.has_use_for_expectations)
        pieces: defaultdict[int, list[Day]] = defaultdict(list)
        for first, last in self.runs(numbers):
            since = first * self.day_seconds
            for rows in self.scan(names, since, (last + 1) * self.day_seconds):
                is_asked = self._are_asked_for(rows)
                for number, chosen in groups_of(
                    np.floor(rows.times / self.day_seconds).astype(int)
                ):
                    unasked = chosen[~is_asked[chosen]]
                    arrivals = maturity.count_arrivals(
                        self.yardstick.output, rows, unasked, self.day_seconds
                    )
                    pieces[number].append(Day(tallier.tally(rows, chosen, True), arrivals))
                    pieces[number] = [_merge_days(pieces[number])]
        return {number: day for number, (day,) in pieces.items()}

    def runs(self, numbers: Sequence[int]) -> list[tuple[int, int]]:
        """The first and last day of each run of these days. Days without rows end no run."""
        wanted = set(numbers)
        runs: list[tuple[int, int]] = []
        is_running = False
        for number in self.revisions:
            if number in wanted:
                runs.append((runs.pop()[0] if is_running else number, number))
            is_running = number in wanted
        return runs

    def calibrate_on_live_labels(self) -> bool:
        """Without validation rows, learn from the first mature labels. Say whether that was new."""
        calibration = self.yardstick.calibration
        if calibration is None or self.yardstick.validation or self.maturity.is_one_sided:
            return False
        wanted = max(2 * calibration.labelled, constants.MIN_CALIBRATION_LABELS)
        mature_until = self.maturity.until
        with_labels = [
            day.tally
            for day in self.days.values()
            if day.tally.summary.rows > len(day.tally.drawn.serials)
            and (day.tally.earliest <= mature_until or self.is_complete(day.tally))
        ]
        available = sum(tally.summary.rows for tally in with_labels)
        minority = self._minority_share()
        if available < wanted or available * minority < constants.MIN_MINORITY_LABELS:
            return False
        most = int(
            np.clip(constants.FULL_MINORITY_LABELS / minority, *constants.MOST_CALIBRATION_LABELS)
        )
        if wanted > most:
            return False
        complete = [tally.latest for tally in with_labels if self.is_complete(tally)]
        rows, labels = self._first_labelled(with_labels, complete, most)
        if len(labels) < wanted or not np.ptp(labels):
            return False
        self.yardstick = self.yardstick.calibrated_on(rows, labels)
        del self.days
        self.stale_days = 0
        return True

    def is_complete(self, tally: Tally) -> bool:
        """Rows that all have a label need not wait, unless the user said that labels may change."""
        return tally.labelled == tally.events and not self.policy.maturity

    def _minority_share(self) -> float:
        """The share of the labels that are outside the largest class; 1 for a regression."""
        by_class = np.sum([day.arrivals.delays.sum(axis=1) for day in self.days.values()], axis=0)
        if np.size(by_class) < 2:
            return 1.0
        if not math.isnan(default := self._default_label()):
            by_class[int(default)] += sum(
                day.tally.events - day.tally.labelled for day in self.days.values()
            )
        return float(1 - by_class.max() / by_class.sum()) if by_class.any() else 0.0

    def _first_labelled(
        self, days: Sequence[Tally], complete_times: Sequence[float], room: int
    ) -> tuple[ScoredRows, Array]:
        """The first mature rows that are under no break, and whose labels nobody asked for."""
        tallier = self.tallier
        complete_days = np.floor_divide(complete_times, self.day_seconds)
        chunks = []
        for rows in self.scan(tallier.columns(True), days[0].earliest, days[-1].latest + 1):
            labels = np.where(np.isnan(rows.labels), tallier.default_label, rows.labels)
            is_usable = (rows.times <= self.maturity.until) & ~self._are_asked_for(rows)
            is_usable |= np.isin(rows.times // self.day_seconds, complete_days)
            is_usable &= ~np.isnan(labels) & ~tallier.are_broken(rows.times)
            chosen = np.flatnonzero(is_usable)
            chosen = chosen[np.argsort(rows.times[chosen], stable=True)][:room]
            scored = rows.scored(self.yardstick, chosen, np.ones(len(chosen)))
            chunks.append([*vars(scored).values(), labels[chosen]])
            room -= len(chosen)
            if not room:
                break
        *arrays, labels = map(np.concatenate, zip(*chunks, strict=True))
        return ScoredRows(*arrays), labels

    def _are_asked_for(self, rows: LedgerRows) -> Array:
        asked = [request.serials[~request.were_labelled] for request in self.requests]
        return np.isin(rows.serials, np.concatenate([np.zeros(0, int), *asked]))

    def _default_label(self) -> float:
        """NaN if there is none, or if it is meant for another model."""
        output = self.yardstick.output
        label = self.policy.default_label
        with suppress(SkewlightError, ValueError):
            if label is not None:
                return float(output.class_index(label) if output.classes else label)
        return math.nan

    def _yardstick(self, stored: Yardstick | None) -> Yardstick:
        """A stored one that was made without the bundle is replaced if the bundle is back."""
        if stored and (stored.score_references or not isinstance(self._bundle, Bundle)):
            return stored
        with self.database.read() as transaction:
            output = model_versions.output_of(transaction, self.version.id)
        name = columns.prediction_columns(output)[0]
        first_rows = next(self.ledger.scan(self.version.id, [name]), None)
        has_scores = first_rows is None or 2 * first_rows[name].null_count <= len(first_rows)
        try:
            bundle = self._bundle
            bundle = bundle if isinstance(bundle, Bundle) else open_bundle(self.version, bundle)
            return yardstick.from_bundle(bundle, has_scores)
        except (SkewlightError, OSError):
            return yardstick.without_bundle(output, has_scores)


def _days_per_tally(days: Sequence[int], rows: int) -> int:
    """A power of four, so that it seldom changes as rows are added.

    >>> _days_per_tally(range(365), 50_000_000), _days_per_tally(range(365), 10_000)
    (1, 16)
    """
    length = 1
    while len({day // length for day in days}) > max(rows / _ROWS_PER_TALLY, _FEW_TALLIES):
        length *= 4
    return length


def _merge_days(pieces: Sequence[Day]) -> Day:
    if len(pieces) == 1:
        return pieces[0]
    return Day(
        merge_tallies([piece.tally for piece in pieces]),
        maturity.merge_arrivals([piece.arrivals for piece in pieces]),
    )


def _digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
