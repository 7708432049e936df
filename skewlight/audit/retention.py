"""Retention: erasing what is older than the operator wants to keep.

It runs only if the operator has set a retention period. What a legal hold covers is kept.
"""

from contextlib import suppress

from skewlight.audit import entries, erasure
from skewlight.audit.holds import Holds
from skewlight.audit.sealing.keys import Keys
from skewlight.store import entry_notes, labels, record_lookups, reject_lookup
from skewlight.store.database import Database, Transaction
from skewlight.store.labels import LabelKey
from skewlight.store.record_lookups import SampledRecord
from skewlight.store.reject_lookup import RejectedMessage

#: One step erases at most this many rows of a kind, so that intake does not wait long.
_PAGE_ROWS = 2_000
#: Rejected messages can be large, so their pages are shorter.
_PAGE_REJECTS = 200
#: The wait for readers is short, because the next sweep tries again.
_FLUSH_SECONDS = 2
_BEFORE_ALL_LABELS = LabelKey("", 0, "")


class Retention:
    """Sweeps through records, rejected messages, notes and labels, a page at a time.

    Age counts from the moment when the data was stored. An event's own time is not used, because
    the sender can set it to anything.
    """

    def __init__(self, database: Database, seconds: float, keys: Keys | None = None):
        self._database = database
        self._seconds = seconds
        self._keys = keys
        self._needs_flush = False
        self._start_sweep()

    def step(self) -> bool:
        """Erase one page of each kind of data. Return False at the end of a sweep."""
        cutoff = self._database.clock.now() - self._seconds
        with self._database.write() as transaction:
            holds = Holds.locked(transaction, self._keys)
            old_records = self._old_records(transaction, cutoff)
            old_rejects = self._old_rejects(transaction, cutoff)
            self._erase_unless_held(transaction, old_records, old_rejects, cutoff, holds)
            # A label that has no record is erased at its own age.
            old_labels = self._old_labels(transaction, cutoff)
            unheld_ids = [
                label.event_id
                for label in old_labels
                if holds.on_id(label.event_id, label.model) is None
            ]
            labels.delete_without_record(transaction, unheld_ids, received_before=cutoff)
        if old_records or old_rejects or old_labels:
            return True
        self._start_sweep()
        self._flush()
        return False

    def _start_sweep(self) -> None:
        """Reset the cursors. They let a sweep move past held rows, which are not deleted."""
        self._last_record_id = 0
        self._last_reject_id = 0
        self._last_label = _BEFORE_ALL_LABELS

    def _erase_unless_held(
        self,
        transaction: Transaction,
        records: list[SampledRecord],
        rejects: list[RejectedMessage],
        cutoff: float,
        holds: Holds,
    ) -> None:
        """Erase these records and rejected messages, and a page of old notes."""
        due_records = [record for record in records if holds.on_record(record) is None]
        due_rejects = [reject.id for reject in rejects if holds.on_reject(reject) is None]
        reject_lookup.delete(transaction, due_rejects)
        due_notes = self._due_notes(transaction, cutoff, holds)
        if due_records or due_rejects or due_notes:
            # The tombstone is for the event and not for its id, so the id can be used again.
            marks = [
                holds.marks.event_mark(record.model_id, record.event) for record in due_records
            ]
            facts = {"cause": "retention", "rejects": len(due_rejects)}
            erasure.remove_records(
                transaction, due_records, facts, entries.SYSTEM, "", marks, due_notes
            )
            self._needs_flush = True
        # A label is erased with its record, however recently the label arrived.
        labels.delete_without_record(transaction, [record.event_id for record in due_records])

    def _flush(self) -> None:
        if self._needs_flush:
            # If a reader is in the way, the next sweep tries again.
            with suppress(erasure.NotFlushed):
                erasure.flush(self._database, _FLUSH_SECONDS)
                self._needs_flush = False

    def _due_notes(self, transaction: Transaction, cutoff: float, holds: Holds) -> list[int]:
        """Return the entries of alerts and past holds that have old notes.

        Such a note has no model or event time, so any hold on a model or a period keeps it.
        """
        if holds.cover_more_than_ids:
            return []
        old_entries = entry_notes.entries_with_note(
            transaction, ["alert", "hold", "release"], cutoff
        )
        return [entry.id for entry in old_entries if entry.id not in holds][:_PAGE_ROWS]

    def _old_records(self, transaction: Transaction, cutoff: float) -> list[SampledRecord]:
        times = record_lookups.explanation_times(transaction, self._last_record_id, _PAGE_ROWS)
        record_ids = [record_id for record_id, time in times.items() if time < cutoff]
        self._last_record_id = max(record_ids, default=self._last_record_id)
        return record_lookups.by_ids(transaction, record_ids)

    def _old_rejects(self, transaction: Transaction, cutoff: float) -> list[RejectedMessage]:
        page = reject_lookup.page(transaction, self._last_reject_id, _PAGE_REJECTS)
        old_rejects = [reject for reject in page if reject.rejected_at < cutoff]
        if old_rejects:
            self._last_reject_id = old_rejects[-1].id
        return old_rejects

    def _old_labels(self, transaction: Transaction, cutoff: float) -> list[LabelKey]:
        old_labels = labels.unmatched_keys(transaction, cutoff, self._last_label, _PAGE_ROWS)
        if old_labels:
            self._last_label = old_labels[-1]
        return old_labels
