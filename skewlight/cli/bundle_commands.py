"""The commands `register` and `explain`, which need no database."""

from typing import Any

import click

from skewlight.cli.options import config_option, json_option, option
from skewlight.schema import defaults

_METHODS = (
    "auto, shapley, exact-shapley, kernel-shap, sampled-shapley, integrated-gradients; "
    "for images xrai"
)
_SHADES = "black, white, gray or blur"
#: `explain` prints its results after this many rows. Images and texts take far longer each.
_ROWS_PER_STEP = 8_192
_MEDIA_ROWS_PER_STEP = 64


@click.command()
@click.argument("model")
@click.argument("training_data")
@option("--out", required=True, metavar="BUNDLE", help="The folder to make.")
@option("--name", help="The model's name; by default its file's.")
@option("--version", default=defaults.MODEL_VERSION)
@option("--label", metavar="COL", help="The column that the model predicts.")
@option(
    "--validation",
    metavar="TABLE",
    help="Labelled rows that the model was not fitted on, for estimates of its quality.",
)
@option("--time", metavar="COL", help="Each row's time, from which seasons are learnt.")
@option("--ignore", multiple=True, metavar="COL", help="A column that the model does not take.")
@option("--categorical", multiple=True, metavar="COL", help="Numbers that are categories.")
@option("--weight", metavar="COL", help="Restores the true mix of a downsampled table.")
@option(
    "--positive",
    metavar="CLASS",
    help="Of two classes, the one that the threshold and the explanations are about.",
)
@option(
    "--threshold",
    type=float,
    metavar="P",
    help=f"The probability that is acted on; by default the model's own, or {defaults.THRESHOLD}.",
)
@option(
    "--trees",
    type=click.Choice(["best", "all"]),
    help="After early stopping: the trees up to the best round, or all in the file.",
)
@option("--rare", multiple=True, metavar="CLASS", help="A class that is always audited.")
@option(
    "--task",
    type=click.Choice(["regression", "binary", "multiclass"]),
    help="If the model does not say.",
)
@option("--classes", metavar="A,B", help="Class names, in the model's order.")
@option("--group", multiple=True, metavar="NAME=A,B*", help="Features that share one attribution.")
@option("--slice", multiple=True, metavar="COL[=VALUE]", help="Traffic to watch by itself.")
@option(
    "--segment",
    multiple=True,
    metavar="COL",
    help="A feature or context field; each of its values is watched by itself.",
)
@option(
    "--protected",
    multiple=True,
    metavar="COL",
    help="A feature or context field to judge fairness by. Only admins see its values.",
)
@option(
    "--baseline",
    metavar="ROWS",
    help=f"Rows to use in place of the medians and modes; or {_SHADES}.",
)
@option(
    "--reasons", metavar="FILE", help="Codes and wording for the reasons of decisions, in TOML."
)
@option("--calibrator", metavar="FILE", help="What the server does to the model's answer.")
@option("--method", default=defaults.METHOD, help=_METHODS + ".")
@option("--max-error", default=defaults.MAX_ERROR, help="The bound on each audit record's error.")
@option("--budget", default=defaults.BUDGET, help="The most evaluations for one row.")
@option(
    "--import", "imports", multiple=True, metavar="MODULE", help="Defines custom layers or steps."
)
@option("--fixed", multiple=True, metavar="COL", help="A feature that cannot be acted on.")
@option("--metadata", metavar="FILE", help="Vertex AI's explanation_metadata.json.")
@option(
    "--image", multiple=True, metavar="COL", help="A column of images, if the model does not say."
)
@option(
    "--text", multiple=True, metavar="COL", help="A column of texts, if the model does not say."
)
@option(
    "--pixel-range",
    metavar="BLACK..WHITE",
    help="The model's numbers, or imagenet; by default found by trial.",
)
@option(
    "--resize",
    default=defaults.RESIZE,
    type=click.Choice(["bilinear", "nearest", "pillow-bilinear", "pillow-bicubic"]),
    help="How the server brings an image to the model's size.",
)
@option("--vocabulary", metavar="FILE", help="For token ids: the token of each id, one a line.")
@option(
    "--unknown-id",
    type=click.IntRange(0),
    help="The id of unknown tokens; by default the vocabulary's, or 1.",
)
@option("--padding-id", default=defaults.PADDING_ID, help="The id that fills a short text.")
@option(
    "--keep-rows", is_flag=True, help="Store up to 100,000 training rows and labels in the bundle."
)
@option(
    "--previous",
    metavar="BUNDLE",
    help="The version to compare with; by default the newest beside --out.",
)
@config_option
def register(
    model: str,
    training_data: str,
    out: str,
    previous: str | None,
    classes: str | None,
    **options: Any,
) -> None:
    """Make a bundle from a model and its training table, or a folder of images."""
    import skewlight
    from skewlight.analysis.model import warnings
    from skewlight.cli import console, views
    from skewlight.registration.version_comparison import compare, find_previous
    from skewlight.tables.media_columns import read_sheet

    earlier = skewlight.load(previous) if previous else None
    names = [name.strip() for name in classes.split(",")] if classes else []
    with console.progress_bar() as progress:
        progress("Reading the table", 0)
        table = read_sheet(training_data)
        bundle = skewlight.register(model, table, out, classes=names, progress=progress, **options)
    views.show_bundle(bundle)
    for line in warnings.in_words(warnings.find_warnings(bundle, table)):
        console.say(f"Warning: {line}", "yellow")
    if not options["time"]:
        console.say("Without --time, the order of the rows stands for how traffic varies in time.")
    if earlier := earlier or find_previous(bundle):
        shifts = compare(earlier, bundle, table, options["weight"])
        console.say(
            f"\nSince version {earlier.version}:" + ("" if shifts else " no feature has shifted."),
            "bold",
        )
        for shift in shifts:
            console.say(
                f"{shift.feature} {shift.note}"
                + ("." if shift.skew is None else f" (skew {shift.skew:.2g}).")
            )


