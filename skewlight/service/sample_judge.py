"""Refine a model's alerts with its explained sample, as the workers get to each block."""

from collections.abc import Sequence
from dataclasses import replace

from skewlight.alerts import late_findings
from skewlight.alerts.correlation import AlertCorrelator
from skewlight.alerts.evidence import gather_evidence
from skewlight.alerts.tracked_alert import Moment, TrackedAlert
from skewlight.monitors import early_stopping
from skewlight.monitors.history import Block
from skewlight.monitors.observation import Observation
from skewlight.monitors.state import DetectorState
from skewlight.monitors.traffic.sample_review import SampleReview
from skewlight.store import alerts, monitored_records
from skewlight.store.database import Database


class SampleJudge:
    def __init__(
        self, database: Database, model_id: int, review: SampleReview, correlator: AlertCorrelator
    ):
        self._database = database
        self._model_id = model_id
        self._review = review
        self._correlator = correlator
        self._has_recalled = False

    def begin_round(self) -> None:
        self._has_recalled = False

    def judge(
        self, block: Block, counted: Observation, is_retired: bool
    ) -> tuple[Observation, DetectorState]:
        """Return what was observed at the block's end, and the next state of the counts' checks."""
        review = self._review
        observation, findings = review.advance(block, counted)
        if is_retired:
            return observation, counted.state
        history = observation.history
        findings = [
            early_stopping.name_cause(finding, observation, self._read_events)
            for finding in findings
        ]
        skews = review.refined_skews(observation)
        is_late = history.now < counted.history.now
        if is_late and (findings or skews or review.state.expiries):
            self._recall_resolved()
        now = Moment(history.now, history.events, history.times[-1])
        endings = late_findings.take_in(self._correlator, findings, review.state.expiries, now)
        for alert in self._correlator.alerts:
            if alert.evidence is None and any(alert.head is finding for finding in findings):
                alert.evidence = gather_evidence(counted.model, history, alert.head)
            elif (skew := skews.get((alert.head.key, alert.head.onset))) is not None:
                alert.head = replace(alert.head, skew=skew)

        state = counted.state
        for alert, last_block in endings:
            tracks = self._correlator.tracks_to_clear([alert])
            if alert.severity == "page":
                tracks.add(counted.model.prediction_track)
            review.clear(tracks, last_block)
            uncleared = [track for track in tracks if state.cleared_at(track) < last_block]
            state = state.with_cleared(uncleared, last_block)
        return observation, state

    def _recall_resolved(self) -> None:
        """The counts may have resolved an alert that the sample has yet to say something about."""
        if self._has_recalled:
            return
        self._has_recalled = True
        known = {alert.id for alert in self._correlator.alerts}
        with self._database.read() as transaction:
            rows = alerts.read_last_resolved(transaction, self._model_id)
        self._correlator.alerts += [
            TrackedAlert.from_row(row) for row in rows if row.id not in known
        ]

    def _read_events(self, event_ids: Sequence[str]) -> list[bytes]:
        with self._database.read() as transaction:
            return monitored_records.read_events(transaction, self._model_id, event_ids)
