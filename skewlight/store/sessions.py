"""The sessions of browsers that have signed in. Each `secret` is a hash of a session's cookie."""

import sqlalchemy as sa

from skewlight.store.database import Transaction, clock_of
from skewlight.store.tables import sessions


def start(transaction: Transaction, secret: str, name: str, seconds: float) -> None:
    """Add a session that lasts for `seconds`, and delete the sessions that have expired."""
    now = clock_of(transaction).now()
    transaction.execute(sessions.delete().where(sessions.c.until < now))
    transaction.execute(sessions.insert(), {"secret": secret, "name": name, "until": now + seconds})


def is_active(transaction: Transaction, secret: str) -> bool:
    until = transaction.scalar(sa.select(sessions.c.until).filter_by(secret=secret))
    return until is not None and until > clock_of(transaction).now()


def end(transaction: Transaction, secret: str) -> None:
    transaction.execute(sessions.delete().filter_by(secret=secret))


def end_all_of(transaction: Transaction, name: str) -> None:
    """Sign an account out of every browser."""
    transaction.execute(sessions.delete().filter_by(name=name))
