"""The counts from which a reconciliation is made.

A period runs from `start` up to but not including `end`. Both are whole hours of event time.
"""

from collections.abc import Iterator
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.queue import HOUR
from skewlight.store.tables import erased, gaps, hours, pending, records, rejects, streams


class EventCounts(NamedTuple):
    """A model's events, how many of them were flagged, and how the flagged ones ended."""

    events: int
    flagged: int
    recorded: int
    pending: int
    erased: int
    repeated: int
    suppressed: int
    set_aside: int


class GapRow(NamedTuple):
    """A consumer expected one offset of a partition, and found a later one."""

    source: str
    partition: int
    expected: int
    found: int
    found_at: float


def count_events(transaction: Transaction, model_id: int, start: int, end: int) -> EventCounts:
    def count_flagged(table: sa.Table, *conditions: sa.ColumnElement[bool]) -> int:
        query = sa.select(sa.func.count()).select_from(table).filter_by(model_id=model_id)
        query = query.where(table.c.reason == "rare", table.c.time >= start, table.c.time < end)
        return transaction.scalar(query.where(*conditions)) or 0

    sums = [sa.func.sum(column).label(column.name) for column in hours.c if not column.primary_key]
    query = sa.select(*sums).where(
        hours.c.model_id == model_id, hours.c.hour >= start // HOUR, hours.c.hour < end // HOUR
    )
    hourly_totals = transaction.execute(query).mappings().one()
    pending_count = count_flagged(records, records.c.id.in_(sa.select(pending.c.record_id)))
    return EventCounts(
        recorded=count_flagged(records) - pending_count,
        pending=pending_count,
        erased=count_flagged(erased),
        **{name: int(total or 0) for name, total in hourly_totals.items()},
    )


def gaps_found_since(transaction: Transaction, start: int, most: int) -> list[GapRow]:
    query = sa.select(*streams.c["source", "part"], *gaps.c["expected", "found", "found_at"])
    query = query.join_from(gaps, streams, streams.c.id == gaps.c.stream_id)
    query = query.where(gaps.c.found_at >= start).order_by(gaps.c.id).limit(most)
    return list(map(GapRow._make, transaction.execute(query)))


def all_rejects(transaction: Transaction) -> Iterator[tuple[int | None, bytes, float, int]]:
    """Each reject's model id, payload, time of rejection and number of messages."""
    query = sa.select(*rejects.c["model_id", "payload", "rejected_at", "messages"])
    return iter(transaction.execute(query.execution_options(yield_per=500)))
