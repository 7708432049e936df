"""Making an alert's assessment: its headline, and the figures behind that."""

from dataclasses import replace

from skewlight.alerts.assessment import Assessment
from skewlight.alerts.tracked_alert import TrackedAlert
from skewlight.analysis.impact.approximation import BackgroundScorer
from skewlight.analysis.impact.incident import Incident, NothingToRepair, can_repair, open_incident
from skewlight.analysis.impact.repair import CANDIDATES
from skewlight.analysis.impact.rescoring import ModelScorer, Scorer, compare
from skewlight.analysis.impact.suspicion import suspect_columns
from skewlight.analysis.impact.traffic import Traffic, thinned
from skewlight.bundle.bundle import Bundle
from skewlight.schema.times import format_time

#: The estimate without the model is rough, so more rows than this would not improve it.
_ESTIMATED_ROWS = 5_000
#: A model other than trees is asked for at most this many scores, since it may be slow.
_MOST_SCORES = 200_000
_MOST_SCORES_WITH_TEXTS = 2_000


def needs_assessment(bundle: Bundle, alert: TrackedAlert) -> bool:
    """A shift has nothing to repair: its data describe the population truly."""
    return alert.cause == "break" and can_repair(bundle, alert)


def basis_of(traffic: Traffic, alert: TrackedAlert) -> str:
    """An assessment is up to date for as long as this stays the same."""
    end = f"serial {traffic.last_serial}" if alert.resolved_time is None else alert.resolved_time
    return f"{suspect_columns(traffic.bundle, alert)} from {alert.head.since} to {end}"


def assess(
    traffic: Traffic, alert: TrackedAlert, with_model: bool, until: float | None = None
) -> Assessment:
    """Diagnose a break and count its changed decisions, on a sample if it has many rows.

    Without the model, the count is an estimate. Rows after the time `until` are left out.
    """
    bundle = traffic.bundle
    basis = basis_of(traffic, alert) if until is None else f"until {until}"
    blank = Assessment(alert.subject, basis, traffic.database.clock.now(), with_model)
    try:
        incident = open_incident(traffic, alert, until=until)
    except NothingToRepair:
        return blank
    table, count = incident.traffic.sample(incident.start, incident.stop)
    if table is None or not (with_model or incident.repair.columns):
        return blank
    scorer: Scorer
    if with_model:
        scorer = ModelScorer(bundle)
        most_rows = len(table) if bundle.explainer.model.forests else _affordable_rows(incident)
    else:
        scorer = BackgroundScorer(bundle, incident.repair.columns)
        most_rows = _ESTIMATED_ROWS
    table = thinned(table, most_rows)
    comparison = compare(bundle, table, incident.repair, scorer)
    changes = comparison.changes.scaled(count)
    is_exact = with_model and len(table) == count
    is_exact &= incident.has_exact_repair and comparison.is_certain
    return replace(
        blank,
        summary=incident.headline(changes, is_exact),
        since=format_time(incident.start.seconds),
        details=incident.details(changes, is_exact),
    )


def _affordable_rows(incident: Incident) -> int:
    scores = _MOST_SCORES_WITH_TEXTS if incident.traffic.bundle.schema.media else _MOST_SCORES
    diagnoses = incident.investigation.diagnoses if incident.investigation else ()
    loses_values = any(diagnosis.fault.loses_values for diagnosis in diagnoses)
    return scores // CANDIDATES if loses_values else scores
