"""`audit export`, `audit reconcile` and `audit log`: reading the log out."""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import click

from skewlight.cli.logged import actor, log_options, open_log
from skewlight.cli.options import (
    bundles_option,
    json_option,
    open_database,
    option,
    period_options,
)

_out_option = option("--out", type=Path, metavar="FILE", help="By default standard output.")


@click.command()
@option(
    "--format",
    "kind",
    type=click.Choice(["jsonl", "csv", "parquet"]),
    help="By default --out's, or jsonl.",
)
@_out_option
@option("--model")
@option("--version")
@option("--id")
@option("--reason", type=click.Choice(["rare", "sampled", "requested"]))
@period_options
@option("--decision", metavar="CLASS")
@option("--leading", metavar="FEATURE", help="The feature with the largest attribution.")
@option("--verdict", type=click.Choice(["correct", "incorrect", "unsure", "none", "any"]))
@option("--no-proofs", is_flag=True, help="About half the size, but it cannot be verified.")
@option("--give-reasons", is_flag=True, help="First give every record its principal reasons.")
@bundles_option
@json_option
@log_options
def export(
    kind: str | None,
    out: Path | None,
    no_proofs: bool,
    give_reasons: bool,
    shared_bundles: Path | None,
    as_json: bool,
    db: str,
    keys: Path | None,
    **selection: Any,
) -> None:
    """Write out the explained records. On a terminal they are shown for reading."""
    from skewlight.audit.export_files import FORMATS, format_of
    from skewlight.audit.sealing.sealed_export import SealedExport
    from skewlight.store.listings import Selection

    to_terminal = not out and sys.stdout.isatty()
    if kind == "parquet" and to_terminal:
        raise click.UsageError("Parquet is binary: give --out FILE, or redirect the output.")
    for_reading = to_terminal and not (kind or as_json)
    proofs = not (no_proofs or for_reading)
    database, log_keys = open_log(db, keys)
    if give_reasons:
        from skewlight.analysis.requested.decisions import give_reasons_to_all

        give_reasons_to_all(database, Selection(**selection), actor(), shared_bundles)
    sealed_export = SealedExport(database, log_keys, Selection(**selection), actor(), proofs)
    if proofs and not sealed_export.has_proofs:
        click.echo("This export has no proofs: nothing is sealing the log. See --keys.", err=True)
    if for_reading:
        from skewlight.cli import views

        for record in sealed_export:
            views.show_record(record)
        return
    kind = "jsonl" if as_json else kind or format_of(out or Path())
    with _open_output(out) as file:
        file.writelines(FORMATS[kind].write(iter(sealed_export), sealed_export.models))
        file.flush()
    if sealed_export.found_damage:
        raise click.ClickException(
            "The log is not as it was sealed, so this export will not verify. Run `skewlight audit "
            "verify`."
        )


@click.command()
@period_options
@_out_option
@log_options
def reconcile(
    since: float | None, until: float | None, out: Path | None, db: str, keys: Path | None
) -> None:
    """Account for a period's flagged events, in signed JSON. Exits with 1 if some are missing."""
    import json

    from skewlight.audit.reconciliation import signed_reconciliation

    report = signed_reconciliation(*open_log(db, keys), actor(), since, until)
    with _open_output(None if out == Path("-") else out) as file:
        file.write(json.dumps(report, indent=2).encode() + b"\n")
        file.flush()
    if report["reconciliation"]["log_problems"]:
        raise click.ClickException("The log is not as it was sealed. Run `skewlight audit verify`.")
    if not report["reconciliation"]["balanced"]:
        raise click.ClickException("Some flagged events are unaccounted for.")


def _open_output(out: Path | None) -> AbstractContextManager[BinaryIO]:
    from skewlight.tables.private_files import open_private

    return open_private(out) if out else nullcontext(sys.stdout.buffer)


@click.command("log")
@option("--holds", "only_holds", is_flag=True, help="Only the legal holds in force.")
@option("--folding", is_flag=True, help="Only the entries that seal the ledger's new files.")
@option("--last", type=click.IntRange(1, 10**9), default=50, help="How many entries.")
@json_option
@log_options
def show_log(
    only_holds: bool, folding: bool, last: int, as_json: bool, db: str, keys: Path | None
) -> None:
    """List who exported, erased, held or changed what, the newest first."""
    from skewlight.audit import entries, holds
    from skewlight.audit.sealing.keys import Keys
    from skewlight.audit.sealing.seal_check import SealCheck
    from skewlight.cli import console
    from skewlight.drawing.formats import moment

    database = open_database(db)
    log_keys = Keys(database, keys)
    with database.read() as connection:
        check = SealCheck(connection, log_keys)
        if only_holds:
            listed = holds.in_force(connection, check)
        else:
            kinds = ["ledger"] if folding else entries.ADMINISTRATIVE
            listed = check.with_seals(entries.read(connection, kinds, last))
    if as_json:
        console.print_json(listed)
        return
    rows = [
        [
            entry["entry"],
            moment(entry["time"]) if entry["time"] else "",
            entry["actor"] or "",
            entries.in_words(entry),
            entry.get("fault") or entry["note"] or "",
            "unchecked" if entry["sealed"] and not check.signature_checked else entry["seal"],
        ]
        for entry in listed
    ]
    console.show_table(["entry", "time", "who", "what", "note", "seal"], rows, [0])


COMMANDS = (export, reconcile, show_log)
