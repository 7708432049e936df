"""Silences that belong to one alert of one version, and accepted changes that can be undone."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    connection = op.get_bind()
    old_silences = connection.execute(sa.text("SELECT model, subject, until FROM silences")).all()
    op.drop_table("silences")
    silences = op.create_table(
        "silences",
        sa.Column("alert_id", sa.BigInteger(), autoincrement=False, primary_key=True),
        sa.Column("model_id", sa.BigInteger(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("severity", sa.Text(), nullable=False),
        sa.Column("repeats", sa.Boolean(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("placed_at", sa.Double(), nullable=False),
        sa.Column("until", sa.Double(), nullable=False),
        sa.Column("cause", sa.Text()),
    )
    acceptances = op.create_table(
        "acceptances",
        sa.Column("alert_id", sa.BigInteger(), autoincrement=False, primary_key=True),
        sa.Column("model_id", sa.BigInteger(), nullable=False),
        sa.Column("stage", sa.Text(), nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("accepted_at", sa.Double(), nullable=False),
        sa.Column("normal", sa.LargeBinary()),
        sa.Column("state_before", sa.JSON()),
    )
    query = sa.text(
        "SELECT alerts.id, alerts.model_id, coalesce(models.name, '') AS name, alerts.severity, "
        "alerts.state, alerts.body FROM alerts LEFT JOIN models ON models.id = alerts.model_id"
    )
    alerts = {row.id: row for row in connection.execute(query.columns(body=sa.JSON()))}
    op.bulk_insert(silences, _silences(connection, old_silences, alerts))
    op.bulk_insert(acceptances, _acceptances(connection, alerts))
    acknowledged_ids = _latest_answers(connection, "acknowledge")
    for alert in alerts.values():
        if alert.state == "silenced" or (alert.body.get("accepted") and alert.state != "resolved"):
            _update_answered(connection, alert, alert.id in acknowledged_ids)


def _latest_answers(connection: sa.Connection, action: str) -> dict[int, tuple[str, float]]:
    """By alert: who last gave this answer, and when."""
    query = sa.text("SELECT actor, made_at, facts FROM entries WHERE kind = 'alert' ORDER BY id")
    answers = {}
    for actor, made_at, text in connection.execute(query):
        try:
            facts = json.loads(text)
            if facts["action"] == action:
                answers[facts["alert"]] = actor, made_at
        except (ValueError, LookupError, TypeError):
            continue  # A damaged entry is for `audit verify` to report.
    return answers


def _silences(
    connection: sa.Connection, old_silences: Any, alerts: dict[int, Any]
) -> list[dict[str, Any]]:
    """An old silence goes on covering repeats, but only in the version that it was placed on."""
    answers = _latest_answers(connection, "silence")
    rows = []
    for name, subject, until in old_silences:
        candidates = [
            (*answers.get(alert.id, ("unknown", 0.0)), alert)
            for alert in alerts.values()
            if alert.name == name and _subject(alert.body["head"]) == subject
        ]
        if candidates:
            actor, placed_at, alert = max(candidates, key=lambda candidate: candidate[1])
            rows.append(
                {
                    "alert_id": alert.id,
                    "model_id": alert.model_id,
                    "subject": subject,
                    "severity": alert.severity,
                    "repeats": True,
                    "actor": actor,
                    "placed_at": placed_at,
                    "until": until,
                }
            )
    return rows


def _subject(head: dict[str, Any]) -> str:
    return f"feature:{head['feature']}" if head.get("feature") else f"kind:{head['kind']}"


def _acceptances(connection: sa.Connection, alerts: dict[int, Any]) -> list[dict[str, Any]]:
    """Only the latest reference was kept, so it stands in as the outcome of every acceptance."""
    answers = _latest_answers(connection, "accept")
    query = sa.text("SELECT model_id, normal FROM monitors WHERE normal IS NOT NULL")
    normals = {model_id: bytes(normal) for model_id, normal in connection.execute(query)}
    rows = []
    for alert in alerts.values():
        if alert.body.get("accepted"):
            actor, accepted_at = answers.get(alert.id, ("unknown", 0.0))
            is_applied = alert.state == "resolved" and alert.model_id in normals
            rows.append(
                {
                    "alert_id": alert.id,
                    "model_id": alert.model_id,
                    "stage": "applied" if is_applied else "asked",
                    "actor": actor,
                    "accepted_at": accepted_at,
                    "normal": normals[alert.model_id] if is_applied else None,
                    "state_before": {},
                }
            )
    return rows


def _update_answered(connection: sa.Connection, alert: Any, was_acknowledged: bool) -> None:
    """An acknowledgement now outlasts other answers, and an accept resolves its alert at once."""
    body = alert.body | {"acknowledged": was_acknowledged}
    if body.get("accepted"):
        query = sa.text("SELECT max(time) FROM totals WHERE model_id = :model_id")
        time = connection.scalar(query, {"model_id": alert.model_id}) or body["time"]
        body |= {"state": "resolved", "resolved_time": time}
    table = sa.table("alerts", sa.column("id"), sa.column("state"), sa.column("body", sa.JSON()))
    connection.execute(table.update().filter_by(id=alert.id).values(state=body["state"], body=body))
