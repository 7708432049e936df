"""Proofs that a member is in the log, which need nothing but the public key to check."""

import contextlib
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import cachetools
import msgspec
import sqlalchemy as sa

from skewlight.audit import entries, tables
from skewlight.audit.database import Database, among
from skewlight.audit.export import Stored
from skewlight.audit.sealing import checkpoints, leaves, merkle
from skewlight.audit.sealing.checkpoints import Checkpoint
from skewlight.audit.sealing.keys import Keys, read_public_keys
from skewlight.audit.sealing.sealer import Sealer
from skewlight.audit.tables import batches
from skewlight.schema.base import SkewlightError

#: Seconds to wait for a monitor that may not be there.
_SEALER_WAIT = 4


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
        path = merkle.split(self.path)
        root = merkle.root_from(merkle.leaf_hash(self.leaf), place, checkpoint.size, path)
        return root is not None and root.hex() == checkpoint.root


class _Tree(NamedTuple):
    checkpoint: Checkpoint
    places: dict[int, int]
    levels: list[Sequence[bytes]]


class Prover:
    def __init__(self) -> None:
        self._trees = cachetools.LRUCache[int, _Tree | None](128)
        self._hashes, self._shown = leaves.ModelHashes(), set[int]()

    def of_records(self, connection: sa.Connection, found: Sequence[Any]) -> list[Proof | None]:
        """None for a record that is not sealed."""
        self._hashes.refresh(connection, {record.model_id for record in found})
        member, ids = tables.unsealed.c.member, [record.id for record in found]
        waiting = set(connection.scalars(sa.select(member).where(among(connection, member, ids))))
        proofs: list[Proof | None] = []
        tree = None
        for record in found:
            if not (tree and record.id in tree.places):
                tree = None if record.id in waiting else self._tree_with(connection, record.id)
            proofs.append(tree and self._prove(tree, record.id, record))
        return proofs

    def of_entry(self, connection: sa.Connection, entry: Any) -> Proof | None:
        tree = None if entry.batch is None else self._tree(connection, entry.batch)
        if not (tree and -entry.id in tree.places):
            return None
        proof = self._prove(tree, -entry.id, entry)
        proof.opening = entry.salt and (entry.salt, entry.note)
        return proof

    def _prove(self, tree: _Tree, member: int, row: Any) -> Proof:
        place, checkpoint = tree.places[member], tree.checkpoint
        leaf = leaves.canonical(checkpoint.first + place, member, tuple(row), self._hashes)
        path = b"".join(merkle.path(tree.levels, place))
        return Proof(leaf, path, checkpoint.number, checkpoint)

    def _tree_with(self, connection: sa.Connection, id: int) -> _Tree | None:
        near = sa.select(batches.c.number).where(batches.c.highest >= id, batches.c.lowest <= id)
        for most in 1, 32, None:
            # Nearly always the first. Asking for all would walk the index to its end.
            for number in connection.scalars(near.order_by("highest").limit(most)).all():
                if (tree := self._tree(connection, number)) and id in tree.places:
                    return tree
        return None

    def _tree(self, connection: sa.Connection, number: int) -> _Tree | None:
        if number not in self._trees:
            row = connection.execute(sa.select(batches).filter_by(number=number)).first()
            checkpoint = row and checkpoints.parse(row.checkpoint)
            self._trees[number] = None
            if row and checkpoint:
                members = checkpoints.unpack_members(row.members)
                places = {member: place for place, member in enumerate(members)}
                self._trees[number] = _Tree(
                    checkpoint, places, merkle.levels(merkle.split(row.leaves))
                )
        return self._trees[number]

    def shorten(self, proof: Proof) -> Proof:
        """For proofs that go into one file, in their order there."""
        if proof.batch in self._shown:
            proof.checkpoint = None
        self._shown.add(proof.batch)
        return proof


def seal_state(connection: sa.Connection, keys: Keys, stored: Stored) -> dict[str, Any]:
    """Whether a record, its verdicts and its labels are as they were sealed."""
    prover, member = Prover(), tables.unsealed.c.member
    (proof,) = prover.of_records(connection, [stored.record])
    if not (proof and proof.checkpoint):
        waits = connection.scalar(sa.select(member).filter_by(member=stored.record.id))
        return {"state": "waiting" if waits else "broken"}
    # A web role need not have the keys' folder, and then it can only compare hashes.
    trusted = read_public_keys(keys.public_file) if keys.public_file.exists() else None
    sealed = [entry for entry in stored.entries if entry.batch is not None]
    sound = all(
        own
        and own.checkpoint
        and own.fits(own.checkpoint)
        and not (trusted and own.checkpoint.fault(trusted))
        for own in [proof, *(prover.of_entry(connection, entry) for entry in sealed)]
    )
    return {
        "state": "sealed" if sound and all(map(entries.has_its_note, sealed)) else "broken",
        "signature_checked": trusted is not None,
        "index": msgspec.msgpack.decode(proof.leaf)[1],
        "batch": proof.batch,
        "time": proof.checkpoint.time,
        "key": proof.checkpoint.key,
    }


def seal_if_able(database: Database, keys: Keys) -> None:
    """Where the key is at hand there is no need to wait for a monitor. One will, if this fails."""
    if keys.can_sign:
        with contextlib.suppress(SkewlightError):
            Sealer(database, keys).catch_up()


def notarise(
    database: Database,
    keys: Keys,
    kind: entries.Kind,
    actor: str,
    facts: dict[str, Any],
    wait: float | None = None,
) -> tuple[int, Proof | None]:
    """Append an entry and have it signed, here or by a running monitor. None if neither does."""
    with database.write() as connection:
        id = entries.append(connection, kind, actor, facts)
    seal_if_able(database, keys)
    deadline = time.monotonic() + (0 if keys.can_sign else wait or _SEALER_WAIT)
    while True:
        with database.read() as connection:
            entry = connection.execute(leaves.ENTRIES.filter_by(id=id)).one()
            proof = Prover().of_entry(connection, entry)
        if proof or time.monotonic() > deadline:
            return id, proof
        time.sleep(0.1)
