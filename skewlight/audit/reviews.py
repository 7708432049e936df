"""Handing records to reviewers, and taking their verdicts."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from skewlight.audit import entries
from skewlight.schema.base import SkewlightError
from skewlight.store import listings, tables
from skewlight.store.database import Database, insert, lock
from skewlight.store.listings import Search, Verdict
from skewlight.store.tables import claims

#: A record that was handed out and got no verdict returns to the queue after this long.
CLAIM_SECONDS = 900
_SPARE = 64


class NoSuchRecord(SkewlightError):
    """It never was, is not yet explained, or was erased."""


def claim_next(
    database: Database, known: Sequence[Any], search: Search, reviewer: str
) -> int | None:
    """The first record of the search that nobody holds; by default, that has no verdict."""
    search, after = replace(search, verdict=search.verdict or "none"), None
    while True:
        with database.read() as connection:
            held = set(holders(connection))
            found = listings.find(connection, known, search, len(held) + _SPARE, after)
        if not found:
            return None
        with database.write() as connection:
            for row in found:
                if row.record_id not in held and _claim(connection, row.record_id, reviewer):
                    return int(row.record_id)
        after = found[-1].rare, found[-1].value, found[-1].record_id


def _claim(connection: sa.Connection, record_id: int, reviewer: str) -> bool:
    now = time.time()
    own = {"reviewer": reviewer, "until": now + CLAIM_SECONDS}
    statement = insert(connection, claims).values(record_id=record_id, **own)
    statement = statement.on_conflict_do_update(
        index_elements=["record_id"], set_=own, where=claims.c.until < now
    )
    return connection.scalar(statement.returning(claims.c.record_id)) is not None


def holders(connection: sa.Connection) -> dict[int, str]:
    current = sa.select(*claims.c["record_id", "reviewer"]).where(claims.c.until >= time.time())
    return dict(connection.execute(current).all())


def give_verdict(
    database: Database, record_id: int, verdict: Verdict, reviewer: str, note: str = ""
) -> int:
    """Append a verdict. The latest one counts, and the earlier ones stay."""
    with database.write() as connection:
        lock(connection, "erasure", shared=True)
        listed = tables.listings.update().filter_by(record_id=record_id)
        code = listings.VERDICT_CODES.index(verdict)
        if not connection.execute(listed.values(verdict=code)).rowcount:
            raise NoSuchRecord(f"There is no record {record_id}.")
        # Its claim only lapses soon: someone may be choosing from a list read a moment ago.
        now = time.time()
        connection.execute(claims.update().filter_by(record_id=record_id).values(until=now + 10))
        lapsed = sa.select(claims.c.record_id).where(claims.c.until < now)
        lapsed = lapsed.with_for_update(skip_locked=True)
        connection.execute(claims.delete().where(claims.c.record_id.in_(lapsed)))
        return entries.append(
            connection, "verdict", reviewer, {"verdict": verdict}, note, record_id
        )
