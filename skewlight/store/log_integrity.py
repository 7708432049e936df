"""The queries with which verification compares the tables beside the log with the log itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.erasures import Stub
from skewlight.store.sql import among, tuples
from skewlight.store.tables import (
    entries,
    erased,
    explanations,
    pending,
    records,
    tombstones,
    unsealed,
)

_IDS_AT_ONCE = 50_000


@dataclass(frozen=True)
class RowCounts:
    records: int
    pending: int
    explained: int
    entries: int
    unsealed_records: int
    unsealed_entries: int
    erased: int
    erased_after_sealing: int


def count_rows(transaction: Transaction) -> RowCounts:
    return RowCounts(
        records=_count(transaction, records),
        pending=_count(transaction, pending),
        explained=_count(transaction, explanations),
        entries=_count(transaction, entries),
        unsealed_records=_count(transaction, unsealed, unsealed.c.member > 0),
        unsealed_entries=_count(transaction, unsealed, unsealed.c.member < 0),
        erased=_count(transaction, erased),
        erased_after_sealing=_count(transaction, erased, erased.c.sealed == 1),
    )


def all_record_ids(transaction: Transaction) -> Iterator[int]:
    return _all_values(transaction, records.c.id)


def all_entry_ids(transaction: Transaction) -> Iterator[int]:
    return _all_values(transaction, entries.c.id)


def all_waiting_members(transaction: Transaction) -> Iterator[int]:
    """The members that wait for the sealer, and the records that still wait for a worker."""
    yield from _all_values(transaction, unsealed.c.member)
    yield from _all_values(transaction, pending.c.record_id)


def newest_record_id(transaction: Transaction) -> int:
    """0 if there is no record."""
    return transaction.scalar(sa.select(sa.func.max(records.c.id))) or 0


def erased_among(transaction: Transaction, record_ids: Sequence[int]) -> set[int]:
    query = sa.select(erased.c.record_id).where(among(transaction, erased.c.record_id, record_ids))
    return set(transaction.scalars(query))


def stubs_of_erasure(transaction: Transaction, entry_id: int) -> list[tuple[Any, ...]]:
    """The stubs that one erasure left, as plain tuples and in the order of their records."""
    query = sa.select(*erased.c[Stub._fields])
    return tuples(transaction, query.filter_by(entry_id=entry_id).order_by("record_id"))


def erased_without_entry(transaction: Transaction, most: int) -> Sequence[int]:
    """The ids of records that are marked as erased by an erasure that the log does not have."""
    query = sa.select(erased.c.record_id).where(~_is_erasure(erased.c.entry_id))
    return transaction.scalars(query.limit(most)).all()


def has_tombstone_without_entry(transaction: Transaction) -> bool:
    """Whether any tombstone names an erasure that the log does not have."""
    entry_id = tombstones.c.entry_id
    query = sa.select(entry_id).where(entry_id.is_not(None), ~_is_erasure(entry_id))
    return transaction.execute(query.limit(1)).first() is not None


def count_first_release_tombstones(transaction: Transaction) -> int:
    """The first release did not record which erasure made a tombstone."""
    return _count(transaction, tombstones, tombstones.c.entry_id.is_(None))


def _is_erasure(entry_id: sa.ColumnElement[int]) -> sa.Exists:
    return sa.exists().where(entries.c.id == entry_id, entries.c.kind == "erasure")


def _count(transaction: Transaction, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> int:
    return transaction.scalar(sa.select(sa.func.count()).select_from(table).where(*conditions)) or 0


def _all_values(transaction: Transaction, column: sa.ColumnElement[int]) -> Iterator[int]:
    return iter(transaction.scalars(sa.select(column).execution_options(yield_per=_IDS_AT_ONCE)))
