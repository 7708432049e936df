"""Sending alerts from the database, so that an outage of either side loses none."""

import logging
from collections.abc import Sequence
from typing import Any

from skewlight.alerts import records, silences
from skewlight.alerts.targets import Target, Undelivered
from skewlight.alerts.tracked_alert import TrackedAlert
from skewlight.audit.export import known_models
from skewlight.audit.protection import Protection
from skewlight.metrics import definitions as metrics
from skewlight.schema import defaults
from skewlight.store import deliveries
from skewlight.store.database import Database, Transaction
from skewlight.store.deliveries import Delivery

log = logging.getLogger(__name__)

_LEASE_SECONDS = 30
_LONGEST_BACKOFF = 120


def announcement(alert: TrackedAlert) -> str | None:
    """What targets have yet to hear of this alert."""
    if not alert.is_firing:
        return alert.state if alert.announced else None
    # The first release announced only a severity, and an upgrade is no reason to page again.
    told = alert.announced_labels
    return None if told and told.items() <= alert.labels().items() else "firing"


def save_and_announce(
    transaction: Transaction,
    targets: Sequence[Target],
    alert: TrackedAlert,
    model_id: int,
    name: str,
    version: str,
) -> list[dict[str, Any]]:
    """Store an alert, and queue and return the messages that targets have yet to hear of it."""
    event = announcement(alert)
    events = [event] if event else []
    told = alert.announced_labels
    was_notice = alert.announced == "notice" and alert.severity != "notice"
    came_and_went = alert.state == "resolved" and (alert.id is None or was_notice)
    if came_and_went and not silences.is_silenced(transaction, model_id, alert):
        # It happened within one round, as in a replay.
        events = ["firing", "resolved"]
    labels = alert.labels() if "firing" in events else told
    alert.announced = alert.severity if alert.is_firing else None
    alert.announced_labels = labels if alert.is_firing else None
    records.save(transaction, model_id, alert)

    described = alert.describe(name, version) | {
        "was_notice": was_notice,
        "labels": labels,
        "earlier_labels": None if told == labels else told,
    }
    # Whoever reads a pager or a chat need not be an admin.
    if targets:
        protection = Protection.of(known_models(transaction).values(), name)
        described = protection.hide_in_alert(described)
    messages = [described | {"event": event} for event in events]
    for message in messages:
        deliveries.enqueue(transaction, [target.key for target in targets], message)
    if alert.is_firing and not messages:
        deliveries.reword_repeated(transaction, described | {"event": "firing"})
    return messages


def log_messages(messages: Sequence[dict[str, Any]]) -> None:
    """Log each message without its summary, which may quote feature values."""
    for message in messages:
        about = " of ".join(filter(None, (message["kind"], message["feature"])))
        if message["model"]:
            about += f", in {message['model']} {message['version']}"
        log.warning(
            "Alert %s (%s) is %s: %s.", message["id"], message["severity"], message["event"], about
        )


class AlertDispatcher:
    """Delivers each alert's messages to one target in order, at least once."""

    def __init__(
        self,
        database: Database,
        target: Target,
        pages_url: str = f"http://{defaults.LISTEN_ADDRESS}",
    ):
        self._pages_url = pages_url
        self._database = database
        self._target = target
        # A rate shows nothing of a series' first value, so each starts at zero.
        for outcome in "delivered", "failed":
            metrics.DELIVERIES.labels(target.kind, outcome)

    def step(self) -> bool:
        """Send the next message that is due. Return whether there was one."""
        delivery = self._claim()
        if delivery is None:
            return False
        message = delivery.message | {
            "link": f"{self._pages_url}/alerts/{delivery.alert_id}",
            "incident_key": f"skewlight-{self._database.identity()}-{delivery.alert_id}",
        }
        try:
            self._target.send(message, self._database.clock.now())
        except Undelivered as error:
            self._record_failure(delivery, error)
        else:
            self._record_success(delivery)
        return True

    def _claim(self) -> Delivery | None:
        with self._database.read() as transaction:
            delivery = deliveries.next_due(transaction, self._target.key)
        if delivery is None:
            return None
        with self._database.write() as transaction:
            return delivery if deliveries.claim(transaction, delivery, _LEASE_SECONDS) else None

    def _record_success(self, delivery: Delivery) -> None:
        metrics.DELIVERIES.labels(self._target.kind, "delivered").inc()
        interval = self._target.repeat_after
        is_firing = delivery.message["event"] == "firing"
        with self._database.write() as transaction:
            if interval and is_firing and not deliveries.is_superseded(transaction, delivery):
                deliveries.repeat_after(transaction, delivery, interval)
            else:
                deliveries.remove(transaction, delivery)

    def _record_failure(self, delivery: Delivery, error: Undelivered) -> None:
        metrics.DELIVERIES.labels(self._target.kind, "failed").inc()
        log.warning(
            "Alert %d did not reach its %s target (%s); it is kept.",
            delivery.alert_id,
            self._target.kind,
            error,
        )
        backoff = min(2**delivery.failed_attempts, _LONGEST_BACKOFF)
        with self._database.write() as transaction:
            deliveries.retry_after(transaction, delivery, backoff)
