"""The consumer's side of the cells: reading a stream's newest cell, and writing the next ones."""

from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.sql import upsert
from skewlight.store.tables import cells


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
