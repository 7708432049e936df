"""The command `decision`, which finds any prediction and explains it."""

from pathlib import Path
from typing import Any

import click

from skewlight.cli.logged import actor, log_options
from skewlight.cli.options import bundles_option, json_option, open_database, option, period_options


@click.command()
@click.argument("id", required=False)
@option("--context", metavar="FIELD=VALUE", help="Find by a context field, in place of an ID.")
@option("--model")
@option("--version")
@period_options
@option("--list", "only_list", is_flag=True, help="Only list what is found, and store nothing.")
@option("--notice", type=Path, metavar="FILE", help="Write a printable notice, in HTML.")
@bundles_option
@json_option
@log_options
def decision(
    context: str | None,
    only_list: bool,
    notice: Path | None,
    shared_bundles: Path | None,
    as_json: bool,
    db: str,
    keys: Path | None,
    **conditions: Any,
) -> None:
    """Say why a decision was made, whether it was sampled or not.

    It is explained with the bundle that served it, and sealed as a record with its reasons.
    """
    from skewlight.analysis.reasons.giving import ReasonsRequest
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
    if notice and (only_list or len(matches.keys) > 1):
        raise click.UsageError(
            "--notice is for one decision, and not for a list. Choose one with --model, --version, "
            "--since or --until."
        )
    if only_list:
        (console.print_json if as_json else _show_list)(decisions.listed(matches))
        return
    explain = decisions.explain_anywhere(database, matches, shared_bundles)
    request = ReasonsRequest(actor(), "notice" if notice else "reasons")
    log_keys = Keys(database, keys)
    explained, unexplained = decisions.explained(database, log_keys, matches, explain, request)
    descriptions = {model.digest: model.description for model in matches.models.values()}
    if as_json:
        console.print_json(explained)
    else:
        for record in explained:
            _show_explained(record, descriptions[record["bundle_digest"]])
    problems = [
        f"{_title(prediction)} It cannot be explained. {prediction['problem']}"
        for prediction in unexplained
    ]
    problems += [
        f"Record {record['record']} is not as it was sealed. Run `skewlight audit verify`."
        for record in explained
        if record["seal"]["state"] == "broken"
    ]
    problems += [
        f"Record {record['record']} lacks its {request.kind}. {record['problem']}"
        for record in explained
        if "problem" in record
    ]
    if problems:
        raise click.ClickException("\n".join(problems))
    if notice and explained:
        _write_notice(explained[0], notice)


def _write_notice(record: dict[str, Any], path: Path) -> None:
    from skewlight.analysis.reasons.notice import render_notice
    from skewlight.tables.private_files import open_private

    with open_private(path) as file:
        file.write(render_notice(record).encode())


def _title(prediction: dict[str, Any], description: dict[str, Any] | None = None) -> str:
    from skewlight.analysis.wording import class_label
    from skewlight.drawing.formats import moment, shown

    if prediction["decision"] is None:
        outcome = f"predicted {shown(prediction['prediction'])}"
    else:
        outcome = f"decided {class_label(prediction['decision'], description)}"
    if (prediction.get("override") or {}).get("changes_decision"):
        outcome = outcome.replace("decided", "was logged with the decision", 1)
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


def _show_explained(record: dict[str, Any], description: dict[str, Any]) -> None:
    from skewlight.analysis.wording import class_name, reasons_basis
    from skewlight.cli import console, views
    from skewlight.drawing.formats import shown

    if record["override"]:
        console.say(record["override"]["text"], "bold yellow")
    console.say(_title(record, description), "bold")
    for number, reason in enumerate(record["reasons"], 1):
        code = "" if reason["code"] == reason["feature"] else f" ({reason['code']})"
        console.say(f"  {number}. {reason['text']}{code}")
    if record["statement"]:
        console.say(reasons_basis(record, description))
    if isinstance(record["context"], dict):
        fields = (f"{name} {shown(value)}" for name, value in record["context"].items())
        console.say(f"Context: {', '.join(fields)}.")
    if record["label"] is not None:
        console.say(f"The label that came later: {shown(record['label'])}.")
    if record["seal"]["state"] == "waiting":
        console.say("The record waits for a monitor to seal it, since the key is not here.")
    console.say()
    classes = [key for key in ("class", "decision") if record[key] is not None]
    views.show_record(record | {key: class_name(record[key], description) for key in classes})
