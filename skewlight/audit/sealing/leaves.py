"""The canonical bytes of the log's members.

A leaf is the MessagePack array [format, index, model, row]. `row` has the stored values in the
order below. `model` is the SHA-256 of a record's model facts, and nil for an entry. A record's row
includes its salt; an entry's holds a salted hash in place of its note.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from skewlight.store.database import among, tuples
from skewlight.store.entries import ENTRIES as ENTRIES
from skewlight.store.entries import EntryRow as EntryRow
from skewlight.store.tables import entries, explanations, models, records

FORMAT = 1
_PAGE_BYTES, _BYTES_OF = 16_000_000, {"image": 100_000, "text": 10_000, "other": 60}


class RecordRow(NamedTuple):
    """This order is part of the format: a new column needs a new format beside this one."""

    id: int
    model_id: int
    event_id: str
    item: int
    time: float
    event: bytes
    decision: int
    reason: str
    inclusion_probability: float
    stream_id: int
    position: int
    cell: int
    bins: bytes
    prediction: bytes
    images: bytes | None
    attributions: bytes
    watched: bytes
    scores: bytes
    output: float
    baseline_output: float
    explained_class: int
    error: float
    approximation_error: float
    substituted: str
    explained_at: float
    leading: int
    salt: bytes
    detail: bytes | None


_SEALED_OF_ENTRY = EntryRow._fields.index("salt")
_JOINED = {column.name: column for column in (*records.c, *explanations.c)}
RECORDS = sa.select(*(_JOINED[name] for name in RecordRow._fields)).join_from(
    records, explanations, records.c.id == explanations.c.record_id
)

_encode = msgspec.msgpack.Encoder().encode


class ModelFacts(msgspec.Struct, array_like=True, frozen=True):
    name: str
    version: str
    digest: str
    #: JSON, as stored.
    description: str

    def hash(self) -> bytes:
        return hashlib.sha256(_encode(self)).digest()


def model_facts(connection: sa.Connection) -> dict[int, ModelFacts]:
    columns = *models.c["id", "name", "version", "digest"], sa.cast(models.c.description, sa.Text)
    return {id: ModelFacts(*rest) for id, *rest in connection.execute(sa.select(*columns))}


class ModelHashes(dict[int, bytes]):
    """Read when first needed. A model that is gone has an empty one, which matches no leaf."""

    def refresh(self, connection: sa.Connection, ids: set[int]) -> None:
        if ids - self.keys():
            found = {id: facts.hash() for id, facts in model_facts(connection).items()}
            self.update(dict.fromkeys(ids, b"") | found)


class _Feature(msgspec.Struct):
    kind: str


class _Described(msgspec.Struct):
    features: dict[str, _Feature]


def page_size(connection: sa.Connection, most: int) -> int:
    """How many records to hold at once. One with an image's map is a hundred times the usual."""
    sizes = [1]
    for facts in model_facts(connection).values():
        # A description that was damaged must not stop the check that reports it.
        with suppress(msgspec.DecodeError):
            features = msgspec.json.decode(facts.description, type=_Described).features.values()
            sizes.append(sum(_BYTES_OF.get(f.kind, _BYTES_OF["other"]) for f in features))
    return min(most, max(_PAGE_BYTES // max(sizes), 16))


def read_members(
    connection: sa.Connection, members: Sequence[int], hashes: ModelHashes
) -> dict[int, tuple[Any, ...]]:
    """The rows of those that exist, as plain tuples in the order of `RecordRow` and `EntryRow`."""
    ids = [member for member in members if member > 0]
    rows = tuples(connection, RECORDS.where(among(connection, records.c.id, ids))) if ids else []
    hashes.refresh(connection, {row[1] for row in rows})
    found = {row[0]: row for row in rows}
    if len(ids) < len(members):
        own = among(connection, entries.c.id, [-member for member in members if member < 0])
        found |= {-row[0]: row for row in tuples(connection, ENTRIES.where(own))}
    return found


def canonical(index: int, member: int, row: tuple[Any, ...], hashes: dict[int, bytes]) -> bytes:
    if member > 0:
        return _encode((FORMAT, index, hashes[row[1]], row))
    return _encode((FORMAT, index, None, row[:_SEALED_OF_ENTRY]))
