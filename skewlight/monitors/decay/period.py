"""The rows that a report is about, read again from the ledger with their ids and segments."""

from dataclasses import dataclass

import numpy as np

from skewlight.monitors import wording
from skewlight.monitors.constants import EXAMPLE_COUNT
from skewlight.monitors.decay.detectors import Detectors
from skewlight.monitors.decay.rows import JudgedRows, RowReader, WatchedFeatures, joined
from skewlight.monitors.decay.signals import Outcomes
from skewlight.quality.cohorts import just_after
from skewlight.quality.segments import Segmenter
from skewlight.schema.arrays import Array
from skewlight.stats.bins import BINS
from skewlight.store.ledger import columns

#: An alert quotes this many ids.
_EXAMPLES = 2 * EXAMPLE_COUNT


@dataclass(frozen=True)
class Period:
    """Its rows are in time order."""

    rows: JudgedRows
    outcomes: Outcomes
    ids: Array
    #: For each context field of `--segment`: the names of its segments, and each row's segment.
    segments: dict[str, tuple[list[str], Array]]

    def __getitem__(self, index: slice | Array) -> "Period":
        segments = {field: (names, of[index]) for field, (names, of) in self.segments.items()}
        return Period(self.rows[index], self.outcomes[index], self.ids[index], segments)

    def from_change(self, excess: Array, variances: Array) -> "Period":
        """The rows from the most likely start of a rise in `excess`, whose mean was zero."""
        sums = np.cumsum(excess[::-1])[::-1]
        spreads = np.sqrt(np.cumsum(variances[::-1])[::-1] + variances.sum() / 20 + 1e-300)
        scores = sums / spreads
        return self[len(scores) - 1 - int(scores[::-1].argmax()) :]

    def examples(self, fit: Array) -> list[str]:
        """The ids of the rows that fit best. One with a `fit` of zero or less is no example."""
        best = np.argsort(-fit, stable=True)[:_EXAMPLES]
        return self.ids[best[fit[best] > 0]].tolist()


def read_period(
    reader: RowReader, detectors: Detectors, since: float, last: JudgedRows, labelled: bool
) -> Period | None:
    """The rows that were judged from a time up to the block `last`. None if they are gone."""
    bundle = detectors.features.bundle
    fields = set(bundle.manifest.segments) - {*bundle.schema.names, *bundle.manifest.protected}
    segmenters = {field: Segmenter(columns.context_column(field)) for field in sorted(fields)}
    names = ["id", *(segmenter.column for segmenter in segmenters.values())]
    end_time, end_serial = last.end
    pieces = []
    for rows, source in reader.scan(since, just_after(end_time), names):
        is_judged = (rows.times < end_time) | (rows.serials <= end_serial)
        kept = np.flatnonzero(is_judged & reader.are_judged(rows, labelled))
        if len(kept):
            table = source.table.take(kept)
            segments = [segmenter.segments_of(table) for segmenter in segmenters.values()]
            pieces.append((rows[kept], table["id"].to_numpy(), *segments))
    if not pieces:
        return None
    row_pieces, *other_pieces = zip(*pieces, strict=True)
    rows = joined(row_pieces)
    ids, *segments = map(np.concatenate, other_pieces)
    by_field = {
        field: (segmenter.names, of_row)
        for (field, segmenter), of_row in zip(segmenters.items(), segments, strict=True)
    }
    period = Period(rows, detectors.outcomes(rows), ids, by_field)
    return period[np.lexsort((rows.serials, rows.times))]


def group_in_words(features: WatchedFeatures, group: int) -> str:
    """Such as "between 3 and 5", to follow a feature's name and "is"."""
    position = features.feature_of_group[group]
    in_group = features.group_of_bin[position] == group
    track = features.tracks[position]
    _, words = wording.gained_values(
        features.bundle, track, in_group, in_group.astype(float), np.zeros(BINS)
    )
    return words.removesuffix(" (outside the training range)")
