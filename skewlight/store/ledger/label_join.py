"""Joining labels with their predictions, in whichever order the two arrive.

A received label is matched, set aside, or left waiting. New predictions then wake the labels that
have their ids: those that wait, and those that have gone to another prediction with the same id.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.schema.arrays import Array
from skewlight.store import labels as table_of_labels
from skewlight.store import model_versions
from skewlight.store.database import (
    Database,
    Transaction,
    WriteConflict,
    lock,
    save_setting,
    setting,
)
from skewlight.store.ledger import current_labels, label_matching, labels, parts
from skewlight.store.ledger.columns import to_seconds
from skewlight.store.ledger.earlier_records import labels_for_earlier_records
from skewlight.store.ledger.label_candidates import (
    IDENTITY,
    Outcome,
    find_predictions,
    inner_join,
    number_keys,
)
from skewlight.store.ledger.label_rejects import set_aside
from skewlight.store.ledger.parts import NO_MODEL, Part
from skewlight.store.ledger.reading import Ledger
from skewlight.store.tombstones import Tombstones

#: One pass over the predictions serves about this many labels.
_PAGE_LABELS = 1_000_000
#: Batches of waiting labels are merged once a page has this many.
_MOST_WAITING_BATCHES = 20
_PROGRESS = "label join"


class _Progress(msgspec.Struct):
    #: By version, the serial up to which its predictions have woken labels.
    woken_through: dict[int, int] = {}
    #: How many transactions have stored labels. It tells a process that another one has.
    revision: int = 0


class LabelJoin:
    """Any number may run at once. If two join the same labels, one of them wins."""

    def __init__(self, database: Database):
        self._database = database
        self._ledger = Ledger(database)
        self._progress = _Progress()
        #: By version, the last prediction that was there when this step began.
        self._heads: dict[int, int] = {}

    def step(self) -> bool:
        """Wake labels, join one page of received ones, and return whether more may be there."""
        with self._database.read() as transaction:
            self._progress = _read_progress(transaction)
            self._heads = parts.heads(transaction, "predictions")
            received = _in_order(parts.overlapping(transaction, None, "received"))
        try:
            # Woken labels are older than received ones, so they go first and can be corrected.
            self._wake()
            page = next(_pages(received), [])
            if page:
                self._join(self._read_all(page), page)
        except WriteConflict:
            return True
        return len(page) < len(received)

    def _wake(self) -> None:
        if self._progress.woken_through == self._heads:
            return
        with self._database.read() as transaction:
            waiting = _in_order(parts.overlapping(transaction, None, "waiting"))
            moved_from = self._earliest_label_to_move(transaction)
            movable = parts.movable(transaction, moved_from)
        for page in _pages(movable):
            self._move(page, moved_from)
        for page in _pages(waiting):
            table = self._read_all(page)
            is_woken = self._has_new_prediction(table)
            if is_woken.any() or len(page) > _MOST_WAITING_BATCHES:
                self._join(table.filter(is_woken), page, table.filter(~is_woken))
        with self._database.write() as transaction:
            parts.lock_head(transaction, NO_MODEL, "waiting")
            if _read_progress(transaction).revision == self._progress.revision:
                _save_progress(transaction, _Progress(self._heads, self._progress.revision))

    def _earliest_label_to_move(self, transaction: Transaction) -> float:
        """A label that is dated well before all new predictions cannot be for any of them."""
        earliest = min(
            (
                part.earliest
                for model_id in self._heads
                for part in self._new_parts(transaction, model_id)
            ),
            default=np.inf,
        )
        names = [row.name for row in model_versions.read(transaction) if row.stage != "retired"]
        if len(set(names)) < len(names):
            return earliest - label_matching.SIDE_BY_SIDE_SECONDS
        return earliest - label_matching.SAME_REQUEST_SECONDS

    def _new_parts(self, transaction: Transaction, model_id: int) -> list[Part]:
        after_serial = self._progress.woken_through.get(model_id, 0)
        return parts.overlapping(transaction, [model_id], "predictions", after_serial=after_serial)

    def _has_new_prediction(self, label_table: pa.Table) -> Array:
        """Whether a prediction with each label's id has come since labels were last woken."""
        keys, key_of_row = number_keys(label_table)
        new_predictions = (
            table
            for model_id, head in self._heads.items()
            if (after_serial := self._progress.woken_through.get(model_id, 0)) < head
            for table in self._ledger.scan(model_id, IDENTITY, after_serial=after_serial)
        )
        is_new = np.zeros(len(keys), bool)
        for joined in inner_join(new_predictions, keys):
            is_new[joined["key"].to_numpy()] = True
        return is_new[key_of_row]

    def _join(
        self, received: pa.Table, sources: Sequence[Part], unwoken: pa.Table | None = None
    ) -> None:
        """Match labels, and store the result in place of the parts that they came from."""
        outcome = find_predictions(self._database, received)
        matched_by_version = self._as_matched(received, outcome)
        is_stored = np.zeros(len(received), bool)
        unfit_for = np.zeros(len(received), int)
        for model_id, matched in matched_by_version.items():
            is_fit = matched["label"].is_valid().to_numpy()
            label_rows = outcome.pairs_by_version[model_id].label_rows
            is_stored[label_rows[is_fit]] = True
            unfit_for[label_rows[~is_fit]] = model_id
        # A label for any model need only fit one of the models that have its id.
        unfit_for[is_stored] = 0
        ambiguous_for = np.where(is_stored, 0, outcome.ambiguous_for)
        must_wait = ~is_stored & (unfit_for == 0) & (ambiguous_for == 0)
        waiting = received.filter(must_wait)
        for_earlier_records = labels_for_earlier_records(self._database, waiting)
        if unwoken is not None:
            waiting = pa.concat_tables([unwoken, waiting])
        with self._storing() as transaction:
            parts.remove(transaction, sorted(part.id for part in sources))
            _append_waiting(transaction, waiting)
            table_of_labels.store(transaction, for_earlier_records)
            for model_id, matched in sorted(matched_by_version.items()):
                _append_labels(transaction, model_id, matched.filter(matched["label"].is_valid()))
            set_aside(transaction, received, ambiguous_for, unfit_for)

    def _move(self, page: Sequence[Part], moved_from: float) -> None:
        """Match again those labels of a page whose ids have new predictions."""
        columns = ["id", "index", "label_time", "movable"]
        table = pa.concat_tables(self._ledger.read(part, columns) for part in page)
        table = _that_may_move(table, moved_from)
        woken_ids = pc.unique(table["id"].filter(self._has_new_prediction(table)))
        if not len(woken_ids):
            return
        before = self._movable_labels(woken_ids, moved_from)
        if not before:
            return
        received = pa.concat_tables(map(labels.as_received, before.values()))
        received = received.group_by(received.column_names, use_threads=False).aggregate([])
        outcome = find_predictions(self._database, received)
        after = self._as_matched(received, outcome)
        must_wait = received["timed"].to_numpy().copy()
        for pairs in outcome.pairs_by_version.values():
            must_wait[pairs.label_rows] = False
        changes = {
            model_id: _changes(before.get(model_id), after.get(model_id))
            for model_id in sorted(before.keys() | after.keys())
        }
        changed_ids = {id for table in changes.values() for id in table["id"].to_pylist()}
        if changed_ids:
            with self._storing() as transaction:
                if Tombstones.guarding(transaction).buried_ids(changed_ids):
                    raise WriteConflict
                _append_waiting(transaction, received.filter(must_wait))
                for model_id, table in changes.items():
                    _append_labels(transaction, model_id, table)

    def _movable_labels(self, ids: pa.Array, moved_from: float) -> dict[int, pa.Table]:
        """By version, the standing labels with these ids that may move."""
        tables_by_version: dict[int, list[pa.Table]] = {}
        for model_id, table in self._ledger.with_ids(ids, "labels"):
            tables_by_version.setdefault(model_id, []).append(table)
        movable = {}
        for model_id, tables in tables_by_version.items():
            table = current_labels.standing(pa.concat_tables(tables)).drop_columns("serial")
            table = _that_may_move(table, moved_from)
            if len(table):
                movable[model_id] = table
        return movable

    def _as_matched(self, received: pa.Table, outcome: Outcome) -> dict[int, pa.Table]:
        with self._database.read() as transaction:
            outputs = {
                model_id: model_versions.output_of(transaction, model_id)
                for model_id in outcome.pairs_by_version
            }
        return {
            model_id: labels.as_matched(
                received.take(pairs.label_rows),
                pairs.serials,
                pairs.times,
                outputs[model_id],
                movable=True,
            )
            for model_id, pairs in outcome.pairs_by_version.items()
        }

    def _read_all(self, page: Sequence[Part]) -> pa.Table:
        return pa.concat_tables(self._ledger.read(part, labels.RECEIVED.names) for part in page)

    @contextmanager
    def _storing(self) -> Iterator[Transaction]:
        """A transaction that stores labels, which have not met the predictions after `_heads`."""
        with self._database.write() as transaction:
            lock(transaction, "erasure", shared=True)
            parts.lock_head(transaction, NO_MODEL, "waiting")
            stored = _read_progress(transaction)
            woken_through = {
                model_id: min(serial, self._heads.get(model_id, 0))
                for model_id, serial in stored.woken_through.items()
            }
            _save_progress(transaction, _Progress(woken_through, stored.revision + 1))
            yield transaction
        self._progress.revision += 1


