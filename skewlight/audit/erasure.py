"""Erasing personal data wherever it is stored, in such a way that the log still verifies.

A record's rows are deleted together with its salt, so its sealed hash no longer reveals anything.
Three things stay behind:

- an `erasure` entry, which is sealed and explains why the record is missing;
- a stub, which keeps the record's number, model, reason and time for reconciliation;
- a tombstone, which is a keyed hash (a "mark") that keeps a replay from storing the data again.

`ledger_erasure` does the part that concerns the ledger.
"""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import msgspec

from skewlight.audit import entries, ledger_erasure, notes
from skewlight.audit.holds import Holds, holds_on_id
from skewlight.audit.id_search import rejects_naming
from skewlight.audit.ledger_erasure import IdRemoval
from skewlight.audit.sealing.keys import Keys
from skewlight.schema.errors import SkewlightError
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
    suppression,
    tombstones,
    write_ahead_log,
)
from skewlight.store.database import Database, Transaction, WriteConflict
from skewlight.store.entries import EntryRow
from skewlight.store.erasures import Stub
from skewlight.store.ledger.rewriting import Rewrite
from skewlight.store.record_lookups import SampledRecord
from skewlight.store.reject_lookup import RejectedMessage
from skewlight.store.tombstones import Tombstones

#: How long an erasure waits for the readers that keep the old pages of a SQLite file alive.
FLUSH_SECONDS = 20.0
#: An attempt to empty SQLite's write-ahead log blocks all writers, so each attempt is short.
_ATTEMPT_MILLISECONDS = 200
#: An erasure starts again if another process has rewritten one of its files first.
_ATTEMPTS = 20


class BlockedByHold(SkewlightError):
    """A legal hold blocks the erasure."""


class NotFlushed(SkewlightError):
    """The values are gone from the tables, but not yet from the database's files."""


def erase(
    database: Database, event_id: str, actor: str, note: str = "", keys: Keys | None = None
) -> dict[str, int]:
    """Erase everything that has this id, for every model, and return a count for each kind.

    Raises BlockedByHold, and erases nothing, if a legal hold covers any part of it. Raises
    ErasureUnfinished if all is done except in some of the ledger's files.
    """
    event_id = storable(event_id)
    for _ in range(_ATTEMPTS):
        with suppress(WriteConflict), Rewrite(database) as rewrite:
            removal = IdRemoval(database, event_id, rewrite)
            removal.prepare()
            with database.write() as transaction:
                counts = _erase_id(transaction, event_id, removal, actor, note, keys)
            break
    else:
        raise SkewlightError("Other processes kept rewriting the ledger. Nothing was erased.")
    try:
        if removal.failure:
            raise ledger_erasure.unfinished_because(removal.failure)
        ledger_erasure.finish_erasures(database)
        ledger_erasure.delete_old_files(database)
    finally:
        flush(database)
    return counts


def _erase_id(
    transaction: Transaction,
    event_id: str,
    removal: IdRemoval,
    actor: str,
    note: str,
    keys: Keys | None,
) -> dict[str, int]:
    holds = Holds.locked(transaction, keys)
    marks = holds.marks
    removal.catch_up(transaction)
    records = record_lookups.by_event_id(transaction, event_id)
    rejects = rejects_naming(transaction, event_id)
    blocking = [holds.on_record(record) for record in records]
    blocking += [holds.on_reject(reject) for reject in rejects]
    blocking += [holds.on_prediction(event_id, *place) for place in removal.places()]
    _refuse_if_held(holds, blocking or [holds.on_id(event_id)])
    noted_entries = _notes_about(transaction, event_id, records, marks)
    _refuse_if_held(holds, [holds.on_note(entry) for entry in noted_entries])
    counts = remove_unsealed_copies(transaction, event_id, rejects)
    for name, count in removal.counts().items():
        counts[name] = counts.get(name, 0) + count
    if noted_entries:
        counts["notes"] = len(noted_entries)
    if not (records or any(counts.values()) or removal.failure or marks.buried_ids([event_id])):
        raise SkewlightError(f"Nothing stored has the id {event_id!r}.")
    erasures.delete_questions(transaction)
    erasure_id = remove_records(
        transaction,
        records,
        {"cause": "request", suppression.HINTED: True} | counts | removal.swap(transaction),
        actor,
        # The reason for the erasure stays in the log, so it must not contain the id.
        notes.as_word(event_id).sub("[erased]", note),
        new_marks=[marks.id_mark(event_id), suppression.hint_of(marks, event_id)],
        noted_entries=[entry.id for entry in noted_entries],
    )
    removal.leave_rest(transaction, erasure_id)
    return {"records": len(records)} | counts


