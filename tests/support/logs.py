"""A small sealed log for tests, with helpers to fill it, inspect it and verify it."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa

from harness.pipeline import Pipeline
from harness.running import audit_log, event
from skewlight.audit import export
from skewlight.audit.export_files import FORMATS
from skewlight.audit.labels import LabelMatcher
from skewlight.audit.ledger_folding import LedgerFolder
from skewlight.audit.retention import Retention
from skewlight.audit.retention_periods import RetentionPeriods
from skewlight.audit.sealing.keys import Keys, read_public_keys
from skewlight.audit.sealing.proofs import seal_state
from skewlight.audit.sealing.sealer import Sealer
from skewlight.audit.sealing.verification import verify
from skewlight.store import tables
from skewlight.store.ledger import location
from skewlight.store.ledger.file_stores import open_store


def execute(database, statement, *rows):
    """Run one SQL statement, and return its rows as dictionaries if it has any."""
    with database.write() as transaction:
        result = transaction.execute(statement, *rows)
        return [dict(row) for row in result.mappings()] if result.returns_rows else None


def raw_ledger(database):
    """Return every batch, and every file that is really there, whether it is in use or not."""
    with database.read() as transaction:
        store = open_store(database, location.current(transaction))
        batches = transaction.scalars(sa.select(tables.ledger_batches.c.content)).all()
    files = [pq.ParquetFile(store.open(name)).read() for name in sorted(store.names())]
    return files + [pa.ipc.open_file(content).read_all() for content in batches]


def state_of(log, number):
    """Return the seal's state as the record's page would show it."""
    with log.database.read() as transaction:
        stored = export.read_by_number(transaction, [number], export.known_models(transaction))
        return seal_state(transaction, log.keys, stored[number])["state"]


def write_export(path, lines):
    """Write the lines in the format that the file's suffix names, and return the path."""
    path.write_bytes(
        b"".join(FORMATS[path.suffix[1:]].write(iter(lines), getattr(lines, "models", [])))
    )
    return path


class Log(Pipeline):
    """A pipeline with keys and a sealer. Methods that change the log return it, for chaining."""

    def __init__(self, database, bundle, folder, **settings):
        super().__init__(database, bundle, **settings)
        self.keys = Keys(database, folder / "keys")
        self.sealer = Sealer(database, self.keys)

    def add(self, *lines):
        """Take in and seal one batch. A line is a message in bytes, or the id of a rare event."""
        messages = [line if isinstance(line, bytes) else event(line) for line in lines]
        self.feed_bytes(b"\n".join(messages))
        return self.seal()

    def seal(self):
        LabelMatcher(self.database).step()
        self.sealer.catch_up()
        return self

    def sweep(self, retention_seconds, keys=None, **by_model):
        """Run one whole sweep of retention, and seal what it logged."""
        retention = Retention(self.database, RetentionPeriods(retention_seconds, by_model), keys)
        while retention.step(final=True):
            pass
        return self.seal()

    @property
    def trusted(self):
        return read_public_keys(self.keys.public_file)

    def verify(self):
        return verify(self.database, self.trusted, self.keys.checkpoint())

    def problems(self):
        return "\n".join(self.verify().problems)

    def execute(self, statement, *rows):
        return execute(self.database, statement, *rows)

    def event_ids(self):
        """Return the sorted ids of the explained records."""
        return sorted(event_id for event_id, _ in audit_log(self.database))

    def number(self, event_id):
        """Return the number of the first record with this id."""
        return self.execute(sa.select(tables.records.c.id).filter_by(event_id=event_id))[0]["id"]

    def fold(self):
        """Turn the ledger's batches into files, and seal those."""
        self.seal()
        while LedgerFolder(self.database).step(final=True):
            pass
        return self.seal()

    def everything(self):
        """Return all stored values as bytes, with the ledger's rows decompressed.

        For SQLite, this includes the bytes of the database's files.
        """
        ledger = repr([table.to_pydict() for table in raw_ledger(self.database)]).encode()
        if self.database.is_sqlite:
            path = Path(self.database.url.database)
            files = [file for file in path.parent.glob(f"{path.name}*") if file.is_file()]
            return ledger + b"".join(file.read_bytes() for file in files)
        rows = [self.execute(sa.select(table)) for table in tables.metadata.sorted_tables]
        return ledger + repr(rows).encode()
