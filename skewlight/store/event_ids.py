"""Searching for event ids across all the tables that hold them."""

from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.tables import deferred_events, halves, labels, records, rejects
from skewlight.store.tombstones import ids_in

_ROWS_PER_FETCH = 2_000


def has_record_label_or_half(transaction: Transaction, event_id: str) -> bool:
    """A half is a request or a response that waits for its counterpart."""
    queries = (
        sa.select(records.c.id).filter_by(event_id=event_id),
        sa.select(labels.c.item).filter_by(event_id=event_id),
        sa.select(halves.c.pair).where(_is_half_of(event_id)),
    )
    return any(transaction.execute(query.limit(1)).first() for query in queries)


def delete_halves(transaction: Transaction, event_id: str) -> int:
    """Delete an event's waiting requests and responses, and return how many there were."""
    return transaction.execute(halves.delete().where(_is_half_of(event_id))).rowcount


def stream_all(transaction: Transaction) -> Iterator[str]:
    """Yield every text that may be the id of something stored. An id may come more than once."""

    def values(column: sa.Column[Any]) -> Iterator[Any]:
        query = sa.select(column).execution_options(yield_per=_ROWS_PER_FETCH)
        return iter(transaction.scalars(query))

    yield from values(records.c.event_id)
    yield from values(labels.c.event_id)
    yield from values(deferred_events.c.event_id)
    for payload in values(rejects.c.payload):
        yield from ids_in(payload)
    for pair in values(halves.c.pair):
        # The id is the end of the pair's name, and may have slashes of its own.
        parts = pair.split("/")
        yield from ("/".join(parts[start:]) for start in range(1, len(parts)))


def _is_half_of(event_id: str) -> sa.ColumnElement[bool]:
    ending = sa.func.substr(halves.c.pair, sa.func.length(halves.c.pair) - len(event_id))
    return ending == f"/{event_id}"