def _that_may_move(matched: pa.Table, moved_from: float) -> pa.Table:
    """The labels that may go to another prediction, and whose own time is not too early for it."""
    is_recent = to_seconds(matched["label_time"]) >= moved_from
    return matched.filter(matched["movable"].to_numpy() & is_recent)


def _changes(before: pa.Table | None, after: pa.Table | None) -> pa.Table:
    """The rows that turn one version's matches `before` into those `after`.

    A label without a time of its own stays where it went: it was unambiguous when it came.
    """
    template = before if before is not None else after
    assert template is not None
    before = template[:0] if before is None else before
    after = template[:0] if after is None else after.filter(after["label"].is_valid())
    identity = ["prediction_serial", "label_time"]
    added = after.join(before.select(identity), identity, join_type="left anti")
    withdrawn = before.join(after.select(identity), identity, join_type="left anti")
    withdrawn = withdrawn.filter(withdrawn["timed"])
    no_labels = pa.nulls(len(withdrawn), withdrawn["label"].type)
    withdrawn = withdrawn.set_column(withdrawn.column_names.index("label"), "label", no_labels)
    return pa.concat_tables([added, withdrawn])


def _append_waiting(transaction: Transaction, waiting: pa.Table) -> None:
    if len(waiting):
        parts.append(transaction, NO_MODEL, "waiting", waiting)


def _append_labels(transaction: Transaction, model_id: int, matched: pa.Table) -> None:
    """The rows go in the order of their predictions, which compresses best. The sort is stable."""
    if len(matched):
        parts.append(transaction, model_id, "labels", matched.sort_by("prediction_serial"))


def _in_order(listed: list[Part]) -> list[Part]:
    return sorted(listed, key=lambda part: part.first_serial)


def _pages(listed: Sequence[Part]) -> Iterator[list[Part]]:
    page: list[Part] = []
    page_rows = 0
    for part in listed:
        page.append(part)
        page_rows += part.rows
        if page_rows >= _PAGE_LABELS:
            yield page
            page = []
            page_rows = 0
    if page:
        yield page


def _read_progress(transaction: Transaction) -> _Progress:
    return msgspec.json.decode(setting(transaction, _PROGRESS) or "{}", type=_Progress)


def _save_progress(transaction: Transaction, progress: _Progress) -> None:
    save_setting(transaction, _PROGRESS, msgspec.json.encode(progress).decode())
