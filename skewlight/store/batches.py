"""The sealed log's batches. Each holds its members, their leaf hashes and a signed checkpoint."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.sql import among
from skewlight.store.tables import batches


class BatchRow(NamedTuple):
    """In a log that was tampered with, any value may have another type than it has here."""

    number: int
    #: The lowest and the highest id of the batch's records.
    lowest: int
    highest: int
    checkpoint: str
    members: bytes
    leaves: bytes


_BATCHES = sa.select(*batches.c[BatchRow._fields])


def insert(transaction: Transaction, batch: BatchRow) -> None:
    transaction.execute(batches.insert(), batch._asdict())


def read_one(transaction: Transaction, number: int) -> BatchRow | None:
    row = transaction.execute(_BATCHES.filter_by(number=number)).first()
    return BatchRow._make(row) if row else None


def read_many(transaction: Transaction, numbers: Sequence[int]) -> list[BatchRow]:
    """The batches with these numbers, in the order of the log."""
    query = _BATCHES.where(among(transaction, batches.c.number, numbers)).order_by("number")
    return list(map(BatchRow._make, transaction.execute(query)))


def last_number(transaction: Transaction) -> int | None:
    """None if nothing has been sealed."""
    return transaction.scalar(sa.select(sa.func.max(batches.c.number)))


def member_bytes(transaction: Transaction, after: int | None, most: int) -> dict[int, int]:
    """The length of `members` in each of the next batches, by number and in order."""
    query = sa.select(batches.c.number, sa.func.length(batches.c.members))
    if after is not None:
        query = query.where(batches.c.number > after)
    return dict(transaction.execute(query.order_by("number").limit(most)).all())


def all_packed_members(transaction: Transaction) -> Iterator[bytes]:
    """The `members` of every batch, read a few at a time."""
    return iter(transaction.scalars(sa.select(batches.c.members).execution_options(yield_per=100)))


def numbers_spanning(transaction: Transaction, record_id: int, most: int | None) -> Sequence[int]:
    """The batches whose range of record ids includes this id, the likeliest first."""
    query = sa.select(batches.c.number).where(
        batches.c.highest >= record_id, batches.c.lowest <= record_id
    )
    return transaction.scalars(query.order_by("highest").limit(most)).all()


def checkpoint_text(transaction: Transaction, number: int | None = None) -> str | None:
    """The checkpoint of the batch with this number, or of the last batch."""
    query = sa.select(batches.c.checkpoint).order_by(batches.c.number.desc()).limit(1)
    return transaction.scalar(query if number is None else query.filter_by(number=number))


def committed_checkpoint_text(transaction: Transaction, number: int) -> str | None:
    """Like `checkpoint_text`, but it also sees batches sealed since the transaction began."""
    with transaction.engine.connect() as later_transaction:
        return checkpoint_text(later_transaction, number)
