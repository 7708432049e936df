"""Storing prepared batches, inside the transaction that moves their streams' positions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np
import pyarrow as pa

from skewlight.consumer.admission import Admission, admit
from skewlight.consumer.batch_reading import BatchReader, Labels
from skewlight.consumer.counting import CountedEvents
from skewlight.consumer.histograms import add_to_cells
from skewlight.consumer.intake import PreparedBatch
from skewlight.consumer.storing_labels import attach_labels, store_labels
from skewlight.consumer.tally import (
    Tally,
    store_deferred,
    store_rejects,
    tally_hours,
    tally_withdrawn,
)
from skewlight.schema.arrays import Array
from skewlight.store import images, queue, rejects
from skewlight.store.database import Transaction
from skewlight.store.intake_activity import note_passed_over
from skewlight.store.ledger import context, parts
from skewlight.store.ledger.repeats import RepeatCheck, RepeatFinder
from skewlight.store.ledger.row_search import HashedRows

_CONFLICT_REASON = "The audit log already holds a different event with this id and time."


@dataclass
class _ModelEvents:
    """One model's events in all the batches of a transaction."""

    by_batch: list[CountedEvents] = field(default_factory=list)
    #: The same rows end to end. None if the ledger is off.
    check: RepeatCheck | None = None


class PendingWrite:
    """Batches that are stored together. Make it outside the transaction if possible.

    Making it searches the ledger for repeats, which may read files. Then call `store` in the
    transaction, and `committed` after it.
    """

    def __init__(self, prepared: Sequence[PreparedBatch], repeats: RepeatFinder, with_ledger: bool):
        self._prepared = prepared
        self._repeats = repeats
        self._with_ledger = with_ledger
        self._events_by_model: dict[int, _ModelEvents] = defaultdict(_ModelEvents)
        self._labels: dict[BatchReader, Labels] = {}
        for batch in prepared:
            self._labels |= batch.labels
            for counted in batch.counted:
                self._events_by_model[counted.model.id].by_batch.append(counted)
        self._rejects = [reject for batch in prepared for reject in batch.rejects]
        self._deferred = [event for batch in prepared for event in batch.deferred]
        #: Each model's id, its new rows in the ledger, and the first one's serial.
        self._appended: list[tuple[int, HashedRows, int]] = []
        #: The models that had events deferred because a file of the ledger could not be read.
        self.undecided_ids: set[int] = set()
        self._checks = []
        for model_events in self._events_by_model.values() if with_ledger else ():
            model_events.check = _check_of(model_events.by_batch)
            self._checks.append(model_events.check)
        repeats.search(self._checks)

    def store(self, transaction: Transaction, tally: Tally) -> None:
        """The caller holds the shared erasure lock, and stores the tally afterwards."""
        for batch in self._prepared:
            if batch.withdrawn:
                tally_withdrawn(rejects.withdraw(transaction, batch.withdrawn), tally)
        self._repeats.search_rest(transaction, self._checks)
        unattached = []
        for _, model_events in sorted(self._events_by_model.items()):
            unattached += self._store_model(transaction, model_events, tally)
        in_order = sorted(self._rejects, key=attrgetter("stream_id", "position"))
        store_rejects(transaction, in_order, tally)
        store_deferred(transaction, self._deferred, tally)
        separate = [labels.table for labels in self._labels.values()]
        store_labels(transaction, [*unattached, *separate], self._with_ledger)

    def committed(self) -> None:
        for model_id, rows, first_serial in self._appended:
            self._repeats.remember(model_id, rows, first_serial)

    def _store_model(
        self, transaction: Transaction, model_events: _ModelEvents, tally: Tally
    ) -> list[pa.Table]:
        """Returns the labels that came with new predictions, but must be received like others."""
        admissions = admit(transaction, model_events.by_batch, model_events.check)
        label_texts = []
        for counted, admission in zip(model_events.by_batch, admissions, strict=True):
            _store_events(transaction, counted, admission, tally)
            self._put_aside(counted, admission)
            if self._with_ledger:
                label_texts.append(self._take_labels(counted, admission))
        is_appended = np.concatenate([admission.appended for admission in admissions])
        if model_events.check is None or not is_appended.any():
            return []
        model = model_events.by_batch[0].model
        rows = model_events.check.rows[is_appended]
        first_serial = parts.append(transaction, model.id, "predictions", rows.table)
        self._appended.append((model.id, rows, first_serial))
        return attach_labels(transaction, model, rows.table, first_serial, label_texts)

    def _put_aside(self, counted: CountedEvents, admission: Admission) -> None:
        conflicting_rows = np.flatnonzero(admission.conflicting).tolist()
        self._rejects += counted.rejects(dict.fromkeys(conflicting_rows, _CONFLICT_REASON))
        if admission.undecided.any():
            places = counted.places[admission.undecided].tolist()
            self._deferred += counted.reader.deferred(places, counted.model.id)
            self.undecided_ids.add(counted.model.id)

    def _take_labels(self, counted: CountedEvents, admission: Admission) -> pa.Array:
        """The label, or null, of each row that goes to the ledger.

        These leave the labels that are still to be stored, and so do those of suppressed rows.
        """
        places = counted.places[admission.appended]
        labels = self._labels.get(counted.reader)
        if labels is None or not len(labels.places):
            return pa.nulls(len(places), pa.string())
        indexes = np.searchsorted(labels.places, places).clip(max=len(labels.places) - 1)
        texts = labels.table["label"].take(pa.array(indexes, mask=labels.places[indexes] != places))
        taken_places = counted.places[admission.appended | admission.suppressed]
        self._labels[counted.reader] = labels[~np.isin(labels.places, taken_places)]
        return texts.combine_chunks()


