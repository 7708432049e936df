"""Erasing personal values wherever they are stored, in a way that the log still verifies.

A record's rows go, salt included, so its leaf hash no longer says anything about it. A sealed
entry accounts for its absence.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import msgspec

from skewlight.audit import entries, notes
from skewlight.audit.holds import Holds, holds_on_id
from skewlight.audit.id_search import rejects_naming
from skewlight.audit.sealing.keys import Keys
from skewlight.schema.base import SkewlightError
from skewlight.schema.text import storable
from skewlight.store import (
    deferred,
    entry_notes,
    erasures,
    event_ids,
    labels,
    queue,
    quoted_ids,
    record_lookups,
    reject_lookup,
    tombstones,
    write_ahead_log,
)
from skewlight.store.database import Database, Transaction
from skewlight.store.entries import EntryRow
from skewlight.store.erasures import Stub
from skewlight.store.record_lookups import Record
from skewlight.store.reject_lookup import RejectedMessage
from skewlight.store.tombstones import Tombstones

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
    with database.write() as transaction:
        holds = Holds.locked(transaction, keys)
        marks = holds.marks
        its_records = record_lookups.by_event_id(transaction, event_id)
        its_rejects = rejects_naming(transaction, event_id)
        blocking = [*map(holds.on_record, its_records), *map(holds.on_reject, its_rejects)]
        _refuse_if_held(holds, blocking or [holds.on_id(event_id)])
        its_notes = _notes_about(transaction, event_id, its_records, marks)
        _refuse_if_held(holds, [holds.on_note(entry) for entry in its_notes])
        counts = remove_unsealed_copies(transaction, event_id, its_rejects)
        if its_notes:
            counts["notes"] = len(its_notes)
        if not (its_records or any(counts.values()) or marks.buried_ids([event_id])):
            raise SkewlightError(f"Nothing stored has the id {event_id!r}.")
        erasures.delete_questions(transaction)
        remove_records(
            transaction,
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
    with database.write() as transaction:
        holds = Holds.locked(transaction, keys)
        noted = notes.written(transaction, [entry_id])
        if noted:
            _refuse_if_held(holds, [holds.on_note(noted[0])])
            remove_records(transaction, [], {"cause": "request"}, actor, note, [], [entry_id])
        elif not entry_notes.was_erased(transaction, entry_id):
            raise SkewlightError(f"The log has no entry {entry_id} with a note.")
    flush(database)


def _refuse_if_held(holds: Holds, blocking: Sequence[int | None]) -> None:
    for number in blocking:
        if number is not None:
            raise Held(f"{holds.explain(number)} Nothing was erased.")


def _notes_about(
    transaction: Transaction, event_id: str, its_records: Sequence[Record], marks: Tombstones
) -> list[EntryRow]:
    """Notes that name the id, those of past holds on it, and those of alerts that quote it.

    The notes of its own records' verdicts are not among them, since they go with the records.
    """
    on_holds = holds_on_id(transaction, marks.id_mark(event_id))
    quoting_alerts = quoted_ids.alerts_quoting(transaction, event_id)
    on_alerts = [
        entry
        for entry in entry_notes.entries_with_note(transaction, ["alert"])
        if entries.facts_of(entry).get("alert") in quoting_alerts
    ]
    noted = [
        *notes.mentioning(transaction, event_id),
        *notes.written(transaction, on_holds),
        *on_alerts,
    ]
    record_ids = {record.id for record in its_records}
    return list({entry.id: entry for entry in noted if entry.record_id not in record_ids}.values())


def remove_unsealed_copies(
    transaction: Transaction, event_id: str, its_rejects: Sequence[RejectedMessage]
) -> dict[str, int]:
    """Remove an id's rejects, labels, waiting halves and deferred events, and count them."""
    counts = {
        "rejects": reject_lookup.delete(transaction, [reject.id for reject in its_rejects]),
        "labels": labels.delete_with_id(transaction, event_id),
        "halves": event_ids.delete_halves(transaction, event_id),
    }
    deferred_count = deferred.erase(transaction, event_id)
    return counts | ({"deferred": deferred_count} if deferred_count else {})


def remove_records(
    transaction: Transaction,
    records: Sequence[Record],
    facts: dict[str, Any],
    actor: str,
    note: str,
    new_marks: Collection[bytes],
    noted_entries: Collection[int],
) -> None:
    """Remove records and notes, bury the marks, and log it all. Under the erasure lock."""
    unexplained, unsealed = erasures.delete_records(transaction, [record.id for record in records])
    stubs = sorted(
        Stub(record.id, record.model_id, record.reason, record.time, int(record.id not in unsealed))
        for record in records
    )
    marks = Tombstones.for_marking(transaction)
    unburied = marks.not_buried(new_marks)
    facts = facts | {
        "tombstone_key": marks.fingerprint,
        "tombstones": tombstones.digest_of(unburied),
    }
    if noted_entries:
        facts["notes_of"] = sorted(noted_entries)
    facts |= {"records": len(stubs), "digest": stub_digest(stubs)}
    entry = entries.append(transaction, "erasure", actor, facts, note)
    marks.bury(unburied, entry)
    entry_notes.erase(transaction, sorted(noted_entries), entry)
    erasures.add_stubs(transaction, entry, stubs)
    quoted_ids.remove(transaction, records)
    unexplained_by_model = Counter(
        record.model_id for record in records if record.id in unexplained
    )
    for model_id, count in sorted(unexplained_by_model.items()):
        queue.count(transaction, model_id, sampled=-count)


def stub_digest(stubs: Sequence[tuple[Any, ...]]) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(stubs)).hexdigest()


def flush(database: Database, seconds: float | None = None) -> None:
    """SQLite overwrites what is deleted, but only a whole checkpoint takes that to its files."""
    clock = database.clock
    deadline = clock.monotonic() + (FLUSH_SECONDS if seconds is None else seconds)
    while database.is_sqlite and not write_ahead_log.try_to_empty(database, _ATTEMPT_MILLISECONDS):
        if clock.monotonic() >= deadline:
            raise NotFlushed(
                "The erasure is not complete. The values are gone from the tables, but they stay "
                f"in {database.url.database} while another program is in the middle of reading "
                "it. Erase again once that program has finished."
            )
        clock.sleep(_ATTEMPT_MILLISECONDS / 1_000)
