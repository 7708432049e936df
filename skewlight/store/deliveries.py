"""The queue of messages about alerts that a target has yet to take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction, clock_of
from skewlight.store.quoted_ids import without_erased
from skewlight.store.sql import insert_all
from skewlight.store.tables import deliveries

#: In place of a number of attempts, marks a message that was delivered and stays to be repeated.
_DELIVERED = -1


class Delivery(NamedTuple):
    id: int
    target_key: str
    alert_id: int
    message: dict[str, Any]
    failed_attempts: int
    due_at: float


def enqueue(transaction: Transaction, target_keys: Sequence[str], message: dict[str, Any]) -> None:
    """Queue a message for each target, and stop repeating the alert's earlier messages."""
    alert_id = message["id"]
    message = without_erased(transaction, message)
    transaction.execute(deliveries.delete().filter_by(alert_id=alert_id, attempts=_DELIVERED))
    row = {"alert_id": alert_id, "message": message, "attempts": 0, "due_at": 0}
    insert_all(transaction, deliveries, [row | {"target": key} for key in target_keys])


def reword_repeated(transaction: Transaction, message: dict[str, Any]) -> None:
    """Replace the message that is being repeated about an alert, and keep its schedule."""
    statement = deliveries.update().filter_by(alert_id=message["id"], attempts=_DELIVERED)
    transaction.execute(statement.values(message=message))


def next_due(transaction: Transaction, target_key: str) -> Delivery | None:
    """Return the oldest message that is due. A message waits for its alert's earlier messages."""
    earlier = deliveries.alias()
    waits_for_earlier = sa.exists().where(
        earlier.c.target == deliveries.c.target,
        earlier.c.alert_id == deliveries.c.alert_id,
        earlier.c.id < deliveries.c.id,
        earlier.c.attempts != _DELIVERED,
    )
    is_due = deliveries.c.due_at <= clock_of(transaction).now()
    query = sa.select(deliveries).filter_by(target=target_key).where(is_due, ~waits_for_earlier)
    row = transaction.execute(query.order_by(deliveries.c.id).limit(1)).first()
    if row is None:
        return None
    return Delivery(row.id, row.target, row.alert_id, row.message, max(row.attempts, 0), row.due_at)


def claim(transaction: Transaction, delivery: Delivery, seconds: float) -> bool:
    """Hide a message from other processes for a while. Return False if another came first."""
    unclaimed = deliveries.update().filter_by(id=delivery.id, due_at=delivery.due_at)
    due_at = clock_of(transaction).now() + seconds
    return bool(transaction.execute(unclaimed.values(due_at=due_at)).rowcount)


def is_superseded(transaction: Transaction, delivery: Delivery) -> bool:
    """Return whether a later message about the same alert waits for the same target."""
    later = sa.exists().where(
        deliveries.c.target == delivery.target_key,
        deliveries.c.alert_id == delivery.alert_id,
        deliveries.c.id > delivery.id,
    )
    return bool(transaction.scalar(sa.select(later)))


def remove(transaction: Transaction, delivery: Delivery) -> None:
    transaction.execute(deliveries.delete().filter_by(id=delivery.id))


def repeat_after(transaction: Transaction, delivery: Delivery, seconds: float) -> None:
    """Keep a message that was delivered, to send it again."""
    _postpone(transaction, delivery, _DELIVERED, seconds)


def retry_after(transaction: Transaction, delivery: Delivery, seconds: float) -> None:
    """Keep a message that could not be delivered, and count the attempt."""
    _postpone(transaction, delivery, delivery.failed_attempts + 1, seconds)


def _postpone(transaction: Transaction, delivery: Delivery, attempts: int, seconds: float) -> None:
    statement = deliveries.update().filter_by(id=delivery.id)
    due_at = clock_of(transaction).now() + seconds
    transaction.execute(statement.values(attempts=attempts, due_at=due_at))
