"""The members of the log that wait for the sealer.

A member is a record's id, or minus an entry's id.
"""

from collections.abc import Sequence

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.sql import among
from skewlight.store.tables import unsealed

_MEMBER = unsealed.c.member


def has_any(transaction: Transaction) -> bool:
    return transaction.scalar(sa.select(_MEMBER).limit(1)) is not None


def has(transaction: Transaction, member: int) -> bool:
    return transaction.scalar(sa.select(_MEMBER).filter_by(member=member)) is not None


def waiting_among(transaction: Transaction, members: Sequence[int]) -> set[int]:
    return set(transaction.scalars(sa.select(_MEMBER).where(among(transaction, _MEMBER, members))))


def take_oldest(transaction: Transaction, most: int) -> list[int]:
    """Take the oldest records, and entries only once no record is left before them."""
    oldest_records = sa.select(_MEMBER).where(_MEMBER > 0).order_by(_MEMBER)
    oldest_entries = sa.select(_MEMBER).where(_MEMBER < 0).order_by(_MEMBER.desc())
    members = list(transaction.scalars(oldest_records.limit(most)))
    members += transaction.scalars(oldest_entries.limit(most - len(members)))
    return take(transaction, members)


def take(transaction: Transaction, members: Sequence[int]) -> list[int]:
    """Remove the members, and return those that were still waiting, in the given order.

    An erasure may have taken some of them meanwhile.
    """
    removal = unsealed.delete().where(among(transaction, _MEMBER, members))
    removed = set(transaction.scalars(removal.returning(_MEMBER)))
    return [member for member in members if member in removed]
