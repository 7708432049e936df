"""`skewlight validation-report`: a signed document about a model's versions in a period."""

from pathlib import Path
from typing import Any

import click

from skewlight.cli.logged import actor, log_options, open_log
from skewlight.cli.options import bundles_option, option, period_options


@click.command("validation-report")
@option("--model", help="Needed if the database has several.")
@period_options
@option("--out", type=Path, default="validation.html", metavar="FILE", help="Where to write it.")
@option("--no-fairness", is_flag=True, help="Leave out all that involves a protected column.")
@bundles_option
@log_options
def validation_report(
    out: Path,
    no_fairness: bool,
    shared_bundles: Path | None,
    db: str,
    keys: Path | None,
    **period: Any,
) -> None:
    """Write a signed, printable report on a model's versions in a period, for its validator."""
    from skewlight.analysis.validation.report import ReportRequest, make_report
    from skewlight.cli import console
    from skewlight.tables.private_files import write_private

    database, log_keys = open_log(db, keys)
    request = ReportRequest(fairness=not no_fairness, **period)
    report = make_report(database, log_keys, actor(), request, shared_bundles)
    write_private(out, report.html)
    if report.log_problems:
        raise click.ClickException(
            f"The log is not as it was sealed, so {out} will not verify. Run `skewlight audit "
            "verify`."
        )
    console.say(f"Wrote {out}. Anyone who has the log's public key can check it:")
    click.echo(f"skewlight audit verify {out} --public-key {log_keys.public_file}")
