"""Finding and clearing the notes of the log's entries."""

from collections.abc import Sequence

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.entries import ENTRIES, EntryRow, fetch_entries
from skewlight.store.sql import among, upsert
from skewlight.store.tables import entries, erased_notes


def entries_with_note(
    transaction: Transaction, kinds: Sequence[str], made_before: float | None = None
) -> list[EntryRow]:
    """Return the entries of these kinds whose note is neither empty nor erased."""
    query = ENTRIES.where(entries.c.kind.in_(kinds), entries.c.note != "")
    if made_before is not None:
        query = query.where(entries.c.made_at < made_before)
    return fetch_entries(transaction, query)


def entries_containing(transaction: Transaction, kinds: Sequence[str], text: str) -> list[EntryRow]:
    """Return the entries of these kinds whose note contains the text. SQLite ignores its case."""
    query = ENTRIES.where(entries.c.kind.in_(kinds), entries.c.note.contains(text, autoescape=True))
    return fetch_entries(transaction, query)


def erase(transaction: Transaction, entry_ids: Sequence[int], erasure_id: int) -> None:
    """Clear the entries' notes and salts, and record which erasure accounts for them."""
    chosen = among(transaction, entries.c.id, entry_ids)
    transaction.execute(entries.update().where(chosen).values(salt=None, note=None))
    rows = [{"entry_id": entry_id, "erasure_id": erasure_id} for entry_id in entry_ids]
    upsert(transaction, erased_notes, rows)


def was_erased(transaction: Transaction, entry_id: int) -> bool:
    query = sa.select(erased_notes.c.entry_id).filter_by(entry_id=entry_id)
    return transaction.scalar(query) is not None


def recorded_erasure(transaction: Transaction, entry_id: int) -> EntryRow | None:
    """Return the erasure that is recorded as having cleared this entry's note."""
    erasure_id = sa.select(erased_notes.c.erasure_id).filter_by(entry_id=entry_id)
    query = ENTRIES.where(entries.c.id.in_(erasure_id), entries.c.kind == "erasure")
    return next(iter(fetch_entries(transaction, query)), None)
