"""Erasing personal values wherever they are stored, in a way that the log still verifies.

A record's rows go, salt included, so its leaf hash no longer says anything about it. A sealed
entry accounts for its absence.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from skewlight.audit import entries, images, queue, tables
from skewlight.audit.database import Database, among, insert_tuples, lock
from skewlight.audit.holds import Holds
from skewlight.audit.tables import erased, halves, labels, records, rejects
from skewlight.audit.tombstones import Tombstones, ids_in
from skewlight.schema.base import SkewlightError

#: A shorter id, or one of digits alone, counts only in an id field: it could be any value.
_DISTINCTIVE_LENGTH = 12
STUB_COLUMNS = ("record_id", "model_id", "reason", "time", "sealed")


class Held(SkewlightError):
    """A legal hold blocks the erasure."""


def erase(database: Database, event_id: str, actor: str, note: str = "") -> dict[str, int]:
    """Erase all that has this id, for every model. Returns how much of each kind there was."""
    event_id = entries.storable(event_id)
    with database.write() as connection:
        lock(connection, "erasure")
        marks = Tombstones.for_marking(connection)
        holds = Holds(connection, marks)
        found = connection.execute(sa.select(records).filter_by(event_id=event_id)).all()
        named = _rejects_naming(connection, event_id)
        blocking = [*map(holds.on_record, found), *map(holds.on_reject, named)]
        if hold := next(filter(None, blocking or [holds.on_id(event_id)]), None):
            raise Held(f"Legal hold {hold} covers this id. Nothing was erased.")
        removals = {
            "rejects": rejects.delete().where(
                among(connection, rejects.c.id, [r.id for r in named])
            ),
            "labels": labels.delete().filter_by(event_id=event_id),
            "halves": halves.delete().where(
                sa.func.substr(halves.c.pair, sa.func.length(halves.c.pair) - len(event_id))
                == f"/{event_id}"
            ),
        }
        counts = {name: connection.execute(own).rowcount for name, own in removals.items()}
        if not (found or any(counts.values()) or marks.buried_ids([event_id])):
            raise SkewlightError(f"Nothing stored has the id {event_id!r}.")
        connection.execute(tables.questions.delete())
        marks.bury([marks.id_mark(event_id)])
        # The reason stays for good, so it must not keep the id.
        note = _token(event_id).sub("[erased]", note)
        remove_records(connection, found, {"cause": "request"} | counts, actor, note)
    flush(database)
    return {"records": len(found)} | counts


def remove_records(
    connection: sa.Connection, found: Sequence[Any], facts: dict[str, Any], actor: str, note: str
) -> None:
    """Under the erasure lock."""
    ids = [record.id for record in found]

    def delete(column: sa.Column[int]) -> sa.Delete:
        return column.table.delete().where(among(connection, column, ids))

    # In the order in which a record moves, so that each wait is for a step that then shows.
    unexplained = queue.take(connection, ids)
    member = tables.unsealed.c.member
    unsealed = unexplained | set(connection.scalars(delete(member).returning(member)))
    images.release(connection, ids)
    for table in tables.listings, tables.claims, tables.explanations:
        connection.execute(delete(table.c.record_id))
    connection.execute(delete(records.c.id))
    notes = tables.entries.update().where(among(connection, tables.entries.c.record_id, ids))
    connection.execute(notes.values(salt=None, note=None))
    stubs = sorted((r.id, r.model_id, r.reason, r.time, int(r.id not in unsealed)) for r in found)
    facts = facts | {"records": len(stubs), "digest": stub_digest(stubs)}
    entry = entries.append(connection, "erasure", actor, facts, note)
    insert_tuples(connection, erased, ["entry_id", *STUB_COLUMNS], [(entry, *s) for s in stubs])
    _forget_examples(connection, found)
    for model_id, count in sorted(
        Counter(r.model_id for r in found if r.id in unexplained).items()
    ):
        queue.count(connection, model_id, sampled=-count)


def stub_digest(stubs: Sequence[tuple[Any, ...]]) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(stubs)).hexdigest()


def flush(database: Database) -> None:
    """SQLite overwrites what is deleted, but its write-ahead log still has the old pages."""
    if database.is_sqlite:
        with database.engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def _token(text: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-]){re.escape(text)}(?![\w-])")


def _rejects_naming(connection: sa.Connection, event_id: str) -> list[Any]:
    spellings = {event_id, *(json.dumps(event_id, ensure_ascii=a)[1:-1] for a in (False, True))}
    spellings |= {own.replace("/", r"\/") for own in spellings}

    def holds(text: str) -> sa.ColumnElement[bool]:
        if connection.dialect.name == "sqlite":
            return sa.func.instr(rejects.c.payload, text.encode()) > 0
        return sa.func.pg_catalog.position(rejects.c.payload, text.encode()) > 0

    candidates = sa.select(rejects).where(sa.or_(*map(holds, spellings)))
    distinctive = len(event_id) >= _DISTINCTIVE_LENGTH and not event_id.isdigit()
    return [
        row
        for row in connection.execute(candidates.execution_options(yield_per=200))
        if event_id in ids_in(row.payload)
        or (distinctive and _token(event_id).search(row.payload.decode(errors="replace")))
    ]


def _forget_examples(connection: sa.Connection, found: Sequence[Any]) -> None:
    """Alerts quote example ids, and a monitor remembers those of its latest cells."""
    if not found:
        return
    ids, monitors, cells = {record.event_id for record in found}, tables.monitors, tables.cells
    # This keeps every monitor from storing an alert meanwhile.
    connection.execute(sa.select(monitors.c.model_id).order_by("model_id").with_for_update())
    remembered = {tuple(row) for row in connection.execute(sa.select(*cells.primary_key.columns))}
    stale = any((record.model_id, record.stream_id, record.cell) in remembered for record in found)
    for column in tables.alerts.c.body, tables.deliveries.c.message:
        table = column.table
        for id, document in connection.execute(sa.select(table.c.id, column)).all():
            if (cleaned := _without(document, ids)) != document:
                connection.execute(table.update().filter_by(id=id).values({column: cleaned}))
                stale = True
    if stale:
        connection.execute(monitors.update().values(revision=monitors.c.revision + 1))


def _without(document: Any, ids: Collection[str]) -> Any:
    if isinstance(document, list):
        return [_without(own, ids) for own in document]
    if not isinstance(document, dict):
        return document
    return {
        key: [id for id in own if id not in ids] if key == "examples" else _without(own, ids)
        for key, own in document.items()
    }
