"""The accounts of people and programs, with their roles, tokens and sessions.

Each account has a random token. The database stores only the token's hash. Every change of an
account is also written to the audit log.
"""

import getpass
import hashlib
import os
import re
import secrets
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from skewlight.audit import entries
from skewlight.schema.errors import SkewlightError
from skewlight.schema.times import format_time
from skewlight.store import accounts, sessions
from skewlight.store.accounts import Account
from skewlight.store.database import Database, Transaction

Role = Literal["ingest", "viewer", "reviewer", "admin"]
#: For each role, the roles whose rights it has.
_INCLUDED_ROLES = {
    "ingest": {"ingest"},
    "viewer": {"viewer"},
    "reviewer": {"viewer", "reviewer"},
    "admin": {"viewer", "reviewer", "admin"},
}
#: A session lasts for a long working day.
SESSION_SECONDS = 12 * 3_600
_VALID_NAME = re.compile(r"\w[\w .@+'-]{0,99}")


@dataclass(frozen=True)
class User:
    """The holder of a valid token or session."""

    name: str
    role: str

    def may(self, role: str) -> bool:
        """Return whether this user has the rights of `role`."""
        return role in _INCLUDED_ROLES.get(self.role, ())


def system_user() -> str:
    """Return the name of the user who runs this process. In a container it may be a number."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"


def _hash_token(token: str) -> str:
    """Hash a secret. A fast hash is safe here, because 256 random bits cannot be guessed."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def add(database: Database, name: str, role: Role, actor: str) -> str:
    """Create an account and return its token.

    An existing account with the same name is replaced, and all its sessions end.
    """
    if not _VALID_NAME.fullmatch(name) or name == entries.SYSTEM:
        raise SkewlightError(
            "An account's name has up to 100 letters, digits, spaces and .@+'- and is not "
            f"{entries.SYSTEM!r}."
        )
    token = "skw_" + secrets.token_urlsafe(32)
    with database.write() as transaction:
        accounts.save(transaction, Account(name, role, _hash_token(token), database.clock.now()))
        sessions.end_all_of(transaction, name)
        facts = {"name": name, "role": role, "fingerprint": fingerprints(transaction)[name]}
        entries.append(transaction, "account", actor, facts)
    return token


def remove(database: Database, name: str, actor: str) -> None:
    """Delete an account and end its sessions."""
    with database.write() as transaction:
        if not accounts.delete(transaction, name):
            raise SkewlightError(f"There is no account {name!r}.")
        sessions.end_all_of(transaction, name)
        entries.append(transaction, "account", actor, {"name": name, "role": None})


def read(transaction: Transaction) -> list[dict[str, Any]]:
    """List each account's name, role and time of creation."""
    return [
        {"name": account.name, "role": account.role, "since": format_time(account.made_at)}
        for account in accounts.read_all(transaction)
    ]


def fingerprints(transaction: Transaction) -> dict[str, str]:
    """Return a digest of each account's row, by the account's name.

    The audit log keeps these digests, so verification notices a row that was edited directly.
    """
    return {
        account.name: hashlib.sha256(msgspec.json.encode(account)).hexdigest()
        for account in accounts.read_all(transaction)
    }


def _as_user(account: Account | None) -> User | None:
    return User(account.name, account.role) if account else None


def has_people(transaction: Transaction) -> bool:
    """Return whether any account is for a person, and not only for sending events."""
    return accounts.has_role_other_than(transaction, "ingest")


def by_name(transaction: Transaction, name: str) -> User | None:
    return _as_user(accounts.by_name(transaction, name))


def by_token(transaction: Transaction, token: str) -> User | None:
    return _as_user(accounts.by_secret(transaction, _hash_token(token)))


def by_session(transaction: Transaction, session: str) -> User | None:
    return _as_user(accounts.by_session(transaction, _hash_token(session)))


def sign_in(database: Database, token: str) -> str | None:
    """Start a session and return its secret, or None if the token is not a person's."""
    with database.read() as transaction:
        user = by_token(transaction, token)
    if not (user and user.may("viewer")):
        return None
    session = secrets.token_urlsafe(32)
    with database.write() as transaction:
        sessions.start(transaction, _hash_token(session), user.name, SESSION_SECONDS)
    return session


def sign_out(database: Database, session: str) -> None:
    with database.write() as transaction:
        sessions.end(transaction, _hash_token(session))