def erase_note(
    database: Database, entry_id: int, actor: str, note: str = "", keys: Keys | None = None
) -> None:
    """Erase the note of one entry. This is for a note that has personal data but names no id."""
    with database.write() as transaction:
        holds = Holds.locked(transaction, keys)
        noted = notes.written(transaction, [entry_id])
        if noted:
            _refuse_if_held(holds, [holds.on_note(noted[0])])
            remove_records(
                transaction,
                [],
                {"cause": "request", suppression.HINTED: True},
                actor,
                note,
                new_marks=[],
                noted_entries=[entry_id],
            )
        elif not entry_notes.was_erased(transaction, entry_id):
            raise SkewlightError(f"The log has no entry {entry_id} with a note.")
    flush(database)


def _refuse_if_held(holds: Holds, blocking: Sequence[int | None]) -> None:
    for number in blocking:
        if number is not None:
            raise BlockedByHold(f"{holds.explain(number)} Nothing was erased.")


def _notes_about(
    transaction: Transaction, event_id: str, records: Sequence[SampledRecord], marks: Tombstones
) -> list[EntryRow]:
    """Return the entries whose notes must be erased with this id.

    These are notes that mention the id, notes of past holds on the id, and notes of alerts that
    quote the id. Verdicts on the id's own records are left out, because those notes are erased
    together with the records.
    """
    hold_entry_ids = holds_on_id(transaction, marks.id_mark(event_id))
    quoting_alerts = quoted_ids.alerts_quoting(transaction, event_id)
    alert_entries = [
        entry
        for entry in entry_notes.entries_with_note(transaction, ["alert"])
        if entries.facts_of(entry).get("alert") in quoting_alerts
    ]
    noted = [
        *notes.mentioning(transaction, event_id),
        *notes.written(transaction, hold_entry_ids),
        *alert_entries,
    ]
    record_ids = {record.id for record in records}
    unique = {entry.id: entry for entry in noted if entry.record_id not in record_ids}
    return list(unique.values())


def remove_unsealed_copies(
    transaction: Transaction, event_id: str, rejects: Sequence[RejectedMessage]
) -> dict[str, int]:
    """Remove and count what the id has outside the sealed log.

    That is its rejected messages, its labels, its deferred events, and any request or response (a
    "half") that still waits for its other half.
    """
    counts = {
        "rejects": reject_lookup.delete(transaction, [reject.id for reject in rejects]),
        "labels": labels.delete_with_id(transaction, event_id),
        "halves": event_ids.delete_halves(transaction, event_id),
    }
    deferred_count = deferred.erase(transaction, event_id)
    if deferred_count:
        counts["deferred"] = deferred_count
    return counts


def remove_records(
    transaction: Transaction,
    records: Sequence[SampledRecord],
    facts: dict[str, Any],
    actor: str,
    note: str,
    new_marks: Collection[bytes],
    noted_entries: Collection[int],
) -> int:
    """Remove records and notes, add tombstones, and return the entry that accounts for it all.

    `new_marks` are the keyed hashes that get a tombstone. `noted_entries` are the numbers of the
    entries that lose their notes. The caller must hold the erasure lock.
    """
    unexplained, unsealed = erasures.delete_records(transaction, [record.id for record in records])
    stubs = sorted(
        Stub(record.id, record.model_id, record.reason, record.time, int(record.id not in unsealed))
        for record in records
    )
    marks = Tombstones.for_marking(transaction)
    marks_to_add = marks.not_buried(new_marks)
    facts = facts | {
        "tombstone_key": marks.fingerprint,
        "tombstones": tombstones.digest_of(marks_to_add),
    }
    if noted_entries:
        facts["notes_of"] = sorted(noted_entries)
    facts |= {"records": len(stubs), "digest": stub_digest(stubs)}
    erasure_id = entries.append(transaction, "erasure", actor, facts, note)
    marks.bury(marks_to_add, erasure_id)
    entry_notes.erase(transaction, sorted(noted_entries), erasure_id)
    erasures.add_stubs(transaction, erasure_id, stubs)
    suppression.add_expired(transaction, suppression.expired_by(facts))
    quoted_ids.remove_erased(transaction)
    # A record that was still pending must no longer count towards its model's backlog.
    unexplained_by_model = Counter(
        record.model_id for record in records if record.id in unexplained
    )
    for model_id, count in sorted(unexplained_by_model.items()):
        queue.count(transaction, model_id, sampled=-count)
    return erasure_id


def stub_digest(stubs: Sequence[tuple[Any, ...]]) -> str:
    """Hash the stubs of an erasure, so that its sealed entry vouches for the list."""
    return hashlib.sha256(msgspec.msgpack.encode(stubs)).hexdigest()


def flush(database: Database, seconds: float | None = None) -> None:
    """Make sure that deleted values have also left a SQLite database's files.

    SQLite overwrites deleted values, but the old pages stay on disk until its write-ahead log is
    emptied. That cannot happen while another connection is reading. Raises NotFlushed if the
    readers have not finished within `seconds`.
    """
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
