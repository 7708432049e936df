"""The analyses' results in words, shared by the web pages and the terminal.

Each function takes a result, or a part of one, in its JSON form.
"""

from typing import Any

from skewlight.drawing.formats import moment, number, percent, signed
from skewlight.schema.errors import quoted

Json = dict[str, Any]

#: These measures are shares of rows, and are shown as percentages.
_SHARE_MEASURES = ("decision", "error")
_MAX_NAMED_SLICES = 4
#: With an R squared below this, LIME's linear model should not be trusted.
POOR_FIT = 0.5
NO_RULE = "No rule is needed: nearly every row gets this decision."
NO_ROWS_KEPT = " The bundle keeps them only if it was registered with --keep-rows."
#: For each kind of pick from a queue: its title, its meaning, and the heading of its share.
PICKS = {
    "varied": ("A varied few", "Between them they show the queue's main reasons.", "Covered"),
    "prototypes": ("Prototypes", "The typical cases.", "Stands for"),
    "criticisms": ("Criticisms", "Cases that the prototypes misrepresent.", "Stands for"),
}


def class_name(value: Any, description: Json | None = None) -> str:
    """What people call a class. `description` is its model's, which may have names for classes."""
    return str((description or {}).get("class_names", {}).get(str(value), value))


def class_label(value: Any, description: Json | None = None) -> str:
    """A class as a sentence names it. Only one that has no name is called "class 1"."""
    name = class_name(value, description)
    return f"class {name}" if name.isdecimal() else f"\u201c{name}\u201d"


def goal(text: str, description: Json | None = None) -> str:
    """A `Goal`'s text, with its class by name.

    >>> goal("class 1", {"class_names": {"1": "declined"}}), goal("a class other than late")
    ('“declined”', 'anything but “late”')
    """
    for prefix, opening in ("class ", ""), ("a class other than ", "anything but "):
        if text.startswith(prefix):
            return opening + class_label(text.removeprefix(prefix), description)
    return text


def answered(outcome: Json, description: Json | None = None) -> str:
    """A prediction with its decision.

    It has five digits, because a counterfactual only just crosses the threshold.
    """
    prediction = outcome["prediction"]
    decision = outcome["decision"]
    if decision is None:
        return number(prediction, 5)
    probability = max(prediction) if isinstance(prediction, list) else prediction
    return f"{class_label(decision, description)} (prediction {number(probability, 5)})"


def reasons_basis(record: Json, description: Json) -> str:
    """What a record's principal reasons were measured against, and how sure their order is."""
    statement = record["statement"]
    if statement["baseline"] is None:
        return "The model\u2019s reasons would not be those of this decision, so none are given."
    if statement["baseline_decision"] is not None:
        rival = class_label(statement["baseline_decision"], description)
        basis = f"\u201cTypical\u201d is the model\u2019s baseline, which gets {rival}."
        if statement["baseline_source"] == "typical":
            basis = f"\u201cTypical\u201d is a typical case among those that get {rival}."
    elif description["classes"]:
        basis = "No baseline with another decision was found, so the model\u2019s own was used."
    else:
        basis = "These move the prediction away from that of the model\u2019s baseline."
    if not record["reasons"]:
        return f"No feature argues for this outcome more than a typical value would. {basis}"
    if statement["order_is_sure"]:
        return basis
    return f"{basis} Some reasons are so close in strength that their order is not sure."


def share(interval: Json) -> str:
    """A share as a percentage. If it is zero in the sample, its upper bound is shown instead."""
    if interval["value"]:
        return percent(interval["value"])
    return f"under {percent(interval['high']).lstrip('<')}"


def lime_quality(lime: Json) -> str:
    """How well LIME's linear model fits, and how much it depends on the seed."""
    advice = ""
    if lime["fit"] < POOR_FIT:
        advice = " That is a poor fit: trust the attributions instead."
    return (
        f"The linear model gives a {lime['scale']} of {number(lime['local_output'])} where the "
        f"model gives {number(lime['output'])}, and explains {lime['fit']:.0%} of the variance "
        f"nearby.{advice} Its terms overlap by {lime['stability']:.0%} between {lime['seeds']} "
        "seeds."
    )


