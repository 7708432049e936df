"""`report`, the questions about one record, and `summarise`."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from skewlight.cli.options import (
    config_option,
    db_option,
    json_option,
    open_database,
    option,
    options,
    period_options,
)
from skewlight.schema import defaults

if TYPE_CHECKING:
    from skewlight.bundle.bundle import Bundle

_class_option = option("--class", "target", metavar="CLASS", help="The class to explain.")
_about_rows = options(
    click.argument("bundle"),
    click.argument("rows", required=False),
    option("--id", "event_id", help="A record of the audit log, in place of ROWS."),
    db_option,
    json_option,
    config_option,
)


@click.command()
@click.argument("bundle")
@click.argument("data", required=False)
@option("--out", type=Path, metavar="FILE.html", help="Write the whole report as one page.")
@option("--label", metavar="COL", help="The column of labels; by default the registered one.")
@option("--time", metavar="COL", help="Each row's time, for periods and honest intervals.")
@option("--weight", metavar="COL", help="How many rows each one stands for.")
@period_options
@option("--where", multiple=True, metavar="SLICE", help="Only rows such as origin=JFK or temp<32.")
@option(
    "--compare",
    multiple=True,
    metavar="SLICE",
    help="A slice or a period FROM..UNTIL. Give two, or one to compare with the rest.",
)
@option("--versus", metavar="BUNDLE", help="Another version to compare with on the same rows.")
@option("--same-baseline", is_flag=True, hidden=True)
@option("--group", multiple=True, metavar="NAME=A,B*", help="Features to sum the influence of.")
@option("--feature", multiple=True, metavar="COL", help="Draw these, not the 16 most influential.")
@_class_option
@option("--max-rows", type=click.IntRange(100), help="The most to explain; by default by cost.")
@db_option
@json_option
@config_option
def report(
    bundle: str,
    data: str | None,
    out: Path | None,
    versus: str | None,
    db: str,
    as_json: bool,
    **settings: Any,
) -> None:
    """Report what a model does on a table, or without DATA on the audit log."""
    import skewlight
    from skewlight.cli import analysis_views, console
    from skewlight.tables.private_files import write_private

    if out and (out.suffix.lower() not in (".html", ".htm") or not out.parent.is_dir()):
        raise click.UsageError(f"--out must be an .html file in a folder that exists, not {out}.")
    loaded = skewlight.load(bundle)
    other = skewlight.load(versus) if versus else None
    with console.progress_bar() as progress:
        source = data or open_database(db)
        model_report = skewlight.report(loaded, source, versus=other, progress=progress, **settings)
    if out:
        write_private(out, model_report.to_html().encode())
    if as_json:
        console.print_json([model_report])
    else:
        analysis_views.show_report(model_report.to_dict(), out)


def _subjects(
    bundle: "Bundle", rows: str | None, event_id: str | None, db: str
) -> Iterator[tuple[str, Any]]:
    """Each row that is asked about, with its title."""
    from skewlight.analysis.inputs.space import require_tabular
    from skewlight.analysis.log_reading import find_record
    from skewlight.analysis.report.cases import feature_table
    from skewlight.tables.columns import to_rows

    require_tabular(bundle)
    if (rows is None) == (event_id is None):
        raise click.UsageError("Give either a file of ROWS or the --id of a record.")
    if event_id is not None:
        for record in find_record(open_database(db), bundle, event_id):
            yield f"Record {event_id}", feature_table(bundle, [record["features"]])
        return
    table_rows = to_rows(rows, bundle.schema.features)
    if not len(table_rows):
        raise click.ClickException(f"{rows} has no rows.")
    for index in range(len(table_rows)):
        yield f"Row {index + 1}", table_rows[index : index + 1]


def _answer(
    question: Callable[..., Any],
    show: Callable[[Any], None],
    bundle: str,
    rows: str | None,
    event_id: str | None,
    db: str,
    as_json: bool,
    **settings: Any,
) -> None:
    """Ask `question` about each row or record, and print each answer."""
    import skewlight
    from skewlight.cli import console

    loaded = skewlight.load(bundle)
    for title, row in _subjects(loaded, rows, event_id, db):
        try:
            answer = question(loaded, row, **settings)
        except skewlight.SkewlightError as error:
            raise click.ClickException(f"{title}: {error}") from error
        if as_json:
            console.print_json([answer])
        else:
            console.say(title, "bold")
            show(answer)
            console.say()


@click.command()
@_about_rows
@option("--fixed", multiple=True, metavar="COL", help="A feature that cannot be acted on.")
@option("--to", metavar="CLASS|LOW..HIGH", help="By default any other decision.")
@option("--count", default=defaults.COUNTERFACTUAL_COUNT, help="How many to look for.")
@option(
    "--most-changes",
    default=defaults.COUNTERFACTUAL_MOST_CHANGES,
    help="The most features that one may change.",
)
def counterfactuals(**settings: Any) -> None:
    """Find small, plausible changes that give another decision."""
    import skewlight
    from skewlight.cli.analysis_views import show_counterfactuals

    _answer(skewlight.counterfactuals, show_counterfactuals, **settings)


@click.command()
@_about_rows
@option(
    "--precision",
    default=defaults.ANCHOR_PRECISION,
    help="How often the decision must hold under the rule.",
)
@option("--to", metavar="LOW..HIGH", help="For a regression: what counts as the same decision.")
def anchor(**settings: Any) -> None:
    """Find a rule under which a row's decision holds."""
    import skewlight
    from skewlight.cli.analysis_views import show_anchor

    _answer(skewlight.anchor, show_anchor, **settings)


