"""Replacing parts of the ledger by others. Folding, erasure and retention all work this way."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

import msgspec
import numpy as np
import pyarrow as pa

from skewlight.store import model_versions
from skewlight.store.database import Database, DatabaseError, Transaction, lock
from skewlight.store.ledger import files, id_filters, location, parquet, parts
from skewlight.store.ledger.file_stores import open_store
from skewlight.store.ledger.parts import Kind, Part
from skewlight.store.model_versions import StoredVersion

#: What a file's entry seals of its row in the list of parts. The order is a stored format.
_SEALED_COLUMNS = (
    "model_id",
    "kind",
    "rows",
    "earliest",
    "latest",
    "packed_days",
    "first_serial",
    "last_serial",
    "movable_until",
)


class SealedFile(msgspec.Struct):
    name: str
    #: The SHA-256 of its content.
    digest: str
    rows: int
    #: See `listing_digest`.
    listing: str


class Change(msgspec.Struct, omit_defaults=True):
    """The facts by which an entry of the audit log records a rewrite."""

    files_added: list[SealedFile] = []
    #: By name, the digest that each replaced file had.
    files_removed: dict[str, str] = {}
    #: Pairs of a model id and the number of predictions that the version has lost.
    predictions_removed: list[tuple[int, int]] = []


def listing_digest(description: Mapping[str, Any], id_filter: Sequence[bytes]) -> str:
    """Hash all by which readers choose a file. Changing any of it could hide the file's rows."""
    values = [description[column] for column in _SEALED_COLUMNS]
    return hashlib.sha256(msgspec.msgpack.encode([values, id_filter])).hexdigest()


@dataclass(frozen=True)
class _NewFile:
    #: Its row in the list of parts.
    description: dict[str, Any]
    id_filter: list[bytes]

    def sealed(self) -> SealedFile:
        listing = listing_digest(self.description, self.id_filter)
        name, digest, rows = (self.description[key] for key in ("name", "digest", "rows"))
        return SealedFile(name, digest, rows, listing)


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
        """Replace a part by some of its rows. A batch stays a batch, and a file a file.

        If the file cannot be written, this raises OSError and the part stays as it is.
        """
        self.remove(part)
        if part.is_file and len(remaining):
            is_small = part.is_small or 2 * len(remaining) < part.rows
            try:
                self.add_file(part.model_id, part.kind, remaining, is_small)
            except OSError:
                self._removed.pop()
                raise
        else:
            self._new_batches.append((part.model_id, part.kind, remaining))

    def add_file(self, model_id: int, kind: Kind, table: pa.Table, is_small: bool) -> None:
        """Write a file now. Raises OSError if its store is away.

        Call `remove` first for the parts that the rows come from. If an erasure has rewritten one
        of them, this raises WriteConflict, so that the erased rows are not written again.
        """
        content = parquet.encode(table)
        with self._database.write() as transaction:
            lock(transaction, "erasure", shared=True)
            parts.require(transaction, [part.id for part in self._removed])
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
        removed_digests = {part.name: str(part.digest) for part in self._removed if part.name}
        files.make_obsolete(transaction, list(removed_digests))
        files.take_into_use(transaction, [file.description["name"] for file in self._new_files])
        for file in self._new_files:
            id_filters.save(transaction, parts.add(transaction, file.description), file.id_filter)
        for model_id, kind, table in self._new_batches:
            parts.add_batch(transaction, model_id, kind, table)
        added = [file.sealed() for file in self._new_files]
        return dict(msgspec.to_builtins(Change(added, removed_digests, self._lost_predictions())))

    def _lost_predictions(self) -> list[tuple[int, int]]:
        lost = Counter[tuple[int, str]]()
        for part in self._removed:
            lost[part.model_id, part.kind] += part.rows
        for file in self._new_files:
            lost[file.description["model_id"], file.description["kind"]] -= file.description["rows"]
        for model_id, kind, table in self._new_batches:
            lost[model_id, kind] -= len(table)
        return [
            (model_id, count)
            for (model_id, kind), count in sorted(lost.items())
            if count and kind == "predictions"
        ]


def folder_of(version: StoredVersion, kind: Kind) -> str:
    """The folders are named as Hive does, so that query engines make columns of them."""
    return f"{kind}/model={quote(version.name, safe='')}/version={quote(version.version, safe='')}"


def _file_name(transaction: Transaction, model_id: int, kind: Kind, table: pa.Table) -> str:
    [version] = model_versions.read(transaction, id=model_id)
    days = parts.days_of(table).astype("datetime64[D]")
    return (
        f"{folder_of(version, kind)}/{np.min(days)}_{np.max(days)}_{secrets.token_hex(8)}.parquet"
    )
