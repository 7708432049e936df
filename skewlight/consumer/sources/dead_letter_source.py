"""Set-aside messages as a source. Each leaves the rejects, or returns with its new reason."""

import uuid

from skewlight.consumer.sources.base import Batch
from skewlight.store import rejects
from skewlight.store.database import Database
from skewlight.store.streams import close_stream, open_stream

_PAGE = 200


class RejectSource:
    def __init__(self, database: Database, model_ids: list[int]):
        self._database, self._name, self.finished = database, f"rejects:{uuid.uuid4().hex}", False
        with database.read() as connection:
            # What this source sets aside again gets a higher id, and is not read a second time.
            self._last_id = rejects.newest_id(connection)
        self._model_ids = model_ids

    def poll(self) -> list[Batch]:
        stream = open_stream(self._database, self._name, 0)
        with self._database.read() as connection:
            rows = rejects.oldest_whole(connection, self._model_ids, self._last_id, _PAGE)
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
