"""Which alert a finding belongs to. One cause gives one alert, and a second cause gives another."""

from collections.abc import Sequence

from skewlight.alerts.tracked_alert import Moment, TrackedAlert
from skewlight.monitors import constants
from skewlight.monitors.findings import Finding, Rank


def alert_for(active: Sequence[TrackedAlert], finding: Finding, now: Moment) -> TrackedAlert | None:
    """Return the alert that a finding belongs to, or None if it needs one of its own."""
    owner = next((alert for alert in active if finding.key in alert.members), None)
    if finding.cause in ("operation", "decay"):
        return owner
    # A page comes first, and among pages the one that began nearest to the finding.
    others = sorted(
        (alert for alert in active if alert.cause in ("break", "shift")),
        key=lambda alert: (not alert.is_grave, _onset_gap(alert, finding)),
    )
    if owner and owner.is_held_by(finding.key) and not escalates(owner, finding):
        # What was seen first may turn out to be part of a page that was raised later.
        causes = (alert for alert in others if _takes_in(alert, owner, finding, now))
        return next(causes, owner)
    explaining = (alert for alert in others if _explains(alert, finding, now))
    growing = (alert for alert in others if _grows_into(alert, finding, now))
    return next(explaining, None) or next(growing, None) or _kept_by(owner, finding)


def escalates(alert: TrackedAlert, finding: Finding) -> bool:
    """Whether the finding is of a graver sort than anything that the alert has reported."""
    if finding.severity == "page" and not alert.is_grave:
        return True
    return alert.cause == "shift" and finding.cause != "shift"


def began_together(alert: TrackedAlert, finding: Finding, now: Moment, rough: bool = True) -> bool:
    """With `rough`, the doubt about the change points of long windows is allowed for."""
    if alert.onset is None or finding.onset is None:
        return False
    age = now.block - min(alert.onset, finding.onset)
    by_age = max(constants.SAME_ONSET_BLOCKS, age * constants.SAME_ALERT_AGE_SHARE)
    slack = max(finding.slack, alert.head.slack) if rough else 0
    return _onset_gap(alert, finding) <= max(by_age, slack)


def is_young(alert: TrackedAlert, now: Moment) -> bool:
    return now.block - alert.block < constants.SETTLING_BLOCKS


def _onset_gap(alert: TrackedAlert, finding: Finding) -> int:
    return abs((alert.onset or 0) - (finding.onset or 0))


def _takes_in(alert: TrackedAlert, owner: TrackedAlert, finding: Finding, now: Moment) -> bool:
    """Whether a page has the cause of a finding that holds another alert open."""
    is_nearer = alert.head.rank > finding.rank or not owner.is_grave
    return (
        alert is not owner
        and alert.is_grave
        and is_nearer
        and began_together(alert, finding, now, rough=owner.cause != "shift")
        and _explains(alert, finding, now)
    )


def _explains(alert: TrackedAlert, finding: Finding, now: Moment) -> bool:
    """Whether the finding adds nothing that those who know of the alert must be told."""
    if escalates(alert, finding):
        return False
    together = began_together(alert, finding, now)
    is_further = finding.rank < alert.head.rank
    features = {member.finding.feature for member in alert.holders()} | {alert.head.feature}
    if finding.feature is not None and finding.feature in features:
        return together or is_further or finding.severity == "notice"
    may_follow = finding.rank <= Rank.CLUE and (is_further or finding.severity == "notice")
    if may_follow and alert.is_grave:
        # Any broken feature also moves the output, and with it which rows are rare. But a glaring
        # change of another feature that begins later has a cause of its own.
        began_later = not together and (finding.onset or 0) > (alert.onset or 0)
        return not (finding.feature and finding.severity == "page" and began_later)
    if finding.severity == "page" and finding.rank >= Rank.PARTIAL and alert.head.feature:
        is_answered = alert.state != "open"
        if is_answered and (finding.onset or 0) >= alert.block:
            return False
        return began_together(alert, finding, now, rough=is_young(alert, now) or is_further)
    return together


def _grows_into(alert: TrackedAlert, finding: Finding, now: Moment) -> bool:
    """Whether a notice was the first sign of this finding, or is about nothing else."""
    if not escalates(alert, finding):
        return False
    if [member.finding.key for member in alert.holders()] == [finding.key]:
        return True
    return is_young(alert, now) and began_together(alert, finding, now)


def _kept_by(owner: TrackedAlert | None, finding: Finding) -> TrackedAlert | None:
    """A side effect stays where it is, unless it has become graver than it was."""
    if owner is None or escalates(owner, finding):
        return None
    is_newly_grave = finding.severity == "page" and not owner.members[finding.key].paged
    return None if is_newly_grave else owner
