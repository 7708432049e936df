"""The commands `quality` and `labels`."""

from pathlib import Path
from typing import Any

import click

from skewlight.cli.options import (
    Duration,
    bundles_option,
    config_option,
    db_option,
    json_option,
    open_database,
    option,
    period_options,
)


@click.command()
@option("--model", help="Only this model.")
@option("--version", help="Only this version.")
@option("--every", metavar="2000|1d", help="A period's events, or its time: 6h, 1d, 1w, 1mo.")
@option("--by", metavar="COL", help="A feature or a context field to break the figures down by.")
@period_options
@option(
    "--basis",
    type=click.Choice(["labels", "estimate"]),
    help="Only measure, or only estimate. By default each period gets the best that it allows.",
)
@option("--label-maturity", type=Duration(), help="By default as `run` had it.")
@option("--default-label", metavar="VALUE", help="By default as `run` had it.")
@bundles_option
@db_option
@json_option
@config_option
def quality(
    label_maturity: float | None,
    default_label: str | None,
    shared_bundles: Path | None,
    db: str,
    as_json: bool,
    **question: Any,
) -> None:
    """Show how good each model is: measured with labels, and estimated before them."""
    from skewlight.cli import console, quality_views
    from skewlight.quality.label_policy import LabelPolicy
    from skewlight.quality.reading import Question, read_quality

    policy = None
    if label_maturity is not None or default_label is not None:
        policy = LabelPolicy(label_maturity or 0, default_label)
    lines = read_quality(open_database(db), Question(**question), policy, shared_bundles)
    (console.print_json if as_json else quality_views.show_quality)(lines)


@click.group()
def labels() -> None:
    """Ask for the labels that say most about a model's quality."""


@labels.command()
@option("--count", type=int, required=True, metavar="N", help="How many predictions to label.")
@option("--model", help="Needed if the database has several.")
@option("--version", help="By default the live one.")
@period_options
@option("--seed", type=click.IntRange(0), help="Makes the draw repeatable.")
@bundles_option
@db_option
@json_option
@config_option
def request(db: str, as_json: bool, **choices: Any) -> None:
    """Draw the predictions most worth labelling. Their labels correct the estimate of quality."""
    from skewlight.cli import console, quality_views
    from skewlight.quality.label_requests import request_labels

    lines = request_labels(open_database(db), **choices)
    (console.print_json if as_json else quality_views.show_request)(lines)


COMMANDS = (quality, labels)
