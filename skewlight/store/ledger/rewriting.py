"""Replacing parts of the ledger by others. Folding, erasure and retention all work this way."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

import numpy as np
import pyarrow as pa

from skewlight.store import model_versions
from skewlight.store.database import Database, DatabaseError, Transaction
from skewlight.store.ledger import files, id_filters, location, parquet, parts
from skewlight.store.ledger.file_stores import open_store
from skewlight.store.ledger.parts import Kind, Part


@dataclass(frozen=True)
class _NewFile:
    #: Its row in the list of parts.
    description: dict[str, Any]
    id_filter: list[bytes]


class Rewrite:
    """One change to the list of parts. New files are written first, outside any transaction.

        with Rewrite(database) as rewrite:
            rewrite.replace(part, remaining_rows)
            with database.write() as transaction:
                facts = rewrite.swap(transaction)
        files.purge(database)

    If the swap is not committed, the new files become obsolete when the block ends.
    """

    def __init__(self, database: Database):
        self._database = database
        self._removed: list[Part] = []
        self._new_files: list[_NewFile] = []
        self._new_batches: list[tuple[int, Kind, pa.Table]] = []
        self._registered_names: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._registered_names:
            # If the database is away, `purge` finds these files later by their age.
            with suppress(DatabaseError), self._database.write() as transaction:
                files.discard_unused(transaction, self._registered_names)

    def remove(self, part: Part) -> None:
        self._removed.append(part)

    def replace(self, part: Part, remaining: pa.Table) -> None:
        """Replace a part by some of its rows. A batch stays a batch, and a file a file."""
        self.remove(part)
        if part.is_file and len(remaining):
            is_small = part.is_small or 2 * len(remaining) < part.rows
            self.add_file(part.model_id, part.kind, remaining, is_small)
        else:
            self._new_batches.append((part.model_id, part.kind, remaining))

    def add_file(self, model_id: int, kind: Kind, table: pa.Table, is_small: bool) -> None:
        """Write a file now. Raises OSError if its store is away."""
        content = parquet.encode(table)
        with self._database.write() as transaction:
            name = _file_name(transaction, model_id, kind, table)
            current_location = location.current(transaction)
            files.register(transaction, [name], current_location)
        self._registered_names.append(name)
        open_store(self._database, current_location).write(name, content)
        description = parts.describe(table) | {
            "model_id": model_id,
            "kind": kind,
            "is_small": is_small,
            "name": name,
            "digest": hashlib.sha256(content).hexdigest(),
        }
        self._new_files.append(_NewFile(description, id_filters.build(table["id"])))

    def swap(self, transaction: Transaction) -> dict[str, Any]:
        """Make the change, and return the facts for its entry in the audit log.

        Raises WriteConflict if another process has rewritten any of the same parts.
        """
        parts.remove(transaction, sorted(part.id for part in self._removed))
        removed_names = [part.name for part in self._removed if part.name]
        files.make_obsolete(transaction, removed_names)
        files.take_into_use(transaction, [file.description["name"] for file in self._new_files])
        for file in self._new_files:
            id_filters.save(transaction, parts.add(transaction, file.description), file.id_filter)
        for model_id, kind, table in self._new_batches:
            parts.add_batch(transaction, model_id, kind, table)
        return {"files_added": list(self._added_facts()), "files_removed": removed_names}

    def _added_facts(self) -> Iterator[dict[str, Any]]:
        for file in self._new_files:
            yield {key: file.description[key] for key in ("name", "digest", "rows")}


def _file_name(transaction: Transaction, model_id: int, kind: Kind, table: pa.Table) -> str:
    """The folders are named as Hive does, so that query engines make columns of them."""
    [version] = model_versions.read(transaction, id=model_id)
    days = parts.days_of(table).astype("datetime64[D]")
    return (
        f"{kind}/model={quote(version.name, safe='')}/version={quote(version.version, safe='')}/"
        f"{np.min(days)}_{np.max(days)}_{secrets.token_hex(8)}.parquet"
    )
