"""Finding and deleting set-aside messages, for erasure, retention and legal holds."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.sql import among
from skewlight.store.tables import rejects

_ROWS_PER_FETCH = 200


class RejectedMessage(NamedTuple):
    id: int
    #: None if the message names no known model.
    model_id: int | None
    payload: bytes
    rejected_at: float


_MESSAGES = sa.select(*rejects.c[RejectedMessage._fields])


def containing_any(transaction: Transaction, texts: Iterable[str]) -> Iterator[RejectedMessage]:
    """Yield the messages whose payload contains one of the texts."""
    is_sqlite = transaction.dialect.name == "sqlite"
    position_in = sa.func.instr if is_sqlite else sa.func.pg_catalog.position
    matches = [position_in(rejects.c.payload, text.encode()) > 0 for text in texts]
    query = _MESSAGES.where(sa.or_(*matches)).execution_options(yield_per=_ROWS_PER_FETCH)
    return map(RejectedMessage._make, transaction.execute(query))


def page(transaction: Transaction, after: int, limit: int) -> list[RejectedMessage]:
    """Return the next messages in the order in which they were set aside."""
    query = _MESSAGES.where(rejects.c.id > after).order_by("id").limit(limit)
    return list(map(RejectedMessage._make, transaction.execute(query)))


def delete(transaction: Transaction, reject_ids: Sequence[int]) -> int:
    """Delete messages, and return how many there were."""
    removal = rejects.delete().where(among(transaction, rejects.c.id, reject_ids))
    return transaction.execute(removal).rowcount
