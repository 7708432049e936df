"""Finding the records that labels are for, and the label that the log holds for each."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.sql import among, tuples
from skewlight.store.tables import entries, records

#: The note of an entry that takes a label back, because it proved to be another prediction's.
NO_LABEL = "null"


class RecordIdentity(NamedTuple):
    id: int
    model_id: int
    event_id: str
    item: int
    time: float


_IDENTITIES = sa.select(*records.c[RecordIdentity._fields])


def in_period(
    transaction: Transaction, model_id: int, since: float, until: float, most: int
) -> list[RecordIdentity] | None:
    """A version's records from `since` to `until`, or None if they are more than `most`."""
    is_wanted = sa.and_(records.c.model_id == model_id, records.c.time.between(since, until))
    first_ones = sa.select(records.c.time).where(is_wanted).limit(most + 1).subquery()
    if transaction.execute(sa.select(sa.func.count()).select_from(first_ones)).scalar_one() > most:
        return None
    return list(map(RecordIdentity._make, tuples(transaction, _IDENTITIES.where(is_wanted))))


def with_event_ids(transaction: Transaction, event_ids: Sequence[str]) -> list[RecordIdentity]:
    """The records of all versions that have one of these ids."""
    query = _IDENTITIES.where(among(transaction, records.c.event_id, event_ids))
    return list(map(RecordIdentity._make, tuples(transaction, query)))


def logged_labels(transaction: Transaction, record_ids: Sequence[int]) -> dict[int, str | None]:
    """The JSON of each record's latest label, or None if it has none. Erased ones are left out."""
    existing = sa.select(records.c.id).where(among(transaction, records.c.id, record_ids))
    query = sa.select(*entries.c["id", "kind", "record_id", "note"])
    rows = tuples(transaction, query.where(among(transaction, entries.c.record_id, record_ids)))
    latest = {record_id: note for _, kind, record_id, note in sorted(rows) if kind == "label"}
    return {record_id: latest.get(record_id) for record_id in transaction.scalars(existing)}
