"""The accounts of people and programs that may sign in. A token is stored only as its hash."""

from typing import NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction, clock_of
from skewlight.store.sql import upsert
from skewlight.store.tables import accounts, sessions


class Account(NamedTuple):
    """The audit log holds a digest of these values, so their order is part of its format."""

    name: str
    role: str
    #: The SHA-256 of the account's token, in hexadecimal.
    secret: str
    made_at: float


_ACCOUNTS = sa.select(*accounts.c[Account._fields])


def save(transaction: Transaction, account: Account) -> None:
    """Add the account, or replace the one that has its name."""
    upsert(transaction, accounts, [account._asdict()])


def delete(transaction: Transaction, name: str) -> bool:
    """Delete an account, and return whether there was one of this name."""
    return transaction.execute(accounts.delete().filter_by(name=name)).rowcount > 0


def read_all(transaction: Transaction) -> list[Account]:
    """Return every account, in order of name."""
    return list(map(Account._make, transaction.execute(_ACCOUNTS.order_by("name"))))


def has_role_other_than(transaction: Transaction, role: str) -> bool:
    return _first(transaction, accounts.c.role != role) is not None


def by_name(transaction: Transaction, name: str) -> Account | None:
    return _first(transaction, accounts.c.name == name)


def by_secret(transaction: Transaction, secret: str) -> Account | None:
    return _first(transaction, accounts.c.secret == secret)


def by_session(transaction: Transaction, session_secret: str) -> Account | None:
    """Return the account that a session belongs to, unless the session has expired."""
    now = clock_of(transaction).now()
    signed_in = sa.select(sessions.c.name).filter_by(secret=session_secret)
    return _first(transaction, accounts.c.name.in_(signed_in.where(sessions.c.until > now)))


def _first(transaction: Transaction, condition: sa.ColumnElement[bool]) -> Account | None:
    row = transaction.execute(_ACCOUNTS.where(condition).limit(1)).first()
    return Account._make(row) if row else None
