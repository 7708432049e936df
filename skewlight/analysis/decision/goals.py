"""A decision as a set of predictions: an anchor keeps a row in it, a counterfactual gets it out."""

from dataclasses import dataclass, replace

import numpy as np

from skewlight.bundle.bundle import Bundle
from skewlight.drawing.formats import number
from skewlight.schema.base import Array, SkewlightError, Value
from skewlight.schema.outputs import Output, logit

#: A regression's common prediction counts as the same within this many standard deviations.
_SAME_WITHIN = 0.5

#: A class; or for a regression the range (low, high), also written LOW..HIGH.
Target = Value | tuple[float, float]


@dataclass(frozen=True)
class Goal:
    """One class, or for a regression the predictions from `low` to `high`; or all but those."""

    output: Output
    index: int = 0
    low: float = -np.inf
    high: float = np.inf
    inside: bool = True

    def opposite(self) -> "Goal":
        if self.output.task == "binary":
            return replace(self, index=1 - self.index)
        return replace(self, inside=not self.inside)

    def met(self, scores: Array) -> Array:
        served = self.output.predictions(scores)
        if self.output.classes:
            inside = self.output.decisions(served) == self.index
        else:
            inside = (self.low <= served[..., 0]) & (served[..., 0] <= self.high)
        return (inside == self.inside) & np.isfinite(scores).all(axis=-1)

    def margin(self, scores: Array) -> Array:
        """A smooth guide for searches, which is about zero at the goal's edge and grows inside."""
        if self.output.task == "multiclass":
            margin = scores[..., self.index] - np.delete(scores, self.index, -1).max(axis=-1)
        elif self.output.task == "binary":
            odds = logit(self.output.predictions(scores)) - logit(np.array(self.output.threshold))
            # The score still moves where the probability has saturated.
            margin = (odds + 1e-3 * scores)[..., 0] * (2 * self.index - 1)
        else:
            served = self.output.predictions(scores)[..., 0]
            margin = np.minimum(served - self.low, self.high - served)
        return margin if self.inside else -margin

    def __str__(self) -> str:
        if self.output.classes:
            return "a class other than " * (not self.inside) + (
                "class " * self.inside + self.output.classes[self.index]
            )
        low, high = number(self.low, 4), number(self.high, 4)
        if np.isinf(self.low):
            return f"a prediction {'of at most' if self.inside else 'above'} {high}"
        if np.isinf(self.high):
            return f"a prediction {'of at least' if self.inside else 'below'} {low}"
        return f"a prediction {'from' if self.inside else 'outside'} {low} to {high}"


def decision_of(bundle: Bundle, scores: Array) -> Goal:
    """What the model decided for one row. A regression decides that a row is rare, or a value."""
    output, rarity = bundle.output, bundle.manifest.rarity
    served = output.predictions(scores)
    if output.classes:
        return Goal(output, int(output.decisions(served)))
    value = float(served[0])
    if value > rarity.high:
        return Goal(output, high=rarity.high, inside=False)
    if value < rarity.low:
        return Goal(output, low=rarity.low, inside=False)
    reach = _SAME_WITHIN * float(bundle.reference.distributions.prediction_spread)
    return Goal(output, low=value - reach, high=value + reach)


def goal_for(bundle: Bundle, target: Target) -> Goal:
    if bundle.output.classes and not isinstance(target, tuple):
        return Goal(bundle.output, bundle.output.class_index(target))
    try:
        low, high = target if isinstance(target, tuple) else str(target).split("..")
        ends = float("-inf" if low == "" else low), float("inf" if high == "" else high)
        if ends[0] < ends[1] and np.isfinite(ends).any() and not bundle.output.classes:
            return Goal(bundle.output, low=ends[0], high=ends[1])
    except (TypeError, ValueError):
        pass
    wanted = "one of its classes" if bundle.output.classes else "a range such as 10..20, or ..20"
    raise SkewlightError(f"{target!r} is no target for this model: give {wanted}.")


def served(output: Output, scores: Array) -> float | list[float]:
    """One row's prediction, as an event holds it."""
    prediction = output.predictions(scores).tolist()
    return prediction if output.task == "multiclass" else prediction[0]


def decided(output: Output, scores: Array) -> Value:
    return output.class_value(int(output.decisions(output.predictions(scores))))


def explained_output(output: Output, scores: Array, index: int) -> Array:
    """The number that attributions add up to, for one class. Drops the last axis of `scores`."""
    own = scores @ output.contrast(np.array([index]))[0]
    if output.task == "binary" and index == 0:
        return float(output.link == "identity") - own
    return own
