"""Give the correlator the findings of the explained sample, which may come many blocks late.

A late finding joins the alert that it would have joined on time, even if that alert has been
resolved meanwhile. It also expires by the sample's cursor, and not by that of the counts. So the
alerts do not depend on the workers' pace.
"""

from collections.abc import Sequence
from typing import NamedTuple

from skewlight.alerts import grouping
from skewlight.alerts.correlation import AlertCorrelator
from skewlight.alerts.tracked_alert import Member, Moment, TrackedAlert
from skewlight.monitors.findings import Finding


class Ending(NamedTuple):
    """An alert that is over, and the block at which it ended."""

    alert: TrackedAlert
    block: int


def take_in(
    correlator: AlertCorrelator, findings: Sequence[Finding], expiries: dict[str, int], now: Moment
) -> list[Ending]:
    """Correlate the findings of the block at `now`, and return the endings that they are part of.

    `correlator.alerts` must include the alerts that were resolved after `now`. Late members have no
    expiry of their own. `expiries` holds those by key, and is kept up to date.
    """
    if not findings and all(block > now.block for block in expiries.values()):
        return []
    alerts = [alert for alert in correlator.alerts if _concerns(alert, findings, expiries, now)]
    resolved = {
        id(alert): (_last_block(alert), alert.resolved_time or now.time)
        for alert in alerts
        if alert.state == "resolved"
    }
    held_until = dict(expiries)
    for alert in alerts:
        if id(alert) in resolved:
            alert.set_silenced(False)
        for key, member in alert.members.items():
            if member.expires is not None:
                held_until[key] = max(member.expires, held_until.get(key, 0))
            elif key in expiries and expiries[key] <= now.block:
                member.expires = now.block
    for key in [key for key, block in expiries.items() if block <= now.block]:
        del expiries[key]

    at_that_time = AlertCorrelator(alerts, correlator.may_page)
    at_that_time.update(findings, now)
    correlator.alerts += at_that_time.alerts[len(alerts) :]
    endings = []
    for alert in at_that_time.alerts:
        last_block, resolved_time = resolved.get(id(alert), (now.block, now.time))
        for member in _members_from(alert, findings):
            key = member.finding.key
            expiries[key] = max(member.expires or 0, held_until.get(key, 0))
            member.expires = None
            if alert.is_held_by(key):
                expiries[key] = max(expiries[key], last_block)
                _backdate(alert, now)
        is_held = any(member.expires is None for member in alert.holders())
        if id(alert) in resolved and (alert.accepted or not is_held):
            alert.resolve(resolved_time)
        if alert.state == "resolved":
            endings.append(Ending(alert, last_block))
        else:
            alert.resolved_time = None
    return endings


def _concerns(
    alert: TrackedAlert, findings: Sequence[Finding], expiries: dict[str, int], now: Moment
) -> bool:
    """Whether the alert was open at that block, or was about to open for the same change."""
    if alert.onset is None or (alert.state == "resolved" and _last_block(alert) <= now.block):
        return False
    has_late_member = any(
        member.expires is None and key in expiries for key, member in alert.members.items()
    )
    return (
        alert.block <= now.block
        or has_late_member
        or any(grouping.began_together(alert, finding, now) for finding in findings)
    )


def _last_block(resolved: TrackedAlert) -> int:
    return max((member.expires or 0 for member in resolved.holders()), default=0)


def _members_from(alert: TrackedAlert, findings: Sequence[Finding]) -> list[Member]:
    members = alert.members.values()
    return [member for member in members if any(member.finding is new for new in findings)]


def _backdate(alert: TrackedAlert, now: Moment) -> None:
    """On time, the finding would have raised the alert before the counts did."""
    if alert.block > now.block:
        alert.block = now.block
        alert.events_seen = now.events
        alert.time = now.time
        alert.onset = alert.head.onset
