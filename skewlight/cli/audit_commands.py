"""`audit`: exporting, proving and erasing."""

import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import click

from skewlight.cli.logged import actor, log_options, open_log
from skewlight.cli.options import (
    Time,
    bundles_option,
    config_option,
    db_option,
    json_option,
    note_option,
    open_database,
    option,
    options,
)

if TYPE_CHECKING:
    from skewlight.audit.sealing.keys import Keys
    from skewlight.audit.sealing.verification import Verification
    from skewlight.store.database import Database

_period = options(option("--since", type=Time()), option("--until", type=Time()))
_out_option = option("--out", type=Path, metavar="FILE", help="By default standard output.")


@click.group()
def audit() -> None:
    """Export, prove and erase the audit log."""


@audit.command()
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
@option("--reason", type=click.Choice(["rare", "sampled"]))
@_period
@option("--decision", metavar="CLASS")
@option("--leading", metavar="FEATURE", help="The feature with the largest attribution.")
@option("--verdict", type=click.Choice(["correct", "incorrect", "unsure", "none", "any"]))
@option("--no-proofs", is_flag=True, help="About half the size, but it cannot be verified.")
@json_option
@log_options
def export(
    kind: str | None,
    out: Path | None,
    no_proofs: bool,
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
    found = SealedExport(*open_log(db, keys), Selection(**selection), actor(), proofs)
    if proofs and not found.has_proofs:
        click.echo("This export has no proofs: nothing is sealing the log. See --keys.", err=True)
    if for_reading:
        from skewlight.cli import views

        for record in found:
            views.show_record(record)
        return
    kind = "jsonl" if as_json else kind or format_of(out or Path())
    with _open_output(out) as file:
        file.writelines(FORMATS[kind].write(iter(found)))
        file.flush()
    if found.found_damage:
        raise click.ClickException(
            "The log is not as it was sealed, so this export will not verify. Run `skewlight audit "
            "verify`."
        )


def _open_output(out: Path | None) -> AbstractContextManager[BinaryIO]:
    from skewlight.tables.private_files import open_private

    return open_private(out) if out else nullcontext(sys.stdout.buffer)


@audit.command()
@click.argument("file", type=Path, required=False)
@option("--public-key", type=Path, metavar="FILE", help="By default public.pem of --keys.")
@option("--checkpoint", type=Path, metavar="FILE", help="By default checkpoint.json of --keys.")
@json_option
@log_options
def verify(
    file: Path | None,
    public_key: Path | None,
    checkpoint: Path | None,
    as_json: bool,
    db: str,
    keys: Path | None,
) -> None:
    """Prove that the log is as it was sealed; or that FILE, an export or a reconciliation, is.

    With FILE and --public-key it needs no database. It changes nothing, and exits with 1 if
    anything is wrong.
    """
    from skewlight.audit.sealing import offline, verification
    from skewlight.audit.sealing.keys import Keys, read_checkpoint, read_public_keys
    from skewlight.cli import console

    if file and public_key:
        _show(offline.verify_file(file, read_public_keys(public_key)), as_json)
        return
    database = open_database(db)
    own = Keys(database, keys)
    if file:
        _show(offline.verify_file(file, read_public_keys(own.public_file)), as_json)
        return
    outside = read_checkpoint(checkpoint or own.checkpoint_file)
    trusted = read_public_keys(public_key or own.public_file)
    with console.progress_bar() as progress:
        result = verification.verify(
            database,
            trusted,
            outside,
            lambda done: progress(f"{done:,} records checked", None),
            own.erasures_file,
        )
    _show(result, as_json)


def _show(result: "Verification", as_json: bool) -> None:
    from skewlight.cli import console

    if as_json:
        console.print_json([{"intact": result.intact} | vars(result)])
    else:
        for line in result.problems:
            console.say(line)
        if result.intact and (last := result.checkpoint):
            console.say(
                f"Intact: {result.records:,} records and {result.entries:,} other entries of the "
                f"log {last.log}, signed at {last.time} by the key {last.key}.",
                "bold",
            )
            counts = {"Erased records": result.erased, "Not yet sealed": result.unsealed}
            for line in [f"{name}: {n:,}." for name, n in counts.items() if n] + result.remarks:
                console.say(line)
    if not result.intact:
        raise click.ClickException(f"Not intact. Problems found: {result.problem_count:,}.")


@audit.command()
@click.argument("id")
@option("--model")
@option("--version")
@bundles_option
@db_option
@json_option
@config_option
def replay(db: str, shared_bundles: Path | None, as_json: bool, **selection: Any) -> None:
    """Compute a record's explanation again from its bundle, and compare."""
    from skewlight.cli import console
    from skewlight.store.listings import Selection
    from skewlight.workers.replay import replay

    results = list(replay(open_database(db), Selection(**selection), shared_bundles))
    if as_json:
        console.print_json(results)
    for own in () if as_json else results:
        outcome = "matches" if own["identical"] else "matches within its error"
        console.say(
            f"{own['id']} ({own['model']} {own['version']}, index {own['index']}) "
            f"{outcome if own['matches'] else 'differs'}: the output was {own['output']:.6g} and "
            f"is {own['replayed_output']:.6g}; the attributions are {own['distance']:.2%} apart."
        )
    if not all(own["matches"] for own in results):
        raise click.ClickException("The record is not what its bundle computes.")


@audit.command()
@click.argument("id")
@note_option
@json_option
@log_options
def erase(id: str, note: str, as_json: bool, db: str, keys: Path | None) -> None:
    """Erase all that is stored under an id, for good. The log shows that an erasure happened."""
    from skewlight.audit.erasure import erase
    from skewlight.cli import console

    database, log_keys = open_log(db, keys)
    counts = erase(database, id, actor(), note, log_keys)
    _copy_erasure_outside(database, log_keys)
    if as_json:
        console.print_json([counts])
    else:
        erased = ", ".join(f"{name}: {count}" for name, count in counts.items() if count)
        console.say(f"Erased {erased}." if erased else "It was already erased.")


@audit.command()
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


@audit.command()
@option("--id")
@option("--model")
@_period
@option("--note", required=True, help="The matter that the hold is for.")
@option("--in-advance", is_flag=True, help="Allow an --id under which nothing is stored yet.")
@log_options
def hold(note: str, in_advance: bool, db: str, keys: Path | None, **scope: Any) -> None:
    """Block erasure and retention, for everything or for what the options name."""
    from skewlight.audit import holds

    number = holds.place(open_log(db, keys)[0], holds.HoldScope(**scope), actor(), note, in_advance)
    click.echo(f"Hold {number} is in force. `skewlight audit release {number}` ends it.")


@audit.command()
@click.argument("hold", type=int)
@note_option
@log_options
def release(hold: int, note: str, db: str, keys: Path | None) -> None:
    """End a legal hold."""
    from skewlight.audit import holds

    database, log_keys = open_log(db, keys)
    holds.release(database, hold, actor(), note, log_keys)
    click.echo(f"Hold {hold} is released.")


@audit.command("log")
@option("--holds", "only_holds", is_flag=True, help="Only the legal holds in force.")
@option("--last", type=click.IntRange(1, 10**9), default=50, help="How many entries.")
@json_option
@log_options
def show_log(only_holds: bool, last: int, as_json: bool, db: str, keys: Path | None) -> None:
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
            listed = check.with_seals(entries.read(connection, entries.ADMINISTRATIVE, last))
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


@audit.command()
@_period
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


@audit.command()
@note_option
@log_options
def rotate_key(note: str, db: str, keys: Path | None) -> None:
    """Sign with a new key from now on."""
    from skewlight.audit.sealing.sealer import Sealer

    database, own = open_log(db, keys)
    own.private()
    name = Sealer(database, own).rotate_key(actor(), note)
    click.echo(f"The key is now {name}. Give auditors the new {own.public_file}.")


@audit.command()
@option("--note", required=True, help="What happened. Every later verification shows it.")
@log_options
def recover(note: str, db: str, keys: Path | None) -> None:
    """Seal again after the key was lost, or the database was restored from a backup."""
    from skewlight.audit import erasure, restores
    from skewlight.audit.sealing.sealer import Sealer

    database, own = open_log(db, keys)
    if (erased_again := restores.erase_again(database, own)) is not None:
        click.echo(f"What the backup brought back is erased again; records: {erased_again:,}.")
    erasure.flush(database)
    Sealer(database, own).recover(actor(), note)
    click.echo(f"Sealing goes on with a new key. Give auditors the new {own.public_file}.")
    click.echo("After a restore, place again any legal hold that is newer than the backup.")


COMMANDS = (audit,)
