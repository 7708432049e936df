"""How far each version has been watched for decay."""

from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction, WriteConflict
from skewlight.store.sql import among, insert
from skewlight.store.tables import decay_watches


class StoredWatch(NamedTuple):
    #: It rises with each save.
    revision: int
    #: What the reference showed, and the tests' state. `monitors/decay` packs both.
    norm: bytes
    state: bytes


def read(transaction: Transaction, model_id: int) -> StoredWatch | None:
    query = sa.select(*decay_watches.c[StoredWatch._fields]).filter_by(model_id=model_id)
    row = transaction.execute(query).first()
    return None if row is None else StoredWatch(*row)


def latest_judged(transaction: Transaction, model_ids: Collection[int]) -> float | None:
    """The time of the latest prediction by whose label one of these versions was judged."""
    is_listed = among(transaction, decay_watches.c.model_id, list(model_ids))
    return transaction.scalar(sa.select(sa.func.max(decay_watches.c.judged_until)).where(is_listed))


def save(
    transaction: Transaction,
    model_id: int,
    revision: int,
    norm: bytes | None,
    state: bytes,
    judged_until: float | None,
) -> None:
    """`revision` is the one that was read, or 0. With None for `norm`, the stored one stays.

    Raises WriteConflict if another process has saved since.
    """
    values = {"revision": revision + 1, "state": state, "judged_until": judged_until}
    values |= {"norm": norm} if norm else {}
    statement: sa.Update | sa.Insert
    if revision:
        statement = decay_watches.update().filter_by(model_id=model_id, revision=revision)
    else:
        statement = insert(transaction, decay_watches).on_conflict_do_nothing()
        values["model_id"] = model_id
    if transaction.scalar(statement.values(values).returning(decay_watches.c.revision)) is None:
        raise WriteConflict
