"""The printable notice for the person whom a decision concerns.

`write_notice` needs the model, and its result is sealed. `render_notice` needs only the record.
"""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import jinja2

from skewlight.analysis.reasons.sentences import Writer
from skewlight.bundle.bundle import Bundle
from skewlight.drawing.environment import environment
from skewlight.drawing.formats import rounded
from skewlight.schema.errors import SkewlightError
from skewlight.schema.rows import Rows

_HEADINGS = (
    "title",
    "reference",
    "date",
    "reasons",
    "change",
    "change_item",
    "change_before",
    "change_after",
    "closing",
)


def write_notice(
    bundle: Bundle, record: Mapping[str, Any], row: Rows, display_names: Mapping[str, str]
) -> dict[str, Any]:
    """Return all of a notice's words but its reasons. `record` already has its `statement`."""
    statement = record["statement"]
    if statement["baseline"] is None:
        raise SkewlightError(
            f"{statement['override']['text']} A notice must give the true reasons, and Skewlight "
            "does not know those."
        )
    wording = bundle.manifest.wording
    writer = Writer(bundle.schema, wording, display_names)
    rival = statement["baseline_decision"]
    comparison = wording.phrase("plain_comparison")
    if rival is not None:
        comparison = wording.phrase("comparison", decision=writer.class_name(str(rival)))
    if not statement["order_is_sure"]:
        comparison += " " + wording.phrase("unsure")
    return {
        "language": wording.language,
        "headings": {key: wording.phrase(key) for key in _HEADINGS},
        "outcome_heading": wording.phrase("decision" if bundle.output.classes else "prediction"),
        "outcome": _outcome(writer, record),
        "comparison": comparison if record["reasons"] else wording.phrase("no_reasons"),
    } | _change(bundle, record, row, writer)


def _outcome(writer: Writer, answer: Mapping[str, Any]) -> str:
    if answer["decision"] is not None:
        return writer.class_name(str(answer["decision"]))
    prediction = answer["prediction"]
    number = float(prediction[0] if isinstance(prediction, list) else prediction)
    return writer.number(round(number, 2) if abs(number) >= 1 else float(rounded(number, 3)))


def _change(bundle: Bundle, record: Mapping[str, Any], row: Rows, writer: Writer) -> dict[str, Any]:
    """The smallest change that gives the baseline's decision. It leaves protected values alone."""
    from skewlight.analysis.decision.counterfactuals import counterfactuals

    if bundle.schema.media:
        return {"changes": [], "change_result": None}
    protected = [name for name in bundle.manifest.protected if name in bundle.schema.names]
    rival = record["statement"]["baseline_decision"]
    goal = None if rival is None else str(rival)
    ways = []
    # The search refuses a row whose features are all fixed.
    with suppress(SkewlightError):
        ways = counterfactuals(bundle, row, count=1, fixed=protected, to=goal).found
    if not ways or ways[0].implausible:
        return {"changes": [], "change_result": writer.wording.phrase("no_change")}
    way = ways[0]
    changes = [
        {
            "feature": change.feature,
            "before": change.before,
            "after": change.after,
            "name": writer.name(change.feature),
            "before_text": writer.value(change.feature, change.before),
            "after_text": writer.value(change.feature, change.after),
        }
        for change in way.changes
    ]
    result = writer.wording.phrase("change_result", decision=_outcome(writer, vars(way)))
    return {"changes": changes, "change_result": result}


def render_notice(record: Mapping[str, Any]) -> str:
    """Return a page that needs no other file. `record` is as an export shows it."""
    return _template().render(record=record, notice=record["notice"])


@cache
def _template() -> jinja2.Template:
    return environment(__package__).get_template("notice.html")
