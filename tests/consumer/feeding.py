"""Handing batches to a real consumer, and reading back all that it has stored."""

import json

import sqlalchemy as sa

from skewlight.audit.ledger_folding import LedgerFolder
from skewlight.consumer.formats.translator import LogFormat
from skewlight.consumer.intake import Intake
from skewlight.consumer.loop import Consumer
from skewlight.consumer.sampler import Sampling
from skewlight.consumer.sources.base import Batch
from skewlight.store import tables
from skewlight.store.catalog import Catalog
from skewlight.store.ledger.reading import Ledger
from skewlight.store.status import read_rejects, read_status
from skewlight.store.streams import open_stream


class Feeder:
    """A source, together with its consumer."""

    finished = False

    def __init__(self, database, bundles=(), name="topic", rate=0.1):
        self.catalog = Catalog(database, bundles)
        self.consumer = Consumer(database, self, Intake(self.catalog), Sampling(rate), LogFormat())
        self._database = database
        self._name = name
        self._batches = []

    def feed(self, *partitions):
        """Store one poll. Each partition is a list of messages, or a table."""
        self._batches = [self._batch(number, rows) for number, rows in enumerate(partitions)]
        self.consumer.step()
        return self

    def _batch(self, partition, rows):
        stream = open_stream(self._database, self._name, partition)
        start = max(stream.position, 0)
        is_table = not isinstance(rows, list)
        return Batch(
            stream.id,
            stream.position,
            start + len(rows),
            messages=() if is_table else rows,
            positions=range(start, start + len(rows)),
            arrivals=[self._database.clock.now()] * len(rows),
            table=rows if is_table else None,
        )

    def poll(self):
        batches, self._batches = self._batches, []
        return batches

    def stored(self, batches):
        pass

    def rewind(self):
        pass

    def close(self):
        pass


def fold(database):
    while LedgerFolder(database).step(final=True):
        pass


def counters(database, *names, version=0):
    return [read_status(database)[version][name] for name in names]


def ledger_rows(database, model_id=1, **options):
    rows = [
        row for table in Ledger(database).scan(model_id, **options) for row in table.to_pylist()
    ]
    without_nulls = [{name: cell for name, cell in row.items() if cell is not None} for row in rows]
    return sorted(without_nulls, key=lambda row: row["serial"])


def stored_records(database):
    query = sa.select(*tables.records.c["event_id", "item", "time", "decision", "bins", "event"])
    with database.read() as transaction:
        rows = transaction.execute(query.order_by(tables.records.c.id)).all()
    events = [json.loads(row.event) for row in rows]
    return [
        (*row[:-1], event["features"], event.get("context"))
        for row, event in zip(rows, events, strict=True)
    ]


def stored_counts(database):
    cells = sa.select(*tables.cells.c["model_id", "stream_id", "sequence", "events", "counts"])
    with database.read() as transaction:
        return sorted(transaction.execute(cells)), sorted(
            transaction.execute(tables.hours.select())
        )


def reasons_by_position(database):
    return {reject["position"]: reject["reason"] for reject in read_rejects(database)}
