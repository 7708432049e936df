"""Storing a prepared batch, inside the transaction that moves its stream's position."""

from typing import Any

import msgspec
import numpy as np

from skewlight.consumer.histograms import add_to_cells
from skewlight.consumer.intake import CountedEvents, Prepared
from skewlight.consumer.sources.base import Batch
from skewlight.consumer.tally import Tally, store_deferred, store_rejects, tally_hours
from skewlight.store import images, labels, queue, record_lookups
from skewlight.store.database import Transaction, clock_of
from skewlight.store.rejects import Reject
from skewlight.store.tombstones import Tombstones

_CONFLICT = "The audit log already holds a different event with this id."


def store_prepared(connection: Transaction, prepared: Prepared, tally: Tally) -> None:
    batch, refused = prepared.batch, list(prepared.refused)
    tombstones = Tombstones.guarding(connection)
    for counted in prepared.counted:
        conflicting = _store_events(connection, batch, counted, tombstones, tally)
        refused += [(int(counted.places[row]), counted.model.id, _CONFLICT) for row in conflicting]
    rejects = [
        Reject(model_id, batch.stream, batch.positions[place], batch.messages[place], reason)
        for place, model_id, reason in sorted(refused, key=lambda refusal: refusal[0])
    ]
    store_rejects(connection, rejects, tally)
    store_deferred(connection, prepared.deferred, tally)
    received = {"received_at": clock_of(connection).now()}
    gone = tombstones.buried_ids({event_id for event_id, _, _ in prepared.labels})
    labels.store(
        connection,
        [row | received for key, row in sorted(prepared.labels.items()) if key[0] not in gone],
    )


def _store_events(
    connection: Transaction,
    batch: Batch,
    counted: CountedEvents,
    tombstones: Tombstones,
    tally: Tally,
) -> list[int]:
    """Store one model's counts and records. Returns the rows that contradict a record."""
    model_id = counted.model.id
    new, conflicting = _sort_out_repeats(connection, counted)
    buried = tombstones.buried_records([counted.records[row] for row in new])
    suppressed = [row for row, gone in zip(new, buried, strict=True) if gone]
    new = [row for row, gone in zip(new, buried, strict=True) if not gone]
    accepted = counted.accepted.copy()
    accepted[conflicting] = False
    if not accepted.any():
        return conflicting
    cell_of_row = np.zeros(len(accepted), int)
    cell_of_row[accepted] = add_to_cells(
        connection,
        model_id,
        batch.stream,
        counted.bins[accepted],
        counted.scopes[:, accepted],
        counted.times[accepted],
        batch.partitions,
    )
    if counted.images:
        images.store(connection, (own for row in new for own in counted.images[row]))
    queue.add(connection, [counted.records[row] | {"cell": int(cell_of_row[row])} for row in new])
    tally[model_id].update(events=int(accepted.sum()), sampled=len(new))
    tally[model_id].update("reason:" + counted.records[row]["reason"] for row in new)
    flagged = accepted & counted.rare
    repeated = flagged.copy()
    repeated[new + suppressed] = False
    tally_hours(
        tally[model_id],
        events=counted.times[accepted],
        flagged=counted.times[flagged],
        repeated=counted.times[repeated],
        suppressed=counted.times[suppressed][flagged[suppressed]],
    )
    return conflicting


def _sort_out_repeats(
    connection: Transaction, counted: CountedEvents
) -> tuple[list[int], list[int]]:
    """The rows that make new records, and those that contradict a record. A retry is neither."""
    event_ids = list({record["event_id"] for record in counted.records.values()})
    known = record_lookups.stored_events(connection, counted.model.id, event_ids)
    new, conflicting = [], []
    for index, record in counted.records.items():
        identity = record["event_id"], record["item"]
        if identity not in known:
            known[identity] = record["event"]
            new.append(index)
        elif _content(known[identity]) != _content(record["event"]):
            conflicting.append(index)
    return new, conflicting


def _content(event: bytes) -> list[Any]:
    """What makes two events the same. A retry may carry a later time."""
    decoded = msgspec.json.decode(event)
    return [decoded.get(key) for key in ("features", "prediction", "decision", "context")]
