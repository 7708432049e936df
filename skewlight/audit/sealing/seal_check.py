"""Checking single records and entries against their seals.

Unlike `verification`, this reads only a few rows, so it is quick enough for a web page. Holds and
exports use it too.
"""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from skewlight.audit import entries, notes
from skewlight.audit.export import StoredRecord
from skewlight.audit.sealing import checkpoints
from skewlight.audit.sealing.checkpoints import Checkpoint
from skewlight.audit.sealing.index_builder import IndexBuilder
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.log_index import HOLDS, IndexDamaged, LogIndex
from skewlight.audit.sealing.prover import Proof, Prover
from skewlight.schema.errors import SkewlightError
from skewlight.store import batches, erasures, images, unsealed
from skewlight.store.database import Transaction
from skewlight.store.entries import EntryRow, entries_by_id

#: "waiting" means that the sealer has yet to seal the member, or to build the index.
State = Literal["sealed", "waiting", "broken"]
#: A log of up to this many members is quick to read whole, if its index is missing.
_SMALL_LOG_MEMBERS = 5_000


class SealCheck:
    """Checks members of the log as one transaction sees it.

    Without `keys` it compares hashes but checks no signature. If the index is missing, it builds
    one in memory, provided that the log is small or `may_read_all` is set.
    """

    def __init__(self, transaction: Transaction, keys: Keys | None, may_read_all: bool = False):
        self._transaction = transaction
        self._prover = Prover()
        self._trusted = keys.public() if keys else None
        self._latest = checkpoints.stored(transaction)
        self.signature_checked = self._trusted is not None
        #: Whether the log was cut short, restored from a backup, or signed with an unknown key.
        self.end_is_wrong = not self._has_valid_end(keys)
        self.index = LogIndex.open(transaction, self._latest, self._trusted)
        is_small = not self._latest or self._latest.end <= _SMALL_LOG_MEMBERS
        if self.index is None and (is_small or may_read_all):
            self.index = IndexBuilder().finish(transaction, self._latest)

    def _has_valid_end(self, keys: Keys | None) -> bool:
        """Return whether the log includes the outside checkpoint, and ends in a valid signature."""
        latest = self._latest
        if latest is None and batches.last_number(self._transaction) is not None:
            return False  # The last batch's checkpoint cannot be read.
        try:
            outside = keys.checkpoint() if keys else None
        except SkewlightError:
            return False
        if latest and outside and outside.number <= latest.number:
            if checkpoints.stored(self._transaction, outside.number) != outside:
                return False
            if latest == outside:
                return True
        elif outside:
            # The outside checkpoint is ahead. That is fine if a sealer has committed more batches
            # since this transaction began.
            committed = batches.committed_checkpoint_text(self._transaction, outside.number)
            if checkpoints.parse(committed) != outside:
                return False
        return not (latest and self._has_bad_signature(latest))

    def _has_bad_signature(self, checkpoint: Checkpoint) -> bool:
        return bool(self._trusted and checkpoint.fault(self._trusted))

    def of_record(self, stored: StoredRecord) -> dict[str, Any]:
        """Return the `state` of a record together with its entries, and where it was sealed."""
        signature_note = {"signature_checked": self.signature_checked}
        record = stored.record
        if self.end_is_wrong or self._is_erased(record.id):
            return {"state": "broken"} | signature_note
        if self.index is None:
            return {"state": "waiting"} | signature_note
        try:
            is_sealed = self.index.is_sealed(record.id)
        except IndexDamaged:
            return {"state": "broken"} | signature_note
        states: set[State] = {self.of_entry(entry) for entry in stored.entries}
        if not self.has_all_its_entries(stored):
            states.add("broken")
        if not is_sealed:
            states.add("waiting" if self._is_waiting(record.id) else "broken")
            return {"state": _worst(states)} | signature_note
        (proof,) = self._prover.of_records(self._transaction, [record])
        if not (proof and proof.checkpoint):
            return {"state": "broken"} | signature_note
        _, log_position, model_hash, _ = msgspec.msgpack.decode(proof.leaf)
        # The caller may show the record with a cached description of its model. That copy must
        # also be the one that was sealed.
        is_valid = self._is_valid(proof) and model_hash == stored.model.facts.hash()
        if is_valid and record.images:
            is_valid = images.are_intact(self._transaction, record.id, record.images)
        if not is_valid:
            states.add("broken")
        return signature_note | {
            "state": _worst(states),
            "index": log_position,
            "batch": proof.batch,
            "time": proof.checkpoint.time,
            "key": proof.checkpoint.key,
        }

    def has_all_its_entries(self, stored: StoredRecord) -> bool:
        """Return whether the record has exactly the sealed entries that the index lists for it."""
        index = self.index
        if index is None or (index.loss and stored.record.id <= index.loss.last_record):
            return False
        claimed = [(entry.id, entry.batch) for entry in stored.entries if entry.batch is not None]
        try:
            return claimed == index.entries_of(stored.record.id)
        except IndexDamaged:
            return False

    def of_entry(self, entry: EntryRow) -> State:
        """Return the state of an entry, including its note."""
        if not (entries.has_its_note(entry) or self.note_was_erased(entry)):
            return "broken"
        return self._leaf_state(entry)

    def of_entries(self, numbers: Sequence[int]) -> dict[int, State]:
        """Return each entry's state. A missing entry is broken. `end_is_wrong` is ignored here."""
        stored = entries_by_id(self._transaction, numbers)
        return {
            number: self.of_entry(stored[number]) if number in stored else "broken"
            for number in numbers
        }

    def with_seals(self, described: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """Add to each described entry its `seal` state, and a flag `sealed`."""
        states = self.of_entries([entry["entry"] for entry in described])
        if self.end_is_wrong:
            states = dict.fromkeys(states, "broken")
        return [
            entry | {"seal": states[entry["entry"]], "sealed": states[entry["entry"]] == "sealed"}
            for entry in described
        ]

    def note_was_erased(self, entry: EntryRow) -> bool:
        """Return whether a valid erasure accounts for the entry's missing note."""
        erasure = notes.erasure_of(self._transaction, entry)
        return erasure is not None and self._leaf_state(erasure) != "broken"

    def damaged_holds(self) -> set[int]:
        """Return the damaged entries that were, or may have been, holds or releases."""
        if self.index is None:
            return set()
        sealed = self.index.entries_of(HOLDS)
        stored = entries_by_id(self._transaction, [number for number, _ in sealed])
        damaged = {self.index.loss.entry} if self.index.loss else set()
        for number, batch in sealed:
            entry = stored.get(number)
            if not (entry and entry.batch == batch and self._leaf_state(entry) == "sealed"):
                damaged.add(number)
        return damaged

    def _leaf_state(self, entry: EntryRow) -> State:
        if entry.batch is None:
            return "waiting" if self._is_waiting(-entry.id) else "broken"
        is_valid = self._is_valid(self._prover.of_entry(self._transaction, entry))
        return "sealed" if is_valid else "broken"

    def _is_valid(self, proof: Proof | None) -> bool:
        if not (proof and proof.checkpoint and proof.fits(proof.checkpoint)):
            return False
        return not self._has_bad_signature(proof.checkpoint)

    def _is_waiting(self, member: int) -> bool:
        """Return whether the member is queued for the sealer and has never been sealed."""
        try:
            if self.index and self.index.is_sealed(member):
                return False
        except IndexDamaged:
            return False
        return unsealed.has(self._transaction, member)

    def _is_erased(self, record_id: int) -> bool:
        return erasures.erasure_of_record(self._transaction, record_id) is not None


def _worst(states: set[State]) -> State:
    if "broken" in states:
        return "broken"
    return "waiting" if "waiting" in states else "sealed"
