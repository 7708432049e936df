"""Alerts in the database, and what people do to them."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec
import sqlalchemy as sa

from skewlight.alerts.correlation import TrackedAlert
from skewlight.audit import entries
from skewlight.schema.base import SkewlightError
from skewlight.store import tables
from skewlight.store.database import Database, upsert
from skewlight.store.tables import alerts, models, monitors, silences

Action = Literal["acknowledge", "silence", "accept"]
#: An alert that belongs to no model has an empty name and version.
_NAMED = sa.select(
    alerts,
    *(sa.func.coalesce(column, "").label(column.name) for column in models.c["name", "version"]),
).outerjoin_from(alerts, models, models.c.id == alerts.c.model_id)


def _alert(row: Any) -> TrackedAlert:
    alert = msgspec.convert(row.body, TrackedAlert)
    alert.id = row.id
    return alert


def load_active(connection: sa.Connection, model_id: int) -> list[TrackedAlert]:
    query = sa.select(alerts).filter_by(model_id=model_id).where(alerts.c.state != "resolved")
    return [_alert(row) for row in connection.execute(query.order_by(alerts.c.id))]


def save(connection: sa.Connection, model_id: int, alert: TrackedAlert) -> None:
    row = {"severity": alert.severity, "state": alert.state, "body": msgspec.to_builtins(alert)}
    if alert.id is None:
        alert.id = connection.scalar(
            alerts.insert().values(model_id=model_id, **row).returning(alerts.c.id)
        )
    else:
        connection.execute(alerts.update().filter_by(id=alert.id).values(row))


def subject(alert: TrackedAlert) -> str:
    """What a silence covers: a feature, or else a kind of alert."""
    return f"feature:{alert.head.feature}" if alert.head.feature else f"kind:{alert.head.kind}"


def apply_silences(connection: sa.Connection, model: str, active: Sequence[TrackedAlert]) -> None:
    """Mark the alerts that a current silence covers, and reopen those whose silence has ended."""
    current = sa.select(silences.c.subject).filter_by(model=model)
    subjects = set(connection.scalars(current.where(silences.c.until > time.time())))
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
    query = _NAMED.where(models.c.name == model) if model else _NAMED
    if resolved is not None:
        query = query.where((alerts.c.state == "resolved") == resolved)
    with database.read() as connection:
        rows = connection.execute(query.order_by(alerts.c.id.desc()).limit(latest)).all()
    return (_alert(row).describe(row.name, row.version) for row in reversed(rows))


def read_alert(connection: sa.Connection, alert_id: int) -> dict[str, Any] | None:
    """With its evidence, and what people did about it, the oldest first."""
    row = connection.execute(_NAMED.where(alerts.c.id == alert_id)).first()
    if row is None:
        return None
    alert, table = _alert(row), tables.entries
    own = table.c.facts.startswith(f'{{"alert":{alert_id},')
    acted = connection.execute(sa.select(table).filter_by(kind="alert").where(own).order_by("id"))
    return alert.describe(row.name, row.version) | {
        "evidence": alert.evidence or None,
        "can_be_accepted": _has_a_new_normal(alert),
        "actions": list(map(entries.describe, acted)),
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
            if not _has_a_new_normal(alert):
                raise SkewlightError(
                    f"A {alert.head.kind} alert has no new normal. Mend or silence it."
                )
            alert.accepted = True
        if action == "silence":
            name = connection.scalar(sa.select(models.c.name).filter_by(id=model_id)) or ""
            upsert(
                connection,
                silences,
                [{"model": name, "subject": subject(alert), "until": time.time() + seconds}],
            )
        if alert.state != "resolved":
            alert.state = "silenced" if action == "silence" else "acknowledged"
        save(connection, model_id, alert)
        facts = {"alert": alert_id, "action": action} | ({"seconds": seconds} if seconds else {})
        entries.append(connection, "alert", actor, facts, note)
