"""Access to a database that has no accounts yet.

The owner signs in with the owner's token, which is not stored in the database. The demo's database
is marked as public, so that anyone may open it.
"""

import hmac
import secrets

from skewlight.audit.accounts import SESSION_SECONDS
from skewlight.store import model_versions, sessions
from skewlight.store.database import Database, Transaction, save_setting, setting
from skewlight.store.entries import newest_entries

#: No account can have this name, so the owner's sessions are never taken for an account's.
_OWNER_NAME = "(owner)"
_PUBLIC_BUNDLE_SETTING = "public_bundle"


def start_session(database: Database, token: str) -> str:
    """Return the secret of a new session for the holder of the owner's token."""
    session = secrets.token_urlsafe(32)
    with database.write() as transaction:
        session_hash = _session_hash(transaction, token, session)
        sessions.start(transaction, session_hash, _OWNER_NAME, SESSION_SECONDS)
    return session


def has_session(transaction: Transaction, token: str, session: str) -> bool:
    return sessions.is_active(transaction, _session_hash(transaction, token, session))


def end_session(database: Database, token: str, session: str) -> None:
    with database.write() as transaction:
        sessions.end(transaction, _session_hash(transaction, token, session))


def declare_public(database: Database, bundle_digest: str) -> None:
    """Record that the data of this bundle's model are public, as the demo's flights are."""
    with database.write() as transaction:
        save_setting(transaction, _PUBLIC_BUNDLE_SETTING, bundle_digest)


def is_public(transaction: Transaction) -> bool:
    """Whether the database holds the public model alone, and has never had an account."""
    digest = setting(transaction, _PUBLIC_BUNDLE_SETTING)
    if digest is None or _latest_account_change(transaction) is not None:
        return False
    return model_versions.bundle_digests(transaction) == {digest}


def _session_hash(transaction: Transaction, token: str, session: str) -> str:
    """Return the hash under which a session is stored.

    The hash depends on the token and on the latest change of accounts, so a session ends when
    either changes. Otherwise, removing the last account would make an owner's old session valid
    again.
    """
    message = f"{_latest_account_change(transaction)} {session}".encode(errors="replace")
    return hmac.digest(token.encode(), message, "sha256").hex()


def _latest_account_change(transaction: Transaction) -> int | None:
    latest = newest_entries(transaction, ["account"], most=1)
    return latest[0].id if latest else None
