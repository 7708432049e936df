"""The commands that read the database, and those that answer an alert."""

import base64
import getpass
import sys
from collections.abc import Callable
from contextlib import closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skewlight.cli.options import Duration, Time, config_option, db_option, json_option, option

if TYPE_CHECKING:
    from skewlight.audit.database import Database

_SHOWN_REJECTS = 50


def _open(url: str) -> "Database":
    from skewlight.audit.database import Database

    return click.get_current_context().with_resource(closing(Database(url, create=False)))


@click.command()
@db_option
@json_option
@config_option
def status(db: str, as_json: bool) -> None:
    """Show each model's counts and health."""
    from skewlight.audit.status import read_status
    from skewlight.cli import console, views

    (console.print_json if as_json else views.show_status)(read_status(_open(db)))


@click.group(invoke_without_command=True)
@option("--model", help="Only this model's, of any version.")
@db_option
@json_option
@config_option
@click.pass_context
def alerts(context: click.Context, model: str | None, db: str, as_json: bool) -> None:
    """List alerts, past and present; or answer one."""
    if context.invoked_subcommand is None:
        from skewlight.alerts.store import read_alerts
        from skewlight.cli import console, views

        (console.print_json if as_json else views.show_alerts)(list(read_alerts(_open(db), model)))


def _action(name: Any, text: str, outcome: str, *more: Callable[[Any], Any]) -> None:
    def answer(id: int, db: str, note: str, seconds: float = 0) -> None:
        from skewlight.alerts.store import act

        context = click.get_current_context()
        if (
            context.parent
            and context.get_parameter_source("db") is click.core.ParameterSource.DEFAULT
        ):
            db = context.parent.params["db"]
        act(_open(db), id, name, getpass.getuser(), note, seconds)
        click.echo(f"Alert {id} {outcome}.")

    command: Any = answer
    note = option("--note", default="", help="Why, for those who come later.")
    for decorate in (config_option, db_option, note, *more, click.argument("id", type=int)):
        command = decorate(command)
    alerts.command(name, help=text)(command)


_action("acknowledge", "Say that someone is on it.", "is acknowledged")
_action(
    "silence",
    "Send nothing about this alert's feature for a while, for any version of the model.",
    "is silenced",
    option("--for", "seconds", type=Duration(), default="1d", help="0 ends a silence."),
)
_action("accept", "Take the change as the new normal.", "resolves at the monitor's next round")


@click.command()
@option(
    "--payloads", is_flag=True, help="Print only the messages, to mend them and feed them again."
)
@db_option
@json_option
@config_option
def rejects(payloads: bool, db: str, as_json: bool) -> None:
    """List the messages that were set aside. `run --source rejects` tries them again."""
    from itertools import islice

    from skewlight.audit.status import read_rejects
    from skewlight.cli import console

    found = read_rejects(_open(db))
    if payloads:
        sys.stdout.buffer.writelines(own["payload"].replace(b"\n", b" ") + b"\n" for own in found)
    elif as_json:
        console.print_json(own | _as_text(own["payload"]) for own in found)
    else:
        rows = [
            [
                own["number"],
                own["position"],
                own["reason"],
                own["payload"][:60].decode(errors="replace"),
            ]
            for own in islice(found, _SHOWN_REJECTS)
        ]
        console.show_table(["number", "position", "reason", "begins"], rows, [0, 1])
        if next(found, None):
            console.say(f"These are the first {_SHOWN_REJECTS}; --json lists all.")


def _as_text(payload: bytes) -> dict[str, str]:
    return {
        "payload": payload.decode(errors="replace"),
        "payload_base64": base64.b64encode(payload).decode(),
    }


@click.group()
def audit() -> None:
    """Read the audit log."""


@audit.command()
@option(
    "--format",
    "kind",
    type=click.Choice(["jsonl", "csv", "parquet"]),
    help="By default --out's, or jsonl.",
)
@option("--out", type=Path, metavar="FILE", help="By default standard output.")
@option("--model")
@option("--version")
@option("--id")
@option("--reason", type=click.Choice(["rare", "sampled"]))
@option("--since", type=Time())
@option("--until", type=Time())
@db_option
@json_option
@config_option
def export(kind: str | None, out: Path | None, db: str, as_json: bool, **selection: Any) -> None:
    """Write out the explained records. On a terminal they are shown for reading."""
    from skewlight.audit.export import WRITERS, Selection, read_records

    found = read_records(_open(db), Selection(**selection))
    if not (kind or out or as_json) and sys.stdout.isatty():
        from skewlight.cli import views

        for record in found:
            views.show_record(record)
        return
    kind = "jsonl" if as_json else kind or (out.suffix[1:].lower() if out else "")
    if kind == "parquet" and not out and sys.stdout.isatty():
        raise click.UsageError("Parquet is binary: give --out FILE, or redirect the output.")
    with out.open("wb") if out else nullcontext(sys.stdout.buffer) as file:
        WRITERS.get(kind, WRITERS["jsonl"])(found, file)
        file.flush()


COMMANDS = (status, alerts, rejects, audit)
