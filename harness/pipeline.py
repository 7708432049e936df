"""Events through the real consumer, worker and monitor, on SQLite, one step after another."""

import io
import logging
import tempfile
from contextlib import closing, contextmanager
from unittest import mock

import numpy as np

from skewlight.alerts.health_alerts import HealthAlerts
from skewlight.alerts.records import read_alerts
from skewlight.audit.labels import LabelMatcher
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.intake import Intake
from skewlight.consumer.loop import Consumer
from skewlight.consumer.sampler import Sampling
from skewlight.consumer.sources.files import LineSource
from skewlight.demo.flights import write_events
from skewlight.monitors.findings import Policy
from skewlight.service import assessments
from skewlight.service.assessments import Reassessor
from skewlight.service.decay_role import quality_role
from skewlight.service.monitor import Monitor
from skewlight.store.catalog import Catalog
from skewlight.store.database import Database
from skewlight.store.ledger import parts
from skewlight.workers.worker import Worker

logging.getLogger("skewlight").setLevel(logging.ERROR)
START = np.datetime64("2026-01-01T00:00:00")


class Pipeline:
    #: How long a page waits for its diagnosis. It is long, so that a busy machine changes nothing.
    diagnosis_seconds = 60

    def __init__(self, database, bundle, rate=0.01, policy=None, targets=()):
        self.database = database
        self.bundle = bundle
        self.events = 0
        self.catalog = Catalog(database, [bundle])
        self.sampling = Sampling(rate)
        self.worker = Worker(database, self.catalog, lease=30)
        self.labels = LabelMatcher(database)
        self.policy = policy or Policy(silent_after=0)
        self.monitor = Monitor(database, self.catalog, self.policy, targets)
        self.quality = quality_role(database, self.catalog, self.policy, targets)
        self.rescorer = Reassessor(database, self.catalog, with_model=True)
        self.health_alerts = HealthAlerts(database, targets, is_monitor=True)

    def feed(self, features, times=None, served=None, prefix=None):
        """Serve these rows and pass them through. Their ids are the prefix and the row's number."""
        if times is None:
            numbers = np.arange(self.events, self.events + len(features))
            times = START + numbers * np.timedelta64(10, "s")
        served = self.bundle.predict(features) if served is None else served
        file = io.BytesIO()
        write_events(file, features, served, times, prefix or f"{self.events}-")
        self.events += len(features)
        return self.feed_bytes(file.getvalue())

    def feed_bytes(self, lines, format=None):
        model_ids = [model.id for model in self.catalog.deployed()]
        source = LineSource(self.database, io.BytesIO(lines), model_ids)
        consumer = Consumer(
            self.database, source, Intake(self.catalog), self.sampling, format or LogFormat()
        )
        while not consumer.finished:
            consumer.step()
            self.explain_pending()
        return self.settle()

    def explain_pending(self):
        """Let the worker finish. One step is not enough, since a slow batch outlasts its step."""
        while self.worker.step():
            pass

    def settle(self):
        """Let the monitor judge all that has been fed."""
        while self.labels.step():
            pass
        with mock.patch.object(assessments, "_FIRST_ASSESSMENT_SECONDS", self.diagnosis_seconds):
            while self.monitor.step(final=True):
                pass
        assert not self.monitor.heartbeat.failures()
        with self.database.read() as transaction:
            has_labels = any(parts.heads(transaction, "labels").values())
        # This takes time, so a run without labels calls it only if it is about quality.
        if has_labels:
            self.quality.finish()
        self.health_alerts.step(final=True)
        return self

    def rescore(self):
        """Let the worker count each break's changed decisions with the model."""
        while self.rescorer.step(final=True):
            pass
        return self

    def alerts(self):
        return list(read_alerts(self.database))

    def pages(self):
        return [alert for alert in self.alerts() if alert["severity"] == "page"]


@contextmanager
def pipeline(bundle, **settings):
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder,
        closing(Database(f"sqlite:///{folder}/db")) as database,
    ):
        yield Pipeline(database, bundle, **settings)
