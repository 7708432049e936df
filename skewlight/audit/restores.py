"""Erasing again what a restored backup has brought back."""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from skewlight.audit import entries, erasure, notes
from skewlight.audit.id_search import rejects_naming
from skewlight.audit.sealing import erasure_journal
from skewlight.audit.sealing.erasure_journal import JournalLine
from skewlight.audit.sealing.keys import Keys
from skewlight.store import erasures, event_ids, labels, record_lookups
from skewlight.store.database import Database, Transaction, lock
from skewlight.store.entries import entries_by_id
from skewlight.store.tombstones import Tombstones

log = logging.getLogger(__name__)

_PAGE = 2_000


@dataclass
class Missing:
    """What the journal has erased and the database has not."""

    marks_by_key: dict[str, set[bytes]] = field(default_factory=lambda: defaultdict(set))
    noted_entries: set[int] = field(default_factory=set)

    def __len__(self) -> int:
        return sum(map(len, self.marks_by_key.values())) + len(self.noted_entries)


def _find_missing(transaction: Transaction, lines: Iterable[JournalLine]) -> Missing:
    missing = Missing()
    marks = Tombstones.for_reading(transaction)
    for line in lines:
        if unburied := marks.not_buried(line.marks):
            missing.marks_by_key[line.tombstone_key].update(unburied)
        if commitments := dict(line.notes):
            noted = notes.written(transaction, list(commitments))
            missing.noted_entries |= {e.id for e in noted if e.commitment == commitments[e.id]}
    return missing


def count_missing(database: Database, erasures_file: Path) -> int:
    count = 0
    for line in erasure_journal.read(erasures_file):
        # The transaction begins after the line is read, so it sees an erasure made meanwhile.
        with database.read() as transaction:
            count += len(_find_missing(transaction, [line]))
    return count


def erase_again(database: Database, keys: Keys) -> int | None:
    """Returns how many records had come back, or None if the database knows every erasure.

    Legal holds do not block this: none stood in the way when the values were first erased.
    """
    last = erasure_journal.last_line(keys.erasures_file)
    if last is None:
        return None
    with database.read() as transaction:
        if _knows(transaction, last):
            return None
    with database.write() as transaction:
        lock(transaction, "erasure")
        if _knows(transaction, last):
            return None
        missing = _find_missing(transaction, erasure_journal.read(keys.erasures_file))
        count = _erase(transaction, missing, last)
    log.warning(
        "The database is older than erasures in %s, as after restoring a backup. What had come "
        "back is erased again; records: %d.",
        keys.erasures_file,
        count,
    )
    erasure.flush(database)
    return count


def _knows(transaction: Transaction, line: JournalLine) -> bool:
    """Whether the database has this erasure, or has just been erased again up to it."""
    entry = entries_by_id(transaction, [line.entry]).get(line.entry)
    if entry and entry.commitment == line.commitment:
        return True
    latest = entries.read(transaction, ["erasure"], 1)
    return any(entry.get("up_to") == line.commitment.hex() for entry in latest)


def _erase(transaction: Transaction, missing: Missing, last: JournalLine) -> int:
    if not _key_is_in_use(transaction):
        # The backup is older than the key, and the journal's tombstones work only with that key.
        Tombstones.with_key(transaction, last.tombstone_key)
    erased_ids: set[str] = set()
    record_ids: set[int] = set()
    for secret, marks in missing.marks_by_key.items():
        marker = Tombstones(transaction, secret)
        stored_ids = event_ids.stream_all(transaction)
        erased_ids |= {id for id in stored_ids if marker.id_mark(id) in marks}
        for record in record_lookups.stream_all(transaction):
            if (
                record.event_id in erased_ids
                or marker.event_mark(record.model_id, record.event) in marks
            ):
                record_ids.add(record.id)
    counts = Counter[str]()
    for event_id in erased_ids:
        its_rejects = rejects_naming(transaction, event_id)
        counts.update(erasure.remove_unsealed_copies(transaction, event_id, its_rejects))
        missing.noted_entries |= {entry.id for entry in notes.mentioning(transaction, event_id)}
    in_order = sorted(record_ids)
    for start in range(0, len(in_order), _PAGE):
        _remove_page(transaction, in_order[start : start + _PAGE])
    erasures.delete_questions(transaction)
    new_marks = set(map(Tombstones.for_marking(transaction).id_mark, erased_ids))
    new_marks = new_marks.union(*missing.marks_by_key.values())
    facts = {"cause": "restore", "up_to": last.commitment.hex()} | dict(counts)
    erasure.remove_records(
        transaction, [], facts, entries.SYSTEM, "", new_marks, missing.noted_entries
    )
    return len(record_ids)


def _remove_page(transaction: Transaction, record_ids: list[int]) -> None:
    page = record_lookups.by_ids(transaction, record_ids)
    erasure.remove_records(transaction, page, {"cause": "restore"}, entries.SYSTEM, "", [], [])
    labels.delete_without_record(transaction, [record.event_id for record in page])


def _key_is_in_use(transaction: Transaction) -> bool:
    if entries.read(transaction, ["erasure"], 1):
        return True
    return any(hold.get("id_mark") for hold in entries.read(transaction, ["hold"], entries.ALL))
