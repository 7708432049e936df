"""Appending and reading the log's entries: all that the log holds besides records.

An entry has facts and a note. The facts are permanent, so they never hold personal data. The note
is free text and can be erased. For that reason the seal does not cover the note itself. It covers a
commitment, which is a salted hash of the note.
"""

import hashlib
import os
from collections.abc import Sequence
from typing import Any, Literal, get_args

import msgspec

from skewlight.drawing.formats import moment
from skewlight.schema.errors import SkewlightError
from skewlight.schema.text import storable
from skewlight.schema.times import format_time, parse_time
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
    "ledger",
    "finish",
    "repair",
    "reasons",
    "notice",
    "validation",
]
#: The kinds that the log's own page lists. Those of a record are shown with that record.
#: Folding makes a `ledger` entry every few minutes, which would bury all the others.
ADMINISTRATIVE = tuple(
    kind
    for kind in get_args(Kind)
    if kind not in ("verdict", "label", "reasons", "notice", "ledger")
)
#: The longest note that a person may write, in characters.
MAX_NOTE_LENGTH = 10_000
#: Pass this as the limit of `read` to get every entry.
ALL = 2**31 - 1
#: The actor of the entries that Skewlight makes by itself.
SYSTEM = "skewlight"
#: With 128 random bits, nobody can find an erased note by guessing it and comparing hashes.
_SALT_BYTES = 16


def commitment(salt: bytes, note: str) -> bytes:
    """Return the salted hash that is sealed in place of a note."""
    return hashlib.sha256(salt + note.encode()).digest()


def has_its_note(entry: EntryRow) -> bool:
    """Return whether the entry's note is present and matches its commitment."""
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
    """Append one entry and return its number.

    `facts` are permanent and must hold nothing personal. If `record_id` is given, the note is
    erased together with that record.
    """
    if len(note) > MAX_NOTE_LENGTH:
        raise SkewlightError(f"A note may have at most {MAX_NOTE_LENGTH:,} characters.")
    return append_all(transaction, kind, actor, [(facts, note, record_id)])[0]


def append_all(
    transaction: Transaction,
    kind: Kind,
    actor: str,
    contents: Sequence[tuple[dict[str, Any], str, int | None]],
) -> list[int]:
    """Append an entry for each (facts, note, record id), and return the entries' numbers."""
    clock = clock_of(transaction)
    new_entries: list[NewEntry] = []
    for facts, raw_note, record_id in contents:
        salt = os.urandom(_SALT_BYTES)
        note = storable(raw_note)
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


def facts_of(entry: EntryRow) -> dict[str, Any]:
    """Decode an entry's facts.

    Unreadable facts give an empty dictionary, so that a damaged entry can still be displayed.
    """
    try:
        return msgspec.json.decode(entry.facts, type=dict[str, Any])
    except (msgspec.DecodeError, TypeError):
        return {}


def describe(entry: EntryRow) -> dict[str, Any]:
    """Return the entry and its facts as one dictionary. An erased note is None."""
    header = {
        "entry": entry.id,
        "kind": entry.kind,
        "actor": entry.actor,
        "time": format_time(entry.made_at),
        "record": entry.record_id,
    }
    # The header is merged twice: its keys come first, and no fact may overwrite its values.
    return header | facts_of(entry) | header | {"note": entry.note}


def in_words(entry: dict[str, Any]) -> str:
    """Say in a sentence what the actor did. `entry` is a result of `describe`."""
    try:
        return _in_words(entry)
    except (LookupError, AttributeError, TypeError, ValueError):
        return "This entry cannot be read"


def _in_words(entry: dict[str, Any]) -> str:

    match entry["kind"]:
        case "alert":
            return _answer_in_words(entry)
        case "export":
            return f"Began an export of {_filter_in_words(entry['selection'])}"
        case "exported":
            return f"Finished export {entry['export']}; records: {entry['lines']:,}"
        case "erasure":
            return _erasure_in_words(entry)
        case "hold":
            return _hold_in_words(entry)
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
        case "ledger" | "repair":
            verb = "Repaired" if entry["kind"] == "repair" else "Rewrote"
            added, removed = (len(entry.get(key, ())) for key in ("files_added", "files_removed"))
            return f"{verb} the ledger; files added: {added:,}, removed: {removed:,}"
        case "finish":
            return f"Finished erasure {', '.join(map(str, entry['erasures']))} in the ledger"
        case "validation":
            scope = {name: entry[name] for name in ("model", "since", "until")}
            return f"Made a validation report on {_filter_in_words(scope)}"
        case _:
            return f"Made a {entry['kind']}"


def _answer_in_words(entry: dict[str, Any]) -> str:
    alert = f"alert {entry['alert']}"
    action = entry["action"]
    # The first release logged the end of a silence as a silence without a length.
    if action == "unsilence" or (action == "silence" and "seconds" not in entry):
        return f"Ended the silence of {alert}"
    if action == "silence":
        repeats = " and its repeats" if entry.get("repeats") else ""
        until = moment(parse_time(entry["time"]) + entry["seconds"])
        return f"Silenced {alert}{repeats} until {until} UTC"
    verbs = {"acknowledge": "Acknowledged", "accept": "Accepted", "unaccept": "Undid the accept of"}
    return f"{verbs[action]} {alert}"


def _erasure_in_words(entry: dict[str, Any]) -> str:
    cause = "again after a restore" if entry["cause"] == "restore" else f"by {entry['cause']}"
    notes = f", notes: {len(entry['notes_of']):,}" if entry.get("notes_of") else ""
    predictions = f", predictions: {entry['predictions']:,}" if entry.get("predictions") else ""
    rest = "; the ledger's files follow later" if entry.get("unfinished") else ""
    return f"Erased {cause}; records: {entry['records']:,}{predictions}{notes}{rest}"


def _hold_in_words(entry: dict[str, Any]) -> str:
    scope = {name: entry[name] for name in ("id_mark", "model", "since", "until")}
    records = f"; records then: {len(entry['records']):,}" if "records" in entry else ""
    return f"Held {_filter_in_words(scope)}{records}"


def _filter_in_words(conditions: dict[str, Any]) -> str:
    parts = [
        "one id" if name.startswith("id") else f"{name} {value}"
        for name, value in conditions.items()
        if value
    ]
    return ", ".join(parts) or "everything"


def read(
    transaction: Transaction, kinds: Sequence[str], most: int, before: int | None = None
) -> list[dict[str, Any]]:
    """Describe up to `most` entries of these kinds, the newest first."""
    return [describe(entry) for entry in newest_entries(transaction, kinds, most, before)]
