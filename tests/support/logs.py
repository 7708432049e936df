"""A small sealed log, and ways to look at it."""

from pathlib import Path

import sqlalchemy as sa

from harness.pipeline import Pipeline
from harness.running import event
from skewlight.audit.labels import LabelMatcher
from skewlight.audit.sealing.keys import Keys, read_public_keys
from skewlight.audit.sealing.sealer import Sealer
from skewlight.audit.sealing.verification import verify
from skewlight.store import tables


class Log(Pipeline):
    def __init__(self, database, bundle, folder, **settings):
        super().__init__(database, bundle, **settings)
        self.keys = Keys(database, folder / "keys")
        self.sealer = Sealer(database, self.keys)

    def add(self, *lines):
        """Messages, or the ids of rare events; sealed as one batch."""
        self.feed_bytes(b"\n".join(own if isinstance(own, bytes) else event(own) for own in lines))
        return self.seal()

    def seal(self):
        LabelMatcher(self.database).step()
        self.sealer.catch_up()
        return self

    @property
    def trusted(self):
        return read_public_keys(self.keys.public_file)

    def verify(self):
        return verify(self.database, self.trusted, self.keys.checkpoint())

    def problems(self):
        return "\n".join(self.verify().problems)

    def execute(self, statement, *rows):
        with self.database.write() as connection:
            result = connection.execute(statement, *rows)
            return [dict(row) for row in result.mappings()] if result.returns_rows else None

    def number(self, id):
        return self.execute(sa.select(tables.records.c.id).filter_by(event_id=id))[0]["id"]

    def everything(self):
        """Every stored value as bytes; of SQLite, the files themselves."""
        if self.database.is_sqlite:
            path = Path(self.database.url.database)
            return b"".join(own.read_bytes() for own in path.parent.glob(f"{path.name}*"))
        rows = [self.execute(sa.select(table)) for table in tables.metadata.sorted_tables]
        return repr(rows).encode()
