"""Set-aside messages as a source. Each leaves the rejects, or returns with its new reason."""

import uuid

import sqlalchemy as sa

from skewlight.consumer.sources.base import Batch
from skewlight.store.database import Database
from skewlight.store.streams import close_stream, open_stream
from skewlight.store.tables import rejects

_PAGE = 200


class RejectSource:
    def __init__(self, database: Database, model_ids: list[int]):
        self._database, self._name, self.finished = database, f"rejects:{uuid.uuid4().hex}", False
        with database.read() as connection:
            newest = connection.scalar(sa.select(sa.func.max(rejects.c.id))) or 0
        ours = rejects.c.model_id.in_(model_ids) | rejects.c.model_id.is_(None)
        # The start of a message must not be taken for the message.
        whole = sa.select(rejects).where(ours, ~rejects.c.cut)
        self._query = whole.where(rejects.c.id <= newest).order_by(rejects.c.id)

    def poll(self) -> list[Batch]:
        stream = open_stream(self._database, self._name, 0)
        with self._database.read() as connection:
            rows = connection.execute(self._query.limit(_PAGE)).all()
        if not rows:
            close_stream(self._database, stream.id)
            self.finished = True
            return []
        numbers, arrivals = [row.id for row in rows], [row.rejected_at for row in rows]
        payloads = [row.payload for row in rows]
        return [
            Batch(
                stream.id,
                stream.position,
                numbers[-1],
                payloads,
                numbers,
                arrivals,
                replaces=numbers,
            )
        ]

    def stored(self, batches: list[Batch]) -> None:
        """Storing removed them, so the next poll starts after them."""

    def rewind(self) -> None:
        """Every poll starts from the database."""

    def close(self) -> None:
        """It holds nothing open."""
