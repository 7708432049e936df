"""Proofs that a member is in the log, which need nothing but the public key to check."""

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


class Proof(msgspec.Struct, omit_defaults=True):
    #: The member's canonical bytes, and its siblings' hashes up to the batch's root, end to end.
    leaf: bytes
    path: bytes
    batch: int
    #: Left out where an earlier proof in the same file had it.
    checkpoint: Checkpoint | None = None
    #: An entry's salt and note.
    opening: tuple[bytes, str] | None = None

    def fits(self, checkpoint: Checkpoint) -> bool:
        place = msgspec.msgpack.decode(self.leaf)[1] - checkpoint.first
        path = split_digests(self.path)
        root = merkle.root_from(merkle.leaf_hash(self.leaf), place, checkpoint.size, path)
        return root is not None and root.hex() == checkpoint.root


class _Tree(NamedTuple):
    checkpoint: Checkpoint
    places: dict[int, int]
    levels: list[Sequence[bytes]]


class Prover:
    def __init__(self) -> None:
        #: How many of the members that were proved so far differ from their stored leaves.
        self.mismatches = 0
        self._trees = cachetools.LRUCache[int, _Tree | None](128)
        self._hashes, self._shown = leaves.ModelHashes(), set[int]()

    def of_records(
        self, transaction: Transaction, records: Sequence[RecordRow]
    ) -> list[Proof | None]:
        """None for a record that no batch has. Looking for such a record is slow."""
        self._hashes.refresh(transaction, {record.model_id for record in records})
        proofs: list[Proof | None] = []
        tree = None
        for record in records:
            if not (tree and record.id in tree.places):
                tree = self._tree_with(transaction, record.id)
            proofs.append(tree and self._prove(tree, record.id, record))
        return proofs

    def of_entry(self, transaction: Transaction, entry: EntryRow) -> Proof | None:
        tree = self._tree(transaction, entry.batch) if isinstance(entry.batch, int) else None
        if not (tree and -entry.id in tree.places):
            return None
        proof = self._prove(tree, -entry.id, entry)
        if isinstance(entry.salt, bytes) and isinstance(entry.note, str):
            proof.opening = entry.salt, entry.note
        return proof

    def _prove(self, tree: _Tree, member: int, row: RecordRow | EntryRow) -> Proof:
        place, checkpoint = tree.places[member], tree.checkpoint
        leaf = leaves.canonical(checkpoint.first + place, member, tuple(row), self._hashes)
        self.mismatches += merkle.leaf_hash(leaf) != tree.levels[0][place]
        path = b"".join(merkle.path(tree.levels, place))
        return Proof(leaf, path, checkpoint.number, checkpoint)

    def _tree_with(self, transaction: Transaction, id: int) -> _Tree | None:
        for most in 1, 32, None:
            # Nearly always the first. Asking for all would walk the index to its end.
            for number in batches.numbers_spanning(transaction, id, most):
                if (tree := self._tree(transaction, number)) and id in tree.places:
                    return tree
        return None

    def _tree(self, transaction: Transaction, number: int) -> _Tree | None:
        if number not in self._trees:
            row = batches.read_one(transaction, number)
            checkpoint = checkpoints.parse(row.checkpoint) if row else None
            self._trees[number] = None
            if row and checkpoint and _has_the_shape_of(checkpoint, row):
                members = checkpoints.unpack_members(row.members)
                places = {member: place for place, member in enumerate(members)}
                self._trees[number] = _Tree(
                    checkpoint, places, merkle.levels(split_digests(row.leaves))
                )
        return self._trees[number]

    def shorten(self, proof: Proof) -> Proof:
        """For proofs that go into one file, in their order there."""
        if proof.batch in self._shown:
            proof.checkpoint = None
        self._shown.add(proof.batch)
        return proof


def _has_the_shape_of(checkpoint: Checkpoint, batch: BatchRow) -> bool:
    return (
        batch.number == checkpoint.number
        and isinstance(batch.members, bytes)
        and isinstance(batch.leaves, bytes)
        and len(batch.members) == 8 * checkpoint.size
        and len(batch.leaves) == 32 * checkpoint.size
    )
