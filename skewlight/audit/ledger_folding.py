"""Folding the ledger's batches into Parquet files, and sealing each file into the audit log."""

from contextlib import suppress

from skewlight.audit import entries
from skewlight.schema.errors import SkewlightError
from skewlight.store.database import Database, WriteConflict, lock
from skewlight.store.ledger import context, files, folding, parts
from skewlight.store.ledger.parts import Part
from skewlight.store.ledger.reading import Ledger, LedgerUnavailable
from skewlight.store.ledger.rewriting import Rewrite


class LedgerFolder:
    """Any number may run at once. If two rewrite the same parts, one of them wins."""

    def __init__(self, database: Database):
        self._database = database
        self._ledger = Ledger(database)
        self._is_store_away = False

    def step(self, final: bool = False) -> bool:
        """Rewrite one group of each version's parts, and return whether there was any.

        `final` says that the input has ended. A version that fails does not hold up the others.
        """
        with self._database.read() as transaction:
            unsettled = parts.unsettled(transaction)
        groups = folding.due(unsettled, self._database.clock.now(), final)
        unreadable = None
        try:
            if self._is_store_away:
                # Deleting the last attempt's files is a cheap way to see whether it is back.
                files.purge(self._database)
                self._is_store_away = False
            for group in groups:
                try:
                    with suppress(WriteConflict):
                        self._rewrite(group)
                except LedgerUnavailable as error:
                    unreadable = error
            files.purge(self._database)
        except OSError as error:
            self._is_store_away = True
            raise SkewlightError(
                f"The ledger's files cannot be written, so its rows wait in the database. {error}"
            ) from error
        if unreadable:
            raise unreadable
        return bool(groups)

    def _rewrite(self, group: list[Part]) -> None:
        table = context.concat([self._ledger.read_verified(part) for part in group])
        with Rewrite(self._database) as rewrite:
            for part in group:
                rewrite.remove(part)
            for rows, is_small in folding.cut_into_files(table):
                rewrite.add_file(group[0].model_id, group[0].kind, rows, is_small)
            with self._database.write() as transaction:
                lock(transaction, "erasure", shared=True)
                entries.append(transaction, "ledger", entries.SYSTEM, rewrite.swap(transaction))
