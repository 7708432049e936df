"""The reasons and the notice that were given for a record, as entries of the log.

Each is JSON in its entry's note, so it is sealed, and it is erased with its record. Neither is ever
given twice: whoever asks again gets the same words.
"""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from skewlight.audit import entries
from skewlight.schema.times import format_time
from skewlight.store import record_lookups
from skewlight.store.database import Database, lock
from skewlight.store.entries import EntryRow, entries_of_records

Kind = Literal["reasons", "notice"]


def read(record_entries: Sequence[EntryRow], kind: Kind) -> dict[str, Any] | None:
    """Return what was given, with who asked for it and when."""
    for entry in record_entries:
        if entry.kind == kind and entry.note:
            origin = {"given_by": entry.actor, "given_at": format_time(entry.made_at)}
            return msgspec.json.decode(entry.note, type=dict[str, Any]) | origin
    return None


def describe(record_entries: Sequence[EntryRow]) -> dict[str, Any]:
    """Return a record's keys `reasons`, `statement` and `notice`. Each is None until given."""
    statement = read(record_entries, "reasons")
    return {
        "reasons": statement.pop("reasons") if statement else None,
        "statement": statement,
        "notice": read(record_entries, "notice"),
    }


def give(database: Database, record_id: int, kind: Kind, actor: str, content: Any) -> None:
    """Log the content, unless the record has such an entry already or was erased meanwhile."""
    note = msgspec.json.encode(content).decode()
    with database.write() as transaction:
        lock(transaction, "erasure", shared=True)
        is_given = read(entries_of_records(transaction, [record_id]), kind) is not None
        if not is_given and record_lookups.explained_among(transaction, [record_id]):
            entries.append_all(transaction, kind, actor, [({}, note, record_id)])
