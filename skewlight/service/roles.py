"""Wiring: the parts that a plan needs, and the loop that runs each of them."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, suppress

from skewlight.alerts.delivery import AlertDispatcher
from skewlight.alerts.health_alerts import HealthAlerts
from skewlight.audit.labels import LabelMatcher
from skewlight.audit.retention import Retention
from skewlight.audit.sealing.keys import Keys
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.intake import Intake
from skewlight.consumer.loop import Consumer
from skewlight.consumer.sources.base import Source
from skewlight.consumer.sources.dead_letter_source import RejectSource
from skewlight.consumer.sources.file_addresses import open_files
from skewlight.consumer.sources.http import PostSource
from skewlight.metrics import definitions as metrics
from skewlight.monitors.fairness.watch import FairnessWatch
from skewlight.schema.errors import SkewlightError
from skewlight.service.assessments import Reassessor
from skewlight.service.decay_role import quality_role
from skewlight.service.ledger_role import LedgerRole
from skewlight.service.loops import Loop
from skewlight.service.monitor import Monitor
from skewlight.service.plan import Plan
from skewlight.service.question_kinds import ANSWERS, URGENT_ANSWERS
from skewlight.service.sealing import SealingRole
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database, DatabaseError
from skewlight.workers.questions import QuestionAnswerer
from skewlight.workers.worker import Worker

_HEALTH_SECONDS = 2
#: How long a web role leaves a question to the workers, before it loads the model itself.
_WORKER_SECONDS = 0.5
#: How many seconds a loop gets to end its step when the process stops.
_STOPPING_SECONDS = 20


class Roles:
    """The parts of one process. Nothing runs until `start` is called."""

    def __init__(self, database: Database, catalog: Catalog, plan: Plan, stop: threading.Event):
        self.database = database
        self.catalog = catalog
        self.plan = plan
        self._stop = stop
        takes_posts = "http" in plan.sources and "consumer" in plan.roles
        self.posts = PostSource(database) if takes_posts else None
        self.sources: list[Source] = []
        self.consumers: list[Consumer] = []
        self.monitor = Monitor(database, catalog, plan.policy, plan.targets)
        self.worker = Worker(database, catalog, plan.lease, plan.model_timeout)
        self.rescorer = Reassessor(database, catalog, True, plan.model_timeout)
        self.estimator = Reassessor(database, catalog, with_model=False)
        self.health_alerts = HealthAlerts(database, plan.targets, "monitor" in plan.roles)
        pages_url = plan.pages_url
        self.dispatchers = [AlertDispatcher(database, target, pages_url) for target in plan.targets]
        self.keys = Keys(database, plan.keys)
        self.sealing = SealingRole(database, self.keys)
        self.labels = LabelMatcher(database)
        self.retention = Retention(database, plan.retention, self.keys) if plan.retention else None
        self.ledger = LedgerRole(database, self.retention)
        self.fairness = FairnessWatch(database, catalog, plan.policy.fairness_limits)
        self.quality = quality_role(database, catalog, plan.policy, plan.targets)
        self.loops: list[Loop] = []
        self.started = False

    def start(self) -> None:
        """Open the sources, and start a loop for each part that the plan's roles need."""
        plan = self.plan
        if "consumer" in plan.roles:
            for address in plan.sources:
                self._add_consumer(address)
        if "worker" in plan.roles:
            self._add_loop("worker", self.worker.step, pace=0.1, rest=0.1)
            self._add_loop("worker", self.worker.gpu_step, pace=0.1, rest=0.1)
            self._add_loop("assessor", self.rescorer.step, pace=1, rest=1)
        # Any role may be the one that is left to say that the monitor is gone.
        if not (plan.finite or plan.self_reliant):
            self._add_loop("health", self.health_alerts.step, pace=0, rest=_HEALTH_SECONDS)
        for dispatcher in self.dispatchers:
            self._add_loop("courier", dispatcher.step, pace=0, rest=0.5)
        if "monitor" in plan.roles:
            self._add_monitor()
        if "worker" in plan.roles or plan.self_reliant:
            answerer = QuestionAnswerer(self.database, self.catalog, ANSWERS)
            self._add_loop("answerer", answerer.step, pace=0, rest=0.05)
        elif "web" in plan.roles:
            stand_in = QuestionAnswerer(
                self.database, self.catalog, URGENT_ANSWERS, _WORKER_SECONDS
            )
            self._add_loop("answerer", stand_in.step, pace=0, rest=0.2)
        if plan.self_reliant:
            self._add_loop("sealer", self.sealing.step_if_able, pace=0, rest=1)
            threading.Thread(target=self._load_models, name="loader", daemon=True).start()
        for loop in self.loops:
            loop.start()
        self.started = True

    def close(self) -> None:
        """Stop the loops, sign off and close the sources. Each is done even if another fails."""
        with ExitStack() as cleanup:
            cleanup.callback(self._close_consumers)
            cleanup.callback(self._sign_off)
            self._stop_loops()

    def dead(self) -> dict[str, str]:
        """Return the loops that only a restart of the process can mend, each with the reason."""
        running = self.loops if self.started else []
        return {loop.name: "stuck" for loop in running if loop.stuck or not loop.is_alive()}

    def unready(self) -> dict[str, str]:
        """Return the parts that cannot work right now, each with the reason."""
        problems = {loop.name: loop.problem for loop in self.loops if loop.problem}
        for consumer in self.consumers:
            if consumer.problem:
                problems["source"] = consumer.problem
        return problems if self.started else problems | {"process": "starting"}

    def _add_loop(self, role: str, step: Callable[[], bool], pace: float, rest: float) -> None:
        clock = self.database.clock
        self.loops.append(Loop(role, step, self._stop, self.plan.finite, pace, rest, clock))

    def _add_consumer(self, address: str) -> None:
        source, format = self._open_source(address)
        self.sources.append(source)
        intake = Intake(self.catalog, self.plan.ignore_other_models)
        consumer = Consumer(self.database, source, intake, self.plan.sampling, format)
        self.consumers.append(consumer)
        self._add_loop("consumer", consumer.step, pace=0, rest=0.1)

    def _open_source(self, address: str) -> tuple[Source, LogFormat]:
        format = self.plan.format
        if address.startswith("kafka://"):
            from skewlight.consumer.sources.kafka import KafkaSource

            return KafkaSource(self.database, address, self.plan.kafka, self.plan.start), format
        if address == "http" and self.posts:
            return self.posts, format
        # A model whose bundle is missing reads a file too. Its events wait in the database.
        if not self.catalog.versions():
            raise SkewlightError(
                f"The database has no model that could read {address}. Name a BUNDLE."
            )
        if address == "rejects":
            model_ids = [model.id for model in self.catalog.deployed()]
            return RejectSource(self.database, model_ids), format
        return open_files(self.database, self.catalog, address, format, self.plan.watch)

    def _add_monitor(self) -> None:
        self._add_loop("monitor", self.monitor.step, pace=0.25, rest=0.25)
        self._add_loop("assessor", self.estimator.step, pace=5, rest=5)
        for kind, count in Counter(target.kind for target in self.plan.targets).items():
            metrics.TARGETS.labels(kind).set(count)
        self._add_loop("sealer", self.sealing.step, pace=0, rest=1)
        self._add_loop("ledger", self.ledger.step, pace=0, rest=1)
        self._add_loop("labels", self.labels.paced_step, pace=0, rest=2)
        # A run on files judges its quality and fairness once, at its end.
        if not self.plan.finite:
            self._add_loop("quality", self.quality.step, pace=0, rest=1)
            self._add_loop("fairness", self.fairness.step, pace=0.5, rest=1)
        # A run on files may replay old events. They are all judged before retention begins.
        if self.retention and not self.plan.finite:
            self._add_loop("retention", self.retention.step, pace=0.2, rest=60)

    def _load_models(self) -> None:
        """So that the first what-if is as quick as any. One that fails says so when asked."""
        for model in self.catalog.deployed():
            with suppress(Exception):
                if model.stage != "retired":
                    model.bundle.explain(model.bundle.examples[:1])

    def _stop_loops(self) -> None:
        self._stop.set()
        for loop in self.loops:
            if loop.is_alive():
                loop.join(_STOPPING_SECONDS)
        self.worker.close()
        self.monitor.close()

    def _sign_off(self) -> None:
        heartbeats = [
            *(consumer.heartbeat for consumer in self.consumers),
            self.worker.heartbeat,
            self.monitor.heartbeat,
            self.sealing.heartbeat,
            self.ledger.heartbeat,
        ]
        with suppress(DatabaseError):
            for heartbeat in heartbeats:
                heartbeat.sign_off()

    def _close_consumers(self) -> None:
        for consumer in self.consumers:
            consumer.close()
