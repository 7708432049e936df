"""The canonical bytes of the log's members.

A leaf is the MessagePack array [format, index, model, row]. `row` has the stored values in the
order of `RecordRow` or `EntryRow`. `model` is the SHA-256 of a record's model facts, and nil for an
entry. A record's row includes its salt; an entry's holds a salted hash in place of its note.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from skewlight.store.database import Transaction
from skewlight.store.entries import EntryRow, entry_tuples
from skewlight.store.explained_records import record_tuples
from skewlight.store.model_facts import model_facts

FORMAT = 1
_PAGE_BYTES, _BYTES_OF = 16_000_000, {"image": 100_000, "text": 10_000, "other": 60}


_SEALED_OF_ENTRY = EntryRow._fields.index("salt")
_encode = msgspec.msgpack.Encoder().encode


class ModelHashes(dict[int, bytes]):
    """Read when first needed. A model that is gone has an empty one, which matches no leaf."""

    def refresh(self, transaction: Transaction, ids: set[int]) -> None:
        if ids - self.keys():
            found = {id: facts.hash() for id, facts in model_facts(transaction).items()}
            self.update(dict.fromkeys(ids, b"") | found)


class _Feature(msgspec.Struct):
    kind: str


class _Described(msgspec.Struct):
    features: dict[str, _Feature]


def page_size(transaction: Transaction, most: int) -> int:
    """How many records to hold at once. One with an image's map is a hundred times the usual."""
    sizes = [1]
    for facts in model_facts(transaction).values():
        # A description that was damaged must not stop the check that reports it.
        with suppress(msgspec.DecodeError):
            features = msgspec.json.decode(facts.description, type=_Described).features.values()
            sizes.append(sum(_BYTES_OF.get(f.kind, _BYTES_OF["other"]) for f in features))
    return min(most, max(_PAGE_BYTES // max(sizes), 16))


def read_members(
    transaction: Transaction, members: Sequence[int], hashes: ModelHashes
) -> dict[int, tuple[Any, ...]]:
    """The rows of those that exist, as plain tuples in the order of `RecordRow` and `EntryRow`."""
    ids = [member for member in members if member > 0]
    rows = record_tuples(transaction, ids) if ids else []
    hashes.refresh(transaction, {row[1] for row in rows})
    found = {row[0]: row for row in rows}
    if len(ids) < len(members):
        entry_ids = [-member for member in members if member < 0]
        found |= {-row[0]: row for row in entry_tuples(transaction, entry_ids)}
    return found


def canonical(index: int, member: int, row: tuple[Any, ...], hashes: dict[int, bytes]) -> bytes:
    if member > 0:
        return _encode((FORMAT, index, hashes[row[1]], row))
    return _encode((FORMAT, index, None, row[:_SEALED_OF_ENTRY]))
