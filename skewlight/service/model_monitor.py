"""One model's monitor. For each new block it merges the counts, detects and correlates.

A round is stored in one transaction, with a compare-and-set. So any number of monitors may run:
one of them wins the round, and the others read its result and go on from there.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from skewlight.alerts import acceptances, decay_alerts, delivery, health_alerts, records, silences
from skewlight.alerts.correlation import AlertCorrelator, Moment, TrackedAlert
from skewlight.alerts.evidence import gather_evidence
from skewlight.alerts.targets import Target
from skewlight.audit.protection import FAIRNESS
from skewlight.monitors import constants, operations, performance
from skewlight.monitors.accepted_reference import AcceptedReference
from skewlight.monitors.checks import concept_drift
from skewlight.monitors.fairness.watch import read_outcome
from skewlight.monitors.findings import Finding, Policy
from skewlight.monitors.history import Block
from skewlight.monitors.labelled import read_labelled
from skewlight.monitors.monitored_model import MonitoredModel
from skewlight.monitors.observation import Observation
from skewlight.monitors.screening.screen import BlockScreen
from skewlight.monitors.second_fault import restarted, tracks_with_second_fault
from skewlight.monitors.snapshots import take_snapshot
from skewlight.monitors.state import DetectorState
from skewlight.monitors.traffic.sample_review import SampleReview
from skewlight.monitors.traffic.watch import TrafficWatch
from skewlight.monitors.window_store import WindowStore
from skewlight.schema.arrays import Array
from skewlight.service.assessments import FirstAssessor
from skewlight.service.sample_judge import SampleJudge
from skewlight.store import monitor_state, monitored_records
from skewlight.store.block_cells import Cell
from skewlight.store.catalog import Deployed
from skewlight.store.database import Database
from skewlight.store.ledger import location


@dataclass
class _Changes:
    """What a round has to store, besides the detectors' state and the alerts."""

    cells: list[Cell] = field(default_factory=list)
    #: By block. A snapshot of the explained history replaces that of the counts.
    snapshots: dict[int, monitor_state.Snapshot] = field(default_factory=dict)
    new_normal: acceptances.NewNormal | None = None
    performance: dict[str, Any] | None = None

    def add_snapshot(self, observation: Observation) -> None:
        if snapshot := take_snapshot(observation):
            self.snapshots[snapshot.block] = snapshot


