"""The sealer gives what is waiting its indexes, hashes it into batches, and signs those.

Any number may run: a lock lets one in at a time, and a batch's number can be taken only once.
"""

import hashlib
import time
from collections.abc import Sequence

import sqlalchemy as sa

from skewlight.audit import entries, tables
from skewlight.audit.database import Database, among, lock
from skewlight.audit.sealing import checkpoints, leaves, merkle
from skewlight.audit.sealing.checkpoints import Checkpoint, key_name
from skewlight.audit.sealing.keys import Keys
from skewlight.audit.tables import batches, unsealed
from skewlight.schema.base import SkewlightError
from skewlight.schema.times import format_time

BATCH_SIZE = 1_024
_AT_ONCE = 4 * BATCH_SIZE


class Sealer:
    def __init__(self, database: Database, keys: Keys):
        self._database, self._keys, self._hashes = database, keys, leaves.ModelHashes()

    def step(self) -> bool:
        """Returns whether more may be waiting."""
        with self._database.read() as connection:
            waiting = connection.scalar(sa.select(unsealed).limit(1)) is not None
            latest = checkpoints.stored(connection)
        if latest and not waiting and latest == self._keys.checkpoint():
            return False
        with self._database.write() as connection:
            latest = self._vouched(connection)
            if latest is None:
                made = self._keys.can_sign and key_name(self._keys.private().public_key())
                facts = {"key": made or self._keys.make_key()}
                entries.append(connection, "key", entries.SYSTEM, facts)
            most = leaves.page_size(connection, _AT_ONCE)
            members = _take(connection, most)
            latest = self._seal(connection, members, latest)
        self._keep(latest)
        return len(members) >= most

    def catch_up(self) -> None:
        while self.step():
            pass

    def rotate_key(self, actor: str, note: str = "") -> str:
        """Sign with a new key from now on. The old private key is gone; its public key stays."""
        self.catch_up()
        with self._database.write() as connection:
            latest = self._vouched(connection)
            # Afterwards nothing that the old key signed is taken on trust, so it is kept first.
            self._keep(latest)
            name = self._keys.make_key()
            entry = entries.append(connection, "key", actor, {"key": name}, note)
            latest = self._seal(connection, _remove(connection, [-entry]), latest)
        self._keep(latest)
        return name

    def recover(self, actor: str, note: str) -> None:
        """Go on from the database as it is, after a restore or a lost key. The log says so."""
        with self._database.write() as connection:
            try:
                self._vouched(connection)
                self._keys.private()
            except SkewlightError:
                latest = checkpoints.stored(connection)
            else:
                raise SkewlightError("The key and the checkpoint fit. There is nothing to recover.")
            try:
                abandoned = self._keys.checkpoint()
            except SkewlightError:
                abandoned = None
            facts = {"key": self._keys.make_key(), "abandoned": abandoned}
            entry = entries.append(connection, "recovery", actor, facts, note)
            latest = self._seal(connection, _remove(connection, [-entry]), latest)
        assert latest
        self._keys.keep(latest)

    def _vouched(self, connection: sa.Connection) -> Checkpoint | None:
        """The latest checkpoint. Signing on top of a false one would make it true."""
        lock(connection, "sealing")
        outside, latest = self._keys.checkpoint(), checkpoints.stored(connection)
        if outside == latest and (latest or connection.scalar(sa.select(batches.c.number)) is None):
            return latest
        key = self._keys.private().public_key()
        # The database may be ahead: another sealer wrote it, or this one stopped before the copy.
        if outside:
            goes_on = checkpoints.stored(connection, outside.number) == outside
        else:
            goes_on = latest is not None and latest.number < _AT_ONCE // BATCH_SIZE
        if not (goes_on and latest and not latest.fault({key_name(key): key})):
            raise SkewlightError(
                f"The log does not go on from {self._keys.checkpoint_file}, so nothing is sealed. "
                "Run `skewlight audit verify`; after restoring a backup, `skewlight audit recover`."
            )
        return latest

    def _seal(
        self, connection: sa.Connection, members: Sequence[int], latest: Checkpoint | None
    ) -> Checkpoint | None:
        rows, key = leaves.read_members(connection, members, self._hashes), self._keys.private()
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
                time=format_time(time.time()),
                key=key_name(key.public_key()),
            ).signed(key)
            lowest, highest = checkpoints.record_range(own)
            row = {"number": latest.number, "lowest": lowest, "highest": highest}
            row |= {"checkpoint": latest.text, "members": packed, "leaves": b"".join(hashes)}  # type: ignore[dict-item]
            connection.execute(batches.insert(), row)
            if ids := [-member for member in own if member < 0]:
                change = tables.entries.update().where(among(connection, tables.entries.c.id, ids))
                connection.execute(change.values(batch=latest.number))
        return latest

    def _keep(self, latest: Checkpoint | None) -> None:
        outside = self._keys.checkpoint()
        if latest and not (outside and outside.number >= latest.number):
            self._keys.keep(latest)


def _take(connection: sa.Connection, most: int) -> list[int]:
    """The oldest records, and entries only once no record is left before them."""
    member = unsealed.c.member
    wanted = [*connection.scalars(sa.select(member).where(member > 0).order_by(member).limit(most))]
    entered = sa.select(member).where(member < 0).order_by(member.desc())
    return _remove(connection, [*wanted, *connection.scalars(entered.limit(most - len(wanted)))])


def _remove(connection: sa.Connection, wanted: list[int]) -> list[int]:
    """Those that were still waiting: an erasure may have taken some meanwhile."""
    removal = unsealed.delete().where(among(connection, unsealed.c.member, wanted))
    ours = set(connection.scalars(removal.returning(unsealed.c.member)))
    return [own for own in wanted if own in ours]
