"""Requests and responses that wait for their other half."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.sql import among, insert
from skewlight.store.tables import halves


class WaitingHalf(NamedTuple):
    """A request or a response. The other side is None."""

    #: The key that both halves share.
    pair: str
    request: bytes | None
    response: bytes | None
    stream_id: int
    position: int
    received_at: float


class CompletePair(NamedTuple):
    pair: str
    request: bytes
    response: bytes


def add_and_take_pairs(
    connection: Transaction, arrived: Sequence[WaitingHalf]
) -> list[CompletePair]:
    """Store halves with distinct keys. Then remove and return the pairs that they complete."""
    statement = insert(connection, halves)
    filled = {
        side: sa.func.coalesce(halves.c[side], statement.excluded[side])
        for side in ("request", "response")
    }
    statement = statement.on_conflict_do_update(index_elements=["pair"], set_=filled)
    # In one order, so that two consumers do not lock each other's rows crosswise.
    connection.execute(statement, [half._asdict() for half in sorted(arrived)])
    removal = halves.delete().where(
        among(connection, halves.c.pair, [half.pair for half in arrived]),
        halves.c.request.is_not(None),
        halves.c.response.is_not(None),
    )
    rows = connection.execute(removal.returning(*halves.c[CompletePair._fields]))
    return [CompletePair(*row) for row in rows]


def take_older(connection: Transaction, before: float, most: int) -> list[WaitingHalf]:
    """Remove and return halves that were received before this time."""
    overdue = sa.select(halves.c.pair).where(halves.c.received_at < before)
    removal = halves.delete().where(
        halves.c.pair.in_(overdue.limit(most).with_for_update(skip_locked=True))
    )
    rows = connection.execute(removal.returning(*halves.c[WaitingHalf._fields]))
    return [WaitingHalf(*row) for row in rows]
