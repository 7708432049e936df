"""Finding the notes that people wrote on verdicts, alerts and holds, so that they can be erased.

A note is always erased whole, with its salt. Its entry stays in the log, and the erasure's entry
lists the number of that entry.
"""

import re
from collections.abc import Collection, Sequence

from skewlight.audit import entries
from skewlight.store import entry_notes
from skewlight.store.database import Transaction
from skewlight.store.entries import EntryRow, entries_by_id

#: The kinds of entry whose notes people write. A label entry's note holds the label itself.
WRITTEN_KINDS = ("verdict", *entries.ADMINISTRATIVE)
#: A shorter id, such as "7" or "a", could be an ordinary word or number in a sentence.
_SHORTEST_PLAIN_ID = 4


def as_word(text: str) -> re.Pattern[str]:
    """Return a pattern that matches `text`, except as a part of a longer word or id."""
    return re.compile(rf"(?<![\w-]){re.escape(text)}(?![\w-])")


def mentioning(transaction: Transaction, event_id: str) -> list[EntryRow]:
    """Return the entries whose notes contain this id as a word."""
    if len(event_id) < _SHORTEST_PLAIN_ID and (event_id.isdigit() or event_id.isalpha()):
        return []
    candidates = entry_notes.entries_containing(transaction, WRITTEN_KINDS, event_id)
    return [entry for entry in candidates if as_word(event_id).search(entry.note or "")]


def written(transaction: Transaction, entry_ids: Sequence[int]) -> list[EntryRow]:
    """Return those of the entries that still have a note that a person wrote."""
    candidates = entries_by_id(transaction, entry_ids).values()
    return [entry for entry in candidates if entry.kind in WRITTEN_KINDS and entry.note]


def erasure_of(transaction: Transaction, entry: EntryRow) -> EntryRow | None:
    """Return the erasure that removed this entry's note. The erasure's seal is not checked."""
    if entry.note is not None or entry.salt is not None:
        return None
    erasure = entry_notes.recorded_erasure(transaction, entry.id)
    return erasure if erasure and entry.id in listed_in(erasure) else None


def listed_in(erasure: EntryRow) -> Collection[int]:
    """Return the numbers of the entries whose notes this erasure removed."""
    numbers = entries.facts_of(erasure).get("notes_of")
    return numbers if isinstance(numbers, list) else ()
