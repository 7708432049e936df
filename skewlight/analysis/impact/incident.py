"""An alert with all that is needed to find the decisions that it changed."""

from dataclasses import dataclass, replace
from typing import Any

from skewlight.alerts.tracked_alert import TrackedAlert
from skewlight.analysis.impact.corrections import Corrections
from skewlight.analysis.impact.faults.base import PAST, PRESENT
from skewlight.analysis.impact.investigation import Investigation, investigate
from skewlight.analysis.impact.mixture import EVERY_ROW
from skewlight.analysis.impact.repair import DiagnosedRepair, NoRepair, Repair
from skewlight.analysis.impact.segments import Segment
from skewlight.analysis.impact.suspicion import Suspicion, suspect_columns, suspicion_of
from skewlight.analysis.impact.traffic import END, Position, Traffic
from skewlight.bundle.bundle import Bundle
from skewlight.drawing import formats
from skewlight.monitors import decision_changes, wording
from skewlight.monitors.decision_changes import DecisionChanges
from skewlight.schema.errors import SkewlightError
from skewlight.schema.times import format_time
from skewlight.store import alerts

_NAMED_FAULTS = 3


class NothingToRepair(SkewlightError):
    """The ledger cannot tell which decisions this alert changed."""


@dataclass(frozen=True)
class Incident:
    alert: TrackedAlert
    traffic: Traffic
    start: Position
    stop: Position
    repair: Repair
    #: None if the repair is not a diagnosed one.
    investigation: Investigation | None = None

    @property
    def has_ended(self) -> bool:
        is_over = self.investigation is not None and self.investigation.has_ended
        return is_over or self.alert.state == "resolved"

    @property
    def has_exact_repair(self) -> bool:
        diagnoses = self.investigation.diagnoses if self.investigation else ()
        return all(diagnosis.is_exact for diagnosis in diagnoses)

    def headline(self, changes: DecisionChanges, is_exact: bool) -> str:
        bundle = self.traffic.bundle
        total = decision_changes.total_in_words(bundle, changes, is_exact, self.has_ended)
        if isinstance(self.repair, Corrections):
            names = [bundle.schema.names[column] for column in self.repair.columns]
            return f"The table corrects {formats.listed(names)}. {total}"
        if self.investigation is None:
            return f"{self.alert.head.summary} {total}"
        return f"{self._what_happened(self.investigation)} {total}"

    def details(self, changes: DecisionChanges, is_exact: bool) -> dict[str, Any]:
        """The keys that an assessment adds to the alert's `details`."""
        details: dict[str, Any] = {
            "changed_decisions": changes.share,
            "decisions": round(changes.decisions),
            "changed": round(changes.changed),
            "count_is_exact": is_exact,
        }
        if investigation := self.investigation:
            rows = investigation.sample
            details["ended"] = format_time(self.stop.seconds) if investigation.has_ended else None
            details["diagnosis"] = [
                {"feature": rows.features[diagnosis.fault.column].name}
                | diagnosis.fault.describe(rows)
                | {"share": round(diagnosis.share, 3)}
                for diagnosis in investigation.diagnoses
            ]
        if isinstance(segment := self.traffic.segment, Segment):
            details["segment"] = {"field": segment.field, "values": list(segment.values)}
        return details

    def _what_happened(self, investigation: Investigation) -> str:
        when = f"Since {wording.moment(self.start.seconds)}"
        tense = PRESENT
        if investigation.has_ended:
            when = (
                f"From {formats.moment(self.start.seconds)} to {wording.moment(self.stop.seconds)}"
            )
            tense = PAST
        clauses = [
            f"{diagnosis.fault.in_words(investigation.sample, tense)} in "
            + (
                "every event"
                if diagnosis.share >= EVERY_ROW
                else f"{wording.percent(diagnosis.share)} of events"
            )
            for diagnosis in investigation.diagnoses[:_NAMED_FAULTS]
        ]
        if segment := self.traffic.segment:
            clauses[0] += f" where {segment.in_words()}"
        sentence = f"{when}, {'; '.join(clauses)}."
        if unnamed := len(investigation.diagnoses[_NAMED_FAULTS:]):
            sentence += f" {unnamed} other feature{'s' if unnamed > 1 else ''} broke too."
        if not investigation.diagnoses[0].is_known:
            values = self.alert.head.details.get("values")
            sentence += (
                f" More of its values {'were' if tense is PAST else 'are'} {values}." * bool(values)
            )
            sentence += " Skewlight cannot tell what went wrong."
        return sentence


def can_repair(bundle: Bundle, alert: TrackedAlert) -> bool:
    """Whether there is a repair without the user's help. The ledger holds no images."""
    has_images = any(feature.kind == "image" for feature in bundle.schema.features)
    is_mismatch = alert.head.kind == "mismatch"
    return not has_images and (is_mismatch or bool(suspect_columns(bundle, alert)))


def open_incident(
    traffic: Traffic, alert: TrackedAlert, corrected: Any = None, until: float | None = None
) -> Incident:
    """`corrected` is the user's table. Rows after the time `until` are left out."""
    bundle = traffic.bundle
    if any(feature.kind == "image" for feature in bundle.schema.features):
        raise NothingToRepair("The ledger holds no images, so it cannot score this model's rows.")
    suspicion = _suspicion(traffic, alert, until)
    if corrected is not None:
        corrections = Corrections(corrected, bundle)
        first, last = corrections.match(traffic, suspicion.since, suspicion.stop)
        return Incident(alert, traffic, first, last, corrections)
    if not can_repair(bundle, alert):
        raise NothingToRepair(
            f"Alert {alert.id} names no feature that could be repaired. If you know the right "
            "values, give them with --corrected."
        )
    if not suspicion.columns and traffic.parts(suspicion.since, suspicion.stop):
        return Incident(alert, traffic, suspicion.since, suspicion.stop, NoRepair(bundle))
    investigation = investigate(traffic, suspicion) if suspicion.columns else None
    if investigation is None:
        raise NothingToRepair(
            f"The ledger has no predictions from the time of alert {alert.id}. It was off then, "
            "or they have been deleted since."
        )
    repair = DiagnosedRepair(investigation)
    return Incident(
        alert, investigation.traffic, investigation.start, investigation.stop, repair, investigation
    )


def _suspicion(traffic: Traffic, alert: TrackedAlert, until: float | None) -> Suspicion:
    with traffic.database.read() as transaction:
        rows = alerts.read_resolved(transaction, traffic.model_id)
    others = [TrackedAlert.from_row(row) for row in rows if row.id != alert.id]
    suspicion = suspicion_of(traffic.bundle, alert, others)
    return replace(
        suspicion, stop=min(suspicion.stop, END if until is None else Position.after(until))
    )
