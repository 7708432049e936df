"""The queue of records that wait for an explanation, and the counters that follow it.

A worker leases records for a while. If it dies, the lease runs out and another worker takes them.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from skewlight.store import images, listings, rejects
from skewlight.store.database import Transaction, clock_of
from skewlight.store.record_lookups import RECORD_COLUMNS, SampledRecord
from skewlight.store.sql import add_up, among, insert_all, insert_tuples
from skewlight.store.tables import (
    explanations,
    hours,
    models,
    pending,
    records,
    unclaimed,
    unsealed,
)

#: A record whose batch failed this often is tried alone, to find out whether it is to blame.
SUSPECT_AFTER = 2
HOUR = 3_600
_SALT_BYTES = 16


def count(connection: Transaction, model_id: int, **changes: int) -> None:
    """Add to a model's counters.

    Every role locks these rows. So call this last in a transaction, and in the order of the ids.
    """
    values: dict[str, Any] = {name: models.c[name] + change for name, change in changes.items()}
    if changes.get("events", 0) > 0:
        values["heard_at"] = clock_of(connection).now()
    # Counting a deferred event adds one and takes one away, so it is no new arrival.
    if changes.get("events", 0) + changes.get("deferred", 0) > 0:
        values["last_event_at"] = clock_of(connection).now()
    connection.execute(models.update().filter_by(id=model_id).values(values))


def count_hours(connection: Transaction, model_id: int, changes: dict[int, dict[str, int]]) -> None:
    """Add to the counts by hour. Do it after `count`, whose lock keeps others out of these rows."""
    names = [column.name for column in hours.c if not column.primary_key]
    rows = [
        {"model_id": model_id, "hour": hour} | dict.fromkeys(names, 0) | counts
        for hour, counts in changes.items()
    ]
    add_up(connection, hours, rows)


def count_unclaimed(connection: Transaction, change: int) -> None:
    """Add to the number of rejects that name no known model."""
    add_up(connection, unclaimed, [{"id": 1, "rejected": change}])


def unclaimed_rejects(connection: Transaction) -> int:
    return int(connection.scalar(sa.select(unclaimed.c.rejected)) or 0)


@dataclass(frozen=True)
class Backlog:
    #: Records that wait for a worker.
    pending: int
    #: Events that wait to be counted.
    deferred: int


def backlogs(connection: Transaction) -> dict[int, Backlog]:
    """By model."""
    query = sa.select(models.c.id, models.c.sampled - models.c.explained, models.c.deferred)
    return {id: Backlog(pending, deferred) for id, pending, deferred in connection.execute(query)}


def add(connection: Transaction, rows: list[dict[str, Any]]) -> None:
    """Append and queue the next records of one model and stream."""
    if rows:
        # The new records are found by their ids. Positions start again if a topic is recreated.
        newest = connection.scalar(sa.select(sa.func.max(records.c.id))) or 0
        insert_all(connection, records, rows)
        priority = sa.case((records.c.reason == "rare", 0), else_=1)
        zero = sa.literal(0)
        waiting = sa.select(
            records.c.id, records.c.model_id, priority, *records.c["stream_id", "cell"], zero, zero
        )
        waiting = waiting.filter_by(model_id=rows[0]["model_id"], stream_id=rows[0]["stream_id"])
        waiting = waiting.where(records.c.cell >= rows[0]["cell"], records.c.id > newest)
        connection.execute(pending.insert().from_select(pending.c.keys(), waiting))
        if any(row.get("images") for row in rows):
            images.note_uses(connection, records.c.id > newest)


def claim(connection: Transaction, model_id: int, most: int, lease: float) -> list[SampledRecord]:
    """Lease the next records, rare ones first. Each comes with its number of attempts."""
    now = clock_of(connection).now()
    free = connection.execute(
        sa.select(pending.c.record_id, pending.c.attempts)
        .where(pending.c.model_id == model_id, pending.c.leased_until <= now)
        .order_by(pending.c.priority, pending.c.record_id)
        .limit(most)
        .with_for_update(skip_locked=True)
    ).all()
    if not free:
        return []
    alone = free[0].attempts >= SUSPECT_AFTER
    ids = [free[0].record_id] if alone else [id for id, tries in free if tries < SUSPECT_AFTER]
    is_chosen = among(connection, pending.c.record_id, ids)
    connection.execute(
        pending.update()
        .where(is_chosen)
        .values(leased_until=now + lease, attempts=pending.c.attempts + 1)
    )
    joined = pending.join(records, records.c.id == pending.c.record_id)
    query = sa.select(*RECORD_COLUMNS, pending.c.attempts).select_from(joined).where(is_chosen)
    return list(map(SampledRecord._make, connection.execute(query)))


def release(connection: Transaction, ids: Sequence[int]) -> None:
    """Give back records whose failure was no fault of theirs."""
    change = pending.update().where(among(connection, pending.c.record_id, ids))
    connection.execute(change.values(leased_until=0, attempts=pending.c.attempts - 1))


def release_as_suspects(connection: Transaction, ids: Sequence[int]) -> None:
    """Give back the records of a batch that hung. Each is tried alone next."""
    change = pending.update().where(among(connection, pending.c.record_id, ids))
    connection.execute(change.values(leased_until=0, attempts=SUSPECT_AFTER))


def complete(
    connection: Transaction,
    model_id: int,
    claimed: Sequence[SampledRecord],
    rows: list[dict[str, Any]],
) -> int:
    """Store the explanations of claimed records, and pass them on to reviewers and the sealer.

    A record is left out if it was erased meanwhile, or if another worker has stored it after the
    lease ran out. Returns how many were stored.
    """
    taken_ids = take(connection, [record.id for record in claimed])
    done = [pair for pair in zip(claimed, rows, strict=True) if pair[0].id in taken_ids]
    store_explanations(connection, done)
    count(connection, model_id, explained=len(taken_ids))
    return len(taken_ids)


def store_explanations(
    connection: Transaction, done: Sequence[tuple[SampledRecord, dict[str, Any]]]
) -> None:
    """Store each record's explanation, list it for reviewers, and hand it to the sealer."""
    salts = os.urandom(_SALT_BYTES * len(done))
    salted = [
        row | {"salt": salts[_SALT_BYTES * number : _SALT_BYTES * (number + 1)]}
        for number, (_, row) in enumerate(done)
    ]
    insert_all(connection, explanations, salted)
    listings.add(connection, [(record, row["leading"]) for record, row in done])
    insert_tuples(connection, unsealed, ["member"], sorted((record.id,) for record, _ in done))


def set_aside(
    connection: Transaction,
    model_id: int,
    record: SampledRecord,
    reason: str,
    payload: bytes | None = None,
) -> None:
    """Turn a record that cannot be explained into a reject. `payload` is its event with images."""
    if take(connection, [record.id]):
        images.release(connection, [record.id])
        connection.execute(records.delete().filter_by(id=record.id))
        payload = payload or record.event
        reject = rejects.Reject(model_id, record.stream_id, record.position, payload, reason)
        rejects.store_whole(connection, reject)
        count(connection, model_id, events=-1, sampled=-1, rejected=1)
        change = {"events": -1, "set_aside": int(record.reason == "rare")}
        count_hours(connection, model_id, {int(record.time // HOUR): change})


def take(connection: Transaction, ids: Sequence[int]) -> set[int]:
    """Remove records from the queue, and return those that were still in it."""
    removal = pending.delete().where(among(connection, pending.c.record_id, ids))
    return set(connection.scalars(removal.returning(pending.c.record_id)))
