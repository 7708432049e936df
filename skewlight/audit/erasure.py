"""Erasing personal values wherever they are stored, in a way that the log still verifies.

A record's rows go, salt included, so its leaf hash no longer says anything about it. A sealed
entry accounts for its absence.
"""

import hashlib
import time
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from skewlight.audit import entries, notes
from skewlight.audit.holds import Holds, holds_on_id
from skewlight.audit.id_search import is_half_of, rejects_naming
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.leaves import EntryRow
from skewlight.schema.base import SkewlightError
from skewlight.schema.text import storable
from skewlight.store import deferred, images, queue, tables, tombstones
from skewlight.store.database import Database, among, insert_tuples
from skewlight.store.tables import erased, halves, labels, records, rejects
from skewlight.store.tombstones import Tombstones

STUB_COLUMNS = ("record_id", "model_id", "reason", "time", "sealed")
#: How long an erasure waits for the readers that keep the old pages of a SQLite file alive.
FLUSH_SECONDS = 20.0
#: Writers wait while a checkpoint does, so each attempt is short.
_ATTEMPT_MILLISECONDS = 200


class Held(SkewlightError):
    """A legal hold blocks the erasure."""


class NotFlushed(SkewlightError):
    """The values are gone from the tables, but not yet from the database's files."""


def erase(
    database: Database, event_id: str, actor: str, note: str = "", keys: Keys | None = None
) -> dict[str, int]:
    """Erase all that has this id, for every model. Returns how much of each kind there was."""
    event_id = storable(event_id)
    with database.write() as connection:
        holds = Holds.locked(connection, keys)
        marks = holds.marks
        its_records = connection.execute(sa.select(records).filter_by(event_id=event_id)).all()
        its_rejects = rejects_naming(connection, event_id)
        blocking = [*map(holds.on_record, its_records), *map(holds.on_reject, its_rejects)]
        _refuse_if_held(holds, blocking or [holds.on_id(event_id)])
        its_notes = _notes_about(connection, event_id, its_records, marks)
        _refuse_if_held(holds, [holds.on_note(entry) for entry in its_notes])
        counts = remove_unsealed_copies(connection, event_id, its_rejects)
        if its_notes:
            counts["notes"] = len(its_notes)
        if not (its_records or any(counts.values()) or marks.buried_ids([event_id])):
            raise SkewlightError(f"Nothing stored has the id {event_id!r}.")
        connection.execute(tables.questions.delete())
        remove_records(
            connection,
            its_records,
            {"cause": "request"} | counts,
            actor,
            # The reason stays in the log, so it must not keep the id.
            notes.as_word(event_id).sub("[erased]", note),
            new_marks=[marks.id_mark(event_id)],
            noted_entries=[entry.id for entry in its_notes],
        )
    flush(database)
    return {"records": len(its_records)} | counts


def erase_note(
    database: Database, entry_id: int, actor: str, note: str = "", keys: Keys | None = None
) -> None:
    """Erase the note of one entry, for personal values that stand in it without their id."""
    with database.write() as connection:
        holds = Holds.locked(connection, keys)
        noted = notes.written(connection, tables.entries.c.id == entry_id)
        erased_before = sa.select(tables.erased_notes).filter_by(entry_id=entry_id)
        if noted:
            _refuse_if_held(holds, [holds.on_note(noted[0])])
            remove_records(connection, [], {"cause": "request"}, actor, note, [], [entry_id])
        elif not connection.scalar(erased_before):
            raise SkewlightError(f"The log has no entry {entry_id} with a note.")
    flush(database)


def _refuse_if_held(holds: Holds, blocking: Sequence[int | None]) -> None:
    for number in blocking:
        if number is not None:
            raise Held(f"{holds.explain(number)} Nothing was erased.")


