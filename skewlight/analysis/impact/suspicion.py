"""What an alert says about a break: where to look in the ledger, and for what."""

from collections.abc import Sequence
from dataclasses import dataclass

from skewlight.alerts.tracked_alert import TrackedAlert
from skewlight.analysis.impact.segments import Segment, SliceSegment
from skewlight.analysis.impact.traffic import BEGINNING, END, Position
from skewlight.bundle.bundle import Bundle
from skewlight.monitors.findings import RARE_SCOPE, Finding, Rank
from skewlight.schema.times import parse_time

_FEATURE_KINDS = ("skew", "drift")
_MOST_SUSPECTS = 50


@dataclass(frozen=True)
class Suspicion:
    #: The features that the alert names, its head first.
    columns: tuple[int, ...]
    #: About where the break began, where it had surely been seen, and where the alert ended.
    since: Position
    seen: Position
    stop: Position
    segment: Segment | SliceSegment | None
    #: The break began no earlier than this, because an earlier alert lasted until then.
    earliest: Position
    #: The stretches of normal traffic before that earlier alert, the latest first.
    earlier_normal: tuple[tuple[Position, Position], ...]
    #: Where the latest stretch of normal traffic begins.
    normal_since: Position


def suspect_columns(bundle: Bundle, alert: TrackedAlert) -> tuple[int, ...]:
    """The columns that an alert blames. There are none unless its head is about one."""

    def is_about_column(finding: Finding) -> bool:
        is_feature = finding.track is not None and 0 <= finding.track < len(bundle.schema.features)
        is_tabular = is_feature and finding.track not in bundle.schema.media
        return is_tabular and finding.kind in _FEATURE_KINDS and finding.since is not None

    if not is_about_column(alert.head):
        return ()
    companions = [
        finding
        for member in alert.members.values()
        if (finding := member.finding).cause == "break"
        and finding.rank >= Rank.PARTIAL
        and finding.scope != RARE_SCOPE
        and is_about_column(finding)
    ]
    companions.sort(key=lambda finding: -finding.effect)
    tracks = dict.fromkeys(int(finding.track or 0) for finding in [alert.head, *companions])
    return tuple(tracks)[:_MOST_SUSPECTS]


def suspicion_of(bundle: Bundle, alert: TrackedAlert, others: Sequence[TrackedAlert]) -> Suspicion:
    """`others` are the version's resolved alerts. An earlier break of the feature is not normal."""
    columns = suspect_columns(bundle, alert)
    since = Position.at(parse_time(alert.head.since) if alert.head.since else alert.time)
    earlier = [
        (Position.at(parse_time(str(other.head.since))), Position.after(other.resolved_time), other)
        for other in others
        if other.resolved_time is not None
        and (other.cause == "break" or other.accepted)
        and set(columns[:1]) & set(suspect_columns(bundle, other))
    ]
    earlier = sorted((each for each in earlier if each[0] < since), key=lambda each: each[0])
    stretches = []
    stop = END
    for began, resolved, other in reversed(earlier):
        stretches.append((began if other.accepted else resolved, stop))
        stop = began
        if other.accepted:
            break
    else:
        stretches.append((BEGINNING, stop))
    return Suspicion(
        columns=columns,
        since=since,
        seen=max(Position.after(alert.time), Position.after(since.seconds)),
        stop=END if alert.resolved_time is None else Position.after(alert.resolved_time),
        segment=_segment(bundle, alert.head),
        earliest=min(since, earlier[-1][1]) if earlier else BEGINNING,
        earlier_normal=tuple(stretches[1:]),
        normal_since=stretches[0][0],
    )


def _segment(bundle: Bundle, finding: Finding) -> Segment | SliceSegment | None:
    if segment := finding.details.get("segment"):
        return Segment(segment["field"], tuple(segment["values"]))
    slices = [each for each in bundle.manifest.slices if each.name == finding.scope]
    return SliceSegment(slices[0]) if slices else None
