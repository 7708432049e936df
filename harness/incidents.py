"""Predictions and alerts that are put straight into a database, without a consumer or a monitor."""

import numpy as np
import pyarrow as pa

from skewlight.alerts import records
from skewlight.alerts.tracked_alert import TrackedAlert
from skewlight.monitors.findings import Finding, Rank
from skewlight.schema.times import format_time
from skewlight.store.catalog import enrol
from skewlight.store.ledger import context, labels, parts
from skewlight.store.ledger.columns import prediction_table
from skewlight.tables.columns import to_rows

#: The start of 2026.
START = 1_767_225_600.0
SECONDS_APART = 10.0


class StoredTraffic:
    """One version's predictions. Row n has the id "n", and by default comes 10 s after row n-1."""

    def __init__(self, database, bundle, stage="live"):
        self.database = database
        self.bundle = bundle
        self.times = np.zeros(0)
        with database.write() as transaction:
            self.model_id = enrol(transaction, bundle, stage)

    def serve(self, features, fields=None, times=None, outcomes=None):
        """Store the bundle's predictions for these rows. `fields` are columns of context."""
        output = self.bundle.output
        numbers = len(self.times) + np.arange(len(features))
        times = START + SECONDS_APART * numbers if times is None else times
        served = self.bundle.predict(features).reshape(len(features), -1)
        table = prediction_table(
            ids=numbers.astype(str).tolist(),
            times=times,
            rows=to_rows(features, self.bundle.schema.features),
            output=output,
            served=served,
            decisions=output.decisions(served),
            context=context.from_arrow(
                {name: pa.array(values) for name, values in (fields or {}).items()}
            ),
        )
        with self.database.write() as transaction:
            first = parts.append(transaction, self.model_id, "predictions", table)
            if outcomes is not None:
                labels.attach(
                    transaction, self.model_id, output, table, first, outcomes.astype(str)
                )
        self.times = np.r_[self.times, times]
        return self

    def alert(self, feature, since_row, raised_row, details=None):
        """Store and return a page about a feature, with times taken from these rows."""
        finding = Finding(
            kind="skew",
            severity="page",
            rank=Rank.CAUSE,
            summary=f"{feature} has changed.",
            feature=feature,
            onset=0,
            since=format_time(self.times[since_row]),
            track=self.bundle.schema.names.index(feature),
            details=details or {},
        )
        alert = TrackedAlert(finding, "page", 0, raised_row, float(self.times[raised_row]), 0)
        self.save(alert)
        return alert

    def save(self, alert):
        with self.database.write() as transaction:
            records.save(transaction, self.model_id, alert)
