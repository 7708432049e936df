"""Event ids that alerts quote as examples. An erasure must take them out again.

A running monitor remembers ids, and is not told of an erasure, because that would make it start
its round again. Instead, whatever it stores passes through `without_erased`.
"""

from collections.abc import Collection, Iterator
from typing import Any

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.sql import among
from skewlight.store.tables import alerts, deliveries, expired_periods, monitors, records
from skewlight.store.tombstones import Tombstones


def alerts_quoting(transaction: Transaction, event_id: str) -> set[int]:
    """Return the ids of the alerts that give this event as an example."""
    rows = transaction.execute(sa.select(alerts.c.id, alerts.c.body))
    return {alert_id for alert_id, body in rows if event_id in _examples(body)}


def without_erased(transaction: Transaction, document: dict[str, Any]) -> dict[str, Any]:
    """Return an alert's body or message without the examples that have been erased."""
    erased_ids = _erased_among(transaction, set(_examples(document)))
    return _without_examples(document, erased_ids) if erased_ids else document


def remove_erased(transaction: Transaction) -> None:
    """Take erased ids out of the alerts, and out of the messages that wait for delivery."""
    # These row locks keep every monitor from storing an alert until the erasure is committed.
    transaction.execute(sa.select(monitors.c.model_id).order_by("model_id").with_for_update())
    for column in alerts.c.body, deliveries.c.message:
        table = column.table
        documents = dict(transaction.execute(sa.select(table.c.id, column)).all())
        erased_ids = _erased_among(transaction, set(_examples(list(documents.values()))))
        for row_id, document in documents.items():
            if not erased_ids.isdisjoint(_examples(document)):
                cleaned = _without_examples(document, erased_ids)
                transaction.execute(table.update().filter_by(id=row_id).values({column: cleaned}))


def _erased_among(transaction: Transaction, event_ids: set[str]) -> set[str]:
    """Retention leaves no tombstone for an id. Once it has acted, an example needs a record."""
    if not event_ids:
        return set()
    if transaction.execute(sa.select(expired_periods).limit(1)).first() is None:
        return Tombstones.for_reading(transaction).buried_ids(event_ids)
    is_quoted = among(transaction, records.c.event_id, list(event_ids))
    return event_ids - set(transaction.scalars(sa.select(records.c.event_id).where(is_quoted)))


def _examples(document: Any) -> Iterator[str]:
    """Yield the ids in every list of "examples" of a JSON document."""
    if isinstance(document, list | tuple):
        for element in document:
            yield from _examples(element)
    elif isinstance(document, dict):
        for key, value in document.items():
            yield from value if key == "examples" else _examples(value)


def _without_examples(document: Any, event_ids: Collection[str]) -> Any:
    """Return a copy of a JSON document in which no list of "examples" has one of these ids."""
    if isinstance(document, list | tuple):
        return [_without_examples(element, event_ids) for element in document]
    if not isinstance(document, dict):
        return document
    cleaned = {}
    for key, value in document.items():
        if key == "examples":
            cleaned[key] = [example for example in value if example not in event_ids]
        else:
            cleaned[key] = _without_examples(value, event_ids)
    return cleaned
