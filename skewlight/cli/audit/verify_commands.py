"""`audit verify` and `audit replay`: checking the log and its records."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skewlight.cli.logged import log_options
from skewlight.cli.options import (
    bundles_option,
    config_option,
    db_option,
    json_option,
    open_database,
    option,
)

if TYPE_CHECKING:
    from skewlight.audit.sealing.verification import Verification


@click.command()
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
    """Prove that the log is as it was sealed; or that FILE, an export or a signed report, is.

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
    log_keys = Keys(database, keys)
    if file:
        _show(offline.verify_file(file, read_public_keys(log_keys.public_file)), as_json)
        return
    outside = read_checkpoint(checkpoint or log_keys.checkpoint_file)
    trusted = read_public_keys(public_key or log_keys.public_file)
    with console.progress_bar() as progress:
        result = verification.verify(
            database,
            trusted,
            outside,
            lambda text: progress(text, None),
            log_keys.erasures_file,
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
            counts = {
                "Intact files of the ledger": result.files,
                "Erased records": result.erased,
                "Not yet sealed": result.unsealed,
                "Rows of the ledger that are not yet in a sealed file": result.unfolded,
            }
            for line in [f"{name}: {n:,}." for name, n in counts.items() if n] + result.remarks:
                console.say(line)
    if not result.intact:
        raise click.ClickException(f"Not intact. Problems found: {result.problem_count:,}.")


@click.command()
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
    else:
        for result in results:
            console.say(_replay_in_words(result))
    if not all(result["matches"] for result in results):
        raise click.ClickException("The record is not what its bundle computes.")


def _replay_in_words(result: dict[str, Any]) -> str:
    if not result["matches"]:
        outcome = "differs" if result.get("reasons_match", True) else "differs in its reasons"
    else:
        outcome = "matches" if result["identical"] else "matches within its error"
    return (
        f"{result['id']} ({result['model']} {result['version']}, index {result['index']}) "
        f"{outcome}: the output was {result['output']:.6g} and is {result['replayed_output']:.6g}; "
        f"the attributions are {result['distance']:.2%} apart."
    )


COMMANDS = (verify, replay)
