"""What a silence covers: one alert of one version, until that resolves or becomes graver.

On request a silence also covers repeats: later alerts of that version with the same subject and
cause that are no graver.
"""

from collections.abc import Iterable
from typing import Any

from skewlight.alerts.tracked_alert import TrackedAlert
from skewlight.schema.times import format_time
from skewlight.store import alerts, silences
from skewlight.store.database import Transaction, clock_of
from skewlight.store.silences import Silence


def _subject(alert: TrackedAlert) -> str:
    return f"feature:{alert.head.feature}" if alert.head.feature else f"kind:{alert.head.kind}"


def _covers(silence: Silence, alert: TrackedAlert) -> bool:
    is_repeat = silence.repeats and silence.subject == _subject(alert)
    is_no_graver = silence.severity == "page" or alert.severity == "notice"
    has_same_cause = silence.cause in (alert.cause, None)
    return (silence.alert_id == alert.id or is_repeat) and is_no_graver and has_same_cause


def is_silenced(transaction: Transaction, model_id: int, alert: TrackedAlert) -> bool:
    return any(
        _covers(silence, alert) for silence in silences.read_unexpired(transaction, model_id)
    )


def apply(transaction: Transaction, model_id: int, model_alerts: Iterable[TrackedAlert]) -> None:
    """Mark the unresolved alerts that a silence covers, and those whose silence has ended."""
    unresolved = [alert for alert in model_alerts if alert.state != "resolved"]
    current = silences.read_unexpired(transaction, model_id) if unresolved else []
    for alert in unresolved:
        alert.set_silenced(any(_covers(silence, alert) for silence in current))


def place(
    transaction: Transaction,
    model_id: int,
    alert: TrackedAlert,
    actor: str,
    seconds: float,
    repeats: bool,
) -> None:
    assert alert.id is not None
    now = clock_of(transaction).now()
    covered = _subject(alert), alert.severity, alert.cause, repeats
    silences.place(transaction, Silence(alert.id, model_id, *covered, actor, now, now + seconds))


def end(transaction: Transaction, model_id: int, alert: TrackedAlert) -> bool:
    """End the silences that were placed on an alert or mute it. Return whether there was one."""
    ended = [
        silence
        for silence in silences.read_unexpired(transaction, model_id)
        if silence.alert_id == alert.id or (alert.state != "resolved" and _covers(silence, alert))
    ]
    for silence in ended:
        silences.remove(transaction, silence.alert_id)
    return bool(ended)


def read_silences(transaction: Transaction, model: str | None = None) -> list[dict[str, Any]]:
    """Return the silences that mute an alert now or may mute a repeat, as `--json` prints them."""
    listed = []
    for silence in silences.read_unexpired(transaction):
        row = alerts.read_one(transaction, silence.alert_id)
        if row is None or (model and row.model_name != model):
            continue
        unresolved = map(TrackedAlert.from_row, alerts.read_unresolved(transaction, row.model_id))
        muted = [alert.id for alert in unresolved if _covers(silence, alert)]
        if muted or silence.repeats:
            field, _, name = silence.subject.partition(":")
            listed.append(
                {
                    "alert": silence.alert_id,
                    "model": row.model_name,
                    "version": row.model_version,
                    "feature": name if field == "feature" else None,
                    "kind": name if field == "kind" else None,
                    "severity": silence.severity,
                    "cause": silence.cause,
                    "repeats": silence.repeats,
                    "covers": f"alert {silence.alert_id}, about {name}"
                    + (", and its repeats" if silence.repeats else ""),
                    "muted_alerts": muted,
                    "by": silence.actor,
                    "since": format_time(silence.placed_at),
                    "until": format_time(silence.until),
                }
            )
    return listed
