"""Access to a database that has no accounts yet: its owner's sessions, and the demo's open door."""

import hmac
import secrets
import time

import sqlalchemy as sa

from skewlight.audit.accounts import SESSION_SECONDS
from skewlight.store import tables
from skewlight.store.database import Database, setting, upsert

#: No account can have this name, so the owner's sessions are never taken for an account's.
_OWNER = "(owner)"
_PUBLIC_BUNDLE = "public_bundle"


def start_session(database: Database, token: str) -> str:
    """Return the secret of a new session for the holder of the owner's token."""
    session = secrets.token_urlsafe(32)
    now = time.time()
    with database.write() as connection:
        connection.execute(tables.sessions.delete().where(tables.sessions.c.until < now))
        row = {
            "secret": _session_hash(connection, token, session),
            "name": _OWNER,
            "until": now + SESSION_SECONDS,
        }
        connection.execute(tables.sessions.insert(), row)
    return session


def has_session(connection: sa.Connection, token: str, session: str) -> bool:
    query = sa.select(tables.sessions.c.until).filter_by(
        secret=_session_hash(connection, token, session)
    )
    return (connection.scalar(query) or 0) > time.time()


def end_session(database: Database, token: str, session: str) -> None:
    with database.write() as connection:
        secret = _session_hash(connection, token, session)
        connection.execute(tables.sessions.delete().filter_by(secret=secret))


def declare_public(database: Database, bundle_digest: str) -> None:
    """Record that the data of this bundle's model are public, as the demo's flights are."""
    with database.write() as connection:
        upsert(connection, tables.settings, [{"name": _PUBLIC_BUNDLE, "value": bundle_digest}])


def is_public(connection: sa.Connection) -> bool:
    """Whether the database holds the public model alone, and has never had an account."""
    digest = setting(connection, _PUBLIC_BUNDLE)
    if digest is None or _latest_account_change(connection) is not None:
        return False
    return set(connection.scalars(sa.select(tables.models.c.digest))) == {digest}


def _session_hash(connection: sa.Connection, token: str, session: str) -> str:
    """A session ends when the token is replaced, and when the accounts change.

    Without the second rule, removing the last account would revive a tab that was left open.
    """
    message = f"{_latest_account_change(connection)} {session}".encode(errors="replace")
    return hmac.digest(token.encode(), message, "sha256").hex()


def _latest_account_change(connection: sa.Connection) -> int | None:
    query = sa.select(sa.func.max(tables.entries.c.id)).filter_by(kind="account")
    return connection.scalar(query)
