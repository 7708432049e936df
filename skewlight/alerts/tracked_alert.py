"""An alert as it is stored: its findings, its state, and what people and targets know of it.

An alert's *members* are its findings. Its *head* is the member that is nearest to the cause, and
gives the alert its words. Its *holders* are the members that keep it open. All other members are
side effects.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import msgspec

from skewlight.alerts.assessment import Assessment
from skewlight.monitors.findings import RARE_SCOPE, Cause, Finding, Severity
from skewlight.schema.times import format_time
from skewlight.store.alerts import AlertRow

State = Literal["open", "acknowledged", "silenced", "resolved"]


@dataclass(frozen=True)
class Moment:
    block: int
    events: int
    time: float


@dataclass
class Member:
    finding: Finding
    #: Whether this finding has ever been grave enough to page, even if its model may not page.
    paged: bool
    #: The block at which it counts as gone.
    expires: int | None

    def has_expired(self, block: int) -> bool:
        return self.expires is not None and self.expires <= block


@dataclass(frozen=True)
class QualityNote:
    """What a shift does to quality."""

    sentence: str
    #: The start of the rows that it is about, and how many predictions and labels they then had.
    since: float
    evidence: int


@dataclass
class TrackedAlert:
    """Its field names are a stored format."""

    head: Finding
    severity: Severity
    #: The block, event count and event time at which it reached its severity.
    block: int
    events_seen: int
    time: float
    onset: int | None
    members: dict[str, Member] = field(default_factory=dict)
    id: int | None = None
    state: State = "open"
    resolved_time: float | None = None
    #: Whether a person made the change the new normal.
    accepted: bool = False
    #: The severity that targets were last told of.
    announced: Severity | None = None
    #: The distributions behind `head`, kept because old counts are thinned away.
    evidence: dict[str, Any] | None = None
    #: It is kept apart from `state`, so that it outlasts a silence.
    acknowledged: bool = False
    #: The `labels` that targets were last told of.
    announced_labels: dict[str, str] | None = None
    quality_note: QualityNote | None = None
    assessment: Assessment | None = None

    def __post_init__(self) -> None:
        # The first release stored neither `acknowledged` nor `announced_labels`.
        self.acknowledged |= self.state == "acknowledged"
        if self.announced and self.announced_labels is None:
            self.announced_labels = {"severity": self.announced}

    @staticmethod
    def from_row(row: AlertRow) -> "TrackedAlert":
        alert = msgspec.convert(row.body, TrackedAlert)
        alert.id = row.id
        alert.take_up(row.assessment)
        return alert

    @property
    def subject(self) -> str:
        segments = f" in {self.head.shown_scope}" if "segment" in self.head.details else ""
        return f"{self.cause} of {self.head.key}{segments}"

    @property
    def current_assessment(self) -> Assessment | None:
        is_current = self.assessment is not None and self.assessment.subject == self.subject
        return self.assessment if is_current else None

    def take_up(self, stored_assessment: dict[str, Any] | None) -> None:
        """Use the assessment that is stored beside the alert, unless that one is void."""
        if stored_assessment and stored_assessment["subject"] == self.subject:
            self.assessment = msgspec.convert(stored_assessment, Assessment)

    def assessed_head(self) -> Finding:
        """The head, with the words and figures that the ledger's rows give it."""
        assessment = self.current_assessment
        if assessment is None or assessment.summary is None:
            return self.head
        details = self.head.details | (assessment.details or {})
        return replace(
            self.head, summary=assessment.summary, since=assessment.since, details=details
        )

    @property
    def cause(self) -> Cause:
        # In the first release, a harmless finding could head a page.
        is_old_page = self.severity == "page" and self.head.cause == "shift"
        return "break" if is_old_page else self.head.cause

    @property
    def is_grave(self) -> bool:
        """Whether it is a page, or would be one if its model were live."""
        return self.severity == "page" or any(member.paged for member in self.members.values())

    @property
    def is_firing(self) -> bool:
        return self.state in ("open", "acknowledged")

    def set_silenced(self, is_silenced: bool) -> None:
        """Give an unresolved alert its state."""
        unsilenced: State = "acknowledged" if self.acknowledged else "open"
        self.state = "silenced" if is_silenced else unsilenced

    def resolve(self, time: float) -> None:
        self.state = "resolved"
        self.resolved_time = time

    def holders(self) -> list[Member]:
        """The members that keep it open: the gravest ones that are nearest to the cause."""
        members = self.members.values()
        if self.is_grave:
            paged = [member for member in members if member.paged]
            rank = max((member.finding.rank for member in paged), default=None)
            return [member for member in paged if member.finding.rank == rank]
        return [
            member
            for member in members
            if member.finding.cause == self.cause and member.finding.rank >= self.head.rank
        ]

    def is_held_by(self, key: str) -> bool:
        return any(member.finding.key == key for member in self.holders())

    def tracks(self) -> set[int]:
        """The tracks that changed, without those that did so only among the rare predictions."""
        return {
            member.finding.track
            for key, member in self.members.items()
            if member.finding.track is not None
            and (member.finding.scope != RARE_SCOPE or member.paged or key == self.head.key)
        }

    def labels(self) -> dict[str, str]:
        """What a message about it is routed by. Targets are told again when any of it changes."""
        subject = {"feature": self.head.feature} if self.head.feature else {"kind": self.head.kind}
        return {"severity": self.severity, "cause": self.cause, **subject}

    def describe(self, model: str, version: str) -> dict[str, Any]:
        head = self.assessed_head()
        others = [member.finding for key, member in self.members.items() if key != head.key]
        others.sort(key=priority, reverse=True)
        holder_keys = {member.finding.key for member in self.holders()}
        note = self.quality_note if self.cause == "shift" else None
        return {
            "id": self.id,
            "model": model,
            "version": version,
            "kind": head.kind,
            "cause": self.cause,
            "feature": head.feature,
            "scope": head.shown_scope,
            "severity": self.severity,
            "state": self.state,
            "skew": head.skew,
            "effect": head.effect,
            "changed_decisions": head.details.get("changed_decisions"),
            "events_seen": self.events_seen,
            "since": head.since,
            "raised": format_time(self.time),
            "resolved": self.resolved_time and format_time(self.resolved_time),
            "acknowledged": self.acknowledged,
            "accepted": self.accepted,
            "summary": f"{head.summary} {note.sentence}" if note else head.summary,
            "details": head.details,
            "related": [
                {
                    "kind": finding.kind,
                    "cause": finding.cause,
                    "feature": finding.feature,
                    "scope": finding.shown_scope,
                    "effect": finding.effect,
                    "summary": finding.summary,
                    "side_effect": finding.key not in holder_keys,
                }
                for finding in others
            ],
        }


def priority(finding: Finding) -> tuple[int, bool, float]:
    """A sort key by which the finding that should head an alert comes last."""
    return finding.rank, finding.severity == "page", finding.effect
