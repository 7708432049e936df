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
    """What the command appends is sealed as it ends, if the key is here."""
    from skewlight.audit.sealing.keys import Keys
    from skewlight.audit.sealing.proofs import seal_if_able

    database = open_database(db, create)
    found = Keys(database, keys)
    click.get_current_context().call_on_close(lambda: seal_if_able(database, found))
    return database, found


def actor() -> str:
    from skewlight.audit.accounts import system_user

    return system_user()
