"""Checking single records and entries against the log, quickly enough for a page."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from skewlight.audit import entries, notes
from skewlight.audit.export import StoredRecord
from skewlight.audit.sealing import checkpoints
from skewlight.audit.sealing.index_builder import IndexBuilder
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.log_index import HOLDS, IndexDamaged, LogIndex
from skewlight.audit.sealing.prover import Proof, Prover
from skewlight.schema.base import SkewlightError
from skewlight.store import batches, erasures, images, unsealed
from skewlight.store.database import Transaction
from skewlight.store.entries import EntryRow, entries_by_id

#: "waiting" is for the sealer: to seal something, or to build the index.
State = Literal["sealed", "waiting", "broken"]
#: A log of up to this many members can be read whole for a page, until it has an index.
_SMALL_LOG = 5_000


class SealCheck:
    """Of the log as one transaction sees it. Without the keys' folder it compares only hashes."""

    def __init__(self, transaction: Transaction, keys: Keys | None, may_read_all: bool = False):
        self._transaction = transaction
        self._prover = Prover()
        self._trusted = keys.public() if keys else None
        self._latest = checkpoints.stored(transaction)
        self.signature_checked = self._trusted is not None
        #: Whether the log was cut short, restored or signed by a stranger.
        self.end_is_wrong = not self._has_a_true_end(keys)
        self.index = LogIndex.open(transaction, self._latest, self._trusted)
        is_small = not self._latest or self._latest.first + self._latest.size <= _SMALL_LOG
        if self.index is None and (is_small or may_read_all):
            self.index = IndexBuilder().finish(transaction, self._latest)

    def _has_a_true_end(self, keys: Keys | None) -> bool:
        latest = self._latest
        if latest is None and batches.last_number(self._transaction) is not None:
            return False
        try:
            outside = keys.checkpoint() if keys else None
        except SkewlightError:
            return False
        if latest and outside and outside.number <= latest.number:
            return checkpoints.stored(self._transaction, outside.number) == outside and (
                latest == outside or not (self._trusted and latest.fault(self._trusted))
            )
        if outside:
            # A sealer may have gone on since this transaction began.
            committed = batches.committed_checkpoint_text(self._transaction, outside.number)
            if checkpoints.parse(committed) != outside:
                return False
        return not (latest and self._trusted and latest.fault(self._trusted))

    def of_record(self, stored: StoredRecord) -> dict[str, Any]:
        about = {"signature_checked": self.signature_checked}
        record = stored.record
        if self.end_is_wrong or self._is_erased(record.id):
            return {"state": "broken"} | about
        if self.index is None:
            return {"state": "waiting"} | about
        try:
            is_sealed = self.index.is_sealed(record.id)
        except IndexDamaged:
            return {"state": "broken"} | about
        states: set[State] = {self.of_entry(entry) for entry in stored.entries}
        if not self.has_all_its_entries(stored):
            states.add("broken")
        if not is_sealed:
            states.add("waiting" if self._is_waiting(record.id) else "broken")
            return {"state": _worst(states)} | about
        (proof,) = self._prover.of_records(self._transaction, [record])
        if not (proof and proof.checkpoint):
            return {"state": "broken"} | about
        _, log_position, model_hash, _ = msgspec.msgpack.decode(proof.leaf)
        # A page draws the record with a description that it may have read earlier.
        is_valid = self._is_valid(proof) and model_hash == stored.model.facts.hash()
        if is_valid and record.images:
            is_valid = images.are_intact(self._transaction, record.id, record.images)
        if not is_valid:
            states.add("broken")
        return about | {
            "state": _worst(states),
            "index": log_position,
            "batch": proof.batch,
            "time": proof.checkpoint.time,
            "key": proof.checkpoint.key,
        }

    def has_all_its_entries(self, stored: StoredRecord) -> bool:
        """Whether the entries that claim to be sealed are just those that were."""
        index = self.index
        if index is None or (index.loss and stored.record.id <= index.loss.last_record):
            return False
        claimed = [(entry.id, entry.batch) for entry in stored.entries if entry.batch is not None]
        try:
            return claimed == index.entries_of(stored.record.id)
        except IndexDamaged:
            return False

    def of_entry(self, entry: EntryRow) -> State:
        if not (entries.has_its_note(entry) or self.note_was_erased(entry)):
            return "broken"
        return self._of_leaf(entry)

    def of_entries(self, numbers: Sequence[int]) -> dict[int, State]:
        """An entry that is missing is broken. The log's end is not taken into account."""
        stored = entries_by_id(self._transaction, numbers)
        return {
            number: self.of_entry(stored[number]) if number in stored else "broken"
            for number in numbers
        }

    def with_seals(self, described: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
        """Described entries, each with the state of its `seal`, and whether that is `sealed`."""
        states = self.of_entries([entry["entry"] for entry in described])
        if self.end_is_wrong:
            states = dict.fromkeys(states, "broken")
        return [
            entry | {"seal": states[entry["entry"]], "sealed": states[entry["entry"]] == "sealed"}
            for entry in described
        ]

    def note_was_erased(self, entry: EntryRow) -> bool:
        erasure = notes.erasure_of(self._transaction, entry)
        return erasure is not None and self._of_leaf(erasure) != "broken"

    def damaged_holds(self) -> set[int]:
        """The entries that were, or may have been, holds or releases, and are not as sealed."""
        if self.index is None:
            return set()
        sealed = self.index.entries_of(HOLDS)
        stored = entries_by_id(self._transaction, [number for number, _ in sealed])
        damaged = {self.index.loss.entry} if self.index.loss else set()
        for number, batch in sealed:
            entry = stored.get(number)
            if not (entry and entry.batch == batch and self._of_leaf(entry) == "sealed"):
                damaged.add(number)
        return damaged

    def _of_leaf(self, entry: EntryRow) -> State:
        if entry.batch is None:
            return "waiting" if self._is_waiting(-entry.id) else "broken"
        is_valid = self._is_valid(self._prover.of_entry(self._transaction, entry))
        return "sealed" if is_valid else "broken"

    def _is_valid(self, proof: Proof | None) -> bool:
        if not (proof and proof.checkpoint and proof.fits(proof.checkpoint)):
            return False
        return not (self._trusted and proof.checkpoint.fault(self._trusted))

    def _is_waiting(self, member: int) -> bool:
        """Whether it is queued for the sealer, and has never been sealed."""
        try:
            if self.index and self.index.is_sealed(member):
                return False
        except IndexDamaged:
            return False
        return unsealed.has(self._transaction, member)

    def _is_erased(self, record_id: int) -> bool:
        return erasures.erasure_of_record(self._transaction, record_id) is not None


def _worst(states: set[State]) -> State:
    return "broken" if "broken" in states else "waiting" if "waiting" in states else "sealed"
