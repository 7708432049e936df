"""A version's rows as the decay checks take them, from the ledger or from the validation rows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.bundle.reference import Binner
from skewlight.monitors.decay import constants
from skewlight.monitors.residuals import groups_of_bins
from skewlight.quality.calibration import ScoredRows
from skewlight.quality.cohorts import just_after
from skewlight.quality.history import QualityHistory
from skewlight.quality.tally import LedgerRows
from skewlight.quality.yardstick import influential_columns
from skewlight.schema.arrays import Array
from skewlight.schema.features import Schema
from skewlight.stats.bins import BINS
from skewlight.store.ledger import columns

#: A row's time and serial. Rows are judged in this order.
Position = tuple[float, int]
BEGINNING: Position = (-math.inf, 0)


@dataclass(frozen=True)
class JudgedRows:
    times: Array
    serials: Array
    predictions: Array
    decisions: Array
    #: Class indexes, or a regression's values. NaN where there is none.
    labels: Array
    #: The bins of the watched features, shape (rows, features).
    bins: Array
    #: How many of the version's predictions each row stands for: itself, and those without a label
    #: just before it.
    covered: Array

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, index: Array | slice) -> "JudgedRows":
        return JudgedRows(*(array[index] for array in vars(self).values()))

    @property
    def end(self) -> Position:
        return float(self.times[-1]), int(self.serials[-1])

    def scored(self, feature_count: int) -> ScoredRows:
        """For a calibration, which looks at the first so many of the features."""
        bins = self.bins[:, :feature_count]
        return ScoredRows(self.predictions, self.decisions, bins, np.ones(len(self)))


def joined(pieces: Sequence[JudgedRows]) -> JudgedRows:
    by_field = zip(*(vars(piece).values() for piece in pieces), strict=True)
    return JudgedRows(*map(np.concatenate, by_field))


class WatchedFeatures:
    """The most influential features, in that order, with their values in groups.

    A group is a category, or a range of a number's values. Groups are numbered across the features.
    """

    def __init__(self, bundle: Bundle):
        self.bundle = bundle
        self.tracks = influential_columns(bundle)[: constants.WATCHED_FEATURES]
        self.features = tuple(bundle.schema.features[track] for track in self.tracks)
        tracks = bundle.reference.tracks
        category_bins = [bundle.binner.category_tables[track] for track in self.tracks]
        watched_tracks = replace(
            tracks,
            edges=tracks.edges[self.tracks],
            category_bins=np.concatenate([tracks.category_bins[:0], *category_bins]),
        )
        self._binner = Binner(Schema(self.features), watched_tracks)
        keys = np.array([groups_of_bins(bundle, track) for track in self.tracks], int)
        keys = keys.reshape(-1, BINS) + BINS * np.arange(len(self.tracks))[:, None]
        distinct_keys, groups = np.unique(keys, return_inverse=True)
        #: Shape (features, BINS).
        self.group_of_bin = groups.reshape(keys.shape)
        self.feature_of_group = distinct_keys // BINS

    def groups(self, rows: JudgedRows) -> Array:
        """Shape (rows, features)."""
        return self.group_of_bin[np.arange(len(self.tracks)), rows.bins]

    def sum_by_group(self, groups: Array, values: Array) -> Array:
        """`groups` is what `groups` returned, and `values` has shape (rows,)."""
        repeated = np.repeat(values, groups.shape[1])
        return np.bincount(groups.ravel(), repeated, len(self.feature_of_group))

    def of_ledger(self, rows: LedgerRows, default_label: float) -> JudgedRows:
        bins = np.zeros((len(rows.times), 0), np.uint8)
        if self.features:
            bins = self._binner.feature_bins(columns.to_rows(rows.table, self.features))
        labels = np.where(np.isnan(rows.labels), default_label, rows.labels)
        covered = np.ones(len(labels), int)
        return JudgedRows(
            rows.times, rows.serials, rows.predictions, rows.decisions, labels, bins, covered
        )

    def of_validation(self) -> JudgedRows | None:
        """Weighted rows are thinned until they are like the traffic."""
        validation = self.bundle.validation
        if validation is None:
            return None
        predictions = validation.predictions.astype(float)
        numbers = np.arange(len(predictions))
        chances = validation.weights / validation.weights.max()
        rows = JudgedRows(
            times=np.zeros(len(numbers)),
            serials=numbers,
            predictions=predictions,
            decisions=self.bundle.output.decisions(predictions),
            labels=validation.labels.astype(float),
            bins=validation.bins[:, self.tracks],
            covered=np.ones(len(numbers), int),
        )
        return rows[np.random.default_rng(0).random(len(rows)) < chances]


class RowReader:
    def __init__(self, history: QualityHistory, features: WatchedFeatures):
        self._history = history
        self._features = features
        self._tallier = history.tallier
        self._names = self._tallier.columns(False) + columns.feature_columns(features.features)

    def in_order(
        self, after: Position, until: float, labelled: bool
    ) -> Iterator[tuple[JudgedRows, int]]:
        """Chunks of the judged rows up to a time, each with the most rows of one of its days."""
        first, last = self._history.span
        if until < max(after[0], first):
            return
        unlabelled_before = 0
        spans = self._spans(max(after[0], first), just_after(min(until, last)))
        for since, end, day_rows in spans:
            pieces = [rows for rows, _ in self.scan(since, end)]
            if not pieces:
                continue
            rows = joined(pieces)
            rows = rows[np.lexsort((rows.serials, rows.times))]
            rows = rows[(rows.times > after[0]) | (rows.serials > after[1])]
            kept = np.flatnonzero(self.are_judged(rows, labelled))
            gaps = np.diff(kept, prepend=-1 - unlabelled_before, append=len(rows))
            unlabelled_before = int(gaps[-1]) - 1
            yield replace(rows[kept], covered=gaps[:-1]), day_rows

    def are_judged(self, rows: JudgedRows, labelled: bool) -> Array:
        """Labels judge the rows that have one. An estimate judges those under no break."""
        return ~np.isnan(rows.labels) if labelled else ~self._tallier.are_broken(rows.times)

    def scan(
        self, since: float, until: float, more_names: Sequence[str] = ()
    ) -> Iterator[tuple[JudgedRows, LedgerRows]]:
        """All rows from one time to just before another, in no exact order."""
        names = list(dict.fromkeys([*self._names, *more_names]))
        for rows in self._history.scan(names, since, until):
            yield self._features.of_ledger(rows, self._tallier.default_label), rows

    def _spans(self, since: float, until: float) -> Iterator[tuple[float, float, int]]:
        """Stretches of time with about READ_ROWS rows each, so that memory stays flat."""
        gathered = 0
        largest = 0
        for day in self._history.days.values():
            tally = day.tally
            if tally.latest < since or tally.earliest >= until:
                continue
            largest = max(largest, tally.events)
            gathered += tally.events
            edges = np.linspace(tally.earliest, tally.latest, gathered // constants.READ_ROWS + 1)
            for end in map(just_after, edges[1:].tolist()):
                if since < end < until:
                    yield since, end, largest
                    since = end
            if len(edges) > 1 and since > tally.latest:
                gathered = 0
                largest = 0
        if since < until:
            yield since, until, largest
