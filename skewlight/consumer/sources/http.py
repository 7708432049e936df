"""Messages that are posted over HTTP. A caller is answered once they are in the database."""

import queue
import uuid
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass

from skewlight.consumer.sources.base import Batch
from skewlight.schema.failures import Unavailable
from skewlight.store.database import Database
from skewlight.store.streams import NOWHERE, Stream, open_stream

_WAITING_POSTS, _MESSAGES_PER_BATCH = 1_000, 10_000


@dataclass(frozen=True)
class _Post:
    messages: Sequence[bytes]
    headers: Sequence[tuple[str, bytes]]
    outcome: Future[None]


class PostSource:
    """Posts that wait at the same moment share one transaction."""

    finished = False

    def __init__(self, database: Database):
        self._database, self._name = database, f"http:{uuid.uuid4().hex}"
        self._waiting: queue.Queue[_Post] = queue.Queue(_WAITING_POSTS)
        self._taken: list[_Post] = []
        self._stream: Stream | None = None

    def post(self, messages: Sequence[bytes], headers: Sequence[tuple[str, bytes]]) -> Future[None]:
        """Cancelling the future withdraws the messages, unless they are already being stored."""
        post = _Post(messages, headers, Future())
        try:
            self._waiting.put_nowait(post)
        except queue.Full:
            post.outcome.set_exception(Unavailable("Too many posts are waiting."))
        return post.outcome

    def poll(self) -> list[Batch]:
        count = 0
        with suppress(queue.Empty):
            while count < _MESSAGES_PER_BATCH:
                post = self._waiting.get(block=not self._taken, timeout=0.2)
                if post.outcome.set_running_or_notify_cancel():
                    self._taken.append(post)
                    count += len(post.messages)
        if not self._taken:
            return []
        stream = self._stream = self._stream or open_stream(self._database, self._name, 0)
        first = 0 if stream.position == NOWHERE else stream.position
        messages = [message for post in self._taken for message in post.messages]
        headers = [post.headers for post in self._taken for _ in post.messages]
        positions = range(first, first + count)
        return [
            Batch(
                stream.id,
                stream.position,
                positions.stop,
                messages,
                positions,
                [self._database.clock.now()] * count,
                (),
                headers,
            )
        ]

    def stored(self, batches: list[Batch]) -> None:
        self._stream = Stream(batches[0].stream, batches[0].end)
        for post in self._taken:
            post.outcome.set_result(None)
        self._taken = []

    def rewind(self) -> None:
        for post in self._taken:
            post.outcome.set_exception(Unavailable("The events could not be stored."))
        self._stream, self._taken = None, []

    def close(self) -> None:
        self.rewind()
