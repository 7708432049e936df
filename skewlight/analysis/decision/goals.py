"""A goal is the set of predictions that count as one decision.

An anchor keeps a row inside a goal, and a counterfactual moves a row into one. This module also
turns a model's raw scores into the prediction, decision and output that results show.
"""

from dataclasses import dataclass, replace

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.drawing.formats import number
from skewlight.schema.arrays import Array, Value
from skewlight.schema.errors import SkewlightError
from skewlight.schema.outputs import Output, logit

#: A regression's common predictions are the same decision within this many standard deviations.
_SAME_DECISION_DEVIATIONS = 0.5
#: A margin includes a little of the raw score, which still moves where a probability saturates.
_RAW_SCORE_WEIGHT = 1e-3

#: A class; or for a regression the range (low, high), also written LOW..HIGH.
Target = Value | tuple[float, float]


@dataclass(frozen=True)
class Goal:
    """One class, or for a regression the predictions from `low` to `high`."""

    output: Output
    class_index: int = 0
    low: float = -np.inf
    high: float = np.inf
    #: If false, the goal is every prediction except that class or range.
    inside: bool = True

    def opposite(self) -> "Goal":
        """The goal of getting any other decision."""
        if self.output.task == "binary":
            return replace(self, class_index=1 - self.class_index)
        return replace(self, inside=not self.inside)

    def met(self, scores: Array) -> Array:
        """Which rows meet the goal. The last axis of `scores` is dropped."""
        predictions = self.output.predictions(scores)
        if self.output.classes:
            inside = self.output.decisions(predictions) == self.class_index
        else:
            inside = (self.low <= predictions[..., 0]) & (predictions[..., 0] <= self.high)
        return (inside == self.inside) & np.isfinite(scores).all(axis=-1)

    def margin(self, scores: Array) -> Array:
        """A smooth guide for searches, which is about zero at the goal's edge and grows inside."""
        if self.output.task == "multiclass":
            best_rival = np.delete(scores, self.class_index, -1).max(axis=-1)
            margin = scores[..., self.class_index] - best_rival
        elif self.output.task == "binary":
            threshold = logit(np.array(self.output.threshold))
            above_threshold = logit(self.output.predictions(scores)) - threshold
            sign = 1 if self.class_index == 1 else -1
            margin = sign * (above_threshold + _RAW_SCORE_WEIGHT * scores)[..., 0]
        else:
            predictions = self.output.predictions(scores)[..., 0]
            margin = np.minimum(predictions - self.low, self.high - predictions)
        return margin if self.inside else -margin

    def __str__(self) -> str:
        if self.output.classes:
            name = self.output.classes[self.class_index]
            return f"class {name}" if self.inside else f"a class other than {name}"
        low = number(self.low, 4)
        high = number(self.high, 4)
        if np.isinf(self.low):
            return f"a prediction {'of at most' if self.inside else 'above'} {high}"
        if np.isinf(self.high):
            return f"a prediction {'of at least' if self.inside else 'below'} {low}"
        return f"a prediction {'from' if self.inside else 'outside'} {low} to {high}"


def current_goal(bundle: Bundle, scores: Array) -> Goal:
    """The goal of keeping the decision that one row's scores give.

    A regression has no classes. Its decision is that the prediction is rarely high, that it is
    rarely low, or else that it is near its present value.
    """
    output = bundle.output
    prediction = output.predictions(scores)
    if output.classes:
        return Goal(output, int(output.decisions(prediction)))
    value = float(prediction[0])
    rarity = bundle.manifest.rarity
    if value > rarity.high:
        return Goal(output, high=rarity.high, inside=False)
    if value < rarity.low:
        return Goal(output, low=rarity.low, inside=False)
    tolerance = _SAME_DECISION_DEVIATIONS * float(bundle.reference.distributions.prediction_spread)
    return Goal(output, low=value - tolerance, high=value + tolerance)


def parse_goal(bundle: Bundle, target: Target) -> Goal:
    """The goal that a user asked for. Raises `SkewlightError` if it does not suit the model."""
    output = bundle.output
    if output.classes:
        if not isinstance(target, tuple):
            return Goal(output, output.class_index(target))
    elif ends := _parse_range(target):
        return Goal(output, low=ends[0], high=ends[1])
    expected = "one of its classes" if output.classes else "a range such as 10..20, or ..20"
    raise SkewlightError(f"{target!r} is no target for this model: give {expected}.")


def _parse_range(target: Target) -> tuple[float, float] | None:
    """The ends of a range that has at least one finite end, or None for any other target."""
    try:
        start, end = target if isinstance(target, tuple) else str(target).split("..")
        low = -np.inf if start == "" else float(start)
        high = np.inf if end == "" else float(end)
    except (TypeError, ValueError):
        return None
    if low < high and np.isfinite([low, high]).any():
        return low, high
    return None


def prediction_value(output: Output, scores: Array) -> float | list[float]:
    """One row's prediction, as an event holds it."""
    prediction = output.predictions(scores).tolist()
    return prediction if output.task == "multiclass" else prediction[0]


def decision_value(output: Output, scores: Array) -> Value:
    """The class that one row is given, or None for a regression."""
    return output.class_value(int(output.decisions(output.predictions(scores))))


def explained_output(output: Output, scores: Array, class_index: int) -> Array:
    """The number that attributions add up to, for one class. Drops the last axis of `scores`."""
    values = scores @ output.contrast(np.array([class_index]))[0]
    if output.task == "binary" and class_index == 0:
        # The negative class has the complementary probability, or the opposite logit.
        both_classes = 1.0 if output.link == "identity" else 0.0
        return both_classes - values
    return values
