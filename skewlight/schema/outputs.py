"""What a model answers, and which of its answers count as rare.

A *score* is the number that is explained, such as a logit. A *prediction* is what a server answers
for that score, such as a probability. A *decision* is the class that the prediction selects. The
classes here are stored in a bundle's manifest, so their fields are part of the stored format.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from skewlight.schema import defaults
from skewlight.schema.arrays import Array, Value
from skewlight.schema.errors import SkewlightError, quoted
from skewlight.schema.features import Feature, category_key

Task = Literal["regression", "binary", "multiclass"]
#: The link function: a score is the prediction itself, its logit, or its logarithm.
Link = Literal["identity", "logit", "log"]

#: Probabilities are kept this far from 0 and 1. It is the spacing of 32-bit floats just below 1.
PROBABILITY_CLIP = 2.0**-24
#: A probability this near the threshold is a tie, whatever order its votes were added in.
_TIE_WIDTH = 1e-12


def sigmoid(logits: Array) -> Array:
    """The logistic function, in a form that does not overflow."""
    return np.exp(-np.logaddexp(0, -logits))


def logit(probabilities: Array) -> Array:
    """The inverse of `sigmoid`. The probabilities are clipped, so the result is finite."""
    clipped = np.clip(probabilities, PROBABILITY_CLIP, 1 - PROBABILITY_CLIP)
    return np.log(clipped) - np.log1p(-clipped)


def unlink(scores: Array, link: Link, one_vs_rest: bool = False) -> Array:
    """The inverse of the link function: predictions from scores, both of shape (..., outputs).

    >>> unlink(np.log([1.0, 1.0, 2.0]), "logit").round(6).tolist()
    [0.25, 0.25, 0.5]
    """
    if link == "identity":
        return scores
    if link == "log":
        return np.exp(scores)
    if one_vs_rest or scores.shape[-1] == 1:
        return sigmoid(scores)
    odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


@dataclass(frozen=True)
class Calibrator:
    """How the server calibrates the model's answer. It has one of two forms.

    - `slope` and `intercept` change the score before it becomes a prediction. This is Platt
      scaling, or temperature scaling if there is only a slope.
    - `x` and `y` map the prediction through a table, with linear interpolation between the points.
      This is isotonic regression.
    """

    slope: float = 1.0
    intercept: float = 0.0
    x: tuple[float, ...] = ()
    y: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if len(self.x) != len(self.y) or np.any(np.diff(self.x) < 0):
            raise SkewlightError("A calibrator's x and y need the same length, and x must ascend.")


@dataclass(frozen=True)
class Output:
    """How a model's scores become predictions and decisions.

    Scores have one column, or one for each class when there are three or more classes. Of two
    `classes`, the second is the positive one. The score and the threshold are about that class.
    """

    task: Task
    link: Link
    classes: tuple[str, ...] = ()
    threshold: float = defaults.THRESHOLD
    calibrator: Calibrator | None = None
    #: Whether the model itself lists the positive class first, the reverse of `classes`.
    positive_first: bool = False
    #: Whether a probability of exactly the threshold is a positive decision.
    threshold_inclusive: bool = True
    #: Whether each class has a sigmoid of its own, so that the probabilities need not sum to 1.
    one_vs_rest: bool = False
    #: The model's own names for `model_classes`, if the user has renamed them.
    original_classes: tuple[str, ...] = ()

    @property
    def model_classes(self) -> tuple[str, ...]:
        """The classes in the order in which the model, and so its server, lists them."""
        return self.classes[::-1] if self.positive_first else self.classes

    def positive_probability(self, pair: Sequence[float]) -> float:
        """The positive class's probability, from the two that a binary model lists."""
        return pair[0] if self.positive_first else pair[1]

    @property
    def width(self) -> int:
        """The number of columns that scores and predictions have."""
        return len(self.classes) if self.task == "multiclass" else 1

    @property
    def scale(self) -> str:
        """The name of the scale that outputs and attributions are on."""
        if self.link == "identity":
            return "value" if self.task == "regression" else "probability"
        centered = self.task == "multiclass" and not self.one_vs_rest
        return "centered-logit" if centered else self.link

    def predictions(self, scores: Array) -> Array:
        """What a server answers for these scores."""
        calibrator = self.calibrator or Calibrator()
        calibrated = scores * calibrator.slope + calibrator.intercept
        served = unlink(calibrated, self.link, self.one_vs_rest)
        return np.interp(served, calibrator.x, calibrator.y) if calibrator.x else served

    def decisions(self, predictions: Array) -> Array:
        """The index of each decided class. For a regression, all are zero."""
        if self.task == "binary" and self.threshold_inclusive:
            return (predictions[..., 0] >= self.threshold).astype(int)
        if self.task == "binary":
            return (predictions[..., 0] > self.threshold + _TIE_WIDTH).astype(int)
        return predictions.argmax(axis=-1)

    def contrast(self, classes: Array, against: int | None = None) -> Array:
        """Weights, shape (rows, scores), that turn each row's scores into its explained output.

        The output is the score of the row's class, minus the score of `against` if that is set.
        Otherwise a softmax's logit is centred, since adding a constant to all logits means nothing.
        """
        if self.task != "multiclass":
            return np.ones((len(classes), 1))
        weights = np.zeros((len(classes), self.width))
        weights[np.arange(len(classes)), classes] = 1
        if against is not None:
            weights[:, against] -= 1
        elif self.scale == "centered-logit":
            weights -= 1 / self.width
        return weights

    def residuals(self, labels: Array, predictions: Array) -> Array:
        """The labels minus the predictions, in the predictions' shape. Classes are one-hot."""
        if self.task == "multiclass":
            return np.asarray((labels[:, None] == np.arange(self.width)) - predictions)
        return np.asarray(labels[:, None] - predictions)

    def losses(self, labels: Array, predictions: Array) -> Array:
        """Each row's log loss, or squared error for a regression. It is NaN without a label."""
        residuals = self.residuals(labels, predictions)
        if not self.classes:
            return residuals[:, 0] ** 2
        label_residuals = np.abs(residuals[:, 0]) if self.width == 1 else residuals.max(axis=1)
        label_probabilities = np.maximum(1 - label_residuals, PROBABILITY_CLIP)
        return np.where(np.isnan(labels), np.nan, -np.log(label_probabilities))

    @cached_property
    def _classes_as_feature(self) -> Feature:
        """The classes as categories, so that 1, "1" and 1.0 all find the same class."""
        return Feature("class", "categorical", "text", self.classes)

    @cached_property
    def _original_classes_as_feature(self) -> Feature:
        return Feature("class", "categorical", "text", self.original_classes)

    @cached_property
    def _takes_positions(self) -> bool:
        """Not so for classes such as 1 and 2, where a 1 could be a name or a position."""
        positions = [str(position) for position in range(len(self.classes))]
        names = enumerate(map(category_key, self.original_classes or self.model_classes))
        return all(name not in positions or name == str(position) for position, name in names)

    def index_at(self, position: int) -> int:
        """The index of the class at this position in the model's order."""
        return 1 - position if self.positive_first else position

    def class_index(self, name: Value) -> int:
        """The index of a class, from its name, the model's own name for it, or its position."""
        index = self._classes_as_feature.code(name)
        if index is None:
            position = self._original_classes_as_feature.code(name)
            is_position = isinstance(name, int | float) and name in range(len(self.classes))
            if position is None and is_position and self._takes_positions:
                position = int(name or 0)
            index = None if position is None else self.index_at(position)
        if index is None:
            known = f"its classes are {quoted(self.classes)}" if self.classes else "it has none"
            raise SkewlightError(f"{name!r} is not a class of this model: {known}.")
        return index

    def class_value(self, index: int) -> Value:
        """A class as JSON shows it: a number where its name is one, and null for regression."""
        if not self.classes:
            return None
        name = self.classes[index]
        return int(name) if name.isdecimal() and str(int(name)) == name else name


