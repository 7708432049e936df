"""The consumer's side of the cells: reading a stream's newest cell, and writing the next ones."""

from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction, clock_of
from skewlight.store.sql import upsert
from skewlight.store.tables import cells, streams


class StreamCell(NamedTuple):
    """The value counts of a run of one model's events from one stream."""

    model_id: int
    stream_id: int
    sequence: int
    events: int
    counts: bytes
    #: The events' times, which are kept only while the cell is open.
    times: bytes
    closed: bool
    earliest: float
    latest: float
    #: The median time of the events, except that it never runs backwards within a stream.
    clock: float
    stored_at: float
    #: The events one by one, as `binned_events.py` packs them.
    binned: bytes | None


def newest(connection: Transaction, model_id: int, stream_id: int) -> StreamCell | None:
    query = sa.select(*cells.c[StreamCell._fields])
    query = query.filter_by(model_id=model_id, stream_id=stream_id)
    row = connection.execute(query.order_by(cells.c.sequence.desc()).limit(1)).first()
    return StreamCell(*row) if row else None


def save(connection: Transaction, changed: Iterable[StreamCell]) -> None:
    """Add new cells, and overwrite those that exist."""
    upsert(connection, cells, [cell._asdict() for cell in changed])


def close_ended(connection: Transaction, model_id: int, latest_clock: float) -> None:
    """Close the model's open cells in streams that have ended, such as files that were read whole.

    They would never fill. Their clocks move up to their events' times, but not to `latest_clock`.
    """
    has_ended = sa.exists().where(streams.c.id == cells.c.stream_id, streams.c.active_until == 0)
    is_later = (cells.c.earliest > cells.c.clock) & (cells.c.earliest < latest_clock)
    change = cells.update().where(
        cells.c.model_id == model_id, cells.c.block.is_(None), ~cells.c.closed, has_ended
    )
    now = clock_of(connection).now()
    clock = sa.case((is_later, cells.c.earliest), else_=cells.c.clock)
    connection.execute(change.values(closed=True, times=b"", clock=clock, stored_at=now))
