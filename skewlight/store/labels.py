"""The labels of predictions that are not in the ledger. One is "matched" once the log holds it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pyarrow as pa
import sqlalchemy as sa

from skewlight.store.database import Transaction, clock_of
from skewlight.store.ledger.columns import to_seconds
from skewlight.store.sql import among, insert
from skewlight.store.tables import labels, models, records


class LabelKey(NamedTuple):
    """The prediction that a label is for."""

    event_id: str
    item: int
    #: The model's name. It is empty if the label is for every model.
    model: str


class Match(NamedTuple):
    """A label, and a record that it belongs to."""

    #: The label as JSON.
    label: str
    record_id: int


_KEY = labels.c[LabelKey._fields]
_IS_UNMATCHED = labels.c.matched == sa.false()
_HAS_NO_RECORD = ~sa.exists().where(records.c.event_id == labels.c.event_id)
_NAMESAKES = records.alias("namesakes")
_IS_NAMESAKE = (_NAMESAKES.c.event_id == labels.c.event_id) & (_NAMESAKES.c.item == labels.c.item)
#: Of a version's records with one id, a label is for the latest that is not after the label.
_HAS_BETTER_RECORD = sa.exists().where(
    _IS_NAMESAKE,
    _NAMESAKES.c.model_id == records.c.model_id,
    _NAMESAKES.c.id != records.c.id,
    (records.c.time > labels.c.time) | _NAMESAKES.c.time.between(records.c.time, labels.c.time),
)
_IS_FOR_RECORD = (records.c.event_id == labels.c.event_id) & (records.c.item == labels.c.item)
_IS_FOR_MODEL = (labels.c.model == "") | (labels.c.model == models.c.name)
_MATCHABLE = (
    sa.select(*_KEY, labels.c.label, records.c.id)
    .join_from(labels, records, _IS_FOR_RECORD)
    .join(models, models.c.id == records.c.model_id)
    .where(_IS_FOR_MODEL, _IS_UNMATCHED, ~_HAS_BETTER_RECORD)
)


def store(transaction: Transaction, received: pa.Table) -> None:
    """Store labels as they came. A label replaces an earlier one for the same prediction."""
    if rows := _latest_labels(received, clock_of(transaction).now()):
        statement = insert(transaction, labels)
        new = statement.excluded
        # The same label is news if the id has been used again since the old label.
        has_no_later_record = sa.text(
            "NOT EXISTS (SELECT 1 FROM records WHERE records.event_id = labels.event_id "
            "AND records.item = labels.item AND records.time > labels.time "
            "AND records.time <= excluded.time)"
        )
        is_unchanged = sa.and_(labels.c.matched, labels.c.label == new.label, has_no_later_record)
        correction = statement.on_conflict_do_update(
            index_elements=labels.primary_key.columns.keys(),
            set_={name: new[name] for name in ("label", "time", "received_at")}
            | {"matched": is_unchanged},
            where=labels.c.time <= new.time,
        )
        transaction.execute(correction, rows)


def _latest_labels(received: pa.Table, now: float) -> list[dict[str, Any]]:
    """The latest label for each id, index and model, in the order in which rows are locked."""
    in_order = received.sort_by("time")
    keys = zip(*(in_order[name].to_pylist() for name in ("id", "index", "model")), strict=True)
    texts = in_order["label"].to_pylist()
    times = to_seconds(in_order["time"]).tolist()
    latest = dict(zip(keys, zip(texts, times, strict=True), strict=True))
    return [
        LabelKey(*key)._asdict()
        | {"label": text, "time": time, "received_at": now, "matched": False}
        for key, (text, time) in sorted(latest.items())
    ]


def matchable_ids(
    transaction: Transaction, limit: int, since: float | None = None, before: float | None = None
) -> list[str]:
    """Return the event ids of unmatched labels that have a record, once for each such record.

    `since` and `before` bound the time at which the labels were received.
    """
    query = _MATCHABLE.with_only_columns(labels.c.event_id).limit(limit)
    if since is not None:
        query = query.where(labels.c.received_at >= since)
    if before is not None:
        query = query.where(labels.c.received_at < before)
    return list(transaction.scalars(query))


def mark_matched(transaction: Transaction, event_ids: Sequence[str]) -> list[Match]:
    """Mark the matchable labels of these events, and return their matches, the oldest first.

    Labels that another transaction is matching at this moment are left out.
    """
    query = _MATCHABLE.where(among(transaction, records.c.event_id, event_ids))
    query = query.order_by(labels.c.time).with_for_update(of=labels, skip_locked=True)
    rows = transaction.execute(query).all()
    if rows:
        # In an UPDATE, a parameter cannot have the name of a column.
        has_key = [column == sa.bindparam(f"key_{column.name}") for column in _KEY]
        keys = [{f"key_{name}": getattr(row, name) for name in LabelKey._fields} for row in rows]
        transaction.execute(labels.update().where(*has_key).values(matched=True), keys)
    return [Match(row.label, row.id) for row in rows]


def unmatched_keys(
    transaction: Transaction, received_before: float, after: LabelKey, limit: int
) -> list[LabelKey]:
    """Return the next page of old unmatched labels, in the order of their keys."""
    query = sa.select(*_KEY).where(_IS_UNMATCHED, labels.c.received_at < received_before)
    query = query.where(sa.tuple_(*_KEY) > tuple(after)).order_by(*_KEY).limit(limit)
    return list(map(LabelKey._make, transaction.execute(query)))


def delete_unmatched(transaction: Transaction, received_before: float) -> None:
    is_old = labels.c.received_at < received_before
    transaction.execute(labels.delete().where(_IS_UNMATCHED, is_old))


def delete_with_id(transaction: Transaction, event_id: str) -> int:
    """Delete every label of an event, and return how many there were."""
    return transaction.execute(labels.delete().filter_by(event_id=event_id)).rowcount


def delete_without_record(
    transaction: Transaction, event_ids: Sequence[str], received_before: float | None = None
) -> None:
    """Delete the labels of these events, except where a record still has the event's id."""
    removal = labels.delete().where(among(transaction, labels.c.event_id, event_ids))
    if received_before is not None:
        removal = removal.where(labels.c.received_at < received_before)
    transaction.execute(removal.where(_HAS_NO_RECORD))
