"""The command `fairness`, and its tables."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

import click

from skewlight.cli.options import (
    config_option,
    db_option,
    json_option,
    open_database,
    option,
    period_options,
)

Line = dict[str, Any]

_CLASS_TITLES = {
    "decision_rate": "rate",
    "ratio": "ratio",
    "true_positive_rate": "TPR",
    "false_positive_rate": "FPR",
}
_REGRESSION_TITLES = {"mean_prediction": "mean", "mae": "MAE", "bias": "bias"}
_NAMED_GAPS = 3


@click.command()
@option("--model", help="Only this model.")
@option("--version", help="Only this version.")
@period_options
@option("--decision", metavar="CLASS", help="The class whose rate is compared.")
@db_option
@json_option
@config_option
def fairness(db: str, as_json: bool, **question: Any) -> None:
    """Compare the groups of each protected column, and show which features make up the gaps."""
    from skewlight.cli import console
    from skewlight.quality.fairness.groups import MIN_GROUP_EVENTS
    from skewlight.quality.fairness.reading import FairnessQuestion, read_fairness

    lines = read_fairness(open_database(db), FairnessQuestion(**question))
    if as_json:
        console.print_json(lines)
        return
    for _, groups in groupby(lines, itemgetter("model", "version", "column")):
        _show_column(list(groups), MIN_GROUP_EVENTS)
    if not lines:
        console.say(f"No group has {MIN_GROUP_EVENTS} predictions, which is the least to judge.")


def _show_column(groups: Sequence[Line], fewest_events: int) -> None:
    from skewlight.cli.console import say, show_table

    first = groups[0]
    is_regression = first["decision"] is None
    titles = _REGRESSION_TITLES if is_regression else _CLASS_TITLES
    subject = "" if is_regression else f", for the decision {first['decision']}"
    say(
        f"\n{first['model']} {first['version']} by {first['column']}{subject}, with 90% intervals",
        "bold",
    )
    rows = [
        [group["group"], f"{group['events']:,}", *(_figure(group, name) for name in titles)]
        for group in groups
    ]
    show_table(["group", "events", *titles.values()], rows, range(1, 2 + len(titles)))
    if first["withheld_groups"]:
        say(f"Groups withheld, with under {fewest_events} events: {first['withheld_groups']:,}.")
    if explained := [group for group in groups if group["gap_by_feature"]]:
        say(f"The largest parts of each group's gap to everyone else, in {first['scale']}:")
    for group in explained:
        features = list(group["gap_by_feature"])[:_NAMED_GAPS]
        say(f"  {group['group']}: " + ", ".join(_gap(group, feature) for feature in features))


def _figure(group: Line, name: str) -> str:
    from skewlight.drawing.formats import number

    if group[name] is None:
        return "-"
    values = [group[name], *group["intervals"].get(name, ())]
    if name.endswith("_rate"):
        value, *ends = (f"{100 * share:.1f}" for share in values)
        value += "%"
    else:
        value, *ends = map("{:.2f}".format if name == "ratio" else number, values)
    separator = " to " if name in _REGRESSION_TITLES else "-"
    return f"{value} ({separator.join(ends)})" if ends else value


def _gap(group: Line, feature: str) -> str:
    from skewlight.drawing.formats import number, signed

    gap = group["gap_by_feature"][feature]
    ends = group["gap_intervals"].get(feature)
    return f"{feature} {signed(gap)}" + (f" \u00b1{number(ends[1] - gap, 2)}" if ends else "")
