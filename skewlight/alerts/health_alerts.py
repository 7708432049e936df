"""Alerts about Skewlight's own work: absent roles, failing models, gaps and nameless rejects.

They need no bundle and no monitor, so every running process looks for them. A problem that
affects several models gives one alert, which belongs to no model.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from skewlight.alerts import delivery, records, silences
from skewlight.alerts.correlation import AlertCorrelator, Moment, TrackedAlert
from skewlight.alerts.health_findings import read_findings
from skewlight.alerts.targets import Target
from skewlight.monitors import operations
from skewlight.monitors.findings import Finding
from skewlight.store import alerts, health, intake_losses, model_progress
from skewlight.store.database import Database, Transaction
from skewlight.store.heartbeats import NO_MODEL
from skewlight.store.intake_losses import RejectWindow
from skewlight.store.model_progress import ModelProgress
from skewlight.store.queue import unclaimed_rejects

#: The kinds of alert that are kept here, and that a model's own monitor leaves alone.
KINDS = (*health.ALERT_DELAYS, "gap")


class _ChangedAlert(NamedTuple):
    alert: TrackedAlert
    model_id: int
    model_name: str
    model_version: str


class _AlertChanges(NamedTuple):
    """What must be stored to bring the database up to date."""

    alerts: list[_ChangedAlert]
    #: None if the window has not moved.
    reject_window: RejectWindow | None


class HealthAlerts:
    def __init__(self, database: Database, targets: Sequence[Target], is_monitor: bool):
        self._database = database
        self._targets = targets
        self._is_monitor = is_monitor
        # Of the processes without targets, only a monitor is sure that nobody is to be told.
        self._can_announce = is_monitor or bool(targets)
        self._started_at = database.clock.now()

    def step(self, final: bool = False) -> bool:
        """With `final` the run is about to end, so no problem is given time to pass."""
        # Nearly always nothing has changed, and then no lock is taken.
        with self._database.read() as transaction:
            changes = self._find_changes(transaction, final)
        if not changes.alerts and changes.reject_window is None:
            return False
        with self._database.write() as transaction:
            alerts.lock_all(transaction)
            # Another process or a person may have changed the alerts before they were locked.
            messages = self._store(transaction, self._find_changes(transaction, final))
        delivery.log_messages(messages)
        return False

    def _find_changes(self, transaction: Transaction, final: bool) -> _AlertChanges:
        """Compare the stored alerts with the present problems. This writes nothing."""
        models = {model.id: model for model in model_progress.read_all(transaction)}
        findings = read_findings(transaction, models, self._started_at, final)
        moved_window = None
        if self._is_monitor:
            window = intake_losses.read_reject_window(transaction)
            named = sum(model.events + model.rejected + model.deferred for model in models.values())
            finding, next_window = operations.check_nameless_rejects(
                named, unclaimed_rejects(transaction), window, self._database.clock.now()
            )
            if finding:
                findings[NO_MODEL].append(finding)
            if next_window != window:
                moved_window = next_window

        changed_alerts = []
        for model_id in sorted({*alerts.models_with_unresolved(transaction), *findings}):
            model = models.get(model_id)
            changed_alerts += self._find_changed_alerts(transaction, model, findings[model_id])
        return _AlertChanges(changed_alerts, moved_window)

    def _find_changed_alerts(
        self, transaction: Transaction, model: ModelProgress | None, findings: list[Finding]
    ) -> list[_ChangedAlert]:
        """`model` is None for the alerts that belong to no model."""
        model_id = model.id if model else NO_MODEL
        name = model.name if model else ""
        version = model.version if model else ""
        kinds = (*KINDS, "rejected") if model is None and self._is_monitor else KINDS
        unresolved = records.load_active(transaction, model_id)
        active = [alert for alert in unresolved if alert.head.kind in kinds]
        if not self._can_announce:
            # Targets that heard of an alert must hear of its end, so leave it to another process.
            left_alone = {alert.head.kind for alert in active if alert.announced}
            active = [alert for alert in active if alert.head.kind not in left_alone]
            findings = [finding for finding in findings if finding.kind not in left_alone]

        stored = {alert.id: _fingerprint(alert) for alert in active}
        open_kinds = {alert.head.kind for alert in active}
        due = [finding for finding in findings if finding.holds or finding.kind in open_kinds]
        now = Moment(0, model.events if model else 0, self._database.clock.now())
        correlator = AlertCorrelator(active, may_page=model is None or model.stage == "live")
        correlator.update(due, now, kinds)
        silences.apply(transaction, model_id, correlator.alerts)
        return [
            _ChangedAlert(alert, model_id, name, version)
            for alert in correlator.alerts
            if stored.get(alert.id) != _fingerprint(alert)
            or (self._can_announce and delivery.announcement(alert))
        ]

    def _store(self, transaction: Transaction, changes: _AlertChanges) -> list[dict[str, Any]]:
        """Store the changes, and return the messages that this queues for the targets."""
        if changes.reject_window is not None:
            intake_losses.save_reject_window(transaction, changes.reject_window)
        messages = []
        for alert, model_id, name, version in changes.alerts:
            if self._can_announce:
                messages += delivery.save_and_announce(
                    transaction, self._targets, alert, model_id, name, version
                )
            else:
                records.save(transaction, model_id, alert)
        return messages


def _fingerprint(alert: TrackedAlert) -> tuple[str, str, str]:
    return alert.state, alert.severity, alert.head.summary
