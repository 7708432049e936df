"""Alerts about decay. They follow the labels, which may be months behind the counts.

So a model's own monitor leaves them alone, and they may be about a version that is retired.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import msgspec

from skewlight.alerts import delivery, records, silences
from skewlight.alerts.correlation import AlertCorrelator
from skewlight.alerts.targets import Target
from skewlight.alerts.tracked_alert import Moment, TrackedAlert
from skewlight.monitors.checks import concept_drift
from skewlight.monitors.decay import reports
from skewlight.monitors.findings import Finding
from skewlight.store.database import Transaction
from skewlight.store.model_versions import StoredVersion


def kinds(is_ledger_on: bool) -> tuple[str, ...]:
    """Without the ledger, a model's own monitor looks for concept drift in the sample."""
    return (reports.KIND, concept_drift.KIND) if is_ledger_on else (reports.KIND,)


def changed_alerts(
    transaction: Transaction,
    version: StoredVersion,
    findings: Sequence[Finding] | None,
    now: Moment,
    kept_kinds: Collection[str],
) -> list[TrackedAlert]:
    """The alerts that must be stored or announced. With None, the findings are as they were."""
    unresolved = records.load_active(transaction, version.id)
    active = [alert for alert in unresolved if alert.head.kind in kept_kinds]
    stored = {alert.id: msgspec.json.encode(alert) for alert in active}
    correlator = AlertCorrelator(active, may_page=version.stage != "shadow")
    if findings is not None:
        correlator.update([_with_examples(one, active) for one in findings], now, kept_kinds)
    silences.apply(transaction, version.id, correlator.alerts)
    return [
        alert
        for alert in correlator.alerts
        if stored.get(alert.id) != msgspec.json.encode(alert) or delivery.announcement(alert)
    ]


def store(
    transaction: Transaction,
    version: StoredVersion,
    alerts: Sequence[TrackedAlert],
    targets: Sequence[Target],
) -> list[dict[str, Any]]:
    """Return the messages that this queues for the targets."""
    return [
        message
        for alert in alerts
        for message in delivery.save_and_announce(
            transaction, targets, alert, version.id, version.name, version.version
        )
    ]


def _with_examples(finding: Finding, active: Sequence[TrackedAlert]) -> Finding:
    """A finding that was stored has lost its examples. Its alert still has them."""
    for alert in active:
        head = alert.head
        if (head.key, head.since) == (finding.key, finding.since) and "examples" in head.details:
            examples = {"examples": head.details["examples"]}
            return replace(finding, details=examples | finding.details)
    return finding
