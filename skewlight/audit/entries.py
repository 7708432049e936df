"""Entries: what the log holds besides records. They are only ever appended."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any, Literal, get_args

import msgspec

from skewlight.schema.base import SkewlightError
from skewlight.schema.text import storable
from skewlight.schema.times import format_time
from skewlight.store.database import Transaction, clock_of
from skewlight.store.entries import EntryRow, NewEntry, insert_entries, newest_entries

Kind = Literal[
    "verdict",
    "label",
    "alert",
    "export",
    "exported",
    "reconciliation",
    "erasure",
    "hold",
    "release",
    "account",
    "key",
    "recovery",
    "upgrade",
]
#: All but those about one record, which are many and stand with their record.
ADMINISTRATIVE = tuple(kind for kind in get_args(Kind) if kind not in ("verdict", "label"))
MAX_NOTE_LENGTH = 10_000
#: A number of entries to read that leaves none out.
ALL = 2**31 - 1
#: The actor of what no person did.
SYSTEM = "skewlight"


def commitment(salt: bytes, note: str) -> bytes:
    return hashlib.sha256(salt + note.encode()).digest()


def has_its_note(entry: EntryRow) -> bool:
    if isinstance(entry.salt, bytes) and isinstance(entry.note, str):
        return commitment(entry.salt, entry.note) == entry.commitment
    return False


def append(
    transaction: Transaction,
    kind: Kind,
    actor: str,
    facts: dict[str, Any],
    note: str = "",
    record_id: int | None = None,
) -> int:
    """`facts` stay for good, so they hold nothing personal. A note is erased with its record."""
    if len(note) > MAX_NOTE_LENGTH:
        raise SkewlightError(f"A note may have at most {MAX_NOTE_LENGTH:,} characters.")
    return append_all(transaction, kind, actor, [(facts, note, record_id)])[0]


def append_all(
    transaction: Transaction,
    kind: Kind,
    actor: str,
    contents: Sequence[tuple[dict[str, Any], str, int | None]],
) -> list[int]:
    clock = clock_of(transaction)
    new_entries: list[NewEntry] = []
    for facts, given_note, record_id in contents:
        salt = os.urandom(16)
        note = storable(given_note)
        new_entries.append(
            {
                "kind": kind,
                "actor": storable(actor),
                "made_at": clock.now(),
                "facts": msgspec.json.encode(facts).decode(),
                "commitment": commitment(salt, note),
                "record_id": record_id,
                "salt": salt,
                "note": note,
            }
        )
    return insert_entries(transaction, new_entries)


def facts_of(entry: Any) -> dict[str, Any]:
    """Empty if they cannot be read, so that a damaged entry can still be shown as damaged."""
    try:
        return msgspec.json.decode(entry.facts, type=dict[str, Any])
    except (msgspec.DecodeError, TypeError):
        return {}


def describe(entry: Any) -> dict[str, Any]:
    """The note is None once it is erased."""
    about = {"entry": entry.id, "kind": entry.kind, "actor": entry.actor}
    about |= {"time": format_time(entry.made_at), "record": entry.record_id}
    return about | facts_of(entry) | about | {"note": entry.note}


def in_words(entry: dict[str, Any]) -> str:
    """What a described entry's actor did."""
    try:
        return _in_words(entry)
    except (LookupError, AttributeError, TypeError, ValueError):
        return "This entry cannot be read"


def _in_words(entry: dict[str, Any]) -> str:
    def limited(by: dict[str, Any]) -> str:
        parts = [
            "one id" if name.startswith("id") else f"{name} {own}"
            for name, own in by.items()
            if own
        ]
        return ", ".join(parts) or "everything"

    match entry["kind"]:
        case "alert":
            return f"{entry['action'].capitalize().removesuffix('e')}ed alert {entry['alert']}"
        case "export":
            return f"Began an export of {limited(entry['selection'])}"
        case "exported":
            return f"Finished export {entry['export']}; records: {entry['lines']:,}"
        case "erasure":
            cause = (
                "again after a restore" if entry["cause"] == "restore" else f"by {entry['cause']}"
            )
            notes = f", notes: {len(entry['notes_of']):,}" if entry.get("notes_of") else ""
            return f"Erased {cause}; records: {entry['records']:,}{notes}"
        case "hold":
            scope = limited({n: entry[n] for n in ("id_mark", "model", "since", "until")})
            records = f"; records then: {len(entry['records']):,}" if "records" in entry else ""
            return f"Held {scope}{records}"
        case "upgrade":
            return "Sealed the tombstones and accounts that an earlier release left"
        case "release":
            return f"Released hold {entry['hold']}"
        case "account":
            return f"Gave {entry['name']} the role {entry['role'] or 'none'}"
        case "key":
            return f"Began to sign with the key {entry['key']}"
        case "recovery":
            return f"Restarted sealing with the key {entry['key']}"
        case _:
            return f"Made a {entry['kind']}"


def read(
    transaction: Transaction, kinds: Sequence[str], most: int, before: int | None = None
) -> list[dict[str, Any]]:
    """The newest first."""
    return [describe(entry) for entry in newest_entries(transaction, kinds, most, before)]
