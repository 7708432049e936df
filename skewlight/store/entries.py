"""The table of the log's entries: verdicts, labels, exports, erasures and the like."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypedDict

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.sql import among, insert_tuples, tuples
from skewlight.store.tables import entries, unsealed

_PAGE = 500


class EntryRow(NamedTuple):
    """The order of the fields up to `record_id` is part of the sealed format."""

    id: int
    kind: str
    actor: str
    made_at: float
    facts: str
    commitment: bytes
    record_id: int | None
    # The leaf ends here.
    salt: bytes | None
    note: str | None
    batch: int | None


class NewEntry(TypedDict):
    kind: str
    actor: str
    made_at: float
    facts: str
    commitment: bytes
    record_id: int | None
    salt: bytes
    note: str


#: Other modules of the store narrow this query and pass it to `fetch_entries`.
ENTRIES = sa.select(*entries.c[EntryRow._fields])


def fetch_entries(
    transaction: Transaction, query: sa.Select[*tuple[object, ...]]
) -> list[EntryRow]:
    return list(map(EntryRow._make, tuples(transaction, query)))


def insert_entries(transaction: Transaction, new_entries: Sequence[NewEntry]) -> list[int]:
    """Store the entries, queue them for the sealer, and return their ids."""
    if not new_entries:
        return []
    entry_ids = list(transaction.scalars(entries.insert().returning(entries.c.id), new_entries))
    insert_tuples(transaction, unsealed, ["member"], [(-entry_id,) for entry_id in entry_ids])
    return entry_ids


def entry_tuples(transaction: Transaction, entry_ids: Sequence[int]) -> list[tuple[Any, ...]]:
    """Plain tuples in the order of `EntryRow`, for callers that read the whole log."""
    return tuples(transaction, ENTRIES.where(among(transaction, entries.c.id, entry_ids)))


def entries_by_id(transaction: Transaction, entry_ids: Sequence[int]) -> dict[int, EntryRow]:
    """An id that no entry has is left out."""
    return {row[0]: EntryRow._make(row) for row in entry_tuples(transaction, entry_ids)}


def entries_of_records(transaction: Transaction, record_ids: Sequence[int]) -> list[EntryRow]:
    """The verdicts and labels of these records, the oldest first."""
    query = ENTRIES.where(among(transaction, entries.c.record_id, record_ids))
    return sorted(fetch_entries(transaction, query))


def entries_of_kind(transaction: Transaction, kind: str) -> Iterator[EntryRow]:
    """Every entry of one kind, the oldest first. They are read a page at a time."""
    page = oldest_entries(transaction, kind, _PAGE)
    while page:
        yield from page
        page = oldest_entries(transaction, kind, _PAGE, after=page[-1].id)


def oldest_entries(
    transaction: Transaction, kind: str, most: int, after: int | None = None
) -> list[EntryRow]:
    """The first entries of one kind whose id is above `after`."""
    query = ENTRIES.filter_by(kind=kind)
    if after is not None:
        query = query.where(entries.c.id > after)
    return fetch_entries(transaction, query.order_by("id").limit(most))


def newest_entries(
    transaction: Transaction, kinds: Sequence[str], most: int, before: int | None = None
) -> list[EntryRow]:
    """The last entries of these kinds whose id is below `before`, the newest first."""
    query = ENTRIES.order_by(entries.c.id.desc()).limit(most)
    if before is not None:
        query = query.where(entries.c.id < before)
    # One walk along the index for each kind; together they would be sorted whole.
    candidates = [
        entry for kind in kinds for entry in fetch_entries(transaction, query.filter_by(kind=kind))
    ]
    return sorted(candidates, reverse=True)[:most]


def latest_verdict_facts(transaction: Transaction, record_ids: Sequence[int]) -> dict[int, str]:
    """By record, the JSON facts of its latest verdict. A record without one is left out."""
    query = sa.select(*entries.c["id", "kind", "record_id", "facts"])
    rows = tuples(transaction, query.where(among(transaction, entries.c.record_id, record_ids)))
    return {record_id: facts for _, kind, record_id, facts in sorted(rows) if kind == "verdict"}


def mark_as_sealed(transaction: Transaction, entry_ids: Sequence[int], batch: int) -> None:
    if entry_ids:
        chosen = among(transaction, entries.c.id, entry_ids)
        transaction.execute(entries.update().where(chosen).values(batch=batch))
