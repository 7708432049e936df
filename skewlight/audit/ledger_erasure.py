"""Taking an erased id out of the ledger.

The parts that hold the id are rewritten without it. The new files are written first, while intake
goes on. The erasure's own transaction then only swaps them in, and its entry seals their digests.

If a file cannot be read or written, the rest of the erasure still takes effect. The erasure is
then *unfinished*, and `finish_erasures` completes it once the files can be reached.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skewlight.audit import entries
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.store import ledger_upkeep, suppression
from skewlight.store.database import Database, Transaction, WriteConflict, lock
from skewlight.store.ledger import files, id_filters, parts
from skewlight.store.ledger.columns import to_seconds
from skewlight.store.ledger.parts import Kind, Part
from skewlight.store.ledger.reading import Ledger, LedgerUnavailable
from skewlight.store.ledger.rewriting import Rewrite
from skewlight.store.ledger_upkeep import UnfinishedErasure

#: A file that another process is writing may hold the id. The erasure waits until that file is
#: this old, and then cancels it.
WRITER_SECONDS = 10.0
_POLL_SECONDS = 0.02
#: The entry of an unfinished erasure has this fact.
UNFINISHED = "unfinished"


class ErasureUnfinished(SkewlightError):
    """The erasure has taken effect, except in some of the ledger's files."""


class IdSearch:
    """Where one id is in the ledger. `run` reads the parts, outside any transaction."""

    def __init__(self, database: Database, event_id: str):
        self._database = database
        self._ledger = Ledger(database)
        self._event_id = event_id
        self._hashes = id_filters.hash_ids(pa.array([event_id], pa.string()))
        self._searched: set[int] = set()
        #: The times of the id's rows, by the part that has them.
        self.times_by_part: dict[Part, Array] = {}
        #: The files that may have the id, but cannot be read or rewritten now.
        self.unreachable: list[Part] = []
        #: Why the last of them could not.
        self.failure: Exception | None = None

    def run(self) -> None:
        """Raises WriteConflict if another process rewrites a part meanwhile."""
        with self._database.read() as transaction:
            candidates = _candidates(transaction, self._hashes)
        for part in candidates:
            self._searched.add(part.id)
            try:
                rows = self._ledger.read_where(part, "id", self._has_id, ["time"])
            except LedgerUnavailable as error:
                self._give_up(part, error)
            else:
                if len(rows):
                    self.times_by_part[part] = to_seconds(rows["time"])

    def places(self) -> Iterator[tuple[int, float, float]]:
        """Yield the model id, and the earliest and latest possible time, of each prediction."""
        for part, times in self.times_by_part.items():
            if part.model_id != parts.NO_MODEL:
                yield from ((part.model_id, time, time) for time in times.tolist())
        for part in self.unreachable:
            if part not in self.times_by_part:
                yield part.model_id, part.earliest, part.latest

    def counts(self) -> Counter[str]:
        """Count the predictions and the labels that were found."""
        counts = Counter[str]()
        for part, times in self.times_by_part.items():
            counts["predictions" if part.kind == "predictions" else "labels"] += len(times)
        return counts

    def _has_id(self, ids: pa.ChunkedArray) -> pa.ChunkedArray:
        return pc.equal(ids, self._event_id)

    def _give_up(self, part: Part, error: Exception) -> None:
        self.unreachable.append(part)
        self.failure = error


class IdRemoval(IdSearch):
    """One attempt to rewrite the parts that have an id. Any step may raise WriteConflict."""

    def __init__(self, database: Database, event_id: str, rewrite: Rewrite):
        super().__init__(database, event_id)
        self._rewrite = rewrite

    def prepare(self) -> None:
        """Find the id, and write the new files."""
        self.run()
        for part in list(self.times_by_part):
            if not part.is_file:
                # Other processes often rewrite batches, so `catch_up` sees to those under the lock.
                self._searched.remove(part.id)
                del self.times_by_part[part]
                continue
            try:
                self._replace(part, self._ledger.read_verified(part))
            except (LedgerUnavailable, OSError) as error:
                self._give_up(part, error)

    def catch_up(self, transaction: Transaction) -> None:
        """Rewrite the batches, new ones included. The caller holds the erasure lock."""
        for part in _candidates(transaction, self._hashes):
            if part.id in self._searched:
                continue
            if part.is_file:
                raise WriteConflict
            ids = parts.read_batch(transaction, part.id, ["id"])
            if ids is not None and pc.any(self._has_id(ids["id"])).as_py():
                table = parts.read_batch(transaction, part.id)
                assert table is not None
                times = table["time"].filter(self._has_id(table["id"]))
                self.times_by_part[part] = to_seconds(times)
                self._replace(part, table)

    def swap(self, transaction: Transaction) -> dict[str, Any]:
        """Swap the new parts in, and return the facts for the erasure's entry."""
        facts = self._rewrite.swap(transaction) if self.times_by_part else {}
        return facts | ({UNFINISHED: True} if self.unreachable else {})

    def leave_rest(self, transaction: Transaction, erasure_id: int) -> None:
        """Leave the unreachable files to `finish_erasures`."""
        if self.unreachable:
            id_hash = self._hashes.astype("<u8").tobytes()
            ledger_upkeep.add_unfinished(transaction, UnfinishedErasure(erasure_id, id_hash))

    def _replace(self, part: Part, table: pa.Table) -> None:
        self._rewrite.replace(part, table.filter(pc.invert(self._has_id(table["id"]))))


