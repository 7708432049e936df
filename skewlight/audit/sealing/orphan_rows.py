"""Finding rows that were slipped in beside the log, and erasures that no entry accounts for."""

from collections.abc import Callable
from typing import Literal

import msgspec
import numpy as np

from skewlight.audit import erasure
from skewlight.audit.sealing.checkpoints import unpack_members
from skewlight.store import batches, log_integrity
from skewlight.store.database import Database
from skewlight.store.entries import oldest_entries
from skewlight.store.log_integrity import RowCounts

_PAGE = 50


def check(
    database: Database,
    counts: RowCounts,
    sealed_records: int,
    sealed_entries: int,
    report: Callable[[str], None],
) -> None:
    explained = sealed_records - counts.erased_after_sealing + counts.unsealed_records
    if (counts.explained, counts.records) != (explained, explained + counts.pending):
        _name(database, "records", report)
    if counts.entries != sealed_entries + counts.unsealed_entries:
        _name(database, "entries", report)


def _name(
    database: Database, table: Literal["records", "entries"], report: Callable[[str], None]
) -> None:
    """Only a log that is already known to be wrong gets here, so eight bytes a member will do."""
    with database.read() as transaction:
        known = [
            np.array(unpack_members(packed), int)
            for packed in batches.all_packed_members(transaction)
        ]
        known.append(np.fromiter(log_integrity.all_waiting_members(transaction), int))
        if table == "records":
            stored = np.fromiter(log_integrity.all_record_ids(transaction), int)
        else:
            stored = -np.fromiter(log_integrity.all_entry_ids(transaction), int)
    strays = np.setdiff1d(stored, np.concatenate(known))
    what = "Record" if table == "records" else "Entry"
    for member in strays.tolist():
        report(f"{what} {abs(member)} was added: it is neither sealed nor waiting to be.")
    if not len(strays):
        report(f"The {table} do not add up: one that was erased or waiting came or went.")


def check_erasures(database: Database, report: Callable[[str], None]) -> None:
    last_id = -1
    while True:
        with database.read() as transaction:
            page = oldest_entries(transaction, "erasure", _PAGE, after=last_id)
            for entry in page:
                stubs = log_integrity.stubs_of_erasure(transaction, entry.id)
                digest = msgspec.json.encode({"digest": erasure.stub_digest(stubs)}).decode()
                if digest[1:] not in str(entry.facts):
                    report(f"The list of records that entry {entry.id} erased was changed.")
            if not page:
                for id in log_integrity.erased_without_entry(transaction, _PAGE):
                    report(f"Record {id} is marked as erased, but the log has no such erasure.")
                return
        last_id = page[-1].id
