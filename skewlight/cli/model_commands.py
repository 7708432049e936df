"""`models`, which changes what running processes serve."""

from typing import Any

import click

from skewlight.cli.options import config_option, db_option, open_database, option

_STAGES = click.Choice(["shadow", "live", "retired"])


@click.group()
def models() -> None:
    """Add, promote and retire versions while the stream runs."""


@models.command()
@click.argument("bundle")
@option("--stage", type=_STAGES, default="shadow", help="A live version retires the one before.")
@db_option
@config_option
def add(bundle: str, stage: Any, db: str) -> None:
    """Have running processes take up a bundle."""
    import skewlight
    from skewlight.store.catalog import enrol, set_stage

    loaded = skewlight.load(bundle)
    with open_database(db, create=True).write() as connection:
        enrol(connection, loaded, stage)
        set_stage(connection, loaded.name, loaded.version, stage)
    click.echo(f"{loaded.name} version {loaded.version} is {stage}.")


@models.command("stage")
@click.argument("name")
@click.argument("version")
@click.argument("stage", type=_STAGES)
@db_option
@config_option
def change_stage(name: str, version: str, stage: Any, db: str) -> None:
    """Make a version shadow, live or retired."""
    from skewlight.store.catalog import set_stage

    with open_database(db).write() as connection:
        set_stage(connection, name, version, stage)
    click.echo(f"{name} version {version} is {stage}.")


COMMANDS = (models,)
