"""Erasing again what a restored backup has brought back."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from skewlight.audit import entries, erasure, notes
from skewlight.audit.id_search import rejects_naming
from skewlight.audit.sealing import erasure_journal
from skewlight.audit.sealing.erasure_journal import JournalLine
from skewlight.audit.sealing.keys import Keys
from skewlight.store import tables
from skewlight.store.database import Database, among, lock
from skewlight.store.tables import halves, labels, records, rejects
from skewlight.store.tombstones import Tombstones, ids_in

log = logging.getLogger(__name__)

_PAGE = 2_000


@dataclass
class Missing:
    """What the journal has erased and the database has not."""

    marks_by_key: dict[str, set[bytes]] = field(default_factory=lambda: defaultdict(set))
    noted_entries: set[int] = field(default_factory=set)

    def __len__(self) -> int:
        return sum(map(len, self.marks_by_key.values())) + len(self.noted_entries)


def _find_missing(connection: sa.Connection, lines: Iterable[JournalLine]) -> Missing:
    missing = Missing()
    marks = Tombstones.for_reading(connection)
    columns = tables.entries.c
    for line in lines:
        if unburied := marks.not_buried(line.marks):
            missing.marks_by_key[line.tombstone_key].update(unburied)
        if commitments := dict(line.notes):
            noted = notes.written(connection, among(connection, columns.id, list(commitments)))
            missing.noted_entries |= {e.id for e in noted if e.commitment == commitments[e.id]}
    return missing


def count_missing(database: Database, erasures_file: Path) -> int:
    count = 0
    for line in erasure_journal.read(erasures_file):
        # The transaction begins after the line is read, so it sees an erasure made meanwhile.
        with database.read() as connection:
            count += len(_find_missing(connection, [line]))
    return count


def erase_again(database: Database, keys: Keys) -> int | None:
    """Returns how many records had come back, or None if the database knows every erasure.

    Legal holds do not block this: none stood in the way when the values were first erased.
    """
    last = erasure_journal.last_line(keys.erasures_file)
    if last is None:
        return None
    with database.read() as connection:
        if _knows(connection, last):
            return None
    with database.write() as connection:
        lock(connection, "erasure")
        if _knows(connection, last):
            return None
        missing = _find_missing(connection, erasure_journal.read(keys.erasures_file))
        count = _erase(connection, missing, last)
    log.warning(
        "The database is older than erasures in %s, as after restoring a backup. What had come "
        "back is erased again; records: %d.",
        keys.erasures_file,
        count,
    )
    erasure.flush(database)
    return count


def _knows(connection: sa.Connection, line: JournalLine) -> bool:
    """Whether the database has this erasure, or has just been erased again up to it."""
    same_entry = sa.select(tables.entries.c.id).filter_by(id=line.entry, commitment=line.commitment)
    if connection.scalar(same_entry):
        return True
    latest = entries.read(connection, ["erasure"], 1)
    return any(entry.get("up_to") == line.commitment.hex() for entry in latest)


def _erase(connection: sa.Connection, missing: Missing, last: JournalLine) -> int:
    if not _key_is_in_use(connection):
        # The backup is older than the key, and the journal's tombstones work only with that key.
        Tombstones.with_key(connection, last.tombstone_key)
    event_ids: set[str] = set()
    record_ids: set[int] = set()
    for secret, marks in missing.marks_by_key.items():
        marker = Tombstones(connection, secret)
        event_ids |= {id for id in _stored_ids(connection) if marker.id_mark(id) in marks}
        query = sa.select(*records.c["id", "model_id", "event_id", "event"])
        for record in connection.execute(query.execution_options(yield_per=_PAGE)):
            if (
                record.event_id in event_ids
                or marker.event_mark(record.model_id, record.event) in marks
            ):
                record_ids.add(record.id)
    counts = Counter[str]()
    for event_id in event_ids:
        its_rejects = rejects_naming(connection, event_id)
        counts.update(erasure.remove_unsealed_copies(connection, event_id, its_rejects))
        missing.noted_entries |= {entry.id for entry in notes.mentioning(connection, event_id)}
    in_order = sorted(record_ids)
    for start in range(0, len(in_order), _PAGE):
        _remove_page(connection, in_order[start : start + _PAGE])
    connection.execute(tables.questions.delete())
    new_marks = set(map(Tombstones.for_marking(connection).id_mark, event_ids))
    new_marks = new_marks.union(*missing.marks_by_key.values())
    facts = {"cause": "restore", "up_to": last.commitment.hex()} | dict(counts)
    erasure.remove_records(
        connection, [], facts, entries.SYSTEM, "", new_marks, missing.noted_entries
    )
    return len(record_ids)


def _remove_page(connection: sa.Connection, record_ids: list[int]) -> None:
    page = connection.execute(
        sa.select(records).where(among(connection, records.c.id, record_ids))
    ).all()
    erasure.remove_records(connection, page, {"cause": "restore"}, entries.SYSTEM, "", [], [])
    their_labels = among(connection, labels.c.event_id, [record.event_id for record in page])
    orphaned = ~sa.exists().where(records.c.event_id == labels.c.event_id)
    connection.execute(labels.delete().where(their_labels, orphaned))


def _key_is_in_use(connection: sa.Connection) -> bool:
    if entries.read(connection, ["erasure"], 1):
        return True
    return any(hold.get("id_mark") for hold in entries.read(connection, ["hold"], entries.ALL))


def _stored_ids(connection: sa.Connection) -> Iterator[str]:
    def values(column: sa.Column[Any]) -> Iterator[Any]:
        return iter(connection.scalars(sa.select(column).execution_options(yield_per=_PAGE)))

    yield from values(records.c.event_id)
    yield from values(labels.c.event_id)
    yield from values(tables.deferred_events.c.event_id)
    for payload in values(rejects.c.payload):
        yield from ids_in(payload)
    for pair in values(halves.c.pair):
        # The id is the end of the pair's name, and may have slashes of its own.
        parts = pair.split("/")
        yield from ("/".join(parts[start:]) for start in range(1, len(parts)))
