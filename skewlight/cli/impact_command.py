"""`skewlight impact`: the decisions that a break changed."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skewlight.cli.logged import actor, log_options, open_log
from skewlight.cli.options import bundles_option, json_option, option

if TYPE_CHECKING:
    import pyarrow as pa

_SHOWN_DECISIONS = 20


@click.command()
@click.argument("alert", type=int)
@option(
    "--corrected",
    type=Path,
    metavar="TABLE",
    help="Ids with the right values of some features. By default the diagnosed repair is used.",
)
@option("--out", type=Path, metavar="FILE", help="Write the list as CSV, Parquet or JSON Lines.")
@bundles_option
@json_option
@log_options
def impact(
    alert: int,
    corrected: Path | None,
    out: Path | None,
    shared_bundles: Path | None,
    as_json: bool,
    db: str,
    keys: Path | None,
) -> None:
    """List the decisions that would have been different without an alert's fault."""
    from skewlight.analysis.impact.listing import changed_decisions
    from skewlight.cli import console

    listing = changed_decisions(open_log(db, keys)[0], alert, actor(), corrected, shared_bundles)
    for_reading = not (out or as_json)
    if for_reading:
        first_rows, count = _first_rows(listing)
    else:
        write_decisions(listing, out, as_json)
    summary = listing.summary()
    if for_reading:
        console.say(summary["summary"])
        _show(first_rows, count)
    else:
        click.echo(summary["summary"], err=True)
    if unmatched := summary.get("unmatched"):
        click.echo(f"Rows of the corrected table without a prediction: {unmatched:,}.", err=True)


def write_decisions(tables: Iterable["pa.Table"], out: Path | None, as_json: bool) -> None:
    """Write to a private file in the format of its suffix, or else JSON Lines to the terminal."""
    from skewlight.analysis.decision_tables import write
    from skewlight.audit.export_files import format_of
    from skewlight.tables.private_files import open_private

    if out is None:
        sys.stdout.buffer.writelines(write(tables, "jsonl"))
        sys.stdout.buffer.flush()
        return
    with open_private(out) as file:
        file.writelines(write(tables, "jsonl" if as_json else format_of(out)))


def _first_rows(tables: Iterable["pa.Table"]) -> tuple[list[dict[str, Any]], int]:
    """The rows to show, and the number of all rows."""
    rows: list[dict[str, Any]] = []
    count = 0
    for table in tables:
        rows += table.slice(0, _SHOWN_DECISIONS - len(rows)).to_pylist()
        count += len(table)
    return rows, count


def _show(rows: list[dict[str, Any]], count: int) -> None:
    from skewlight.cli import console
    from skewlight.drawing import formats

    if not rows:
        return
    cells = [
        [
            row["id"],
            formats.moment(row["time"].timestamp()),
            formats.shown(row["decision"]),
            formats.shown(row["corrected_decision"]),
            formats.percent(row["chance"]),
        ]
        for row in rows
    ]
    console.say()
    console.show_table(["id", "time", "decision", "without the fault", "chance"], cells, [4])
    if count > len(rows):
        console.say(
            f"These are the first {len(rows)} of {count:,}. --out FILE or --json lists all."
        )
