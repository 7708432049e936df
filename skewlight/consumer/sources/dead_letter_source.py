"""Feeds rejects, the messages that were set aside, to the consumer again.

Each reject is removed as it is stored. If it is refused again, it returns with the new reason.
"""

import uuid

from skewlight.consumer.sources.base import Batch
from skewlight.store import rejects
from skewlight.store.database import Database
from skewlight.store.streams import close_stream, open_stream

#: Kept small, because each reject may be as large as a whole message.
_REJECTS_PER_BATCH = 200


class RejectSource:
    """Reads the rejects of some models that existed when the source was opened."""

    def __init__(self, database: Database, model_ids: list[int]):
        self._database = database
        self._name = f"rejects:{uuid.uuid4().hex}"
        self.finished = False
        with database.read() as connection:
            # What this source sets aside again gets a higher id, and is not read a second time.
            self._last_id = rejects.newest_id(connection)
        self._model_ids = model_ids

    def poll(self) -> list[Batch]:
        stream = open_stream(self._database, self._name, 0)
        with self._database.read() as connection:
            rows = rejects.oldest_whole(
                connection, self._model_ids, self._last_id, _REJECTS_PER_BATCH
            )
        if not rows:
            close_stream(self._database, stream.id)
            self.finished = True
            return []
        reject_ids = [row.id for row in rows]
        batch = Batch(
            stream=stream.id,
            start=stream.position,
            end=reject_ids[-1],
            messages=[row.payload for row in rows],
            positions=reject_ids,
            arrivals=[row.rejected_at for row in rows],
            replaces=reject_ids,
        )
        return [batch]

    def stored(self, batches: list[Batch]) -> None:
        """Nothing to do: storing removed the rejects, so the next poll starts after them."""

    def rewind(self) -> None:
        """Nothing to do: every poll starts from the database."""

    def close(self) -> None:
        """Nothing to do: this source holds nothing open."""
