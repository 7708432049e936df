"""The monitor's side of the cells: reading them, and assigning each closed one to a block."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.streams import NOWHERE
from skewlight.store.tables import cells, pending, streams

#: A cell that holds only old events gets this block. The blocks of a history count from 1.
OLD_BLOCK = 0


class Cell(NamedTuple):
    """`store/stream_cells.py` describes the fields that a consumer writes."""

    stream_id: int
    sequence: int
    events: int
    counts: bytes
    binned: bytes | None
    earliest: float
    latest: float
    clock: float
    stored_at: float
    block: int | None
    #: If it is set, the cell's events from before this time were old, and have been taken out.
    horizon: float | None
    has_unexplained_records: bool


_HAS_UNEXPLAINED_RECORDS = sa.exists().where(
    pending.c.model_id == cells.c.model_id,
    pending.c.stream_id == cells.c.stream_id,
    pending.c.cell == cells.c.sequence,
)
_CELLS = sa.select(*cells.c[Cell._fields[:-1]], _HAS_UNEXPLAINED_RECORDS)
_EVENT_ORDER = (cells.c.clock, cells.c.stream_id, cells.c.sequence)


def read_waiting(
    transaction: Transaction, model_id: int, limit: int, closed: bool = True
) -> list[Cell]:
    """The closed or the open cells that are in no block yet, in order of event time."""
    query = _CELLS.where(
        cells.c.model_id == model_id, cells.c.block.is_(None), cells.c.closed == closed
    )
    return list(map(Cell._make, transaction.execute(query.order_by(*_EVENT_ORDER).limit(limit))))


def read_blocks(transaction: Transaction, model_id: int, blocks: range) -> list[Cell]:
    """The cells of these blocks, in order of block and event time."""
    if not blocks:
        return []
    query = _CELLS.where(cells.c.model_id == model_id, _is_in(blocks))
    return list(map(Cell._make, transaction.execute(query.order_by(cells.c.block, *_EVENT_ORDER))))


def first_unexplained_block(transaction: Transaction, model_id: int, blocks: range) -> int | None:
    """The first of these blocks that has a record which still waits for a worker."""
    query = sa.select(cells.c.block)
    query = query.where(cells.c.model_id == model_id, _is_in(blocks), _HAS_UNEXPLAINED_RECORDS)
    return transaction.scalar(query.order_by(cells.c.block).limit(1))


def slowest_active_stream(
    transaction: Transaction, model_id: int, now: float, horizon: float | None
) -> tuple[float, int] | None:
    """The clock and id of the active stream that is furthest behind with this model's events.

    A stream that has not been read yet may bring events of any time, so its clock is 0. A stream
    that has not reached the horizon brings only old events, and is left out.
    """

    def of_newest_cell(column: sa.Column[Any]) -> sa.ScalarSelect[Any]:
        query = sa.select(column)
        query = query.where(cells.c.model_id == model_id, cells.c.stream_id == streams.c.id)
        return query.order_by(cells.c.sequence.desc()).limit(1).scalar_subquery()

    query = sa.select(
        streams.c.id,
        streams.c.position,
        of_newest_cell(cells.c.clock),
        of_newest_cell(cells.c.latest),
    )
    clocks = []
    for stream_id, position, clock, latest in transaction.execute(
        query.where(streams.c.active_until > now)
    ):
        if clock is None:
            if position == NOWHERE:
                clocks.append((0.0, stream_id))
        elif horizon is None or max(clock, latest) >= horizon:
            clocks.append((clock, stream_id))
    return min(clocks, default=None)


def assign(transaction: Transaction, model_id: int, assigned: Sequence[Cell]) -> None:
    """Store each cell's block, and what is left of a cell that has lost old events."""
    trimmed = [cell for cell in assigned if cell.horizon is not None]
    trimmed_fields = ["events", "counts", "binned", "earliest", "latest", "horizon"]
    _update(transaction, model_id, assigned, ["block"])
    _update(transaction, model_id, trimmed, trimmed_fields)


def drop_counts(transaction: Transaction, model_id: int, blocks: range) -> None:
    """Call this once checkpoints hold all that is needed of these blocks' counts."""
    if blocks:
        change = cells.update().where(cells.c.model_id == model_id, _is_in(blocks))
        transaction.execute(change.values(counts=b""))


def drop_binned_events(transaction: Transaction, model_id: int, blocks: range) -> None:
    if blocks:
        change = cells.update().where(cells.c.model_id == model_id, _is_in(blocks))
        transaction.execute(change.values(binned=None))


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


def _is_in(blocks: range) -> sa.ColumnElement[bool]:
    return cells.c.block.between(max(blocks.start, OLD_BLOCK + 1), blocks.stop - 1)


def _update(
    transaction: Transaction, model_id: int, changed: Sequence[Cell], fields: list[str]
) -> None:
    if not changed:
        return
    statement = cells.update().filter_by(
        model_id=model_id, stream_id=sa.bindparam("stream"), sequence=sa.bindparam("cell")
    )
    parameters = [
        {"stream": cell.stream_id, "cell": cell.sequence}
        | {field: getattr(cell, field) for field in fields}
        for cell in changed
    ]
    transaction.execute(statement, parameters)
