"""The gauges that are read from the database at each scrape."""

from collections.abc import Iterator

import sqlalchemy as sa
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from skewlight.audit.database import Database
from skewlight.audit.status import read_status
from skewlight.metrics.definitions import Stored


class StoredMetrics(Collector):
    def __init__(self, database: Database):
        self._database = database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        try:
            statuses = [
                status for status in read_status(self._database) if status["stage"] != "retired"
            ]
        except sa.exc.DBAPIError:
            # The process's own counters must still get out while the database is away.
            return
        for gauge in (member.value for member in Stored):
            family = GaugeMetricFamily(f"skewlight_{gauge.name}", gauge.text, labels=gauge.labels)
            for status in statuses:
                value, model = (
                    (status | (status["window"] or {})).get(gauge.key),
                    [status["model"], status["version"]],
                )
                if isinstance(value, dict):
                    for feature, number in value.items():
                        family.add_metric([*model, feature], number)
                elif value is not None:
                    family.add_metric(model, value)
            yield family
