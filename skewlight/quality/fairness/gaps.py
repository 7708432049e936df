"""Which features make up the gap between a group's predictions and everyone else's.

A prediction's attributions add up to its distance from the baseline. So the differences of the
groups' mean attributions add up to the difference of their mean outputs. A feature that stands in
for the protected column (a proxy) gets a large part of it, though the model never sees that column.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import special

from skewlight.audit.export import KnownModel
from skewlight.quality.metrics import CONFIDENCE
from skewlight.schema.arrays import Array
from skewlight.stats.intervals import estimate
from skewlight.store import record_columns
from skewlight.store.blobs import unpack_rows
from skewlight.store.database import Database
from skewlight.store.explained_records import RecordPager, RecordRow
from skewlight.store.ledger.columns import to_microseconds, to_numpy
from skewlight.store.ledger.parts import microseconds_of
from skewlight.store.listings import Selection

#: A gap needs this many records in the group, and as many outside it.
MIN_RECORDS = 5
#: The sample is thinned to about this many attributions, and this many records, for each reason.
_MOST_ATTRIBUTIONS = 1_000_000
_MOST_RECORDS = 50_000
_PAGE_RECORDS = 2_000
_KEY = ["id", "index", "microseconds"]


@dataclass(frozen=True)
class ExplainedSample:
    """A period's records, in order of time. Those made on request are not among them."""

    #: The columns of `_KEY`, and `record`, which is the row's number.
    keys: pa.Table
    #: Shape (records, players). There are no records if the class's attributions are not stored.
    attributions: Array
    #: How many predictions each record stands for.
    weights: Array

    def match(self, predictions: pa.Table) -> tuple[Array, Array]:
        """Return the numbers of the records that are among these ledger rows, and of their rows."""
        times = microseconds_of(predictions["time"])
        record_times = to_numpy(self.keys["microseconds"])
        start, end = np.searchsorted(record_times, [times.min(), times.max() + 1])
        rows = np.flatnonzero(np.isin(times, record_times[start:end]))
        candidates = predictions.select(["id", "index"]).take(rows)
        candidates = candidates.append_column("microseconds", pa.array(times[rows]))
        candidates = candidates.append_column("row", pa.array(rows))
        pairs = candidates.join(self.keys[start:end], _KEY, join_type="inner", use_threads=False)
        return to_numpy(pairs["record"]), to_numpy(pairs["row"])


def read_sample(
    database: Database, model: KnownModel, class_index: int, selection: Selection
) -> ExplainedSample:
    """Where there are very many records, every n-th is read, and weighs n times as much."""
    description = model.description
    most = min(_MOST_RECORDS, max(_MOST_ATTRIBUTIONS // len(description["players"]), 1_000))
    with database.read() as transaction:
        counts = record_columns.count_by_reason(
            transaction, model.id, selection.since, selection.until
        )
    strides = {reason: math.ceil(count / most) for reason, count in counts.items()}
    pager = RecordPager([model], selection, _PAGE_RECORDS, strides)
    is_stored = description["task"] != "multiclass" or class_index in description["watched"]
    identities = []
    weights = []
    attributions = [np.zeros((0, len(description["players"])))]
    while is_stored:
        with database.read() as transaction:
            page = pager.next_page(transaction)
        if not page:
            break
        identities += [(record.event_id, record.item, record.time) for record in page]
        weights += [strides[record.reason] / record.inclusion_probability for record in page]
        attributions.append(_attributions(page, description, class_index))
    times = to_microseconds(np.array([time for _, _, time in identities]))
    keys = {
        "id": pa.array([event_id for event_id, _, _ in identities], pa.string()),
        "index": pa.array([item for _, item, _ in identities], pa.int32()),
        "microseconds": times,
        "record": np.arange(len(times)),
    }
    return ExplainedSample(
        pa.table(keys).sort_by("microseconds"), np.concatenate(attributions), np.array(weights)
    )


def _attributions(records: list[RecordRow], description: dict[str, Any], class_index: int) -> Array:
    """A record of three or more classes explains its own decision, and also the watched classes."""
    player_count = len(description["players"])
    if description["task"] != "multiclass":
        return unpack_rows([record.attributions for record in records], (player_count,))
    watched = description["watched"]
    values = unpack_rows([record.watched for record in records], (player_count, len(watched)))
    return values[:, :, watched.index(class_index)]


def gap_by_feature(
    players: list[str], attributions: Array, weights: Array, is_in_group: Array
) -> dict[str, Any]:
    """The group's weighted mean attributions less everyone else's, the largest first.

    >>> attributions = np.repeat([[1.0, 0.0], [1.0, 2.0]], 5, axis=0)
    >>> gaps = gap_by_feature(["age", "zip"], attributions, np.ones(10), np.arange(10) < 5)
    >>> {name: round(gap, 6) for name, gap in gaps["gap_by_feature"].items()}
    {'zip': -2.0, 'age': 0.0}
    """
    explained = int(is_in_group.sum())
    if min(explained, len(weights) - explained) < MIN_RECORDS:
        return {"explained": explained, "gap_by_feature": {}, "gap_intervals": {}}
    gaps = estimate(attributions, weights * is_in_group, less=weights * ~is_in_group)
    values = gaps.value[0]
    margins = special.stdtrit(gaps.freedom[0], (1 + CONFIDENCE) / 2) * gaps.error[0]
    order = np.argsort(-np.abs(values), stable=True).tolist()
    return {
        "explained": explained,
        "gap_by_feature": {players[index]: float(values[index]) for index in order},
        "gap_intervals": {
            players[index]: [float(values[index] + sign * margins[index]) for sign in (-1, 1)]
            for index in order
            if np.isfinite(margins[index])
        },
    }