def _check_of(by_batch: list[CountedEvents]) -> RepeatCheck:
    model = by_batch[0].model
    rows = [counted.ledger_rows for counted in by_batch if counted.ledger_rows]
    if len(rows) > 1:
        table = context.concat(part.table for part in rows)
        rows = [HashedRows(table, np.concatenate([part.id_hashes for part in rows]))]
    return RepeatCheck(model.id, model.name, rows[0])


def _store_events(
    transaction: Transaction, counted: CountedEvents, admission: Admission, tally: Tally
) -> None:
    """Store the counts and the records of one model's events in one batch."""
    batch = counted.reader.batch
    changes = tally[counted.model.id]
    accepted = admission.counted
    new_rows = admission.recorded_rows
    if accepted.any():
        cell_of_row = np.zeros(len(counted), int)
        cell_of_row[accepted] = _add_to_cells(transaction, counted, accepted)
        if counted.images:
            contents = (content for row in new_rows for content in counted.images[row])
            images.store(transaction, contents)
        records = [counted.records[row] | {"cell": int(cell_of_row[row])} for row in new_rows]
        queue.add(transaction, records)
        changes.update(events=int(accepted.sum()), sampled=len(new_rows))
        changes.update(f"reason:{record['reason']}" for record in records)
    repeated = admission.repeated & ~accepted
    suppressed = admission.suppressed & ~accepted
    changes.update(repeated=int(repeated.sum()), suppressed=int(suppressed.sum()))
    if (repeated | suppressed | admission.undecided).any():
        note_passed_over(transaction, batch.stream)
    flagged = counted.rare & (accepted | admission.suppressed)
    tally_hours(
        changes,
        events=counted.times[accepted],
        flagged=counted.times[flagged],
        repeated=counted.times[flagged & admission.repeated],
        suppressed=counted.times[flagged & admission.suppressed],
    )


def _add_to_cells(transaction: Transaction, counted: CountedEvents, accepted: Array) -> Array:
    batch = counted.reader.batch
    # A slice spares the copies in the usual case.
    rows = slice(None) if accepted.all() else accepted
    return add_to_cells(
        transaction,
        counted.model.id,
        batch.stream,
        counted.bins[rows],
        counted.scopes[:, rows],
        counted.times[rows],
        batch.partitions,
        [values[rows] for values in counted.segments],
    )
