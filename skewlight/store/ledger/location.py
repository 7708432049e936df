"""Where the ledger's new files go. The database holds the choice, so all processes agree on it."""

from pathlib import Path

from skewlight.schema.errors import SkewlightError
from skewlight.store.database import Database, Transaction, save_setting, setting
from skewlight.store.ledger.file_stores import BESIDE_DATABASE, IN_DATABASE, open_store
from skewlight.tables.object_stores import is_object_url
from skewlight.tables.private_files import PRIVATE_FOLDER_MODE

_LOCATION = "ledger location"
_SWITCH = "ledger"


def is_on(transaction: Transaction) -> bool:
    """Whether new predictions and labels are stored. Those stored earlier stay either way."""
    return setting(transaction, _SWITCH) != "off"


def current(transaction: Transaction) -> str:
    """The location of new files. By default every process that has the database can reach it."""
    default = BESIDE_DATABASE if transaction.dialect.name == "sqlite" else IN_DATABASE
    return setting(transaction, _LOCATION) or default


def choose(database: Database, choice: str) -> None:
    """Store the value of `--ledger`: on, off, a folder, or an object store's URL.

    A location is tried first. The files of an earlier location stay where they are.
    """
    is_switch = choice.lower() in ("on", "off")
    location = None if is_switch else _checked_location(database, choice)
    with database.write() as transaction:
        save_setting(transaction, _SWITCH, choice.lower() if is_switch else "on")
        if location:
            save_setting(transaction, _LOCATION, location)


def _checked_location(database: Database, choice: str) -> str:
    is_folder = not is_object_url(choice)
    if is_folder and ("://" in choice or not choice):
        raise SkewlightError("--ledger takes a folder, a URL such as s3://bucket/prefix, or off.")
    location = str(Path(choice).expanduser().resolve()) if is_folder else choice.rstrip("/")
    with database.read() as transaction:
        if location == current(transaction):
            # A restart must not fail because the store is away. Batches wait in the database.
            return location
    try:
        if is_folder:
            Path(location).mkdir(PRIVATE_FOLDER_MODE, parents=True, exist_ok=True)
        open_store(database, location).check_writable()
    except OSError as error:
        raise SkewlightError(f"--ledger: cannot write to {location}. {error}") from error
    return location
