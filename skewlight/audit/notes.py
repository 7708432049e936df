"""Erasing the notes that people write on alerts, holds and other entries.

A note goes whole, with its salt. The entry stays, and an erasure's entry lists it.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

from skewlight.audit import entries
from skewlight.store import entry_notes
from skewlight.store.database import Transaction
from skewlight.store.entries import EntryRow, entries_by_id

#: A label's note is the label itself, which no person wrote.
WRITTEN_KINDS = ("verdict", *entries.ADMINISTRATIVE)
#: A shorter id, such as "7" or "a", is as likely to be a word or a number of the sentence.
_SHORTEST_PLAIN_ID = 4


def as_word(text: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-]){re.escape(text)}(?![\w-])")


def mentioning(transaction: Transaction, event_id: str) -> list[EntryRow]:
    """The entries whose note has this id as a word."""
    if len(event_id) < _SHORTEST_PLAIN_ID and (event_id.isdigit() or event_id.isalpha()):
        return []
    candidates = entry_notes.entries_containing(transaction, WRITTEN_KINDS, event_id)
    return [entry for entry in candidates if as_word(event_id).search(entry.note or "")]


def written(transaction: Transaction, entry_ids: Sequence[int]) -> list[EntryRow]:
    """Among these entries, those that still have a note that a person wrote."""
    candidates = entries_by_id(transaction, entry_ids).values()
    return [entry for entry in candidates if entry.kind in WRITTEN_KINDS and entry.note]


def erasure_of(transaction: Transaction, entry: EntryRow) -> EntryRow | None:
    """The erasure that accounts for the entry's missing note. Its own seal is not checked."""
    if entry.note is not None or entry.salt is not None:
        return None
    erasure = entry_notes.recorded_erasure(transaction, entry.id)
    return erasure if erasure and entry.id in listed_in(erasure) else None


def listed_in(erasure: Any) -> Collection[int]:
    numbers = entries.facts_of(erasure).get("notes_of")
    return numbers if isinstance(numbers, list) else ()
