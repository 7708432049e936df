"""A Prometheus collector that reads the values of every `StoredGauge` from the database."""

from collections import defaultdict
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

#: A model's health is reported as its index in this list.
_HEALTH_LEVELS = ["healthy", "too-little-data", "notice", "page", "degraded", "stale"]

#: The values of a series's labels, in the order of the gauge's definition.
LabelValues = tuple[str, ...]
#: The values of several gauges, each under the `key` of the gauge's definition.
GaugeValues = dict[str, Any]


class StoredMetrics(Collector):
    def __init__(self, database: Database):
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            values_by_labels = self._read()
        except DatabaseError:
            # The scrape must still deliver the process's own metrics while the database is down.
            return
        for member in StoredGauge:
            gauge = member.value
            family = GaugeMetricFamily(gauge.name, gauge.help, labels=gauge.labels)
            for labels, values in values_by_labels.items():
                for series_labels, value in _series(labels, values.get(gauge.key)):
                    family.add_metric(series_labels, value)
            yield family

    def _read(self) -> dict[LabelValues, GaugeValues]:
        """Return the values by model and version. Those of the whole database have no labels."""
        with self._database.read() as transaction:
            database_values = read_sealing(transaction)
            database_values["undelivered"] = backlog_gauges.count_failed_deliveries(transaction)
            unmonitored_by_digest = backlog_gauges.count_unmonitored_events(transaction)
        alert_values = self._read_alerts()
        # An alert that belongs to no single model has an empty model and version.
        no_model = ("", "")
        values_by_labels: dict[LabelValues, GaugeValues] = {
            (): database_values,
            no_model: alert_values[no_model],
        }
        for status in read_status(self._database):
            labels = (status["model"], status["version"])
            if status["stage"] == "retired":
                values_by_labels[labels] = _retired_values(status, alert_values[labels])
            else:
                unmonitored = unmonitored_by_digest.get(status["bundle_digest"], 0)
                values_by_labels[labels] = _active_values(status, alert_values[labels], unmonitored)
        return values_by_labels

    def _read_alerts(self) -> defaultdict[LabelValues, GaugeValues]:
        """Return the gauges of the unresolved alerts, by model and version."""
        gauges: defaultdict[LabelValues, GaugeValues] = defaultdict(lambda: defaultdict(dict))
        for alert in read_alerts(self._database, resolved=False):
            values = gauges[alert["model"], alert["version"]]
            alert_id = str(alert["id"])
            about = alert["cause"], alert["feature"] or ""
            values["alerts"][alert_id, alert["kind"], *about, alert["severity"], alert["state"]] = 1
            values["changed_decisions"][alert_id, *about] = alert["changed_decisions"]
        return gauges


def _active_values(
    status: dict[str, Any], alert_values: GaugeValues, unmonitored_events: int
) -> GaugeValues:
    last_event = status["last_event"]
    last_judged = status["last_judged"]
    return {
        **status,
        **(status["window"] or {}),
        **_quality_values(status["quality"]),
        "level": _HEALTH_LEVELS.index(status["health"]),
        "problem_kinds": {problem["kind"]: 1 for problem in status["problems"]},
        "last_event_seconds": parse_time(last_event) if last_event else None,
        "last_judged_seconds": parse_time(last_judged) if last_judged else None,
        "unmonitored": unmonitored_events,
        **alert_values,
    }


def _retired_values(status: dict[str, Any], alert_values: GaugeValues) -> GaugeValues:
    """A retired version reports only its pending records, and its alerts while it has problems."""
    return {
        "pending": status["pending"] or None,
        **(alert_values if status["problems"] else {}),
    }


def _quality_values(lines: list[dict[str, Any]]) -> GaugeValues:
    """`lines` are a version's latest figures, the oldest period first."""
    values: GaugeValues = defaultdict(dict)
    for line in lines:
        metric = line["metric"]
        basis = line["basis"]
        if metric == "psi":
            values["score_psi"] = line["value"]
            continue
        for key in ("value", "low", "high"):
            values[f"quality_{key}"][metric, basis] = line[key]
        values["quality_validation"][metric] = line["validation"]
        values["quality_until"][basis] = parse_time(line["until"])
        values["label_coverage"][basis] = line["labelled"] / line["events"]
    return values


def _series(labels: LabelValues, value: Any) -> Iterator[tuple[LabelValues, float]]:
    """Flatten a nested value into series. None gives no series.

    A dictionary's keys become further labels, and so do a list's positions, counted from 1.

    >>> list(_series(("fraud",), {"age": [0.4, 0.6], "shop": None}))
    [(('fraud', 'age', '1'), 0.4), (('fraud', 'age', '2'), 0.6)]
    """
    if isinstance(value, list):
        value = {str(position): element for position, element in enumerate(value, start=1)}
    if isinstance(value, dict):
        for key, element in value.items():
            further_labels = key if isinstance(key, tuple) else (key,)
            yield from _series(labels + further_labels, element)
    elif value is not None:
        yield labels, float(value)
