"""Comparing the stored records and entries with the leaves that were sealed for them.

This is the inner step of `verification`. It runs for every member of the log, so it works on
plain tuples and makes objects only for what looks wrong.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec

from skewlight.audit import entries, notes
from skewlight.audit.sealing import leaves
from skewlight.audit.sealing.chain import Sealed
from skewlight.audit.sealing.merkle import leaf_hash
from skewlight.store import images, listings, log_integrity
from skewlight.store.database import Database, Transaction, walk_indexes
from skewlight.store.entries import EntryRow, latest_verdict_facts
from skewlight.store.explained_records import RecordRow

#: The columns of a record from which its listings in the review queue are computed.
_LISTED_COLUMNS = ("id", "model_id", "reason", "time", "decision", "event", "leading")
_listed_values = itemgetter(*(RecordRow._fields.index(name) for name in _LISTED_COLUMNS))
_IMAGES_COLUMN = RecordRow._fields.index("images")
_NO_VERDICT_CODE = 0
#: No listing has this code, so a record with an unreadable verdict is always reported.
_UNREADABLE_VERDICT_CODE = -1


class _Absence(NamedTuple):
    """A missing member or note. It is a problem unless an erasure accounts for it."""

    #: The record whose erasure would account for it.
    record_id: int | None
    member: int
    fault: str
    log_position: int
    batch: int


class MemberCheck:
    """Checks one page of sealed members when it is created, in a transaction of its own."""

    def __init__(self, database: Database, hashes: leaves.ModelHashes, sealed: Sequence[Sealed]):
        self._hashes = hashes
        members = [member for member, _, _, _ in sealed]
        self.problems: list[str] = []
        #: The numbers of entries and of records in the page. `records` includes the `erased`.
        self.entries = len([member for member in members if member < 0])
        self.records = len(members) - self.entries
        self.erased = 0
        with database.read() as transaction:
            walk_indexes(transaction)
            rows = leaves.read_members(transaction, members, hashes)
            intact_records, absences = self._compare(sealed, rows)
            if absences:
                self._check_absences(transaction, absences, rows)
            if intact_records:
                self._check_listings(transaction, intact_records)
                self._check_images(transaction, intact_records)

    def _compare(
        self, sealed: Sequence[Sealed], rows: dict[int, tuple[Any, ...]]
    ) -> tuple[list[tuple[Any, ...]], list[_Absence]]:
        """Report the changed members. Return the rows of intact records, and what is missing."""
        hashes = self._hashes
        intact_records = []
        absences = []
        for member, sealed_hash, position, batch in sealed:
            row = rows.get(member)
            if row is None:
                absences.append(_Absence(member, member, "was removed", position, batch))
            elif leaf_hash(leaves.canonical(position, member, row, hashes)) != sealed_hash:
                self._report_member(member, row, "was changed", position, batch)
            elif member > 0:
                intact_records.append(row)
            else:
                # An entry's leaf covers neither its batch nor its note, so those are checked here.
                entry = EntryRow(*row)
                if entry.batch == batch and entry.note is None and entry.salt is None:
                    fault = "has lost its note"
                    absences.append(_Absence(entry.record_id, member, fault, position, batch))
                elif entry.batch != batch or not entries.has_its_note(entry):
                    self._report_member(member, row, "was changed", position, batch)
        return intact_records, absences

    def _check_absences(
        self, transaction: Transaction, absences: list[_Absence], rows: dict[int, tuple[Any, ...]]
    ) -> None:
        record_ids = [absence.record_id for absence in absences if absence.record_id]
        erased_records = log_integrity.erased_among(transaction, record_ids)
        for record_id, member, fault, position, batch in absences:
            row = rows.get(member)
            if record_id in erased_records:
                if member > 0:
                    self.erased += 1
            elif not (row and notes.erasure_of(transaction, EntryRow(*row))):
                self._report_member(member, row, fault, position, batch)

    def _check_listings(self, transaction: Transaction, rows: list[tuple[Any, ...]]) -> None:
        """A false listing could hide a record from reviewers, or show the wrong verdict."""
        record_ids = [row[0] for row in rows]
        verdict_codes = _verdict_codes(transaction, record_ids)
        stored = set(listings.listing_tuples(transaction, record_ids))

        def differing(reads_amounts: bool) -> set[int]:
            expected = {
                listing
                for row in rows
                for listing in listings.rows_of(
                    verdict_codes.get(row[0], _NO_VERDICT_CODE),
                    *_listed_values(row),
                    reads_amounts=reads_amounts,
                )
            }
            return {listing[0] for listing in expected ^ stored}

        changed = differing(reads_amounts=True)
        # A record may have been listed by the first release.
        for record_id in sorted(changed and changed & differing(reads_amounts=False)):
            self.problems.append(
                f"The queue's listing of record {record_id} was changed or removed."
            )

    def _check_images(self, transaction: Transaction, rows: list[tuple[Any, ...]]) -> None:
        for row in rows:
            digests = row[_IMAGES_COLUMN]
            if digests and not images.are_intact(transaction, row[0], digests):
                self.problems.append(f"An image of record {row[0]} was changed or removed.")

    def _report_member(
        self, member: int, row: tuple[Any, ...] | None, fault: str, position: int, batch: int
    ) -> None:
        if member > 0:
            name = f"Record {member}" + (f" (id {RecordRow(*row).event_id!r})" if row else "")
        else:
            name = f"Entry {-member}" + (f" ({EntryRow(*row).kind!r})" if row else "")
        self.problems.append(
            f"{name} {fault}; it is index {position} of the log, in batch {batch}."
        )


def _verdict_codes(transaction: Transaction, record_ids: Sequence[int]) -> dict[int, int]:
    """Return the code of each record's latest verdict, as its listings should have it."""
    codes_by_facts = {
        msgspec.json.encode({"verdict": name}).decode(): code
        for code, name in enumerate(listings.VERDICT_CODES)
    }
    return {
        record_id: codes_by_facts.get(facts, _UNREADABLE_VERDICT_CODE)
        for record_id, facts in latest_verdict_facts(transaction, record_ids).items()
    }
