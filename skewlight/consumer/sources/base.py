"""What the consumer reads from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from skewlight.store.database import WriteConflict

#: A message may hold a request of many predictions.
MAX_MESSAGE_BYTES = 1 << 24


@dataclass(frozen=True)
class Batch:
    """Consecutive messages of one stream. Storing them moves it from `start` to `end`."""

    stream: int
    start: int
    end: int
    messages: Sequence[bytes]
    positions: Sequence[int]
    #: When each message reached the source, which stands in for an event's own time.
    arrivals: Sequence[float]
    #: Each message's key and headers, where the source has them.
    keys: Sequence[bytes | None] = ()
    headers: Sequence[Sequence[tuple[str, bytes]]] = ()
    topic: str = ""
    partitions: int = 1
    fingerprint: str = ""
    #: Where the source went on, if it no longer had `start`.
    after_gap: int | None = None
    #: The rejects that these messages are, fed again.
    replaces: Sequence[int] = ()

    def followed_by(self, later: "Batch") -> "Batch":
        """Raises Overtaken if the source was rewound, or lost something, between the two."""
        if later.start != self.end or later.after_gap is not None:
            raise WriteConflict
        names = "messages", "positions", "arrivals", "keys", "headers"
        joined: dict[str, Any] = {
            name: [*getattr(self, name), *getattr(later, name)] for name in names
        }
        return replace(self, end=later.end, fingerprint=later.fingerprint, **joined)


class Source(Protocol):
    #: Whether all that there will ever be has been polled.
    finished: bool

    def poll(self) -> list[Batch]:
        """The next batches. Blocks for a fraction of a second at most."""

    def stored(self, batches: list[Batch]) -> None:
        """These batches are in the database."""

    def rewind(self) -> None:
        """Something polled was not stored: go on from the positions in the database."""

    def close(self) -> None: ...
