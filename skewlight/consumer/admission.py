"""Deciding which events are new, and which are repeats, conflicts, or were erased.

With the ledger, every event is judged, and only new ones are counted. Without it, only the records
tell what has come before. A repeated or erased event is then counted again, but gets no record.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import numpy as np

from skewlight.consumer.counting import CountedEvents
from skewlight.schema.arrays import Array
from skewlight.store import record_lookups, suppression
from skewlight.store.database import Transaction
from skewlight.store.ledger.repeats import RepeatCheck, Verdicts
from skewlight.store.tombstones import Tombstones

#: A record of an earlier release may have a time that is finer than a microsecond.
_SAME_TIME_SECONDS = 6e-7


@dataclass(frozen=True)
class Admission:
    """What becomes of one model's events in one batch. The arrays are masks of the rows."""

    #: The rows that go into the histograms.
    counted: Array
    #: The rows that go into the ledger, if it is on.
    appended: Array
    #: The rows that get a record.
    recorded_rows: list[int]
    repeated: Array
    conflicting: Array
    #: The rows that were erased, or that retention has removed.
    suppressed: Array
    #: The rows that must wait until the ledger can be read.
    undecided: Array


def admit(
    transaction: Transaction, by_batch: Sequence[CountedEvents], check: RepeatCheck | None
) -> list[Admission]:
    """Judge one model's events. `check` has their rows end to end, if the ledger is on."""
    model_id = by_batch[0].model.id
    starts = np.cumsum([0, *map(len, by_batch)]).tolist()
    is_valid = np.ones(starts[-1], bool)
    is_fed_again = np.zeros(starts[-1], bool)
    records: dict[int, dict[str, Any]] = {}
    for counted, start in zip(by_batch, starts, strict=False):
        is_valid[[start + row for row in counted.refused]] = False
        is_fed_again[start : start + len(counted)] = bool(counted.reader.batch.replaces)
        records |= {start + row: record for row, record in counted.records.items()}

    suppressed = np.zeros(len(is_valid), bool)
    if records:
        tombstones = Tombstones.guarding(transaction)
        suppressed[list(records)] = tombstones.buried_records(list(records.values()))
    verdicts = Verdicts(*np.zeros((3, len(is_valid)), bool))
    if check:
        suppressed |= suppression.erased_rows(transaction, check.rows.table["id"])
        suppressed |= suppression.expired_rows(transaction, model_id, check.rows.seconds)
        suppressed &= is_valid
        verdicts = check.verdicts(is_valid & ~suppressed)
    repeated, conflicting, undecided = verdicts
    is_new = is_valid & ~(suppressed | repeated | conflicting | undecided)

    # A worker sets aside a record that it cannot explain, while its row stays in the ledger.
    may_lack_record = repeated & is_fed_again
    is_candidate = (is_new | may_lack_record).tolist()
    candidates = {row: record for row, record in records.items() if is_candidate[row]}
    timed = np.concatenate([counted.events.timed for counted in by_batch])
    retried_rows, contradicting_rows = _compare_with_records(transaction, candidates, timed)
    repeated[retried_rows] = True
    conflicting[contradicting_rows] = is_new[contradicting_rows]
    is_new[retried_rows + contradicting_rows] = False
    is_recorded = np.zeros(len(is_valid), bool)
    is_recorded[list(candidates)] = True
    is_recorded[retried_rows + contradicting_rows] = False
    repeated &= ~is_recorded

    is_counted = is_new | is_recorded if check else is_valid & ~conflicting
    return [
        Admission(
            counted=is_counted[rows],
            appended=is_new[rows],
            recorded_rows=np.flatnonzero(is_recorded[rows]).tolist(),
            repeated=repeated[rows],
            conflicting=conflicting[rows],
            suppressed=suppressed[rows],
            undecided=undecided[rows],
        )
        for rows in map(slice, starts, starts[1:])
    ]


def _compare_with_records(
    transaction: Transaction, new_records: dict[int, dict[str, Any]], timed: Array
) -> tuple[list[int], list[int]]:
    """The rows that repeat a record, and those that contradict one.

    With the ledger on, this finds only the records that were made while it was off.
    """
    if not new_records:
        return [], []
    records = list(new_records.values())
    times = [record["time"] for record in records]
    period = min(times) - _SAME_TIME_SECONDS, max(times) + _SAME_TIME_SECONDS
    earlier: dict[tuple[str, int], list[tuple[float, bytes]]] = defaultdict(list)
    for event_id, item, time, event in record_lookups.stored_events(
        transaction,
        records[0]["model_id"],
        list({record["event_id"] for record in records}),
        period if timed[list(new_records)].all() else None,
    ):
        earlier[event_id, item].append((time, event))
    retried_rows = []
    contradicting_rows = []
    for row, record in new_records.items():
        namesakes = earlier[record["event_id"], record["item"]]
        at_same_time = [
            event for time, event in namesakes if abs(time - record["time"]) < _SAME_TIME_SECONDS
        ]
        originals = at_same_time if timed[row] else [event for _, event in namesakes]
        if originals and _content(record["event"]) in map(_content, originals):
            retried_rows.append(row)
        elif at_same_time:
            contradicting_rows.append(row)
        else:
            namesakes.append((record["time"], record["event"]))
    return retried_rows, contradicting_rows


def _content(event: bytes) -> list[Any]:
    """The fields that decide whether two events are the same."""
    decoded = msgspec.json.decode(event)
    return [decoded.get(key) for key in ("features", "prediction", "decision", "context")]
