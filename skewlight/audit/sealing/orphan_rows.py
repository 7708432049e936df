"""Finding rows that were added to the tables without passing through the log.

Comparing members with their leaves shows what was changed or removed, but not what was added.
Verification finds added records and entries by counting. It also checks that each record that is
marked as erased has an erasure in the log.
"""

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

#: Each erasure may list thousands of records, so few are checked in one transaction.
_PAGE_ERASURES = 50


def check(
    database: Database,
    counts: RowCounts,
    sealed_records: int,
    sealed_entries: int,
    report: Callable[[str], None],
) -> None:
    """Report records and entries that are neither sealed nor waiting to be."""
    expected_explained = sealed_records - counts.erased_after_sealing + counts.unsealed_records
    expected_records = expected_explained + counts.pending
    if counts.explained != expected_explained or counts.records != expected_records:
        _report_orphans(database, "records", report)
    if counts.entries != sealed_entries + counts.unsealed_entries:
        _report_orphans(database, "entries", report)


def _report_orphans(
    database: Database, table: Literal["records", "entries"], report: Callable[[str], None]
) -> None:
    """Name the rows that make a table's count wrong.

    This holds every member's number in memory. That is acceptable, because it happens only for a
    log that is already known to be damaged.
    """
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
    orphans = np.setdiff1d(stored, np.concatenate(known))
    noun = "Record" if table == "records" else "Entry"
    for member in orphans.tolist():
        report(f"{noun} {abs(member)} was added: it is neither sealed nor waiting to be.")
    if not len(orphans):
        report(f"The {table} do not add up: one that was erased or waiting came or went.")


def check_erasures(database: Database, report: Callable[[str], None]) -> None:
    """Report stubs of erased records that do not match the erasures in the log."""
    last_id = -1
    while True:
        with database.read() as transaction:
            page = oldest_entries(transaction, "erasure", _PAGE_ERASURES, after=last_id)
            for entry in page:
                stubs = log_integrity.stubs_of_erasure(transaction, entry.id)
                digest = msgspec.json.encode({"digest": erasure.stub_digest(stubs)}).decode()
                # The digest is the last of the facts, so their JSON text must end as this does.
                if digest.removeprefix("{") not in str(entry.facts):
                    report(f"The list of records that entry {entry.id} erased was changed.")
            if not page:
                for record_id in log_integrity.erased_without_entry(transaction, _PAGE_ERASURES):
                    report(
                        f"Record {record_id} is marked as erased, but the log has no such erasure."
                    )
                return
        last_id = page[-1].id
