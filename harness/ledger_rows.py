"""Putting predictions and labels straight into the ledger, much faster than a consumer would."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.audit.labels import LabelMatcher
from skewlight.store import catalog
from skewlight.store.ledger import columns, context, labels, parts
from skewlight.tables.columns import to_rows


class LedgerWriter:
    """Writes one version's rows. A prediction's id is its number, counted from 0."""

    def __init__(self, database, bundle, stage="live", prefix=""):
        self.database = database
        self.bundle = bundle
        self.events = 0
        self._prefix = prefix
        with database.write() as transaction:
            self.model_id = catalog.enrol(transaction, bundle, stage)

    def predict(self, features, times, served=None, decisions=None, outcomes=None, **fields):
        """`times` are seconds. `outcomes` are labels that come at once. `fields` are context."""
        output = self.bundle.output
        served = self.bundle.predict(features) if served is None else served
        served = np.asarray(served, float).reshape(len(times), -1)
        table = columns.prediction_table(
            ids=self._ids(np.arange(self.events, self.events + len(times))),
            times=times,
            rows=to_rows(features, self.bundle.schema.features),
            output=output,
            served=served,
            decisions=output.decisions(served) if decisions is None else decisions,
            context=context.from_arrow({name: pa.array(field) for name, field in fields.items()}),
        )
        self.events += len(times)
        with self.database.write() as transaction:
            first = parts.append(transaction, self.model_id, "predictions", table)
            if outcomes is not None:
                texts = _as_json(outcomes)
                unattached = labels.attach(transaction, self.model_id, output, table, first, texts)
                labels.receive(transaction, unattached)
        return self

    def label(self, numbers, outcomes, times=None):
        """Label the predictions with these numbers. Without `times`, the labels arrive now."""
        count = len(numbers)
        arrivals = np.full(count, self.database.clock.now())
        table = pa.table(
            {
                "id": self._ids(numbers),
                "index": np.zeros(count, np.int32),
                "model": pa.repeat("", count),
                "label": _as_json(outcomes),
                "time": columns.from_seconds(arrivals if times is None else times),
                "timed": pa.repeat(times is not None, count),
            }
        )
        with self.database.write() as transaction:
            labels.receive(transaction, table)
        matcher = LabelMatcher(self.database)
        while matcher.step():
            pass
        return self

    def _ids(self, numbers):
        return pc.binary_join_element_wise(self._prefix, pa.array(numbers).cast(pa.string()), "")


def _as_json(outcomes):
    """Outcomes are numbers: a regression's values, or the classes' positions."""
    return pa.array(np.asarray(outcomes)).cast(pa.string())
