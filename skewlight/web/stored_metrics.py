"""The gauges that are read from the database at each scrape."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from skewlight.alerts.records import read_alerts
from skewlight.metrics.definitions import StoredGauge
from skewlight.schema.times import parse_time
from skewlight.store import backlog_gauges
from skewlight.store.database import Database, DatabaseError
from skewlight.store.health import read_sealing
from skewlight.store.status import read_status

_LEVELS = ["healthy", "too-little-data", "notice", "page", "degraded", "stale"]


class StoredMetrics(Collector):
    def __init__(self, database: Database):
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            figures = self._read()
        except DatabaseError:
            # The process's own counters must still get out while the database is away.
            return
        for gauge in (member.value for member in StoredGauge):
            family = GaugeMetricFamily(gauge.name, gauge.text, labels=gauge.labels)
            for labels, own in figures.items():
                for series, value in _series(labels, own.get(gauge.source)):
                    family.add_metric(series, value)
            yield family

    def _read(self) -> dict[tuple[str, ...], dict[str, Any]]:
        """By model and version; and under no labels, what is true of the whole database."""
        with self._database.read() as transaction:
            figures: dict[Any, Any] = {(): read_sealing(transaction)}
            figures[()]["undelivered"] = backlog_gauges.count_failed_deliveries(transaction)
            unmonitored = backlog_gauges.count_unmonitored_events(transaction)
        alerts: dict[tuple[str, str], Counter[tuple[str, ...]]] = defaultdict(Counter)
        for alert in read_alerts(self._database, resolved=False):
            labels = alert["kind"], alert["feature"] or "", alert["severity"], alert["state"]
            alerts[alert["model"], alert["version"]][labels] += 1
        figures["", ""] = {"alerts": alerts["", ""]}
        for status in read_status(self._database):
            key = status["model"], status["version"]
            if status["stage"] == "retired":
                # Its last records may still wait, and a problem with those still alerts.
                figures[key] = {"pending": status["pending"] or None}
                figures[key]["alerts"] = alerts[key] if status["problems"] else None
                continue
            figures[key] = status | (status["window"] or {})
            figures[key] |= {
                "level": _LEVELS.index(status["health"]),
                "problem_kinds": {problem["kind"]: 1 for problem in status["problems"]},
                "last_event_seconds": status["last_event"] and parse_time(status["last_event"]),
                "last_judged_seconds": status["last_judged"] and parse_time(status["last_judged"]),
                "unmonitored": unmonitored.get(status["bundle_digest"], 0),
                "alerts": alerts[key],
            }
        return figures


def _series(labels: tuple[str, ...], value: Any) -> Iterator[tuple[tuple[str, ...], float]]:
    """A dict's keys, and a list's places from 1, are further labels."""
    if isinstance(value, list):
        value = {str(place): own for place, own in enumerate(value, 1)}
    if isinstance(value, dict):
        for key, own in value.items():
            yield from _series(labels + (key if isinstance(key, tuple) else (key,)), own)
    elif value is not None:
        yield labels, float(value)
