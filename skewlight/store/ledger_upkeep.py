"""What erasure and retention remember about the ledger between their steps."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction, clock_of
from skewlight.store.sql import among, upsert
from skewlight.store.tables import ledger_arrivals, unfinished_erasures


class UnfinishedErasure(NamedTuple):
    """An erasure whose id may still be in the ledger's files."""

    entry_id: int
    #: The hash by which the id filters know the id. None if any file may hold an erased id.
    id_hash: bytes | None


def add_unfinished(transaction: Transaction, erasure: UnfinishedErasure) -> None:
    transaction.execute(unfinished_erasures.insert(), erasure._asdict())


def read_unfinished(transaction: Transaction) -> list[UnfinishedErasure]:
    query = sa.select(*unfinished_erasures.c[UnfinishedErasure._fields]).order_by("entry_id")
    return [UnfinishedErasure(*row) for row in transaction.execute(query)]


def remove_unfinished(transaction: Transaction, entry_ids: Sequence[int]) -> list[int]:
    """Return those of the erasures that no other process has finished meanwhile."""
    entry_id = unfinished_erasures.c.entry_id
    removal = unfinished_erasures.delete().where(among(transaction, entry_id, entry_ids))
    return sorted(transaction.scalars(removal.returning(entry_id)))


def note_arrivals(transaction: Transaction, model_id: int, serial: int, interval: float) -> None:
    """Note that a version's predictions up to `serial` are stored by now, once per interval."""
    now = clock_of(transaction).now()
    query = sa.select(ledger_arrivals).filter_by(model_id=model_id)
    last = transaction.execute(query.order_by(ledger_arrivals.c.serial.desc()).limit(1)).first()
    if last is None or (serial > last.serial and now >= last.stored_at + interval):
        row = {"model_id": model_id, "serial": serial, "stored_at": now}
        upsert(transaction, ledger_arrivals, [row])


def last_serial_before(transaction: Transaction, model_id: int, moment: float) -> int:
    """Return the last serial that is known to have been stored before this moment, or 0.

    Older notes are deleted, since they say nothing more.
    """
    columns = ledger_arrivals.c
    query = sa.select(sa.func.max(columns.serial)).where(columns.stored_at < moment)
    serial: int = transaction.scalar(query.where(columns.model_id == model_id)) or 0
    older = ledger_arrivals.delete().filter_by(model_id=model_id).where(columns.serial < serial)
    transaction.execute(older)
    return serial
