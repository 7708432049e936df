"""Deleting records, and keeping the stubs that show which erasure each one went with."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store import images, queue, tables
from skewlight.store.database import Transaction
from skewlight.store.sql import among, insert_tuples


class Stub(NamedTuple):
    """What is left of an erased record.

    The erasure's entry holds a digest of these values, so their order is part of the log's format.
    """

    record_id: int
    model_id: int
    reason: str
    time: float
    #: 1 if the record had been sealed into the log, and otherwise 0.
    sealed: int


class UnfinishedRecords(NamedTuple):
    """The numbers of the deleted records that had not yet come all the way into the log."""

    unexplained: set[int]
    #: This includes the unexplained records.
    unsealed: set[int]


def delete_records(transaction: Transaction, record_ids: Sequence[int]) -> UnfinishedRecords:
    """Delete records from every table, and clear the notes of their verdicts and labels."""

    def delete(column: sa.Column[int]) -> sa.Delete:
        return column.table.delete().where(among(transaction, column, record_ids))

    # The tables come in the order in which a record passes through them. If a statement waits
    # for a worker or the sealer to move a record on, a later statement therefore finds it.
    unexplained = queue.take(transaction, record_ids)
    member = tables.unsealed.c.member
    unsealed = unexplained | set(transaction.scalars(delete(member).returning(member)))
    images.release(transaction, record_ids)
    for table in tables.listings, tables.claims, tables.explanations:
        transaction.execute(delete(table.c.record_id))
    transaction.execute(delete(tables.records.c.id))
    their_entries = among(transaction, tables.entries.c.record_id, record_ids)
    transaction.execute(tables.entries.update().where(their_entries).values(salt=None, note=None))
    return UnfinishedRecords(unexplained, unsealed)


def delete_questions(transaction: Transaction) -> None:
    """Delete all open questions to the workers, since any of them may quote an erased value."""
    transaction.execute(tables.questions.delete())


def add_stubs(transaction: Transaction, erasure_id: int, stubs: Sequence[Stub]) -> None:
    rows = [(erasure_id, *stub) for stub in stubs]
    insert_tuples(transaction, tables.erased, ["entry_id", *Stub._fields], rows)


def erasure_of_record(transaction: Transaction, record_id: int) -> int | None:
    """Return the number of the entry that erased a record, or None if it was not erased."""
    return transaction.scalar(sa.select(tables.erased.c.entry_id).filter_by(record_id=record_id))
