"""Retention: erasing what is older than the operator wants to keep.

It runs only if the operator has set a retention period. What a legal hold covers is kept.

A prediction's age counts from its event's time. A sender can set that time to anything, so the age
also counts from the moment of storing, whichever is earlier. Rejected messages and notes have only
that moment.
"""

import math
from collections import Counter
from contextlib import suppress

from skewlight.audit import entries, erasure
from skewlight.audit.holds import Holds
from skewlight.audit.ledger_retention import LedgerRetention
from skewlight.audit.retention_periods import FOREVER, RetentionPeriods
from skewlight.audit.sealing.keys import Keys
from skewlight.store import (
    entry_notes,
    labels,
    model_versions,
    record_lookups,
    reject_lookup,
    suppression,
)
from skewlight.store.database import Database, Transaction
from skewlight.store.labels import LabelKey
from skewlight.store.record_lookups import SampledRecord
from skewlight.store.reject_lookup import RejectedMessage
from skewlight.store.suppression import ExpiredPeriod

#: One step erases at most this many rows of a kind, so that intake does not wait long.
_PAGE_ROWS = 2_000
#: Rejected messages can be large, so their pages are shorter.
_PAGE_REJECTS = 200
#: The wait for readers is short, because the next sweep tries again.
_FLUSH_SECONDS = 2
#: Records are looked at in the order of storing only this often, unless the holds change.
_RESTART_SECONDS = 86_400
_BEFORE_ALL_LABELS = LabelKey("", 0, "")


