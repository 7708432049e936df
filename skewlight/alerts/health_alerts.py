"""Alerts about Skewlight's own work: absent roles, failing models, gaps and nameless rejects.

They need no bundle and no monitor, so every running process looks for them. A problem that
affects several models gives one alert, which belongs to no model.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from skewlight.alerts import delivery, records
from skewlight.alerts.correlation import AlertCorrelator, Moment, TrackedAlert
from skewlight.alerts.targets import Target
from skewlight.monitors import operations
from skewlight.monitors.findings import Finding, Rank
from skewlight.schema.base import quoted
from skewlight.store import health
from skewlight.store.database import Database
from skewlight.store.heartbeats import NO_MODEL
from skewlight.store.tables import alerts, models, monitors

#: The kinds of alert that are kept here, and that a model's own monitor leaves alone.
KINDS = (*health.ALERT_DELAYS, "gap")


class HealthAlerts:
    def __init__(self, database: Database, targets: Sequence[Target], is_monitor: bool):
        self._database = database
        self._targets = targets
        self._is_monitor = is_monitor
        self._started_at = time.time()

    def step(self, final: bool = False) -> bool:
        """With `final` the run is about to end, so no problem is given time to pass."""
        # Nearly every look changes nothing, and then it takes no lock.
        with self._database.read() as connection:
            if not self._update(connection, final, save=False):
                return False
        with self._database.write() as connection:
            # People's actions on alerts take these locks too.
            connection.execute(
                sa.select(monitors.c.model_id).order_by("model_id").with_for_update()
            )
            messages = self._update(connection, final, save=True)
        delivery.log_messages([message for message in messages if message])
        return False

    def _update(self, connection: sa.Connection, final: bool, save: bool) -> list[dict[str, Any]]:
        """Bring the alerts up to date. Returns the messages, and an empty one for other changes."""
        columns = [column for column in models.c if column.name != "description"]
        rows = {row.id: row for row in connection.execute(sa.select(*columns).order_by("id"))}
        findings = self._findings(connection, rows, final)
        changes: list[dict[str, Any]] = []
        if self._is_monitor:
            changes += self._judge_nameless_rejects(connection, rows, findings[NO_MODEL], save)
        unresolved = sa.select(alerts.c.model_id).where(alerts.c.state != "resolved").distinct()
        for model_id in sorted({*connection.scalars(unresolved), *findings}):
            changes += self._update_model(connection, rows.get(model_id), findings[model_id], save)
        return changes

    def _findings(
        self, connection: sa.Connection, rows: dict[int, Any], final: bool
    ) -> dict[int, list[Finding]]:
        """By the model whose alert each one is."""
        findings: dict[int, list[Finding]] = defaultdict(list)
        affected: dict[str, dict[int, health.Problem]] = defaultdict(dict)
        for model_id, state in health.read_health(connection, list(rows.values())).items():
            for problem in state.problems:
                if problem.needs_attention and problem.is_shared:
                    affected[problem.kind][model_id] = problem
                elif problem.needs_attention:
                    findings[model_id].append(self._finding(problem, problem.cause, final))
        for problems in affected.values():
            first = min(problems.values(), key=lambda problem: problem.since)
            summary = first.cause
            if len(problems) > 1:
                names = dict.fromkeys(rows[model_id].name for model_id in problems)
                summary += f" This affects {quoted(names, 10)}."
            findings[_owner(list(problems))].append(self._finding(first, summary, final))
        if gap := operations.latest_gap(connection):
            finding, reader_ids = gap
            active_ids = [id for id, row in rows.items() if row.stage != "retired"]
            readers = [id for id in active_ids if id in reader_ids] or active_ids
            findings[_owner(readers)].append(finding)
        return findings

    def _finding(self, problem: health.Problem, summary: str, final: bool) -> Finding:
        """A problem that is still young does not hold: it only keeps an open alert open."""
        # Roles that start together get time to show up, however long they were away before.
        age = time.time() - max(problem.since, self._started_at)
        holds = age >= health.ALERT_DELAYS[problem.kind] or (final and not problem.is_shared)
        return Finding(problem.kind, "page", Rank.OPERATION, summary, holds=holds)

    def _judge_nameless_rejects(
        self, connection: sa.Connection, rows: dict[int, Any], findings: list[Finding], save: bool
    ) -> list[dict[str, Any]]:
        state = connection.scalar(sa.select(monitors.c.state).filter_by(model_id=NO_MODEL))
        window = msgspec.convert(state, operations.RejectWindow)
        named = sum(row.events + row.rejected + row.deferred for row in rows.values())
        finding, moved = operations.check_nameless_rejects(connection, named, window)
        if finding:
            findings.append(finding)
        if moved != window and save:
            change = monitors.update().filter_by(model_id=NO_MODEL)
            connection.execute(change.values(state=msgspec.to_builtins(moved)))
        return [{}] if moved != window else []

    def _update_model(
        self, connection: sa.Connection, model: Any, findings: list[Finding], save: bool
    ) -> list[dict[str, Any]]:
        """`model` is the model's row, or None for the alerts that belong to no model."""
        model_id, name, version = (model.id, model.name, model.version) if model else (0, "", "")
        kinds = (*KINDS, "rejected") if model is None and self._is_monitor else KINDS
        active = [
            alert for alert in records.load_active(connection, model_id) if alert.head.kind in kinds
        ]
        # Only the monitors are sure to have the targets that must hear of an alert's end.
        if not (self._is_monitor or self._targets):
            left_alone = {alert.head.kind for alert in active if alert.announced}
            active = [alert for alert in active if alert.head.kind not in left_alone]
            findings = [finding for finding in findings if finding.kind not in left_alone]
        before = {alert.id: _fingerprint(alert) for alert in active}
        open_kinds = {alert.head.kind for alert in active}
        board = AlertCorrelator(active, may_page=model is None or model.stage == "live")
        due = [finding for finding in findings if finding.holds or finding.kind in open_kinds]
        board.update(due, Moment(0, model.events if model else 0, time.time()), kinds)
        if board.alerts:
            records.apply_silences(connection, name, board.active)
        can_announce = self._is_monitor or bool(self._targets)
        changes: list[dict[str, Any]] = []
        for alert in board.alerts:
            is_news = can_announce and delivery.announcement(alert)
            if not is_news and before.get(alert.id) == _fingerprint(alert):
                continue
            changes.append({})
            if save and can_announce:
                changes += delivery.save_and_announce(
                    connection, self._targets, alert, model_id, name, version
                )
            elif save:
                records.save(connection, model_id, alert)
        return changes


def _owner(model_ids: Sequence[int]) -> int:
    return model_ids[0] if len(model_ids) == 1 else NO_MODEL


def _fingerprint(alert: TrackedAlert) -> tuple[str, str, str]:
    return alert.state, alert.severity, alert.head.summary
