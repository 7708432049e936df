"""The command `decision`, which finds any prediction and explains it."""

from pathlib import Path
from typing import Any

import click

from skewlight.cli.logged import log_options
from skewlight.cli.options import bundles_option, json_option, open_database, option, period_options


@click.command()
@click.argument("id", required=False)
@option("--context", metavar="FIELD=VALUE", help="Find by a context field, in place of an ID.")
@option("--model")
@option("--version")
@period_options
@option("--list", "only_list", is_flag=True, help="Only list what is found, and store nothing.")
@bundles_option
@json_option
@log_options
def decision(
    context: str | None,
    only_list: bool,
    shared_bundles: Path | None,
    as_json: bool,
    db: str,
    keys: Path | None,
    **conditions: Any,
) -> None:
    """Say why a decision was made, whether it was sampled or not.

    It is explained with the bundle that served it, and sealed as a record.
    """
    from skewlight.analysis.requested import decisions
    from skewlight.audit.prediction_search import PredictionQuery, search
    from skewlight.audit.sealing.keys import Keys
    from skewlight.cli import console

    if (conditions["id"] is None) == (context is None) or "=" not in (context or "="):
        raise click.UsageError("Give an ID, or --context FIELD=VALUE.")
    if context:
        conditions["field"], _, conditions["value"] = context.partition("=")
    database = open_database(db)
    matches = search(database, PredictionQuery(**conditions))
    if only_list:
        (console.print_json if as_json else _show_list)(decisions.listed(matches))
        return
    explain = decisions.explain_anywhere(database, matches, shared_bundles)
    explained, unexplained = decisions.explained(database, Keys(database, keys), matches, explain)
    (console.print_json if as_json else _show_explained)(explained)
    problems = [
        f"{_title(prediction)} It cannot be explained. {prediction['problem']}"
        for prediction in unexplained
    ]
    problems += [
        f"Record {record['record']} is not as it was sealed. Run `skewlight audit verify`."
        for record in explained
        if record["seal"]["state"] == "broken"
    ]
    if problems:
        raise click.ClickException("\n".join(problems))


def _title(prediction: dict[str, Any]) -> str:
    from skewlight.drawing.formats import moment, shown

    if prediction["decision"] is None:
        outcome = f"predicted {shown(prediction['prediction'])}"
    else:
        outcome = f"decided {prediction['decision']!r}"
    index = f" #{prediction['index']}" if prediction["index"] else ""
    return (
        f"On {moment(prediction['time'])} UTC, {prediction['model']} version "
        f"{prediction['version']} {outcome} for {prediction['id']!r}{index}."
    )


def _show_list(predictions: list[dict[str, Any]]) -> None:
    from skewlight.cli import console
    from skewlight.drawing.formats import moment, shown

    rows = [
        [
            prediction["id"],
            moment(prediction["time"]),
            f"{prediction['model']} {prediction['version']}",
            shown(prediction["prediction" if prediction["decision"] is None else "decision"]),
            prediction["record"] or "",
        ]
        for prediction in predictions
    ]
    console.show_table(["id", "time (UTC)", "model", "outcome", "record"], rows, [4])


def _show_explained(records: list[dict[str, Any]]) -> None:
    from skewlight.cli import console, views
    from skewlight.drawing.formats import shown

    for record in records:
        console.say(_title(record), "bold")
        for number, reason in enumerate(record["reasons"], 1):
            console.say(f"  {number}. {reason['text']}")
        if not record["reasons"]:
            console.say("  No feature argues for this outcome more than a typical value would.")
        if isinstance(record["context"], dict):
            fields = (f"{name} {shown(value)}" for name, value in record["context"].items())
            console.say(f"Context: {', '.join(fields)}.")
        if record["label"] is not None:
            console.say(f"The label that came later: {shown(record['label'])}.")
        if record["seal"]["state"] == "waiting":
            console.say("The record waits for a monitor to seal it, since the key is not here.")
        console.say()
        views.show_record(record)
