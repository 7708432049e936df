"""Alerts in the database, and what people do to them. An answer takes effect without a monitor."""

from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from skewlight.alerts import silences
from skewlight.alerts.tracked_alert import TrackedAlert
from skewlight.audit import entries
from skewlight.schema.errors import SkewlightError
from skewlight.store import acceptances, alerts, monitor_state
from skewlight.store.alerts import AlertRow
from skewlight.store.database import Database, Transaction

Action = Literal["acknowledge", "silence", "unsilence", "accept", "unaccept"]


def load_active(transaction: Transaction, model_id: int) -> list[TrackedAlert]:
    return [TrackedAlert.from_row(row) for row in alerts.read_unresolved(transaction, model_id)]


def save(transaction: Transaction, model_id: int, alert: TrackedAlert) -> None:
    body = msgspec.to_builtins(alert)
    if alert.id is None:
        alert.id = alerts.add(transaction, model_id, alert.severity, alert.state, body)
    else:
        alerts.update(transaction, alert.id, alert.severity, alert.state, body)


def _as_of_now(transaction: Transaction, row: AlertRow) -> TrackedAlert:
    """A silence may have run out since the alert was stored."""
    alert = TrackedAlert.from_row(row)
    silences.apply(transaction, row.model_id, [alert])
    return alert


def read_alerts(
    database: Database,
    model: str | None = None,
    resolved: bool | None = None,
    latest: int | None = None,
) -> Iterator[dict[str, Any]]:
    """Past and present, the oldest first."""
    with database.read() as transaction:
        rows = alerts.read_latest(transaction, model, resolved, latest)
        described = [
            _as_of_now(transaction, row).describe(row.model_name, row.model_version) for row in rows
        ]
    return iter(described)


def read_alert(transaction: Transaction, alert_id: int) -> dict[str, Any] | None:
    """With its evidence, and what people did about it, the oldest first."""
    row = alerts.read_one(transaction, alert_id)
    if row is None:
        return None
    alert = _as_of_now(transaction, row)
    actions = alerts.read_actions(transaction, alert_id)
    return alert.describe(row.model_name, row.model_version) | {
        "evidence": alert.evidence or None,
        "can_be_accepted": _has_a_new_normal(alert),
        "actions": list(map(entries.describe, actions)),
    }


def _has_a_new_normal(alert: TrackedAlert) -> bool:
    is_about_values = alert.cause in ("break", "shift") and alert.head.kind != "mismatch"
    return is_about_values and alert.onset is not None


def act(
    database: Database,
    alert_id: int,
    action: Action,
    actor: str,
    note: str = "",
    seconds: float = 0,
    repeats: bool = False,
) -> Action:
    """Answer an alert, and return what was done: to silence for no time is to unsilence.

    `seconds` and `repeats` are for a silence.
    """
    if action == "silence" and not seconds:
        action = "unsilence"
    with database.write() as transaction:
        row = alerts.read_for_change(transaction, alert_id)
        if row is None:
            raise SkewlightError(f"There is no alert {alert_id}.")
        alert = TrackedAlert.from_row(row)
        facts: dict[str, Any] = {"alert": alert_id, "action": action}
        match action:
            case "acknowledge":
                _require_unresolved(alert)
                alert.acknowledged = True
            case "silence":
                if not repeats:
                    _require_unresolved(alert, "Only its repeats can be silenced.")
                silences.place(transaction, row.model_id, alert, actor, seconds, repeats)
                facts |= {"seconds": seconds} | ({"repeats": True} if repeats else {})
            case "unsilence":
                if not silences.end(transaction, row.model_id, alert):
                    raise SkewlightError(f"Alert {alert_id} has no silence.")
            case "accept":
                _accept(transaction, row, alert, actor)
            case "unaccept":
                _unaccept(transaction, row, alert)
        silences.apply(transaction, row.model_id, [alert])
        save(transaction, row.model_id, alert)
        entries.append(transaction, "alert", actor, facts, note)
    return action


def _require_unresolved(alert: TrackedAlert, advice: str = "") -> None:
    if alert.state == "resolved":
        raise SkewlightError(f"Alert {alert.id} is already resolved. {advice}".strip())


def _accept(transaction: Transaction, row: AlertRow, alert: TrackedAlert, actor: str) -> None:
    _require_unresolved(alert)
    if not _has_a_new_normal(alert):
        raise SkewlightError(f"A {alert.head.kind} alert has no new normal. Mend or silence it.")
    acceptances.ask(transaction, row.id, row.model_id, actor)
    alert.accepted = True
    alert.resolve(monitor_state.latest_time(transaction, row.model_id) or alert.time)


def _unaccept(transaction: Transaction, row: AlertRow, alert: TrackedAlert) -> None:
    if not alert.accepted:
        raise SkewlightError(f"Alert {row.id} is not accepted.")
    alert.accepted = False
    stages = {each.alert_id: each.stage for each in acceptances.read(transaction, row.model_id)}
    if stages[row.id] == "applied":
        acceptances.withdraw(transaction, row.id)
    else:
        # No monitor has acted on it, so the alert can go on as if nothing had happened.
        acceptances.remove(transaction, row.id)
        alert.state = "open"
        alert.resolved_time = None
