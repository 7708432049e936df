"""From findings to alerts: one cause gives one alert, which neither flaps nor lingers."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from skewlight.monitors.findings import Finding, Rank, Severity
from skewlight.schema.times import format_time

State = Literal["open", "acknowledged", "silenced", "resolved"]
#: For this many blocks a feature with a greater effect may still take over an alert's heading.
_SETTLING_BLOCKS = 8
_MUCH_WORSE = 2


@dataclass
class Member:
    finding: Finding
    #: Whether this finding has been a page, and the block at which it counts as gone.
    paged: bool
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

    def describe(self, model: str, version: str) -> dict[str, Any]:
        head = self.head
        others = [member.finding for key, member in self.members.items() if key != head.key]
        others.sort(key=_priority, reverse=True)
        return {
            "id": self.id,
            "model": model,
            "version": version,
            "kind": head.kind,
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
                    "kind": f.kind,
                    "feature": f.feature,
                    "scope": f.scope,
                    "effect": f.effect,
                    "summary": f.summary,
                }
                for f in others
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
    """One model's unresolved alerts, and those resolved since the board was last stored."""

    def __init__(self, alerts: Iterable[TrackedAlert], may_page: bool = True):
        self.alerts, self.may_page = list(alerts), may_page

    @property
    def active(self) -> list[TrackedAlert]:
        return [alert for alert in self.alerts if alert.state != "resolved"]

    def update(
        self, findings: Iterable[Finding], now: Moment, standing: Collection[str] = ()
    ) -> list[TrackedAlert]:
        """Take in findings, and return the alerts that this resolves.

        Findings of a `standing` kind are reported for as long as they hold, so one that is absent
        is over. All others are over when their patience has run out.
        """
        seen = set()
        for finding in sorted(findings, key=_priority, reverse=True):
            self._take(finding, now)
            seen.add(finding.key)
        resolved = []
        for alert in self.active:
            holders = [m for m in alert.members.values() if m.paged or alert.severity == "notice"]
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
        alert.state, alert.resolved_time = "resolved", now.time

    def _take(self, finding: Finding, now: Moment) -> None:
        pages = finding.severity == "page" and self.may_page
        alert = self._home(finding, pages, now)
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
            member.finding, member.expires = finding, expires
        if pages and alert.severity == "notice":
            alert.severity, alert.onset = "page", finding.onset
            alert.block, alert.events_seen, alert.time = now.block, now.events, now.time
            # Whoever acknowledged a notice has not seen a page.
            alert.state = "open" if alert.state == "acknowledged" else alert.state
        if self._takes_over(alert, finding, now):
            alert.head, alert.evidence = finding, None

    def _home(self, finding: Finding, pages: bool, now: Moment) -> TrackedAlert | None:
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
        head, young = alert.head, now.block - alert.block < _SETTLING_BLOCKS
        if finding.key == head.key:
            # Once it is known well, it stays as told unless it gets much worse.
            graver = finding.severity == "page" != head.severity
            worse = graver or finding.effect > _MUCH_WORSE * head.effect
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
    return abs(alert.onset - finding.onset) <= max(3, age // 8, finding.slack, alert.head.slack)
