"""Sending alerts from the database, so that an outage of either side loses none."""

import logging
import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from skewlight.alerts import records
from skewlight.alerts.correlation import TrackedAlert
from skewlight.alerts.targets import Target, Undelivered
from skewlight.metrics import definitions as metrics
from skewlight.store.database import Database, insert_all
from skewlight.store.tables import deliveries

log = logging.getLogger(__name__)

_LEASE_SECONDS, _LONGEST_BACKOFF = 30, 120
#: Marks a message that was delivered and stays only to be repeated.
_DELIVERED = -1


def announcement(alert: TrackedAlert) -> str | None:
    """What targets have yet to hear of this alert."""
    if alert.state in ("open", "acknowledged"):
        return "firing" if alert.announced != alert.severity else None
    return alert.state if alert.announced else None


def enqueue(connection: sa.Connection, targets: Sequence[Target], message: dict[str, Any]) -> None:
    """In the transaction that stores the alert."""
    connection.execute(deliveries.delete().filter_by(alert_id=message["id"], attempts=_DELIVERED))
    row = {"alert_id": message["id"], "message": message, "attempts": 0, "due_at": 0}
    insert_all(connection, deliveries, [row | {"target": target.key} for target in targets])


def save_and_announce(
    connection: sa.Connection,
    targets: Sequence[Target],
    alert: TrackedAlert,
    model_id: int,
    name: str,
    version: str,
) -> list[dict[str, Any]]:
    """Store an alert, and queue and return the messages that targets have yet to hear of it."""
    event = announcement(alert)
    was_notice = alert.announced == "notice" != alert.severity
    events = [event] if event else []
    if alert.state == "resolved" and (alert.id is None or was_notice):
        # It came and went within one round, as in a replay.
        events = ["firing", "resolved"]
    alert.announced = alert.severity if alert.state in ("open", "acknowledged") else None
    records.save(connection, model_id, alert)
    described = alert.describe(name, version) | {"was_notice": was_notice}
    messages = [described | {"event": event} for event in events]
    for message in messages:
        enqueue(connection, targets, message)
    return messages


def log_messages(messages: Sequence[dict[str, Any]]) -> None:
    """Without their summaries, which quote feature values."""
    for message in messages:
        about = " of ".join(filter(None, (message["kind"], message["feature"])))
        if message["model"]:
            about += f", in {message['model']} {message['version']}"
        log.warning(
            "Alert %s (%s) is %s: %s.", message["id"], message["severity"], message["event"], about
        )


class AlertDispatcher:
    """Delivers each alert's messages to one target in order, at least once."""

    def __init__(self, database: Database, target: Target):
        self._database, self._target = database, target
        # A rate shows nothing of a series' first value, so each starts at zero.
        for outcome in "delivered", "failed":
            metrics.DELIVERIES.labels(target.kind, outcome)

    def step(self) -> bool:
        row = self._claim()
        if row is None:
            return False
        change: dict[str, Any] | None = None
        try:
            self._target.send(row.message)
            metrics.DELIVERIES.labels(self._target.kind, "delivered").inc()
            if self._target.repeat_after and row.message["event"] == "firing":
                change = {"attempts": _DELIVERED, "due_at": time.time() + self._target.repeat_after}
        except Undelivered as error:
            metrics.DELIVERIES.labels(self._target.kind, "failed").inc()
            log.warning(
                "Alert %d did not reach its %s target (%s); it is kept.",
                row.alert_id,
                self._target.kind,
                error,
            )
            attempts = max(row.attempts, 0) + 1
            change = {
                "attempts": attempts,
                "due_at": time.time() + min(2 ** min(attempts - 1, 10), _LONGEST_BACKOFF),
            }
        with self._database.write() as connection:
            later = sa.select(deliveries.c.id).filter_by(target=row.target, alert_id=row.alert_id)
            superseded = connection.scalar(later.where(deliveries.c.id > row.id).limit(1))
            if change is None or (superseded and change["attempts"] == _DELIVERED):
                connection.execute(deliveries.delete().filter_by(id=row.id))
            else:
                connection.execute(deliveries.update().filter_by(id=row.id).values(change))
        return True

    def _claim(self) -> Any:
        earlier = deliveries.alias()
        blocked = sa.exists().where(
            earlier.c.target == deliveries.c.target,
            earlier.c.alert_id == deliveries.c.alert_id,
            earlier.c.id < deliveries.c.id,
            earlier.c.attempts != _DELIVERED,
        )
        due = (
            sa.select(deliveries)
            .filter_by(target=self._target.key)
            .where(deliveries.c.due_at <= time.time(), ~blocked)
        )
        with self._database.read() as connection:
            row = connection.execute(due.order_by(deliveries.c.id).limit(1)).first()
        if row is None:
            return None
        with self._database.write() as connection:
            lease = deliveries.update().filter_by(id=row.id, due_at=row.due_at)
            return (
                row
                if connection.execute(lease.values(due_at=time.time() + _LEASE_SECONDS)).rowcount
                else None
            )