@click.command()
@_about_rows
@option("--terms", default=defaults.LIME_TERMS, help="The most features in the linear model.")
@_class_option
def lime(**settings: Any) -> None:
    """Fit a local linear model, and say how well it fits."""
    import skewlight
    from skewlight.cli.analysis_views import show_lime

    _answer(skewlight.lime, show_lime, **settings)


@click.command()
@_about_rows
@option("--count", default=defaults.SIMILAR_COUNT, help="How many of each kind.")
@click.pass_context
def similar(context: click.Context, /, **settings: Any) -> None:
    """Find similar audit records, and training rows if the bundle keeps them."""
    import skewlight
    from skewlight.cli.analysis_views import show_similar

    # Training rows alone need no database.
    by_default = context.get_parameter_source("db") is click.core.ParameterSource.DEFAULT
    absent = by_default and not Path(defaults.DATABASE_FILE).exists()
    database = None if absent else open_database(settings["db"])
    question = partial(skewlight.similar, db=database, itself=settings["event_id"])
    _answer(question, show_similar, **settings)


@click.command()
@click.argument("bundle", required=False)
@click.argument("rows", required=False)
@option("--model")
@option("--version")
@option("--reason", type=click.Choice(["rare", "sampled", "requested"]))
@option("--verdict", type=click.Choice(["none", "any", "correct", "incorrect", "unsure"]))
@period_options
@option("--count", default=defaults.SUMMARY_COUNT, help="How many of each kind.")
@db_option
@json_option
@config_option
def summarise(
    bundle: str | None, rows: str | None, count: int, db: str, as_json: bool, **filters: Any
) -> None:
    """Pick a few records that stand for the review queue, or for a file of ROWS."""
    import msgspec

    import skewlight
    from skewlight.analysis.log_reading import summarise_log
    from skewlight.cli import analysis_views, console
    from skewlight.store.listings import Search

    loaded = skewlight.load(bundle) if bundle else None
    if loaded and rows:
        summary = msgspec.to_builtins(skewlight.summarise(loaded.explain(rows), count=count))
    else:
        filters |= {"model": loaded.name, "version": loaded.version} if loaded else {}
        summary = summarise_log(open_database(db), Search(**filters), count)
    if as_json:
        console.print_json([summary])
    else:
        analysis_views.show_summary(summary)


COMMANDS = (report, counterfactuals, anchor, lime, similar, summarise)
