"""The monitor's side of the cells: reading the closed ones, and assigning each to a block."""

from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.streams import NOWHERE
from skewlight.store.tables import cells, pending, streams

#: The block of each cell, by the cell's stream and its number in that stream.
BlockOfCell = Mapping[tuple[int, int], int]


class WaitingCell(NamedTuple):
    """A closed cell that is in no block yet. `store/stream_cells.py` describes the fields."""

    stream_id: int
    sequence: int
    events: int
    counts: bytes
    earliest: float
    latest: float
    clock: float
    stored_at: float
    has_unexplained_records: bool


def read_waiting(transaction: Transaction, model_id: int, limit: int) -> list[WaitingCell]:
    """In order of event time."""
    has_unexplained_records = sa.exists().where(
        pending.c.model_id == model_id,
        pending.c.stream_id == cells.c.stream_id,
        pending.c.cell == cells.c.sequence,
    )
    query = (
        sa.select(*cells.c[WaitingCell._fields[:-1]], has_unexplained_records)
        .where(cells.c.model_id == model_id, cells.c.block.is_(None), cells.c.closed)
        .order_by(cells.c.clock, cells.c.stream_id, cells.c.sequence)
        .limit(limit)
    )
    return list(map(WaitingCell._make, transaction.execute(query)))


def slowest_active_stream(
    transaction: Transaction, model_id: int, now: float
) -> tuple[float, int] | None:
    """The clock and id of the active stream that is furthest behind with this model's events.

    A stream that has not been read yet may bring events of any time, so its clock is 0.
    """
    latest_clock = (
        sa.select(cells.c.clock)
        .where(cells.c.model_id == model_id, cells.c.stream_id == streams.c.id)
        .order_by(cells.c.sequence.desc())
        .limit(1)
        .scalar_subquery()
    )
    query = sa.select(streams.c.id, streams.c.position, latest_clock)
    clocks = [
        (clock or 0.0, stream_id)
        for stream_id, position, clock in transaction.execute(
            query.where(streams.c.active_until > now)
        )
        if clock is not None or position == NOWHERE
    ]
    return min(clocks, default=None)


def read_assigned(transaction: Transaction, model_id: int, first_block: int) -> BlockOfCell:
    query = sa.select(cells.c.stream_id, cells.c.sequence, cells.c.block)
    query = query.where(cells.c.model_id == model_id, cells.c.block >= first_block)
    return {(stream, cell): block for stream, cell, block in transaction.execute(query)}


def assign(transaction: Transaction, model_id: int, block_of_cell: BlockOfCell) -> None:
    """Note each cell's block. The cell's counts are dropped, since a checkpoint now holds them."""
    statement = (
        cells.update()
        .filter_by(model_id=model_id, stream_id=sa.bindparam("stream"))
        .filter_by(sequence=sa.bindparam("cell"))
        .values(block=sa.bindparam("number"), counts=b"")
    )
    parameters = [
        {"stream": stream, "cell": cell, "number": block}
        for (stream, cell), block in block_of_cell.items()
    ]
    transaction.execute(statement, parameters)


def delete_through(transaction: Transaction, model_id: int, last_block: int) -> None:
    """Each stream's last cell stays, since the next one takes its number and clock from it."""
    later = cells.alias()
    has_next = sa.exists().where(
        later.c.model_id == model_id,
        later.c.stream_id == cells.c.stream_id,
        later.c.sequence > cells.c.sequence,
    )
    transaction.execute(
        cells.delete().where(cells.c.model_id == model_id, cells.c.block <= last_block, has_next)
    )
