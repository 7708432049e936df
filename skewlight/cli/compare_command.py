"""`skewlight compare`: a challenger against the champion."""

from pathlib import Path
from typing import Any

import click

from skewlight.cli.impact_command import write_decisions
from skewlight.cli.logged import actor, log_options, open_log
from skewlight.cli.options import bundles_option, json_option, option, period_options


@click.command()
@click.argument("challenger")
@option("--champion", metavar="VERSION", help="By default the live version, or the one before.")
@option("--model", help="Needed if the database has several.")
@option(
    "--from",
    "basis",
    type=click.Choice(["shadow", "ledger"]),
    help="The challenger's shadow traffic, or the ledger scored anew. By default either.",
)
@period_options
@option("--out", type=Path, metavar="FILE", help="Write each swapped decision to this table.")
@bundles_option
@json_option
@log_options
def compare(
    out: Path | None,
    shared_bundles: Path | None,
    as_json: bool,
    db: str,
    keys: Path | None,
    **choices: Any,
) -> None:
    """Compare a bundle or a version with the champion, on the same predictions."""
    from skewlight.analysis.challenger.contest import open_contest
    from skewlight.analysis.challenger.judging import judge, log_swaps_export, swapped_decisions
    from skewlight.cli import console

    database, _ = open_log(db, keys)
    contest = open_contest(database, bundles=shared_bundles, **choices)
    result = judge(contest)
    if out:
        version = contest.version
        log_swaps_export(database, actor(), version.name, version.version, result["challenger"])
        write_decisions(swapped_decisions(contest), out, as_json=False)
    if as_json:
        console.print_json([result])
    else:
        _show(result)


def _show(result: dict[str, Any]) -> None:
    from skewlight.analysis.challenger.wording import scope
    from skewlight.cli import console
    from skewlight.drawing.formats import number, signed

    console.say(result["summary"], "bold")
    console.say(scope(result))
    if result["metrics"]:
        rows = [
            [
                line["metric"],
                number(line["champion"], 4),
                number(line["challenger"], 4),
                signed(line["difference"]),
                f"{signed(line['low'])} to {signed(line['high'])}",
                line["better"] or "",
            ]
            for line in result["metrics"]
        ]
        headers = ["metric", "champion", "challenger", "difference", "90% interval", "better"]
        console.say()
        console.show_table(headers, rows, [1, 2, 3, 4])
    if result["swaps"]:
        counts = ["events", "labelled", "champion_right", "challenger_right"]
        rows = [
            [swap["champion"], swap["challenger"], *(f"{swap[key]:,}" for key in counts)]
            for swap in result["swaps"]
        ]
        headers = ["champion", "challenger", *(key.replace("_", " ") for key in counts)]
        console.say()
        console.show_table(headers, rows, [2, 3, 4, 5])
    for note in result["notes"]:
        console.say(f"Note: {note}", "yellow")
