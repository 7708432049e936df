"""Named accounts. Each has a random token, of which only the hash is stored."""

import getpass
import hashlib
import os
import re
import secrets
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from skewlight.audit import entries
from skewlight.schema.base import SkewlightError
from skewlight.schema.times import format_time
from skewlight.store import accounts, sessions
from skewlight.store.accounts import Account
from skewlight.store.database import Database, Transaction

Role = Literal["ingest", "viewer", "reviewer", "admin"]
_INCLUDES = {
    "ingest": {"ingest"},
    "viewer": {"viewer"},
    "reviewer": {"viewer", "reviewer"},
    "admin": {"viewer", "reviewer", "admin"},
}
SESSION_SECONDS = 12 * 3_600
_NAME = re.compile(r"\w[\w .@+'-]{0,99}")


@dataclass(frozen=True)
class User:
    name: str
    role: str

    def may(self, role: str) -> bool:
        return role in _INCLUDES.get(self.role, ())


def system_user() -> str:
    """Who runs this process. In a container its number often has no name."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"


def _hashed(token: str) -> str:
    """A fast hash will do: 256 random bits cannot be guessed."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


def add(database: Database, name: str, role: Role, actor: str) -> str:
    """Returns its token. An account of that name is replaced, and signed out everywhere."""
    if not _NAME.fullmatch(name) or name == entries.SYSTEM:
        raise SkewlightError(
            "An account's name has up to 100 letters, digits, spaces and .@+'- and is not "
            f"{entries.SYSTEM!r}."
        )
    token = "skw_" + secrets.token_urlsafe(32)
    with database.write() as transaction:
        accounts.save(transaction, Account(name, role, _hashed(token), database.clock.now()))
        sessions.end_all_of(transaction, name)
        facts = {"name": name, "role": role, "fingerprint": fingerprints(transaction)[name]}
        entries.append(transaction, "account", actor, facts)
    return token


def remove(database: Database, name: str, actor: str) -> None:
    with database.write() as transaction:
        if not accounts.delete(transaction, name):
            raise SkewlightError(f"There is no account {name!r}.")
        sessions.end_all_of(transaction, name)
        entries.append(transaction, "account", actor, {"name": name, "role": None})


def read(transaction: Transaction) -> list[dict[str, Any]]:
    return [
        {"name": account.name, "role": account.role, "since": format_time(account.made_at)}
        for account in accounts.read_all(transaction)
    ]


def fingerprints(transaction: Transaction) -> dict[str, str]:
    """By name, a digest of the account's row. The log holds it, so that any change shows."""
    return {
        account.name: hashlib.sha256(msgspec.json.encode(account)).hexdigest()
        for account in accounts.read_all(transaction)
    }


def _as_user(account: Account | None) -> User | None:
    return User(account.name, account.role) if account else None


def has_people(transaction: Transaction) -> bool:
    return accounts.has_role_other_than(transaction, "ingest")


def by_name(transaction: Transaction, name: str) -> User | None:
    return _as_user(accounts.by_name(transaction, name))


def by_token(transaction: Transaction, token: str) -> User | None:
    return _as_user(accounts.by_secret(transaction, _hashed(token)))


def by_session(transaction: Transaction, session: str) -> User | None:
    return _as_user(accounts.by_session(transaction, _hashed(session)))


def sign_in(database: Database, token: str) -> str | None:
    """A new session's secret; None if the token is not a person's."""
    with database.read() as transaction:
        user = by_token(transaction, token)
    if not (user and user.may("viewer")):
        return None
    session = secrets.token_urlsafe(32)
    with database.write() as transaction:
        sessions.start(transaction, _hashed(session), user.name, SESSION_SECONDS)
    return session


def sign_out(database: Database, session: str) -> None:
    with database.write() as transaction:
        sessions.end(transaction, _hashed(session))