def _notes_about(
    connection: sa.Connection, event_id: str, its_records: Sequence[Any], marks: Tombstones
) -> list[EntryRow]:
    """Notes that name the id, those of past holds on it, and those of alerts that quote it.

    The notes of its own records' verdicts are not among them, since they go with the records.
    """
    columns = tables.entries.c
    on_holds = among(connection, columns.id, holds_on_id(connection, marks.id_mark(event_id)))
    quoting_alerts = {
        alert_id
        for alert_id, body in connection.execute(sa.select(*tables.alerts.c["id", "body"]))
        if _without(body, [event_id]) != body
    }
    on_alerts = [
        entry
        for entry in notes.written(connection, columns.kind == "alert")
        if entries.facts_of(entry).get("alert") in quoting_alerts
    ]
    noted = [
        *notes.mentioning(connection, event_id),
        *notes.written(connection, on_holds),
        *on_alerts,
    ]
    record_ids = {record.id for record in its_records}
    return list({entry.id: entry for entry in noted if entry.record_id not in record_ids}.values())


def remove_unsealed_copies(
    connection: sa.Connection, event_id: str, its_rejects: Sequence[Any]
) -> dict[str, int]:
    """Remove an id's rejects, labels, waiting halves and deferred events, and count them."""
    reject_ids = [reject.id for reject in its_rejects]
    removals = {
        "rejects": rejects.delete().where(among(connection, rejects.c.id, reject_ids)),
        "labels": labels.delete().filter_by(event_id=event_id),
        "halves": halves.delete().where(is_half_of(event_id)),
    }
    counts = {name: connection.execute(removal).rowcount for name, removal in removals.items()}
    deferred_count = deferred.erase(connection, event_id)
    return counts | ({"deferred": deferred_count} if deferred_count else {})


def remove_records(
    connection: sa.Connection,
    found: Sequence[Any],
    facts: dict[str, Any],
    actor: str,
    note: str,
    new_marks: Collection[bytes],
    noted_entries: Collection[int],
) -> None:
    """Remove records and notes, bury the marks, and log it all. Under the erasure lock."""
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
    their_entries = among(connection, tables.entries.c.record_id, ids)
    connection.execute(tables.entries.update().where(their_entries).values(salt=None, note=None))
    stubs = sorted((r.id, r.model_id, r.reason, r.time, int(r.id not in unsealed)) for r in found)
    marks = Tombstones.for_marking(connection)
    unburied = marks.not_buried(new_marks)
    facts = facts | {
        "tombstone_key": marks.fingerprint,
        "tombstones": tombstones.digest_of(unburied),
    }
    if noted_entries:
        facts["notes_of"] = sorted(noted_entries)
    facts |= {"records": len(stubs), "digest": stub_digest(stubs)}
    entry = entries.append(connection, "erasure", actor, facts, note)
    marks.bury(unburied, entry)
    notes.remove(connection, sorted(noted_entries), entry)
    insert_tuples(connection, erased, ["entry_id", *STUB_COLUMNS], [(entry, *s) for s in stubs])
    _forget_examples(connection, found)
    for model_id, count in sorted(
        Counter(r.model_id for r in found if r.id in unexplained).items()
    ):
        queue.count(connection, model_id, sampled=-count)


def stub_digest(stubs: Sequence[tuple[Any, ...]]) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(stubs)).hexdigest()


def flush(database: Database, seconds: float | None = None) -> None:
    """SQLite overwrites what is deleted, but only a whole checkpoint takes that to its files."""
    deadline = time.monotonic() + (FLUSH_SECONDS if seconds is None else seconds)
    while database.is_sqlite and not _checkpoint(database):
        if time.monotonic() >= deadline:
            raise NotFlushed(
                "The erasure is not complete. The values are gone from the tables, but they stay "
                f"in {database.url.database} while another program is in the middle of reading "
                "it. Erase again once that program has finished."
            )
        time.sleep(_ATTEMPT_MILLISECONDS / 1_000)


def _checkpoint(database: Database) -> bool:
    """Returns whether the write-ahead log was copied into the file and emptied."""
    with database.engine.connect() as connection:
        usual_timeout = connection.exec_driver_sql("PRAGMA busy_timeout").scalar()
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {_ATTEMPT_MILLISECONDS}")
        try:
            was_blocked = connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {usual_timeout}")
    return not was_blocked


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
