"""The interface between the consumer and its sources.

A stream is one ordered sequence of messages, such as a file or a Kafka partition. The database
holds each stream's position, and a source always goes on from there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import pyarrow as pa

from skewlight.schema.arrays import Array
from skewlight.store.database import WriteConflict

#: Larger than the limit for an event, because one message may hold many predictions.
MAX_MESSAGE_BYTES = 1 << 24


@dataclass(frozen=True)
class Readers:
    """Which models a batch of a file is for. Each model has its own position in a file."""

    #: The names of the models that read these lines now, and the id of each one's stream.
    streams_by_name: Mapping[str, int]
    #: The names of the models that have read these lines before.
    finished_names: frozenset[str]
    #: The ids of the rejects that those models left, by position.
    earlier_rejects: Mapping[int, Sequence[int]]
    #: The positions of the lines that those models set aside, and that have been fed again since.
    fed_again: frozenset[int]


@dataclass(frozen=True)
class Batch:
    """Consecutive messages of one stream. Storing them moves it from `start` to `end`."""

    #: The stream's id in the database.
    stream: int
    start: int
    end: int
    messages: Sequence[bytes]
    #: Where each message is in the stream, such as its line number or its Kafka offset.
    positions: Sequence[int] | Array
    #: When each message reached the source. An event without a time gets this one.
    arrivals: Sequence[float] | Array
    #: Each message's key and headers, where the source has them.
    keys: Sequence[bytes | None] = ()
    headers: Sequence[Sequence[tuple[str, bytes]]] = ()
    topic: str = ""
    #: How many partitions the stream's topic has.
    partitions: int = 1
    #: Stored with the position, so that the source can recognise the same file or log later.
    fingerprint: str = ""
    #: Where the source went on, if the messages at `start` had been deleted.
    after_gap: int | None = None
    #: If the messages are rejects that are fed again, the ids of those rejects.
    replaces: Sequence[int] = ()
    #: None if the stream has one position for all models.
    readers: Readers | None = None
    #: Rows of a table, in place of `messages`. `positions` and `arrivals` then have an entry for
    #: each row, and may be a range or an array. The columns have their names after `--map`: `id`,
    #: and any of `index`, `time`, `prediction`, `decision`, `label`, `model` and `version`. Every
    #: other column is a feature of the row's model, or else context. A column may have any type,
    #: and text is parsed as in an event. A table with `label`, but without `prediction`,
    #: `decision` or any feature, holds only labels.
    #: A column `features.NAME` or `context.NAME` is the feature or the context field NAME.
    table: pa.Table | None = None
    #: What the source itself could not read, to be set aside: its position, bytes and reason.
    unreadable: Sequence[tuple[int, bytes, str]] = ()

    def __len__(self) -> int:
        """How many messages or rows the batch has."""
        return len(self.messages) if self.table is None else int(self.table.num_rows)

    def __bool__(self) -> bool:
        """A batch without messages still moves its stream's position."""
        return True

    def followed_by(self, later: "Batch") -> "Batch":
        """Join two batches. Raises WriteConflict if `later` does not directly follow this one."""
        if later.start != self.end or later.after_gap is not None:
            raise WriteConflict
        return replace(
            self,
            end=later.end,
            fingerprint=later.fingerprint,
            messages=[*self.messages, *later.messages],
            positions=[*self.positions, *later.positions],
            arrivals=[*self.arrivals, *later.arrivals],
            keys=[*self.keys, *later.keys],
            headers=[*self.headers, *later.headers],
        )


class Source(Protocol):
    """The consumer calls `poll`, and then `stored` on success or `rewind` on failure.

    A source may also have `problem`: a text that says why it is not ready, or None. `/readyz`
    shows it.
    """

    #: True once the source has ended and all of its messages have been polled.
    finished: bool

    def poll(self) -> list[Batch]:
        """The next batches, at most one for each stream. Blocks for less than a second."""

    def stored(self, batches: list[Batch]) -> None:
        """Take note that these batches are now in the database."""

    def rewind(self) -> None:
        """Go back to the positions in the database, because a poll was not stored."""

    def close(self) -> None:
        """Release files, connections and threads. What was only polled does not count as stored."""
