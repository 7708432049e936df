"""`Tally`: all that quality needs to know of some of the ledger's rows. Tallies merge."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.quality import constants, psi
from skewlight.quality.breaks import Break
from skewlight.quality.calibration import ScoredRows, thin
from skewlight.quality.expectation import Expectation, expect, merge_expectations
from skewlight.quality.summary import Summary, merge_summaries, summarise
from skewlight.quality.yardstick import Yardstick
from skewlight.schema.arrays import Array
from skewlight.schema.outputs import Output
from skewlight.store.ledger import columns


@dataclass(frozen=True)
class DrawnRows:
    """The rows that a request for labels has drawn. A label is NaN until it comes."""

    serials: Array
    predictions: Array
    decisions: Array
    labels: Array


@dataclass(frozen=True)
class Tally:
    events: int
    #: How many rows have a label that was sent, and how many have a score.
    labelled: int
    scored: int
    earliest: float
    latest: float
    #: Of the labelled rows, or of all rows if there is a default label.
    summary: Summary
    #: The rows in each decile of each of the yardstick's `score_references`.
    score_counts: Array
    #: Of the rows that were under no break, and of those that were. None where there are no rows.
    sound: Expectation | None
    broken: Expectation | None
    drawn: DrawnRows


def merge_tallies(tallies: Sequence[Tally]) -> Tally:
    """The tally of all the rows of one or more tallies, which have the same yardstick."""
    if len(tallies) == 1:
        return tallies[0]
    sound = [tally.sound for tally in tallies if tally.sound]
    broken = [tally.broken for tally in tallies if tally.broken]
    drawn = zip(*(vars(tally.drawn).values() for tally in tallies), strict=True)
    return Tally(
        events=sum(tally.events for tally in tallies),
        labelled=sum(tally.labelled for tally in tallies),
        scored=sum(tally.scored for tally in tallies),
        earliest=min(tally.earliest for tally in tallies),
        latest=max(tally.latest for tally in tallies),
        summary=merge_summaries([tally.summary for tally in tallies]),
        score_counts=np.sum([tally.score_counts for tally in tallies], axis=0),
        sound=merge_expectations(sound) if sound else None,
        broken=merge_expectations(broken) if broken else None,
        drawn=DrawnRows(*map(np.concatenate, drawn)),
    )


class LedgerRows:
    """A table from a scan of the ledger with labels, as arrays of shape (rows, ...)."""

    def __init__(self, table: pa.Table, output: Output):
        self.table = table
        self.serials = columns.to_numpy(table["serial"])
        self.times = columns.to_seconds(table["time"])
        self.predictions = columns.to_served(table, output)
        self.decisions = columns.to_decisions(table, output)
        labels = table["label"]
        labels = pc.index_in(labels, pa.array(output.classes)) if output.classes else labels
        #: Class indexes, or a regression's values. NaN where there is no label.
        self.labels = columns.to_numpy(labels.cast(pa.float64()))

    def scored(self, yardstick: Yardstick, rows: Array, weights: Array) -> ScoredRows:
        """Some of the rows, as a calibration takes them. The table must have the features."""
        features = self.table.select(columns.feature_columns(yardstick.schema.features))
        bins = np.zeros((len(rows), 0), np.uint8)
        if features.num_columns:
            bins = yardstick.feature_bins(features.take(rows))
        return ScoredRows(self.predictions[rows], self.decisions[rows], bins, weights)


def groups_of(keys: Array) -> Iterator[tuple[int, Array]]:
    """Each distinct whole number, in ascending order, with the positions at which it stands."""
    lowest = int(keys.min())
    spread = int(keys.max()) - lowest
    # numpy sorts numbers of up to 16 bits in linear time.
    offsets = (keys - lowest).astype(np.min_scalar_type(spread))
    order = np.argsort(offsets, stable=True)
    in_order = offsets[order]
    for positions in np.split(order, np.flatnonzero(in_order[1:] != in_order[:-1]) + 1):
        yield int(keys[positions[0]]), positions


@dataclass(frozen=True)
class Tallier:
    """Makes the tallies of one version's rows."""

    yardstick: Yardstick
    #: The value of a label that did not come; NaN for none.
    default_label: float
    breaks: Sequence[Break]
    #: The serials of all rows that requests have drawn.
    drawn_serials: Array

    @property
    def has_use_for_expectations(self) -> bool:
        """Without a calibration, only requested labels can make an estimate of them."""
        calibration = self.yardstick.calibration
        return bool(calibration and (calibration.labelled or len(self.drawn_serials)))

    def columns(self, with_expectation: bool) -> list[str]:
        """What a scan must read."""
        output = self.yardstick.output
        names = columns.prediction_columns(output) + (["decision"] if output.classes else [])
        features = self.yardstick.schema.features if with_expectation else ()
        return names + columns.feature_columns(features)

    def tally(self, rows: LedgerRows, chosen: Array, with_expectation: bool) -> Tally:
        """`chosen` has the positions of at least one row."""
        yardstick = self.yardstick
        times = rows.times[chosen]
        predictions = rows.predictions.take(chosen, axis=0)
        decisions = rows.decisions[chosen]
        labels = rows.labels[chosen]
        is_labelled = ~np.isnan(labels)
        labelled = int(np.count_nonzero(is_labelled))
        judged = (predictions, decisions, labels)
        if labelled < len(chosen) and np.isnan(self.default_label):
            judged = (predictions[is_labelled], decisions[is_labelled], labels[is_labelled])
        elif labelled < len(chosen):
            judged = (predictions, decisions, np.where(is_labelled, labels, self.default_label))
        score_counts = [
            psi.count_in_bins(predictions[:, reference.column], reference.edges)
            for reference in yardstick.score_references
        ]
        sound = None
        broken = None
        if with_expectation and self.has_use_for_expectations:
            is_broken = self.are_broken(times)
            sound = self._expect(rows, chosen[~is_broken])
            broken = self._expect(rows, chosen[is_broken])
        drawn = chosen[:0]
        if len(self.drawn_serials):
            drawn = chosen[np.isin(rows.serials[chosen], self.drawn_serials)]
        return Tally(
            events=len(chosen),
            labelled=labelled,
            scored=int(np.count_nonzero(~np.isnan(predictions[:, 0]))),
            earliest=float(times.min()),
            latest=float(times.max()),
            summary=summarise(yardstick.output, *judged),
            score_counts=np.array(score_counts),
            sound=sound,
            broken=broken,
            drawn=DrawnRows(
                rows.serials[drawn],
                rows.predictions[drawn],
                rows.decisions[drawn],
                rows.labels[drawn],
            ),
        )

    def are_broken(self, times: Array) -> Array:
        is_broken = np.zeros(len(times), bool)
        for _, since, until in self.breaks:
            is_broken |= (times >= since) & (times <= until)
        return is_broken

    def _expect(self, rows: LedgerRows, chosen: Array) -> Expectation | None:
        calibration = self.yardstick.calibration
        if not (calibration and len(chosen)):
            return None
        kept, weights = thin(rows.decisions[chosen], constants.ESTIMATED_ROWS)
        scored = rows.scored(self.yardstick, chosen[kept], weights)
        return expect(self.yardstick.output, calibration, scored)
