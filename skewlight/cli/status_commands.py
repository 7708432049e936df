"""The commands that read the database, and those that answer an alert."""

import base64
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from skewlight.cli.logged import actor, log_options, open_log
from skewlight.cli.options import (
    Duration,
    config_option,
    db_option,
    duration_text,
    json_option,
    note_option,
    open_database,
    option,
    options,
)
from skewlight.schema import defaults

_SHOWN_REJECTS = 50
_model_option = option("--model", help="Only this model's, of any version.")


@click.command()
@db_option
@json_option
@config_option
def status(db: str, as_json: bool) -> None:
    """Show each model's counts and health."""
    from skewlight.cli import console, status_views
    from skewlight.store.status import read_status

    (console.print_json if as_json else status_views.show_status)(read_status(open_database(db)))


@click.group(invoke_without_command=True)
@_model_option
@db_option
@json_option
@config_option
@click.pass_context
def alerts(context: click.Context, model: str | None, db: str, as_json: bool) -> None:
    """List alerts, past and present; or answer one."""
    if context.invoked_subcommand is None:
        from skewlight.alerts.records import read_alerts
        from skewlight.cli import console, status_views

        (console.print_json if as_json else status_views.show_alerts)(
            list(read_alerts(open_database(db), model))
        )


def _chosen_db(db: str) -> str:
    """--db may also stand before the subcommand, as in `alerts --db URL silence 2`."""
    context = click.get_current_context()
    if context.parent and context.get_parameter_source("db") is click.core.ParameterSource.DEFAULT:
        return context.parent.params["db"]
    return db


_OUTCOMES = {
    "acknowledge": "is acknowledged",
    "silence": "is silenced",
    "unsilence": "is no longer silenced",
    "accept": "is resolved, and its change is the new normal",
    "unaccept": "is no longer accepted. If its change is still there, it alerts again",
}


def _action(name: Any, text: str, *more: Callable[[Any], Any]) -> None:
    """Add a subcommand of `alerts` that answers one alert. `more` are its further options."""

    def answer(id: int, db: str, keys: Path | None, note: str, **silence: Any) -> None:
        from skewlight.alerts.records import act

        done = act(open_log(_chosen_db(db), keys)[0], id, name, actor(), note, **silence)
        click.echo(f"Alert {id} {_OUTCOMES[done]}.")

    decorate = options(click.argument("id", type=int), *more, note_option, log_options)
    alerts.command(name, help=text)(decorate(answer))


_action("acknowledge", "Say that someone is on it.")
_action(
    "silence",
    "Send nothing about this alert for a while.",
    option(
        "--for",
        "seconds",
        type=Duration(),
        default=duration_text(defaults.SILENCE_SECONDS),
        help="0 ends a silence.",
    ),
    option("--repeats", is_flag=True, help="Also mute this version's later alerts of its feature."),
)
_action("unsilence", "End an alert's silence.")
_action("accept", "Take the change as the new normal.")
_action("unaccept", "Undo an accept.")


def _listing(name: str, text: str, read: Callable[[Any, Any], Any], columns: list[str]) -> None:
    """Add a subcommand of `alerts` that lists answers which are in force."""

    def show(model: str | None, db: str, as_json: bool) -> None:
        from skewlight.cli import console

        parent = click.get_current_context().parent
        outer = parent.params if parent else {}
        with open_database(_chosen_db(db)).read() as transaction:
            listed = read(transaction, model or outer.get("model"))
        if as_json or outer.get("as_json"):
            console.print_json(listed)
        elif listed:
            console.show_table(
                columns, [[row[key] or "" for key in columns] for row in listed], [0]
            )
        else:
            console.say(f"No {name}.")

    decorate = options(_model_option, db_option, json_option, config_option)
    alerts.command(name, help=text)(decorate(show))


def _read_silences(transaction: Any, model: str | None) -> Any:
    from skewlight.alerts.silences import read_silences

    return read_silences(transaction, model)


def _read_accepts(transaction: Any, model: str | None) -> Any:
    from skewlight.alerts.acceptances import read_accepts

    return read_accepts(transaction, model)


_listing(
    "silences",
    "List the silences that are in force.",
    _read_silences,
    ["alert", "model", "version", "covers", "by", "until"],
)
_listing(
    "accepts",
    "List the changes that were accepted as normal.",
    _read_accepts,
    ["alert", "model", "version", "kind", "feature", "by", "accepted"],
)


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

    from skewlight.cli import console
    from skewlight.store.status import read_rejects

    stored_rejects = read_rejects(open_database(db))
    if payloads:
        whole = (reject["payload"] for reject in stored_rejects if not reject["cut"])
        sys.stdout.buffer.writelines(payload.replace(b"\n", b" ") + b"\n" for payload in whole)
    elif as_json:
        console.print_json(reject | _as_text(reject["payload"]) for reject in stored_rejects)
    else:
        rows = [
            [
                reject["number"],
                reject["position"],
                reject["reason"],
                reject["payload"][:60].decode(errors="replace"),
            ]
            for reject in islice(stored_rejects, _SHOWN_REJECTS)
        ]
        console.show_table(["number", "position", "reason", "begins"], rows, [0, 1])
        if next(stored_rejects, None):
            console.say(f"These are the first {_SHOWN_REJECTS}; --json lists all.")


def _as_text(payload: bytes) -> dict[str, str]:
    return {
        "payload": payload.decode(errors="replace"),
        "payload_base64": base64.b64encode(payload).decode(),
    }


COMMANDS = (status, alerts, rejects)
