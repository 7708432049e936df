"""Event ids that alerts quote as examples. An erasure must take them out again."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.record_lookups import SampledRecord
from skewlight.store.tables import alerts, cells, deliveries, monitors


def alerts_quoting(transaction: Transaction, event_id: str) -> set[int]:
    """Return the ids of the alerts that give this event as an example."""
    rows = transaction.execute(sa.select(alerts.c.id, alerts.c.body))
    return {alert_id for alert_id, body in rows if _without_examples(body, [event_id]) != body}


def remove(transaction: Transaction, records: Sequence[SampledRecord]) -> None:
    """Take the records' ids out of alerts and out of the messages that wait for delivery.

    A running monitor also remembers its alerts, and the ids in its latest cells. If a monitor may
    know one of the ids, every monitor's revision is raised, which makes it load its state again.
    """
    if not records:
        return
    event_ids = {record.event_id for record in records}
    # These row locks keep every monitor from storing an alert meanwhile.
    transaction.execute(sa.select(monitors.c.model_id).order_by("model_id").with_for_update())
    cell_keys = {tuple(row) for row in transaction.execute(sa.select(*cells.primary_key.columns))}
    is_remembered = any(
        (record.model_id, record.stream_id, record.cell) in cell_keys for record in records
    )
    for column in alerts.c.body, deliveries.c.message:
        table = column.table
        for row_id, document in transaction.execute(sa.select(table.c.id, column)).all():
            cleaned = _without_examples(document, event_ids)
            if cleaned != document:
                transaction.execute(table.update().filter_by(id=row_id).values({column: cleaned}))
                is_remembered = True
    if is_remembered:
        transaction.execute(monitors.update().values(revision=monitors.c.revision + 1))


def _without_examples(document: Any, event_ids: Collection[str]) -> Any:
    """Return a copy of a JSON document in which no list of "examples" has one of these ids."""
    if isinstance(document, list):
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
