"""`audit rotate-key` and `audit recover`: going on with a new signing key."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from skewlight.cli.logged import actor, log_options, open_log
from skewlight.cli.options import (
    note_option,
    option,
)

if TYPE_CHECKING:
    from skewlight.audit.ledger_repair import Repair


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
@option(
    "--give-up-files",
    is_flag=True,
    help="Only take the ledger's missing and changed files out of it. Their rows are lost.",
)
@log_options
def recover(note: str, give_up_files: bool, db: str, keys: Path | None) -> None:
    """Seal again after the key was lost, or the database was restored from a backup."""
    from skewlight.audit import erasure, ledger_erasure, ledger_repair, restores
    from skewlight.audit.sealing.sealer import Sealer

    database, log_keys = open_log(db, keys)
    sealer = Sealer(database, log_keys)
    if give_up_files:
        count = ledger_repair.give_up_lost_files(database, actor(), note)
        click.echo(f"Files taken out of the ledger: {count:,}.")
    else:
        if (erased_again := restores.erase_again(database, log_keys)) is not None:
            click.echo(f"What the backup brought back is erased again; records: {erased_again:,}.")
        if not sealer.can_go_on():
            _show_repair(ledger_repair.rebuild_after_restore(database, actor(), note))
        erasure.flush(database)
        sealer.recover(actor(), note)
        click.echo(f"Sealing goes on with a new key. Give auditors the new {log_keys.public_file}.")
        click.echo("After a restore, place again any legal hold that is newer than the backup.")
    ledger_erasure.finish_erasures(database)
    erasure.flush(database)
    if log_keys.can_sign:
        sealer.catch_up()


def _show_repair(repair: "Repair") -> None:
    if repair.rebuilt_files:
        click.echo(f"Files of the ledger rebuilt from newer ones: {repair.rebuilt_files:,}.")
    if repair.set_aside_rows:
        click.echo(
            f"Rows that are newer than the backup: {repair.set_aside_rows:,}. They are now in the "
            "ledger's folder set-aside, which erasures do not reach. Replay their events, and "
            "then delete that folder."
        )
    if repair.lost_files:
        click.echo(
            f"Files of the ledger that are still missing: {repair.lost_files:,}. Restore them, or "
            "run `skewlight audit recover --give-up-files`."
        )


COMMANDS = (rotate_key, recover)
