"""Mending the ledger when its list of parts names files that are lost.

That is normal after the database alone is restored from a backup. Folding and erasure have
replaced some of the backup's files since, and the database does not know their successors. A row
keeps its serial through every rewrite, so the lost parts can be put together again from those
unknown files.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from skewlight.audit import entries
from skewlight.schema.arrays import Array
from skewlight.schema.errors import SkewlightError
from skewlight.store import model_versions, suppression
from skewlight.store.database import Database, lock
from skewlight.store.ledger import files, folding, location, parquet, parts, strays
from skewlight.store.ledger.columns import to_numpy, to_seconds
from skewlight.store.ledger.file_stores import open_store
from skewlight.store.ledger.parts import Kind, Part
from skewlight.store.ledger.reading import Ledger, LedgerUnavailable
from skewlight.store.ledger.rewriting import Rewrite, folder_of

_FILE_KINDS: tuple[Kind, ...] = ("predictions", "labels")


@dataclass
class Repair:
    #: Listed files that were lost, and whose rows were found in other files or had expired.
    rebuilt_files: int = 0
    #: Listed files that are lost, and of which nothing was found.
    lost_files: int = 0
    #: Rows that are newer than the backup.
    set_aside_rows: int = 0


class _Stray(NamedTuple):
    location: str
    name: str


def rebuild_after_restore(database: Database, actor: str, note: str) -> Repair:
    """Rebuild the lost parts from unknown files, and set those files' newer rows aside."""
    repair = Repair()
    try:
        with database.read() as transaction:
            register = files.read_register(transaction)
            locations = {location.current(transaction), *(file.location for file in register)}
            folders = {
                folder_of(version, kind): (version.id, kind)
                for version in model_versions.read(transaction)
                for kind in _FILE_KINDS
            }
        present = {name for place in locations for name in open_store(database, place).names()}
        strays_by_folder = defaultdict(list)
        for place in sorted(locations):
            for name in strays.find(database, place):
                strays_by_folder[name.rpartition("/")[0]].append(_Stray(place, name))
        lost_names = {file.name for file in register if file.state == "live"} - present
        for folder, (model_id, kind) in folders.items():
            series = _Series(database, model_id, kind, lost_names, repair)
            series.rebuild(strays_by_folder[folder], actor, note)
        files.purge(database)
    except (OSError, pa.ArrowException) as error:
        raise SkewlightError(f"The ledger's files cannot be put in order. {error}") from error
    return repair


class _Series:
    """The parts of one model version and kind."""

    def __init__(
        self, database: Database, model_id: int, kind: Kind, lost_names: set[str], repair: Repair
    ):
        self._database = database
        self._ledger = Ledger(database)
        self._model_id = model_id
        self._kind = kind
        self._lost_names = lost_names
        self._repair = repair
        with database.read() as transaction:
            listed = parts.overlapping(transaction, [model_id], kind)
            self._expired = suppression.read_expired(transaction).get(model_id)
            # Whether a row with each serial has been taken from an unknown file.
            self._is_adopted = np.zeros(parts.head(transaction, model_id, kind) + 1, bool)
        self._lost = [part for part in listed if part.name in lost_names]
        self._surviving = [part for part in listed if part.name not in lost_names]

    def rebuild(self, unknown_files: list[_Stray], actor: str, note: str) -> None:
        rebuilt = {part for part in self._lost if self._has_expired(part)}
        with Rewrite(self._database) as rewrite:
            for stray in unknown_files:
                store = open_store(self._database, stray.location)
                with store.open(stray.name) as file:
                    table = pq.ParquetFile(file).read()
                table = table.filter(~self._is_stored_or_erased(table))
                is_lost = np.zeros(len(table), bool)
                for part in self._lost:
                    is_in_part = _may_be_in(part, table)
                    is_lost |= is_in_part
                    rebuilt |= {part} if is_in_part.any() else set()
                self._adopt(rewrite, table.filter(is_lost))
                if not is_lost.all():
                    newer_rows = table.filter(~is_lost)
                    store.delete(strays.SET_ASIDE + stray.name)
                    store.write(strays.SET_ASIDE + stray.name, parquet.encode(newer_rows))
                    self._repair.set_aside_rows += len(newer_rows)
            for part in rebuilt:
                rewrite.remove(part)
            if rebuilt:
                _commit(self._database, rewrite, actor, note)
        for stray in unknown_files:
            open_store(self._database, stray.location).delete(stray.name)
        self._repair.rebuilt_files += len(rebuilt)
        self._repair.lost_files += len(self._lost) - len(rebuilt)

    def _has_expired(self, part: Part) -> bool:
        period = self._expired
        return bool(period and period.earliest <= part.earliest and part.latest <= period.latest)

    def _is_stored_or_erased(self, table: pa.Table) -> Array:
        with self._database.read() as transaction:
            is_known = suppression.erased_rows(transaction, table["id"])
        serials = to_numpy(table["serial"])
        has_serial = serials < len(self._is_adopted)
        is_known[has_serial] |= self._is_adopted[serials[has_serial]]
        for part in self._surviving:
            if _may_be_in(part, table).any():
                is_known |= np.isin(serials, to_numpy(self._ledger.read(part, ["serial"])[0]))
        return is_known

    def _adopt(self, rewrite: Rewrite, table: pa.Table) -> None:
        if len(table):
            self._is_adopted[to_numpy(table["serial"])] = True
            for rows, is_small in folding.cut_into_files(table):
                rewrite.add_file(self._model_id, self._kind, rows, is_small)


def _may_be_in(part: Part, table: pa.Table) -> Array:
    """Whether each row's serial and time are within those of a part."""
    serials = to_numpy(table["serial"])
    times = to_seconds(table["time"])
    has_serial = (serials >= part.first_serial) & (serials <= part.last_serial)
    return np.asarray(has_serial & (times >= part.earliest) & (times <= part.latest))


def give_up_lost_files(database: Database, actor: str, note: str) -> int:
    """Take every file that is missing or changed out of the ledger, and return how many."""
    ledger = Ledger(database)
    with database.read() as transaction:
        place = location.current(transaction)
        listed = [
            part for kind in _FILE_KINDS for part in parts.overlapping(transaction, None, kind)
        ]
    try:
        # A disk that is not mounted must not pass for one whose files are all lost.
        open_store(database, place).check_writable()
    except OSError as error:
        raise SkewlightError(f"The ledger's files cannot be reached. {error}") from error
    lost = []
    for part in listed:
        try:
            ledger.read_verified(part)
        except LedgerUnavailable as error:
            if not isinstance(error.__cause__, FileNotFoundError | files.FileChanged | None):
                raise
            lost.append(part)
    if lost:
        with Rewrite(database) as rewrite:
            for part in lost:
                rewrite.remove(part)
            _commit(database, rewrite, actor, note)
        files.purge(database)
    return len(lost)


def _commit(database: Database, rewrite: Rewrite, actor: str, note: str) -> None:
    with database.write() as transaction:
        lock(transaction, "erasure", shared=True)
        entries.append(transaction, "repair", actor, rewrite.swap(transaction), note)
