"""The places that can hold the ledger's files: a folder, an object store, or the database.

Every method raises OSError if the place cannot be reached, and FileNotFoundError for a file that
is not there.
"""

import os
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache
from pathlib import Path

import pyarrow as pa
import sqlalchemy as sa

from skewlight.store.database import Database
from skewlight.store.sql import tuples
from skewlight.store.tables import ledger_contents
from skewlight.tables.object_stores import is_object_url, open_object_store
from skewlight.tables.private_files import PRIVATE_FOLDER_MODE, open_private

#: The two default locations. The folder is found from the database, so they can be moved together.
BESIDE_DATABASE = "beside the database"
IN_DATABASE = "in the database"
#: A file has this ending until it is complete, so that no reader of `*.parquet` sees half of one.
_UNFINISHED = ".unfinished"


class FileStore(ABC):
    """A name is a path with slashes, relative to the location."""

    @abstractmethod
    def write(self, name: str, content: bytes) -> None:
        """When this returns, the file outlasts a power cut."""

    @abstractmethod
    def open(self, name: str) -> pa.NativeFile: ...

    @abstractmethod
    def delete(self, name: str) -> None:
        """Delete the file if it is there."""

    @abstractmethod
    def names(self) -> set[str]:
        """The names of all files that are really there."""

    def check_writable(self) -> None:
        self.write(".trial", b"")
        self.delete(".trial")


def open_store(database: Database, location: str) -> FileStore:
    if location == IN_DATABASE:
        return DatabaseStore(database)
    if location == BESIDE_DATABASE:
        return FolderStore(Path(f"{Path(database.url.database or '').resolve()}.ledger"), True)
    return _object_store(location) if is_object_url(location) else FolderStore(Path(location))


class FolderStore(FileStore):
    """A folder that the user chose is never made here: it may be a disk that is not mounted."""

    def __init__(self, folder: Path, may_create: bool = False):
        self._folder = folder
        self._may_create = may_create

    def write(self, name: str, content: bytes) -> None:
        if self._may_create:
            self._folder.mkdir(PRIVATE_FOLDER_MODE, exist_ok=True)
        self._require_folder()
        for parent in reversed(Path(name).parents[:-1]):
            with suppress(FileExistsError):
                (self._folder / parent).mkdir(PRIVATE_FOLDER_MODE)
                _sync_folder((self._folder / parent).parent)
        path = self._folder / name
        unfinished = self._folder / (name + _UNFINISHED)
        with open_private(unfinished) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        unfinished.rename(path)
        _sync_folder(path.parent)

    def open(self, name: str) -> pa.NativeFile:
        return pa.OSFile(str(self._folder / name))

    def delete(self, name: str) -> None:
        self._require_folder()
        for ending in "", _UNFINISHED:
            (self._folder / (name + ending)).unlink(missing_ok=True)

    def names(self) -> set[str]:
        paths = (path for path in self._folder.rglob("*") if not path.is_dir())
        relative_paths = (path.relative_to(self._folder).as_posix() for path in paths)
        return {path.removesuffix(_UNFINISHED) for path in relative_paths}

    def _require_folder(self) -> None:
        if not (self._may_create or self._folder.is_dir()):
            raise OSError(f"This machine has no folder {self._folder}.")


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class ObjectStore(FileStore):
    def __init__(self, url: str):
        self._objects, self._prefix = open_object_store(url)

    def write(self, name: str, content: bytes) -> None:
        with self._objects.open_output_stream(f"{self._prefix}/{name}", None) as stream:
            stream.write(content)

    def open(self, name: str) -> pa.NativeFile:
        return self._objects.open_input_file(f"{self._prefix}/{name}")

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._objects.delete_file(f"{self._prefix}/{name}")

    def names(self) -> set[str]:
        from pyarrow.fs import FileSelector

        everything = FileSelector(self._prefix, allow_not_found=True, recursive=True)
        entries = self._objects.get_file_info(everything)
        return {entry.path.removeprefix(f"{self._prefix}/") for entry in entries if entry.is_file}


#: A store keeps its connections, so it is made once.
_object_store = cache(ObjectStore)


class DatabaseStore(FileStore):
    def __init__(self, database: Database):
        self._database = database

    def write(self, name: str, content: bytes) -> None:
        with self._database.write() as transaction:
            transaction.execute(ledger_contents.insert(), {"name": name, "content": content})

    def open(self, name: str) -> pa.NativeFile:
        query = sa.select(ledger_contents.c.content).filter_by(name=name)
        with self._database.read() as transaction:
            rows = tuples(transaction, query)
        if not rows:
            raise FileNotFoundError(name)
        return pa.BufferReader(rows[0][0])

    def delete(self, name: str) -> None:
        with self._database.write() as transaction:
            transaction.execute(ledger_contents.delete().filter_by(name=name))

    def names(self) -> set[str]:
        with self._database.read() as transaction:
            return set(transaction.scalars(sa.select(ledger_contents.c.name)))
