"""An explanation as steps from the baseline's output to the record's, and in plain words."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from skewlight.audit.export import KnownModel
from skewlight.drawing.formats import number, percent, shown

_MOST_STEPS, _MOST_REASONS = 12, 3
#: A reason worth a sentence has at least this share of all the attributions.
_NOTABLE = 0.08
_LONGEST_VALUE = 80


@dataclass(frozen=True)
class WaterfallStep:
    name: str
    #: Both are empty for a group, and for the sum of the small ones.
    value: str
    baseline: str
    start: float
    end: float


@dataclass(frozen=True)
class Waterfall:
    steps: list[WaterfallStep]
    low: float
    high: float


def ranked(explanation: dict[str, Any]) -> list[tuple[str, float]]:
    totals = explanation.get("totals") or explanation["attributions"]
    return sorted(totals.items(), key=lambda item: -abs(item[1]))


def _values(explanation: dict[str, Any], name: str, groups: dict[str, Any]) -> tuple[str, str]:
    def of(row: dict[str, Any]) -> str:
        text = ", ".join(shown(row.get(member)) for member in groups.get(name, [name])[:6])
        text = text or "empty"
        return text if len(text) <= _LONGEST_VALUE else text[:_LONGEST_VALUE] + "\u2026"

    baseline = explanation["baseline"]
    foils = list(dict.fromkeys(map(of, baseline if isinstance(baseline, list) else [baseline])))
    return of(explanation["features"]), " and ".join(foils) if len(foils) <= 2 else "several"


def waterfall(explanation: dict[str, Any], about: dict[str, Any]) -> Waterfall:
    """`about` is the model's description."""
    order = ranked(explanation)
    own, rest = (
        (order, []) if len(order) <= _MOST_STEPS + 1 else (order[:_MOST_STEPS], order[_MOST_STEPS:])
    )
    rows = [(name, *_values(explanation, name, about["groups"])) for name, _ in own]
    sizes = [size for _, size in own]
    if rest:
        rows.append((f"{len(rest):,} others", "", ""))
        sizes.append(sum(size for _, size in rest))
    levels = list(accumulate(sizes, initial=explanation["baseline_output"]))
    steps = [WaterfallStep(*row, levels[n], levels[n + 1]) for n, row in enumerate(rows)]
    return Waterfall(
        steps, min(*levels, explanation["output"]), max(*levels, explanation["output"])
    )


def served(explanation: dict[str, Any], about: dict[str, Any]) -> str:
    """The prediction: a value, or the probability of the class that is explained."""
    given = explanation["prediction"]
    if given is None:
        return "not given"
    numbers = [float(own) for own in (given if isinstance(given, list) else [given])]
    if about["task"] == "regression":
        return number(numbers[0], 4)
    if about["task"] == "multiclass":
        return percent(numbers[about["classes"].index(explanation["class"])])
    # A pair is in the model's own order. The first release had no other order to describe.
    return percent(numbers[0 if about.get("positive_first") else -1])


def reasons(
    explanation: dict[str, Any], model: KnownModel, display: Callable[[str], str]
) -> list[str]:
    order, sentences = ranked(explanation), list[str]()
    total = sum(abs(size) for _, size in order)
    for name, size in order[:_MOST_REASONS]:
        if size and (not sentences or abs(size) >= _NOTABLE * total):
            value, baseline = _values(explanation, name, model.description["groups"])
            contrast = "the baselines' values" if baseline == "several" else baseline
            effect = _effect(size, explanation["scale"], explanation["class"])
            if name in model.media_features:
                contrast = "no text" if contrast == "empty" else contrast
                sentences.append(f"Compared with {contrast}, this {display(name)} {effect}.")
            else:
                sentences.append(
                    f"{display(name)} is {value} rather than {contrast}, which {effect}."
                )
    return sentences or ["No feature moves the output from the baseline's."]


def _effect(size: float, scale: str, of_class: Any) -> str:
    if scale in ("logit", "log"):
        what = f"the odds of \u201c{of_class}\u201d" if scale == "logit" else "the prediction"
        factor = math.exp(min(abs(size), 700))
        if factor < 1.5:
            return (
                f"{'raises' if size > 0 else 'lowers'} {what} by {percent(abs(math.expm1(size)))}"
            )
        return f"{'multiplies' if size > 0 else 'divides'} {what} by {number(factor, 2)}"
    subjects = {
        "value": "the prediction",
        "probability": f"the probability of \u201c{of_class}\u201d",
    }
    subject = subjects.get(scale, f"the score of \u201c{of_class}\u201d")
    return f"{'raises' if size > 0 else 'lowers'} {subject} by {number(abs(size))}"
