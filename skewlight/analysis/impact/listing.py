"""The list of the decisions that a break changed."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from skewlight.alerts.tracked_alert import TrackedAlert
from skewlight.analysis.decision_tables import (
    decision_columns,
    identity_columns,
    log_export,
    with_context,
    without_erased,
)
from skewlight.analysis.impact.corrections import Corrections
from skewlight.analysis.impact.incident import Incident, open_incident
from skewlight.analysis.impact.rescoring import Comparison, ModelScorer, compare
from skewlight.analysis.impact.traffic import Traffic, in_order
from skewlight.monitors import decision_changes
from skewlight.schema.errors import SkewlightError
from skewlight.store import alerts, model_versions
from skewlight.store.catalog import open_bundle
from skewlight.store.database import Database
from skewlight.store.ledger.columns import feature_column, feature_values

#: Decisions with a smaller chance of having changed are counted, but not listed.
LEAST_LISTED_CHANCE = 0.01


class ChangedDecisions:
    """Yields tables with a row for each changed decision, roughly in time order.

    The `summary` covers the rows that have been yielded so far. This loads the model.
    """

    def __init__(self, incident: Incident):
        self._incident = incident
        self._bundle = incident.traffic.bundle
        self._scorer = ModelScorer(self._bundle)
        nothing = np.zeros(0, int)
        self._changes = decision_changes.tally(self._bundle.output, nothing, nothing, nothing)
        self._is_certain = incident.has_exact_repair

    def __iter__(self) -> Iterator[pa.Table]:
        incident = self._incident
        for table in incident.traffic.scan(incident.start, incident.stop):
            table = in_order(table)
            comparison = compare(self._bundle, table, incident.repair, self._scorer)
            self._changes += comparison.changes
            self._is_certain &= comparison.is_certain
            yield without_erased(incident.traffic.database, self._listed(table, comparison))

    def summary(self) -> dict[str, Any]:
        incident = self._incident
        summary: dict[str, Any] = {"summary": incident.headline(self._changes, self._is_certain)}
        if isinstance(incident.repair, Corrections):
            summary["unmatched"] = incident.repair.unmatched
        return summary | incident.details(self._changes, self._is_certain)

    def _listed(self, table: pa.Table, comparison: Comparison) -> pa.Table:
        output = self._bundle.output
        is_listed = comparison.chances >= LEAST_LISTED_CHANCE
        changed = comparison.changed[is_listed]
        repaired = comparison.repaired
        table = table.take(repaired.indexes[changed])
        columns = identity_columns(table) | decision_columns(
            table,
            output,
            "corrected",
            comparison.corrected_decisions[is_listed],
            comparison.corrected_predictions[is_listed],
        )
        columns["chance"] = comparison.chances[is_listed].round(3)
        sound = repaired.sound[changed]
        if lost := repaired.lost:
            arrived = sound.values[:, lost.columns]
            sound.values[:, lost.columns] = np.where(lost.is_lost[changed], np.nan, arrived)
        for column in self._incident.repair.columns:
            name = feature_column(self._bundle.schema.names[column])
            columns[name] = table[name]
            columns[f"corrected_{name}"] = feature_values(sound, column)
        return with_context(columns, table)


def read_alert(database: Database, alert_id: int) -> tuple[TrackedAlert, int]:
    """An alert about a model, and the id of that model's version."""
    with database.read() as transaction:
        row = alerts.read_one(transaction, alert_id) if 0 < alert_id < 2**63 else None
    if row is None:
        raise SkewlightError(f"There is no alert {alert_id}.")
    if not row.model_name:
        raise SkewlightError(f"Alert {alert_id} is about no model, so it changed no decisions.")
    return TrackedAlert.from_row(row), row.model_id


def changed_decisions(
    database: Database,
    alert_id: int,
    actor: str,
    corrected: Any = None,
    bundles: Path | None = None,
) -> ChangedDecisions:
    """Open an alert's list in this process, and log that as an export.

    `bundles` is a folder that has the alert's bundle, if that has moved.
    """
    alert, model_id = read_alert(database, alert_id)
    with database.read() as transaction:
        [version] = model_versions.read(transaction, id=model_id)
    traffic = Traffic.until_now(database, model_id, open_bundle(version, bundles))
    listing = ChangedDecisions(open_incident(traffic, alert, corrected))
    log_impact_export(database, actor, alert_id)
    return listing


def log_impact_export(database: Database, actor: str, alert_id: int) -> None:
    log_export(database, actor, "the changed decisions of alert", alert_id)
