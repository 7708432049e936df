"""Joining requests and responses that arrive apart, across partitions, consumers and restarts."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sa

from skewlight.consumer.formats.exchanges import Exchange
from skewlight.consumer.refusals import Refused, as_refusal
from skewlight.store import queue
from skewlight.store.database import among, insert
from skewlight.store.tables import halves, streams

_decode = msgspec.json.Decoder(Exchange).decode
_EXPIRED_AT_ONCE = 5_000


@dataclass(frozen=True)
class Half:
    exchange: Exchange
    #: The exchange as JSON.
    encoded: bytes
    stream: int
    position: int
    arrival: float


def pair(connection: sa.Connection, arrived: Sequence[Half]) -> dict[int, Exchange | Refused]:
    """The exchanges that these halves complete, by the index of the half that did."""
    complete: dict[int, Exchange | Refused] = {}
    waiting: dict[str, int] = {}
    for index, half in enumerate(arrived):
        key, own = half.exchange.key, half.exchange
        other = arrived[waiting[key]].exchange if key in waiting else None
        if other and (other.request is None) != (own.request is None):
            complete[index] = own.joined(other)
            del waiting[key]
        else:
            waiting.setdefault(key, index)
    if not waiting:
        return complete
    statement = insert(connection, halves)
    filled = {
        side: sa.func.coalesce(halves.c[side], statement.excluded[side])
        for side in ("request", "response")
    }
    statement = statement.on_conflict_do_update(index_elements=["pair"], set_=filled)
    # In one order, so that two consumers do not lock each other's rows crosswise.
    rows = [_row(key, arrived[index]) for key, index in sorted(waiting.items())]
    connection.execute(statement, rows)
    ours = among(connection, halves.c.pair, list(waiting))
    whole = halves.delete().where(
        ours, halves.c.request.is_not(None), halves.c.response.is_not(None)
    )
    for key, *sides in connection.execute(
        whole.returning(*halves.c["pair", "request", "response"])
    ):
        try:
            complete[waiting[key]] = _decode(sides[0]).joined(_decode(sides[1]))
        except (msgspec.DecodeError, RecursionError) as error:
            complete[waiting[key]] = as_refusal(error)
    return complete


def _row(key: str, half: Half) -> dict[str, Any]:
    side = "response" if half.exchange.request is None else "request"
    row = {"pair": key, "request": None, "response": None, side: half.encoded}
    return row | {"stream_id": half.stream, "position": half.position, "received_at": half.arrival}


def expire(connection: sa.Connection, timeout: float, model_id: int | None) -> list[dict[str, Any]]:
    """Remove the halves whose partner is overdue, and return them as rejects.

    Age is measured against the slowest active stream: a partner may only be waiting to be read.
    """
    now = time.time()
    slowest = sa.select(sa.func.min(streams.c.arrival)).where(streams.c.active_until > now)
    reached = connection.scalar(slowest)
    overdue = sa.select(halves.c.pair).where(
        halves.c.received_at < (now if reached is None else reached) - timeout
    )
    removal = halves.delete().where(
        halves.c.pair.in_(overdue.limit(_EXPIRED_AT_ONCE).with_for_update(skip_locked=True))
    )
    return [
        queue.reject(
            model_id,
            row.stream_id,
            row.position,
            row.request or row.response,
            f"No {'response' if row.request else 'request'} came within {timeout:g} seconds.",
        )
        for row in connection.execute(removal.returning(halves))
    ]
