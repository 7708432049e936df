"""Named accounts. Each has a random token, of which only the hash is stored."""

import getpass
import hashlib
import os
import re
import secrets
import time
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from skewlight.audit import entries
from skewlight.schema.base import SkewlightError
from skewlight.schema.times import format_time
from skewlight.store.database import Database, upsert
from skewlight.store.tables import accounts, sessions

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
    with database.write() as connection:
        row = {"name": name, "role": role, "secret": _hashed(token), "made_at": time.time()}
        upsert(connection, accounts, [row])
        connection.execute(sessions.delete().filter_by(name=name))
        facts = {"name": name, "role": role, "fingerprint": fingerprints(connection)[name]}
        entries.append(connection, "account", actor, facts)
    return token


def remove(database: Database, name: str, actor: str) -> None:
    with database.write() as connection:
        if not connection.execute(accounts.delete().filter_by(name=name)).rowcount:
            raise SkewlightError(f"There is no account {name!r}.")
        connection.execute(sessions.delete().filter_by(name=name))
        entries.append(connection, "account", actor, {"name": name, "role": None})


def read(connection: sa.Connection) -> list[dict[str, Any]]:
    rows = connection.execute(sa.select(accounts).order_by("name"))
    return [{"name": r.name, "role": r.role, "since": format_time(r.made_at)} for r in rows]


def fingerprints(connection: sa.Connection) -> dict[str, str]:
    """By name, a digest of the account's row. The log holds it, so that any change shows."""
    rows = connection.execute(sa.select(*accounts.c["name", "role", "secret", "made_at"]))
    return {row.name: hashlib.sha256(msgspec.json.encode(tuple(row))).hexdigest() for row in rows}


def _find(connection: sa.Connection, which: sa.ColumnElement[bool]) -> User | None:
    row = connection.execute(sa.select(*accounts.c["name", "role"]).where(which).limit(1)).first()
    return User(*row) if row else None


def has_people(connection: sa.Connection) -> bool:
    return _find(connection, accounts.c.role != "ingest") is not None


def by_name(connection: sa.Connection, name: str) -> User | None:
    return _find(connection, accounts.c.name == name)


def by_token(connection: sa.Connection, token: str) -> User | None:
    return _find(connection, accounts.c.secret == _hashed(token))


def by_session(connection: sa.Connection, session: str) -> User | None:
    current = sa.select(sessions.c.name).filter_by(secret=_hashed(session))
    return _find(connection, accounts.c.name.in_(current.where(sessions.c.until > time.time())))


def sign_in(database: Database, token: str) -> str | None:
    """A new session's secret; None if the token is not a person's."""
    with database.read() as connection:
        user = by_token(connection, token)
    if not (user and user.may("viewer")):
        return None
    session, now = secrets.token_urlsafe(32), time.time()
    with database.write() as connection:
        connection.execute(sessions.delete().where(sessions.c.until < now))
        row = {"secret": _hashed(session), "name": user.name, "until": now + SESSION_SECONDS}
        connection.execute(sessions.insert(), row)
    return session


def sign_out(database: Database, session: str) -> None:
    with database.write() as connection:
        connection.execute(sessions.delete().filter_by(secret=_hashed(session)))
