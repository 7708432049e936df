"""The monitor: blocks to findings to alerts, stored in one transaction a round.

Any number of monitors may run. Each round ends in a compare-and-set, so one wins, and the others
read its result and go on.
"""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa

from skewlight.alerts import delivery, health_alerts, records
from skewlight.alerts.correlation import AlertCorrelator, Moment, TrackedAlert
from skewlight.alerts.evidence import gather_evidence
from skewlight.alerts.targets import Target
from skewlight.monitors import concept_drift, labelled, operations, performance
from skewlight.monitors.check_runner import CheckRunner
from skewlight.monitors.context import AcceptedReference, Context, DetectorState
from skewlight.monitors.findings import Policy
from skewlight.monitors.history import lifetime
from skewlight.monitors.mismatch_causes import read_events
from skewlight.monitors.window_store import WindowStore
from skewlight.schema.failures import STALE, Failure
from skewlight.store.catalog import Catalog, Deployed
from skewlight.store.database import Database, WriteConflict, insert_all
from skewlight.store.heartbeats import Heartbeat
from skewlight.store.tables import models, monitors, snapshots
from skewlight.workers.model_tasks import ModelTasks

_CLOSING_SECONDS = 10
#: Judging labels may take this share of the monitor's time.
_LABEL_DUTY = 0.05
_SNAPSHOT_DENSITY = 256


class Monitor:
    def __init__(
        self, database: Database, catalog: Catalog, policy: Policy, targets: Sequence[Target] = ()
    ):
        self._database, self._catalog, self._policy, self._targets = (
            database,
            catalog,
            policy,
            targets,
        )
        self._watches: dict[int, _ModelMonitor] = {}
        self._at_rest: set[int] = set()
        self._started_at = time.time()
        self._tasks = ModelTasks("monitor")
        self.heartbeat = Heartbeat(database, "monitor")

    def step(self, final: bool = False) -> bool:
        """A round for each model; whether any had new blocks. With `final`, input has ended."""
        progressed = False
        for model in self._catalog.deployed():
            if not model.dormant:
                self._at_rest.discard(model.id)
            elif model.id in self._at_rest:
                continue
            progressed |= self._tasks.run(model.id, model.title, partial(self._round, model, final))
            if task := self._tasks.failures.get(model.id):
                cause = f"The monitor fails on this model. The cause: {task.cause}"
                self.heartbeat.report(model.id, Failure(STALE, cause))
            self.heartbeat.beat()
        for missing in self._catalog.missing():
            self.heartbeat.report(missing.id, missing.failure)
        if final and not progressed:
            self.heartbeat.beat("finished", at_once=True)
        else:
            self.heartbeat.beat()
        return progressed

    def close(self) -> None:
        """Let the rounds that are under way be stored."""
        self._tasks.finish(_CLOSING_SECONDS)

    def _round(self, model: Deployed, final: bool) -> bool:
        # Whatever fails, the next round starts from the database.
        watch = self._watches.pop(model.id, None) or _ModelMonitor(
            self._database, model, self._policy, self._targets, self._started_at
        )
        try:
            busy = watch.round(model, final)
        except WriteConflict:
            return final
        self.heartbeat.report(model.id)
        if model.dormant and not busy:
            self._at_rest.add(model.id)
        else:
            self._watches[model.id] = watch
        return busy


