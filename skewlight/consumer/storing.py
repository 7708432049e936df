"""Storing a prepared batch, inside the transaction that moves its stream's position."""

from typing import Any

import msgspec
import numpy as np

from skewlight.consumer.histograms import add_to_cells
from skewlight.consumer.intake import CountedEvents, PreparedBatch
from skewlight.consumer.sources.base import Batch
from skewlight.consumer.tally import Tally, store_deferred, store_rejects, tally_hours
from skewlight.store import images, labels, queue, record_lookups
from skewlight.store.database import Transaction, clock_of
from skewlight.store.rejects import Reject
from skewlight.store.tombstones import Tombstones

_CONFLICT_REASON = "The audit log already holds a different event with this id."


def store_prepared(connection: Transaction, prepared: PreparedBatch, tally: Tally) -> None:
    """Store a batch's counts, records, rejects, deferred events and labels.

    An erased event has a tombstone, which keeps it from being stored again.
    """
    batch = prepared.batch
    refused = list(prepared.refused)
    tombstones = Tombstones.guarding(connection)
    for counted in prepared.counted:
        conflicting = _store_events(connection, batch, counted, tombstones, tally)
        refused += [
            (int(counted.places[row]), counted.model.id, _CONFLICT_REASON) for row in conflicting
        ]
    rejects = [
        Reject(model_id, batch.stream, batch.positions[place], batch.messages[place], reason)
        for place, model_id, reason in sorted(refused, key=lambda refusal: refusal[0])
    ]
    store_rejects(connection, rejects, tally)
    store_deferred(connection, prepared.deferred, tally)
    received = {"received_at": clock_of(connection).now()}
    erased_ids = tombstones.buried_ids({event_id for event_id, _, _ in prepared.labels})
    labels.store(
        connection,
        [
            label | received
            for key, label in sorted(prepared.labels.items())
            if key[0] not in erased_ids
        ],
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
    new_rows, conflicting = _sort_out_repeats(connection, counted)
    erased_flags = tombstones.buried_records([counted.records[row] for row in new_rows])
    suppressed = [row for row, is_erased in zip(new_rows, erased_flags, strict=True) if is_erased]
    new_rows = [row for row, is_erased in zip(new_rows, erased_flags, strict=True) if not is_erased]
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
        images.store(connection, (content for row in new_rows for content in counted.images[row]))
    queue.add(
        connection, [counted.records[row] | {"cell": int(cell_of_row[row])} for row in new_rows]
    )
    tally[model_id].update(events=int(accepted.sum()), sampled=len(new_rows))
    tally[model_id].update("reason:" + counted.records[row]["reason"] for row in new_rows)
    flagged = accepted & counted.rare
    # A rare event that got no new record, and was not erased, repeats an earlier event.
    repeated = flagged.copy()
    repeated[new_rows + suppressed] = False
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
    events_by_identity = record_lookups.stored_events(connection, counted.model.id, event_ids)
    new_rows = []
    conflicting = []
    for row, record in counted.records.items():
        identity = record["event_id"], record["item"]
        if identity not in events_by_identity:
            events_by_identity[identity] = record["event"]
            new_rows.append(row)
        elif _comparable_content(events_by_identity[identity]) != _comparable_content(
            record["event"]
        ):
            conflicting.append(row)
    return new_rows, conflicting


def _comparable_content(event: bytes) -> list[Any]:
    """The fields that decide whether two events are the same. A retry may have a later time."""
    decoded = msgspec.json.decode(event)
    return [decoded.get(key) for key in ("features", "prediction", "decision", "context")]
