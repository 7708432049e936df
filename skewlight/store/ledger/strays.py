"""Finding the files in a ledger's location that its register does not know."""

from pathlib import PurePosixPath

from skewlight.store.database import Database
from skewlight.store.ledger import files
from skewlight.store.ledger.file_stores import open_store

#: After a restore, the rows that are newer than the backup are kept under this prefix.
SET_ASIDE = "set-aside/"
_FOLDERS = ("predictions/", "labels/")


def find(database: Database, location: str) -> list[str]:
    """Return the names of the unknown files that a reader might take for a part of the ledger.

    A file is registered before it is written, and until it has been deleted. So one that is there
    both before and after the register is read, and is not in it, was not written by Skewlight.
    """
    store = open_store(database, location)
    names = set(filter(_looks_like_data, store.names()))
    with database.read() as transaction:
        register = files.read_register(transaction)
    unknown = names - {file.name for file in register if file.location == location}
    return sorted(unknown and unknown & store.names())


def _looks_like_data(name: str) -> bool:
    is_hidden = PurePosixPath(name).name.startswith(".")
    return name.endswith(".parquet") or (name.startswith(_FOLDERS) and not is_hidden)
