"""`audit erase`, `erase-note`, `hold` and `release`: erasure, and the holds that block it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skewlight.cli.logged import actor, log_options, open_log
from skewlight.cli.options import (
    json_option,
    note_option,
    option,
    period_options,
)

if TYPE_CHECKING:
    from skewlight.audit.sealing.keys import Keys
    from skewlight.store.database import Database


@click.command()
@click.argument("id")
@note_option
@json_option
@log_options
def erase(id: str, note: str, as_json: bool, db: str, keys: Path | None) -> None:
    """Erase all that is stored under an id, for good. The log shows that an erasure happened."""
    from skewlight.audit.erasure import NotFlushed, erase
    from skewlight.audit.ledger_erasure import ErasureUnfinished
    from skewlight.cli import console

    database, log_keys = open_log(db, keys)
    try:
        counts = erase(database, id, actor(), note, log_keys)
    except (ErasureUnfinished, NotFlushed):
        _copy_erasure_outside(database, log_keys)
        raise
    _copy_erasure_outside(database, log_keys)
    if as_json:
        console.print_json([counts])
    else:
        erased = ", ".join(f"{name}: {count}" for name, count in counts.items() if count)
        console.say(f"Erased {erased}." if erased else "It was already erased.")


@click.command()
@click.argument("entry", type=click.IntRange(1, 2**62))
@note_option
@log_options
def erase_note(entry: int, note: str, db: str, keys: Path | None) -> None:
    """Erase the note of one entry, such as an alert action or a hold, for good."""
    from skewlight.audit import erasure

    database, log_keys = open_log(db, keys)
    erasure.erase_note(database, entry, actor(), note, log_keys)
    _copy_erasure_outside(database, log_keys)
    click.echo(f"The note of entry {entry} is erased.")


def _copy_erasure_outside(database: "Database", keys: "Keys") -> None:
    """Sealing an erasure is what makes it outlast a restore."""
    from skewlight.audit.sealing.sealer import Sealer

    if keys.can_sign:
        Sealer(database, keys).catch_up()
    else:
        click.echo(
            "The log's key is not here. Until a monitor has sealed this erasure, restoring a "
            "backup would undo it.",
            err=True,
        )


@click.command()
@option("--id")
@option("--model")
@period_options
@option("--note", required=True, help="The matter that the hold is for.")
@option("--in-advance", is_flag=True, help="Allow an --id under which nothing is stored yet.")
@log_options
def hold(note: str, in_advance: bool, db: str, keys: Path | None, **scope: Any) -> None:
    """Block erasure and retention, for everything or for what the options name."""
    from skewlight.audit import holds

    number = holds.place(open_log(db, keys)[0], holds.HoldScope(**scope), actor(), note, in_advance)
    click.echo(f"Hold {number} is in force. `skewlight audit release {number}` ends it.")


@click.command()
@click.argument("hold", type=int)
@note_option
@log_options
def release(hold: int, note: str, db: str, keys: Path | None) -> None:
    """End a legal hold."""
    from skewlight.audit import holds

    database, log_keys = open_log(db, keys)
    holds.release(database, hold, actor(), note, log_keys)
    click.echo(f"Hold {hold} is released.")


COMMANDS = (erase, erase_note, hold, release)
