"""Alerts in the database, and what people do to them."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec

from skewlight.alerts.correlation import TrackedAlert
from skewlight.audit import entries
from skewlight.schema.errors import SkewlightError
from skewlight.store import alerts
from skewlight.store.alerts import AlertRow
from skewlight.store.database import Database, Transaction

Action = Literal["acknowledge", "silence", "accept"]


def _alert(row: AlertRow) -> TrackedAlert:
    alert = msgspec.convert(row.body, TrackedAlert)
    alert.id = row.id
    return alert


def load_active(transaction: Transaction, model_id: int) -> list[TrackedAlert]:
    return [_alert(row) for row in alerts.read_unresolved(transaction, model_id)]


def save(transaction: Transaction, model_id: int, alert: TrackedAlert) -> None:
    body = msgspec.to_builtins(alert)
    if alert.id is None:
        alert.id = alerts.add(transaction, model_id, alert.severity, alert.state, body)
    else:
        alerts.update(transaction, alert.id, alert.severity, alert.state, body)


def subject(alert: TrackedAlert) -> str:
    """What a silence covers: a feature, or else a kind of alert."""
    return f"feature:{alert.head.feature}" if alert.head.feature else f"kind:{alert.head.kind}"


def apply_silences(transaction: Transaction, model: str, active: Sequence[TrackedAlert]) -> None:
    """Mark the alerts that a current silence covers, and reopen those whose silence has ended."""
    subjects = alerts.silenced_subjects(transaction, model)
    for alert in active:
        if subject(alert) in subjects:
            alert.state = "silenced"
        elif alert.state == "silenced":
            alert.state = "open"


def read_alerts(
    database: Database,
    model: str | None = None,
    resolved: bool | None = None,
    latest: int | None = None,
) -> Iterator[dict[str, Any]]:
    """Past and present, the oldest first."""
    with database.read() as transaction:
        rows = alerts.read_latest(transaction, model, resolved, latest)
    return (_alert(row).describe(row.model_name, row.model_version) for row in rows)


def read_alert(transaction: Transaction, alert_id: int) -> dict[str, Any] | None:
    """With its evidence, and what people did about it, the oldest first."""
    row = alerts.read_one(transaction, alert_id)
    if row is None:
        return None
    alert = _alert(row)
    actions = alerts.read_actions(transaction, alert_id)
    return alert.describe(row.model_name, row.model_version) | {
        "evidence": alert.evidence or None,
        "can_be_accepted": _has_a_new_normal(alert),
        "actions": list(map(entries.describe, actions)),
    }


def _has_a_new_normal(alert: TrackedAlert) -> bool:
    return alert.onset is not None and alert.head.kind != "mismatch"


def act(
    database: Database,
    alert_id: int,
    action: Action,
    actor: str,
    note: str = "",
    seconds: float = 0,
) -> None:
    """Acknowledge an alert, silence its subject for `seconds`, or accept it as normal."""
    with database.write() as transaction:
        row = alerts.read_for_change(transaction, alert_id)
        if row is None:
            raise SkewlightError(f"There is no alert {alert_id}.")
        alert = _alert(row)
        if alert.state == "resolved" and action != "silence":
            raise SkewlightError(f"Alert {alert_id} is already resolved.")
        if action == "accept":
            if not _has_a_new_normal(alert):
                raise SkewlightError(
                    f"A {alert.head.kind} alert has no new normal. Mend or silence it."
                )
            alert.accepted = True
        if action == "silence":
            alerts.silence(transaction, row.model_name, subject(alert), seconds)
        if alert.state != "resolved":
            alert.state = "silenced" if action == "silence" else "acknowledged"
        save(transaction, row.model_id, alert)
        facts = {"alert": alert_id, "action": action} | ({"seconds": seconds} if seconds else {})
        entries.append(transaction, "alert", actor, facts, note)
