"""Wiring the roles together. One process runs any of them, on any store."""

import gc
import logging
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import sqlalchemy as sa

from skewlight.alerts.delivery import AlertDispatcher
from skewlight.alerts.health_alerts import HealthAlerts
from skewlight.alerts.targets import Target
from skewlight.audit.labels import LabelMatcher
from skewlight.audit.retention import Retention
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.proofs import seal_if_able
from skewlight.audit.sealing.sealer import Sealer
from skewlight.bundle.bundle import Bundle
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.intake import Intake
from skewlight.consumer.loop import Consumer
from skewlight.consumer.sampler import Sampling
from skewlight.consumer.sources.base import Source
from skewlight.consumer.sources.dead_letter_source import RejectSource
from skewlight.consumer.sources.files import LineSource
from skewlight.consumer.sources.http import PostSource
from skewlight.metrics import definitions as metrics
from skewlight.monitors.findings import Policy
from skewlight.schema import defaults
from skewlight.schema.base import SkewlightError, quoted
from skewlight.schema.failures import BUNDLE_OUTDATED, UNSEALED, Failure
from skewlight.service.loops import Loop
from skewlight.service.monitor import Monitor
from skewlight.service.question_kinds import ANSWERS
from skewlight.store import queue
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database
from skewlight.store.errors import safe_cause
from skewlight.store.heartbeats import NO_MODEL, Heartbeat
from skewlight.store.tables import models
from skewlight.workers.questions import Answerer
from skewlight.workers.worker import Worker

log = logging.getLogger(__name__)

_OBJECTS_PER_COLLECTION = 200_000
_HEALTH_SECONDS = 2


@dataclass(frozen=True)
class Plan:
    sources: Sequence[str] = ()
    roles: Sequence[str] = defaults.ROLES
    sampling: Sampling = field(default_factory=Sampling)
    policy: Policy = field(default_factory=Policy)
    format: LogFormat = field(default_factory=LogFormat)
    targets: Sequence[Target] = ()
    kafka: Sequence[str] = ()
    start: str = defaults.KAFKA_START
    ignore_other_models: bool = False
    shared_bundles: Path | None = None
    listen: str | None = None
    ingest_tokens: Sequence[str] = ()
    lease: float = defaults.LEASE_SECONDS
    model_timeout: float = defaults.MODEL_TIMEOUT_SECONDS
    retention: float | None = None
    keys: Path | None = None
    trusted_proxies: Sequence[str] = ()
    user_header: str = defaults.USER_HEADER
    proxy_role: str = defaults.PROXY_ROLE
    display_names: Sequence[str] = ()
    #: Whether a web role also does what its pages wait for: answering, and sealing if it can.
    self_reliant: bool = False
    #: Whether the log may show the link with the owner's token. JSON logs are collected and kept.
    show_token: bool = False

    @property
    def finite(self) -> bool:
        """Whether the run ends by itself, as it does on files."""
        endless = any(source == "http" or source.startswith("kafka://") for source in self.sources)
        return "consumer" in self.roles and not endless