@click.command()
@click.argument("bundle")
@click.argument("rows")
@option(
    "--method",
    default=defaults.METHOD,
    help=_METHODS + ", gradients, smoothgrad or grad-cam. auto is the bundle's own.",
)
@option(
    "--max-error",
    type=float,
    help="The bound on each row's relative error; by default the bundle's.",
)
@option("--budget", type=click.IntRange(1), help="The most evaluations for one row.")
@option(
    "--baseline",
    metavar="ROWS",
    help=f"Rows to contrast with, or {_SHADES}; several give the mean attribution.",
)
@option("--fixed", multiple=True, metavar="COL", help="A feature that cannot be acted on.")
@option("--class", "target", metavar="CLASS", help="The class to explain.")
@option("--against", metavar="CLASS", help="The class to explain it against.")
@option("--digest", help="Refuse any bundle but this one.")
@json_option
@config_option
def explain(
    bundle: str, rows: str, digest: str | None, baseline: str | None, as_json: bool, **question: Any
) -> None:
    """Explain the rows of a CSV, Parquet or JSON Lines file, an image, or a folder of images."""
    import skewlight
    from skewlight.bundle.baselines import named_baselines
    from skewlight.cli import console, views
    from skewlight.schema.errors import ModelRefusal
    from skewlight.tables.columns import to_rows

    loaded = skewlight.load(bundle, digest)
    if problem := loaded.registration_problem():
        click.echo(f"Warning: {problem}", err=True)
    table_rows = to_rows(rows, loaded.schema.features)
    baselines = None if baseline is None else named_baselines(baseline, loaded.explainer.baselines)
    if not len(table_rows):
        raise click.ClickException(f"{rows} has no rows.")
    step = min(_MEDIA_ROWS_PER_STEP, loaded.explainer.rows_at_once) or _ROWS_PER_STEP
    for start in range(0, len(table_rows), step):
        part = table_rows[start : start + step]
        with console.progress_bar() as progress:
            progress("Explaining", start / len(table_rows))
            try:
                explained = loaded.explain(part, baseline=baselines, **question)
            except ModelRefusal as error:
                raise click.ClickException(
                    f"{error}" + (f" Rows count from {start + 1}." if start else "")
                ) from error
        if as_json:
            console.print_json(explained)
            continue
        for number, (explanation, values) in enumerate(
            zip(explained, part.to_dicts(), strict=True), start + 1
        ):
            views.show_explanation(explanation.get("file", f"Row {number}"), explanation, values)


COMMANDS = (register, explain)
