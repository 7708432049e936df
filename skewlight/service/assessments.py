"""Keeping the headlines of breaks up to date from the ledger.

No alert waits for a model. The monitor diagnoses a break just before it announces it, and
estimates the changed decisions from the bundle. Workers then count them with the model, and go on
doing so while the alert is open. If no worker does, the monitor's role renews its estimate.
"""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import partial

import msgspec

from skewlight.alerts import delivery
from skewlight.alerts.assessment import Assessment
from skewlight.alerts.tracked_alert import TrackedAlert
from skewlight.analysis.impact.assessment import assess, basis_of, needs_assessment
from skewlight.analysis.impact.traffic import Traffic
from skewlight.schema import defaults
from skewlight.store import alerts, assessments
from skewlight.store.alerts import AlertRow
from skewlight.store.catalog import Catalog, Deployed
from skewlight.store.database import Database
from skewlight.store.errors import safe_cause
from skewlight.workers.model_tasks import ModelTasks, start_thread
from skewlight.workers.timeouts import TimedCalls

log = logging.getLogger(__name__)

#: An announcement waits at most this long for its diagnosis, since the ledger's store may be slow.
_FIRST_ASSESSMENT_SECONDS = 1.5
#: An assessment is renewed after this long, by a worker or else by the monitor's role.
_RESCORING_SECONDS = 5
_ESTIMATING_SECONDS = 60
#: Assessing one model's alerts takes at most this share of the time.
_TIME_SHARE = 0.1
#: Loading the model and scoring a sample may take this many times as long as one call of it.
_TIMEOUT_FACTOR = 5


class FirstAssessor:
    """Gives one model's alerts their assessments within the monitor's round."""

    def __init__(self, database: Database, model: Deployed):
        self._database = database
        self._model = model
        self._running: list[Future[Assessment]] = []

    def prepare(self, tracked: Sequence[TrackedAlert], latest_time: float) -> None:
        """Take up newer assessments, and assess the breaks that are about to be announced."""
        breaks = [alert for alert in tracked if needs_assessment(self._model.bundle, alert)]
        if not breaks:
            return
        with self._database.read() as transaction:
            stored = assessments.read(transaction, [alert.id for alert in breaks if alert.id])
        for alert in breaks:
            alert.take_up(stored.get(alert.id or 0))
        due = [
            alert
            for alert in breaks
            if not alert.current_assessment and (alert.id is None or delivery.announcement(alert))
        ]
        if due and all(future.done() for future in self._running):
            self._assess(due, latest_time)

    def _assess(self, due: list[TrackedAlert], latest_time: float) -> None:
        traffic = Traffic.until_now(self._database, self._model.id, self._model.bundle)
        self._running = []
        for alert in due:
            # The thread may outlast this round, in which the monitor goes on changing the alert.
            copy = replace(alert, members=dict(alert.members))
            until = max(latest_time, alert.time)
            self._running.append(start_thread(partial(assess, traffic, copy, False, until))[0])
        wait(self._running, _FIRST_ASSESSMENT_SECONDS)
        for alert, future in zip(due, self._running, strict=True):
            if future.done() and (error := future.exception()):
                log.error("Cannot diagnose a break of %s: %s", self._model.title, safe_cause(error))
            elif future.done():
                alert.assessment = future.result()


class Reassessor:
    """Renews the assessments of all models. A worker's does so `with_model`."""

    def __init__(
        self,
        database: Database,
        catalog: Catalog,
        with_model: bool,
        model_timeout: float = defaults.MODEL_TIMEOUT_SECONDS,
    ):
        self._database = database
        self._catalog = catalog
        self._with_model = with_model
        self._timeout = _TIMEOUT_FACTOR * model_timeout
        self._tasks = ModelTasks("assessor", database.clock)
        self._calls: dict[int, TimedCalls] = defaultdict(TimedCalls)
        self._resting_until: dict[int, float] = defaultdict(float)

    def step(self, final: bool = False, skips: Callable[[int], bool] = lambda _: False) -> bool:
        """Return whether there was work. `final` says that the input has ended."""
        rows_by_model = defaultdict(list)
        with self._database.read() as transaction:
            for row in alerts.read_without_final_assessment(transaction):
                rows_by_model[row.model_id].append(row)
        worked = False
        for model in self._catalog.deployed():
            is_rested = final or self._database.clock.monotonic() >= self._resting_until[model.id]
            has_work = bool(rows_by_model[model.id]) and is_rested
            if (has_work or self._tasks.is_running(model.id)) and not skips(model.id):
                task = partial(self._renew, model, rows_by_model[model.id], final)
                worked |= self._tasks.run(model.id, model.title, task)
        return worked

    def _renew(self, model: Deployed, rows: list[AlertRow], final: bool) -> bool:
        clock = self._database.clock
        started = clock.monotonic()
        traffic = Traffic.until_now(self._database, model.id, model.bundle)
        worked = False
        # The latest alert is the one that somebody is looking at.
        for row in reversed(rows):
            alert = TrackedAlert.from_row(row)
            if not needs_assessment(model.bundle, alert):
                if alert.state == "resolved":
                    self._save(row.id, Assessment(alert.subject, "", clock.now(), False), True)
            elif self._is_due(traffic, alert, final):
                compute = partial(assess, traffic, alert, self._with_model)
                assessment = self._calls[model.id].call(compute, self._timeout)
                self._save(row.id, assessment, self._with_model and alert.state == "resolved")
                worked = True
        self._resting_until[model.id] = started + (clock.monotonic() - started) / _TIME_SHARE
        return worked

    def _is_due(self, traffic: Traffic, alert: TrackedAlert, final: bool) -> bool:
        current = alert.current_assessment
        if current is None or (self._with_model and not current.is_rescored):
            return True
        interval = _RESCORING_SECONDS if self._with_model else _ESTIMATING_SECONDS
        is_old = final or self._database.clock.now() >= current.made_at + interval
        return is_old and current.basis != basis_of(traffic, alert)

    def _save(self, alert_id: int, assessment: Assessment, is_final: bool) -> None:
        with self._database.write() as transaction:
            stored = assessments.read(transaction, [alert_id]).get(alert_id)
            # A worker may have counted while this estimate was being made.
            is_overtaken = stored and stored["is_rescored"] and stored["basis"] == assessment.basis
            if self._with_model or not is_overtaken:
                assessments.save(transaction, alert_id, msgspec.to_builtins(assessment), is_final)