class ModelMonitor:
    def __init__(
        self,
        database: Database,
        deployed: Deployed,
        policy: Policy,
        targets: Sequence[Target],
        started_at: float,
    ):
        self._database = database
        self._id = deployed.id
        self._model = MonitoredModel(deployed.bundle, policy)
        self._targets = targets
        self._started_at = started_at
        self._assessor = FirstAssessor(database, deployed)
        self._windows = WindowStore(deployed.id, deployed.bundle)
        with database.read() as transaction:
            stored = monitor_state.read_state(transaction, deployed.id)
            earlier_traffic = monitor_state.read_earlier_traffic(transaction, deployed.id)
            self._traffic = TrafficWatch(stored.traffic, earlier_traffic)
            review_state = self._traffic.state.review
            self._history, explained_history = self._windows.load(transaction, review_state.block)
            alerts = records.load_active(transaction, deployed.id)
            self._has_ledger = location.is_on(transaction)
        self._revision = stored.revision
        self._state = msgspec.convert(stored.state, DetectorState, str_keys=True)
        self._normal = (
            AcceptedReference.unpack(stored.normal)
            if stored.normal
            else AcceptedReference.from_training(self._model)
        )
        kept_elsewhere = (*health_alerts.KINDS, *decay_alerts.kinds(self._has_ledger))
        self._correlator = AlertCorrelator(
            alert for alert in alerts if alert.head.kind not in kept_elsewhere
        )
        self._review = SampleReview(explained_history, review_state, self._state)
        self._sample_judge = SampleJudge(database, deployed.id, self._review, self._correlator)
        #: An answer raises the revision, after which a monitor is made anew. So one look is enough.
        self._has_read_answers = False
        self._labels_due_at = 0.0
        #: When labels were last judged: the latest label's entry, and the explained records.
        self._labels_judged = (0, 0)

    def run_round(self, stage: str, final: bool) -> bool:
        """Return whether there were new blocks. Raise WriteConflict if another process won."""
        is_retired = stage == "retired"
        self._correlator.may_page = stage == "live"
        fingerprint = self._fingerprint()
        changes = _Changes(new_normal=self._accept_as_asked())
        with self._database.read() as transaction:
            monitor_state.require_revision(transaction, self._id, self._revision)
            progress = monitor_state.read_progress(transaction, self._id)
            arrivals = self._windows.read_arrivals(transaction, self._traffic.state.present, final)
            fairness = read_outcome(transaction, self._id, self._model.policy.fairness_limits)
        changes.cells = arrivals.assigned
        self._traffic.note(arrivals, self._history.events)
        open_kinds = self._correlator.open_kinds()
        operational, self._state = operations.check_operations(
            progress,
            self._model.policy,
            self._state,
            self._traffic.silence(self._started_at),
            open_kinds,
            self._database.clock.now(),
        )

        self._sample_judge.begin_round()
        explained = deque(arrivals.explained_blocks)
        self._judge_sample(explained, changes, is_retired)
        screen = BlockScreen(arrivals.blocks, first=self._history.now + 1)
        may_have_runs = self._traffic.may_have_runs(self._observation(), arrivals.blocks)
        for block, may_have_run in zip(arrivals.blocks, may_have_runs, strict=True):
            self._judge_short_runs(block.binned if may_have_run and not is_retired else None)
            self._history = self._history.merged_with(block)
            self._end_replaced_faults()
            findings = self._detect(screen)
            self._correlate([] if is_retired else findings)
            self._review.note_clearings(self._state, self._history.now)
            if not explained:
                changes.add_snapshot(self._observation())
            self._judge_sample(explained, changes, is_retired)
        self._judge_short_runs(None if is_retired else arrivals.tail)

        wall_time = Moment(self._history.now, progress.events, self._database.clock.now())
        if is_retired:
            for alert in self._correlator.active:
                self._correlator.resolve(alert, wall_time)
        else:
            self._correlator.update(operational, wall_time, operations.KINDS)
            if fairness:
                looked_at = Moment(self._history.now, fairness.events, fairness.time)
                self._correlator.update(fairness.findings, looked_at, [FAIRNESS])
            is_last = final and not arrivals.has_progress
            if is_last or self._database.clock.monotonic() > self._labels_due_at:
                changes.performance = self._judge_labels(progress.explained, open_kinds)
        self._apply_silences()
        self._assessor.prepare(self._correlator.alerts, self._event_time().time)
        has_news = any(delivery.announcement(alert) for alert in self._correlator.alerts)
        if has_news or changes != _Changes() or self._fingerprint() != fingerprint:
            self._save(changes)
        return arrivals.has_progress

    def _observation(self) -> Observation:
        return Observation(self._model, self._normal, self._history, self._state)

    def _event_time(self) -> Moment:
        return Moment(self._history.now, self._history.events, self._history.times[-1])

    def _fingerprint(self) -> bytes:
        return msgspec.json.encode((self._correlator.alerts, self._state, self._traffic.state))

    def _detect(self, screen: BlockScreen) -> list[Finding]:
        findings, self._state = screen.detect(self._observation())
        return self._traffic.with_segments(self._observation(), findings)

    def _correlate(self, findings: list[Finding]) -> None:
        resolved = self._correlator.update(findings, self._event_time())
        self._forget(resolved)
        for alert in self._correlator.active:
            if alert.evidence is None:
                alert.evidence = gather_evidence(self._model, self._history, alert.head)
                self._review.note_head(alert.head, self._history.now)

    def _judge_short_runs(self, events: Array | None) -> None:
        """Page on a gross fault in the events after the last block, as soon as it shows."""
        if events is None:
            return
        broken = {finding.track for finding in self._correlator.open_breaks()}
        for run in self._traffic.short_runs(self._observation(), events, broken):
            now = Moment(self._history.now, run.history.events, run.history.times[-1])
            self._correlator.update(run.findings, now)
            for alert in self._correlator.active:
                if alert.evidence is None:
                    alert.evidence = gather_evidence(self._model, run.history, alert.head)

    def _judge_sample(self, blocks: deque[Block], changes: _Changes, is_retired: bool) -> None:
        """Take the explained blocks from the queue, as far as the counts have come."""
        while blocks and self._review.history.now < self._history.now:
            observation, self._state = self._sample_judge.judge(
                blocks.popleft(), self._observation(), is_retired
            )
            changes.add_snapshot(observation)

    def _forget(self, resolved: list[TrackedAlert]) -> None:
        """Tell the detectors which tracks start afresh, and which findings are still known."""
        now = self._history.now
        tracks = self._correlator.tracks_to_clear(resolved)
        if any(alert.severity == "page" for alert in resolved):
            tracks.add(self._model.prediction_track)
        state = self._state.with_cleared(tracks, now)
        self._state = state.with_known(self._correlator.unexpired_keys(now), now)

    def _end_replaced_faults(self) -> None:
        """Where a broken feature now breaks in another way, let the checks find that as new."""
        tracks = tracks_with_second_fault(self._observation(), self._correlator.open_breaks())
        if tracks:
            self._forget(self._correlator.end_findings(tracks, self._event_time()))
            self._state = restarted(self._observation(), tracks)

    def _accept_as_asked(self) -> acceptances.NewNormal | None:
        """Make the changes that people accepted the new normal, and undo those they took back."""
        if self._has_read_answers:
            return None
        self._has_read_answers = True
        with self._database.read() as transaction:
            monitor_state.require_revision(transaction, self._id, self._revision)
            history = self._review.with_explained_rows(self._history)
            observation = replace(self._observation(), history=history)
            new_normal = acceptances.carry_out(transaction, self._id, observation)
        if new_normal:
            self._normal = new_normal.normal
            self._state = new_normal.state
            self._correlator.alerts += new_normal.accepted
            self._forget(new_normal.accepted)
            self._review.follow_new_normal(self._state)
        return new_normal

    def _judge_labels(self, explained: int, open_kinds: set[str]) -> dict[str, Any] | None:
        """Return the sample's performance, or None if nothing is new.

        Without the ledger, also check the sample for concept drift.
        """
        bundle = self._model.bundle
        policy = self._model.policy
        now = self._event_time()
        started = self._database.clock.monotonic()
        self._labels_due_at = started + constants.LABEL_INTERVAL_SECONDS
        with self._database.read() as transaction:
            last_entry = monitored_records.last_label_entry(transaction)
            has_labels = last_entry or policy.default_label is not None
            if not has_labels or (last_entry, explained) == self._labels_judged:
                return None
            labelled = read_labelled(transaction, self._id, bundle, policy, now.time)
        self._labels_judged = last_entry, explained
        if not self._has_ledger:
            findings = concept_drift.check(self._model, labelled, concept_drift.KIND in open_kinds)
            self._correlator.update(findings, now, [concept_drift.KIND])
        summary = performance.summarise(bundle, labelled)
        seconds = self._database.clock.monotonic() - started
        self._labels_due_at += seconds / constants.LABEL_TIME_SHARE
        return summary

    def _apply_silences(self) -> None:
        if active := self._correlator.active:
            with self._database.read() as transaction:
                silences.apply(transaction, self._id, active)

    def _save(self, changes: _Changes) -> None:
        bundle = self._model.bundle
        state = msgspec.to_builtins(self._state, str_keys=True)
        traffic = self._traffic.stored()
        normal = self._normal.pack() if changes.new_normal else None
        messages = []
        with self._database.write() as transaction:
            monitor_state.replace_state(
                transaction, self._id, self._revision, state, traffic, normal, changes.performance
            )
            if changes.new_normal:
                changes.new_normal.save(transaction)
            self._windows.save(transaction, self._history, self._review.history, changes.cells)
            monitor_state.save_snapshots(
                transaction, self._id, list(changes.snapshots.values()), self._history.now
            )
            for alert in self._correlator.alerts:
                messages += delivery.save_and_announce(
                    transaction, self._targets, alert, self._id, bundle.name, bundle.version
                )
        self._revision += 1
        self._correlator.drop_resolved()
        delivery.log_messages(messages)