class Service:
    def __init__(self, database: Database, bundles: Sequence[Bundle], plan: Plan):
        if "consumer" in plan.roles and not (plan.sources and (bundles or not plan.finite)):
            raise SkewlightError(
                "A consumer needs a bundle and a --source: a file, -, kafka://HOST:PORT/TOPIC or "
                "http."
            )
        self._database, self._plan = database, plan
        self.catalog = Catalog(database, bundles, plan.shared_bundles)
        if bundles:
            names = {
                name
                for bundle in bundles
                for name in (*bundle.schema.names, *bundle.schema.players)
            }
            if unknown := {feature for feature, _ in plan.policy.overrides} - names - {None}:
                raise SkewlightError(f"--tolerance names {quoted(unknown)}, which no bundle has.")
        for bundle in bundles:
            if bundle.output.classes and plan.policy.default_label is not None:
                bundle.output.class_index(plan.policy.default_label)
        self.stop = threading.Event()
        self._loops: list[Loop] = []
        self._consumers: list[Consumer] = []
        self.sources: list[Source] = []
        self._posts = (
            PostSource(database) if "http" in plan.sources and "consumer" in plan.roles else None
        )
        self._monitor = Monitor(database, self.catalog, plan.policy, plan.targets)
        self._worker = Worker(database, self.catalog, plan.lease, plan.model_timeout)
        self._health_alerts = HealthAlerts(database, plan.targets, "monitor" in plan.roles)
        self._sealer_heartbeat = Heartbeat(database, "sealer")
        self._couriers = [AlertDispatcher(database, target) for target in plan.targets]
        self._keys = Keys(database, plan.keys)
        self._sealer, self._labels = Sealer(database, self._keys), LabelMatcher(database)
        self._retention = (
            Retention(database, plan.retention, self._keys) if plan.retention else None
        )
        self._started = False

    def run(self, progress: Callable[[str, float | None], None] | None = None) -> bool:
        """Until the work is done, which returns True, or `stop` is set."""
        with ExitStack() as cleanup:
            self._start(cleanup)
            while not self.stop.wait(0.05) and not (self._plan.finite and self._drained()):
                if progress:
                    progress(self._describe_progress(), None)
                for loop in self._loops:
                    if loop.fatal:
                        cause = safe_cause(loop.fatal)
                        raise SkewlightError(
                            f"The {loop.name} gave up: {cause}\nNothing is lost: run again to go "
                            "on."
                        )
            finished = not self.stop.is_set()
        if finished:
            self._finish()
        elif "monitor" in self._plan.roles or self._plan.self_reliant:
            # What the other loops stored on their way out.
            with suppress(sa.exc.DBAPIError):
                seal_if_able(self._database, self._keys)
        return finished

    def _finish(self) -> None:
        """Complete a run whose input has ended. Raises if a model's work could not be done."""
        self._worker.heartbeat.beat("finished")
        if "monitor" in self._plan.roles:
            steps: list[Callable[[], bool]] = [
                lambda: self._monitor.step(final=True),
                self._labels.step,
                *([self._retention.step] if self._retention else []),
                self._seal,
                lambda: self._health_alerts.step(final=True),
                *(courier.step for courier in self._couriers),
            ]
            for step in steps:
                while step():
                    pass
            self._sealer_heartbeat.beat("finished")
        failures = self._monitor.heartbeat.failures() | self._worker.heartbeat.failures()
        failures |= {model.id: model.failure for model in self.catalog.missing()}
        with self._database.read() as connection:
            backlogs = queue.backlogs(connection)
        causes = [
            f"{model.name} version {model.version}: {failures[model.id].cause}"
            for model in self.catalog.versions()
            if model.id in failures
            and failures[model.id].kind != BUNDLE_OUTDATED
            and (model.stage == "live" or backlogs[model.id] != queue.Backlog(0, 0))
        ]
        if causes:
            raise SkewlightError("\n".join([*causes, "Nothing is lost: run again to go on."]))

    def _seal(self) -> bool:
        """A lost key is a failure at once, and not only when there is something to sign."""
        try:
            has_more = self._sealer.step()
            self._keys.private()
        except SkewlightError as error:
            self._sealer_heartbeat.report(
                NO_MODEL, Failure(UNSEALED, f"Nothing is sealed. {error}")
            )
            self._sealer_heartbeat.beat()
            raise
        self._sealer_heartbeat.report(NO_MODEL)
        self._sealer_heartbeat.beat()
        return has_more

    def _describe_progress(self) -> str:
        with self._database.read() as connection:
            events, explained = connection.execute(
                sa.select(*map(sa.func.sum, models.c["events", "explained"]))
            ).one()
        return f"{events:,} events read, {explained:,} explained"

    def _start(self, cleanup: ExitStack) -> None:
        plan = self._plan
        cleanup.callback(self._close_consumers)
        cleanup.callback(self._sign_off)
        cleanup.callback(self._stop_loops)
        if plan.listen or not plan.finite:
            cleanup.callback(self._serve())
        if "consumer" in plan.roles:
            for source in plan.sources:
                self.sources.append(self._open(source))
                intake = Intake(self.catalog, plan.ignore_other_models)
                consumer = Consumer(
                    self._database, self.sources[-1], intake, plan.sampling, plan.format
                )
                self._consumers.append(consumer)
                self._add("consumer", consumer.step, pace=0, rest=0.1)
        if "worker" in plan.roles:
            self._add("worker", self._worker.step, pace=0.1, rest=0.1)
            self._add("worker", self._worker.gpu_step, pace=0.1, rest=0.1)
        # Any role may be the one that is left to say that the monitor is gone.
        if not (plan.finite or plan.self_reliant):
            self._add("health", self._health_alerts.step, pace=0, rest=_HEALTH_SECONDS)
        for courier in self._couriers:
            self._add("courier", courier.step, pace=0, rest=0.5)
        if "monitor" in plan.roles:
            self._add("monitor", self._monitor.step, pace=0.25, rest=0.25)
            for kind, count in Counter(target.kind for target in plan.targets).items():
                metrics.TARGETS.labels(kind).set(count)
            self._add("sealer", self._seal, pace=0, rest=1)
            self._add("labels", self._labels.step, pace=0, rest=10)
            if self._retention:
                self._add("retention", self._retention.step, pace=0.2, rest=60)
        if "worker" in plan.roles or plan.self_reliant:
            answerer = Answerer(self._database, self.catalog, ANSWERS)
            self._add("answerer", answerer.step, pace=0, rest=0.05)
        if plan.self_reliant:
            self._add("sealer", self._seal_if_able, pace=0, rest=1)
            threading.Thread(target=self._load_models, name="loader", daemon=True).start()
        # Batches make many short-lived objects, and each collection would walk the frameworks too.
        cleanup.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(_OBJECTS_PER_COLLECTION)
        for loop in self._loops:
            loop.start()
        self._started = True

    def _seal_if_able(self) -> bool:
        return self._keys.can_sign and self._sealer.step()

    def _load_models(self) -> None:
        """So that the first what-if is as quick as any. One that fails says so when asked."""
        for model in self.catalog.deployed():
            with suppress(Exception):
                if model.stage != "retired":
                    model.bundle.explain(model.bundle.examples[:1])

    def _add(self, role: str, step: Callable[[], bool], pace: float, rest: float) -> None:
        self._loops.append(Loop(role, step, self.stop, self._plan.finite, pace, rest))

    def _open(self, source: str) -> Source:
        ours = [model.id for model in self.catalog.deployed()]
        if source.startswith("kafka://"):
            from skewlight.consumer.sources.kafka import KafkaSource

            return KafkaSource(self._database, source, self._plan.kafka, self._plan.start)
        if source == "http" and self._posts:
            return self._posts
        return (
            RejectSource(self._database, ours)
            if source == "rejects"
            else LineSource.open(self._database, source, ours)
        )

    def _serve(self) -> Callable[[], None]:
        from skewlight.web.access import Gate
        from skewlight.web.app import create_app
        from skewlight.web.server import Server
        from skewlight.web.site import Site, parse_display_names

        plan, database = self._plan, self._database
        server = Server(plan.listen or defaults.LISTEN_ADDRESS)
        proxy = plan.trusted_proxies, plan.user_header, plan.proxy_role
        gate = Gate(database, server.is_loopback, plan.ingest_tokens, *proxy)
        site = Site(database, self._keys, gate, parse_display_names(plan.display_names))
        has_pages = "web" in plan.roles
        gate.check_setup(has_pages, takes_events=self._posts is not None)
        server.start(
            create_app(site, plan.roles, self._dead_roles, self._unready_roles, self._posts)
        )
        if has_pages:
            log.info("%s", gate.welcome(server.url, plan.show_token))
        else:
            log.info("Serving %s/metrics", server.url)
        return server.stop

    def _dead_roles(self) -> dict[str, str]:
        running = self._loops if self._started else []
        return {loop.name: "stuck" for loop in running if loop.stuck or not loop.is_alive()}

    def _unready_roles(self) -> dict[str, str]:
        problems = {loop.name: loop.problem for loop in self._loops if loop.problem}
        for consumer in self._consumers:
            if consumer.problem:
                problems["source"] = consumer.problem
        return problems if self._started else problems | {"process": "starting"}

    def _drained(self) -> bool:
        """Whether a run that should end has done all that it can."""
        # Read first: a consumer that has finished by now has stored all that the backlogs show.
        all_read = all(consumer.finished for consumer in self._consumers)
        all_waiting = all(consumer.finished or consumer.is_paused for consumer in self._consumers)
        if not all_waiting:
            return False
        deployed = self.catalog.deployed()
        with self._database.read() as connection:
            backlogs = queue.backlogs(connection)
        has_worker = "worker" in self._plan.roles
        hopeless = {model.id for model in deployed if self._worker.gave_up_on(model.id)}
        for model in deployed:
            backlog = backlogs[model.id]
            is_explaining = has_worker and (backlog.pending or self._worker.is_busy_with(model.id))
            if model.id not in hopeless and (backlog.deferred or is_explaining):
                return False
        in_use = {model.id for model in deployed if model.stage != "retired"}
        is_stuck = in_use <= hopeless and bool(hopeless or self.catalog.missing())
        return all_read or is_stuck

    def _stop_loops(self) -> None:
        self.stop.set()
        for loop in self._loops:
            if loop.is_alive():
                loop.join(20)
        self._worker.close()
        self._monitor.close()

    def _sign_off(self) -> None:
        heartbeats = [
            *(consumer.heartbeat for consumer in self._consumers),
            self._worker.heartbeat,
            self._monitor.heartbeat,
            self._sealer_heartbeat,
        ]
        with suppress(sa.exc.DBAPIError):
            for heartbeat in heartbeats:
                heartbeat.sign_off()

    def _close_consumers(self) -> None:
        for consumer in self._consumers:
            consumer.close()
