"""Erasing the notes that people write on alerts, holds and other entries.

A note goes whole, with its salt. The entry stays, and an erasure's entry lists it.
"""

import re
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from skewlight.audit import entries
from skewlight.audit.sealing.leaves import ENTRIES, EntryRow
from skewlight.store import tables
from skewlight.store.database import among, tuples, upsert

#: A label's note is the label itself, which no person wrote.
WRITTEN_KINDS = ("verdict", *entries.ADMINISTRATIVE)
#: A shorter id, such as "7" or "a", is as likely to be a word or a number of the sentence.
_SHORTEST_PLAIN_ID = 4


def as_word(text: str) -> re.Pattern[str]:
    return re.compile(rf"(?<![\w-]){re.escape(text)}(?![\w-])")


def mentioning(connection: sa.Connection, event_id: str) -> list[EntryRow]:
    """The entries whose note has this id as a word."""
    if len(event_id) < _SHORTEST_PLAIN_ID and (event_id.isdigit() or event_id.isalpha()):
        return []
    columns = tables.entries.c
    query = ENTRIES.where(
        columns.kind.in_(WRITTEN_KINDS), columns.note.contains(event_id, autoescape=True)
    )
    candidates = map(EntryRow._make, connection.execute(query))
    return [entry for entry in candidates if as_word(event_id).search(entry.note or "")]


def written(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[EntryRow]:
    """Among the entries that meet the conditions, those that still have a note."""
    columns = tables.entries.c
    query = ENTRIES.where(columns.kind.in_(WRITTEN_KINDS), columns.note != "", *conditions)
    return list(map(EntryRow._make, connection.execute(query)))


def remove(connection: sa.Connection, numbers: Sequence[int], erasure: int) -> None:
    chosen = among(connection, tables.entries.c.id, numbers)
    connection.execute(tables.entries.update().where(chosen).values(salt=None, note=None))
    rows = [{"entry_id": number, "erasure_id": erasure} for number in numbers]
    upsert(connection, tables.erased_notes, rows)


def erasure_of(connection: sa.Connection, entry: EntryRow) -> EntryRow | None:
    """The erasure that accounts for the entry's missing note. Its own seal is not checked."""
    if entry.note is not None or entry.salt is not None:
        return None
    pointer = sa.select(tables.erased_notes.c.erasure_id).filter_by(entry_id=entry.id)
    query = ENTRIES.where(tables.entries.c.id.in_(pointer), tables.entries.c.kind == "erasure")
    for erasure in map(EntryRow._make, tuples(connection, query)):
        if entry.id in listed_in(erasure):
            return erasure
    return None


def listed_in(erasure: Any) -> Collection[int]:
    numbers = entries.facts_of(erasure).get("notes_of")
    return numbers if isinstance(numbers, list) else ()
