"""What the commands that append to the audit log share."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from skewlight.cli.options import config_option, db_option, keys_option, open_database, options

if TYPE_CHECKING:
    from skewlight.audit.sealing.keys import Keys
    from skewlight.store.database import Database

log_options = options(db_option, keys_option, config_option)


def open_log(db: str, keys: Path | None, create: bool = False) -> tuple["Database", "Keys"]:
    """Open the database and its keys. If the key is here, the command seals its entries."""
    from skewlight.audit.sealing.keys import Keys
    from skewlight.audit.sealing.proofs import seal_if_able

    database = open_database(db, create)
    log_keys = Keys(database, keys)
    click.get_current_context().call_on_close(lambda: seal_if_able(database, log_keys))
    return database, log_keys


def actor() -> str:
    """The name under which a command's entries are logged."""
    from skewlight.audit.accounts import system_user

    return system_user()
