"""Comparing the stored records and entries with the leaves that were sealed."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any

import msgspec

from skewlight.audit import entries, notes
from skewlight.audit.sealing import leaves
from skewlight.audit.sealing.chain import Sealed
from skewlight.audit.sealing.merkle import leaf_hash
from skewlight.store import images, listings, log_integrity
from skewlight.store.database import Database, Transaction, walk_indexes
from skewlight.store.entries import EntryRow, latest_verdict_facts
from skewlight.store.explained_records import RecordRow

_LISTED = ("id", "model_id", "reason", "time", "decision", "event", "leading")
_listed = itemgetter(*map(RecordRow._fields.index, _LISTED))
_IMAGES = RecordRow._fields.index("images")


class MemberCheck:
    """Of one page of the log, in a transaction of its own."""

    def __init__(self, database: Database, hashes: leaves.ModelHashes, sealed: Sequence[Sealed]):
        self._hashes, self.problems = hashes, list[str]()
        self._report = self.problems.append
        #: Sealed entries and records, and those of the records that are erased.
        self.entries = sum(own[0] < 0 for own in sealed)
        self.records, self.erased = len(sealed) - self.entries, 0
        with database.read() as transaction:
            walk_indexes(transaction)
            self._check(transaction, sealed)

    def _check(self, transaction: Transaction, sealed: Sequence[Sealed]) -> None:
        members = [own[0] for own in sealed]
        rows, hashes = leaves.read_members(transaction, members, self._hashes), self._hashes
        sound, excused = [], list[tuple[Any, int, str, int, int]]()
        for member, leaf, index, batch in sealed:
            row = rows.get(member)
            if row is None:
                excused.append((member, member, "was removed", index, batch))
            elif leaf_hash(leaves.canonical(index, member, row, hashes)) != leaf:
                self._name(member, row, "was changed", index, batch)
            elif member > 0:
                sound.append(row)
            elif (entry := EntryRow(*row)).batch != batch:
                self._name(member, row, "was changed", index, batch)
            elif entry.note is None and entry.salt is None:
                excused.append((entry.record_id, member, "has lost its note", index, batch))
            elif not entries.has_its_note(entry):
                self._name(member, row, "was changed", index, batch)
        if excused:
            record_ids = [record_id for record_id, *_ in excused if record_id]
            erased = log_integrity.erased_among(transaction, record_ids)
            for record_id, member, fault, index, batch in excused:
                row = rows.get(member)
                if record_id in erased:
                    self.erased += member > 0
                elif not (row and notes.erasure_of(transaction, EntryRow(*row))):
                    self._name(member, row, fault, index, batch)
        if sound:
            self._check_dependents(transaction, sound)

    def _check_dependents(self, transaction: Transaction, rows: list[tuple[Any, ...]]) -> None:
        """A false row in the queue would hide a record from reviewers, or misstate its verdict."""
        ids = [row[0] for row in rows]
        verdicts, rows_of = _verdict_codes(transaction, ids), listings.rows_of
        expected = {own for r in rows for own in rows_of(verdicts.get(r[0], 0), *_listed(r))}
        found = listings.listing_tuples(transaction, ids)
        for id in sorted({own[0] for own in expected.symmetric_difference(found)}):
            self._report(f"The queue's listing of record {id} was changed or removed.")
        for row in rows:
            if row[_IMAGES] and not images.are_intact(transaction, row[0], row[_IMAGES]):
                self._report(f"An image of record {row[0]} was changed or removed.")

    def _name(self, member: int, row: Any, fault: str, index: int, batch: int) -> None:
        if member > 0:
            name = f"Record {member}" + (f" (id {RecordRow(*row).event_id!r})" if row else "")
        else:
            name = f"Entry {-member}" + (f" ({EntryRow(*row).kind!r})" if row else "")
        self._report(f"{name} {fault}; it is index {index} of the log, in batch {batch}.")


def _verdict_codes(transaction: Transaction, ids: Sequence[int]) -> dict[int, int]:
    codes = {
        msgspec.json.encode({"verdict": name}).decode(): code
        for code, name in enumerate(listings.VERDICT_CODES)
    }
    latest_facts = latest_verdict_facts(transaction, ids)
    return {record_id: codes.get(facts, -1) for record_id, facts in latest_facts.items()}
