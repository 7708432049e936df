"""A source for messages that are posted over HTTP.

The web server's threads hand their messages to the consumer's thread through a queue. A client is
answered only once its messages are in the database.
"""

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

#: With this many posts in the queue, further ones are refused. That bounds the memory.
_MAX_WAITING_POSTS = 1_000
#: A poll takes no further post once it has this many messages. That bounds the transaction.
_MESSAGES_PER_BATCH = 10_000
#: How long a poll waits for its first post.
_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class _Post:
    messages: Sequence[bytes]
    headers: Sequence[tuple[str, bytes]]
    outcome: Future[None]


class PostSource:
    """Posts that wait at the same moment share one transaction."""

    finished = False

    def __init__(self, database: Database):
        self._database = database
        self._name = f"http:{uuid.uuid4().hex}"
        self._waiting: queue.Queue[_Post] = queue.Queue(_MAX_WAITING_POSTS)
        self._polled_posts: list[_Post] = []
        self._stream: Stream | None = None

    def post(self, messages: Sequence[bytes], headers: Sequence[tuple[str, bytes]]) -> Future[None]:
        """Queue the messages. The future ends when they are stored, or fails with Unavailable.

        Cancelling the future withdraws the messages, unless they are already being stored.
        """
        post = _Post(messages, headers, Future())
        try:
            self._waiting.put_nowait(post)
        except queue.Full:
            post.outcome.set_exception(Unavailable("Too many posts are waiting."))
        return post.outcome

    def poll(self) -> list[Batch]:
        message_count = 0
        with suppress(queue.Empty):
            while message_count < _MESSAGES_PER_BATCH:
                post = self._waiting.get(block=not self._polled_posts, timeout=_POLL_SECONDS)
                if post.outcome.set_running_or_notify_cancel():
                    self._polled_posts.append(post)
                    message_count += len(post.messages)
        if not self._polled_posts:
            return []
        if self._stream is None:
            self._stream = open_stream(self._database, self._name, 0)
        stream = self._stream
        first_position = 0 if stream.position == NOWHERE else stream.position
        messages = [message for post in self._polled_posts for message in post.messages]
        headers = [post.headers for post in self._polled_posts for _ in post.messages]
        positions = range(first_position, first_position + message_count)
        batch = Batch(
            stream=stream.id,
            start=stream.position,
            end=positions.stop,
            messages=messages,
            positions=positions,
            arrivals=[self._database.clock.now()] * message_count,
            headers=headers,
        )
        return [batch]

    def stored(self, batches: list[Batch]) -> None:
        self._stream = Stream(batches[0].stream, batches[0].end)
        for post in self._polled_posts:
            post.outcome.set_result(None)
        self._polled_posts = []

    def rewind(self) -> None:
        """Fail the polled posts. Their clients still have the messages, and can post them again."""
        for post in self._polled_posts:
            post.outcome.set_exception(Unavailable("The events could not be stored."))
        self._stream = None
        self._polled_posts = []

    def close(self) -> None:
        self.rewind()
