"""Prepares an explanation for a page: its waterfall chart, and its main reasons as sentences.

An `explanation` is a dictionary as the API returns it, and a `description` is the
`KnownModel.description` of the explained model.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from skewlight.analysis.wording import class_name
from skewlight.audit.export import KnownModel
from skewlight.drawing.formats import number, percent, shown
from skewlight.schema.features import category_key

#: A waterfall has a step for this many features, and one more step for all the others.
_MAX_FEATURE_STEPS = 12
#: More sentences than this would only repeat the waterfall.
_MAX_REASONS = 3
#: After the first, a reason needs this share of the total absolute attribution to be mentioned.
_MIN_REASON_SHARE = 0.08
#: These limits make a value fit in a table cell.
_MAX_VALUE_CHARACTERS = 80
_MAX_GROUP_MEMBERS = 6
#: This stands for the baseline's value when the baselines have more than two different values.
_SEVERAL_VALUES = "several"
_EMPTY_VALUE = "empty"
_ANSWERS = {"1": "yes", "0": "no"}
#: A smaller factor is easier to read as a percentage: "raises by 20%", not "multiplies by 1.2".
_MIN_FACTOR = 1.5
#: `math.exp` overflows a little above this.
_MAX_EXPONENT = 700


@dataclass(frozen=True)
class WaterfallStep:
    """One feature's attribution, as a move of the model's output from `start` to `end`."""

    name: str
    #: The feature's value as text. It is empty for the step that sums the small attributions.
    value: str
    #: The baseline's value of the feature, in the same form.
    baseline: str
    start: float
    end: float


@dataclass(frozen=True)
class Waterfall:
    """The steps from the baseline's output to the explained output, and the range they cover."""

    steps: list[WaterfallStep]
    low: float
    high: float


def ranked_attributions(explanation: dict[str, Any]) -> list[tuple[str, float]]:
    """Return each feature's name and attribution, the largest in absolute value first."""
    # An image or a text has an attribution for each pixel or token, and `totals` holds their sum.
    attributions = explanation.get("totals") or explanation["attributions"]
    return sorted(attributions.items(), key=lambda pair: -abs(pair[1]))


def waterfall(explanation: dict[str, Any], description: dict[str, Any]) -> Waterfall:
    ranked = ranked_attributions(explanation)
    # A step for "the others" is worth having only if it replaces at least two steps.
    step_count = len(ranked) if len(ranked) <= _MAX_FEATURE_STEPS + 1 else _MAX_FEATURE_STEPS
    level = explanation["baseline_output"]
    steps = []
    for name, attribution in ranked[:step_count]:
        value, baseline = _value_and_baseline(explanation, name, description["groups"])
        steps.append(WaterfallStep(name, value, baseline, level, level + attribution))
        level += attribution
    if others := ranked[step_count:]:
        remainder = sum(attribution for _, attribution in others)
        steps.append(WaterfallStep(f"{len(others):,} others", "", "", level, level + remainder))
    levels = [explanation["baseline_output"], *(step.end for step in steps), explanation["output"]]
    return Waterfall(steps, min(levels), max(levels))


def prediction_text(explanation: dict[str, Any], description: dict[str, Any]) -> str:
    """Format the served prediction: a regression's value, or the explained class's probability."""
    prediction = explanation["prediction"]
    if prediction is None:
        return "not given"
    if not isinstance(prediction, list):
        prediction = [prediction]
    values = [float(value) for value in prediction]
    if description["task"] == "regression":
        return number(values[0], 4)
    if description["task"] == "multiclass":
        return percent(values[description["classes"].index(explanation["class"])])
    # A binary model may serve both classes' probabilities, in its own order. Descriptions from the
    # first release lack `positive_first`, and their positive class is always last.
    return percent(values[0 if description.get("positive_first") else -1])


def reasons(
    explanation: dict[str, Any], model: KnownModel, display_name: Callable[[str], str]
) -> list[str]:
    """Describe each of the largest attributions in a sentence."""
    ranked = ranked_attributions(explanation)
    total = sum(abs(attribution) for _, attribution in ranked)
    sentences: list[str] = []
    for name, attribution in ranked[:_MAX_REASONS]:
        is_notable = not sentences or abs(attribution) >= _MIN_REASON_SHARE * total
        if not (attribution and is_notable):
            continue
        value, baseline = _value_and_baseline(explanation, name, model.description["groups"])
        if baseline == _SEVERAL_VALUES:
            baseline = "the baselines' values"
        explained_class = class_name(explanation["class"], model.description)
        effect = _describe_effect(attribution, explanation["scale"], explained_class)
        feature = display_name(name)
        if name in model.media_features:
            baseline = "no text" if baseline == _EMPTY_VALUE else baseline
            sentences.append(f"Compared with {baseline}, this {feature} {effect}.")
        else:
            sentences.append(f"{feature} is {value} rather than {baseline}, which {effect}.")
    return sentences or ["No feature moves the output from the baseline's."]


def _value_and_baseline(
    explanation: dict[str, Any], name: str, groups: dict[str, list[str]]
) -> tuple[str, str]:
    """Format the value of a feature or group in the explained row, and in the baselines."""
    features = groups.get(name, [name])
    baseline_rows = explanation["baseline"]
    if not isinstance(baseline_rows, list):
        baseline_rows = [baseline_rows]
    rows = [explanation["features"], *baseline_rows]
    # An event may say true where the training table said 1.
    answers = {name for name in features for row in rows if isinstance(row.get(name), bool)}
    value, *baseline_values = (_value_text(row, features, answers) for row in rows)
    distinct_values = list(dict.fromkeys(baseline_values))
    baseline = " and ".join(distinct_values) if len(distinct_values) <= 2 else _SEVERAL_VALUES
    return value, baseline


def _value_text(row: dict[str, Any], features: list[str], answers: set[str]) -> str:
    """`answers` are the features whose values are yes and no."""
    texts = []
    for feature in features[:_MAX_GROUP_MEMBERS]:
        value = row.get(feature)
        answer = _ANSWERS.get(category_key(value)) if feature in answers else None
        texts.append(answer or shown(value))
    text = ", ".join(texts)
    if len(text) > _MAX_VALUE_CHARACTERS:
        return text[:_MAX_VALUE_CHARACTERS] + "\N{HORIZONTAL ELLIPSIS}"
    return text or _EMPTY_VALUE


def _describe_effect(attribution: float, scale: str, explained_class: str) -> str:
    """Say what an attribution does to the output, for example "raises the prediction by 20%"."""
    quoted_class = f"\u201c{explained_class}\u201d"
    subject_by_scale = {
        "value": "the prediction",
        "log": "the prediction",
        "logit": f"the odds of {quoted_class}",
        "probability": f"the probability of {quoted_class}",
    }
    if scale not in subject_by_scale:
        # A centred logit has no unit that people know.
        return f"makes {quoted_class} {'more' if attribution > 0 else 'less'} likely"
    subject = subject_by_scale[scale]
    direction = "raises" if attribution > 0 else "lowers"
    if scale == "probability":
        return f"{direction} {subject} by {number(100 * abs(attribution))} percentage points"
    if scale == "value":
        return f"{direction} {subject} by {number(abs(attribution))}"
    # Adding on a logarithmic scale multiplies the odds or the prediction.
    factor = math.exp(min(abs(attribution), _MAX_EXPONENT))
    if factor < _MIN_FACTOR:
        return f"{direction} {subject} by {percent(abs(math.expm1(attribution)))}"
    operation = "multiplies" if attribution > 0 else "divides"
    return f"{operation} {subject} by {number(factor, 2)}"
