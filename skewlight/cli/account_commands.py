"""`accounts`: who may use the pages and the API."""

from pathlib import Path
from typing import Any

import click

from skewlight.cli.logged import actor, log_options, open_log
from skewlight.cli.options import config_option, db_option, json_option, open_database


@click.group()
def accounts() -> None:
    """Say who may sign in. With the first person's account, everyone must."""


@accounts.command()
@click.argument("name")
@click.argument("role", type=click.Choice(["viewer", "reviewer", "admin", "ingest"]))
@log_options
def add(name: str, role: Any, db: str, keys: Path | None) -> None:
    """Make an account, or give one a new role and token. Prints the token, this once."""
    from skewlight.audit.accounts import add

    click.echo(add(open_log(db, keys, create=True)[0], name, role, actor()))


@accounts.command()
@click.argument("name")
@log_options
def remove(name: str, db: str, keys: Path | None) -> None:
    """End an account and its sessions. Its verdicts stay."""
    from skewlight.audit.accounts import remove

    remove(open_log(db, keys)[0], name, actor())
    click.echo(f"{name} can no longer sign in.")


@accounts.command("list")
@db_option
@json_option
@config_option
def show(db: str, as_json: bool) -> None:
    """List the accounts."""
    from skewlight.audit.accounts import read
    from skewlight.cli import console

    with open_database(db).read() as connection:
        listed = read(connection)
    if as_json:
        console.print_json(listed)
    else:
        console.show_table(
            ["name", "role", "since"], [list(account.values()) for account in listed]
        )


COMMANDS = (accounts,)
