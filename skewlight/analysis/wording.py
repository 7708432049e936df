"""Findings in words, for the pages and for the terminal alike."""

from typing import Any

from skewlight.drawing.formats import moment, number, percent, signed
from skewlight.schema.base import quoted

Json = dict[str, Any]
_SHARES = ("decision", "error")
POOR_FIT = 0.5
NO_RULE = "No rule is needed: nearly every row gets this decision."
NO_ROWS_KEPT = " The bundle keeps them only if it was registered with --keep-rows."
#: For each kind of pick from a queue: its title, its meaning, and what its share is.
PICKS = {
    "varied": ("A varied few", "Between them they show the queue's main reasons.", "Covered"),
    "prototypes": ("Prototypes", "The typical cases.", "Stands for"),
    "criticisms": ("Criticisms", "Cases that the prototypes misrepresent.", "Stands for"),
}


def answered(own: Json) -> str:
    """A prediction with its decision. Five digits, since a counterfactual only just crosses."""
    prediction, decision = own["prediction"], own["decision"]
    if decision is None:
        return number(prediction, 5)
    served = max(prediction) if isinstance(prediction, list) else prediction
    return f"class {decision} (prediction {number(served, 5)})"


def share(own: Json) -> str:
    """One that is too small to show in the sample is not therefore zero."""
    return percent(own["value"]) if own["value"] else f"under {percent(own['high']).lstrip('<')}"


def lime_quality(lime: Json) -> str:
    poor = " That is a poor fit: trust the attributions instead." * (lime["fit"] < POOR_FIT)
    return (
        f"The linear model gives a {lime['scale']} of {number(lime['local_output'])} where the "
        f"model gives {number(lime['output'])}, and explains {lime['fit']:.0%} of the variance "
        f"nearby.{poor} Its terms overlap by {lime['stability']:.0%} between {lime['seeds']} seeds."
    )


def warning_lines(warnings: list[Json]) -> list[str]:
    """A line for each, but one for all the features that could be dropped."""
    idle = [own["feature"] for own in warnings if own["kind"] == "droppable-feature"]
    if len(idle) < 2:
        return [own["message"] for own in warnings]
    others = [own["message"] for own in warnings if own["kind"] != "droppable-feature"]
    return [*others, f"{quoted(idle, 12)} could be dropped: the model all but ignores them."]


def scope(report: Json) -> str:
    own = report["scope"]
    noun = {"table": "rows", "events": "events"}.get(own["source"], "audit records")
    text = f"{own['rows']:,} {noun}"
    if own["where"]:
        text += f" in {' and '.join(own['where'])}"
    if own["since"]:
        text += f", from {moment(own['since'])} to {moment(own['until'])} UTC"
    if abs(own["stand_for"] - own["rows"]) > 0.5:
        text += f", weighted to stand for {own['stand_for']:,.0f}"
    if own["explained"] < own["rows"]:
        text += f". The figures rest on a sample of {own['explained']:,}"
    return text + "."


def output(report: Json, key: str = "explained_class") -> str:
    """The number that attributions, or with `followed_class` curves, are in."""
    scale = report["scale"].replace("centered-", "centred ")
    if report["task"] == "regression":
        return "the predicted value" if scale == "value" else "the log of the predicted value"
    of = "each row's predicted class" if report[key] is None else f"class {report[key]}"
    return f"the {scale} of {of}"


def measure(report: Json, name: str, feature: str | None = None) -> str:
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


def figure(value: float | None, name: str = "", sign: bool = False) -> str:
    if value is None:
        return number(None)
    if name in _SHARES:
        return f"{signed(100 * value)} points" if sign else percent(value)
    return signed(value) if sign else number(value)


def ends(interval: Json, name: str = "", sign: bool = False) -> str:
    """A figure without a sign is one that cannot be negative."""
    low, high = interval["low"], interval["high"]
    if low is None:
        return "too few rows"
    if name in _SHARES and sign:
        return f"{signed(100 * low)} to {signed(100 * high)} points"
    if name in _SHARES:
        low, high = max(low, 0), min(high, 1)
    return f"{figure(low, name, sign)} to {figure(high, name, sign)}"


def reversal(report: Json, comparison: Json, own: Json) -> str:
    name, (first, second) = own["measure"], (comparison["first"], comparison["second"])
    way, other = ("higher", "lower") if own["overall"] > 0 else ("lower", "higher")
    text = (
        f"The {measure(report, name, own['feature'])} is {way} for {second} than for {first} "
        f"({figure(own['overall'], name, True)}), but {other}"
    )
    if like := own["like_for_like"]:
        return (
            f"{text} at an equal mix of {own['by']} ({figure(like['value'], name, True)}). "
            f"The difference comes from the mix of {own['by']}."
        )
    slices = [f"{n} ({figure(gap['value'], name, True)})" for n, gap in own["slices"].items()]
    more = f" and in {len(slices) - 4} more slices" if slices[4:] else ""
    return f"{text} where {', '.join(slices[:4])}{more}."
