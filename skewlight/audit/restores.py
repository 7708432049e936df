"""Erasing again the data that came back when a backup was restored.

The erasure journal is a file outside the database, so a restore does not roll it back. This module
compares the journal with the database, and repeats the erasures that the database lacks.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from skewlight.audit import entries, erasure, ledger_erasure, notes
from skewlight.audit.id_search import rejects_naming
from skewlight.audit.sealing import erasure_journal
from skewlight.audit.sealing.erasure_journal import JournalLine
from skewlight.audit.sealing.keys import Keys
from skewlight.store import (
    erasures,
    event_ids,
    labels,
    ledger_upkeep,
    model_versions,
    record_lookups,
    suppression,
)
from skewlight.store.database import Database, Transaction, lock
from skewlight.store.entries import entries_by_id
from skewlight.store.ledger import parts
from skewlight.store.ledger_upkeep import UnfinishedErasure
from skewlight.store.suppression import ExpiredPeriod
from skewlight.store.tombstones import Tombstones

log = logging.getLogger(__name__)

#: Records are erased a page at a time, each with its own entry, to bound the memory used.
_PAGE_RECORDS = 2_000


@dataclass
class MissingErasures:
    """The erasures that the journal lists and the database lacks."""

    #: The marks that have no tombstone, by the key with which they were hashed.
    marks_by_key: dict[str, set[bytes]] = field(default_factory=lambda: defaultdict(set))
    #: The numbers of the entries whose erased notes are back.
    noted_entries: set[int] = field(default_factory=set)
    #: Whether every missing id has a hint among the marks.
    hinted: bool = True
    #: What retention had removed, by the id of the model version.
    expired: dict[int, ExpiredPeriod] = field(default_factory=dict)

    def __len__(self) -> int:
        return sum(map(len, self.marks_by_key.values())) + len(self.noted_entries)


def _find_missing(transaction: Transaction, lines: Iterable[JournalLine]) -> MissingErasures:
    missing = MissingErasures()
    marks = Tombstones.for_reading(transaction)
    for line in lines:
        missing.expired = suppression.widened(missing.expired, line.expired)
        if unburied := marks.not_buried(line.marks):
            missing.marks_by_key[line.tombstone_key].update(unburied)
            missing.hinted &= line.hinted
        if commitments := dict(line.notes):
            noted = notes.written(transaction, list(commitments))
            missing.noted_entries |= {
                entry.id for entry in noted if entry.commitment == commitments[entry.id]
            }
    return missing


def count_missing(database: Database, erasures_file: Path) -> int:
    """Count the erased ids, events and notes that this database does not know to be erased."""
    count = 0
    for line in erasure_journal.read(erasures_file):
        # The transaction begins after the line is read, so it sees an erasure made meanwhile.
        with database.read() as transaction:
            count += len(_find_missing(transaction, [line]))
    return count


def erase_again(database: Database, keys: Keys) -> int | None:
    """Repeat the missing erasures, and return how many records had come back.

    Returns None if the database already has every erasure. Legal holds are not consulted, because
    no hold applied when the data was first erased.
    """
    last_line = erasure_journal.last_line(keys.erasures_file)
    if last_line is None:
        return None
    with database.read() as transaction:
        if _has_erasure(transaction, last_line):
            return None
    with database.write() as transaction:
        lock(transaction, "erasure")
        if _has_erasure(transaction, last_line):
            return None
        missing = _find_missing(transaction, erasure_journal.read(keys.erasures_file))
        count = _erase(transaction, missing, last_line)
    log.warning(
        "The database is older than erasures in %s, as after restoring a backup. What had come "
        "back is erased again; records: %d.",
        keys.erasures_file,
        count,
    )
    try:
        ledger_erasure.finish_erasures(database)
    except ledger_erasure.ErasureUnfinished as error:
        log.warning("%s", error)
    erasure.flush(database)
    return count


def _has_erasure(transaction: Transaction, line: JournalLine) -> bool:
    """Return whether the database has this erasure, or has just repeated all up to this one."""
    entry = entries_by_id(transaction, [line.entry]).get(line.entry)
    if entry and entry.commitment == line.commitment:
        return True
    latest = entries.read(transaction, ["erasure"], 1)
    return any(entry.get("up_to") == line.commitment.hex() for entry in latest)


def _erase(transaction: Transaction, missing: MissingErasures, last_line: JournalLine) -> int:
    if not _key_is_in_use(transaction):
        # The backup is older than the key, and the journal's tombstones work only with that key.
        Tombstones.with_key(transaction, last_line.tombstone_key)
    erased_ids, record_ids = _find_restored(transaction, missing)
    counts = Counter[str]()
    for event_id in erased_ids:
        rejects = rejects_naming(transaction, event_id)
        counts.update(erasure.remove_unsealed_copies(transaction, event_id, rejects))
        missing.noted_entries |= {entry.id for entry in notes.mentioning(transaction, event_id)}
    sorted_ids = sorted(record_ids)
    for start in range(0, len(sorted_ids), _PAGE_RECORDS):
        _remove_page(transaction, sorted_ids[start : start + _PAGE_RECORDS])
    erasures.delete_questions(transaction)
    current_hasher = Tombstones.for_marking(transaction)
    new_marks = {current_hasher.id_mark(event_id) for event_id in erased_ids}
    new_marks |= {suppression.hint_of(current_hasher, event_id) for event_id in erased_ids}
    for marks in missing.marks_by_key.values():
        new_marks |= marks
    facts: dict[str, Any] = {"cause": "restore", "up_to": last_line.commitment.hex()} | dict(counts)
    facts[suppression.HINTED] = missing.hinted
    known_models = model_versions.names_by_id(transaction)
    if periods := [
        period for period in missing.expired.values() if period.model_id in known_models
    ]:
        facts["expired"] = periods
    # The ledger is too large to be searched in this transaction.
    has_rows = parts.heads(transaction, "predictions") or parts.heads(transaction, "received")
    if has_rows and new_marks:
        facts[ledger_erasure.UNFINISHED] = True
    erasure_id = erasure.remove_records(
        transaction, [], facts, entries.SYSTEM, "", new_marks, missing.noted_entries
    )
    if ledger_erasure.UNFINISHED in facts:
        ledger_upkeep.add_unfinished(transaction, UnfinishedErasure(erasure_id, None))
    return len(record_ids)


def _find_restored(transaction: Transaction, missing: MissingErasures) -> tuple[set[str], set[int]]:
    """Return the event ids and the record numbers that came back.

    The journal holds only keyed hashes, so everything that is stored is hashed and compared.
    """
    erased_ids: set[str] = set()
    record_ids: set[int] = set()
    for secret, marks in missing.marks_by_key.items():
        hasher = Tombstones(transaction, secret)
        stored_ids = event_ids.stream_all(transaction)
        erased_ids |= {event_id for event_id in stored_ids if hasher.id_mark(event_id) in marks}
        for record in record_lookups.stream_all(transaction):
            if (
                record.event_id in erased_ids
                or hasher.event_mark(record.model_id, record.event) in marks
            ):
                record_ids.add(record.id)
    return erased_ids, record_ids


def _remove_page(transaction: Transaction, record_ids: list[int]) -> None:
    page = record_lookups.by_ids(transaction, record_ids)
    facts = {"cause": "restore", suppression.HINTED: True}
    erasure.remove_records(
        transaction, page, facts, entries.SYSTEM, "", new_marks=[], noted_entries=[]
    )
    labels.delete_without_record(transaction, [record.event_id for record in page])


def _key_is_in_use(transaction: Transaction) -> bool:
    """Return whether any erasure or hold depends on the database's present tombstone key."""
    if entries.read(transaction, ["erasure"], 1):
        return True
    return any(hold.get("id_mark") for hold in entries.read(transaction, ["hold"], entries.ALL))
