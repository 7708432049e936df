"""The correlation step: group findings into alerts, so that one cause gives one alert.

An alert's *members* are its findings. Its *head* is the member that is nearest to the cause, and
gives the alert its words. An alert is resolved when the members that hold it open have expired.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from skewlight.monitors import constants
from skewlight.monitors.findings import RARE_SCOPE, Finding, Rank, Severity
from skewlight.schema.times import format_time

State = Literal["open", "acknowledged", "silenced", "resolved"]


@dataclass
class Member:
    finding: Finding
    #: Whether this finding has ever been a page.
    paged: bool
    #: The block at which it counts as gone.
    expires: int | None


@dataclass
class TrackedAlert:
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
    #: Asked for by a person, and carried out by the monitor.
    accepted: bool = False
    #: The severity that targets were last told of.
    announced: Severity | None = None
    #: The distributions behind `head`, kept because old counts are thinned away.
    evidence: dict[str, Any] | None = None

    def tracks(self) -> set[int]:
        """The tracks that it is about, without those that changed only as a side effect."""
        return {
            member.finding.track
            for key, member in self.members.items()
            if member.finding.track is not None
            and (member.finding.scope != RARE_SCOPE or member.paged or key == self.head.key)
        }

    def describe(self, model: str, version: str) -> dict[str, Any]:
        head = self.head
        others = [member.finding for key, member in self.members.items() if key != head.key]
        others.sort(key=_priority, reverse=True)
        return {
            "id": self.id,
            "model": model,
            "version": version,
            "kind": head.kind,
            "cause": head.cause,
            "feature": head.feature,
            "scope": head.scope,
            "severity": self.severity,
            "state": self.state,
            "skew": head.skew,
            "effect": head.effect,
            "events_seen": self.events_seen,
            "since": head.since,
            "raised": format_time(self.time),
            "resolved": self.resolved_time and format_time(self.resolved_time),
            "accepted": self.accepted,
            "summary": head.summary,
            "details": head.details,
            "related": [
                {
                    "kind": finding.kind,
                    "cause": finding.cause,
                    "feature": finding.feature,
                    "scope": finding.scope,
                    "effect": finding.effect,
                    "summary": finding.summary,
                }
                for finding in others
            ],
        }


@dataclass(frozen=True)
class Moment:
    block: int
    events: int
    time: float


def _priority(finding: Finding) -> tuple[int, bool, float]:
    return finding.rank, finding.severity == "page", finding.effect


class AlertCorrelator:
    """One model's unresolved alerts, and those resolved since the alerts were last stored."""

    def __init__(self, alerts: Iterable[TrackedAlert], may_page: bool = True):
        self.alerts = list(alerts)
        self.may_page = may_page

    @property
    def active(self) -> list[TrackedAlert]:
        return [alert for alert in self.alerts if alert.state != "resolved"]

    def open_kinds(self) -> set[str]:
        return {member.finding.kind for alert in self.active for member in alert.members.values()}

    def unexpired_keys(self, block: int) -> list[str]:
        """The keys of the findings about windows that still count at this block."""
        return [
            key
            for alert in self.active
            for key, member in alert.members.items()
            if member.expires is not None and member.expires > block
        ]

    def drop_resolved(self) -> None:
        """Call this once the resolved alerts are stored."""
        self.alerts = self.active

    def update(
        self, findings: Iterable[Finding], now: Moment, standing: Collection[str] = ()
    ) -> list[TrackedAlert]:
        """Take in findings, and return the alerts that this resolves.

        Findings of a `standing` kind are reported for as long as they hold, so one that is absent
        is over. All others are over when their patience has run out.
        """
        seen = set()
        for finding in sorted(findings, key=_priority, reverse=True):
            self._add(finding, now)
            seen.add(finding.key)
        resolved = []
        for alert in self.active:
            holders = [
                member
                for member in alert.members.values()
                if member.paged or alert.severity == "notice"
            ]
            for member in holders:
                if member.finding.kind in standing and member.finding.key not in seen:
                    member.expires = now.block
            if all(
                member.expires is not None and member.expires <= now.block for member in holders
            ):
                self.resolve(alert, now)
                resolved.append(alert)
        return resolved

    def resolve(self, alert: TrackedAlert, now: Moment) -> None:
        alert.state = "resolved"
        alert.resolved_time = now.time

    def _add(self, finding: Finding, now: Moment) -> None:
        pages = finding.severity == "page" and self.may_page
        alert = self._alert_for(finding, pages, now)
        if alert is None:
            alert = TrackedAlert(finding, "notice", now.block, now.events, now.time, finding.onset)
            self.alerts.append(alert)
        for other in self.active:
            # A notice that turns out to be part of something else moves there.
            if (
                other is not alert
                and finding.key in other.members
                and other.head.key != finding.key
            ):
                del other.members[finding.key]
        expires = None if finding.onset is None else now.block + finding.patience
        member = alert.members.setdefault(finding.key, Member(finding, False, expires))
        member.paged |= pages
        if finding.holds or (alert.severity == "notice" and not pages):
            member.finding = finding
            member.expires = expires
        if pages and alert.severity == "notice":
            alert.severity = "page"
            alert.onset = finding.onset
            alert.block = now.block
            alert.events_seen = now.events
            alert.time = now.time
            # Whoever acknowledged a notice has not seen a page.
            alert.state = "open" if alert.state == "acknowledged" else alert.state
        if self._takes_over(alert, finding, now):
            alert.head = finding
            alert.evidence = None

    def _alert_for(self, finding: Finding, pages: bool, now: Moment) -> TrackedAlert | None:
        """The alert that a finding belongs to, if there is one."""
        active = sorted(self.active, key=lambda alert: alert.severity != "page")
        owner = next((alert for alert in active if finding.key in alert.members), None)
        if finding.rank == Rank.OPERATION or (owner and owner.severity == "page"):
            return owner
        for alert in active:
            if alert.head.rank == Rank.OPERATION or (owner and alert.severity != "page"):
                continue
            # Any broken feature also shifts the output, and with it which rows are rare.
            follows = finding.rank <= Rank.CLUE
            explains = alert.severity == "page" and alert.head.rank > finding.rank
            same_feature = finding.feature is not None and finding.feature == alert.head.feature
            if (
                (follows and explains)
                or (same_feature and (explains or not pages))
                or _began_together(alert, finding, now)
            ):
                return alert
        # An old notice's side effect that becomes a page has a cause of its own.
        if (
            owner
            and pages
            and owner.head.key != finding.key
            and not _began_together(owner, finding, now)
        ):
            return None
        return owner

    def _takes_over(self, alert: TrackedAlert, finding: Finding, now: Moment) -> bool:
        """Whether this finding should become the head of its alert."""
        head = alert.head
        young = now.block - alert.block < constants.SETTLING_BLOCKS
        if finding.key == head.key:
            # Once an alert has settled, its words change only if the finding gets much worse.
            graver = finding.severity == "page" and head.severity != "page"
            worse = graver or finding.effect > constants.MUCH_WORSE_FACTOR * head.effect
            return worse or (finding.holds and (young or finding.onset is None))
        if finding.rank != head.rank:
            return finding.rank > head.rank and (
                finding.severity == "page" or _began_together(alert, finding, now)
            )
        return (young or head.severity != "page") and _priority(finding) > _priority(head)


def _began_together(alert: TrackedAlert, finding: Finding, now: Moment) -> bool:
    if alert.onset is None or finding.onset is None:
        return False
    age = now.block - min(alert.onset, finding.onset)
    by_age = max(constants.SAME_ONSET_BLOCKS, age * constants.SAME_ALERT_AGE_SHARE)
    return abs(alert.onset - finding.onset) <= max(by_age, finding.slack, alert.head.slack)
