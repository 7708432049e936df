"""Making inclusion proofs, which show that a member is in the log.

Anyone who has the public keys can check a proof, without the database.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cachetools
import msgspec

from skewlight.audit.sealing import checkpoints, leaves, merkle
from skewlight.audit.sealing.checkpoints import Checkpoint
from skewlight.schema.digests import split_digests
from skewlight.store import batches
from skewlight.store.batches import BatchRow
from skewlight.store.database import Transaction
from skewlight.store.entries import EntryRow
from skewlight.store.explained_records import RecordRow

#: Records are proved mostly in order, so a small cache of batches is enough.
_CACHED_TREES = 128
#: How many candidate batches to ask for, in turn, when looking for a record. The first nearly
#: always has it, and asking for all (None) would scan the database's index to its end.
_CANDIDATE_LIMITS = (1, 32, None)
_SHA256_BYTES = 32


class Proof(msgspec.Struct, omit_defaults=True):
    """The evidence that one member is in one batch."""

    #: The member's canonical bytes.
    leaf: bytes
    #: The hashes of the inclusion path, joined end to end.
    path: bytes
    batch: int
    #: The batch's checkpoint. It is left out if an earlier proof in the same file had it.
    checkpoint: Checkpoint | None = None
    #: An entry's salt and note, which open its commitment. It is None if the note was erased.
    opening: tuple[bytes, str] | None = None

    def fits(self, checkpoint: Checkpoint) -> bool:
        """Return whether the path leads to the checkpoint's root. The signature is not checked."""
        log_position = msgspec.msgpack.decode(self.leaf)[1]
        place = log_position - checkpoint.first
        path = split_digests(self.path)
        root = merkle.root_from(merkle.leaf_hash(self.leaf), place, checkpoint.size, path)
        return root is not None and root.hex() == checkpoint.root


class _BatchTree(NamedTuple):
    checkpoint: Checkpoint
    #: Each member's place within the batch.
    places: dict[int, int]
    levels: list[Sequence[bytes]]


class Prover:
    """Makes proofs from the rows as they are now, so the proof of a changed row does not fit."""

    def __init__(self) -> None:
        #: How many of the members that were proved so far differ from their stored leaves.
        self.mismatches = 0
        self._trees = cachetools.LRUCache[int, _BatchTree | None](_CACHED_TREES)
        self._model_hashes = leaves.ModelHashes()
        self._shown_batches: set[int] = set()

    def of_records(
        self, transaction: Transaction, records: Sequence[RecordRow]
    ) -> list[Proof | None]:
        """Return a proof for each record, or None for a record that is in no batch.

        The search for a record that is in no batch is slow, so leave out those known to be
        unsealed.
        """
        self._model_hashes.refresh(transaction, {record.model_id for record in records})
        proofs: list[Proof | None] = []
        tree = None
        for record in records:
            if not (tree and record.id in tree.places):
                tree = self._tree_with(transaction, record.id)
            proofs.append(self._prove(tree, record.id, record) if tree else None)
        return proofs

    def of_entry(self, transaction: Transaction, entry: EntryRow) -> Proof | None:
        """Return the entry's proof, or None if it is not in the batch that it names."""
        tree = self._tree(transaction, entry.batch) if isinstance(entry.batch, int) else None
        if not (tree and -entry.id in tree.places):
            return None
        proof = self._prove(tree, -entry.id, entry)
        if isinstance(entry.salt, bytes) and isinstance(entry.note, str):
            proof.opening = entry.salt, entry.note
        return proof

    def _prove(self, tree: _BatchTree, member: int, row: RecordRow | EntryRow) -> Proof:
        place = tree.places[member]
        checkpoint = tree.checkpoint
        leaf = leaves.canonical(checkpoint.first + place, member, tuple(row), self._model_hashes)
        if merkle.leaf_hash(leaf) != tree.levels[0][place]:
            self.mismatches += 1
        path = b"".join(merkle.path(tree.levels, place))
        return Proof(leaf, path, checkpoint.number, checkpoint)

    def _tree_with(self, transaction: Transaction, record_id: int) -> _BatchTree | None:
        for limit in _CANDIDATE_LIMITS:
            for number in batches.numbers_spanning(transaction, record_id, limit):
                tree = self._tree(transaction, number)
                if tree and record_id in tree.places:
                    return tree
        return None

    def _tree(self, transaction: Transaction, number: int) -> _BatchTree | None:
        if number not in self._trees:
            self._trees[number] = _read_tree(transaction, number)
        return self._trees[number]

    def shorten(self, proof: Proof) -> Proof:
        """Drop the proof's checkpoint if an earlier proof had it. Call this in the file's order."""
        if proof.batch in self._shown_batches:
            proof.checkpoint = None
        self._shown_batches.add(proof.batch)
        return proof


def _read_tree(transaction: Transaction, number: int) -> _BatchTree | None:
    """Build a batch's Merkle tree, or return None if the batch is missing or malformed."""
    batch = batches.read_one(transaction, number)
    checkpoint = checkpoints.parse(batch.checkpoint) if batch else None
    if not (batch and checkpoint and _has_the_shape_of(checkpoint, batch)):
        return None
    members = checkpoints.unpack_members(batch.members)
    places = {member: place for place, member in enumerate(members)}
    return _BatchTree(checkpoint, places, merkle.levels(split_digests(batch.leaves)))


def _has_the_shape_of(checkpoint: Checkpoint, batch: BatchRow) -> bool:
    return (
        batch.number == checkpoint.number
        and isinstance(batch.members, bytes)
        and isinstance(batch.leaves, bytes)
        and len(batch.members) == checkpoints.MEMBER_BYTES * checkpoint.size
        and len(batch.leaves) == _SHA256_BYTES * checkpoint.size
    )
