"""The sealer gives what is waiting its indexes, hashes it into batches, and signs those.

Any number may run: a lock lets one in at a time, and a batch's number can be taken only once.
"""

import hashlib
from collections.abc import Sequence
from typing import Any

from skewlight.audit import entries, restores
from skewlight.audit.sealing import checkpoints, erasure_journal, guards, leaves, merkle
from skewlight.audit.sealing.checkpoints import Checkpoint, PublicKeys, key_name
from skewlight.audit.sealing.index_builder import IndexBuilder
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.sealing.log_index import IndexDamaged, LogIndex
from skewlight.schema.base import SkewlightError
from skewlight.schema.times import format_time
from skewlight.store import batches, unsealed
from skewlight.store.batches import BatchRow
from skewlight.store.database import Database, Transaction, lock
from skewlight.store.entries import EntryRow, mark_as_sealed
from skewlight.store.explained_records import RecordRow

BATCH_SIZE = 1_024
_AT_ONCE = 4 * BATCH_SIZE
_MODEL_ID = RecordRow._fields.index("model_id")


class Sealer:
    def __init__(self, database: Database, keys: Keys):
        self._database, self._keys, self._hashes = database, keys, leaves.ModelHashes()
        self._has_built_index = False

    def step(self) -> bool:
        """Returns whether more may be waiting."""
        restores.erase_again(self._database, self._keys)
        outside = self._keys.checkpoint()
        with self._database.read() as transaction:
            waiting = unsealed.has_any(transaction)
            latest = checkpoints.stored(transaction)
            has_index = self._stored_index(transaction, latest) is not None
        is_level = latest is not None and latest == outside
        if is_level and has_index and not waiting:
            return False
        builder = self._read_ahead() if is_level and not has_index else None
        with self._database.write() as transaction:
            latest = self._vouched(transaction)
            if latest is None:
                made = self._keys.can_sign and key_name(self._keys.private().public_key())
                facts = {"key": made or self._keys.make_key()}
                entries.append(transaction, "key", entries.SYSTEM, facts)
            index = self._index(transaction, latest, builder)
            most = leaves.page_size(transaction, _AT_ONCE)
            members = unsealed.take_oldest(transaction, most)
            latest = self._extend(transaction, members, latest, index)
        self._keep(latest)
        return len(members) >= most

    def catch_up(self) -> None:
        while self.step():
            pass

    def rotate_key(self, actor: str, note: str = "") -> str:
        """Sign with a new key from now on. The old private key is gone; its public key stays."""
        self.catch_up()
        with self._database.write() as transaction:
            latest = self._vouched(transaction)
            # Afterwards nothing that the old key signed is taken on trust, so it is kept first.
            self._keep(latest)
            index = self._index(transaction, latest)
            name = self._keys.make_key()
            entry = entries.append(transaction, "key", actor, {"key": name}, note)
            latest = self._extend(transaction, unsealed.take(transaction, [-entry]), latest, index)
        self._keep(latest)
        return name

    def recover(self, actor: str, note: str) -> None:
        """Go on from the database as it is, after a restore or a lost key. The log says so."""
        restores.erase_again(self._database, self._keys)
        with self._database.write() as transaction:
            try:
                self._vouched(transaction)
                self._keys.private()
            except SkewlightError:
                latest = checkpoints.stored(transaction)
            else:
                raise SkewlightError("The key and the checkpoint fit. There is nothing to recover.")
            try:
                abandoned = self._keys.checkpoint()
            except SkewlightError:
                abandoned = None
            index = self._index(transaction, latest)
            facts = {"key": self._keys.make_key(), "abandoned": abandoned}
            entry = entries.append(transaction, "recovery", actor, facts, note)
            latest = self._extend(transaction, unsealed.take(transaction, [-entry]), latest, index)
        assert latest
        self._keys.keep(latest)

    def _vouched(self, transaction: Transaction) -> Checkpoint | None:
        """The latest checkpoint. Signing on top of a false one would make it true."""
        lock(transaction, "sealing")
        outside, latest = self._keys.checkpoint(), checkpoints.stored(transaction)
        if outside == latest and (latest or batches.last_number(transaction) is None):
            return latest
        key = self._keys.private().public_key()
        # The database may be ahead: another sealer wrote it, or this one stopped before the copy.
        if outside:
            goes_on = checkpoints.stored(transaction, outside.number) == outside
        else:
            goes_on = latest is not None and latest.number < _AT_ONCE // BATCH_SIZE
        if not (goes_on and latest and not latest.fault({key_name(key): key})):
            raise SkewlightError(
                f"The log does not go on from {self._keys.checkpoint_file}, so nothing is sealed. "
                "Run `skewlight audit verify`; after restoring a backup, `skewlight audit recover`."
            )
        return latest

    def _stored_index(self, transaction: Transaction, latest: Checkpoint | None) -> LogIndex | None:
        index = LogIndex.open(transaction, latest, self._keys.public() or self._own_public_key())
        # What was lost may have been put back, so each sealer looks once more.
        return None if index and index.loss and not self._has_built_index else index

    def _own_public_key(self) -> PublicKeys:
        keys = [self._keys.private().public_key()] if self._keys.can_sign else []
        return {key_name(key): key for key in keys}

    def _read_ahead(self) -> IndexBuilder:
        """Most of the work of building the index is reading, which need not block any writer."""
        builder = IndexBuilder()
        has_more = True
        while has_more:
            with self._database.read() as transaction:
                has_more = builder.advance(transaction)
        return builder

    def _index(
        self,
        transaction: Transaction,
        latest: Checkpoint | None,
        builder: IndexBuilder | None = None,
    ) -> LogIndex:
        index = self._stored_index(transaction, latest)
        if index is None or latest is None:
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
        rows = leaves.read_members(transaction, members, self._hashes)
        new_entries = {member: EntryRow(*row) for member, row in rows.items() if member < 0}
        try:
            index.load(rows, new_entries.values())
        except IndexDamaged:
            index = self._build_index(transaction, latest, IndexBuilder())
        # Sealing a member a second time would vouch for whatever was changed in it meanwhile.
        fresh = [member for member in members if member in rows and not index.is_sealed(member)]
        # Nor may new records vouch for a model's facts that were changed.
        for model_id in {row[_MODEL_ID] for member, row in rows.items() if member > 0}:
            self._hashes[model_id] = index.model_hashes.setdefault(model_id, self._hashes[model_id])
        first_batch = latest.number + 1 if latest else 0
        for place, member in enumerate(fresh):
            index.add_member(member)
            if member < 0:
                index.list_entry(new_entries[member], first_batch + place // BATCH_SIZE)
        latest = self._seal(transaction, fresh, latest, rows)
        if latest:
            index.save(transaction, latest, self._keys.private())
        erasures = [entry for entry in new_entries.values() if entry.kind in ("erasure", "upgrade")]
        # The file is made early, so that it belongs to the monitor and not to whoever erases first.
        if erasures or not self._keys.erasures_file.exists():
            erasures.sort(key=lambda entry: entry.id)
            erasure_journal.append(self._keys.erasures_file, transaction, erasures)
        return latest

    def _seal(
        self,
        transaction: Transaction,
        members: Sequence[int],
        latest: Checkpoint | None,
        rows: dict[int, tuple[Any, ...]] | None = None,
    ) -> Checkpoint | None:
        rows = rows or leaves.read_members(transaction, members, self._hashes)
        key = self._keys.private()
        present = [member for member in members if member in rows]
        for start in range(0, len(present), BATCH_SIZE):
            own = present[start : start + BATCH_SIZE]
            first, packed = (
                latest.first + latest.size if latest else 0,
                checkpoints.pack_members(own),
            )
            hashes = [
                merkle.leaf_hash(leaves.canonical(index, member, rows[member], self._hashes))
                for index, member in enumerate(own, first)
            ]
            latest = Checkpoint(
                log=self._keys.log,
                number=latest.number + 1 if latest else 0,
                first=first,
                size=len(own),
                root=merkle.root(hashes).hex(),
                members=hashlib.sha256(packed).hexdigest(),
                previous=latest.digest if latest else "",
                time=format_time(self._database.clock.now()),
                key=key_name(key.public_key()),
            ).signed(key)
            lowest, highest = checkpoints.record_range(own)
            batch = BatchRow(latest.number, lowest, highest, latest.text, packed, b"".join(hashes))
            batches.insert(transaction, batch)
            mark_as_sealed(transaction, [-member for member in own if member < 0], latest.number)
        return latest

    def _keep(self, latest: Checkpoint | None) -> None:
        outside = self._keys.checkpoint()
        if latest and not (outside and outside.number >= latest.number):
            self._keys.keep(latest)
