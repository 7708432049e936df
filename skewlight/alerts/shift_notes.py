"""Adding to each shift's notice what the shift does to quality."""

import math

from skewlight.alerts import records
from skewlight.alerts.tracked_alert import QualityNote, TrackedAlert
from skewlight.quality.cohorts import just_after
from skewlight.quality.history import QualityHistory
from skewlight.quality.shift_effect import describe_effect
from skewlight.schema.times import parse_time
from skewlight.store import alerts

#: A note is written again once its rows and labels have grown by this factor. Each writing makes
#: the model's monitor read its state again, so it must be rare.
_GROWTH = 2


def update_notes(history: QualityHistory) -> None:
    database = history.database
    model_id = history.version.id
    with database.read() as transaction:
        rows = alerts.read_last_resolved(transaction, model_id)
        rows += alerts.read_unresolved(transaction, model_id)
    for alert in map(TrackedAlert.from_row, rows):
        if alert.id is None or alert.cause != "shift" or not alert.head.since:
            continue
        since = parse_time(alert.head.since)
        until = just_after(alert.resolved_time) if alert.resolved_time else math.inf
        tallies = (day.tally for day in history.days.values())
        within = [tally for tally in tallies if tally.latest >= since and tally.earliest < until]
        evidence = sum(tally.events + tally.labelled for tally in within)
        note = alert.quality_note
        if not within or (note and note.since == since and evidence < _GROWTH * note.evidence):
            continue
        note = QualityNote(describe_effect(history, since, until), since, evidence)
        with database.write() as transaction:
            if row := alerts.read_for_change(transaction, alert.id):
                current = TrackedAlert.from_row(row)
                current.quality_note = note
                records.save(transaction, model_id, current)
