"""Erasing what is older than the operator wants to keep. Nothing is, unless asked."""

from contextlib import suppress

from skewlight.audit import entries, erasure
from skewlight.audit.holds import Holds
from skewlight.audit.sealing.keys import Keys
from skewlight.store import entry_notes, labels, record_lookups, reject_lookup
from skewlight.store.database import Database, Transaction
from skewlight.store.labels import LabelKey
from skewlight.store.record_lookups import Record
from skewlight.store.reject_lookup import RejectedMessage

_PAGE = 2_000
_FLUSH_SECONDS = 2
_BEFORE_ALL_LABELS = LabelKey("", 0, "")


class Retention:
    """Age is by the wall clock, from when a thing was stored: an event's time may be anything."""

    def __init__(self, database: Database, seconds: float, keys: Keys | None = None):
        self._keys = keys
        self._database, self._seconds = database, seconds
        #: How far the present sweep has come, so that what is held does not stop it.
        self._record, self._reject, self._label = 0, 0, _BEFORE_ALL_LABELS
        self._erased = False

    def step(self) -> bool:
        """Erase a page of each kind. Returns False at the end of a sweep."""
        cutoff = self._database.clock.now() - self._seconds
        with self._database.write() as transaction:
            holds = Holds.locked(transaction, self._keys)
            old_records, old_rejects = (
                self._old_records(transaction, cutoff),
                self._old_rejects(transaction, cutoff),
            )
            due = [record for record in old_records if holds.on_record(record) is None]
            due_rejects = [row.id for row in old_rejects if holds.on_reject(row) is None]
            reject_lookup.delete(transaction, due_rejects)
            due_notes = self._due_notes(transaction, cutoff, holds)
            if due or due_rejects or due_notes:
                marks = [holds.marks.event_mark(record.model_id, record.event) for record in due]
                facts = {"cause": "retention", "rejects": len(due_rejects)}
                erasure.remove_records(
                    transaction, due, facts, entries.SYSTEM, "", marks, due_notes
                )
                self._erased = True
            # A label goes with its record, however late it came; or at its own age if it has none.
            labels.delete_without_record(transaction, [record.event_id for record in due])
            old_labels = self._old_labels(transaction, cutoff)
            free = [
                row.event_id for row in old_labels if holds.on_id(row.event_id, row.model) is None
            ]
            labels.delete_without_record(transaction, free, received_before=cutoff)
        more = bool(old_records or old_rejects or old_labels)
        if not more:
            self._record, self._reject, self._label = 0, 0, _BEFORE_ALL_LABELS
            if self._erased:
                # If a reader is in the way, the next sweep tries again.
                with suppress(erasure.NotFlushed):
                    erasure.flush(self._database, _FLUSH_SECONDS)
                    self._erased = False
        return more

    def _due_notes(self, transaction: Transaction, cutoff: float, holds: Holds) -> list[int]:
        """Old notes on alerts and on past holds. A hold on a model or a period keeps them all."""
        if holds.cover_more_than_ids:
            return []
        old = entry_notes.entries_with_note(transaction, ["alert", "hold", "release"], cutoff)
        return [entry.id for entry in old if entry.id not in holds][:_PAGE]

    def _old_records(self, transaction: Transaction, cutoff: float) -> list[Record]:
        times = record_lookups.explanation_times(transaction, self._record, _PAGE)
        record_ids = [record_id for record_id, time in times.items() if time < cutoff]
        self._record = max(record_ids, default=self._record)
        return record_lookups.by_ids(transaction, record_ids)

    def _old_rejects(self, transaction: Transaction, cutoff: float) -> list[RejectedMessage]:
        page = reject_lookup.page(transaction, self._reject, _PAGE // 10)
        old_rejects = [reject for reject in page if reject.rejected_at < cutoff]
        self._reject = old_rejects[-1].id if old_rejects else self._reject
        return old_rejects

    def _old_labels(self, transaction: Transaction, cutoff: float) -> list[LabelKey]:
        old_labels = labels.unmatched_keys(transaction, cutoff, self._label, _PAGE)
        self._label = old_labels[-1] if old_labels else self._label
        return old_labels
