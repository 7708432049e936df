"""Turning the log's members into leaves: the canonical bytes that are hashed and sealed.

A leaf is the MessagePack array [format, index, model, row]:

- `index` is the member's position in the log.
- `model` is the SHA-256 of the facts about a record's model. For an entry it is nil.
- `row` has the stored values, in the order of `RecordRow` or `EntryRow`. A record's row includes
  its salt. An entry's row ends before its salt and note, so that the note can be erased.

Rows are plain tuples here for speed, because every member of the log passes through.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from skewlight.store.database import Transaction
from skewlight.store.entries import EntryRow, entry_tuples
from skewlight.store.explained_records import RecordRow, record_tuples
from skewlight.store.model_facts import model_facts

#: The version of the leaf's layout. It is the first item of every leaf.
FORMAT = 1
#: About this much memory may go to one page of records.
_PAGE_BYTES = 16_000_000
#: A shorter page would spend its time on queries.
_SMALLEST_PAGE_RECORDS = 16
#: Roughly what a feature adds to a stored record, with its attributions.
_BYTES_BY_MEDIA_KIND = {"image": 100_000, "text": 10_000}
_PLAIN_FEATURE_BYTES = 60

#: The column of a record's row that has its model's id.
MODEL_ID_COLUMN = RecordRow._fields.index("model_id")
_SEALED_ENTRY_COLUMNS = EntryRow._fields.index("salt")
_encode = msgspec.msgpack.Encoder().encode


class ModelHashes(dict[int, bytes]):
    """A cache of the hash of each model's facts, by the model's id."""

    def refresh(self, transaction: Transaction, model_ids: set[int]) -> None:
        """Make sure that these models are in the cache.

        A model that was deleted gets an empty hash, which matches no leaf.
        """
        if model_ids - self.keys():
            stored_facts = model_facts(transaction)
            self.update(dict.fromkeys(model_ids, b""))
            self.update({model_id: facts.hash() for model_id, facts in stored_facts.items()})


class _FeatureKind(msgspec.Struct):
    kind: str


class _FeatureKinds(msgspec.Struct):
    """The only part of a model's description that `page_size` needs."""

    features: dict[str, _FeatureKind]


def page_size(transaction: Transaction, most: int) -> int:
    """Return how many records to hold in memory at once, which is fewer if they have images."""
    record_bytes = [1]
    for facts in model_facts(transaction).values():
        # A damaged description must not stop the verification that will report it.
        with suppress(msgspec.DecodeError):
            features = msgspec.json.decode(facts.description, type=_FeatureKinds).features
            kinds = [feature.kind for feature in features.values()]
            record_bytes.append(
                sum(_BYTES_BY_MEDIA_KIND.get(kind, _PLAIN_FEATURE_BYTES) for kind in kinds)
            )
    return min(most, max(_PAGE_BYTES // max(record_bytes), _SMALLEST_PAGE_RECORDS))


def read_members(
    transaction: Transaction, members: Sequence[int], hashes: ModelHashes
) -> dict[int, tuple[Any, ...]]:
    """Return the row of each member that exists, and load the records' models into `hashes`."""
    record_ids = [member for member in members if member > 0]
    record_rows = record_tuples(transaction, record_ids) if record_ids else []
    hashes.refresh(transaction, {row[MODEL_ID_COLUMN] for row in record_rows})
    rows_by_member = {row[0]: row for row in record_rows}
    if len(record_ids) < len(members):
        entry_ids = [-member for member in members if member < 0]
        rows_by_member |= {-row[0]: row for row in entry_tuples(transaction, entry_ids)}
    return rows_by_member


def canonical(index: int, member: int, row: tuple[Any, ...], hashes: dict[int, bytes]) -> bytes:
    """Return the leaf of a member that stands at position `index` of the log."""
    if member > 0:
        return _encode((FORMAT, index, hashes[row[MODEL_ID_COLUMN]], row))
    return _encode((FORMAT, index, None, row[:_SEALED_ENTRY_COLUMNS]))