@dataclass(frozen=True)
class Rarity:
    """Which predictions are rare: those of some classes, or else those outside `low` to `high`."""

    classes: tuple[int, ...] = ()
    low: float = 0.0
    high: float = 0.0
    #: Whether the model is an outlier detector, which calls predictions below `low` anomalies.
    anomalies: bool = False

    def flags(self, predictions: Array, decisions: Array) -> Array:
        """Which rows are rare, shape (rows,)."""
        if self.classes:
            return np.any([decisions == index for index in self.classes], axis=0)
        top = predictions.max(axis=-1)
        return (top < self.low) | (top > self.high)

    def describe(self, output: Output) -> str:
        """The rare predictions in words, for a message."""
        if self.anomalies:
            return "the rows that the model calls anomalies (a prediction below 0)"
        if not self.classes:
            quantity = "a top probability" if output.task == "multiclass" else "a prediction"
            return f"{quantity} below {self.low:.4g} or above {self.high:.4g}"
        names = "class " + ", ".join(output.classes[index] for index in self.classes)
        if output.task != "binary":
            return names
        if self.classes == (1,):
            side = "at or above" if output.threshold_inclusive else "above"
        else:
            side = "below" if output.threshold_inclusive else "at most"
        return f"{names} (a probability {side} {output.threshold:.4g})"
