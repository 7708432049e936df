"""The register of the ledger's files: where each one lies, and whether it is in use.

A file is registered before it is written, and stays registered until it has been deleted. So
whenever a process dies, no file is left that nothing knows of.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Database, Transaction, WriteConflict, clock_of
from skewlight.store.ledger.file_stores import open_store
from skewlight.store.sql import among
from skewlight.store.tables import ledger_files

#: A file goes from "writing" to "live" to "obsolete". It is "abandoned" if another process has
#: cancelled it while it was being written. It may then still appear, so it stays registered.
State = Literal["writing", "live", "obsolete", "abandoned"]
#: No file takes this long to write. After this time, its writer is taken for dead.
_LONGEST_WRITE_SECONDS = 3_600


class FileChanged(OSError):
    """A file's content does not have the digest that was sealed for it."""


class RegisteredFile(NamedTuple):
    name: str
    location: str
    state: State
    registered_at: float


def register(transaction: Transaction, names: Sequence[str], location: str) -> None:
    now = clock_of(transaction).now()
    rows = [RegisteredFile(name, location, "writing", now)._asdict() for name in names]
    transaction.execute(ledger_files.insert(), rows)


def read_register(transaction: Transaction) -> list[RegisteredFile]:
    return [RegisteredFile(*row) for row in transaction.execute(sa.select(ledger_files))]


def location_of(transaction: Transaction, name: str) -> str | None:
    return transaction.scalar(sa.select(ledger_files.c.location).filter_by(name=name))


def state_of(transaction: Transaction, name: str) -> str | None:
    return transaction.scalar(sa.select(ledger_files.c.state).filter_by(name=name))


def take_into_use(transaction: Transaction, names: Sequence[str]) -> None:
    """Raises WriteConflict if any of the files has been abandoned."""
    change = ledger_files.update().where(among(transaction, ledger_files.c.name, names))
    change = change.filter_by(state="writing").values(state="live")
    if transaction.execute(change).rowcount < len(names):
        raise WriteConflict


def make_obsolete(transaction: Transaction, names: Sequence[str]) -> None:
    change = ledger_files.update().where(among(transaction, ledger_files.c.name, names))
    transaction.execute(change.values(state="obsolete"))


def discard_unused(transaction: Transaction, names: Sequence[str]) -> None:
    """Make those of the files obsolete that were not taken into use. Only their writer may."""
    change = ledger_files.update().where(among(transaction, ledger_files.c.name, names))
    transaction.execute(change.where(ledger_files.c.state != "live").values(state="obsolete"))


def being_written(transaction: Transaction) -> set[RegisteredFile]:
    query = sa.select(ledger_files).filter_by(state="writing")
    return {RegisteredFile(*row) for row in transaction.execute(query)}


def abandon(transaction: Transaction, names: Sequence[str]) -> None:
    """Cancel those of the files that are still being written."""
    change = ledger_files.update().where(among(transaction, ledger_files.c.name, names))
    transaction.execute(change.filter_by(state="writing").values(state="abandoned"))


def purge(database: Database) -> None:
    """Delete the files that are no longer in use. Raises OSError if their store is away."""
    columns = ledger_files.c
    is_overdue = columns.registered_at < database.clock.now() - _LONGEST_WRITE_SECONDS
    is_forsaken = columns.state.in_(["writing", "abandoned"]) & is_overdue
    with database.read() as transaction:
        has_forsaken = transaction.scalar(sa.select(sa.exists().where(is_forsaken)))
    if has_forsaken:
        with database.write() as transaction:
            transaction.execute(ledger_files.update().where(is_forsaken).values(state="obsolete"))
    query = sa.select(ledger_files).where(columns.state.in_(["obsolete", "abandoned"]))
    with database.read() as transaction:
        unused = [RegisteredFile(*row) for row in transaction.execute(query)]
    for file in unused:
        open_store(database, file.location).delete(file.name)
    if deleted := [file.name for file in unused if file.state == "obsolete"]:
        with database.write() as transaction:
            is_deleted = among(transaction, columns.name, deleted)
            transaction.execute(ledger_files.delete().where(is_deleted))
