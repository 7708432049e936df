"""Watching each version for decay, whenever its daily tallies have been brought up to date."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from skewlight.alerts import decay_alerts, delivery, shift_notes
from skewlight.alerts.targets import Target
from skewlight.alerts.tracked_alert import Moment
from skewlight.bundle.bundle import Bundle
from skewlight.monitors.decay import constants
from skewlight.monitors.decay.detectors import Norm
from skewlight.monitors.decay.rows import WatchedFeatures
from skewlight.monitors.decay.watch import DecayWatch, WatchState
from skewlight.monitors.findings import Finding, Policy
from skewlight.quality.history import QualityHistory
from skewlight.quality.packing import pack, unpack
from skewlight.quality.refresh import QualityRefresher
from skewlight.store import alerts, decay, model_versions, monitor_state
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database, Transaction, WriteConflict
from skewlight.store.ledger import location, parts
from skewlight.store.model_versions import StoredVersion


def quality_role(
    database: Database, catalog: Catalog, policy: Policy, targets: Sequence[Target] = ()
) -> QualityRefresher:
    """The step that refreshes the figures of quality, and then raises the alerts about them."""
    role = DecayRole(database, policy, targets)
    return QualityRefresher(database, catalog, policy.for_labels(), role.follow)


class DecayRole:
    """Any number may run at once. If two judge the same rows, one of them wins."""

    def __init__(self, database: Database, policy: Policy, targets: Sequence[Target]):
        self._database = database
        self._tolerance = policy.tolerance("decay")
        self._targets = targets
        #: What each version's last complete pass was based on.
        self._inputs: dict[int, object] = {}

    def follow(self, history: QualityHistory, bundle: Bundle | None, revision: object) -> None:
        """`revision` changes whenever the history does."""
        version = history.version
        with self._database.read() as transaction:
            is_on = location.is_on(transaction)
            counted_until = monitor_state.latest_time(transaction, version.id)
            events = parts.head(transaction, version.id, "predictions")
            retirement = _retirement(transaction, version, counted_until)
        now = Moment(0, events, counted_until or history.span[1])
        writer = _Writer(self._database, version, self._targets, decay_alerts.kinds(is_on))
        inputs = (revision, counted_until, retirement, version.stage)
        with suppress(WriteConflict):
            if is_on and inputs != self._inputs.get(version.id):
                if bundle:
                    watch = DecayWatch(
                        history,
                        WatchedFeatures(bundle),
                        self._tolerance,
                        writer.read(),
                        retirement and retirement.remark,
                    )
                    _judge(
                        watch, writer, counted_until, now, bool(retirement and retirement.is_over)
                    )
                shift_notes.update_notes(history)
                self._inputs[version.id] = inputs
            is_over = not is_on or (retirement and retirement.is_over)
            writer.update_alerts([] if is_over else None, now)


class _Retirement(NamedTuple):
    remark: str
    #: Whether labels have judged a later version. From then on, that one's alerts tell.
    is_over: bool


def _retirement(
    transaction: Transaction, version: StoredVersion, last_time: float | None
) -> _Retirement | None:
    """A model that is retrained monthly may get all of its labels only after each retirement."""
    if version.stage != "retired":
        return None
    others = [
        other
        for other in model_versions.read(transaction, name=version.name)
        if other.id != version.id and other.stage != "shadow"
    ]
    judged_until = decay.latest_judged(transaction, [other.id for other in others])
    live = next((other for other in others if other.stage == "live"), None)
    if last_time is None:
        last_time = parts.spans(transaction).get(version.id, (0, 0))[1]
    if live is None or (judged_until is not None and judged_until >= last_time):
        return _Retirement("This version is retired.", is_over=True)
    remark = (
        f"This version is retired. But version {live.version}, which is live, has too few mature "
        "labels to be judged, and it may have the same problem."
    )
    return _Retirement(remark, is_over=False)


def _judge(
    watch: DecayWatch, writer: "_Writer", counted_until: float | None, now: Moment, is_over: bool
) -> None:
    """It keeps behind the checks on counts, so that a break is known before its harm is."""
    if not watch.prepare():
        return
    for time, serial in watch.advance(counted_until or math.inf):
        writer.save(watch, Moment(0, serial, time), may_page=not is_over)
    if is_over and watch.state.episodes:
        watch.state.episodes.clear()
        watch.state.reported_until = math.inf
    writer.save(watch, now, may_page=not is_over)


class _Writer:
    """Stores one version's watch and its alerts together."""

    def __init__(
        self,
        database: Database,
        version: StoredVersion,
        targets: Sequence[Target],
        kinds: Sequence[str],
    ):
        self._database = database
        self._version = version
        self._targets = targets
        self._kinds = kinds
        self._revision = 0
        self._norm: Norm | None = None
        self._state = b""

    def read(self) -> tuple[Norm, WatchState] | None:
        with self._database.read() as transaction:
            stored = decay.read(transaction, self._version.id)
        if stored is None:
            return None
        self._revision = stored.revision
        self._norm = unpack(stored.norm, Norm)
        self._state = stored.state
        state = unpack(stored.state, WatchState)
        return (self._norm, state) if self._norm and state else None

    def save(self, watch: DecayWatch, now: Moment, may_page: bool) -> None:
        """Raises WriteConflict if another process has saved since `read`."""
        findings = watch.findings()
        if not may_page:
            findings = [replace(finding, severity="notice") for finding in findings]
        episodes = {test: one.without_examples() for test, one in watch.state.episodes.items()}
        state = pack(replace(watch.state, episodes=episodes))
        if state == self._state and not self._changes(findings, now):
            return
        norm = None if self._norm is watch.detectors.norm else pack(watch.detectors.norm)
        cursor = watch.state.labelled
        judged_until = cursor.position[0] if cursor.blocks >= constants.SETTLING_BLOCKS else None
        with self._database.write() as transaction:
            alerts.lock_model(transaction, self._version.id)
            decay.save(transaction, self._version.id, self._revision, norm, state, judged_until)
            messages = self._store_alerts(transaction, findings, now)
        delivery.log_messages(messages)
        self._revision += 1
        self._norm = watch.detectors.norm
        self._state = state

    def update_alerts(self, findings: Sequence[Finding] | None, now: Moment) -> None:
        """With None, only tell the targets of answers, and of silences that have run out."""
        if self._changes(findings, now):
            with self._database.write() as transaction:
                alerts.lock_model(transaction, self._version.id)
                messages = self._store_alerts(transaction, findings, now)
            delivery.log_messages(messages)

    def _changes(self, findings: Sequence[Finding] | None, now: Moment) -> bool:
        """Nearly always nothing has changed, and then no lock is taken."""
        with self._database.read() as transaction:
            return bool(
                decay_alerts.changed_alerts(transaction, self._version, findings, now, self._kinds)
            )

    def _store_alerts(
        self, transaction: Transaction, findings: Sequence[Finding] | None, now: Moment
    ) -> list[dict[str, Any]]:
        version = self._version
        changed = decay_alerts.changed_alerts(transaction, version, findings, now, self._kinds)
        return decay_alerts.store(transaction, version, changed, self._targets)
