"""Which reviewer has been handed which record, and until when."""

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.sql import insert
from skewlight.store.tables import claims


def try_claim(
    transaction: Transaction, record_id: int, reviewer: str, now: float, until: float
) -> bool:
    """Give the record to the reviewer. Returns False if an earlier claim is still in force."""
    claim = {"reviewer": reviewer, "until": until}
    statement = insert(transaction, claims).values(record_id=record_id, **claim)
    statement = statement.on_conflict_do_update(
        index_elements=["record_id"], set_=claim, where=claims.c.until < now
    )
    return transaction.scalar(statement.returning(claims.c.record_id)) is not None


def holders(transaction: Transaction, now: float) -> dict[int, str]:
    """The reviewer of each claim that is in force, by record."""
    query = sa.select(*claims.c["record_id", "reviewer"]).where(claims.c.until >= now)
    return dict(transaction.execute(query).all())


def set_expiry(transaction: Transaction, record_id: int, until: float) -> None:
    transaction.execute(claims.update().filter_by(record_id=record_id).values(until=until))


def delete_expired(transaction: Transaction, now: float) -> None:
    """A claim that another transaction has locked is left for the next call."""
    expired = sa.select(claims.c.record_id).where(claims.c.until < now)
    expired = expired.with_for_update(skip_locked=True)
    transaction.execute(claims.delete().where(claims.c.record_id.in_(expired)))
