"""What was erased, as keyed hashes, so that a replay does not bring it back.

The key is in the database, because every consumer needs it. It keeps the hashes from being looked
up elsewhere, but whoever can read the database can test a guess of an erased id.
"""

import contextlib
import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from skewlight.store.database import lock, random_setting, save_setting, setting
from skewlight.store.sql import among, insert_tuples
from skewlight.store.tables import tombstones

_SECRET = "tombstone key"
_VALUE = rb'"\s*:\s*("(?:[^"\\]|\\.){1,1600}+"|-?\d+)'
_ID = re.compile(rb'"id' + _VALUE)
_ID_LIKE = re.compile(rb"(?:[_-]id|Id|ID)" + _VALUE)
_MOST_IDS = 1_000


def ids_in(message: bytes) -> set[str]:
    """The values of a message's id fields, even if it is broken JSON or of another format."""
    ids = set()
    for text in (_ID.findall(message) or _ID_LIKE.findall(message))[:_MOST_IDS]:
        with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
            ids.add(str(msgspec.json.decode(text)))
    return ids


def digest_of(marks: Iterable[bytes]) -> str:
    """One hash over a set of marks, which must come in ascending order."""
    digest = hashlib.sha256()
    for mark in marks:
        digest.update(msgspec.msgpack.encode(mark))
    return digest.hexdigest()


def made_by(connection: sa.Connection, erasure: int | None) -> Iterator[bytes]:
    """An erasure's marks, in ascending order. None stands for all those of the first release."""
    query = sa.select(tombstones.c.mark).filter_by(entry_id=erasure).order_by("mark")
    return iter(connection.scalars(query.execution_options(yield_per=10_000)))


class Tombstones:
    """A "mark" is the keyed hash of an id or an event. It is "buried" once it is stored."""

    def __init__(self, connection: sa.Connection, secret: str | None):
        self._connection = connection
        self.secret = secret or ""
        try:
            self._key = bytes.fromhex(self.secret)[: hashlib.blake2b.MAX_KEY_SIZE]
        except (ValueError, TypeError):
            # The key was damaged. Its fingerprint then differs, which `verify` reports.
            self._key = b""

    @classmethod
    def for_reading(cls, connection: sa.Connection) -> "Tombstones":
        return cls(connection, setting(connection, _SECRET))

    @classmethod
    def with_key(cls, connection: sa.Connection, secret: str) -> "Tombstones":
        """Give the database this key in place of any that it has."""
        save_setting(connection, _SECRET, secret)
        return cls(connection, secret)

    @property
    def fingerprint(self) -> str:
        """Entries that depend on the key hold this, so that a change of the key shows."""
        return hashlib.sha256(b"skewlight tombstone key" + self._key).hexdigest()[:32]

    @classmethod
    def guarding(cls, connection: sa.Connection) -> "Tombstones":
        """For a transaction that stores personal values. No erasure runs until it ends."""
        lock(connection, "erasure", shared=True)
        return cls(connection, setting(connection, _SECRET))

    @classmethod
    def for_marking(cls, connection: sa.Connection) -> "Tombstones":
        return cls(connection, random_setting(connection, _SECRET, 32))

    def id_mark(self, event_id: str) -> bytes:
        """Stands for everything with this id."""
        return self._mark(event_id)

    def event_mark(self, model_id: int, event: bytes) -> bytes:
        """Stands for one event alone, since an id may be used again long after."""
        return self._mark((model_id, event))

    def not_buried(self, marks: Collection[bytes]) -> list[bytes]:
        """In ascending order."""
        return sorted(set(marks) - self._present(marks))

    def bury(self, marks: Iterable[bytes], erasure: int) -> None:
        """Under the erasure lock, and only marks that are not yet buried."""
        rows = [(mark, erasure) for mark in marks]
        insert_tuples(self._connection, tombstones, ["mark", "entry_id"], rows)

    def buried_ids(self, ids: Collection[str]) -> set[str]:
        marks = {self.id_mark(id): id for id in ids} if self._key else {}
        return {marks[mark] for mark in self._present(marks)}

    def buried_records(self, rows: Sequence[dict[str, Any]]) -> list[bool]:
        if not self._key:
            return [False] * len(rows)
        marks = [
            (self.id_mark(row["event_id"]), self.event_mark(row["model_id"], row["event"]))
            for row in rows
        ]
        present = self._present([mark for group in marks for mark in group])
        return [not present.isdisjoint(group) for group in marks]

    def buried_messages(self, messages: Sequence[bytes]) -> list[bool]:
        ids = [ids_in(message) if self._key else set() for message in messages]
        gone = self.buried_ids(set().union(*ids))
        return [not gone.isdisjoint(group) for group in ids]

    def _mark(self, what: Any) -> bytes:
        return hashlib.blake2b(msgspec.msgpack.encode(what), digest_size=16, key=self._key).digest()

    def _present(self, marks: Collection[bytes]) -> set[bytes]:
        mark = tombstones.c.mark
        query = sa.select(mark).where(among(self._connection, mark, list(marks)))
        return set(self._connection.scalars(query)) if marks else set()
