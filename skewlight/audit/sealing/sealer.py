"""The sealer, which takes the waiting members, hashes them into batches, and signs each batch.

It also keeps the log's index, the erasure journal and the outside checkpoint up to date. Any number
of sealers may run. A lock admits one at a time, and each batch number can be inserted only once.
"""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from skewlight.audit import entries, restores
from skewlight.audit.sealing import checkpoints, erasure_journal, guards, leaves, merkle
from skewlight.audit.sealing.checkpoints import Checkpoint, PublicKeys, key_name
from skewlight.audit.sealing.index_builder import IndexBuilder
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.log_index import IndexDamaged, LogIndex
from skewlight.schema.errors import SkewlightError
from skewlight.schema.times import format_time
from skewlight.store import batches, unsealed
from skewlight.store.batches import BatchRow
from skewlight.store.database import Database, Transaction, lock
from skewlight.store.entries import EntryRow, mark_as_sealed

#: The most members in a batch. An inclusion path then has at most ten hashes.
BATCH_SIZE = 1_024
#: One transaction seals at most this many members, so that other writers do not wait long.
_MEMBERS_PER_STEP = 4 * BATCH_SIZE


class Sealer:
    """Seals one database's log. It needs the signing key, and makes one for a new log."""

    def __init__(self, database: Database, keys: Keys):
        self._database = database
        self._keys = keys
        self._model_hashes = leaves.ModelHashes()
        self._has_built_index = False

    def step(self) -> bool:
        """Seal the oldest waiting members, and return whether more may be waiting."""
        restores.erase_again(self._database, self._keys)
        outside = self._keys.checkpoint()
        with self._database.read() as transaction:
            has_waiting = unsealed.has_any(transaction)
            latest = checkpoints.stored(transaction)
            has_index = self._stored_index(transaction, latest) is not None
        outside_is_current = latest is not None and latest == outside
        if outside_is_current and has_index and not has_waiting:
            return False
        builder = self._read_ahead() if outside_is_current and not has_index else None
        with self._database.write() as transaction:
            latest = self._lock_and_check_end(transaction)
            if latest is None:
                self._log_first_key(transaction)
            index = self._open_or_build_index(transaction, latest, builder)
            page_size = leaves.page_size(transaction, _MEMBERS_PER_STEP)
            members = unsealed.take_oldest(transaction, page_size)
            latest = self._extend(transaction, members, latest, index)
        self._save_outside(latest)
        return len(members) >= page_size

    def catch_up(self) -> None:
        """Seal until nothing is waiting."""
        while self.step():
            pass

    def rotate_key(self, actor: str, note: str = "") -> str:
        """Sign with a new key from now on, and return its name.

        The old private key is deleted. Its public key stays, for checking what it signed.
        """
        self.catch_up()
        with self._database.write() as transaction:
            latest = self._lock_and_check_end(transaction)
            # After the rotation, a checkpoint signed by the old key is accepted only if it equals
            # the outside checkpoint. The outside checkpoint must therefore be current first.
            self._save_outside(latest)
            index = self._open_or_build_index(transaction, latest)
            name = self._keys.make_key()
            entry_id = entries.append(transaction, "key", actor, {"key": name}, note)
            latest = self._extend(
                transaction, unsealed.take(transaction, [-entry_id]), latest, index
            )
        self._save_outside(latest)
        return name

    def recover(self, actor: str, note: str) -> None:
        """Accept the database as it is and go on sealing, after a restore or a lost key.

        A `recovery` entry records this, with the outside checkpoint that is given up.
        """
        restores.erase_again(self._database, self._keys)
        with self._database.write() as transaction:
            if self._fits_key_and_checkpoint(transaction):
                raise SkewlightError("The key and the checkpoint fit. There is nothing to recover.")
            latest = checkpoints.stored(transaction)
            try:
                abandoned = self._keys.checkpoint()
            except SkewlightError:
                abandoned = None
            index = self._open_or_build_index(transaction, latest)
            facts = {"key": self._keys.make_key(), "abandoned": abandoned}
            entry_id = entries.append(transaction, "recovery", actor, facts, note)
            latest = self._extend(
                transaction, unsealed.take(transaction, [-entry_id]), latest, index
            )
        assert latest
        self._keys.keep(latest)

    def can_go_on(self) -> bool:
        """Return whether sealing can go on without `recover`."""
        with self._database.write() as transaction:
            return self._fits_key_and_checkpoint(transaction)

    def _fits_key_and_checkpoint(self, transaction: Transaction) -> bool:
        try:
            self._lock_and_check_end(transaction)
            self._keys.private()
        except SkewlightError:
            return False
        return True

    def _log_first_key(self, transaction: Transaction) -> None:
        """Begin a new log with an entry that names its key. Make a key if there is none."""
        if self._keys.can_sign:
            name = key_name(self._keys.private().public_key())
        else:
            name = self._keys.make_key()
        entries.append(transaction, "key", entries.SYSTEM, {"key": name})

    def _lock_and_check_end(self, transaction: Transaction) -> Checkpoint | None:
        """Take the sealing lock and return the latest checkpoint, or None for an empty log.

        Raises SkewlightError if that checkpoint cannot be trusted. Signing a batch on top of a
        forged checkpoint would make the forgery valid.
        """
        lock(transaction, "sealing")
        outside = self._keys.checkpoint()
        latest = checkpoints.stored(transaction)
        if outside == latest and (latest or batches.last_number(transaction) is None):
            return latest
        key = self._keys.private().public_key()
        # The database may rightly be ahead of the outside checkpoint. Another sealer may have
        # written to it, or this one may have stopped before it saved the file.
        if outside:
            continues_outside = checkpoints.stored(transaction, outside.number) == outside
        else:
            # Only the log's very first step can have ended without any outside checkpoint.
            continues_outside = (
                latest is not None and latest.number < _MEMBERS_PER_STEP // BATCH_SIZE
            )
        if not (continues_outside and latest and not latest.fault({key_name(key): key})):
            raise SkewlightError(
                f"The log does not go on from {self._keys.checkpoint_file}, so nothing is sealed. "
                "Run `skewlight audit verify`; after restoring a backup, `skewlight audit recover`."
            )
        return latest

    def _stored_index(self, transaction: Transaction, latest: Checkpoint | None) -> LogIndex | None:
        """Return the stored index, or None if it must be built again."""
        trusted = self._keys.public() or self._signers_public_key()
        index = LogIndex.open(transaction, latest, trusted)
        if index and index.loss and not self._has_built_index:
            # The damaged entry may have been repaired, so each sealer rebuilds the index once.
            return None
        return index

    def _signers_public_key(self) -> PublicKeys:
        keys = [self._keys.private().public_key()] if self._keys.can_sign else []
        return {key_name(key): key for key in keys}

    def _read_ahead(self) -> IndexBuilder:
        """Do most of the work of building the index now, without blocking any writer."""
        builder = IndexBuilder()
        has_more = True
        while has_more:
            with self._database.read() as transaction:
                has_more = builder.advance(transaction)
        return builder

    def _open_or_build_index(
        self,
        transaction: Transaction,
        latest: Checkpoint | None,
        builder: IndexBuilder | None = None,
    ) -> LogIndex:
        index = self._stored_index(transaction, latest)
        if index is None or latest is None:
            # A log without an index may come from the first release.
            guards.log_upgrade(transaction)
        return index or self._build_index(transaction, latest, builder or IndexBuilder())

    def _build_index(
        self, transaction: Transaction, latest: Checkpoint | None, builder: IndexBuilder
    ) -> LogIndex:
        self._has_built_index = True
        return builder.finish(transaction, latest)

    def _extend(
        self,
        transaction: Transaction,
        members: Sequence[int],
        latest: Checkpoint | None,
        index: LogIndex,
    ) -> Checkpoint | None:
        """Seal the members, and bring the index and the journal of erasures up to date."""
        rows = leaves.read_members(transaction, members, self._model_hashes)
        new_entries = {member: EntryRow(*row) for member, row in rows.items() if member < 0}
        try:
            index.load(rows, new_entries.values())
        except IndexDamaged:
            index = self._build_index(transaction, latest, IndexBuilder())
        # Sealing a member a second time would vouch for any change made to it since the first.
        new_members = [
            member for member in members if member in rows and not index.is_sealed(member)
        ]
        self._pin_model_hashes(rows, index)
        first_batch = latest.number + 1 if latest else 0
        for place, member in enumerate(new_members):
            index.add_member(member)
            if member < 0:
                index.list_entry(new_entries[member], first_batch + place // BATCH_SIZE)
        key = self._keys.private()
        for start in range(0, len(new_members), BATCH_SIZE):
            batch_members = new_members[start : start + BATCH_SIZE]
            latest = self._seal_batch(transaction, batch_members, rows, latest, key)
        if latest:
            index.save(transaction, latest, key)
        self._journal_erasures(transaction, new_entries.values())
        return latest

    def _pin_model_hashes(self, rows: dict[int, tuple[Any, ...]], index: LogIndex) -> None:
        """Use each model's hash as it was first sealed, so new records cannot vouch for an edit."""
        model_ids = {row[leaves.MODEL_ID_COLUMN] for member, row in rows.items() if member > 0}
        for model_id in model_ids:
            index.model_hashes.setdefault(model_id, self._model_hashes[model_id])
            self._model_hashes[model_id] = index.model_hashes[model_id]

    def _journal_erasures(self, transaction: Transaction, new_entries: Iterable[EntryRow]) -> None:
        erasures = [entry for entry in new_entries if entry.kind in ("erasure", "upgrade")]
        # The file is created even while it is empty. Its owner is then the monitor's user, and
        # not whoever happens to erase first.
        if erasures or not self._keys.erasures_file.exists():
            erasures.sort(key=lambda entry: entry.id)
            erasure_journal.append(self._keys.erasures_file, transaction, erasures)

    def _seal_batch(
        self,
        transaction: Transaction,
        members: list[int],
        rows: dict[int, tuple[Any, ...]],
        previous: Checkpoint | None,
        key: Ed25519PrivateKey,
    ) -> Checkpoint:
        """Store one batch that follows `previous`, and return its signed checkpoint."""
        first_position = previous.end if previous else 0
        packed_members = checkpoints.pack_members(members)
        hashes = [
            merkle.leaf_hash(leaves.canonical(position, member, rows[member], self._model_hashes))
            for position, member in enumerate(members, first_position)
        ]
        checkpoint = Checkpoint(
            log=self._keys.log,
            number=previous.number + 1 if previous else 0,
            first=first_position,
            size=len(members),
            root=merkle.root(hashes).hex(),
            members=hashlib.sha256(packed_members).hexdigest(),
            previous=previous.digest if previous else "",
            time=format_time(self._database.clock.now()),
            key=key_name(key.public_key()),
        ).signed(key)
        lowest, highest = checkpoints.record_range(members)
        batch = BatchRow(
            checkpoint.number, lowest, highest, checkpoint.text, packed_members, b"".join(hashes)
        )
        batches.insert(transaction, batch)
        entry_ids = [-member for member in members if member < 0]
        mark_as_sealed(transaction, entry_ids, checkpoint.number)
        return checkpoint

    def _save_outside(self, latest: Checkpoint | None) -> None:
        """Move the outside checkpoint forward, unless another sealer has moved it further."""
        outside = self._keys.checkpoint()
        if latest and not (outside and outside.number >= latest.number):
            self._keys.keep(latest)