def warning_lines(warnings: list[Json]) -> list[str]:
    """A line for each warning, except that features that could be dropped share one line."""
    droppable = [each["feature"] for each in warnings if each["kind"] == "droppable-feature"]
    if len(droppable) < 2:
        return [warning["message"] for warning in warnings]
    others = [warning["message"] for warning in warnings if warning["kind"] != "droppable-feature"]
    return [*others, f"{quoted(droppable, 12)} could be dropped: the model all but ignores them."]


def scope(report: Json) -> str:
    """Which rows a report is about."""
    covered = report["scope"]
    noun = {"table": "rows", "events": "events"}.get(covered["source"], "audit records")
    text = f"{covered['rows']:,} {noun}"
    if covered["where"]:
        text += f" in {' and '.join(covered['where'])}"
    if covered["since"]:
        text += f", from {moment(covered['since'])} to {moment(covered['until'])} UTC"
    if abs(covered["stand_for"] - covered["rows"]) > 0.5:
        text += f", weighted to stand for {covered['stand_for']:,.0f}"
    if covered["explained"] < covered["rows"]:
        text += f". The figures rest on a sample of {covered['explained']:,}"
    if covered["decisions"] == "served":
        text += ". Decisions are those that were served; all else is computed by the bundle"
        if share := covered["served_differently"]:
            text += f", which decides {percent(share)} of them differently"
    elif covered["source"] != "table":
        text += ". Predictions are computed by the bundle, and may differ from those served"
    return text + "."


def output(report: Json, class_key: str = "explained_class") -> str:
    """The name of the output that attributions explain, such as "the logit of class 1".

    With `class_key="followed_class"`, it names the output that the curves show.
    """
    scale = report["scale"].replace("centered-", "centred ")
    if report["task"] == "regression":
        return "the predicted value" if scale == "value" else "the log of the predicted value"
    if report[class_key] is None:
        return f"the {scale} of each row's predicted class"
    return f"the {scale} of class {report[class_key]}"


def measure(report: Json, name: str, feature: str | None = None) -> str:
    """A measure's name for people, such as "log-loss" or "influence of amount"."""
    if feature is not None:
        return f"{'influence' if name == 'influence' else 'mean attribution'} of {feature}"
    if report["task"] == "regression":
        return {"prediction": "mean prediction", "loss": "mean squared error"}[name]
    return {
        "prediction": f"mean probability of class {report['followed_class']}",
        "decision": f"share decided as class {report['followed_class']}",
        "loss": "log-loss",
        "error": "share of wrong decisions",
    }[name]


def figure(value: float | None, measure_name: str = "", sign: bool = False) -> str:
    """One value of a measure. `sign` is for differences, which are shown with + or -."""
    if value is None:
        return number(None)
    if measure_name in _SHARE_MEASURES:
        return f"{signed(100 * value)} points" if sign else percent(value)
    return signed(value) if sign else number(value)


def ends(interval: Json, measure_name: str = "", sign: bool = False) -> str:
    """An interval as "LOW to HIGH". That of a share is cut off at 0% and 100%."""
    low = interval["low"]
    high = interval["high"]
    if low is None:
        return "too few rows"
    if measure_name in _SHARE_MEASURES:
        if sign:
            return f"{signed(100 * low)} to {signed(100 * high)} points"
        low = max(low, 0)
        high = min(high, 1)
    return f"{figure(low, measure_name, sign)} to {figure(high, measure_name, sign)}"


def reversal(report: Json, comparison: Json, finding: Json) -> str:
    """How a difference in a comparison changes its sign within slices. See `Reversal`."""
    name = finding["measure"]
    direction = "higher" if finding["overall"] > 0 else "lower"
    opposite = "lower" if finding["overall"] > 0 else "higher"
    opening = (
        f"The {measure(report, name, finding['feature'])} is {direction} for "
        f"{comparison['second']} than for {comparison['first']} "
        f"({figure(finding['overall'], name, sign=True)}), but {opposite}"
    )
    if adjusted := finding["like_for_like"]:
        return (
            f"{opening} at an equal mix of {finding['by']} "
            f"({figure(adjusted['value'], name, sign=True)}). "
            f"The difference comes from the mix of {finding['by']}."
        )
    slices = [
        f"{condition} ({figure(difference['value'], name, sign=True)})"
        for condition, difference in finding["slices"].items()
    ]
    unnamed_count = len(slices) - _MAX_NAMED_SLICES
    more = f" and in {unnamed_count} more slices" if unnamed_count > 0 else ""
    return f"{opening} where {', '.join(slices[:_MAX_NAMED_SLICES])}{more}."
