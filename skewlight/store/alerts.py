"""The table of alerts."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from skewlight.store.database import Transaction
from skewlight.store.entries import ENTRIES, EntryRow, fetch_entries
from skewlight.store.quoted_ids import without_erased
from skewlight.store.tables import alerts, assessments, entries, models, monitors


class AlertRow(NamedTuple):
    id: int
    model_id: int
    #: The name and the version are empty for an alert that belongs to no model.
    model_name: str
    model_version: str
    body: dict[str, Any]
    assessment: dict[str, Any] | None


_ALERT_ROWS = sa.select(
    alerts.c.id,
    alerts.c.model_id,
    sa.func.coalesce(models.c.name, ""),
    sa.func.coalesce(models.c.version, ""),
    alerts.c.body,
    assessments.c.body,
).select_from(
    alerts.outerjoin(models, models.c.id == alerts.c.model_id).outerjoin(
        assessments, assessments.c.alert_id == alerts.c.id
    )
)
_IS_UNRESOLVED = alerts.c.state != "resolved"


def read_one(transaction: Transaction, alert_id: int) -> AlertRow | None:
    row = transaction.execute(_ALERT_ROWS.where(alerts.c.id == alert_id)).first()
    return None if row is None else AlertRow(*row)


def read_unresolved(transaction: Transaction, model_id: int) -> list[AlertRow]:
    """Return one model's unresolved alerts, the oldest first."""
    query = _ALERT_ROWS.where(alerts.c.model_id == model_id, _IS_UNRESOLVED)
    return [AlertRow(*row) for row in transaction.execute(query.order_by(alerts.c.id))]


def read_last_resolved(transaction: Transaction, model_id: int, limit: int = 100) -> list[AlertRow]:
    """Return one model's latest resolved alerts, the oldest first."""
    query = _ALERT_ROWS.where(alerts.c.model_id == model_id, ~_IS_UNRESOLVED)
    rows = transaction.execute(query.order_by(alerts.c.id.desc()).limit(limit)).all()
    return [AlertRow(*row) for row in reversed(rows)]


def read_resolved(transaction: Transaction, model_id: int, limit: int = 200) -> list[AlertRow]:
    """Return one model's resolved alerts, the latest first."""
    query = _ALERT_ROWS.where(alerts.c.model_id == model_id, ~_IS_UNRESOLVED)
    query = query.order_by(alerts.c.id.desc()).limit(limit)
    return [AlertRow(*row) for row in transaction.execute(query)]


def read_without_final_assessment(transaction: Transaction) -> list[AlertRow]:
    """Return the alerts of models whose assessment may yet change, the oldest first."""
    may_change = _IS_UNRESOLVED | assessments.c.is_final.is_not(True)
    query = _ALERT_ROWS.where(may_change, models.c.id.is_not(None)).order_by(alerts.c.id)
    return [AlertRow(*row) for row in transaction.execute(query)]


def read_latest(
    transaction: Transaction, model_name: str | None, resolved: bool | None, limit: int | None
) -> list[AlertRow]:
    """Return the latest alerts, the oldest first. An argument that is None leaves none out."""
    query = _ALERT_ROWS.order_by(alerts.c.id.desc()).limit(limit)
    if model_name:
        query = query.where(models.c.name == model_name)
    if resolved is not None:
        query = query.where(~_IS_UNRESOLVED if resolved else _IS_UNRESOLVED)
    return [AlertRow(*row) for row in reversed(transaction.execute(query).all())]


def models_with_unresolved(transaction: Transaction) -> set[int]:
    return set(transaction.scalars(sa.select(alerts.c.model_id).where(_IS_UNRESOLVED).distinct()))


def read_actions(transaction: Transaction, alert_id: int) -> list[EntryRow]:
    """Return the log's entries for what people did about an alert, the oldest first."""
    is_about_alert = entries.c.facts.startswith(f'{{"alert":{alert_id},')
    query = ENTRIES.filter_by(kind="alert").where(is_about_alert)
    return fetch_entries(transaction, query.order_by("id"))


def add(
    transaction: Transaction, model_id: int, severity: str, state: str, body: dict[str, Any]
) -> int:
    """Store a new alert and return its id."""
    body = without_erased(transaction, body)
    statement = alerts.insert().values(model_id=model_id, severity=severity, state=state, body=body)
    return transaction.execute(statement.returning(alerts.c.id)).scalar_one()


def update(
    transaction: Transaction, alert_id: int, severity: str, state: str, body: dict[str, Any]
) -> None:
    body = without_erased(transaction, body)
    statement = alerts.update().filter_by(id=alert_id)
    transaction.execute(statement.values(severity=severity, state=state, body=body))


def read_for_change(transaction: Transaction, alert_id: int) -> AlertRow | None:
    """Read an alert that a person is about to change, and keep the monitors from changing it.

    Raising the monitor's revision locks its row until the transaction ends. It also makes a
    monitor that is in the middle of a round read the alert again.
    """
    model_id = transaction.scalar(sa.select(alerts.c.model_id).filter_by(id=alert_id))
    if model_id is None:
        return None
    monitor = monitors.update().filter_by(model_id=model_id)
    transaction.execute(monitor.values(revision=monitors.c.revision + 1))
    return read_one(transaction, alert_id)


def lock_all(transaction: Transaction) -> None:
    """Keep people and other processes from changing any alert until the transaction ends."""
    transaction.execute(sa.select(monitors.c.model_id).order_by("model_id").with_for_update())


def lock_model(transaction: Transaction, model_id: int) -> None:
    """Like `lock_all`, for the alerts of one version."""
    query = sa.select(monitors.c.model_id).filter_by(model_id=model_id)
    transaction.execute(query.with_for_update())