def _candidates(transaction: Transaction, hashes: Array | None) -> list[Part]:
    """Return the parts that may have an id with one of these hashes. None stands for any id."""
    # The parts are listed first. One that is added later is then neither listed nor ruled out.
    listed = [
        part for kind in get_args(Kind) for part in parts.overlapping(transaction, None, kind)
    ]
    excluded = set() if hashes is None else id_filters.parts_without_hashes(transaction, hashes)
    return [part for part in listed if part.id not in excluded]


def search(database: Database, event_id: str) -> IdSearch:
    """Find an id's rows, however often other processes rewrite the parts meanwhile."""
    while True:
        with suppress(WriteConflict):
            id_search = IdSearch(database, event_id)
            id_search.run()
            return id_search


def finish_erasures(database: Database) -> bool:
    """Complete every unfinished erasure, or raise ErasureUnfinished. Return whether any was."""
    with database.read() as transaction:
        unfinished = ledger_upkeep.read_unfinished(transaction)
    if not unfinished:
        return False
    entry_ids = [erasure.entry_id for erasure in unfinished]
    id_hashes = [erasure.id_hash for erasure in unfinished if erasure.id_hash]
    hashes = np.frombuffer(b"".join(id_hashes), "<u8")
    _clear_parts(database, hashes if len(hashes) == len(unfinished) else None)
    delete_old_files(database)
    with database.write() as transaction:
        if finished := ledger_upkeep.remove_unfinished(transaction, entry_ids):
            entries.append(transaction, "finish", entries.SYSTEM, {"erasures": finished})
    return True


def _clear_parts(database: Database, hashes: Array | None) -> None:
    """Rewrite the parts that hold an erased id. One that fails does not hold up the others."""
    done: set[int] = set()
    failure: Exception | None = None
    is_listing_stale = True
    while is_listing_stale:
        is_listing_stale = False
        with database.read() as transaction:
            candidates = _candidates(transaction, hashes)
        for part in candidates:
            try:
                if part.id not in done:
                    done.add(part.id)
                    _clear_part(database, part)
            except WriteConflict:
                done.discard(part.id)
                is_listing_stale = True
            except (LedgerUnavailable, OSError) as error:
                failure = error
    if failure:
        raise unfinished_because(failure) from failure


def _clear_part(database: Database, part: Part) -> None:
    ledger = Ledger(database)
    ids = ledger.read(part, ["id"])["id"]
    with database.read() as transaction:
        is_erased = suppression.erased_rows(transaction, ids)
    if not is_erased.any():
        return
    table = ledger.read_verified(part)
    with Rewrite(database) as rewrite:
        rewrite.replace(part, table.filter(~is_erased))
        with database.write() as transaction:
            lock(transaction, "erasure", shared=True)
            facts = rewrite.swap(transaction) | {"cause": "erasure"}
            entries.append(transaction, "ledger", entries.SYSTEM, facts)


def delete_old_files(database: Database) -> None:
    """Delete the replaced files, and those that were being written from the replaced parts.

    The writer of such a file finds its parts gone, and discards it. A writer that has died cannot,
    so its file is cancelled. Raises ErasureUnfinished if the files' store is away.
    """
    clock = database.clock
    with database.read() as transaction:
        awaited = files.being_written(transaction)
    deadline = clock.monotonic() + WRITER_SECONDS
    while awaited:
        youngest = max(file.registered_at for file in awaited)
        if clock.now() >= youngest + WRITER_SECONDS or clock.monotonic() >= deadline:
            with database.write() as transaction:
                files.abandon(transaction, [file.name for file in awaited])
            break
        clock.sleep(_POLL_SECONDS)
        with database.read() as transaction:
            awaited &= files.being_written(transaction)
    try:
        files.purge(database)
    except OSError as error:
        raise unfinished_because(error) from error


def unfinished_because(error: Exception) -> ErasureUnfinished:
    return ErasureUnfinished(
        "The erasure is not complete: the values may still be in the ledger's files. They are gone "
        "from the database, and a replay will not bring them back. A running monitor finishes the "
        f"erasure once it can reach the files, and so does erasing again. The cause: {error}"
    )
