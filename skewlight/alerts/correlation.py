"""The correlation step: keep each alert up to date with its findings, from raising to resolving.

`grouping.py` says which alert a finding belongs to. An alert is resolved when the members that
hold it open have expired. Side effects hold nothing open.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace

from skewlight.alerts import grouping
from skewlight.alerts.tracked_alert import Member, Moment, TrackedAlert, priority
from skewlight.monitors import constants
from skewlight.monitors.findings import Finding, Rank

__all__ = ["AlertCorrelator", "Moment", "TrackedAlert"]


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
        """The keys of the findings about windows that need to be measured only now and then.

        A page whose last measurement did not hold is left out. Otherwise a fault that comes and
        goes could be missed by every measurement, and its alert would flap.
        """
        return [
            key
            for alert in self.active
            for key, member in alert.members.items()
            if member.expires is not None and member.expires > block
            if not (member.paged and _has_missed_a_measurement(member, member.expires - block))
        ]

    def open_breaks(self) -> list[Finding]:
        """The findings about a feature that hold a break open, each with its alert's onset.

        A finding's own onset moves when its feature is found broken anew.
        """
        return [
            replace(member.finding, onset=alert.onset)
            for alert in self.active
            if alert.cause == "break"
            for member in alert.holders()
            if member.finding.feature is not None
        ]

    def tracks_to_clear(self, resolved: Collection[TrackedAlert]) -> set[int]:
        """The tracks of resolved alerts, side effects included, that no open alert still needs."""
        causes = {member.finding.track for alert in resolved for member in alert.holders()}
        tracks = {member.finding.track for alert in resolved for member in alert.members.values()}
        held = {member.finding.track for alert in self.active for member in alert.holders()}
        needed = (held - causes) | {finding.track for finding in self.open_breaks()}
        return {track for track in tracks - needed if track is not None}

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
        # Pages come first, so that a shift that began with one joins it.
        for finding in sorted(findings, key=_order_of_entry, reverse=True):
            self._add(finding, now)
            seen.add(finding.key)
        for alert in self.active:
            for key, member in alert.members.items():
                if member.finding.kind in standing and key not in seen:
                    member.expires = now.block
        return self._settle(now)

    def end_findings(self, tracks: Collection[int], now: Moment) -> list[TrackedAlert]:
        """End what is known of these tracks, and return the alerts that this resolves."""
        for alert in self.active:
            for member in alert.members.values():
                if member.finding.track in tracks:
                    member.expires = now.block
        return self._settle(now)

    def resolve(self, alert: TrackedAlert, now: Moment) -> None:
        alert.resolve(now.time)

    def _add(self, finding: Finding, now: Moment) -> None:
        active = self.active
        alert = grouping.alert_for(active, finding, now)
        for other in active:
            if other is not alert:
                other.members.pop(finding.key, None)
        is_grave = finding.severity == "page"
        expires = None if finding.onset is None else now.block + finding.patience
        if alert is None:
            alert = TrackedAlert(finding, "notice", now.block, now.events, now.time, finding.onset)
            self.alerts.append(alert)
        elif grouping.escalates(alert, finding):
            _escalate(alert, Member(finding, is_grave, expires), now)

        is_faded = finding.cause != alert.cause or (alert.is_grave and not finding.holds)
        if not (is_faded and alert.is_held_by(finding.key)):
            was_grave = finding.key in alert.members and alert.members[finding.key].paged
            alert.members[finding.key] = Member(finding, is_grave or was_grave, expires)
        if is_grave and self.may_page and alert.severity == "notice":
            alert.severity = "page"
            _raise_anew(alert, finding, now)
        if _takes_over(alert, finding, now):
            _set_head(alert, finding)

    def _settle(self, now: Moment) -> list[TrackedAlert]:
        """Resolve the alerts that nothing holds, and take what is over out of the others."""
        resolved = []
        for alert in self.active:
            if all(member.has_expired(now.block) for member in alert.holders()):
                self.resolve(alert, now)
                resolved.append(alert)
                continue
            # If one of these comes back, it is judged as a new finding.
            alert.members = {
                key: member
                for key, member in alert.members.items()
                if not member.has_expired(now.block)
            }
            if alert.head.key not in alert.members:
                _set_head(alert, max((member.finding for member in alert.holders()), key=priority))
        return resolved


def _has_missed_a_measurement(member: Member, blocks_left: int) -> bool:
    return member.finding.patience - blocks_left >= constants.REMEASURE_BLOCKS


def _order_of_entry(finding: Finding) -> tuple[bool, int, bool, float]:
    return finding.cause != "shift", *priority(finding)


def _escalate(alert: TrackedAlert, member: Member, now: Moment) -> None:
    """Make a notice an alert about something graver, which then gives it its words."""
    finding = member.finding
    if not grouping.began_together(alert, finding, now):
        alert.members = {}
    alert.members[finding.key] = member
    named_causes = [
        other.finding
        for other in alert.members.values()
        if other.finding.cause == finding.cause and _may_head(alert, other)
    ]
    _set_head(alert, max(named_causes, key=priority))
    _raise_anew(alert, finding, now)


def _raise_anew(alert: TrackedAlert, finding: Finding, now: Moment) -> None:
    alert.onset = finding.onset
    alert.block = now.block
    alert.events_seen = now.events
    alert.time = now.time
    # Whoever answered the notice has not seen this.
    alert.acknowledged = False
    alert.state = "open"


def _set_head(alert: TrackedAlert, finding: Finding) -> None:
    alert.head = finding
    alert.evidence = None


def _may_head(alert: TrackedAlert, member: Member) -> bool:
    """A harmless finding may head a page only if it names a cause."""
    return member.paged or member.finding.rank >= Rank.PARTIAL or not alert.is_grave


def _takes_over(alert: TrackedAlert, finding: Finding, now: Moment) -> bool:
    """Whether this finding should become the head of its alert."""
    head = alert.head
    if finding.cause != alert.cause or not _may_head(alert, alert.members[finding.key]):
        return False
    young = grouping.is_young(alert, now)
    graver = finding.severity == "page" and head.severity != "page"
    if finding.key == head.key:
        if alert.is_grave and not young and (finding.onset or 0) > alert.block:
            # The feature broke anew. The alert goes on telling of the fault that it was raised for.
            return False
        # Once an alert has settled, its finding is replaced only if that gets much worse.
        worse = graver or finding.effect > constants.MUCH_WORSE_FACTOR * head.effect
        return worse or (finding.holds and (young or finding.onset is None))
    if finding.rank != head.rank:
        is_cause = finding.severity == "page" or grouping.began_together(alert, finding, now)
        return finding.rank > head.rank and is_cause
    if finding.severity != head.severity:
        return graver
    factor = constants.TAKEOVER_FACTOR if young else constants.MUCH_WORSE_FACTOR
    return (young or head.severity != "page") and finding.effect > factor * head.effect
