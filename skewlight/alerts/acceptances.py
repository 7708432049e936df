"""Accepted changes: listing them, and the monitor's part in applying and undoing them.

A person's answer resolves the alert at once. Only a monitor has the counts, so it changes what is
normal at its next round, before it judges any more traffic.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from skewlight.alerts.tracked_alert import TrackedAlert
from skewlight.bundle.reference import RARE
from skewlight.monitors.accepted_reference import AcceptedReference
from skewlight.monitors.monitored_model import MonitoredModel
from skewlight.monitors.observation import Observation
from skewlight.monitors.state import DetectorState
from skewlight.schema.times import format_time
from skewlight.store import acceptances, alerts
from skewlight.store.acceptances import Acceptance, Outcome
from skewlight.store.alerts import AlertRow
from skewlight.store.database import Transaction


def read_accepts(transaction: Transaction, model: str | None = None) -> list[dict[str, Any]]:
    """Return the accepted changes that are in force, the oldest first, as `--json` prints them."""
    listed = []
    for acceptance in acceptances.read(transaction):
        row = _alert_row(transaction, acceptance)
        if acceptance.stage == "withdrawn" or (model and row.model_name != model):
            continue
        head = TrackedAlert.from_row(row).head
        listed.append(
            {
                "alert": row.id,
                "model": row.model_name,
                "version": row.model_version,
                "kind": head.kind,
                "feature": head.feature,
                "summary": head.summary,
                "by": acceptance.actor,
                "accepted": format_time(acceptance.accepted_at),
            }
        )
    return listed


@dataclass
class NewNormal:
    """What a monitor goes on with after it has carried out people's answers."""

    normal: AcceptedReference
    state: DetectorState
    #: The alerts that were accepted. Targets have yet to hear that they are resolved.
    accepted: list[TrackedAlert] = field(default_factory=list)
    outcomes: dict[int, Outcome] = field(default_factory=dict)
    undone_ids: list[int] = field(default_factory=list)

    def save(self, transaction: Transaction) -> None:
        for alert_id, outcome in self.outcomes.items():
            acceptances.mark_applied(transaction, alert_id, outcome)
        for alert_id in self.undone_ids:
            acceptances.remove(transaction, alert_id)


def carry_out(
    transaction: Transaction, model_id: int, observation: Observation
) -> NewNormal | None:
    """Apply and undo what people have asked for, in memory. Return None if nothing waits."""
    stored = acceptances.read(transaction, model_id)
    if all(acceptance.stage == "applied" for acceptance in stored):
        return None
    model = observation.model
    result = NewNormal(observation.normal, observation.state)
    kept = []
    # The latest is undone first, so that the state from before the earliest is what remains.
    for acceptance in reversed(
        [stored_one for stored_one in stored if stored_one.stage != "asked"]
    ):
        tracks = _tracks(TrackedAlert.from_row(_alert_row(transaction, acceptance)))
        outcome = acceptances.read_outcome(transaction, acceptance.alert_id)
        if acceptance.stage == "applied":
            kept.append((tracks, AcceptedReference.unpack(outcome.normal)))
        else:
            result.state = _restored(result.state, outcome.state_before, tracks)
            result.undone_ids.append(acceptance.alert_id)
    if result.undone_ids:
        result.normal = _rebuilt(model, kept[::-1])

    for acceptance in stored:
        if acceptance.stage == "asked":
            alert = TrackedAlert.from_row(_alert_row(transaction, acceptance))
            start = (alert.onset or 0) + 1
            result.normal = result.normal.accepting(
                model, observation.history, _tracks(alert), start
            )
            state_before = msgspec.to_builtins(result.state, str_keys=True)
            result.outcomes[acceptance.alert_id] = Outcome(result.normal.pack(), state_before)
            result.accepted.append(alert)
    return result


def _alert_row(transaction: Transaction, acceptance: Acceptance) -> AlertRow:
    row = alerts.read_one(transaction, acceptance.alert_id)
    assert row is not None
    return row


def _tracks(alert: TrackedAlert) -> list[int]:
    return [track for track in alert.tracks() if track >= 0]


def _restored(state: DetectorState, stored: dict[str, Any], tracks: Sequence[int]) -> DetectorState:
    """Let the detectors see these tracks' past again, so that they find the change's true start."""
    before = msgspec.convert(stored, DetectorState, str_keys=True)
    cleared = {track: before.cleared_at(track) for track in tracks}
    anchors = {track: before.anchors[track] for track in tracks if track in before.anchors}
    return replace(
        state, cleared={**state.cleared, **cleared}, anchors={**state.anchors, **anchors}
    )


def _rebuilt(
    model: MonitoredModel, kept: Sequence[tuple[list[int], AcceptedReference]]
) -> AcceptedReference:
    """The reference that training and these acceptances give, taken in order."""
    normal = AcceptedReference.from_training(model)
    for tracks, accepted in kept:
        changed = [*np.flatnonzero(np.isin(model.alert_track, tracks)), model.prediction_track]
        counts = normal.counts.copy()
        counts[:, changed] = accepted.counts[:, changed]
        counts[RARE] = accepted.counts[RARE]
        media = accepted if any(track in model.media for track in tracks) else normal
        normal = replace(
            accepted,
            counts=counts,
            summaries=media.summaries,
            summary_weights=media.summary_weights,
        )
    return normal