class _ModelMonitor:
    """One model's monitor."""

    def __init__(
        self,
        database: Database,
        model: Deployed,
        policy: Policy,
        targets: Sequence[Target],
        started_at: float,
    ):
        self._database, self._policy, self._targets, self._started_at = (
            database,
            policy,
            targets,
            started_at,
        )
        self._id, self._bundle, self._feed = (
            model.id,
            model.bundle,
            WindowStore(model.id, model.bundle),
        )
        with database.read() as connection:
            row = connection.execute(sa.select(monitors).filter_by(model_id=model.id)).one()
            history = self._feed.load(connection)
            active = records.load_active(connection, model.id)
        self._board = AlertCorrelator(
            alert for alert in active if alert.head.kind not in health_alerts.KINDS
        )
        self._revision, memory = (
            row.revision,
            msgspec.convert(row.state, DetectorState, str_keys=True),
        )
        self._context = Context(
            model.bundle,
            policy,
            history,
            memory,
            row.normal and AcceptedReference.unpack(row.normal),
            partial(read_events, database, model.id),
        )
        self._looker = CheckRunner(self._context)
        self._labels_due, self._labels_seen = 0.0, (0.0, 0)

    def round(self, model: Deployed, final: bool) -> bool:
        context, board = self._context, self._board
        before, since = self._fingerprint(), context.history.now
        board.may_page = model.stage == "live"
        changes = self._accept_as_asked()
        with self._database.read() as connection:
            if (
                connection.scalar(sa.select(monitors.c.revision).filter_by(model_id=self._id))
                != self._revision
            ):
                raise WriteConflict
            row = connection.execute(
                sa.select(
                    *models.c[
                        "id", "events", "rejected", "sampled", "explained", "heard_at", "deferred"
                    ]
                ).filter_by(id=self._id)
            ).one()
            blocks, block_of = self._feed.next_blocks(connection, since)
            open_kinds = {
                member.finding.kind for alert in board.active for member in alert.members.values()
            }
            standing = operations.check_operations(
                row, self._policy, context.memory, self._started_at, open_kinds
            )
        figures = []
        for block in blocks:
            findings = self._looker.look(block)
            self._forget(board.update(findings if model.stage != "retired" else (), self._moment()))
            self._gather_evidence()
            if snapshot := self._looker.snapshot():
                figures.append(self._snapshot_row(snapshot))
        wall = Moment(context.history.now, row.events, time.time())
        board.update(standing if model.stage != "retired" else (), wall, operations.KINDS)
        if model.stage == "retired":
            for alert in board.active:
                board.resolve(alert, wall)
        elif (final and not blocks) or time.monotonic() > self._labels_due:
            changes |= self._judge_labels(row.explained, "meaning" in open_kinds)
        if board.active:
            with self._database.read() as connection:
                records.apply_silences(connection, self._bundle.name, board.active)
        unsaid = any(delivery.announcement(alert) for alert in board.alerts)
        if blocks or changes or unsaid or self._fingerprint() != before:
            self._save(changes, since, block_of, figures)
        return bool(blocks)

    def _gather_evidence(self) -> None:
        for alert in self._board.active:
            if alert.evidence is None:
                alert.evidence = gather_evidence(self._context, alert.head)

    def _fingerprint(self) -> bytes:
        return msgspec.json.encode((self._board.alerts, self._context.memory))

    def _moment(self) -> Moment:
        history = self._context.history
        return Moment(history.now, history.events, history.times[-1])

    def _snapshot_row(self, figures: dict[str, Any]) -> dict[str, Any]:
        now = self._moment()
        expires = now.block + lifetime(now.block, _SNAPSHOT_DENSITY)
        return {
            "model_id": self._id,
            "block": now.block,
            "time": now.time,
            "figures": figures,
            "expires": expires,
        }

    def _forget(self, resolved: list[TrackedAlert]) -> None:
        """Keep long windows from finding again what is over; note what is still known."""
        memory, now = self._context.memory, self._context.history.now
        for alert in resolved:
            for track in _tracks(alert):
                memory.cleared[track] = now
                memory.anchors.pop(track, None)
            if alert.severity == "page":
                memory.cleared[self._context.prediction_track] = now
        current = [
            key
            for a in self._board.active
            for key, m in a.members.items()
            if (m.expires or 0) > now
        ]
        memory.known = {key: memory.known.get(key, now) for key in current}

    def _accept_as_asked(self) -> dict[str, Any]:
        accepted = [alert for alert in self._board.active if alert.accepted]
        for alert in accepted:
            self._context.accept(
                [track for track in _tracks(alert) if track >= 0], (alert.onset or 0) + 1
            )
            self._board.resolve(alert, self._moment())
        self._forget(accepted)
        return {"normal": self._context.normal.pack()} if accepted else {}

    def _judge_labels(self, explained: int, is_open: bool) -> dict[str, Any]:
        started, now = time.monotonic(), self._moment()
        self._labels_due = started + 1
        with self._database.read() as connection:
            seen = labelled.latest_label(connection), explained
            if seen == self._labels_seen or not (seen[0] or self._policy.default_label is not None):
                return {}
            found = labelled.read_labelled(
                connection, self._id, self._bundle, self._policy, now.time
            )
        self._labels_seen = seen
        self._board.update(
            concept_drift.check_meaning(self._context, found, is_open), now, concept_drift.KINDS
        )
        summary = performance.summarise(self._bundle, found)
        self._labels_due += (time.monotonic() - started) / _LABEL_DUTY
        return {"performance": summary}

    def _save(
        self,
        changes: dict[str, Any],
        since: int,
        block_of: dict[tuple[int, int], int],
        figures: list[dict[str, Any]],
    ) -> None:
        context, said = self._context, []
        with self._database.write() as connection:
            ours = monitors.update().filter_by(model_id=self._id, revision=self._revision)
            state = msgspec.to_builtins(context.memory, str_keys=True)
            if not connection.execute(
                ours.values(revision=self._revision + 1, state=state, **changes)
            ).rowcount:
                raise WriteConflict
            self._feed.save(connection, context.history, since, block_of)
            if figures:
                insert_all(connection, snapshots, figures)
                old = snapshots.delete().filter_by(model_id=self._id)
                connection.execute(old.where(snapshots.c.expires < context.history.now))
            for alert in self._board.alerts:
                said += delivery.save_and_announce(
                    connection,
                    self._targets,
                    alert,
                    self._id,
                    self._bundle.name,
                    self._bundle.version,
                )
        self._revision += 1
        self._board.alerts = self._board.active
        delivery.log_messages(said)


def _tracks(alert: TrackedAlert) -> set[int]:
    """The tracks that an alert is about, leaving out those that only changed among rare rows."""
    own = [
        m.finding
        for m in alert.members.values()
        if m.finding.scope != "rare" or m.paged or m.finding.key == alert.head.key
    ]
    return {finding.track for finding in own if finding.track is not None}
