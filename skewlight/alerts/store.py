"""Alerts in the database, and what people do to them."""

import time
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from skewlight.alerts.lifecycle import Alert
from skewlight.audit.database import Database, upsert
from skewlight.audit.tables import alert_actions, alerts, models, monitors, silences
from skewlight.schema.base import SkewlightError

Action = Literal["acknowledge", "silence", "accept"]


def _alert(row: Any) -> Alert:
    alert = msgspec.convert(row.body, Alert)
    alert.id = row.id
    return alert


def load_active(connection: sa.Connection, model_id: int) -> list[Alert]:
    query = sa.select(alerts).filter_by(model_id=model_id).where(alerts.c.state != "resolved")
    return [_alert(row) for row in connection.execute(query.order_by(alerts.c.id))]


def save(connection: sa.Connection, model_id: int, alert: Alert) -> None:
    row = {"severity": alert.severity, "state": alert.state, "body": msgspec.to_builtins(alert)}
    if alert.id is None:
        alert.id = connection.scalar(
            alerts.insert().values(model_id=model_id, **row).returning(alerts.c.id)
        )
    else:
        connection.execute(alerts.update().filter_by(id=alert.id).values(row))


def subject(alert: Alert) -> str:
    """What a silence covers: a feature, or else a kind of alert."""
    return f"feature:{alert.head.feature}" if alert.head.feature else f"kind:{alert.head.kind}"


def silenced_subjects(connection: sa.Connection, model: str) -> set[str]:
    current = (
        sa.select(silences.c.subject).filter_by(model=model).where(silences.c.until > time.time())
    )
    return set(connection.scalars(current))


def read_alerts(database: Database, model: str | None = None) -> Iterator[dict[str, Any]]:
    """Past and present, the oldest first."""
    query = sa.select(alerts, models.c.name, models.c.version).join_from(
        alerts, models, models.c.id == alerts.c.model_id
    )
    with database.read() as connection:
        rows = connection.execute(
            (query.where(models.c.name == model) if model else query).order_by(alerts.c.id)
        ).all()
    return (_alert(row).describe(row.name, row.version) for row in rows)


def act(
    database: Database,
    alert_id: int,
    action: Action,
    actor: str,
    note: str = "",
    seconds: float = 0,
) -> None:
    """Acknowledge an alert, silence its subject for `seconds`, or accept it as normal."""
    with database.write() as connection:
        model_id = connection.scalar(sa.select(alerts.c.model_id).filter_by(id=alert_id))
        if model_id is None:
            raise SkewlightError(f"There is no alert {alert_id}.")
        # This locks out the monitor, and makes it read the alert again.
        connection.execute(
            monitors.update().filter_by(model_id=model_id).values(revision=monitors.c.revision + 1)
        )
        alert = _alert(connection.execute(sa.select(alerts).filter_by(id=alert_id)).one())
        if alert.state == "resolved" and action != "silence":
            raise SkewlightError(f"Alert {alert_id} is already resolved.")
        if action == "accept":
            if alert.onset is None or alert.head.kind == "mismatch":
                raise SkewlightError(
                    f"A {alert.head.kind} alert has no new normal. Mend or silence it."
                )
            alert.accepted = True
        if action == "silence":
            name = connection.scalar(sa.select(models.c.name).filter_by(id=model_id))
            upsert(
                connection,
                silences,
                [{"model": name, "subject": subject(alert), "until": time.time() + seconds}],
            )
        if alert.state != "resolved":
            alert.state = "silenced" if action == "silence" else "acknowledged"
        save(connection, model_id, alert)
        row = {
            "alert_id": alert_id,
            "action": action,
            "actor": actor,
            "note": note,
            "acted_at": time.time(),
        }
        connection.execute(alert_actions.insert(), row)
