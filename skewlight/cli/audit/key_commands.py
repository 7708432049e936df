"""`audit rotate-key` and `audit recover`: going on with a new signing key."""

from pathlib import Path

import click

from skewlight.cli.logged import actor, log_options, open_log
from skewlight.cli.options import (
    note_option,
    option,
)


@click.command()
@note_option
@log_options
def rotate_key(note: str, db: str, keys: Path | None) -> None:
    """Sign with a new key from now on."""
    from skewlight.audit.sealing.sealer import Sealer

    database, log_keys = open_log(db, keys)
    log_keys.private()
    name = Sealer(database, log_keys).rotate_key(actor(), note)
    click.echo(f"The key is now {name}. Give auditors the new {log_keys.public_file}.")


@click.command()
@option("--note", required=True, help="What happened. Every later verification shows it.")
@log_options
def recover(note: str, db: str, keys: Path | None) -> None:
    """Seal again after the key was lost, or the database was restored from a backup."""
    from skewlight.audit import erasure, restores
    from skewlight.audit.sealing.sealer import Sealer

    database, log_keys = open_log(db, keys)
    if (erased_again := restores.erase_again(database, log_keys)) is not None:
        click.echo(f"What the backup brought back is erased again; records: {erased_again:,}.")
    erasure.flush(database)
    Sealer(database, log_keys).recover(actor(), note)
    click.echo(f"Sealing goes on with a new key. Give auditors the new {log_keys.public_file}.")
    click.echo("After a restore, place again any legal hold that is newer than the backup.")


COMMANDS = (rotate_key, recover)