class Retention:
    """Sweeps through records, rejected messages, notes, labels and the ledger, a page at a time."""

    def __init__(self, database: Database, periods: RetentionPeriods, keys: Keys | None = None):
        self._database = database
        self._periods = periods
        self._keys = keys
        self.ledger = LedgerRetention(database, periods, keys)
        #: How many records have been erased, by the model's name.
        self.removed = Counter[str]()
        self._needs_flush = False
        self._model_names: dict[int, str] = {}
        self._now = 0.0
        #: For each period, the last record that has been stored for that long. This cursor outlasts
        #: a sweep, because the records of models with longer periods stay behind it.
        self._last_long_stored: dict[float, int] = {}
        self._cursor_valid_for: object = None
        self._start_sweep()

    def step(self, final: bool = False) -> bool:
        """Erase one page of each kind of data. Return False at the end of a sweep.

        `final` says that the run is about to end.
        """
        if self._step_in_tables():
            return True
        if self.ledger.step(final):
            self._needs_flush = True
            return True
        self._start_sweep()
        self._flush()
        return False

    def _step_in_tables(self) -> bool:
        self._now = self._database.clock.now()
        with self._database.write() as transaction:
            holds = Holds.locked(transaction, self._keys)
            self._model_names = model_versions.names_by_id(transaction)
            if (
                valid_for := (holds.version, self._now // _RESTART_SECONDS)
            ) != self._cursor_valid_for:
                self._cursor_valid_for = valid_for
                self._last_long_stored.clear()
            long_stored = self._long_stored_records(transaction)
            old_records = self._old_records(transaction)
            old_rejects = self._old_rejects(transaction)
            records = old_records + [record for record, is_due in long_stored if is_due]
            self._erase_unless_held(transaction, list(dict.fromkeys(records)), old_rejects, holds)
            has_old_labels = self._erase_old_labels(transaction, holds)
        return bool(long_stored or old_records or old_rejects or has_old_labels)

    def _start_sweep(self) -> None:
        """Reset the cursors. They let a sweep move past held rows, which are not deleted."""
        self._last_record_by_model: dict[int, tuple[float, int]] = {}
        self._last_reject_id = 0
        self._last_label = _BEFORE_ALL_LABELS

    def _period_of(self, model_id: int | None) -> float:
        return self._periods.of(self._model_names.get(model_id or 0))

    def _erase_unless_held(
        self,
        transaction: Transaction,
        records: list[SampledRecord],
        rejects: list[RejectedMessage],
        holds: Holds,
    ) -> None:
        """Erase those of the records and rejected messages that are due, and a page of notes."""
        due_records = [record for record in records if holds.on_record(record) is None]
        due_rejects = [
            reject.id
            for reject in rejects
            if reject.rejected_at < self._now - self._period_of(reject.model_id)
            and holds.on_reject(reject) is None
        ]
        reject_lookup.delete(transaction, due_rejects)
        due_notes = self._due_notes(transaction, holds)
        if due_records or due_rejects or due_notes:
            # The tombstone is for the event and not for its id, so the id can be used again.
            marks = [
                holds.marks.event_mark(record.model_id, record.event) for record in due_records
            ]
            expired = [
                ExpiredPeriod(record.model_id, record.time, record.time)
                for record in due_records
                if record.time < self._now - self._period_of(record.model_id)
            ]
            periods = list(suppression.widened({}, expired).values())
            facts = {"cause": "retention", "rejects": len(due_rejects), "expired": periods}
            erasure.remove_records(
                transaction, due_records, facts, entries.SYSTEM, "", marks, due_notes
            )
            self.removed.update(self._model_names[record.model_id] for record in due_records)
            self._needs_flush = True
        # A label is erased with its record, however recently the label arrived.
        labels.delete_without_record(transaction, [record.event_id for record in due_records])

    def _flush(self) -> None:
        if self._needs_flush:
            # If a reader is in the way, the next sweep tries again.
            with suppress(erasure.NotFlushed):
                erasure.flush(self._database, _FLUSH_SECONDS)
                self._needs_flush = False

    def _due_notes(self, transaction: Transaction, holds: Holds) -> list[int]:
        """Return the entries of alerts and past holds that have old notes.

        Such a note has no model or event time. So it is kept for the longest period, and any hold
        on a model or a period keeps it.
        """
        period = self._periods.longest(self._model_names.values())
        if holds.cover_more_than_ids or period == FOREVER:
            return []
        old_entries = entry_notes.entries_with_note(
            transaction, ["alert", "hold", "release"], self._now - period
        )
        return [entry.id for entry in old_entries if entry.id not in holds][:_PAGE_ROWS]

    def _old_records(self, transaction: Transaction) -> list[SampledRecord]:
        """Return the next page of explained records whose events are old."""
        records: list[SampledRecord] = []
        for model_id in self._model_names:
            cutoff = self._now - self._period_of(model_id)
            room = _PAGE_ROWS - len(records)
            if math.isfinite(cutoff) and room:
                after = self._last_record_by_model.get(model_id)
                if page := record_lookups.explained_before(
                    transaction, model_id, cutoff, after, room
                ):
                    self._last_record_by_model[model_id] = page[-1].time, page[-1].id
                    records += page
        return records

    def _long_stored_records(self, transaction: Transaction) -> list[tuple[SampledRecord, bool]]:
        """Return the next records that were stored a period ago, and whether it is their period."""
        records = []
        for period in self._periods.distinct():
            after = self._last_long_stored.get(period, 0)
            times = record_lookups.explanation_times(transaction, after, _PAGE_ROWS)
            record_ids = [number for number, time in times.items() if time < self._now - period]
            self._last_long_stored[period] = max(record_ids, default=after)
            records += [
                (record, self._period_of(record.model_id) == period)
                for record in record_lookups.by_ids(transaction, record_ids)
            ]
        return records

    def _old_rejects(self, transaction: Transaction) -> list[RejectedMessage]:
        """Return the next rejected messages that are older than the shortest period."""
        cutoff = self._now - min(self._periods.distinct())
        page = reject_lookup.page(transaction, self._last_reject_id, _PAGE_REJECTS)
        old_rejects = [reject for reject in page if reject.rejected_at < cutoff]
        if old_rejects:
            self._last_reject_id = old_rejects[-1].id
        return old_rejects

    def _erase_old_labels(self, transaction: Transaction, holds: Holds) -> bool:
        """Erase a page of the labels that have no record, and return whether there was one.

        These labels lie in a table only while the ledger is off. Each is erased at its own age.
        """
        cutoff = self._now - min(self._periods.distinct())
        old_labels = labels.unmatched_keys(transaction, cutoff, self._last_label, _PAGE_ROWS)
        for model in {label.model for label in old_labels}:
            period = self._periods.longest([model] if model else self._model_names.values())
            unheld_ids = [
                label.event_id
                for label in old_labels
                if label.model == model and holds.on_id(label.event_id, model) is None
            ]
            labels.delete_without_record(transaction, unheld_ids, self._now - period)
        if old_labels:
            self._last_label = old_labels[-1]
        return bool(old_labels)
